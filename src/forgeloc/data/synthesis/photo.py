"""A source image with its objects, and the random processing that precedes an edit."""

from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from forgeloc.data.sample import Sample
from forgeloc.data.synthesis.degradations import (
    apply_single_filter,
    resize_with_random_filter,
    sample_crop_window,
    sample_jpeg_encoder,
)
from forgeloc.data.synthesis.image_pool import load_object_labels, load_source_image, resize_labels
from forgeloc.imaging.transforms import resize_image, scale_shape

# A whole image is decoded at no more than the first size. Above the second, its longer side is
# reduced to a random length in the range, as that of most published photos is.
_MAX_DECODED_SIZE_PX = 1000
_MAX_UNREDUCED_SIZE_PX = 700
_REDUCED_SIZE_RANGE_PX = (440, 900)


class Photo(NamedTuple):
    """RGB pixels (uint8, H×W×3) and, if known, the object index of each (H×W; 0 is background)."""

    pixels: np.ndarray
    labels: np.ndarray | None

    def crop_square(self, rng: Generator, size: int) -> Self:
        """Return a random square window, resized to `size` pixels."""
        window, shape = sample_crop_window(rng, self.pixels.shape, size), (size, size)
        pixels = np.ascontiguousarray(resize_image(self.pixels[window], shape))
        labels = None if self.labels is None else resize_labels(self.labels[window], shape)
        return self._replace(pixels=pixels, labels=labels)


def load_photo(rng: Generator, sample: Sample, output_size: int | None) -> Photo:
    """Load a host or a donor, and randomly resize, compress and filter it.

    Args:
        rng: Random number generator.
        sample: The source image.
        output_size: Size in pixels of the square synthetic images, or None for whole images.
    """
    max_size = 4 * output_size if output_size else _MAX_DECODED_SIZE_PX
    pixels = load_source_image(sample.image, max_size)
    labels = load_object_labels(sample.object_mask, pixels.shape) if sample.object_mask else None
    scale = 1.0
    if not output_size and max(pixels.shape) > _MAX_UNREDUCED_SIZE_PX:
        scale = min(1, rng.uniform(*_REDUCED_SIZE_RANGE_PX) / max(pixels.shape))
    elif rng.random() < 0.25:
        scale = rng.uniform(0.75, 1.3)
    if scale != 1:
        pixels = resize_with_random_filter(rng, pixels, scale_shape(pixels.shape, scale))
        labels = None if labels is None else resize_labels(labels, pixels.shape)
        if rng.random() < 0.5:
            pixels = sample_jpeg_encoder(rng, rng.uniform(60, 99)).recompress_image(pixels)
    if rng.random() < 0.1:
        pixels = apply_single_filter(rng, pixels)
    return Photo(pixels, labels)
