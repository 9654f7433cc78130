"""The pixel statistics of one image, computed from two histograms of its map."""

from dataclasses import dataclass

import numpy as np

from forgeloc.imaging.transforms import compute_histogram

MIN_FORGED_LEVEL = 128
_LEVEL_PROBABILITIES = np.arange(256) / 255


@dataclass(frozen=True, slots=True)
class PixelCounts:
    """The confusion counts at `MIN_FORGED_LEVEL`, and the scores that need the full histograms.

    Attributes:
        tp: Forged pixels predicted forged.
        fp: Authentic pixels predicted forged.
        fn: Forged pixels predicted authentic.
        tn: Authentic pixels predicted authentic.
        auc: ROC AUC; None if the ground truth has only one class.
        mse: Mean squared error of the map on the 0-1 scale.
        f1_best: F1 at the best threshold; None if no pixel is forged.
    """

    tp: int
    fp: int
    fn: int
    tn: int
    auc: float | None
    mse: float
    f1_best: float | None

    @property
    def pixel_count(self) -> int:
        """The number of pixels in the image."""
        return self.tp + self.fp + self.fn + self.tn

    @property
    def region_fraction(self) -> float:
        """The fraction of the pixels that are forged in the ground truth."""
        return (self.tp + self.fn) / self.pixel_count


def compute_auc(positive_counts: np.ndarray, negative_counts: np.ndarray) -> float | None:
    """Return the ROC AUC from each class's counts per ascending score; None with only one class.

    A tie counts one half.
    """
    pair_count = float(positive_counts.sum()) * float(negative_counts.sum())
    if pair_count == 0:
        return None
    negatives_below = np.cumsum(negative_counts) - negative_counts / 2
    return float((positive_counts * negatives_below).sum() / pair_count)


def _summarize_histograms(
    probabilities: np.ndarray, forged_counts: np.ndarray, authentic_counts: np.ndarray
) -> PixelCounts:
    """Derive the statistics from each class's pixel count at each of ascending `probabilities`."""
    # Entry t counts the pixels at `probabilities[t]` or above.
    true_positives = forged_counts[::-1].cumsum()[::-1]
    false_positives = authentic_counts[::-1].cumsum()[::-1]
    forged_total, authentic_total = int(true_positives[0]), int(false_positives[0])
    is_flagged = probabilities > 0.5
    tp, fp = int(forged_counts[is_flagged].sum()), int(authentic_counts[is_flagged].sum())
    squared_errors = forged_counts * (1 - probabilities) ** 2 + authentic_counts * probabilities**2
    f1_best = None
    if forged_total:
        f1_by_threshold = 2 * true_positives / (true_positives + false_positives + forged_total)
        f1_best = float(f1_by_threshold.max())
    return PixelCounts(
        tp=tp,
        fp=fp,
        fn=forged_total - tp,
        tn=authentic_total - fp,
        auc=compute_auc(forged_counts, authentic_counts),
        mse=float(squared_errors.sum() / (forged_total + authentic_total)),
        f1_best=f1_best,
    )


def count_pixels(forgery_map: np.ndarray, ground_truth: np.ndarray) -> PixelCounts:
    """Compare `forgery_map` (uint8, H×W) with `ground_truth` (boolean, H×W).

    Raises:
        ValueError: A dtype is wrong or the shapes differ.
    """
    has_valid_dtypes = forgery_map.dtype == np.uint8 and ground_truth.dtype == bool
    if not has_valid_dtypes or forgery_map.shape != ground_truth.shape:
        raise ValueError(
            "expected a uint8 forgery_map and a boolean ground_truth of one shape, got "
            f"{forgery_map.dtype} {forgery_map.shape} and {ground_truth.dtype} {ground_truth.shape}"
        )
    forged_counts = compute_histogram(forgery_map, ground_truth)
    authentic_counts = compute_histogram(forgery_map) - forged_counts
    return _summarize_histograms(_LEVEL_PROBABILITIES, forged_counts, authentic_counts)


def count_float_pixels(probabilities: np.ndarray, ground_truth: np.ndarray) -> PixelCounts:
    """Compare like `count_pixels`, with `probabilities` (float, H×W, 0 to 1) left unrounded."""
    values, counts = np.unique(probabilities, return_counts=True)
    forged_indices = np.searchsorted(values, np.sort(probabilities[ground_truth]))
    forged_counts = np.bincount(forged_indices, minlength=len(values))
    return _summarize_histograms(values, forged_counts, counts - forged_counts)
