"""Processing that is independent of forgery: cropping, resizing, filters, colour and JPEG.

All images are RGB arrays (uint8, H×W×3).
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from forgeloc.data.synthesis.regions import Box, sample_log_uniform
from forgeloc.imaging.io import decode_image


def sample_crop_window(rng: Generator, image_shape: tuple[int, ...], target_size: int) -> Box:
    """Sample a square window that the caller resizes to `target_size` pixels.

    Most windows already have that size, because resampling erases camera and JPEG artifacts.
    """
    max_size = min(image_shape[:2])
    size = min(target_size, max_size)
    if max_size > target_size and rng.random() < 0.45:
        size = round(sample_log_uniform(rng, target_size, max_size))
    top, left = rng.integers(np.subtract(image_shape[:2], size) + 1)
    return slice(top, top + size), slice(left, left + size)


def add_noise(rng: Generator, image: np.ndarray, std: float) -> np.ndarray:
    """Add one Gaussian noise field (`std` in grey levels), with a random gain per channel."""
    noise = rng.standard_normal(image.shape[:2], np.float32) * np.float32(std)
    channel_noise = [noise * np.float32(gain) for gain in rng.uniform(0.7, 1.2, 3)]
    return cv2.add(image, cv2.merge(channel_noise), dtype=cv2.CV_8U)


def apply_random_filters(rng: Generator, image: np.ndarray, probability: float) -> np.ndarray:
    """Blur or sharpen with `probability`, then add noise with the same probability."""
    if rng.random() < probability:
        blurred = cv2.GaussianBlur(image, (5, 5), rng.uniform(0.4, 1.1))
        gain = rng.uniform(0.3, 1.2)
        if rng.random() < 0.5:
            image = blurred
        else:
            image = cv2.addWeighted(image, 1 + gain, blurred, -gain, 0)
    if rng.random() < probability:
        image = add_noise(rng, image, sample_log_uniform(rng, 1, 6))
    return image


def sample_jpeg_quality(rng: Generator) -> int:
    """Sample a JPEG quality from a triangular distribution on [55, 100] with mode 90."""
    return round(rng.triangular(55, 90, 100))


def apply_single_filter(rng: Generator, image: np.ndarray) -> np.ndarray:
    """Apply one of blur, unsharp masking, Gaussian noise and edge-preserving denoising."""
    filter_selector = rng.random()
    if filter_selector < 0.27:
        return cv2.GaussianBlur(image, (0, 0), sample_log_uniform(rng, 0.35, 1.6))
    if filter_selector < 0.62:
        gain = rng.uniform(0.2, 1.3)
        blurred = cv2.GaussianBlur(image, (0, 0), rng.uniform(0.6, 1.5))
        return cv2.addWeighted(image, 1 + gain, blurred, -gain, 0)
    if filter_selector < 0.9:
        std = sample_log_uniform(rng, 1, 10)
        if rng.random() < 0.5:
            return add_noise(rng, image, std)
        return cv2.add(image, rng.standard_normal(image.shape, np.float32) * std, dtype=cv2.CV_8U)
    return cv2.bilateralFilter(image, 5, rng.uniform(8, 35), 3)


def resize_with_random_filter(
    rng: Generator, image: np.ndarray, shape: tuple[int, ...]
) -> np.ndarray:
    """Resize to `shape[:2]` with a random interpolation; most reductions are antialiased."""
    height, width = shape[:2]
    if height * width < image.shape[0] * image.shape[1] and rng.random() < 0.75:
        interpolation = cv2.INTER_AREA
    else:
        interpolation = cv2.INTER_CUBIC if rng.random() < 0.4 else cv2.INTER_LINEAR
    return cv2.resize(image, (width, height), interpolation=interpolation)


def apply_tone_curves(image: np.ndarray, gains: np.ndarray, gamma: float = 1) -> np.ndarray:
    """Raise the levels, scaled to [0, 1], to the power `gamma`, and apply one gain per channel."""
    curves = 255 * np.linspace(0, 1, 256)[:, None] ** gamma * gains
    return cv2.LUT(image, curves.round().clip(0, 255).astype(np.uint8)[None])


def jitter_tone_curves(rng: Generator, image: np.ndarray, strength: float) -> np.ndarray:
    """Vary gamma, brightness and colour cast; `strength` is the standard deviation of log gamma."""
    gamma = np.exp(rng.normal(0, strength))
    gains = np.exp(rng.normal(0, strength / 2) + rng.normal(0, strength / 5, 3))
    return apply_tone_curves(image, gains, gamma)


class JpegEncoder(NamedTuple):
    """A JPEG quality (1 to 100), and whether chroma is sampled 4:4:4 instead of 4:2:0."""

    quality: int
    has_full_chroma: bool

    def encode_image(self, image: np.ndarray) -> bytes:
        """Return the content of a JPEG file."""
        options = [cv2.IMWRITE_JPEG_QUALITY, self.quality]
        if self.has_full_chroma:
            options += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
        return cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), options)[1].tobytes()

    def recompress_image(self, image: np.ndarray) -> np.ndarray:
        """Return `image` after encoding and decoding."""
        return decode_image(self.encode_image(image))


def sample_jpeg_encoder(rng: Generator, quality: float) -> JpegEncoder:
    """Return an encoder of `quality`; one in four does not subsample chroma."""
    return JpegEncoder(int(quality), has_full_chroma=rng.random() < 0.25)
