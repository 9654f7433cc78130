"""The traces of a JPEG compression in decoded pixels, which survive saving in another format."""

import math

import cv2
import numpy as np

from forgeloc.imaging.metadata import convert_scale_to_quality

# The lowest AC frequencies as (row, column); higher ones are mostly quantized to zero.
LOW_FREQUENCIES = [(row, column) for row in range(4) for column in range(4 - row) if row or column]
# Their steps in the luminance table of the JPEG standard, which is quality 50.
_STANDARD_STEPS = np.array([11, 10, 16, 12, 12, 14, 14, 13, 14])
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)
_MAX_BLOCK_COUNT = 4096
# The orthonormal 8-point DCT-II.
_DCT_MATRIX = np.cos(np.outer(np.arange(8), np.arange(8) + 0.5) * np.pi / 8) / 2
_DCT_MATRIX[0] /= math.sqrt(2)
_DCT_KERNELS = np.array(
    [np.outer(_DCT_MATRIX[row], _DCT_MATRIX[column]).ravel() for row, column in LOW_FREQUENCIES]
)
# After a crop and another JPEG compression, the earlier grid is often the second clearest.
_GRID_COUNT = 2
_GRID_SAMPLE_ROW_COUNT = 64
# Larger steps between adjacent pixels are edges of the scene, not block boundaries.
_MAX_BOUNDARY_STEP_LEVELS = 12
# Smaller steps cannot be told from the rounding error of the pixels.
_CANDIDATE_STEPS = np.arange(4, 256)
_MAGNITUDES = np.arange(512)
# Zero is a multiple of every step. Half a step must count, to reject twice the true step.
_IS_NONZERO_LEVEL = _CANDIDATE_STEPS[:, None] / 3 < _MAGNITUDES
# 1 at a multiple of the step, and -1 midway between two multiples.
_ALIGNMENT = _IS_NONZERO_LEVEL * np.cos(2 * np.pi * _MAGNITUDES / _CANDIDATE_STEPS[:, None])
_MIN_MEAN_ALIGNMENT = 0.6
_MIN_NONZERO_COUNT = 20
_MIN_QUANTIZED_FREQUENCY_COUNT = 4


def _sample_luma_blocks(pixels: np.ndarray) -> np.ndarray:
    """Return distinct unclipped blocks of the JPEG grid from all over the image, N×64."""
    row_count, column_count = pixels.shape[0] // 8, pixels.shape[1] // 8
    stride = max(1, math.ceil(math.sqrt(row_count * column_count / _MAX_BLOCK_COUNT)))
    grid = pixels[: 8 * row_count, : 8 * column_count].reshape(row_count, 8, column_count, 8, 3)
    blocks = grid[::stride, :, ::stride].swapaxes(1, 2).copy().reshape(-1, 192)
    blocks = blocks[~((blocks == 0) | (blocks == 255)).any(axis=1)]
    # Repeated blocks, as in graphics, would form histogram peaks of their own.
    content = b"".join(set(blocks.view("V192").ravel().tolist()))
    return (np.frombuffer(content, np.uint8).reshape(-1, 3) @ _LUMA_WEIGHTS).reshape(-1, 64)


def sample_dct_coefficients(pixels: np.ndarray) -> np.ndarray:
    """Return the luma coefficients of blocks of `pixels` (uint8 RGB), `LOW_FREQUENCIES`×N."""
    return _DCT_KERNELS @ _sample_luma_blocks(pixels).T


def _find_grid_columns(pixels: np.ndarray) -> list[int]:
    """Return the first column, 0 to 7, of each likely JPEG grid, the clearest first."""
    rows = pixels[:: math.ceil(len(pixels) / _GRID_SAMPLE_ROW_COUNT)]
    grey = cv2.cvtColor(np.ascontiguousarray(rows), cv2.COLOR_RGB2GRAY).astype(np.int16)
    steps = np.minimum(np.abs(np.diff(grey, axis=1)), _MAX_BOUNDARY_STEP_LEVELS).sum(axis=0)
    mean_steps = np.array([steps[offset::8].mean() for offset in range(8)])
    return [(int(boundary) + 1) % 8 for boundary in np.argsort(-mean_steps)[:_GRID_COUNT]]


def _estimate_step(coefficients: np.ndarray) -> int:
    """Return the quantization step whose multiples `coefficients` cluster at, or 0 if none."""
    magnitudes = np.rint(np.abs(coefficients)).astype(int)
    histogram = np.bincount(magnitudes, minlength=len(_MAGNITUDES))[: len(_MAGNITUDES)]
    nonzero_counts = _IS_NONZERO_LEVEL @ histogram
    mean_alignments = _ALIGNMENT @ histogram / np.maximum(nonzero_counts, _MIN_NONZERO_COUNT)
    is_aligned = (mean_alignments >= _MIN_MEAN_ALIGNMENT) & (nonzero_counts >= _MIN_NONZERO_COUNT)
    if not is_aligned.any():
        return 0
    # The divisors of the step are aligned too, so only the largest candidates are compared.
    is_aligned &= 0.75 * _CANDIDATE_STEPS[is_aligned].max() < _CANDIDATE_STEPS
    return int(_CANDIDATE_STEPS[np.argmax(mean_alignments * is_aligned)])


def _estimate_grid_quality(pixels: np.ndarray) -> int | None:
    """Return the quality of the compression whose grid starts at the first of `pixels`, if any."""
    steps = np.array(list(map(_estimate_step, sample_dct_coefficients(pixels))))
    if np.count_nonzero(steps) < _MIN_QUANTIZED_FREQUENCY_COUNT:
        return None
    return convert_scale_to_quality(np.median((steps / _STANDARD_STEPS)[steps > 0]))


def estimate_quality_from_pixels(pixels: np.ndarray) -> int | None:
    """Return the lowest JPEG quality that has left traces in `pixels` (uint8 RGB), or None.

    The image may have been cropped, flipped or rotated by right angles since, but not resized.
    """
    if min(pixels.shape[:2]) < 16:
        return None
    origins = zip(
        _find_grid_columns(pixels.swapaxes(0, 1)), _find_grid_columns(pixels), strict=True
    )
    qualities = [_estimate_grid_quality(pixels[top:, left:]) for top, left in origins]
    return min(filter(None, qualities), default=None)
