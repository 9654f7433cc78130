import numpy as np
import pytest
from hypothesis import given, strategies

from forgeloc.metrics.classification import Calibration, compute_balanced_weights, fit_calibration


def sample_evidence(rng, count, separation):
    is_forged = np.arange(2 * count) < count
    return rng.normal(2 + separation * is_forged, 2), is_forged


def get_verdict(calibration, evidence):
    return calibration.get_verdict(calibration.compute_score(evidence))


@pytest.mark.parametrize("evidence", [-16.6, 0, 26.6])
def test_default_calibration_is_inconclusive(evidence):
    assert get_verdict(Calibration(), evidence) == "inconclusive"


def test_get_verdict_never_clears_unreliable_image():
    calibration = Calibration(authentic_threshold=0.3, forged_threshold=0.8)
    verdicts = [calibration.get_verdict(score, is_unreliable=True) for score in (0.1, 0.5, 0.9)]
    assert verdicts == ["inconclusive", "inconclusive", "forged"]


@pytest.mark.parametrize("is_forged", [[True] * 4, [False] * 4, [False, True, True, True]])
def test_fit_calibration_returns_none_without_two_images_per_class(is_forged):
    assert fit_calibration([0, 1, 8, 9], is_forged) is None


@given(seed=strategies.integers(0, 1000), separation=strategies.floats(-2, 12))
def test_fit_calibration_limits_both_error_rates(seed, separation):
    rates = fit_calibration(*sample_evidence(np.random.default_rng(seed), 100, separation)).rates
    assert rates["authentic"]["forged"] <= 0.03
    assert rates["forged"]["authentic"] <= 0.2


@pytest.mark.parametrize("count", [3, 12, 70])
def test_fit_calibration_limits_false_alarms_on_unseen_images(count):
    rng = np.random.default_rng(0)
    false_alarms = []
    for _ in range(100):
        calibration = fit_calibration(*sample_evidence(rng, count, 4))
        false_alarms += [
            get_verdict(calibration, item) == "forged" for item in rng.normal(2, 2, 50)
        ]
    assert np.mean(false_alarms) < 0.04


def test_fit_calibration_applies_max_miss_rate_to_authentic_threshold_only():
    sample = sample_evidence(np.random.default_rng(0), 200, 1)
    default, strict = fit_calibration(*sample), fit_calibration(*sample, max_miss_rate=0.05)
    assert strict.rates["forged"]["authentic"] <= 0.05 < default.rates["forged"]["authentic"]
    assert strict.forged_threshold == default.forged_threshold


def test_fit_calibration_keeps_scores_distinct_for_separable_classes():
    calibration = fit_calibration([-9, -8, -7, 15, 16, 17], [False] * 3 + [True] * 3)
    scores = [calibration.compute_score(evidence) for evidence in np.linspace(-16.6, 26.6, 500)]
    assert (np.diff(scores) > 0).all()


def test_fit_calibration_does_not_clear_evidence_that_no_authentic_image_reaches():
    calibration = fit_calibration([-2.0] * 50 + [15.0] * 50, [False] * 50 + [True] * 50)
    verdicts = [get_verdict(calibration, evidence) for evidence in (-2, 2, 12)]
    assert verdicts == ["authentic", "inconclusive", "forged"]


def test_fit_calibration_requires_region_for_forged_verdict():
    calibration = fit_calibration([-9.0] * 50 + [-1.0] * 50, [False] * 50 + [True] * 50)
    assert get_verdict(calibration, -0.01) == "inconclusive"


def test_compute_balanced_weights_weighs_sources_equally_within_class():
    weights = compute_balanced_weights([False, False, False, True], ["a", "a", "b", "a"])
    assert weights.tolist() == [0.25, 0.25, 0.5, 1]


def test_calibration_round_trips_through_dict():
    calibration = fit_calibration(*sample_evidence(np.random.default_rng(0), 20, 4))
    assert Calibration.from_dict(calibration.to_dict()) == calibration
