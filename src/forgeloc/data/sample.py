"""The records that every dataset layout produces."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from forgeloc.imaging.baseline_jpeg import read_image_with_opencv
from forgeloc.imaging.io import EXIF_TRANSFORMS, read_image
from forgeloc.imaging.masks import read_mask, resize_mask

AUTHENTIC = "authentic"
SPLICE = "splice"
COPY_MOVE = "copy-move"
REMOVAL = "removal"
# A forgery whose manipulation type the dataset does not state.
FORGED = "forged"
FORGED_KINDS = (SPLICE, COPY_MOVE, REMOVAL, FORGED)

# Values of `Problem.action`, as stored in problems.csv.
ACTION_REPAIRED = "mended"
ACTION_EXCLUDED = "left_out"
ACTION_RETAINED = "kept"

# Maps a mask and the shape of its image to the repaired mask.
MaskRepair = Callable[[np.ndarray, tuple[int, ...]], np.ndarray]
# Keys of `MASK_REPAIRS`, in the order of application.
RepairNames = tuple[str, ...]


def _wrap_transform(transform: Callable[[np.ndarray], np.ndarray]) -> MaskRepair:
    """Adapt an EXIF transform, which needs no image shape, to the `MaskRepair` signature."""
    return lambda mask, _shape: transform(mask)


MASK_REPAIRS: dict[str, MaskRepair] = {
    **{name: _wrap_transform(transform) for name, transform in EXIF_TRANSFORMS.items()},
    "resize": resize_mask,
    "crop": lambda mask, shape: mask[: shape[0], : shape[1]],
    "invert": lambda mask, _shape: ~mask,
}


def apply_mask_repairs(
    mask: np.ndarray, repairs: RepairNames, image_shape: tuple[int, ...]
) -> np.ndarray:
    """Apply the named `MASK_REPAIRS` in order and return a contiguous boolean mask."""
    for name in repairs:
        mask = MASK_REPAIRS[name](mask, image_shape)
    return np.ascontiguousarray(mask)


@dataclass(frozen=True, slots=True)
class Sample:
    """One image of a dataset.

    Attributes:
        image: Path of the image file.
        kind: `AUTHENTIC` or one of `FORGED_KINDS`.
        mask: Path of the ground-truth mask. A forgery without one has only an image-level label.
        mask_colour: Colour of the forged region in the mask file.
        host: ID of the source image that was edited, equal in every dataset that uses it. An
            authentic image is its own host.
        donor: ID of the source image that the pasted region came from.
        original: Path of the host before the edit.
        donor_original: Path of the donor.
        split: `train`, `val`, `test` or `unused`; None until a split is assigned.
        subset: The member of a test suite that listed the sample.
        member: The member of a training mix that listed the sample. Training draws equally often
            from each member of a dataset.
        name: Path relative to the dataset's base directory. The audit sets this field and the
            following ones.
        repairs: Repairs that are applied whenever the mask is loaded.
        digest: Hash of the image's pixels.
        mask_digest: Hash of the mask's pixels, before repairs.
        fingerprint: Perceptual hash of the image.
        object_mask: Path of a file that marks the objects of an authentic image, for synthesis.
        thumbnail: Coarse colour layout of a source image of synthesis, for selecting donors.
    """

    image: Path
    kind: str
    mask: Path | None = None
    mask_colour: str = "white"
    host: str | None = None
    donor: str | None = None
    original: Path | None = None
    donor_original: Path | None = None
    split: str | None = None
    subset: str = ""
    member: str = field(default="", compare=False, kw_only=True)
    name: str = ""
    repairs: RepairNames = ()
    digest: str = ""
    mask_digest: str = ""
    fingerprint: bytes = b""
    object_mask: Path | None = None
    thumbnail: bytes = b""

    @property
    def identity(self) -> str:
        """A key that depends on the pixels of the image and its mask, not on their paths."""
        return f"{self.digest}/{self.mask_digest}"

    @property
    def is_forged(self) -> bool:
        """Whether the image is labelled as a forgery of any kind."""
        return self.kind != AUTHENTIC

    @property
    def has_original(self) -> bool:
        """Whether the unedited image is available; an authentic image is its own original."""
        return self.original is not None or not self.is_forged

    def load_image_and_mask(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the RGB image (uint8, H×W×3) and its mask from `load_mask`."""
        image = read_image_with_opencv(self.image)
        return image, self.load_mask(image.shape)

    def load_mask(self, image_shape: tuple[int, ...]) -> np.ndarray:
        """Return the repaired mask (bool, H×W); all False if the sample has no mask file."""
        if self.mask is None:
            return np.zeros(image_shape[:2], bool)
        mask = read_mask(self.mask, self.mask_colour)
        return apply_mask_repairs(mask, self.repairs, image_shape)

    def load_original(self) -> np.ndarray | None:
        """Return the unedited RGB image, or None if it is not available."""
        return read_image(self.original or self.image) if self.has_original else None


@dataclass(frozen=True, slots=True)
class Problem:
    """A defect of one file and the action taken. docs/datasets.md lists the kinds."""

    path: Path
    kind: str
    message: str
    action: str = ACTION_EXCLUDED

    def to_dict(self, base: Path) -> dict[str, str]:
        """Return the problem as a row of problems.csv, with the path relative to `base`."""
        path = get_relative_name(self.path, base)
        return {"path": path, "kind": self.kind, "action": self.action, "message": self.message}

    def format_line(self, base: Path) -> str:
        """Return the problem as one line of text, with the path relative to `base`."""
        return f"{self.format_category()}: {get_relative_name(self.path, base)}: {self.message}"

    def format_category(self) -> str:
        """Return the kind and the action as text, such as `missing_mask (left out)`."""
        return f"{self.kind} ({self.action.replace('_', ' ')})"


class ValidationResult(NamedTuple):
    """The validated sample, or None if it is excluded, and its problem if it has one."""

    sample: Sample | None
    problem: Problem | None = None


@dataclass
class Listing:
    """Samples, and the problems detected while listing or checking them."""

    samples: list[Sample] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    def extend(self, other: "Listing") -> None:
        """Append the samples and the problems of `other`."""
        self.samples += other.samples
        self.problems += other.problems


def get_relative_name(path: Path, root: Path) -> str:
    """Return `path` in POSIX form, relative to `root` if it is inside `root`."""
    # `Path.relative_to` is ten times as slow, and would dominate a cached audit.
    return "." if path == root else path.as_posix().removeprefix(f"{root.as_posix().rstrip('/')}/")
