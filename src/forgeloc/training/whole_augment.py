"""Augmentations applied before cropping, which simulate the processing of published images.

The class paths of `Pages`, `Circulate` and `Shrink` are stored in the `config.yaml` of runs.
"""

import io
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image

from forgeloc.data.synthesis.degradations import apply_random_filters, sample_jpeg_quality
from forgeloc.data.synthesis.documents import render_document
from forgeloc.data.synthesis.regions import sample_log_uniform
from forgeloc.imaging.io import decode_image, recompress_image
from forgeloc.imaging.masks import resize_mask
from forgeloc.imaging.transforms import resize_image, scale_shape

ImageAndMask = tuple[np.ndarray, np.ndarray]

_JPEG_BLOCK_PX = 8
# Values of Pillow's `subsampling` option.
_SUBSAMPLING_444 = 0
_SUBSAMPLING_420 = 2


@dataclass(frozen=True)
class WholeImageTransform(ABC):
    """A transform that is applied with probability `p`, to forged and authentic images alike."""

    # Whether the transform must precede the resizing to `input.size`.
    needs_unscaled_image: ClassVar[bool] = False

    p: float

    @abstractmethod
    def apply_transform(
        self, rng: Generator, image: np.ndarray, mask: np.ndarray, crop_size: int
    ) -> ImageAndMask:
        """Return the transformed image and mask, without modifying the inputs.

        Args:
            rng: The only source of randomness.
            image: uint8, H×W×3.
            mask: bool, H×W.
            crop_size: Size in pixels of the crop that follows, or 0 for none. It limits
                downscaling, so that the crop needs little padding.
        """

    def __call__(
        self, rng: Generator, image: np.ndarray, mask: np.ndarray, crop_size: int
    ) -> ImageAndMask:
        """Return the result of `apply_transform` with probability `p`, otherwise the inputs."""
        if rng.random() < self.p:
            return self.apply_transform(rng, image, mask, crop_size)
        return image, mask


def _rescale_randomly(
    rng: Generator, image: np.ndarray, mask: np.ndarray, min_scale: float, max_scale: float
) -> ImageAndMask:
    """Resize the image and the mask by one log-uniform factor."""
    shape = scale_shape(mask.shape, sample_log_uniform(rng, min_scale, max_scale))
    return resize_image(image, shape), resize_mask(mask, shape)


def _jitter_colour(rng: Generator, image: np.ndarray) -> np.ndarray:
    """Apply a random gamma, per-channel gain and saturation."""
    gamma = sample_log_uniform(rng, 0.7, 1.4)
    curves = (np.arange(256)[:, None] / 255) ** gamma * rng.normal(1, 0.06, 3)
    image = cv2.LUT(image, np.clip(255 * curves, 0, 255).astype(np.uint8)[None])
    saturation = 0 if rng.random() < 0.12 else rng.uniform(0.5, 1.3)
    return cv2.transform(image, saturation * np.eye(3) + (1 - saturation) / 3)


def _sample_flat_quantization_tables(rng: Generator) -> list[list[int]]:
    """Sample luma and chroma JPEG tables that rise with frequency up to a plateau."""
    frequencies = np.arange(_JPEG_BLOCK_PX)
    ramp = np.add.outer(frequencies, frequencies).ravel() + 3
    scale = sample_log_uniform(rng, 0.3, 3)
    tables = [np.minimum(ramp * gain, rng.integers(7, 14)) * scale for gain in (1, 1.7)]
    return [np.ceil(table).astype(int).tolist() for table in tables]


def _recompress_with_random_encoder(rng: Generator, image: np.ndarray) -> np.ndarray:
    """Recompress as WebP, or as JPEG with libjpeg's or flat tables and random subsampling."""
    encoder_choice = rng.random()
    quality = sample_jpeg_quality(rng)
    if encoder_choice < 0.06:
        return recompress_image(image, ".webp", quality)
    options: dict[str, object] = {"quality": quality}
    if encoder_choice < 0.35:
        options = {"qtables": _sample_flat_quantization_tables(rng)}
    subsampling = _SUBSAMPLING_420 if rng.random() < 0.6 else _SUBSAMPLING_444
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "JPEG", subsampling=subsampling, **options)
    return decode_image(buffer.getvalue())


class Pages(WholeImageTransform):
    """Replaces the example with an authentic blank page, document or screenshot."""

    def apply_transform(
        self, rng: Generator, image: np.ndarray, mask: np.ndarray, crop_size: int
    ) -> ImageAndMask:
        """Return a rendered page, which may embed `image` if it is authentic, and an empty mask."""
        embedded_image = None if mask.any() else image
        return render_document(rng, image.shape, embedded_image), np.zeros_like(mask)


class Circulate(WholeImageTransform):
    """Simulates redistribution, so that the processing history does not reveal the label."""

    def apply_transform(
        self, rng: Generator, image: np.ndarray, mask: np.ndarray, crop_size: int
    ) -> ImageAndMask:
        """Randomly resize or shift the JPEG grid, then recolour, filter and recompress."""
        geometry_choice = rng.random()
        if geometry_choice < 0.45:
            min_scale = np.clip(crop_size / min(mask.shape), 0.45, 0.9)
            image, mask = _rescale_randomly(rng, image, mask, min_scale, 1.5)
        elif geometry_choice < 0.8 and min(mask.shape) > _JPEG_BLOCK_PX:
            top, left = rng.integers(_JPEG_BLOCK_PX, size=2)
            image, mask = np.ascontiguousarray(image[top:, left:]), mask[top:, left:]
        if rng.random() < 0.4:
            image = _jitter_colour(rng, image)
        if not mask.any() and rng.random() < 0.1:
            # Authentic images only: a blur this strong removes all traces of a manipulation.
            image = cv2.GaussianBlur(image, (0, 0), sample_log_uniform(rng, 1, 6))
        image = apply_random_filters(rng, image, 0.1)
        if rng.random() < 0.8:
            image = _recompress_with_random_encoder(rng, image)
        return image, mask


class Shrink(WholeImageTransform):
    """Downscales without recompression, as inference does with every large image."""

    def apply_transform(
        self, rng: Generator, image: np.ndarray, mask: np.ndarray, crop_size: int
    ) -> ImageAndMask:
        """Resize the image and the mask by a random factor in [0.45, 0.9]."""
        min_scale = np.clip(crop_size / min(mask.shape), 0.45, 0.7)
        return _rescale_randomly(rng, image, mask, min_scale, 0.9)
