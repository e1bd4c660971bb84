#!/usr/bin/env bash
# A Ray cluster of this machine alone, on loopback, until Ctrl-C. Options go to `ray start`.
#   launch/cluster.sh [--num-gpus 1 ...]
set -euo pipefail

mkdir -p "$HOME/.cache"
[[ -n ${RAY_AUTH_TOKEN:-} ]] || ray get-auth-token --generate >/dev/null

# Ray's head asks the cloud metadata addresses unless its home folder has this file.
home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
echo '{}' >"$home/ray_bootstrap_config.yaml"
for name in .aws .cache .config .local .ray; do
  [[ ! -e $HOME/$name ]] || ln -s "$HOME/$name" "$home/$name"
done

# On Linux too, the first of these means: bind to loopback only.
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 RAY_worker_niceness=0
export RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9
HOME=$home ray start --head --block --disable-usage-stats --node-ip-address 127.0.0.1 "$@" &
ray=$!
# `ray stop` would end every Ray on the machine. A blocking `ray start` ends only its own.
trap 'kill "$ray"; wait "$ray" || true; exit' INT TERM
wait "$ray"
