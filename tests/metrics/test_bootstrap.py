import numpy as np

from forgeloc.metrics.bootstrap import Ratio, compute_confidence_interval, resample_scores


def test_confidence_interval_has_nominal_coverage_for_correlated_images():
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(40), 5).astype(str)
    runs = (Ratio(np.repeat(rng.random(40), 5), np.ones(200)) for _ in range(200))
    intervals = [compute_confidence_interval(resample_scores([run], groups)) for run in runs]
    assert 0.9 <= np.mean([lower < 0.5 < upper for lower, upper in intervals]) <= 0.99


def test_confidence_interval_is_none_for_single_group():
    scores = resample_scores([Ratio(np.ones(3), np.ones(3))], ["a"] * 3)
    assert compute_confidence_interval(scores) is None
