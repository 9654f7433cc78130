"""Typed dataset settings: the config sections `data`, `mix.*` and `tests.*`.

Field names are config keys. The annotations are limited to what OmegaConf's structured configs
support.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from forgeloc.data.layouts import get_layout
from forgeloc.data.sample import FORGED_KINDS
from forgeloc.data.splits import SPLIT_NAMES
from forgeloc.data.synthesis.synthesizer import DEFAULT_KIND_WEIGHTS, DEFAULT_SIZE_PX
from forgeloc.errors import ForgelocError
from forgeloc.imaging.masks import MASK_COLOURS


def _check_split_sizes(parameter: str, sizes: object) -> None:
    """Raise `ForgelocError` unless `sizes` holds valid train, val and test sizes."""
    is_valid = (
        isinstance(sizes, list | tuple)
        and len(sizes) == len(SPLIT_NAMES)
        and all(type(size) in (int, float) and 0 <= size < math.inf for size in sizes)
        and any(sizes)
    )
    if not is_valid:
        raise ForgelocError(
            f"{parameter} must be three numbers [train, val, test], finite, non-negative and "
            f"not all 0, got {sizes}"
        )


@dataclass(frozen=True)
class DataSpec:
    """The location of a dataset, and how to read and split it.

    Attributes:
        layout: A key of `LAYOUTS`, or `demo`.
        root: The dataset's directory, list file or glob pattern of list files. None for `demo`.
        name: Name in logs and results; the layout if empty.
        base: Directory that the paths in a list file are relative to; by default the list's.
        mask_colour: Colour of the forged region in the masks; by default the layout's.
        trust_masks: Retain masks that appear full or inverted, and read empty ones as authentic.
        kinds: `all`, one of `FORGED_KINDS` or a list of them; by default the layout's.
        split_file: CSV file with the columns `image` and `split`.
        shares: Proportions of train, val and test.
        counts: Numbers of forgeries in train, val and test.
        split_seed: Seed of the drawn split.
        weight: Sampling weight relative to the other training datasets.
        authentic_share: Fraction of `weight` that goes to the authentic images, in [0, 1); by
            default in proportion to their number.
    """

    layout: str
    root: str | Path | None
    name: str = ""
    base: str | Path | None = None
    mask_colour: str | None = None
    trust_masks: bool = False
    kinds: Any = None  # OmegaConf has no union of a string and a list.
    split_file: str | Path | None = None
    shares: list[float] | None = None
    counts: list[int] | None = None
    split_seed: int = 0
    weight: float = 1
    authentic_share: float | None = None

    def __post_init__(self) -> None:
        if self.authentic_share is not None and not 0 <= self.authentic_share < 1:
            raise ForgelocError(f"authentic_share must be in [0, 1), got {self.authentic_share}")
        if self.mask_colour not in (None, *MASK_COLOURS):
            raise ForgelocError(
                f"mask_colour must be one of {', '.join(MASK_COLOURS)}, got {self.mask_colour!r}"
            )
        for parameter, sizes in (("shares", self.shares), ("counts", self.counts)):
            if sizes is not None:
                _check_split_sizes(parameter, sizes)
        if sum(map(bool, (self.shares, self.counts, self.split_file))) > 1:
            raise ForgelocError(
                "only one of shares, counts and split_file may be set, got "
                f"shares={self.shares}, counts={self.counts}, split_file={self.split_file}"
            )
        if any(kind not in FORGED_KINDS for kind in self.get_forged_kinds(whole_dataset=True)):
            raise ForgelocError(
                f"kinds must be all or some of {', '.join(FORGED_KINDS)}, got {self.kinds!r}"
            )

    @property
    def requests_split(self) -> bool:
        """Whether any setting selects a split other than the default one."""
        return bool(self.split_file or self.shares or self.counts or self.split_seed)

    @property
    def has_test_split(self) -> bool:
        """False if `shares` assigns nothing to the test split."""
        return not self.shares or self.shares[-1] > 0

    def get_forged_kinds(self, *, whole_dataset: bool = False) -> Sequence[str]:
        """Return the kinds of forgery to use.

        If `kinds` is not set, the kinds of the layout's published protocol apply, but only to a
        drawn split: not with `whole_dataset` and not with a `split_file`.
        """
        if self.kinds is not None:
            kinds = self.kinds if isinstance(self.kinds, list | tuple) else [self.kinds]
            return FORGED_KINDS if "all" in kinds else kinds
        if whole_dataset or self.split_file:
            return FORGED_KINDS
        return get_layout(self.layout).default_kinds


@dataclass(frozen=True, kw_only=True)
class SynthesisSpec:
    """The settings of forgeries that are synthesized during training.

    Attributes:
        layout: Always `synthetic`.
        root: Directory of the source images.
        name: Name in logs and results.
        masks: Directory of object masks; by default a mask directory under `root`.
        source_layout: Layout of `root`; its authentic images are the source images.
        size: Width and height of the synthetic images in pixels, or None for whole images.
        kinds: Relative frequency of each kind of image.
        area: [min, max] fraction of the image that an edit targets; None for a range per kind.
        weight: Sampling weight relative to the other training datasets.
        held_out: Number of validation images, and of test images, if this is the main dataset.
    """

    layout: str = "synthetic"
    root: str | Path
    name: str = "synthetic"
    masks: str | Path | None = None
    source_layout: str = "photos"
    size: int | None = DEFAULT_SIZE_PX
    kinds: dict[str, float] = field(default_factory=DEFAULT_KIND_WEIGHTS.copy)
    area: list[float] | None = None
    weight: float = 1
    held_out: int = 200

    @property
    def has_test_split(self) -> bool:
        """Always true: a fixed fraction of the source images is reserved for testing."""
        return True


DatasetSpec = DataSpec | SynthesisSpec
