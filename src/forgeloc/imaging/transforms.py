"""Array operations on images: resizing, histograms and conversion between pixels and blocks."""

import cv2
import numpy as np

# OpenCV returns histogram counts as float32, which is exact up to this value.
_MAX_EXACT_COUNT = 2**24
_MAX_OPENCV_RESIZE_CHANNELS = 4


def resize_image(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Resize to `shape[:2]` (height, width): by area when shrinking, otherwise bilinearly.

    Area interpolation avoids aliasing. An image that already has that size is not copied.
    """
    height, width = shape[:2]
    if pixels.shape[:2] == (height, width):
        return pixels
    if pixels.ndim == 3 and pixels.shape[2] > _MAX_OPENCV_RESIZE_CHANNELS:
        rgb_images = np.dsplit(pixels, pixels.shape[2] // 3)
        return np.dstack([resize_image(rgb_image, shape) for rgb_image in rgb_images])
    is_shrinking = height <= pixels.shape[0] and width <= pixels.shape[1]
    interpolation = cv2.INTER_AREA if is_shrinking else cv2.INTER_LINEAR
    return cv2.resize(pixels, (width, height), interpolation=interpolation)


def scale_shape(shape: tuple[int, ...], ratio: float) -> tuple[int, int]:
    """Return (height, width) of `shape` multiplied by `ratio`, rounded, and at least 1."""
    return max(1, round(shape[0] * ratio)), max(1, round(shape[1] * ratio))


def limit_size(pixels: np.ndarray, max_size: int) -> np.ndarray:
    """Downscale, preserving the aspect ratio, so that no dimension exceeds `max_size` pixels."""
    ratio = min(1, max_size / max(pixels.shape[:2]))
    return resize_image(pixels, scale_shape(pixels.shape, ratio))


def compute_histogram(levels: np.ndarray, mask: np.ndarray | None = None) -> np.ndarray:
    """Return the 256 exact counts of `levels` (uint8, H×W), optionally within a boolean `mask`."""
    counts = np.zeros(256, np.int64)
    rows_per_chunk = max(1, _MAX_EXACT_COUNT // levels.shape[1])
    for top in range(0, len(levels), rows_per_chunk):
        rows = slice(top, top + rows_per_chunk)
        chunk_mask = None if mask is None else mask[rows].view(np.uint8)
        counts += cv2.calcHist([levels[rows]], [0], chunk_mask, [256], [0, 256]).ravel().astype(int)
    return counts


def split_into_blocks(image: np.ndarray, block_size: int) -> np.ndarray:
    """Reshape H×W[×C] to rows × columns × block_size × block_size [×C].

    H and W must be multiples of `block_size`.
    """
    row_count = image.shape[0] // block_size
    column_count = image.shape[1] // block_size
    blocks = image.reshape(row_count, block_size, column_count, block_size, *image.shape[2:])
    return blocks.swapaxes(1, 2)


def flatten_blocks(values: np.ndarray, block_size: int) -> np.ndarray:
    """Reshape H×W to rows × columns × block_size², padding the bottom and right by reflection."""
    padded = np.pad(values, [(0, -length % block_size) for length in values.shape], "symmetric")
    blocks = split_into_blocks(padded, block_size)
    return blocks.reshape(*blocks.shape[:2], -1)


def expand_blocks(block_values: np.ndarray, block_size: int, shape: tuple[int, ...]) -> np.ndarray:
    """Repeat each of `block_values` over its block and crop to `shape[:2]`; returns float32."""
    pixels = block_values.astype(np.float32).repeat(block_size, 0).repeat(block_size, 1)
    return pixels[: shape[0], : shape[1]]
