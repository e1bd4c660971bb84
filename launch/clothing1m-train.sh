#!/usr/bin/env bash
# Packs Clothing1M on the cluster and trains PENCIL on it, with the published recipe. Repeat to resume.
#   launch/clothing1m-train.sh SOURCE DATASET RUN [--workers N] [KEY=VALUE ...]
set -euo pipefail

[[ $# -ge 3 ]] || { echo "Usage: $0 SOURCE DATASET RUN [KEY=VALUE ...]" >&2; exit 2; }
submit=$(dirname "$0")/submit.sh
"$submit" pack "$1" "$2"
"$submit" train "$2" --out "$3" --config clothing1m "${@:4}"
