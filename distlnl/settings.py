"""The base of every group of settings. Each group stands beside the code that it steers."""

from collections.abc import Iterable
from difflib import get_close_matches

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """Frozen, and strict about keys. A field's docstring is its documentation."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


def nearest(word: str, known: Iterable[str]) -> str:
    """A sentence that suggests the known word most like this one, with a space before it."""
    matches = get_close_matches(word, list(known), n=1, cutoff=0)
    return f" Did you mean {matches[0]}?" if matches else ""
