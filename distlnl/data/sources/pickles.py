"""Pickled dictionaries of numbers, read without running anything that the file names."""

import io
import pickle
import zipfile
from typing import Any

import numpy as np

from distlnl.errors import DataError
from distlnl.storage import Location


class _Call:
    """Stands in for NumPy while unpickling: even its own constructors can be given a pointer."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):
            return lambda text, _: _raw(text)
        is_array = name in ("_reconstruct", "_frombuffer", "ndarray", "dtype", "scalar")
        if is_array and module.partition(".")[0] == "numpy":
            return _Call
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is never run")


def read_dictionary(place: Location) -> dict[str, Any]:
    """A pickle, bare or inside the zip of `torch.save`, of text, lists and integer arrays."""
    content = place.read()
    try:
        if content.startswith(b"PK"):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                (name,) = (name for name in archive.namelist() if name.endswith("data.pkl"))
                content = archive.read(name)
        loaded = _Unpickler(io.BytesIO(content), encoding="latin1").load()
        return {_plain(key): _plain(value) for key, value in loaded.items()}
    except Exception as error:  # A damaged pickle raises nearly every kind of error.
        raise DataError(
            f"{place} is not a pickled dictionary of integer arrays ({error}). Download it again."
        ) from None


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    if isinstance(value, bytes):
        return value.decode("latin1")
    if not isinstance(value, _Call):
        return value
    if value.state is not None:
        _, shape, kind, fortran, data = value.state
    elif len(value.arguments) == 2:
        (kind, data), shape, fortran = value.arguments, (), False
    else:
        data, kind, shape, order = value.arguments
        fortran = order == "F"
    dtype = np.dtype(kind.state[1] + kind.arguments[0])
    if dtype.kind not in "iu":
        raise ValueError(f"it holds an array of {dtype}")
    return np.frombuffer(_raw(data), dtype).reshape(shape, order="F" if fortran else "C")


def _raw(data: str | bytes) -> bytes:
    return data.encode("latin1") if isinstance(data, str) else data
