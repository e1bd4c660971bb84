"""Train on images with noisy labels. Each command is a function of the same name here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from distlnl.errors import ConfigError, DataError, DistlnlError, RunError, StoppedError

if TYPE_CHECKING:
    from distlnl.commands.data import inspect, pack
    from distlnl.commands.demo import demo
    from distlnl.commands.export import export
    from distlnl.commands.judge import judge
    from distlnl.commands.labels import labels
    from distlnl.commands.predict import eval, predict
    from distlnl.commands.report import report
    from distlnl.commands.train import train
    from distlnl.commands.tune import tune

__all__ = [
    "ConfigError",
    "DataError",
    "DistlnlError",
    "RunError",
    "StoppedError",
    "demo",
    "eval",
    "export",
    "inspect",
    "judge",
    "labels",
    "pack",
    "predict",
    "report",
    "train",
    "tune",
]

_MODULES = {"inspect": "data", "pack": "data", "eval": "predict"}


def __getattr__(name: str) -> Any:
    """Import a command when it is first used: torch alone takes seconds."""
    if name not in __all__:
        raise AttributeError(f"module 'distlnl' has no attribute {name!r}")
    return getattr(import_module(f"distlnl.commands.{_MODULES.get(name, name)}"), name)


def __dir__() -> list[str]:
    return __all__
