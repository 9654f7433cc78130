"""Splices and copy-moves: the placement, warping and adjustment of a pasted region.

Images are RGB (uint8, H×W×3) and never modified. Regions are boolean masks; points are (x, y).
"""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from forgeloc.data.synthesis.blending import (
    FEATHER_MARGIN_PX,
    EditedImage,
    blend_patch,
    feather_alpha,
    harmonize_colours,
    match_boundary,
)
from forgeloc.data.synthesis.degradations import apply_single_filter, jitter_tone_curves
from forgeloc.data.synthesis.regions import compute_bounding_box, sample_log_uniform
from forgeloc.imaging.transforms import resize_image, scale_shape

_INTERPOLATIONS = (cv2.INTER_LINEAR, cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_LANCZOS4)
# An affine warp does not antialias, so a stronger reduction is done by a separate resize.
_MIN_WARP_SCALE = 0.7
_MIRROR_PROBABILITY = 0.3


class Placement(NamedTuple):
    """The scale of a pasted region, its centre in the host, and whether it is mirrored."""

    scale: float
    centre: np.ndarray
    is_mirrored: bool


class PasteStyle(NamedTuple):
    """The largest feathering of a patch in pixels, and the probabilities of its adjustments."""

    max_feather_sigma: float
    boundary_match_probability: float
    harmonization_probability: float
    filter_probability: float


