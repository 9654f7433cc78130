"""Registration of a reference onto the image under test, in geometry, colour and sharpness."""

from typing import NamedTuple

import cv2
import numpy as np

from forgeloc.errors import Refused
from forgeloc.imaging.masks import resize_mask
from forgeloc.imaging.transforms import limit_size, resize_image, scale_shape
from forgeloc.localizers.homography import (
    compute_coverage_mask,
    compute_scale_factor,
    estimate_alignment,
    make_resize_matrix,
    warp_image,
)

_MIN_COVERAGE = 0.5
# A lower coverage is accepted if this fraction of the reference is visible, as in a screenshot.
_MIN_VISIBLE_FRACTION = 0.5
_BLUR_SIGMAS_PX = (0.45, 0.6, 0.8, 1.1, 1.6, 2.4)
# Below this mean difference, the two images have the same sharpness.
_MIN_BLUR_RESIDUAL_LEVELS = 0.25
_THUMBNAIL_SIZE_PX = 64
_MAX_GREY_CHROMA_LEVELS = 2
_COLOUR_FIT_ITERATION_COUNT = 5
_MIN_COLOUR_FIT_PIXELS = 30
# With fewer unclipped pixels, the colour fit uses the clipped ones too.
_MIN_UNCLIPPED_PIXELS = 100
# Outside these levels a channel may be clipped; compression blurs the exact limits.
_MIN_UNCLIPPED_LEVEL = 4
_MAX_UNCLIPPED_LEVEL = 251


class AlignedPair(NamedTuple):
    """An image and its reference, both uint8 RGB of the same shape.

    Attributes:
        image: The image under test, possibly downscaled, blurred or converted to grey.
        reference: Equal to `image` wherever the original reference does not cover it.
        coverage: The fraction of the image that the original reference covers.
        covered: Boolean, H×W, True where the original reference covers `image`; None if it
            covers all of it.
    """

    image: np.ndarray
    reference: np.ndarray
    coverage: float = 1
    covered: np.ndarray | None = None


def _compute_chroma(pixels: np.ndarray) -> np.ndarray:
    """Return the range of the three channels for each pixel of a thumbnail."""
    return np.ptp(limit_size(pixels, _THUMBNAIL_SIZE_PX), axis=2)


def _is_only_one_grey(image: np.ndarray, reference: np.ndarray) -> bool:
    """Return whether one image is entirely grey and the other is mostly coloured."""
    lower_chroma, higher_chroma = sorted(map(_compute_chroma, (image, reference)), key=np.max)
    # If the other image is mostly grey too, its coloured part may be the forgery.
    is_mostly_coloured = (higher_chroma > _MAX_GREY_CHROMA_LEVELS).mean() >= 0.5
    return bool(lower_chroma.max() <= _MAX_GREY_CHROMA_LEVELS and is_mostly_coloured)


def _remove_colour(pixels: np.ndarray) -> np.ndarray:
    """Convert RGB pixels to three equal luma channels."""
    return cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


def _find_unclipped_pixels(pixels: np.ndarray) -> np.ndarray:
    """Return a uint8 mask that is 255 where no channel is clipped."""
    return cv2.inRange(pixels, np.full(3, _MIN_UNCLIPPED_LEVEL), np.full(3, _MAX_UNCLIPPED_LEVEL))


def _compute_colour_features(pixels: np.ndarray) -> np.ndarray:
    """Return N×10 regressors (1, RGB, RGB², √RGB), which model gamma and saturation changes."""
    rgb = pixels.reshape(-1, 3).astype(np.float32) / 255
    return np.hstack([np.ones_like(rgb[:, :1]), rgb, rgb * rgb, np.sqrt(rgb)])


