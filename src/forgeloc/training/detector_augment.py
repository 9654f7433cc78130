"""The augmentations of `experiment=detector`, which treat all kinds of example alike.

The class paths and arguments of this module are stored in the `config.yaml` of runs.
"""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from forgeloc.data.synthesis.degradations import (
    apply_single_filter,
    jitter_tone_curves,
    resize_with_random_filter,
    sample_jpeg_encoder,
)
from forgeloc.data.synthesis.documents import embed_in_page
from forgeloc.data.synthesis.regions import Box, sample_log_uniform
from forgeloc.imaging.io import recompress_image
from forgeloc.imaging.masks import resize_mask
from forgeloc.imaging.transforms import scale_shape
from forgeloc.training.whole_augment import ImageAndMask, WholeImageTransform

_JPEG_BLOCK_PX = 8
_MAX_WINDOW_ATTEMPTS = 4
_MAX_FORGED_WINDOW_FRACTION = 0.55


def _resize_example(
    rng: Generator, image: np.ndarray, mask: np.ndarray, shape: tuple[int, int]
) -> ImageAndMask:
    """Resize the image to `shape` with a random interpolation, and the mask to match."""
    return resize_with_random_filter(rng, image, shape), resize_mask(mask, shape)


class EmbedInPage(WholeImageTransform):
    """Surrounds the example with an authentic border or page of text."""

    needs_unscaled_image = True

    def apply_transform(
        self, rng: Generator, image: np.ndarray, mask: np.ndarray, crop_size: int
    ) -> ImageAndMask:
        """Return the page and the padded mask."""
        return embed_in_page(rng, image, mask)


class Degrade(WholeImageTransform):
    """Simulates sharing an image, independently of its label."""

    needs_unscaled_image = True

    def apply_transform(
        self, rng: Generator, image: np.ndarray, mask: np.ndarray, crop_size: int
    ) -> ImageAndMask:
        """Shift the JPEG grid, then randomly resize, filter and recompress."""
        top, left = rng.integers(min(_JPEG_BLOCK_PX, *mask.shape), size=2)
        image, mask = np.ascontiguousarray(image[top:, left:]), mask[top:, left:]
        if rng.random() < 0.5:
            shape = scale_shape(mask.shape, sample_log_uniform(rng, 0.55, 1.3))
            image, mask = _resize_example(rng, image, mask, shape)
        if rng.random() < 0.35:
            image = apply_single_filter(rng, image)
        if rng.random() < 0.8:
            quality = int(rng.integers(45, 98))
            if rng.random() < 0.04:
                return recompress_image(image, ".webp", quality), mask
            image = sample_jpeg_encoder(rng, quality).recompress_image(image)
        return image, mask


def _sample_window(rng: Generator, mask: np.ndarray, shape: np.ndarray) -> Box:
    """Sample a window of `shape` that usually has a forged pixel and is not mostly forged."""
    max_corner = mask.shape - shape
    forged_points = np.argwhere(mask[::8, ::8]) * 8
    for _ in range(_MAX_WINDOW_ATTEMPTS):
        corner = rng.integers(max_corner + 1)
        if len(forged_points) and rng.random() < 0.9:
            corner = rng.choice(forged_points) - rng.uniform(0.15, 0.85, 2) * shape
        top, left = np.clip(corner, 0, max_corner).astype(int)
        window = slice(top, top + shape[0]), slice(left, left + shape[1])
        if mask[window].mean() < _MAX_FORGED_WINDOW_FRACTION:
            break
    return window


class CropWindow(WholeImageTransform):
    """Crops to between about 55% and 100% of the height and of the width."""

    needs_unscaled_image = True

    def apply_transform(
        self, rng: Generator, image: np.ndarray, mask: np.ndarray, crop_size: int
    ) -> ImageAndMask:
        """Return a window of the image and of the mask."""
        fractions = np.minimum(1, rng.uniform(0.55, 1) * np.exp(rng.normal(0, 0.12, 2)))
        window = _sample_window(rng, mask, np.ceil(fractions * mask.shape).astype(int))
        return np.ascontiguousarray(image[window]), mask[window]


@dataclass(frozen=True)
class ResizeToSquare(WholeImageTransform):
    """Resizes to `size`×`size` pixels with a random interpolation; null leaves the size."""

    needs_unscaled_image = True

    size: int | None

    def apply_transform(
        self, rng: Generator, image: np.ndarray, mask: np.ndarray, crop_size: int
    ) -> ImageAndMask:
        """Return the resized image and mask."""
        if self.size is None:
            return image, mask
        return _resize_example(rng, image, mask, (self.size, self.size))


@dataclass(frozen=True)
class ScaleToCrop(WholeImageTransform):
    """Resizes so that the shorter side equals `fit.crop`.

    An image that is smaller than the crop is always enlarged, so that no crop needs padding. One
    that is much larger is reduced with the probability `reduction_probability`.
    """

    reduction_probability: float

    def apply_transform(
        self, rng: Generator, image: np.ndarray, mask: np.ndarray, crop_size: int
    ) -> ImageAndMask:
        """Return the image and the mask, resized or unchanged."""
        scale = crop_size / min(mask.shape)
        if scale > 1 or (0 < scale < 0.8 and rng.random() < self.reduction_probability):
            return _resize_example(rng, image, mask, scale_shape(mask.shape, scale))
        return image, mask


class JitterTone(WholeImageTransform):
    """Varies gamma, brightness and colour cast."""

    def apply_transform(
        self, rng: Generator, image: np.ndarray, mask: np.ndarray, crop_size: int
    ) -> ImageAndMask:
        """Return the recoloured image and the mask."""
        return jitter_tone_curves(rng, image, 0.18), mask
