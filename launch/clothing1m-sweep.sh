#!/usr/bin/env bash
# Sweeps PENCIL's rate, alpha, beta and lambda on packed Clothing1M, one GPU a trial. Repeat to resume.
# Add tune.rank_by=val to rank by its clean val split instead of a noisy holdout.
#   launch/clothing1m-sweep.sh DATASET SWEEP [--trials N] [KEY=VALUE ...]
set -euo pipefail

[[ $# -ge 2 ]] || { echo "Usage: $0 DATASET SWEEP [KEY=VALUE ...]" >&2; exit 2; }
"$(dirname "$0")/submit.sh" tune "$1" --out "$2" --config clothing1m "${@:3}"