def _compute_centre(region: np.ndarray) -> np.ndarray:
    """Return the centre of the bounding box of `region`, in whole pixels."""
    left, top, width, height = cv2.boundingRect(region.view(np.uint8))
    return np.array([left + width // 2, top + height // 2], float)


def _sample_centre(rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Sample a point in the central 80% of an image of `shape`."""
    return rng.uniform(0.1, 0.9, 2) * shape[1::-1]


def _place_copy(rng: Generator, region: np.ndarray) -> Placement:
    """Place a copy, usually beside its source, where the scene has the same depth."""
    height, width = region.shape
    scale = 1 if rng.random() < 0.5 else sample_log_uniform(rng, 0.5, 1.3)
    centre = _sample_centre(rng, region.shape)
    if rng.random() < 0.6:
        source_centre = _compute_centre(region)
        distance = cv2.boundingRect(region.view(np.uint8))[2] * rng.uniform(0.6, 2)
        offset_x = distance if source_centre[0] < width / 2 else -distance
        centre = np.add(source_centre, (offset_x, rng.normal(0, 0.04 * height)))
    return Placement(scale, centre, rng.random() < _MIRROR_PROBABILITY)


def _place_object(
    rng: Generator, region: np.ndarray, host_shape: tuple[int, ...], area_px: float
) -> Placement:
    """Place a donor's object, scaled to about `area_px`."""
    left, top, width, height = cv2.boundingRect(region.view(np.uint8))
    scale = np.clip(np.sqrt(area_px / np.count_nonzero(region)), 0.15, 1.5)
    centre = _sample_centre(rng, host_shape)
    if rng.random() < 0.7:
        # The object's base keeps its relative height, and thereby its contact with the ground.
        centre[1] = (top + height) / region.shape[0] * host_shape[0] - height * scale / 2 + 2
    if left == 0 or left + width == region.shape[1]:
        # An object that the donor's border cuts off is aligned with the same border of the host.
        border_distance = width * scale / 2 - 3
        centre[0] = border_distance if left == 0 else host_shape[1] - border_distance
        return Placement(scale, centre, is_mirrored=False)
    return Placement(scale, centre, rng.random() < _MIRROR_PROBABILITY)


def _place_shape(rng: Generator, region: np.ndarray, host_shape: tuple[int, ...]) -> Placement:
    """Place a generated shape; half of them keep their relative position in the donor."""
    scale = 1 if rng.random() < 0.5 else sample_log_uniform(rng, 0.6, 1.5)
    centre = _sample_centre(rng, host_shape)
    if rng.random() < 0.5:
        centre = _compute_centre(region) / region.shape[::-1] * host_shape[1::-1]
    return Placement(scale, centre, rng.random() < _MIRROR_PROBABILITY)


def _adjust_patch(
    rng: Generator, patch: np.ndarray, background: np.ndarray, alpha: np.ndarray, style: PasteStyle
) -> np.ndarray:
    """Randomly match `patch` to `background`, recolour it and filter it."""
    if rng.random() < style.boundary_match_probability:
        patch = match_boundary(patch, background, alpha)
    elif rng.random() < style.harmonization_probability:
        patch = harmonize_colours(rng, patch, background)
    if rng.random() < 0.2:
        patch = jitter_tone_curves(rng, patch, 0.12)
    return apply_single_filter(rng, patch) if rng.random() < style.filter_probability else patch


def _paste_region(
    rng: Generator,
    host: np.ndarray,
    source: np.ndarray,
    region: np.ndarray,
    placement: Placement,
    style: PasteStyle,
) -> EditedImage:
    """Warp `region` of `source` to `placement`, sometimes with a rotation, and blend it in."""
    levels: np.ndarray = region.view(np.uint8) * np.uint8(255)
    scale, source_centre = placement.scale, _compute_centre(region)
    if scale < _MIN_WARP_SCALE:
        shape = scale_shape(region.shape, scale)
        source, levels = resize_image(source, shape), resize_image(levels, shape)
        scale, source_centre = 1, np.rint(source_centre * scale)
    angle = rng.normal(0, 10) if rng.random() < 0.3 else 0
    linear = cv2.getRotationMatrix2D((0, 0), angle, scale)[:, :2]
    if placement.is_mirrored:
        linear[:, 0] *= -1
    centre = np.rint(np.clip(placement.centre, 0, host.shape[1::-1]))
    matrix = np.column_stack([linear, centre - linear @ source_centre])
    levels = cv2.warpAffine(levels, matrix, host.shape[1::-1])

    box = compute_bounding_box(levels > 0, FEATHER_MARGIN_PX)
    alpha = feather_alpha(rng, levels[box].astype(np.float32) / 255, style.max_feather_sigma)
    matrix[:, 2] -= box[1].start, box[0].start
    interpolation = int(rng.choice(_INTERPOLATIONS))
    patch = cv2.warpAffine(
        source, matrix, alpha.shape[::-1], flags=interpolation, borderMode=cv2.BORDER_REFLECT
    )
    return blend_patch(host, box, _adjust_patch(rng, patch, host[box], alpha, style), alpha)


# A shape has no natural outline, so its edge is softer and more often matched to the host.
_OBJECT_STYLE = PasteStyle(1.8, 0.08, 0.65, 0.25)
_SHAPE_STYLE = PasteStyle(5, 0.35, 0.65, 0.25)


def splice_object(
    rng: Generator, host: np.ndarray, donor: np.ndarray, region: np.ndarray, area_px: float
) -> EditedImage:
    """Paste the object `region` of `donor` into `host`, scaled to about `area_px`."""
    placement = _place_object(rng, region, host.shape, area_px)
    return _paste_region(rng, host, donor, region, placement, _OBJECT_STYLE)


def splice_shape(
    rng: Generator, host: np.ndarray, donor: np.ndarray, region: np.ndarray
) -> EditedImage:
    """Paste the generated shape `region` of `donor` into `host`."""
    placement = _place_shape(rng, region, host.shape)
    return _paste_region(rng, host, donor, region, placement, _SHAPE_STYLE)


def copy_region(
    rng: Generator, image: np.ndarray, region: np.ndarray, *, is_object: bool
) -> EditedImage:
    """Paste `region` of `image` at another position of the same image."""
    style = _OBJECT_STYLE if is_object else _SHAPE_STYLE
    style = style._replace(harmonization_probability=0, filter_probability=0.08)
    return _paste_region(rng, image, image, region, _place_copy(rng, region), style)
