"""Degradations for robustness tests. Each is deterministic for a given image and level."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np

from forgeloc.errors import ForgelocError
from forgeloc.imaging.io import decode_image, encode_image
from forgeloc.imaging.masks import resize_mask
from forgeloc.imaging.transforms import resize_image, scale_shape


class AttackResult(NamedTuple):
    """A sample after an attack.

    Attributes:
        image: uint8 RGB, H×W×3.
        mask: The boolean ground truth, aligned with `image`.
        suffix: The format of `encoded`; ".png" if the attack does not compress.
        encoded: The lossy file that `image` was decoded from, for tools that read its coefficients.
        reference: The reference image, if the sample has one.
    """

    image: np.ndarray
    mask: np.ndarray
    suffix: str = ".png"
    encoded: bytes | None = None
    reference: np.ndarray | None = None


# (image, mask, level) -> result
AttackFunction = Callable[[np.ndarray, np.ndarray, float], AttackResult]


def _compress_image(
    image: np.ndarray, mask: np.ndarray, quality: float, suffix: str = ".jpg"
) -> AttackResult:
    """Compress lossily, keeping the encoded file."""
    encoded = encode_image(image, suffix, int(quality))
    return AttackResult(decode_image(encoded), mask, suffix, encoded)


def _add_noise(image: np.ndarray, mask: np.ndarray, std: float) -> AttackResult:
    """Add Gaussian noise with standard deviation `std` on the 0-255 scale."""
    # Seeded by the pixels, so neither file names nor their order matter. NumPy guarantees a
    # stable stream only for RandomState.
    rng = np.random.RandomState(zlib.crc32(np.ascontiguousarray(image).data))
    noisy_image = np.empty_like(image)
    for row_index, row in enumerate(image):
        noisy_image[row_index] = np.clip(np.rint(row + rng.normal(0, std, row.shape)), 0, 255)
    return AttackResult(noisy_image, mask)


def _blur_image(image: np.ndarray, mask: np.ndarray, kernel_size: float) -> AttackResult:
    """Apply a Gaussian blur with OpenCV's documented sigma for `kernel_size`."""
    size = int(kernel_size)
    sigma = 0.3 * ((size - 1) / 2 - 1) + 0.8
    return AttackResult(cv2.GaussianBlur(image, (size, size), sigma), mask)


def _rescale_image(image: np.ndarray, mask: np.ndarray, ratio: float) -> AttackResult:
    """Scale the image and the mask by `ratio`."""
    shape = scale_shape(image.shape, ratio)
    return AttackResult(resize_image(image, shape), resize_mask(mask, shape))


def _simulate_social_upload(
    image: np.ndarray, mask: np.ndarray, quality: float, suffix: str = ".jpg"
) -> AttackResult:
    """Downscale to 75% and at most 1280 pixels, then compress."""
    downscaled = _rescale_image(image, mask, min(0.75, 1280 / max(image.shape[:2])))
    return _compress_image(downscaled.image, downscaled.mask, quality, suffix)


def _crop_and_compress(image: np.ndarray, mask: np.ndarray, quality: float) -> AttackResult:
    """Remove 3 rows and 5 columns, which misaligns the JPEG grid, then compress."""
    top, left = min(3, image.shape[0] - 1), min(5, image.shape[1] - 1)
    return _compress_image(image[top:, left:], mask[top:, left:], quality)


def _shift_image(image: np.ndarray, mask: np.ndarray, offset_px: float) -> AttackResult:
    """Translate the image right and down, replicating the border."""
    padding = (int(offset_px), 0)
    padded = np.pad(image, [padding, padding, (0, 0)], "edge")
    return AttackResult(padded[: image.shape[0], : image.shape[1]], mask)


def _apply_gamma(image: np.ndarray, mask: np.ndarray, gamma: float) -> AttackResult:
    """Raise the intensities, on the 0-1 scale, to the power `gamma`."""
    lookup_table = np.rint(255 * (np.arange(256) / 255) ** gamma).astype(np.uint8)
    return AttackResult(lookup_table[image], mask)


