"""Reading and converting masks (boolean, True = forged) and maps (uint8, 255 = forged)."""

from pathlib import Path

import cv2
import numpy as np

from forgeloc.errors import FileError, ForgelocError
from forgeloc.imaging.io import (
    convert_to_rgb,
    encode_image,
    is_16_bit_grey,
    is_high_depth_grey,
    open_image,
    read_frame,
)
from forgeloc.imaging.transforms import compute_histogram, resize_image

# The colour of the forged region. "white" stands for any bright colour on a dark background,
# and for green in a mask that is entirely red and green, as in the Columbia dataset.
MASK_COLOURS = ("white", "black", "green", "red")
# With a lower peak, a lossless mask holds class labels (0/1) and a JPEG only compression noise.
_MIN_FOREGROUND_LEVEL = 32
_CHANNEL_INDICES_BY_COLOUR = {"red": 0, "green": 1}
_CHANNEL_THRESHOLD_LEVEL = 120
# Red and green cover this fraction of a red and green mask; the rest is its blurred boundary.
_MIN_RED_GREEN_COVERAGE = 0.9
# In a mask, this many of the most frequent levels cover at least this fraction of the pixels.
_DOMINANT_LEVEL_COUNT = 8
_MIN_DOMINANT_COVERAGE = 0.4


def read_mask(path: str | Path, colour: str = "white") -> np.ndarray:
    """Read a mask file of any bit depth, palette or transparency.

    Args:
        path: The image file.
        colour: The colour of the forged region, one of `MASK_COLOURS`.

    Returns:
        A boolean H×W array, True where forged.

    Raises:
        ForgelocError: `colour` is unknown.
        FileError: The file is unreadable or has too many grey levels to be a mask.
    """
    if colour not in MASK_COLOURS:
        raise ForgelocError(f"mask colour must be one of {', '.join(MASK_COLOURS)}, got {colour!r}")
    image, _ = open_image(path)
    if is_high_depth_grey(image) or (image.mode == "L" and not image.has_transparency_data):
        levels = np.asarray(image)
    else:
        rgb = convert_to_rgb(image, path)
        if colour in _CHANNEL_INDICES_BY_COLOUR:
            return rgb[..., _CHANNEL_INDICES_BY_COLOUR[colour]] > _CHANNEL_THRESHOLD_LEVEL
        levels = _reduce_channels(rgb, np.minimum if colour == "black" else np.maximum)
        if image.has_transparency_data:
            is_opaque = np.asarray(image.convert("RGBA").getchannel("A")) > 127
            if is_opaque.any() and not is_opaque.all():
                return _binarize_transparent_mask(levels, is_opaque, colour)
        if colour == "white" and _is_red_and_green(rgb, levels):
            return rgb[..., 1] > rgb[..., 0]
    levels = _convert_to_uint8(levels)
    if colour == "black":
        levels = levels.max() - levels if levels.any() else np.full_like(levels, 255)
    return _binarize_mask(levels, path, is_lossy=image.format == "JPEG")