def _fit_colour_change(
    image: np.ndarray, reference: np.ndarray, matching_blocks: np.ndarray, coverage_mask: np.ndarray
) -> np.ndarray | None:
    """Regress `image - reference` on the colour features; None if undetermined or negligible."""
    thumbnail = limit_size(image, _THUMBNAIL_SIZE_PX)
    reference_thumbnail = limit_size(reference, _THUMBNAIL_SIZE_PX)
    shape = thumbnail.shape
    is_usable = resize_image(coverage_mask.view(np.uint8) * np.uint8(255), shape).ravel() == 255
    unclipped_mask = _find_unclipped_pixels(image) & _find_unclipped_pixels(reference)
    is_unclipped = resize_image(unclipped_mask, shape).ravel() > 240
    # The fit starts in the matching blocks and then adds the pixels that it explains, so that a
    # forged region cannot bias it.
    is_inlier = is_usable & (resize_image(matching_blocks.astype(np.float32), shape) > 0.5).ravel()
    if (is_inlier & is_unclipped).sum() >= _MIN_UNCLIPPED_PIXELS:
        is_usable &= is_unclipped
        is_inlier &= is_unclipped
    if is_inlier.sum() < _MIN_COLOUR_FIT_PIXELS:
        return None
    features = _compute_colour_features(reference_thumbnail).astype(float)
    differences = thumbnail.reshape(-1, 3).astype(float) - reference_thumbnail.reshape(-1, 3)
    for _ in range(_COLOUR_FIT_ITERATION_COUNT):
        # A small ridge penalty leaves colours that are absent from the inliers unchanged.
        ridge = 1e-6 * is_inlier.sum() * np.eye(features.shape[1])
        gram_matrix = features[is_inlier].T @ features[is_inlier] + ridge
        weights = np.linalg.solve(gram_matrix, features[is_inlier].T @ differences[is_inlier])
        residuals = np.abs(features @ weights - differences).max(axis=1)
        is_inlier = is_usable & (residuals <= 1 + 3 * np.median(residuals[is_inlier]))
    return None if np.abs(differences[is_inlier]).mean() < 1 else weights


