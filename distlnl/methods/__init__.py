"""Ways to learn from unreliable labels, one file each."""

from distlnl.methods.auto import Auto
from distlnl.methods.base import Method
from distlnl.methods.ce import CrossEntropy
from distlnl.methods.pencil import Pencil

METHODS: dict[str, type[Method]] = {"auto": Auto, "ce": CrossEntropy, "pencil": Pencil}
