"""A run's metrics for each epoch, for people and their tools."""

import json
from typing import Any

from distlnl.engine.run import Run


def write(run: Run, history: list[dict[str, Any]]) -> None:
    """Called by rank 0 after each epoch. A resumed run repeats the epochs since its last commit."""
    run.metrics.write("".join(json.dumps(line) + "\n" for line in history).encode())
