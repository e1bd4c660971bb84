"""Whether this process was started for a cluster. It imports neither Ray nor torch."""

import os
import re
import sys

from distlnl.errors import ConfigError
from distlnl.storage import Location


def cluster_address() -> str | None:
    ray = sys.modules.get("ray")
    if ray and ray.is_initialized():
        return ray.get_runtime_context().gcs_address
    address = os.environ.get("RAY_ADDRESS")
    if address and re.match(r"(https?|ray)://", address):
        raise ConfigError(
            f"RAY_ADDRESS is {address}, a cluster's outer door. Submit the command there: "
            "ray job submit --working-dir . -- python -m distlnl train ... Or unset RAY_ADDRESS."
        )
    return None if address in (None, "", "local") else address


def refuse_passing_folder(place: Location) -> None:
    if place.is_local and "/runtime_resources/working_dir_files/" in place.uri:
        raise ConfigError(
            f"{place} lies in the job's copy of --working-dir, which Ray deletes when the job "
            "ends. Give an absolute path that all nodes share, or an s3:// URI."
        )
