"""Search for duplicated regions within an image: translated, mirrored, rotated or scaled.

Keypoint matches propose affine transforms, and a dense comparison under each transform yields the
region.
"""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from forgeloc.imaging.transforms import limit_size
from forgeloc.localizers.keypoints import Keypoints, detect_keypoints

_SEARCH_SIZE_PX = 512
_MIN_DISPLACEMENT_PX = 12

# Descriptors compared at a time, so that their similarities fit in the CPU cache.
_MATCH_BATCH_SIZE = 128
# Lowe's ratio test, on cosine distances.
_MAX_DISTANCE_RATIO = 0.55
_MIN_CONSISTENT_MATCHES = 4
_MAX_TRANSFORMS_PER_PARITY = 3
# Two matches are consistent within this tolerance, which grows with their separation.
_BASE_TOLERANCE_PX = 2
_TOLERANCE_PER_SEPARATION = 0.15
_MAX_SEPARATION_PX = 120
_RANSAC_TOLERANCE_PX = 1.5
_EXPLAINED_TOLERANCE_PX = 3

_MIN_SCALE = 0.4
_MAX_SCALE = 2.5
_MAX_ANISOTROPY = 1.6
_COMPARISON_WINDOW_PX = (7, 7)
_MORPHOLOGY_KERNEL = np.ones((5, 5), np.uint8)
_CLOSING_KERNEL = np.ones((9, 9), np.uint8)
_OUTLINE_THICKNESS_PX = 4
_MAX_RELATIVE_RESIDUAL = 0.4
# Lets areas without texture match.
_RESIDUAL_FLOOR = 0.1
_MIN_SEEDS_IN_REGION = 2
# A larger region is a pattern that repeats across the image.
_MAX_REGION_FRACTION = 1 / 3
# Stripes and symmetric objects map onto themselves, whereas a copy is disjoint from its source.
_MAX_OVERLAP_FRACTION = 0.3
# A background is uniform if this many adjacent grey levels cover more than this fraction.
_BACKGROUND_LEVEL_COUNT = 7
_MAX_BACKGROUND_FRACTION = 0.3


class RegionMatch(NamedTuple):
    """Two matching regions, with statistics that distinguish a copy from similar objects.

    Attributes:
        first_region: Boolean, H×W.
        second_region: Boolean, H×W; `first_region` under the affine transform.
        residual: The fraction of the high-pass energy that differs between the regions.
        ring_residual: The same fraction in a ring around the regions.
        brightness_difference: The median absolute difference in grey levels. Two real objects
            differ in illumination.
    """

    first_region: np.ndarray
    second_region: np.ndarray
    residual: float
    ring_residual: float
    brightness_difference: float


def _match_keypoints(keypoints: Keypoints, *, mirrored: bool) -> np.ndarray:
    """Return the M×2 index pairs, in both orders, that pass the ratio test."""
    positions = keypoints.positions
    queries = keypoints.descriptors.reshape(len(positions), -1)
    candidates = keypoints.descriptors[:, ::-1].reshape(queries.shape) if mirrored else queries
    batches = []
    for start in range(0, len(queries), _MATCH_BATCH_SIZE):
        similarities = queries[start : start + _MATCH_BATCH_SIZE] @ candidates.T
        rows = np.arange(len(similarities))
        query_indices = start + rows
        similarities[rows, query_indices] = -1
        nearest_indices = similarities.argmax(1)
        nearest_distances = 1 - similarities[rows, nearest_indices]
        similarities[rows, nearest_indices] = -1
        second_nearest_distances = 1 - similarities.max(1)
        displacements = np.abs(positions[query_indices] - positions[nearest_indices])
        is_match = nearest_distances < _MAX_DISTANCE_RATIO * second_nearest_distances
        is_match &= displacements > _MIN_DISPLACEMENT_PX
        batches.append(np.stack([query_indices[is_match], nearest_indices[is_match]], 1))
    pairs = np.concatenate(batches)
    return np.unique(np.concatenate([pairs, pairs[:, ::-1]]), axis=0)


