from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given, strategies
from sklearn import metrics as sklearn_metrics

from forgeloc.metrics.aggregation import ImageResult, aggregate_metrics, compute_image_metrics
from forgeloc.metrics.classification import Calibration
from forgeloc.metrics.pixel import count_float_pixels, count_pixels

LEVEL_SETS = [range(256), [0, 255], [127, 128], [0], [255], [200], [3, 130, 131]]


def make_map_and_ground_truth(seed, levels, forged_fraction):
    rng = np.random.default_rng(seed)
    ground_truth = rng.random((9, 13)) < forged_fraction
    ground_truth[0, 0] = True
    return rng.choice(levels, ground_truth.shape).astype(np.uint8), ground_truth


def compute_sklearn_metrics(forgery_map, ground_truth):
    levels, labels = forgery_map.ravel(), ground_truth.ravel()
    predictions = levels > 127
    precisions, recalls, _ = sklearn_metrics.precision_recall_curve(labels, levels)
    f1 = sklearn_metrics.f1_score(labels, predictions)
    return {
        "f1": f1,
        "iou": sklearn_metrics.jaccard_score(labels, predictions),
        "precision": (
            sklearn_metrics.precision_score(labels, predictions) if predictions.any() else None
        ),
        "recall": sklearn_metrics.recall_score(labels, predictions),
        "auc": None if labels.all() else sklearn_metrics.roc_auc_score(labels, levels),
        "accuracy": sklearn_metrics.accuracy_score(labels, predictions),
        "mse": sklearn_metrics.mean_squared_error(labels, levels / 255),
        "f1_macro": sklearn_metrics.f1_score(labels, predictions, average="macro"),
        "f1_best": (2 * precisions * recalls / np.maximum(precisions + recalls, 1e-12)).max(),
        "f1_either_polarity": max(f1, sklearn_metrics.f1_score(labels, 255 - levels > 127)),
        "f1_all_forged": sklearn_metrics.f1_score(labels, np.ones_like(labels)),
        "f1_gated": f1,
    }


@given(
    seed=strategies.integers(0, 999),
    levels=strategies.sampled_from(LEVEL_SETS),
    forged_fraction=strategies.sampled_from([0, 0.3, 1]),
)
def test_compute_image_metrics_matches_sklearn(seed, levels, forged_fraction):
    forgery_map, ground_truth = make_map_and_ground_truth(seed, levels, forged_fraction)
    result = ImageResult(True, "forged", 1.0, count_pixels(forgery_map, ground_truth))
    expected = compute_sklearn_metrics(forgery_map, ground_truth)
    assert compute_image_metrics(result) == pytest.approx(expected, abs=1e-6)


@given(
    seed=strategies.integers(0, 999),
    levels=strategies.sampled_from(LEVEL_SETS),
    forged_fraction=strategies.sampled_from([0, 0.3, 1]),
)
def test_count_float_pixels_matches_count_pixels(seed, levels, forged_fraction):
    forgery_map, ground_truth = make_map_and_ground_truth(seed, levels, forged_fraction)
    expected = astuple(count_pixels(forgery_map, ground_truth))
    assert astuple(count_float_pixels(forgery_map / 255, ground_truth)) == pytest.approx(expected)


def test_aggregate_metrics_matches_sklearn():
    pairs = [make_map_and_ground_truth(seed, levels, 0.3) for seed, levels in enumerate(LEVEL_SETS)]
    forged_scores = [0.9, 0.5, 0.5, 0.1, 0.7, 0.7, 0.2]
    authentic_scores = [0.5, 0.1, 0.0]
    get_verdict = Calibration(authentic_threshold=0.15, forged_threshold=0.4).get_verdict
    results = [
        ImageResult(True, get_verdict(score), score, count_pixels(*pair))
        for pair, score in zip(pairs, forged_scores, strict=True)
    ]
    results += [ImageResult(False, get_verdict(score), score, None) for score in authentic_scores]
    rows = [compute_sklearn_metrics(*pair) for pair in pairs]
    expected = {key: np.mean([row[key] for row in rows if row[key] is not None]) for key in rows[0]}
    labels = np.concatenate([ground_truth.ravel() for _, ground_truth in pairs])
    predictions = np.concatenate([forgery_map.ravel() > 127 for forgery_map, _ in pairs])
    gated_f1_scores = [
        row["f1"] if score > 0.15 else 0 for row, score in zip(rows, forged_scores, strict=True)
    ]
    image_labels = [1] * len(forged_scores) + [0] * len(authentic_scores)
    expected |= {
        "f1_gated": np.mean(gated_f1_scores),
        "f1_pooled": sklearn_metrics.f1_score(labels, predictions),
        "precision_pooled": sklearn_metrics.precision_score(labels, predictions),
        "recall_pooled": sklearn_metrics.recall_score(labels, predictions),
        "detection_rate": 5 / 7,
        "forged_inconclusive_rate": 1 / 7,
        "miss_rate": 1 / 7,
        "false_alarm_rate": 1 / 3,
        "authentic_inconclusive_rate": 0,
        "true_negative_rate": 2 / 3,
        "image_auc": sklearn_metrics.roc_auc_score(image_labels, forged_scores + authentic_scores),
        "n_forged": 7,
        "n_authentic": 3,
        "n_forged_with_mask": 7,
    }
    assert aggregate_metrics(results) == pytest.approx(expected, abs=1e-6)


def test_aggregate_metrics_returns_none_without_forged_images():
    metrics = aggregate_metrics([ImageResult(False, "authentic", 0.1, None)])
    defined_keys = {key for key, value in metrics.items() if value is not None}
    rate_keys = {"false_alarm_rate", "authentic_inconclusive_rate", "true_negative_rate"}
    assert defined_keys == rate_keys | {"n_forged", "n_authentic", "n_forged_with_mask"}


def test_aggregate_metrics_returns_none_without_results():
    assert aggregate_metrics([])["f1"] is None
