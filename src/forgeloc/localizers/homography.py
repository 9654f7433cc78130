"""Estimation of the homography (3×3) that maps a reference image onto the image under test."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from forgeloc.imaging.transforms import limit_size, resize_image, scale_shape

_MAX_WORKING_SIZE_PX = 768
# For a second attempt, in which the reference may fill only a small part of the image.
_MAX_EMBEDDED_WORKING_SIZE_PX = 1536
_MAX_EMBEDDED_COVERAGE = 0.25
_BLOCK_SIZE_PX = 16
_MIN_BLOCK_CORRELATION = 0.8
# Fewer blocks correlate by chance.
_MIN_MATCHING_BLOCKS = 8
# Fractions of the textured blocks that must match: to accept a resize, and to accept the scene.
_SUFFICIENT_MATCH_FRACTION = 0.7
_MIN_MATCH_FRACTION = 0.12
# A shift of 0.15 px lowers the correlation of most blocks by this. The loss is quadratic in it.
_MAX_EXACT_CORRELATION_LOSS = 0.005
# A homography within this distance of a plain resize, at the image's full size, counts as one.
_RESIZE_TOLERANCE_PX = 0.3
_MIN_POINT_PAIRS = 6
# Keypoints are matched at this size first, and at the working size only if that fails.
_REDUCED_KEYPOINT_SIZE_PX = 256
_TRACKING_TOLERANCE_PX = 0.5
_MAX_TRACKING_ITERATION_COUNT = 3
# The search also ends if this fraction of the tracked corners, and this many, fit one homography.
_SUFFICIENT_INLIER_FRACTION = 0.6
_SUFFICIENT_INLIER_COUNT = 30
# Added to the match fraction of such a homography, because blocks still correlate at a 1 px error.
_CONFIRMED_BONUS = 0.05


class Alignment(NamedTuple):
    """The result of `estimate_alignment`.

    Attributes:
        matrix: The homography from reference coordinates to image coordinates.
        matching_blocks: A low-resolution boolean map of where the texture of both correlates;
            None if too little of it does.
    """

    matrix: np.ndarray
    matching_blocks: np.ndarray | None


class _Candidate(NamedTuple):
    """A homography, with the fraction and the map of the textured blocks that match under it.

    `is_confirmed` is True if most tracked corners fit it. Unlike the blocks' correlation, that
    tolerates noise in smooth areas.
    """

    matrix: np.ndarray
    match_fraction: float
    matching_blocks: np.ndarray
    is_confirmed: bool = False


class _View(NamedTuple):
    """The reference under `matrix`: its band-pass, and the boolean mask of where it is defined."""

    matrix: np.ndarray
    texture: np.ndarray
    coverage_mask: np.ndarray


def compute_scale_factor(matrix: np.ndarray) -> float:
    """Return the linear magnification of the affine part of a homography."""
    return float(np.sqrt(abs(np.linalg.det(matrix[:2, :2] / matrix[2, 2]))))


def make_resize_matrix(source_shape: tuple[int, ...], target_shape: tuple[int, ...]) -> np.ndarray:
    """Return the homography of a resize, in OpenCV's pixel-centre coordinates."""
    scale_x, scale_y = target_shape[1] / source_shape[1], target_shape[0] / source_shape[0]
    return np.array([[scale_x, 0, (scale_x - 1) / 2], [0, scale_y, (scale_y - 1) / 2], [0, 0, 1]])


def _is_identity(
    matrix: np.ndarray, source_shape: tuple[int, ...], target_shape: tuple[int, ...]
) -> bool:
    """Return whether a warp by `matrix` leaves an image unchanged."""
    return source_shape[:2] == target_shape[:2] and np.allclose(matrix, np.eye(3))


