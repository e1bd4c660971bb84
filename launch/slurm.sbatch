#!/usr/bin/env bash
# Runs `distlnl train` or `tune` on a Ray cluster made of the job's nodes. Submit it with the venv
# active; the venv, the home folder, DATA and OUT must be shared by the nodes.
#   sbatch [--nodes N] launch/slurm.sbatch train|tune DATA OUT [KEY=VALUE ...]
#
# `ray symmetric-run` ends with `ray stop`, which would hit any other Ray of yours on a shared node.
#SBATCH --exclusive
#SBATCH --job-name=distlnl
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

[[ $# -ge 3 ]] || { echo "Usage: sbatch $0 train|tune DATA OUT [KEY=VALUE ...]" >&2; exit 2; }
[[ -n ${RAY_AUTH_TOKEN:-} ]] || ray get-auth-token --generate >/dev/null
nodes=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
head=${nodes%%$'\n'*}:6379
export RAY_SYMMETRIC_RUN_CLUSTER_WAIT_TIMEOUT=300 RAY_USAGE_STATS_ENABLED=0

# symmetric-run exits with 0 even if Ray fails to start, so the command leaves its own status.
status=$(mktemp "$HOME/.distlnl-status.XXXXXX")
trap 'rm -f "$status"' EXIT
echo 1 >"$status"
# shellcheck disable=SC2016  # The inner shell expands these.
srun --cpus-per-task="$SLURM_CPUS_ON_NODE" \
  ray symmetric-run --address "$head" --min-nodes "$SLURM_JOB_NUM_NODES" \
  --num-cpus "$SLURM_CPUS_ON_NODE" --num-gpus "${SLURM_GPUS_ON_NODE:-0}" -- \
  env RAY_ADDRESS="$head" bash -c 'python -m distlnl "$@"; echo $? >"$0"' "$status" \
  "$1" "$2" --out "$3" "${@:4}" || true
exit "$(<"$status")"
