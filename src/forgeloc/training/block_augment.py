"""Distortions of image blocks to which AISMSNet's embeddings must be invariant.

The class path of `BlockAugment` is stored in the `config.yaml` of runs.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import albumentations as A
import cv2
import numpy as np
from numpy.random import Generator

from forgeloc.imaging.io import recompress_image

BlockTransform = Callable[[Generator, np.ndarray], np.ndarray]

_JPEG_QUALITIES = (90, 70, 50, 30)
_KERNEL_SIZES_PX = (5, 7)
# For intensities in [0, 1].
_NOISE_VARIANCES = (0.009, 0.09)
_ROTATION_STEP_DEGREES = 15


def _warp_block(block: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Apply a 2×3 affine matrix, reflecting at the border."""
    height, width = block.shape[:2]
    return cv2.warpAffine(block, matrix, (width, height), borderMode=cv2.BORDER_REFLECT_101)


def _shift_block(rng: Generator, block: np.ndarray, distances_px: Sequence[int]) -> np.ndarray:
    """Translate horizontally, vertically or diagonally by one of `distances_px`."""
    direction = rng.choice([(1, 0), (0, 1), (1, 1)])
    shift_x, shift_y = direction * rng.choice(distances_px) * rng.choice([-1, 1])
    return _warp_block(block, np.array([[1.0, 0, shift_x], [0, 1, shift_y]]))


def _rotate_block(rng: Generator, block: np.ndarray) -> np.ndarray:
    """Rotate about the centre by a random multiple of the rotation step."""
    centre = (len(block) - 1) / 2
    degrees = _ROTATION_STEP_DEGREES * int(rng.integers(360 // _ROTATION_STEP_DEGREES))
    return _warp_block(block, cv2.getRotationMatrix2D((centre, centre), degrees, 1))


def _recompress_block(rng: Generator, block: np.ndarray) -> np.ndarray:
    """Apply JPEG compression of a random quality."""
    return recompress_image(block, ".jpg", int(rng.choice(_JPEG_QUALITIES)))


def _apply_gaussian_blur(rng: Generator, block: np.ndarray) -> np.ndarray:
    """Apply a Gaussian filter of a random size."""
    kernel_size = int(rng.choice(_KERNEL_SIZES_PX))
    return cv2.GaussianBlur(block, (kernel_size, kernel_size), 0)


def _apply_median_blur(rng: Generator, block: np.ndarray) -> np.ndarray:
    """Apply a median filter of a random size."""
    return cv2.medianBlur(block, int(rng.choice(_KERNEL_SIZES_PX)))


def _apply_box_blur(rng: Generator, block: np.ndarray) -> np.ndarray:
    """Apply a mean filter of a random size."""
    kernel_size = int(rng.choice(_KERNEL_SIZES_PX))
    return cv2.blur(block, (kernel_size, kernel_size))


def _add_gaussian_noise(rng: Generator, block: np.ndarray) -> np.ndarray:
    """Add Gaussian noise of a random variance."""
    noise = rng.normal(0, 255 * rng.choice(_NOISE_VARIANCES) ** 0.5, block.shape)
    return np.clip(np.rint(block + noise), 0, 255).astype(np.uint8)


def _apply_guided_filter(_: Generator, block: np.ndarray) -> np.ndarray:
    """Denoise with a self-guided filter of radius 2 and epsilon 0.01."""
    window = (5, 5)
    intensities = block.astype(np.float32) / 255
    mean = cv2.blur(intensities, window)
    variance = cv2.blur(intensities * intensities, window) - mean * mean
    gain = variance / (variance + 0.01)
    filtered = cv2.blur(gain, window) * intensities + cv2.blur((1 - gain) * mean, window)
    return np.clip(np.rint(filtered * 255), 0, 255).astype(np.uint8)


_PHOTOMETRIC_TRANSFORMS: list[BlockTransform] = [
    _recompress_block,
    _apply_gaussian_blur,
    _apply_median_blur,
    _apply_box_blur,
    _add_gaussian_noise,
    _apply_guided_filter,
]
_DEFAULT_TRANSFORMS: list[BlockTransform] = [
    *_PHOTOMETRIC_TRANSFORMS,
    partial(_shift_block, distances_px=(1, 2)),
]
_PAPER_TRANSFORMS: list[BlockTransform] = [
    *_PHOTOMETRIC_TRANSFORMS,
    _rotate_block,
    partial(_shift_block, distances_px=(10, 20, 30)),
]


class BlockAugment(A.ImageOnlyTransform):
    """Applies one randomly selected distortion to a block.

    Args:
        paper: Use the paper's rotations and shifts of up to 30 px, instead of shifts of up to
            2 px. They leave as little as 2 px of a block's content, and so make the network
            insensitive to real manipulations.
        p: Probability of applying a distortion.
    """

    def __init__(self, *, paper: bool = False, p: float = 1) -> None:
        super().__init__(p=p)
        self.paper = paper

    def apply(self, img: np.ndarray, **_: Any) -> np.ndarray:
        """Return a distorted copy of the square uint8 block `img`."""
        transforms = _PAPER_TRANSFORMS if self.paper else _DEFAULT_TRANSFORMS
        rng = self.random_generator
        return transforms[rng.integers(len(transforms))](rng, img)