def warp_image(pixels: np.ndarray, matrix: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Warp `pixels` by `matrix` to an image of `shape[:2]`, bicubically, replicating the border."""
    if _is_identity(matrix, pixels.shape, shape):
        return pixels
    scale_factor = compute_scale_factor(matrix)
    if scale_factor < 0.8:
        # Downscale by area first, because the warp alone would alias.
        reduced_shape = scale_shape(pixels.shape, scale_factor)
        matrix = matrix @ make_resize_matrix(reduced_shape, pixels.shape)
        pixels = resize_image(pixels, reduced_shape)
    return cv2.warpPerspective(
        pixels, matrix, (shape[1], shape[0]), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )


def compute_coverage_mask(
    source_shape: tuple[int, ...], matrix: np.ndarray, target_shape: tuple[int, ...]
) -> np.ndarray:
    """Return the boolean mask of the target pixels onto which `matrix` maps a source pixel."""
    if _is_identity(matrix, source_shape, target_shape):
        return np.ones(target_shape[:2], bool)
    source = np.ones(source_shape[:2], np.uint8)
    target_size = (target_shape[1], target_shape[0])
    return cv2.warpPerspective(source, matrix, target_size, flags=cv2.INTER_NEAREST).view(bool)


def _apply_band_pass(grey: np.ndarray) -> np.ndarray:
    """Return the difference of Gaussians of `grey` as float32."""
    values = grey.astype(np.float32)
    return cv2.GaussianBlur(values, (0, 0), 1) - cv2.GaussianBlur(values, (0, 0), 3)


def _make_view(reference_grey: np.ndarray, matrix: np.ndarray, shape: tuple[int, ...]) -> _View:
    """Warp `reference_grey` by `matrix` to an image of `shape`."""
    texture = _apply_band_pass(warp_image(reference_grey, matrix, shape))
    return _View(matrix, texture, compute_coverage_mask(reference_grey.shape, matrix, shape))


def _score_view(
    texture: np.ndarray, view: _View, min_correlation: float = _MIN_BLOCK_CORRELATION
) -> _Candidate:
    """Find the textured blocks in which the image's band-pass `texture` correlates with `view`."""
    grid_shape = scale_shape(texture.shape, 1 / _BLOCK_SIZE_PX)
    energy = resize_image(texture * texture, grid_shape)
    reference_energy = resize_image(view.texture * view.texture, grid_shape)
    covariance = resize_image(texture * view.texture, grid_shape)
    is_covered = resize_image(view.coverage_mask.astype(np.float32), grid_shape) > 0.9
    is_textured = is_covered & (np.maximum(energy, reference_energy) > 1)
    is_correlated = covariance > min_correlation * np.sqrt(energy * reference_energy)
    matching_blocks = is_textured & is_correlated
    match_count = matching_blocks.sum()
    match_fraction = match_count / is_textured.sum() if match_count >= _MIN_MATCHING_BLOCKS else 0
    return _Candidate(view.matrix, match_fraction, matching_blocks)


def _fit_homography(
    source_points: np.ndarray, target_points: np.ndarray, tolerance_px: float
) -> np.ndarray | None:
    """Fit an affine transform with RANSAC, or a projective one if it has clearly more inliers."""
    if len(source_points) < _MIN_POINT_PAIRS:
        return None
    affine, affine_inliers = cv2.estimateAffine2D(
        source_points, target_points, ransacReprojThreshold=tolerance_px
    )
    if affine is None:
        return None
    matrix = np.vstack([affine, [0, 0, 1]])
    if affine_inliers.mean() < 0.85:
        projective, projective_inliers = cv2.findHomography(
            source_points, target_points, cv2.RANSAC, tolerance_px
        )
        if projective is not None and projective_inliers.sum() > 1.15 * affine_inliers.sum() + 4:
            matrix = projective
    return matrix if 0.05 < compute_scale_factor(matrix) < 20 else None


def _estimate_with_sift(grey: np.ndarray, reference_grey: np.ndarray) -> np.ndarray | None:
    """Fit a homography to the SIFT matches that pass Lowe's ratio test."""
    sift = cv2.SIFT.create(1500, contrastThreshold=0.015)
    keypoints, descriptors = sift.detectAndCompute(grey, None)
    reference_keypoints, reference_descriptors = sift.detectAndCompute(reference_grey, None)
    if len(keypoints) < 2 or len(reference_keypoints) < 2:
        return None
    neighbours = cv2.BFMatcher().knnMatch(reference_descriptors, descriptors, 2)
    matches = [
        nearest
        for nearest, second_nearest in neighbours
        if nearest.distance < 0.8 * second_nearest.distance
    ]
    source_points = np.array(
        [reference_keypoints[match.queryIdx].pt for match in matches], np.float32
    )
    target_points = np.array([keypoints[match.trainIdx].pt for match in matches], np.float32)
    return _fit_homography(source_points, target_points, tolerance_px=2)


def _refine_by_tracking(texture: np.ndarray, view: _View) -> tuple[np.ndarray, bool]:
    """Refine `view.matrix` to sub-pixel accuracy by optical flow; RANSAC rejects forged corners.

    Returns:
        The homography, and whether most corners confirm it.
    """
    # Optical flow assumes constant brightness, which the band-pass retains after a tone change.
    reference_levels, levels = (
        cv2.convertScaleAbs(values, alpha=4, beta=128) for values in (view.texture, texture)
    )
    corners = cv2.goodFeaturesToTrack(
        reference_levels,
        maxCorners=200,
        qualityLevel=0.005,
        minDistance=max(4, min(texture.shape) // 20),
        mask=view.coverage_mask.view(np.uint8),
    )
    if corners is None:
        return view.matrix, False
    tracked_corners, status, _ = cv2.calcOpticalFlowPyrLK(
        reference_levels, levels, corners, corners.copy(), winSize=(15, 15), maxLevel=2
    )
    sources, targets = corners[status == 1], tracked_corners[status == 1]
    correction = _fit_homography(sources, targets, _TRACKING_TOLERANCE_PX)
    if correction is None:
        return view.matrix, False
    errors = np.linalg.norm(cv2.perspectiveTransform(sources[None], correction) - targets, axis=2)
    min_inlier_count = max(_SUFFICIENT_INLIER_COUNT, _SUFFICIENT_INLIER_FRACTION * len(corners))
    is_confirmed = np.count_nonzero(errors < _TRACKING_TOLERANCE_PX) >= min_inlier_count
    return correction @ view.matrix, bool(is_confirmed)


def _compute_corner_distance(
    matrix: np.ndarray, other_matrix: np.ndarray, shape: tuple[int, ...]
) -> float:
    """Return the largest coordinate difference, in pixels, of the corners under two matrices."""
    height, width = shape[:2]
    corners = np.array([[[0, 0], [width, 0], [0, height], [width, height]]], float)
    transformed = cv2.perspectiveTransform(corners, matrix)
    return float(np.abs(transformed - cv2.perspectiveTransform(corners, other_matrix)).max())


def _iterate_keypoint_matrices(
    grey: np.ndarray, reference_grey: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield the homography that SIFT finds at a reduced size, then that at the working size."""
    max_size = max(*grey.shape, *reference_grey.shape)
    for size in sorted({min(_REDUCED_KEYPOINT_SIZE_PX, max_size), max_size}):
        reduced, reduced_reference = limit_size(grey, size), limit_size(reference_grey, size)
        matrix = _estimate_with_sift(reduced, reduced_reference)
        if matrix is not None:
            yield (
                make_resize_matrix(reduced.shape, grey.shape)
                @ matrix
                @ make_resize_matrix(reference_grey.shape, reduced_reference.shape)
            )


def _iterate_candidates(
    grey: np.ndarray, reference_grey: np.ndarray, working_scale: float
) -> Iterator[_Candidate]:
    """Yield an exact resize, or else the refined resize, the plain one and the keypoint matches."""
    texture = _apply_band_pass(grey)
    reference_shape = reference_grey.shape
    resize_matrix = make_resize_matrix(reference_shape, grey.shape)
    resize_view = _make_view(reference_grey, resize_matrix, grey.shape)

    def refine_view(view: _View) -> _Candidate:
        for _ in range(_MAX_TRACKING_ITERATION_COUNT):
            matrix, is_confirmed = _refine_by_tracking(texture, view)
            has_converged = _compute_corner_distance(matrix, view.matrix, reference_shape) < 1.5
            resize_distance = _compute_corner_distance(matrix, resize_matrix, reference_shape)
            if resize_distance < _RESIZE_TOLERANCE_PX * working_scale:
                view = resize_view  # resampling by an estimation error would only blur
            else:
                view = _make_view(reference_grey, matrix, grey.shape)
            if has_converged:
                break
        return _score_view(texture, view)._replace(is_confirmed=is_confirmed)

    min_exact_correlation = 1 - _MAX_EXACT_CORRELATION_LOSS * working_scale**2
    exact_candidate = _score_view(texture, resize_view, min_exact_correlation)
    if exact_candidate.match_fraction >= _SUFFICIENT_MATCH_FRACTION:
        yield exact_candidate
        return
    yield refine_view(resize_view)
    yield _score_view(texture, resize_view)
    for matrix in _iterate_keypoint_matrices(grey, reference_grey):
        yield refine_view(_make_view(reference_grey, matrix, grey.shape))


def _search_alignment(
    grey: np.ndarray, reference_grey: np.ndarray, compared_size: int
) -> Alignment:
    """Return the best of the candidates up to the first that is confirmed or a good resize.

    `compared_size` is the longer dimension, in pixels, at which the result has to be accurate.
    """
    working_scale = min(1, max(grey.shape) / compared_size)
    resize_matrix = make_resize_matrix(reference_grey.shape, grey.shape)
    if min(*grey.shape, *reference_grey.shape) < 2 * _BLOCK_SIZE_PX:
        return Alignment(resize_matrix, None)
    candidates = []
    for candidate in _iterate_candidates(grey, reference_grey, working_scale):
        if candidate.match_fraction < _MIN_MATCH_FRACTION:
            continue
        candidates.append(candidate)
        is_resize = np.array_equal(candidate.matrix, resize_matrix)
        is_good_resize = is_resize and candidate.match_fraction >= _SUFFICIENT_MATCH_FRACTION
        if candidate.is_confirmed or is_good_resize:
            break
    if not candidates:
        return Alignment(resize_matrix, None)
    best = max(
        candidates,
        key=lambda candidate: candidate.match_fraction + _CONFIRMED_BONUS * candidate.is_confirmed,
    )
    return Alignment(best.matrix, best.matching_blocks)


def estimate_alignment(image: np.ndarray, reference: np.ndarray) -> Alignment:
    """Estimate the homography from `reference` to `image` (uint8 RGB, of any sizes).

    If too little texture matches, the matrix is a plain resize and `matching_blocks` is None.
    """
    # Texture that a low-resolution reference cannot contain would count as a mismatch.
    max_size = min(_MAX_WORKING_SIZE_PX, round(1.5 * max(reference.shape[:2])))
    full_grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    grey = limit_size(full_grey, max_size)
    reference_grey = limit_size(cv2.cvtColor(reference, cv2.COLOR_RGB2GRAY), max_size)
    compared_size = min(max(image.shape[:2]), max(reference.shape[:2]))
    alignment = _search_alignment(grey, reference_grey, compared_size)
    coverage = compute_coverage_mask(reference_grey.shape, alignment.matrix, grey.shape).mean()
    is_embedded = coverage < _MAX_EMBEDDED_COVERAGE
    if (alignment.matching_blocks is None or is_embedded) and grey.shape != full_grey.shape:
        larger_grey = limit_size(full_grey, _MAX_EMBEDDED_WORKING_SIZE_PX)
        larger_alignment = _search_alignment(larger_grey, reference_grey, compared_size)
        if larger_alignment.matching_blocks is not None:
            grey, alignment = larger_grey, larger_alignment
    matrix = (
        make_resize_matrix(grey.shape, image.shape)
        @ alignment.matrix
        @ make_resize_matrix(reference.shape, reference_grey.shape)
    )
    return Alignment(matrix, alignment.matching_blocks)
