"""Ways to learn from unreliable labels."""

from distlnl.methods.auto import Auto
from distlnl.methods.base import Method
from distlnl.methods.ce import CrossEntropy
from distlnl.methods.dldl import Dldl
from distlnl.methods.gce import Gce
from distlnl.methods.joint import Joint
from distlnl.methods.pencil import Pencil
from distlnl.methods.selcl import SelCl

METHODS: dict[str, type[Method]] = {
    "auto": Auto,
    "ce": CrossEntropy,
    "gce": Gce,
    "pencil": Pencil,
    "joint": Joint,
    "selcl": SelCl,
    "dldl": Dldl,
}
