"""Localizers without trained weights. Import this module lazily: SciPy is slow to load.

- NOI: inconsistent noise levels (Mahdian and Saic 2009).
- CFA: missing demosaicing artefacts of the colour filter array (Ferrara et al. 2012).
- Pixel difference: the baseline for detectors that take a reference.
"""

import heapq
import math
from typing import NamedTuple

import cv2
import numpy as np
import pywt
from scipy.cluster.hierarchy import DisjointSet
from scipy.ndimage import median_filter
from scipy.special import expit

from forgeloc.imaging.masks import convert_distance_to_probability
from forgeloc.imaging.transforms import expand_blocks, flatten_blocks

_NOI_BLOCK_SIZE_PX = 16
# The median absolute deviation of the standard normal distribution.
_NORMAL_MAD = 0.6745

_CFA_BLOCK_SIZE_PX = 8
_CFA_WINDOW_SIZE_PX = 7
_CFA_MIN_VARIANCE = 1e-2
_CFA_PREDICTION_ERROR_KERNEL = np.array([[0, 1, 0], [1, -4, 1], [0, 1, 0]], np.float32) / 4
_MAX_EM_ITERATIONS = 500
_EM_TOLERANCE = 1e-3


def estimate_noise_levels(image: np.ndarray) -> np.ndarray:
    """Return the noise standard deviation, in grey levels, of each 16×16 block of an RGB image.

    The estimate is the median magnitude of the finest diagonal wavelet band.
    """
    luma = cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2GRAY)
    _, (_, _, diagonal_band) = pywt.dwt2(luma, "db8")
    # The filter extends beyond the image: coefficient k has its energy at pixels 2k - 2 and 2k - 1.
    row_count, column_count = (math.ceil(length / 2) for length in luma.shape)
    magnitudes = np.abs(diagonal_band[1 : 1 + row_count, 1 : 1 + column_count])
    return np.median(flatten_blocks(magnitudes, _NOI_BLOCK_SIZE_PX // 2), 2) / _NORMAL_MAD


def _merge_regions(levels: np.ndarray, threshold: float) -> tuple[np.ndarray, float]:
    """Merge similar neighbours greedily; return each block's region mean and the largest's mean."""
    indices = np.arange(levels.size).reshape(levels.shape)
    edge_starts = np.concatenate([indices[:, :-1].ravel(), indices[:-1].ravel()]).tolist()
    edge_ends = np.concatenate([indices[:, 1:].ravel(), indices[1:].ravel()]).tolist()
    regions = DisjointSet(range(levels.size))
    means = levels.ravel().tolist()
    queue = sorted(
        (abs(means[start] - means[end]), start, end)
        for start, end in zip(edge_starts, edge_ends, strict=True)
    )
    while queue:
        queued_difference, start, end = heapq.heappop(queue)
        start, end = regions[start], regions[end]
        difference = abs(means[start] - means[end])
        if start == end or difference >= threshold:
            continue
        # A merge changes a region's mean; its outdated edges are requeued when they are popped.
        if difference > queued_difference + threshold / 100:
            heapq.heappush(queue, (difference, start, end))
            continue
        start_size, end_size = regions.subset_size(start), regions.subset_size(end)
        merged_mean = (means[start] * start_size + means[end] * end_size) / (start_size + end_size)
        regions.merge(start, end)
        means[regions[start]] = merged_mean
    roots = np.array([regions[index] for index in range(levels.size)])
    return np.array(means)[roots].reshape(levels.shape), means[np.bincount(roots).argmax()]


def localize_noi(image: np.ndarray, threshold: float = 1) -> np.ndarray:
    """Return H×W probabilities from the deviation of the noise level from the largest region's.

    Args:
        image: uint8 RGB, H×W×3.
        threshold: The difference in noise standard deviation, in grey levels, that separates
            regions and maps to probability 0.5.
    """
    levels, authentic_level = _merge_regions(estimate_noise_levels(image), threshold)
    probabilities = convert_distance_to_probability(threshold, levels - authentic_level)
    return expand_blocks(probabilities, _NOI_BLOCK_SIZE_PX, image.shape)


class _CfaMixture(NamedTuple):
    """Two Gaussians over the CFA feature; the mean of the forged component is 0."""

    authentic_mean: float
    authentic_variance: float
    forged_variance: float

    def compute_log_ratio(self, features: np.ndarray) -> np.ndarray:
        """Return the log-likelihood ratio of forged to authentic."""
        return (
            np.log(self.authentic_variance / self.forged_variance)
            + (features - self.authentic_mean) ** 2 / self.authentic_variance
            - features**2 / self.forged_variance
        ) / 2


def _make_checkerboard(size: int) -> np.ndarray:
    """Return a boolean square that is True where row + column is even."""
    return np.indices((size, size)).sum(0) % 2 == 0


def _compute_cfa_features(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return per block the log variance ratio of sampled to interpolated green, and validity."""
    green = image[..., 1].astype(np.float32)
    error = cv2.filter2D(green, -1, _CFA_PREDICTION_ERROR_KERNEL)
    gaussian = cv2.getGaussianKernel(_CFA_WINDOW_SIZE_PX, 1.5)
    window = (gaussian @ gaussian.T) * _make_checkerboard(_CFA_WINDOW_SIZE_PX)
    window /= window.sum()
    variance = cv2.filter2D(error * error, -1, window) - cv2.filter2D(error, -1, window) ** 2
    log_variances = flatten_blocks(
        np.log(np.maximum(variance, _CFA_MIN_VARIANCE)), _CFA_BLOCK_SIZE_PX
    )
    is_even = _make_checkerboard(_CFA_BLOCK_SIZE_PX).ravel()
    features = log_variances[..., is_even].mean(2) - log_variances[..., ~is_even].mean(2)
    is_saturated = flatten_blocks(green, _CFA_BLOCK_SIZE_PX).mean(2) > 254
    is_valid = (log_variances.mean(2) > np.log(2 * _CFA_MIN_VARIANCE)) & ~is_saturated
    # The Bayer phase is unknown; the sampled sites are those with the higher variance.
    return (features if features[is_valid].sum() >= 0 else -features), is_valid


def _fit_cfa_mixture(features: np.ndarray) -> _CfaMixture:
    """Fit the mixture by expectation maximization."""
    epsilon = 1e-6
    variance = features.var() + epsilon
    mixture = _CfaMixture(features.mean(), variance, variance / 10)
    forged_prior = 0.5
    for _ in range(_MAX_EM_ITERATIONS):
        prior_logit = np.log((forged_prior + epsilon) / (1 - forged_prior + epsilon))
        posteriors = expit(mixture.compute_log_ratio(features) + prior_logit)
        authentic_weights = 1 - posteriors + epsilon
        mean = np.average(features, weights=authentic_weights)
        authentic_variance = np.average((features - mean) ** 2, weights=authentic_weights)
        forged_variance = np.average(features**2, weights=posteriors + epsilon)
        mixture = _CfaMixture(mean, authentic_variance + epsilon, forged_variance + epsilon)
        previous_prior, forged_prior = forged_prior, posteriors.mean()
        if abs(forged_prior - previous_prior) < _EM_TOLERANCE:
            break
    return mixture


def localize_cfa(image: np.ndarray) -> np.ndarray:
    """Return H×W probabilities that `image` (uint8 RGB) locally lacks demosaicing artefacts."""
    features, is_valid = _compute_cfa_features(image)
    log_ratios = np.zeros(features.shape)
    if is_valid.any():
        valid_features = features[is_valid].astype(float)
        log_ratios[is_valid] = _fit_cfa_mixture(valid_features).compute_log_ratio(valid_features)
    probabilities = expit(median_filter(log_ratios, 5, mode="nearest"))
    return expand_blocks(probabilities, _CFA_BLOCK_SIZE_PX, image.shape)


def localize_pixel_diff(
    image: np.ndarray, reference: np.ndarray, blur: float = 1, threshold: float = 20
) -> np.ndarray:
    """Return H×W probabilities from the largest absolute difference among the colour channels.

    Args:
        image: uint8 RGB, H×W×3.
        reference: Aligned with `image`, of the same shape.
        blur: The sigma, in pixels, of the Gaussian that smooths the difference.
        threshold: The difference, in grey levels, that maps to probability 0.5.
    """
    difference = np.maximum.reduce(cv2.split(cv2.absdiff(image, reference))).astype(np.float32)
    return convert_distance_to_probability(threshold, cv2.GaussianBlur(difference, (0, 0), blur))
