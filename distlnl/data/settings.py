"""The `data.*` settings."""

from typing import Literal

from pydantic import Field

from distlnl.data.augment import View
from distlnl.settings import Settings


class DataSettings(Settings):
    image_size: int | None = Field(default=None, ge=4, le=2048)
    """The side of the network's square input. Default: what suits the model and the pictures."""
    augment: Literal["crop", "shift", "none"] | None = None
    """A random resized crop, a shift by up to an eighth, or neither. Default: `shift` for
    pictures of up to 64 px, else `crop`. A frozen encoder sees no augmentation."""
    flip: bool = True
    """Mirror half of the pictures. Switch it off for text, digits and the like."""
    min_area: float = Field(default=0.35, gt=0, le=1)
    """The smallest share of a picture that `crop` keeps."""
    sampling: Literal["all", "balanced", "balanced_once"] = "all"
    """Every row once an epoch, or equally many from each given class: drawn anew each epoch, or
    once for the run."""
    per_class: int | None = Field(default=None, ge=1)
    """Draws from each class in a balanced epoch. Default: the size of the smallest class."""
    holdout: float = Field(default=0.05, ge=0, le=0.5)
    """The share of rows that the network does not learn from while labels move: 5,000 rows at
    most, and up to three times the share to reach 100. They test whether it may be followed."""
    validation: float = Field(default=0, ge=0, le=0.5)
    """The share of rows (20,000 at most, the same for any seed) that is never trained on, and is
    scored as `validation`. With trusted rows, their held-out part is used instead."""

    @property
    def view(self) -> View:
        return View(self.augment or "none", self.flip, self.min_area)
