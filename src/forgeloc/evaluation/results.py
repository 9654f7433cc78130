"""Per-image scores, their aggregation, and their output as files and text."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from forgeloc.data.sample import FORGED_KINDS, Sample
from forgeloc.errors import Refused
from forgeloc.evaluation.inputs import LoadedSample
from forgeloc.files import write_json, write_table
from forgeloc.imaging.masks import resize_mask
from forgeloc.imaging.transforms import resize_image
from forgeloc.inference.detector import Detector
from forgeloc.metrics.aggregation import (
    FORMAT_VERSION,
    ORACLE_METRICS,
    PER_IMAGE_METRICS,
    SMALL_REGION_PERCENTS,
    VERDICT_RATES,
    ImageResult,
    Metrics,
    aggregate_metrics,
    compute_image_metrics,
    is_calibrated,
)
from forgeloc.metrics.pixel import MIN_FORGED_LEVEL, PixelCounts, count_float_pixels, count_pixels
from forgeloc.runs.directory import METRICS_FILE, PER_IMAGE_FILE

_TEXT_COLUMNS = ("image", "kind", "host", "donor", "seen_in_training", "refused", "verdict")
_COUNT_COLUMNS = ("tp", "fp", "fn", "tn")
# The columns of `per_image.csv` that hold a number or are empty.
NUMERIC_COLUMNS = ("score", "flagged_fraction", *PER_IMAGE_METRICS, "f1_gated", *_COUNT_COLUMNS)
_SUMMARY_LEADING_COLUMNS = ("test_set", "attack", "level", "unit")
_NESTED_METRICS = ("by_kind", "by_size", "without_overlap")


@dataclass(frozen=True, slots=True)
class EvaluatedSample:
    """The scores of one sample. It holds no map, so its size is independent of the image's.

    Attributes:
        sample: The record of the image.
        result: The verdict, the score and the pixel counts.
        flagged_fraction: The fraction of the map that is above 127, whatever the verdict.
        evidence: `Prediction.evidence`; None for a refused image and for another tool's map.
        is_refused: Whether the detector refused the image.
    """

    sample: Sample
    result: ImageResult
    flagged_fraction: float
    evidence: float | None = None
    is_refused: bool = False


@dataclass(frozen=True)
class SavedResult:
    """The content of a `metrics.json` and its location.

    Attributes:
        directory: The result directory.
        metrics: The content of the file.
        labels: The test set and the attack, each only if the run has several.
    """

    directory: Path
    metrics: Metrics
    labels: tuple[str, ...] = ()


def compute_flagged_fraction(forgery_map: np.ndarray) -> float:
    """Return the fraction of a uint8 map that counts as forged."""
    return np.count_nonzero(forgery_map >= MIN_FORGED_LEVEL) / forgery_map.size


def count_map_pixels(
    forgery_map: np.ndarray, ground_truth: np.ndarray, evaluation_size: int | None
) -> PixelCounts:
    """Compare a map (uint8, or float from 0 to 1) with its boolean mask.

    If `evaluation_size` is set, both are first resized to that square size.
    """
    if evaluation_size:
        shape = (evaluation_size, evaluation_size)
        forgery_map, ground_truth = (
            resize_image(forgery_map, shape),
            resize_mask(ground_truth, shape),
        )
    if forgery_map.dtype == np.uint8:
        return count_pixels(forgery_map, ground_truth)
    return count_float_pixels(forgery_map, ground_truth)


def evaluate_sample(
    detector: Detector, inputs: LoadedSample, evaluation_size: int | None = None
) -> tuple[np.ndarray, EvaluatedSample]:
    """Predict one image, and return its map and its scores.

    An image that the detector refuses is inconclusive, with an empty map and a score of 0.
    """
    sample = inputs.sample
    try:
        prediction = detector.predict(inputs.image, inputs.reference)
        forgery_map, evidence = prediction.map, prediction.evidence
        verdict, score = prediction.verdict, prediction.score
    except Refused:
        forgery_map, evidence = np.zeros(inputs.ground_truth.shape, np.uint8), None
        verdict, score = "inconclusive", 0.0
    pixel_counts = None
    if sample.mask:
        pixel_counts = count_map_pixels(forgery_map, inputs.ground_truth, evaluation_size)
    result = ImageResult(sample.is_forged, verdict, score, pixel_counts)
    return forgery_map, EvaluatedSample(
        sample, result, compute_flagged_fraction(forgery_map), evidence, is_refused=evidence is None
    )


def _select_small_regions(results: Sequence[ImageResult], max_percent: int) -> list[ImageResult]:
    """Select the forgeries whose region is under `max_percent` of the image."""
    return [
        result
        for result in results
        if result.pixel_counts and result.pixel_counts.region_fraction < max_percent / 100
    ]


def compute_test_metrics(
    evaluated_samples: Sequence[EvaluatedSample], overlap_flags: Sequence[bool] | None = None
) -> Metrics:
    """Aggregate the scores of a test set: overall, by kind of forgery and by region size.

    Args:
        evaluated_samples: The scores of each image.
        overlap_flags: Per image, whether it has a source image in common with the model's
            training or validation data. If known, `n_overlap` and `without_overlap` are added.
    """
    results = [item.result for item in evaluated_samples]
    authentic_results = [result for result in results if not result.is_forged]
    metrics = aggregate_metrics(results)
    metrics["by_kind"] = {}
    for kind in FORGED_KINDS:
        if kind_results := [item.result for item in evaluated_samples if item.sample.kind == kind]:
            metrics["by_kind"][kind] = aggregate_metrics(kind_results + authentic_results)
    metrics["by_size"] = {
        f"under_{percent}_percent": aggregate_metrics(_select_small_regions(results, percent))
        for percent in SMALL_REGION_PERCENTS
    }
    metrics["n_refused"] = sum(item.is_refused for item in evaluated_samples)
    if overlap_flags is not None:
        unseen_results = [
            result
            for result, is_overlapping in zip(results, overlap_flags, strict=True)
            if not is_overlapping
        ]
        metrics["n_overlap"] = sum(overlap_flags)
        metrics["without_overlap"] = (
            aggregate_metrics(unseen_results) if any(overlap_flags) else None
        )
    return metrics | {"format_version": FORMAT_VERSION}


def save_metrics(directory: Path, metrics: Metrics, labels: tuple[str, ...] = ()) -> SavedResult:
    """Write `metrics`, with the format version, to `metrics.json` in `directory`."""
    result = SavedResult(directory, metrics | {"format_version": FORMAT_VERSION}, labels)
    write_json(directory / METRICS_FILE, result.metrics)
    return result


def _build_per_image_row(item: EvaluatedSample) -> dict[str, Any]:
    """Return the cells of `per_image.csv` for one image, except `seen_in_training`."""
    return {
        "image": item.sample.name,
        "kind": item.sample.kind,
        "host": item.sample.host,
        "donor": item.sample.donor,
        "refused": item.is_refused,
        "verdict": item.result.verdict,
        "score": item.result.score,
        "flagged_fraction": item.flagged_fraction,
        **compute_image_metrics(item.result),
        **{name: getattr(item.result.pixel_counts, name, None) for name in _COUNT_COLUMNS},
    }


def write_per_image_table(
    directory: Path,
    evaluated_samples: Sequence[EvaluatedSample],
    overlap_flags: Sequence[bool] | None = None,
) -> None:
    """Write `per_image.csv` into `directory`. `overlap_flags` fills `seen_in_training`."""
    rows = [_build_per_image_row(item) for item in evaluated_samples]
    if overlap_flags is not None:
        for row, is_overlapping in zip(rows, overlap_flags, strict=True):
            row["seen_in_training"] = is_overlapping
    write_table(directory / PER_IMAGE_FILE, (*_TEXT_COLUMNS, *NUMERIC_COLUMNS), rows)


def build_summary_table(results: Sequence[SavedResult]) -> tuple[list[str], list[dict[str, Any]]]:
    """Return the columns and rows of `summary.csv`: the scalar metrics of each result."""
    excluded_keys = (*_SUMMARY_LEADING_COLUMNS, *_NESTED_METRICS)
    metric_columns = [key for key in results[0].metrics if key not in excluded_keys]
    rows = []
    for result in results:
        attack = result.metrics["attack"] or {"kind": "clean"}
        rows.append(result.metrics | attack | {"attack": attack["kind"]})
    return [*_SUMMARY_LEADING_COLUMNS, *metric_columns], rows


def format_score(value: float | None) -> str:
    """Format a score with three decimals, or None as "undefined"."""
    return "undefined" if value is None else f"{value:.3f}"


def format_summary(metrics: Metrics) -> str:
    """Format the F1 score, its baseline, the image AUC and the image counts as one line."""
    text = (
        f"f1 {format_score(metrics['f1'])} "
        f"(all-forged baseline {format_score(metrics['f1_all_forged'])}), "
        f"image_auc {format_score(metrics['image_auc'])} "
        f"on {metrics['n_forged']} forged and {metrics['n_authentic']} authentic images"
    )
    if metrics["n_refused"]:
        text += f"; {metrics['n_refused']} refused, which score 0"
    if unseen_metrics := metrics.get("without_overlap"):
        text += (
            f"; {metrics['n_overlap']} have a source image in common with the model's training or "
            f"validation data, and without them f1 is {format_score(unseen_metrics['f1'])} "
            f"on {unseen_metrics['n_forged']} forged"
        )
    return text


def format_verdict_rates(metrics: Metrics) -> str:
    """Format the verdict rates of each class as one line; format version 1 has only "forged"."""
    descriptions = []
    for label in ("forged", "authentic"):
        rates = [
            f"{metrics[name]:.1%} {verdict}"
            for name, (rate_label, verdict) in VERDICT_RATES.items()
            if rate_label == label and metrics.get(name) is not None
        ]
        if rates:
            descriptions.append(f"{label} images: {', '.join(rates)}")
    title = "Verdicts" if is_calibrated(metrics) else "Verdicts (uncalibrated)"
    return f"{title} on {'; on '.join(descriptions)}"


def format_result(metrics: Metrics) -> str:
    """Format the test set, the attack, the budget and the summary, then the verdict rates."""
    labels = [metrics["test_set"], metrics["part"]]
    if attack := metrics["attack"]:
        labels.append(f"{attack['kind']} {attack['level']}")
    if size := metrics.get("evaluation_size"):
        labels.append(f"scored at {size}×{size}")
    labels.append(f"budget {metrics['budget']}" if metrics["budget"] else "untrained")
    return f"{', '.join(labels)}: {format_summary(metrics)}\n  {format_verdict_rates(metrics)}"


def _get_metric_note(name: str, metrics: Metrics) -> str:
    """Return the caveat that follows the value of the metric `name`, if it has one."""
    if name in ORACLE_METRICS:
        return "  (oracle: uses the ground truth; optimistic)"
    if name in (*VERDICT_RATES, "f1_gated") and not is_calibrated(metrics):
        return "  (uncalibrated)"
    return ""


def format_metrics(metrics: Metrics) -> str:
    """Format every top-level count and score, one per line."""
    lines = []
    for name, value in metrics.items():
        if name.startswith("n_"):
            lines.append(f"{name:30}{value}")
        elif value is None or isinstance(value, float):
            lines.append(f"{name:30}{format_score(value)}{_get_metric_note(name, metrics)}")
    return "\n".join(lines)
