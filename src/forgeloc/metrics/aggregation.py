"""The named metrics, per image and per dataset. Undefined scores are None; means skip them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from forgeloc.metrics.classification import Verdict
from forgeloc.metrics.pixel import PixelCounts, compute_auc

Metrics = dict[str, Any]

# The format version of metrics.json and per_image.csv. Version 1 has no "inconclusive" verdict.
FORMAT_VERSION = 2
# Upper bounds of the small-region subsets, in percent of the image area.
SMALL_REGION_PERCENTS = (1, 5, 10)


@dataclass(frozen=True, slots=True)
class ImageResult:
    """The values of one scored image that aggregation needs.

    Attributes:
        is_forged: The ground-truth label.
        verdict: The predicted label.
        score: The image score; higher is more likely forged.
        pixel_counts: None for an authentic image and for a forged image without a mask.
    """

    is_forged: bool
    verdict: Verdict
    score: float
    pixel_counts: PixelCounts | None


def _compute_ratio(numerator: float, denominator: float) -> float | None:
    """Divide, or return None if `denominator` is 0."""
    return numerator / denominator if denominator else None


def _compute_f1(tp: int, fp: int, fn: int) -> float | None:
    """Return F1, or None if all counts are 0."""
    return _compute_ratio(2 * tp, 2 * tp + fp + fn)


def _compute_mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that are not None, or None if there is none."""
    defined_values = [value for value in values if value is not None]
    return fmean(defined_values) if defined_values else None


def _compute_macro_f1(counts: PixelCounts) -> float | None:
    """Return the mean of the F1 of the forged class and of the authentic class."""
    forged_f1 = _compute_f1(counts.tp, counts.fp, counts.fn)
    authentic_f1 = _compute_f1(counts.tn, counts.fn, counts.fp)
    return _compute_mean([forged_f1, authentic_f1])


def _compute_either_polarity_f1(counts: PixelCounts) -> float | None:
    """Return the higher of the F1 of the map and of its inverse."""
    f1 = _compute_f1(counts.tp, counts.fp, counts.fn)
    inverse_f1 = _compute_f1(counts.fn, counts.tn, counts.tp)
    return max((score for score in (f1, inverse_f1) if score is not None), default=None)


PER_IMAGE_METRICS: dict[str, Callable[[PixelCounts], float | None]] = {
    "f1": lambda counts: _compute_f1(counts.tp, counts.fp, counts.fn),
    "iou": lambda counts: _compute_ratio(counts.tp, counts.tp + counts.fp + counts.fn),
    "precision": lambda counts: _compute_ratio(counts.tp, counts.tp + counts.fp),
    "recall": lambda counts: _compute_ratio(counts.tp, counts.tp + counts.fn),
    "auc": lambda counts: counts.auc,
    "accuracy": lambda counts: (counts.tp + counts.tn) / counts.pixel_count,
    "mse": lambda counts: counts.mse,
    "f1_macro": _compute_macro_f1,
    "f1_best": lambda counts: counts.f1_best,
    "f1_either_polarity": _compute_either_polarity_f1,
    "f1_all_forged": lambda counts: _compute_f1(counts.tp + counts.fn, counts.fp + counts.tn, 0),
}
# (tp, fp, fn) -> (numerator, denominator). The arguments are totals or per-image arrays.
POOLED_METRICS: dict[str, Callable[[Any, Any, Any], tuple[Any, Any]]] = {
    "f1_pooled": lambda tp, fp, fn: (2 * tp, 2 * tp + fp + fn),
    "precision_pooled": lambda tp, fp, fn: (tp, tp + fp),
    "recall_pooled": lambda tp, fp, fn: (tp, tp + fn),
}
# These select a threshold or polarity with the ground truth, so they are optimistic.
ORACLE_METRICS = ("f1_best", "f1_either_polarity")
# name -> (the true label of the images, the verdict whose fraction among them it is)
VERDICT_RATES: dict[str, tuple[str, Verdict]] = {
    "detection_rate": ("forged", "forged"),
    "forged_inconclusive_rate": ("forged", "inconclusive"),
    "miss_rate": ("forged", "authentic"),
    "false_alarm_rate": ("authentic", "forged"),
    "authentic_inconclusive_rate": ("authentic", "inconclusive"),
    "true_negative_rate": ("authentic", "authentic"),
}


def is_calibrated(metrics: Metrics) -> bool:
    """Return whether the verdicts in a `metrics.json` come from calibrated thresholds."""
    # Format version 1 stores a threshold only for a calibrated model.
    return metrics.get("calibrated", metrics.get("threshold") is not None)


def compute_image_metrics(result: ImageResult) -> Metrics:
    """Return `PER_IMAGE_METRICS` and `f1_gated` of one image; all None without pixel counts."""
    counts = result.pixel_counts
    if counts is None:
        return dict.fromkeys([*PER_IMAGE_METRICS, "f1_gated"])
    scores = {name: compute_metric(counts) for name, compute_metric in PER_IMAGE_METRICS.items()}
    # Only an "authentic" verdict empties the mask.
    return scores | {"f1_gated": 0.0 if result.verdict == "authentic" else scores["f1"]}


def _compute_image_auc(results: Sequence[ImageResult]) -> float | None:
    """Return the ROC AUC of the image scores."""
    unique_scores, ranks = np.unique([result.score for result in results], return_inverse=True)
    is_forged = np.array([result.is_forged for result in results], bool)
    return compute_auc(
        np.bincount(ranks[is_forged], minlength=len(unique_scores)),
        np.bincount(ranks[~is_forged], minlength=len(unique_scores)),
    )


def aggregate_metrics(results: Sequence[ImageResult]) -> Metrics:
    """Return the metrics of a dataset under their `metrics.json` keys.

    Pixel metrics are averaged or pooled over the forged images that have a mask. Image-level
    metrics use all `results`.
    """
    forged = [result for result in results if result.is_forged]
    authentic = [result for result in results if not result.is_forged]
    pixel_counts = [result.pixel_counts for result in forged if result.pixel_counts]
    image_metrics = [compute_image_metrics(result) for result in forged]
    tp = sum(counts.tp for counts in pixel_counts)
    fp = sum(counts.fp for counts in pixel_counts)
    fn = sum(counts.fn for counts in pixel_counts)
    means = {
        name: _compute_mean(metrics[name] for metrics in image_metrics)
        for name in [*PER_IMAGE_METRICS, "f1_gated"]
    }
    pooled = {
        name: _compute_ratio(*get_terms(tp, fp, fn)) for name, get_terms in POOLED_METRICS.items()
    }
    results_by_label = {"forged": forged, "authentic": authentic}
    rates = {
        name: _compute_mean(result.verdict == verdict for result in results_by_label[label])
        for name, (label, verdict) in VERDICT_RATES.items()
    }
    return {
        **means,
        **pooled,
        **rates,
        "image_auc": _compute_image_auc(results),
        "n_forged": len(forged),
        "n_authentic": len(authentic),
        "n_forged_with_mask": len(pixel_counts),
    }