def _is_red_and_green(rgb: np.ndarray, peak_levels: np.ndarray) -> bool:
    """Return whether `rgb` has both red and green pixels, and few of any other colour.

    Args:
        rgb: The mask (uint8, H×W×3).
        peak_levels: The maximum of its channels (uint8, H×W).
    """
    min_pixel_count = _MIN_RED_GREEN_COVERAGE * peak_levels.size
    is_bright = peak_levels >= _MIN_FOREGROUND_LEVEL
    if np.count_nonzero(is_bright) < min_pixel_count:
        return False
    red, green, blue = cv2.split(rgb)
    red_count = np.count_nonzero(is_bright & (red // 2 > np.maximum(green, blue)))
    green_count = np.count_nonzero(is_bright & (green // 2 > np.maximum(red, blue)))
    return bool(red_count and green_count and red_count + green_count >= min_pixel_count)


def _convert_to_uint8(levels: np.ndarray) -> np.ndarray:
    """Convert to uint8, scaling the peak to 255 unless the values are integers that fit."""
    if levels.dtype == np.uint8:
        return levels
    peak = float(levels.max())
    scale = 255 / peak if peak > 255 or (peak > 0 and levels.dtype.kind == "f") else 1
    return np.rint(np.maximum(levels, 0) * scale).astype(np.uint8)


def _reduce_channels(rgb: np.ndarray, operation: np.ufunc) -> np.ndarray:
    """Reduce the colour channels with `operation`; much faster than reducing the last axis."""
    red, green, blue = cv2.split(rgb)
    return operation(operation(red, green), blue)


def _binarize_mask(levels: np.ndarray, path: str | Path, *, is_lossy: bool) -> np.ndarray:
    """Threshold halfway between the background and the darkest level that fills a region."""
    if not cv2.hasNonZero(cv2.inRange(levels, (1,), (254,))):  # faster than the histogram
        return levels > 0
    counts = compute_histogram(levels)
    present_levels = np.flatnonzero(counts)
    background, peak = present_levels[0], present_levels[-1]
    if peak < _MIN_FOREGROUND_LEVEL:
        return levels > (_MIN_FOREGROUND_LEVEL if is_lossy else 0)
    dominant_count = np.sort(counts)[-_DOMINANT_LEVEL_COUNT:].sum()
    if dominant_count < _MIN_DOMINANT_COVERAGE * levels.size:
        raise FileError(
            path,
            f"not a mask: its {_DOMINANT_LEVEL_COUNT} most frequent grey levels cover "
            f"{dominant_count / levels.size:.0%} of the pixels, "
            f"expected at least {_MIN_DOMINANT_COVERAGE:.0%}",
        )
    foreground_levels = present_levels[1:]
    for level in foreground_levels[foreground_levels <= peak / 2]:
        # A dark level labels a region unless it is compression noise or part of a soft edge.
        is_distinct = len(present_levels) <= 4 or level >= background + _MIN_FOREGROUND_LEVEL / 2
        is_frequent = counts[level] > 0.05 * (levels.size - counts[background])
        if is_distinct and is_frequent and _has_solid_area(levels == level):
            return levels > (background + level) // 2
    return levels > peak // 2


def _has_solid_area(mask: np.ndarray) -> bool:
    """Return whether `mask` contains a filled 5×5 square."""
    return bool(cv2.erode(mask.view(np.uint8), np.ones((5, 5))).any())


def _binarize_transparent_mask(
    levels: np.ndarray, is_opaque: np.ndarray, colour: str
) -> np.ndarray:
    """Select the opaque pixels in the foreground colour or, if there are none, all opaque ones."""
    contrast = 255 - levels if colour == "black" else levels
    foreground = is_opaque & (contrast >= _MIN_FOREGROUND_LEVEL)
    return foreground if foreground.any() else is_opaque


def read_map(path: str | Path) -> np.ndarray:
    """Read a detector's saved output as a map (uint8, H×W, 255 = forged).

    Raises:
        FileError: The file is unreadable or has no known scale: it is coloured, transparent, or
            floating-point outside [0, 1].
    """
    frame = read_frame(path)
    if frame.is_rescaled:
        raise FileError(
            path, "its sample format has no known scale; save the map in grey, as uint16 or float32"
        )
    image = frame.image
    values = np.asarray(image)
    if image.mode == "F":
        if not (values.min() >= 0 and values.max() <= 1):
            raise FileError(
                path,
                "a floating-point map must hold values from 0 to 1, "
                f"got {values.min():g} to {values.max():g}",
            )
        return convert_to_map(values)
    if is_16_bit_grey(image):
        # Non-zero values remain non-zero, so that 8-bit values in a 16-bit file can be detected.
        return np.maximum(values >> 8, values > 0).astype(np.uint8)
    if image.has_transparency_data and np.asarray(image.convert("RGBA"))[..., 3].min() < 255:
        raise FileError(path, "a transparent overlay has no known scale; save the map in grey")
    if image.mode == "L":
        return values
    rgb = convert_to_rgb(image, path)
    levels = _reduce_channels(rgb, np.maximum)
    if (levels - _reduce_channels(rgb, np.minimum)).max() > _MIN_FOREGROUND_LEVEL:
        raise FileError(path, "a coloured heat map has no known scale; save the map in grey")
    return levels


def convert_to_map(probabilities: np.ndarray) -> np.ndarray:
    """Quantize `probabilities` to uint8, such that exactly those above 0.5 are above 127."""
    levels = probabilities * 255
    levels -= 0.5
    return np.ceil(levels, out=levels).astype(np.uint8)


def convert_distance_to_probability(threshold: float, distances: np.ndarray) -> np.ndarray:
    """Return d² / (d² + threshold²) as float32: monotonic in |d|, and 0.5 at `threshold`."""
    squared_distances = np.square(distances, dtype=np.float32)
    return squared_distances / (squared_distances + np.float32(threshold**2))


def resize_mask(mask: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize a boolean `mask` to `shape[:2]` by interpolating and thresholding at one half."""
    if mask.shape == shape[:2]:
        return mask
    return resize_image(mask.astype(np.uint8) * 255, shape) > 127


def encode_mask(mask: np.ndarray) -> bytes:
    """Encode a boolean `mask` as a PNG with the levels 0 and 255."""
    return encode_image(mask.astype(np.uint8) * 255, ".png")
