"""Renders the images that the report displays for one photo."""

from typing import NamedTuple

import cv2
import numpy as np

from forgeloc.imaging.downscaling import halve_image
from forgeloc.imaging.io import encode_image
from forgeloc.imaging.masks import encode_mask
from forgeloc.imaging.transforms import compute_histogram, limit_size, scale_shape
from forgeloc.inference.prediction import Prediction
from forgeloc.localizers.registration import AlignedPair
from forgeloc.prediction.report.outlines import (
    OUTLINE_COLOUR,
    SOURCE_COLOUR,
    draw_contours,
    encode_outline_svg,
    trace_contours,
)

# The relative path of each display image, by its key in a row.
DISPLAY_NAME_TEMPLATES = {
    "view": "views/{}.jpg",
    "thumbnail": "thumbnails/{}.jpg",
    "overlay": "overlays/{}.jpg",
    "outline": "layers/outline/{}.svg",
    "error_level": "layers/error_level/{}.jpg",
    "noise": "layers/noise/{}.jpg",
    "confidence": "layers/confidence/{}.jpg",
    "original": "layers/original/{}.jpg",
    "difference": "layers/difference/{}.jpg",
    "uncovered": "layers/uncovered/{}.png",
}
# The heat map's selectable thresholds, 5% to 95%, as 8-bit levels. 50% is the mask's threshold.
THRESHOLD_LEVELS = [int(255 * percent / 100) + 1 for percent in range(5, 100, 5)]

MAX_VIEW_SIZE_PX = 2560
MAX_LAYER_SIZE_PX = 1280
MAX_THUMBNAIL_SIZE_PX = 128
_VIEW_JPEG_QUALITY = 90
_LAYER_JPEG_QUALITY = 80
_ERROR_LEVEL_JPEG_QUALITY = 90
# Residuals are amplified before they are downscaled, as their means are often below one level.
_RESIDUAL_GAIN = 16
_DIFFERENCE_GAIN = 4
# The percentile of a residual that is displayed as white, unless that needs a larger gain than:
_WHITE_PERCENTILE = 99.5
_MAX_CONTRAST_GAIN = 8


class DisplayImages(NamedTuple):
    """What the report needs for one photo, besides its map and its row.

    Attributes:
        images: The content of each file that applies, keyed like `DISPLAY_NAME_TEMPLATES`.
        level_fractions: The fraction of the map at or above each of `THRESHOLD_LEVELS`.
    """

    images: dict[str, bytes]
    level_fractions: list[float]


def _downscale_image(pixels: np.ndarray, max_size: int = MAX_LAYER_SIZE_PX) -> np.ndarray:
    """Downscale to 75–100% of `max_size`, preferring the ratio 1/2, which is much faster."""
    pixels = halve_image(pixels, 0.75 * max_size)
    ratio = max_size / max(pixels.shape[:2])
    if ratio >= 1:
        return pixels
    # The remaining ratio exceeds 2/3, so bilinear interpolation skips no pixel.
    return cv2.resize(pixels, scale_shape(pixels.shape, ratio)[::-1])


def _render_residual(luma: np.ndarray, filtered: np.ndarray) -> np.ndarray:
    """Return the absolute difference of two grey images, downscaled and contrast-stretched."""
    residual = _downscale_image(
        cv2.convertScaleAbs(cv2.absdiff(luma, filtered), alpha=_RESIDUAL_GAIN)
    )
    cumulative_counts = compute_histogram(residual).cumsum()
    white_level = np.searchsorted(cumulative_counts, residual.size * _WHITE_PERCENTILE / 100)
    return cv2.convertScaleAbs(
        residual, alpha=min(_MAX_CONTRAST_GAIN, 255 / max(int(white_level), 1))
    )


