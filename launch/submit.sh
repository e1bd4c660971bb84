#!/usr/bin/env bash
# Submits a distlnl command with the current folder, follows its log, and exits as the job did.
# `ray job submit` alone exits with 0 for a job that was stopped, and with 1 for any failure.
#   [RAY_ADDRESS=http://HEAD:8265] launch/submit.sh train DATA --out RUN [...]
set -euo pipefail

[[ $# -gt 0 ]] || { echo "Usage: $0 train|tune|pack ..." >&2; exit 2; }
export RAY_ADDRESS=${RAY_ADDRESS:-http://127.0.0.1:8265}
id=distlnl-$(date +%Y%m%d-%H%M%S)-$RANDOM

# Any client can read a job's env_vars, so no secret belongs here. This one gives a job that is
# stopped the time for a last commit.
ray job submit --submission-id "$id" --working-dir . \
  --runtime-env-json '{"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": "120"}}' \
  -- python -m distlnl "$@" || true

python - "$id" <<'PYTHON'
import os
import sys
import time

from ray.job_submission import JobStatus, JobSubmissionClient

job, address = sys.argv[1], os.environ["RAY_ADDRESS"]
try:
    client = JobSubmissionClient(address)
    # The log's connection may break while the job goes on.
    while not (info := client.get_job_info(job)).status.is_terminal():
        time.sleep(5)
except Exception as error:
    sys.exit(f"{address} does not say how the job {job} ended: {error}")
codes = {JobStatus.SUCCEEDED: 0, JobStatus.STOPPED: 130}
code = codes.get(info.status, info.driver_exit_code or 1)
sys.exit(code if code >= 0 else 128 - code)
PYTHON