def _compute_consistency(keypoints: Keypoints, pairs: np.ndarray, *, mirrored: bool) -> np.ndarray:
    """Return M×M booleans: whether the similarity transform of match i also explains match j."""
    sources, targets = keypoints.positions[pairs[:, 0]], keypoints.positions[pairs[:, 1]]
    source_poses, target_poses = keypoints.poses[pairs[:, 0]], keypoints.poses[pairs[:, 1]]
    if mirrored:
        sources, source_poses = sources.conj(), source_poses.conj()
    scaled_rotations = target_poses / source_poses
    offsets = sources - sources[:, None]
    errors = np.abs(targets[:, None] + scaled_rotations[:, None] * offsets - targets)
    separations = np.abs(offsets)
    tolerances = _BASE_TOLERANCE_PX + _TOLERANCE_PER_SEPARATION * separations
    return (errors < tolerances) & (separations < _MAX_SEPARATION_PX)


def _fit_transforms(
    point_pairs: np.ndarray, is_consistent: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield (2×3 matrix, inlier source points) for the largest groups of M×2×2 `point_pairs`."""
    for _ in range(_MAX_TRANSFORMS_PER_PARITY):
        group_sizes = is_consistent.sum(1)
        if group_sizes.max(initial=0) < _MIN_CONSISTENT_MATCHES:
            return
        is_used = is_consistent[group_sizes.argmax()].copy()
        sources, targets = point_pairs[is_used, 0], point_pairs[is_used, 1]
        matrix, inlier_mask = cv2.estimateAffine2D(
            sources, targets, ransacReprojThreshold=_RANSAC_TOLERANCE_PX
        )
        inliers = sources[:0] if matrix is None else sources[inlier_mask.ravel() > 0]
        if len(np.unique(inliers, axis=0)) >= 3:  # three points determine an affine transform
            yield matrix, inliers
            # Also remove the matches that this transform explains, in either direction.
            transformed = point_pairs @ matrix[:, :2].T + matrix[:, 2]
            errors = np.abs(transformed - point_pairs[:, ::-1]).max(2)
            is_used |= (errors < _EXPLAINED_TOLERANCE_PX).any(1)
        is_consistent[:, is_used] = False
        is_consistent[is_used] = False


def _propose_transforms(grey: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each affine transform that several keypoint matches support, with its seed points."""
    keypoints = detect_keypoints(grey)
    if len(keypoints.positions) < 2 * _MIN_CONSISTENT_MATCHES:
        return
    points = np.stack([keypoints.positions.real, keypoints.positions.imag], 1).astype(np.float32)
    for mirrored in (False, True):
        pairs = _match_keypoints(keypoints, mirrored=mirrored)
        is_consistent = _compute_consistency(keypoints, pairs, mirrored=mirrored)
        yield from _fit_transforms(points[pairs], is_consistent)


def _has_implausible_scale(matrix: np.ndarray) -> bool:
    """Return whether the affine `matrix` scales or distorts more than a copy does."""
    largest, smallest = np.linalg.svd(matrix[:, :2], compute_uv=False)
    return smallest < _MIN_SCALE or largest > _MAX_SCALE or largest > _MAX_ANISOTROPY * smallest


def _apply_high_pass(grey: np.ndarray) -> np.ndarray:
    """Subtract the local mean from a floating-point image."""
    return grey - cv2.blur(grey, (5, 5))


def _find_stationary_pixels(matrix: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the mask of the pixels that `matrix` moves by less than `_MIN_DISPLACEMENT_PX`."""
    rows = np.arange(shape[0], dtype=np.float32)[:, None]
    columns = np.arange(shape[1], dtype=np.float32)
    displacement_x, displacement_y = (
        x_weight * columns + (y_weight * rows + offset)
        for x_weight, y_weight, offset in (matrix - np.eye(2, 3)).tolist()
    )
    return displacement_x**2 + displacement_y**2 < _MIN_DISPLACEMENT_PX**2


def _select_seeded_component(mask: np.ndarray, seeds: np.ndarray) -> np.ndarray | None:
    """Return the component of the opened `mask` with the most (x, y) `seeds`; None if too few."""
    opened = cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, _MORPHOLOGY_KERNEL)
    _, labels = cv2.connectedComponents(opened)
    seed_columns, seed_rows = seeds.astype(int).T
    seed_counts = np.bincount(labels[seed_rows, seed_columns], minlength=2)
    seed_counts[0] = 0  # the background
    if seed_counts.max() < _MIN_SEEDS_IN_REGION:
        return None
    return labels == seed_counts.argmax()


def _fill_region(component: np.ndarray) -> np.ndarray:
    """Close the gaps and holes of a boolean `component`; returns uint8 zeros and ones."""
    region = cv2.morphologyEx(component.view(np.uint8), cv2.MORPH_CLOSE, _CLOSING_KERNEL)
    contours, _ = cv2.findContours(region, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    cv2.drawContours(region, contours, -1, 1, cv2.FILLED)
    # The comparison window erodes the boundary; the thickness of the outline restores it.
    cv2.drawContours(region, contours, -1, 1, _OUTLINE_THICKNESS_PX)
    return region


def _has_uniform_background(levels: np.ndarray) -> bool:
    """Detect text and icons on a flat background, which repeat exactly in authentic images."""
    counts = np.bincount(levels.astype(int), minlength=256)
    background_count = np.convolve(counts, np.ones(_BACKGROUND_LEVEL_COUNT)).max()
    return background_count > _MAX_BACKGROUND_FRACTION * len(levels)


def _has_copy_geometry(region: np.ndarray, target: np.ndarray, interior: np.ndarray) -> bool:
    """Return whether `region` has a plausible area and is mostly disjoint from its `target`."""
    if not target.any() or not 0 < interior.mean() < _MAX_REGION_FRACTION:
        return False
    overlap_area = np.count_nonzero(target[region > 0])
    return bool(overlap_area <= _MAX_OVERLAP_FRACTION * np.count_nonzero(region))


def _verify_transform(
    grey: np.ndarray, high_pass: np.ndarray, matrix: np.ndarray, seeds: np.ndarray
) -> RegionMatch | None:
    """Return the region around `seeds` that `matrix` maps onto equal texture, if it is a copy."""
    if _has_implausible_scale(matrix):
        return None
    size = grey.shape[::-1]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    warped = cv2.warpAffine(grey, matrix, size, flags=flags, borderValue=-255)
    warped_high_pass = _apply_high_pass(warped)
    energy = cv2.blur(high_pass**2 + warped_high_pass**2, _COMPARISON_WINDOW_PX)
    residual = cv2.blur((high_pass - warped_high_pass) ** 2, _COMPARISON_WINDOW_PX)
    is_similar = residual < _MAX_RELATIVE_RESIDUAL * energy + _RESIDUAL_FLOOR
    # Near a reflection axis or a centre of rotation, every pixel matches itself.
    is_similar[_find_stationary_pixels(matrix, grey.shape)] = False
    component = _select_seeded_component(is_similar, seeds)
    if component is None:
        return None

    region = _fill_region(component)
    target = cv2.warpAffine(region, matrix, size, flags=cv2.INTER_NEAREST)
    interior = cv2.erode(region, _MORPHOLOGY_KERNEL).view(bool)
    dilated = cv2.dilate(region, _MORPHOLOGY_KERNEL, iterations=3)
    if not _has_copy_geometry(region, target, interior):
        return None
    if _has_uniform_background(grey[dilated > 0]):
        return None

    def compute_relative_residual(mask: np.ndarray) -> float:
        return (residual[mask].sum() + 1e-3) / (energy[mask].sum() + 1e-3)

    local_differences = cv2.blur(grey - warped, _COMPARISON_WINDOW_PX)
    return RegionMatch(
        first_region=region.view(bool),
        second_region=target.view(bool),
        residual=compute_relative_residual(component),
        ring_residual=compute_relative_residual(dilated > region),
        brightness_difference=np.median(np.abs(local_differences[interior])),
    )


def make_search_image(image: np.ndarray) -> np.ndarray:
    """Convert an RGB `image` to the downscaled grey input of `find_region_matches`."""
    return cv2.cvtColor(limit_size(image, _SEARCH_SIZE_PX), cv2.COLOR_RGB2GRAY)


def find_region_matches(grey: np.ndarray) -> list[RegionMatch]:
    """Find the pairs of regions in `grey` (uint8, H×W) that are affine copies of each other."""
    smoothed = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), 0.7)
    high_pass = _apply_high_pass(smoothed)
    matches = (
        _verify_transform(smoothed, high_pass, matrix, seeds)
        for matrix, seeds in _propose_transforms(grey)
    )
    return [match for match in matches if match is not None]