def render_error_level(luma: np.ndarray) -> np.ndarray:
    """Return the error-level analysis of a grey image: its change under JPEG compression."""
    # At full resolution, since resampling destroys the block grid of earlier compressions.
    luma = limit_size(luma, 65500)  # the largest dimension that libjpeg encodes
    encoded = np.frombuffer(encode_image(luma, ".jpg", _ERROR_LEVEL_JPEG_QUALITY), np.uint8)
    return _render_residual(luma, np.asarray(cv2.imdecode(encoded, cv2.IMREAD_GRAYSCALE)))


def render_noise_residual(luma: np.ndarray) -> np.ndarray:
    """Return the magnitude of what a 3×3 median filter removes from a grey image."""
    return _render_residual(luma, cv2.medianBlur(luma, 3))


def _render_outlines(view: np.ndarray, prediction: Prediction) -> dict[str, bytes]:
    """Encode the outline of the mask, and `view` with the mask and its source outlined."""
    contours = trace_contours(prediction.mask)
    overlay = view.copy()
    scale = max(view.shape[:2]) / max(prediction.map.shape)
    if prediction.source is not None:
        draw_contours(overlay, trace_contours(prediction.source), scale, SOURCE_COLOUR)
    draw_contours(overlay, contours, scale, OUTLINE_COLOUR)
    return {
        "outline": encode_outline_svg(contours, prediction.map.shape),
        "overlay": encode_image(overlay, ".jpg", _VIEW_JPEG_QUALITY),
    }


def _render_comparison(pair: AlignedPair) -> dict[str, bytes]:
    """Encode the aligned original, its difference from the photo and the area it lacks."""
    original = _downscale_image(pair.reference, MAX_VIEW_SIZE_PX)
    difference = _downscale_image(cv2.absdiff(pair.image, pair.reference))
    images = {}
    covered = pair.covered
    if covered is not None and not covered.all():
        uncovered = _downscale_image(~covered * np.uint8(255), MAX_VIEW_SIZE_PX) > 127
        images["uncovered"] = encode_mask(uncovered)
        # There, `pair.reference` holds the photo's pixels, which must not pass as the original's.
        original = np.where(uncovered[..., None], np.uint8(128), original)
    amplified_difference = cv2.convertScaleAbs(difference, alpha=_DIFFERENCE_GAIN)
    return images | {
        "original": encode_image(original, ".jpg", _VIEW_JPEG_QUALITY),
        "difference": encode_image(amplified_difference, ".jpg", _LAYER_JPEG_QUALITY),
    }


def _compute_level_fractions(forgery_map: np.ndarray) -> list[float]:
    """Return `DisplayImages.level_fractions`, to six significant digits."""
    counts_at_or_above = compute_histogram(forgery_map)[::-1].cumsum()[::-1]
    fractions = counts_at_or_above[THRESHOLD_LEVELS] / forgery_map.size
    return [float(f"{fraction:.6g}") for fraction in fractions]


def render_display_images(
    pixels: np.ndarray, prediction: Prediction, pair: AlignedPair | None = None
) -> DisplayImages:
    """Render and encode the display images of one photo.

    Args:
        pixels: The photo, uint8 RGB.
        prediction: The detector's result for it.
        pair: The photo and its aligned original, if the detector compared them.
    """
    view = _downscale_image(pixels, MAX_VIEW_SIZE_PX)
    luma = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    layers = {
        "thumbnail": _downscale_image(view, MAX_THUMBNAIL_SIZE_PX),
        "error_level": render_error_level(luma),
        "noise": render_noise_residual(luma),
    }
    confidence = prediction.resize_confidence(layers["noise"].shape)
    if confidence is not None:
        layers["confidence"] = confidence
    images = {
        key: encode_image(layer, ".jpg", _LAYER_JPEG_QUALITY) for key, layer in layers.items()
    }
    images["view"] = encode_image(view, ".jpg", _VIEW_JPEG_QUALITY)
    if prediction.verdict != "authentic":
        images |= _render_outlines(view, prediction)
    if pair is not None:
        images |= _render_comparison(pair)
    return DisplayImages(images, _compute_level_fractions(prediction.map))
