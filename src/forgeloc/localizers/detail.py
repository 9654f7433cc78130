"""A second, high-resolution comparison with the reference, which finds edits of a few pixels."""

import math
from dataclasses import dataclass, replace
from functools import partial

import cv2
import numpy as np

from forgeloc.imaging.components import find_components
from forgeloc.imaging.transforms import flatten_blocks, limit_size
from forgeloc.localizers.tiled import ForwardFunction, NetworkLocalizer

_TILE_SIZE_PX = 128
# Context around a tile; the network's output in it is discarded.
_TILE_MARGIN_PX = 32
_MAX_TILE_COUNT = 24
# Averaging the signed difference cancels compression noise and sub-pixel misalignment.
_DIFFERENCE_WINDOW_PX = (5, 5)
_MIN_DIFFERENCE_LEVELS = 16
# The second pass runs only if it raises the resolution by this factor.
_MIN_MAGNIFICATION = 1.25
# The first pass may miss a boundary this wide around each large region that it found.
_BOUNDARY_KERNEL = np.ones((17, 17), np.uint8)
# The first pass covers the windows whose mean absolute difference reaches this level in a channel.
_MIN_CHANGE_LEVELS = 2
# The network's total stride. A crop on this grid retains the phase of its pooling.
_CROP_GRID_PX = 16


def _find_changed_box(pairs: np.ndarray) -> tuple[slice, slice] | None:
    """Return the rows and columns around all changes in `pairs` (uint8, B×H×W×6), or None."""
    is_changed = np.zeros(pairs.shape[1:3], bool)
    for pair in pairs:
        planes = cv2.split(pair)
        for plane, reference_plane in zip(planes[:3], planes[3:], strict=True):
            differences = cv2.blur(cv2.absdiff(plane, reference_plane), _DIFFERENCE_WINDOW_PX)
            is_changed |= differences >= _MIN_CHANGE_LEVELS
    if not is_changed.any():
        return None

    def expand_span(start: int, length: int) -> slice:
        first_cell = max(0, start - _TILE_MARGIN_PX) // _CROP_GRID_PX
        stop_cell = math.ceil((start + length + _TILE_MARGIN_PX) / _CROP_GRID_PX)
        return slice(first_cell * _CROP_GRID_PX, stop_cell * _CROP_GRID_PX)

    left, top, width, height = cv2.boundingRect(is_changed.view(np.uint8))
    return expand_span(top, height), expand_span(left, width)


def _forward_changed_box(forward: ForwardFunction, pairs: np.ndarray) -> np.ndarray:
    """Run `forward` only around the changes in `pairs`; the probability elsewhere is 0.

    Without a change, the network sees everything, so that its output still gives the image score.
    """
    box = _find_changed_box(pairs)
    if box is None:
        return forward(pairs)
    rows, columns = box
    probabilities = np.zeros(pairs.shape[:3], np.float32)
    probabilities[:, rows, columns] = forward(pairs[:, rows, columns])
    return probabilities


def _select_tiles(image: np.ndarray, reference: np.ndarray, is_forged: np.ndarray) -> np.ndarray:
    """Return the (top, left) of the tiles that differ most, outside large forged regions."""
    labels, _, areas = find_components(is_forged)
    is_explained = np.r_[False, areas > _TILE_SIZE_PX**2][labels]  # Label 0 is the background.
    channel_differences = cv2.absdiff(
        cv2.blur(image, _DIFFERENCE_WINDOW_PX), cv2.blur(reference, _DIFFERENCE_WINDOW_PX)
    )
    differences = np.maximum.reduce(cv2.split(channel_differences))
    differences[cv2.dilate(is_explained.view(np.uint8), _BOUNDARY_KERNEL) > 0] = 0
    tile_differences = flatten_blocks(differences, _TILE_SIZE_PX).max(axis=2)
    is_different = tile_differences >= _MIN_DIFFERENCE_LEVELS
    order = np.argsort(255 - tile_differences[is_different], kind="stable")
    return _TILE_SIZE_PX * np.argwhere(is_different)[order[:_MAX_TILE_COUNT]]


@dataclass(frozen=True)
class DetailLocalizer:
    """Repeats the comparison at a higher resolution, in the tiles with an unexplained difference.

    Attributes:
        network: Compares the whole image with its reference first.
        detail_size: The longer dimension, in pixels, that the second pass is limited to.
    """

    network: NetworkLocalizer
    detail_size: int

    def __call__(self, image: np.ndarray, reference: np.ndarray) -> np.ndarray:
        """Return probabilities for `image` and its aligned `reference`, up to `detail_size`."""
        scaling = self.network.scaling
        first_pass = replace(
            self.network, forward=partial(_forward_changed_box, self.network.forward)
        )
        detail_size = min(self.detail_size, max(image.shape[:2]))
        if detail_size < _MIN_MAGNIFICATION * (scaling.size or scaling.max_size):
            return first_pass(image, reference)
        image, reference = limit_size(image, detail_size), limit_size(reference, detail_size)
        probabilities = first_pass(image, reference)
        for top, left in _select_tiles(image, reference, probabilities > 0.5):
            row_margin, column_margin = min(top, _TILE_MARGIN_PX), min(left, _TILE_MARGIN_PX)
            context = np.s_[
                top - row_margin : top + _TILE_SIZE_PX + _TILE_MARGIN_PX,
                left - column_margin : left + _TILE_SIZE_PX + _TILE_MARGIN_PX,
            ]
            output = self.network.forward(np.dstack([image[context], reference[context]])[None])[0]
            tile = probabilities[top : top + _TILE_SIZE_PX, left : left + _TILE_SIZE_PX]
            detail = output[row_margin:, column_margin:][:_TILE_SIZE_PX, :_TILE_SIZE_PX]
            np.maximum(tile, detail, out=tile)
        return probabilities
