"""Removal of a region by diffusion inpainting, cloning, or a mosaic of cloned patches.

Images are RGB (uint8, H×W×3) and never modified. Regions are boolean masks; points are (y, x).
"""

import cv2
import numpy as np
from numpy.random import Generator

from forgeloc.data.synthesis.blending import (
    FEATHER_MARGIN_PX,
    EditedImage,
    blend_patch,
    feather_alpha,
    match_boundary,
)
from forgeloc.data.synthesis.regions import Box, compute_bounding_box, dilate_region
from forgeloc.imaging.transforms import resize_image

_MAX_INPAINTING_SIZE_PX = 56
_OFFSET_CANDIDATE_COUNT = 48
_PROBE_POINT_COUNT = 80
# The fraction of a cloned patch that may come from the hole or from outside the image.
_MAX_INVALID_FRACTION = 0.1
# The cost of a wholly invalid source, in grey levels.
_INVALID_SOURCE_COST = 1000


def _inpaint_coarsely(image: np.ndarray, hole: np.ndarray) -> np.ndarray:
    """Fill `hole` by diffusion, at a reduced resolution."""
    scale = min(0.5, _MAX_INPAINTING_SIZE_PX / max(hole.shape))
    shape = tuple(max(4, round(length * scale)) for length in hole.shape)
    coarse_hole = resize_image(hole.view(np.uint8) * np.uint8(255), shape)
    coarse_fill = cv2.inpaint(resize_image(image, shape), coarse_hole, 3, cv2.INPAINT_TELEA)
    return resize_image(coarse_fill, hole.shape)


def _sample_points(rng: Generator, region: np.ndarray, point_count: int) -> np.ndarray:
    """Sample `point_count`×2 points of a non-empty `region`, with replacement."""
    indices = rng.choice(np.flatnonzero(region), point_count)
    return np.column_stack(np.unravel_index(indices, region.shape))


def _find_clone_offset(
    rng: Generator, image: np.ndarray, hole: np.ndarray, cell: np.ndarray
) -> np.ndarray | None:
    """Return the offset of the source outside `hole` that best matches the surround of `cell`."""
    surround = cv2.dilate(cell.view(np.uint8), np.ones((13, 13), np.uint8)).view(bool) & ~hole
    cell_points = _sample_points(rng, cell, _PROBE_POINT_COUNT)
    surround_points = _sample_points(rng, surround if surround.any() else cell, _PROBE_POINT_COUNT)
    _, _, hole_width, hole_height = cv2.boundingRect(hole.view(np.uint8))
    offset_std = (0.7 * (hole_height + 12), 1.1 * (hole_width + 12))
    offsets = rng.normal(0, offset_std, (_OFFSET_CANDIDATE_COUNT, 1, 2)).astype(int)

    max_point = np.subtract(hole.shape, 1)
    sources = np.clip(cell_points + offsets, 0, max_point)
    is_outside = (sources != cell_points + offsets).any(axis=2)
    invalid_fractions = (is_outside | hole[sources[..., 0], sources[..., 1]]).mean(axis=1)
    shifted_points = np.clip(surround_points + offsets, 0, max_point)
    shifted_colours = image[shifted_points[..., 0], shifted_points[..., 1]].astype(int)
    surround_colours = image[surround_points[:, 0], surround_points[:, 1]]
    errors = np.abs(shifted_colours - surround_colours).mean(axis=(1, 2))
    best_index = np.argmin(errors + _INVALID_SOURCE_COST * invalid_fractions)
    return offsets[best_index, 0] if invalid_fractions[best_index] < _MAX_INVALID_FRACTION else None


def _clone_cells(
    rng: Generator, image: np.ndarray, hole: np.ndarray, box: Box, fill: np.ndarray
) -> np.ndarray:
    """Divide `hole` into Voronoi cells, and cover each in `fill` with another part of `image`."""
    seed_points = _sample_points(rng, hole[box], rng.choice([1, 1, 2, 4]))
    rows, columns = np.ogrid[: fill.shape[0], : fill.shape[1]]
    cell_indices = np.argmin([(rows - y) ** 2 + (columns - x) ** 2 for y, x in seed_points], axis=0)
    for cell_index in np.unique(cell_indices[hole[box]]):
        is_in_cell = cell_indices == cell_index
        cell = np.zeros_like(hole)
        cell[box] = is_in_cell & hole[box]
        offset = _find_clone_offset(rng, image, hole, cell)
        if offset is None:
            continue
        top, left = np.add(offset, (box[0].start, box[1].start))
        matrix = np.array([[1.0, 0, -left], [0, 1, -top]])
        clone = cv2.warpAffine(image, matrix, fill.shape[1::-1], borderMode=cv2.BORDER_REFLECT)
        weights = cv2.blur(is_in_cell.astype(np.float32), (7, 7))
        fill = cv2.blendLinear(clone, fill, weights, 1 - weights)
    return fill


def remove_region(rng: Generator, image: np.ndarray, region: np.ndarray) -> EditedImage:
    """Replace `region` of `image`, and a margin around it, with background."""
    hole = dilate_region(region, int(rng.integers(3, 9)))
    box = compute_bounding_box(hole, FEATHER_MARGIN_PX)
    fill = _inpaint_coarsely(image[box], hole[box])
    if rng.random() < 0.85:
        fill = _clone_cells(rng, image, hole, box, fill)
    alpha = feather_alpha(rng, hole[box].astype(np.float32), 3)
    if rng.random() < 0.6:
        fill = match_boundary(fill, image[box], alpha)
    return blend_patch(image, box, fill, alpha)