def _apply_colour_change(
    image: np.ndarray, reference: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Convert the aligned `reference` to the colours of `image` with the fitted 10×3 `weights`."""
    level_features = _compute_colour_features(np.arange(256).repeat(3))
    # The model is a sum over the input channels, so three lookup tables apply it.
    total = reference.astype(np.float32) + weights[0].astype(np.float32)
    for channel, plane in enumerate(cv2.split(reference)):
        feature_indices = slice(1 + channel, None, 3)
        table = (level_features[:, feature_indices] @ weights[feature_indices]).astype(np.float32)
        total += cv2.LUT(cv2.merge([plane] * 3), table[None])
    converted = np.clip(total + 0.5, 0, 255).astype(np.uint8)
    # A clipped value is only a bound, so any value of `image` beyond it is consistent.
    kernel = np.ones((3, 3), np.uint8)
    is_beyond_bound = (cv2.dilate(reference, kernel) > _MAX_UNCLIPPED_LEVEL) & (image > converted)
    is_beyond_bound |= (cv2.erode(reference, kernel) < _MIN_UNCLIPPED_LEVEL) & (image < converted)
    return np.where(is_beyond_bound, image, converted)


def _match_colours(
    image: np.ndarray, reference: np.ndarray, matching_blocks: np.ndarray, coverage_mask: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Compensate a global change of tone or colour between the aligned images."""
    if _is_only_one_grey(image, reference):
        image, reference = _remove_colour(image), _remove_colour(reference)
    weights = _fit_colour_change(image, reference, matching_blocks, coverage_mask)
    return image, reference if weights is None else _apply_colour_change(image, reference, weights)


def _blur_image(pixels: np.ndarray, sigma: float) -> np.ndarray:
    """Apply a Gaussian blur; `sigma` 0 is the identity."""
    return cv2.GaussianBlur(pixels, (0, 0), sigma) if sigma else pixels


def _match_sharpness(
    image: np.ndarray, reference: np.ndarray, matching_blocks: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Blur the sharper image if that reduces the residual in `matching_blocks` by 10% or more."""
    mask = resize_mask(matching_blocks, image.shape)
    rows = np.flatnonzero(mask.any(axis=1))
    if not len(rows):
        return image, reference
    # A horizontal strip suffices for the estimate and bounds its cost.
    centre_row = rows[len(rows) // 2]
    half_height = max(32, 100_000 // image.shape[1])
    strip = slice(max(0, centre_row - half_height), centre_row + half_height)
    grey = cv2.cvtColor(image[strip], cv2.COLOR_RGB2GRAY)
    reference_grey = cv2.cvtColor(reference[strip], cv2.COLOR_RGB2GRAY)

    def compute_residual(image_sigma: float, reference_sigma: float) -> float:
        difference = cv2.absdiff(
            _blur_image(grey, image_sigma), _blur_image(reference_grey, reference_sigma)
        )
        return cv2.mean(difference, mask[strip].view(np.uint8))[0]

    unblurred_residual = compute_residual(0, 0)
    if unblurred_residual < _MIN_BLUR_RESIDUAL_LEVELS:
        return image, reference
    sigma_pairs = [pair for sigma in _BLUR_SIGMAS_PX for pair in ((sigma, 0), (0, sigma))]
    image_sigma, reference_sigma = min(sigma_pairs, key=lambda pair: compute_residual(*pair))
    if compute_residual(image_sigma, reference_sigma) > 0.9 * unblurred_residual:
        return image, reference
    return _blur_image(image, image_sigma), _blur_image(reference, reference_sigma)


def _has_similar_thumbnail(image: np.ndarray, reference: np.ndarray) -> bool:
    """Compare images that are too small or too smooth to be aligned by their texture."""
    thumbnail = limit_size(image, 32)
    differences = cv2.absdiff(thumbnail, resize_image(reference, thumbnail.shape)).max(axis=2)
    return bool(np.quantile(differences, 0.6) <= 6)


def _match_resolution(image: np.ndarray, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Remove the detail of `image` that a smaller reference lacks; returns it and its matrix."""
    scale_factor = compute_scale_factor(matrix)
    reduced_shape = scale_shape(image.shape, 1 / scale_factor)
    if scale_factor > 1.5:
        reduced_matrix = make_resize_matrix(image.shape, reduced_shape) @ matrix
        return resize_image(image, reduced_shape), reduced_matrix
    if scale_factor > 1.02:
        upscale_matrix = make_resize_matrix(reduced_shape, image.shape)
        return warp_image(resize_image(image, reduced_shape), upscale_matrix, image.shape), matrix
    return image, matrix


def register_reference(image: np.ndarray, reference: np.ndarray) -> AlignedPair:
    """Align `reference` with `image` in geometry, colour and sharpness.

    Args:
        image: The image under test, uint8 RGB.
        reference: Its original, which may have been resized, cropped, retoned or recompressed.
            It may fill only a part of `image`, as in a screenshot.

    Returns:
        The pair at the resolution of `image`, or of `reference` if that is over 1.5 times lower.

    Raises:
        Refused: `reference` shows another scene, or the two overlap in less than half of each.
    """
    if np.array_equal(image, reference):
        return AlignedPair(image, reference)
    matrix, matching_blocks = estimate_alignment(image, reference)
    if matching_blocks is None:
        if not _has_similar_thumbnail(image, reference):
            raise Refused("the reference shows another scene, or too little of this one to align")
        matching_blocks = np.ones((1, 1), bool)
    image, matrix = _match_resolution(image, matrix)

    coverage_mask = compute_coverage_mask(reference.shape, matrix, image.shape)
    coverage = float(coverage_mask.mean())
    warped_area = compute_scale_factor(matrix) ** 2 * reference.shape[0] * reference.shape[1]
    if coverage < _MIN_COVERAGE and coverage_mask.sum() < _MIN_VISIBLE_FRACTION * warped_area:
        raise Refused(
            f"the reference covers only {coverage:.0%} of the image, "
            f"expected at least {_MIN_COVERAGE:.0%}"
        )
    if not np.allclose(matrix, make_resize_matrix(reference.shape, image.shape)):
        # Along a crop boundary or a frame, interpolation mixes in pixels from beyond it.
        eroded = cv2.erode(coverage_mask.view(np.uint8), np.ones((5, 5)), borderValue=0)
        coverage_mask = eroded.view(bool)
    reference = warp_image(reference, matrix, image.shape)
    image, reference = _match_colours(image, reference, matching_blocks, coverage_mask)
    image, reference = _match_sharpness(image, reference, matching_blocks)
    if coverage_mask.all():
        return AlignedPair(image, reference)
    reference = np.where(coverage_mask[..., None], reference, image)
    return AlignedPair(image, reference, coverage, coverage_mask if coverage < 1 else None)


def stretch_reference(image: np.ndarray, reference: np.ndarray) -> AlignedPair:
    """Resize `reference` to the size of `image` without registration, as AISMSNet's paper does."""
    return AlignedPair(image, resize_image(reference, image.shape))