def _simulate_online_copy(image: np.ndarray, mask: np.ndarray, quality: float) -> AttackResult:
    """Crop 5% from each border, downscale to 80%, then compress."""
    height, width = image.shape[:2]
    cropped = image[height // 20 : height - height // 20, width // 20 : width - width // 20]
    return _compress_image(resize_image(cropped, scale_shape(cropped.shape, 0.8)), mask, quality)


class AttackKind(NamedTuple):
    """A degradation and the meaning of its level.

    Attributes:
        apply: The degradation.
        is_valid_level: Whether a level is in the allowed range.
        axis_label: The quantity that the level measures.
        constraint: The allowed levels as text, if `unit` states them.
        lower_is_stronger: Whether a lower level degrades more.
    """

    apply: AttackFunction
    is_valid_level: Callable[[float], bool]
    axis_label: str
    constraint: str = ""
    lower_is_stronger: bool = False

    @property
    def unit(self) -> str:
        """The description of the level that `metrics.json` stores."""
        return f"{self.axis_label}, {self.constraint}" if self.constraint else self.axis_label


def _make_compression_kind(apply: AttackFunction) -> AttackKind:
    """Return the kind for a function whose level is a JPEG or WebP quality."""
    return AttackKind(
        apply,
        lambda quality: quality in range(1, 101),
        "quality",
        "a whole number from 1 to 100",
        lower_is_stronger=True,
    )


_IMAGE_ATTACK_KINDS = {
    "jpeg": _make_compression_kind(_compress_image),
    "webp": _make_compression_kind(partial(_compress_image, suffix=".webp")),
    "noise_std": AttackKind(
        _add_noise, lambda std: 0 < std < 256, "standard deviation on the 0-255 scale"
    ),
    "noise_variance": AttackKind(
        lambda image, mask, variance: _add_noise(image, mask, 255 * variance**0.5),
        lambda variance: 0 < variance < 1,
        "variance on the 0-1 scale",
    ),
    "noise_variance_255": AttackKind(
        lambda image, mask, variance: _add_noise(image, mask, variance**0.5),
        lambda variance: 0 < variance < 255**2,
        "variance on the 0-255 scale",
    ),
    "blur": AttackKind(
        _blur_image, lambda size: size in range(3, 100, 2), "kernel size in pixels", "odd, 3 to 99"
    ),
    "resize": AttackKind(
        _rescale_image,
        lambda ratio: 0 < ratio <= 2,
        "ratio of side lengths",
        "up to 2",
        lower_is_stronger=True,
    ),
    "social_jpeg": _make_compression_kind(_simulate_social_upload),
    "social_webp": _make_compression_kind(partial(_simulate_social_upload, suffix=".webp")),
    "crop_jpeg": _make_compression_kind(_crop_and_compress),
}
# These degrade the reference that some detectors compare with, not the image under test.
_REFERENCE_ATTACK_KINDS = {
    "reference_jpeg": _IMAGE_ATTACK_KINDS["jpeg"],
    "reference_resize": _IMAGE_ATTACK_KINDS["resize"],
    "reference_shift": AttackKind(
        _shift_image, lambda offset: offset in range(1, 100), "pixels right and down"
    ),
    "reference_gamma": AttackKind(
        _apply_gamma, lambda gamma: 0 < gamma < 10, "exponent on the 0-1 scale"
    ),
    "reference_online": _make_compression_kind(_simulate_online_copy),
}
ATTACK_KINDS = _IMAGE_ATTACK_KINDS | _REFERENCE_ATTACK_KINDS


@dataclass(frozen=True)
class Attack:
    """A key of `ATTACK_KINDS` with a level. The default is the identity.

    Raises:
        ForgelocError: `kind` is unknown, or `level` is not valid for it.
    """

    kind: str | None = None
    level: float = 0

    def __post_init__(self) -> None:
        if self.kind is None:
            return
        if self.kind not in ATTACK_KINDS:
            raise ForgelocError(
                f"unknown attack {self.kind!r}; choose from {', '.join(ATTACK_KINDS)}"
            )
        attack_kind = ATTACK_KINDS[self.kind]
        if type(self.level) not in (int, float) or not attack_kind.is_valid_level(self.level):
            raise ForgelocError(
                f"invalid level {self.level!r} for attack {self.kind}: "
                f"its level is the {attack_kind.unit}"
            )

    @property
    def name(self) -> str:
        """The name in result paths and tables, such as "jpeg_90" or "clean"."""
        return "clean" if self.kind is None else f"{self.kind}_{self.level:g}"

    def to_dict(self) -> dict[str, Any] | None:
        """Return the `attack` entry of `metrics.json`; None for the identity."""
        if self.kind is None:
            return None
        return {"kind": self.kind, "level": self.level, "unit": ATTACK_KINDS[self.kind].unit}

    def __call__(
        self, image: np.ndarray, mask: np.ndarray, reference: np.ndarray | None = None
    ) -> AttackResult:
        """Degrade `image` and align `mask` with it, or degrade `reference` for `reference_*`."""
        if self.kind is None:
            return AttackResult(image, mask, reference=reference)
        apply = ATTACK_KINDS[self.kind].apply
        if self.kind in _IMAGE_ATTACK_KINDS:
            return apply(image, mask, self.level)._replace(reference=reference)
        if reference is not None:
            reference = apply(reference, mask, self.level).image
        return AttackResult(image, mask, reference=reference)


def list_attacks(levels_by_kind: Mapping[str, float | Sequence[float]]) -> list[Attack]:
    """Return one attack per distinct kind and level.

    Unless exactly one level is listed, the identity comes first, as the baseline for comparison.
    """
    attacks: list[Attack] = []
    for kind, levels in levels_by_kind.items():
        if isinstance(levels, Sequence) and not isinstance(levels, str):
            attacks.extend(Attack(kind, level) for level in levels)
        else:
            attacks.append(Attack(kind, levels))
    return attacks if len(attacks) == 1 else list(dict.fromkeys([Attack(), *attacks]))
