"""Errors that the user can cure. The command line prints them alone and exits with 2."""


class DistlnlError(Exception):
    """A fault in the input. The message names the place, the cause and the remedy."""


class ConfigError(DistlnlError):
    """A setting is unknown, out of range or at odds with another."""


class DataError(DistlnlError):
    """A source, label file or dataset cannot be read as it is."""


class RunError(DistlnlError):
    """A run cannot be started, continued or read."""


class DivergedError(RunError):
    """The loss or the weights stopped being numbers."""


class StoppedError(Exception):
    """The job was asked to stop, and did so with its work committed."""
