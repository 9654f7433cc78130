"""Bootstrap confidence intervals over source groups, whose forgeries are not independent."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

RESAMPLE_COUNT = 2000


class Ratio(NamedTuple):
    """A score as sum(numerators) / sum(denominators), each with one value per image."""

    numerators: np.ndarray
    denominators: np.ndarray

    def compute_value(self) -> float | None:
        """Return the score, or None if all denominators are 0."""
        if not self.denominators.any():
            return None
        return float(self.numerators.sum() / self.denominators.sum())


@lru_cache(maxsize=1)  # The rows of a table have the same groups.
def _draw_group_counts(group_count: int) -> np.ndarray:
    """Return how often each resample draws each group, as `RESAMPLE_COUNT`×`group_count`."""
    rng = np.random.RandomState(0)
    counts = np.empty((RESAMPLE_COUNT, group_count))
    for resample_counts in counts:
        draws = rng.randint(group_count, size=group_count, dtype=np.int32)
        resample_counts[:] = np.bincount(draws, minlength=group_count)
    return counts


def resample_scores(runs: Sequence[Ratio], groups: Sequence[str]) -> np.ndarray | None:
    """Resample the groups with replacement and compute the mean score of `runs` on each resample.

    The draws depend only on the set of groups, so two results on the same images are paired.

    Args:
        runs: One score per run, all over the same images.
        groups: The source group of each image.

    Returns:
        `RESAMPLE_COUNT` scores, NaN where undefined; None with fewer than two groups.
    """
    group_names, group_indices = np.unique(groups, return_inverse=True)
    group_count = len(group_names)
    if group_count < 2:
        return None
    draw_counts = _draw_group_counts(group_count)
    scores = []
    for run in runs:
        numerators = draw_counts @ np.bincount(group_indices, run.numerators)
        denominators = draw_counts @ np.bincount(group_indices, run.denominators)
        undefined = np.full(RESAMPLE_COUNT, np.nan)
        scores.append(np.divide(numerators, denominators, out=undefined, where=denominators > 0))
    return np.mean(scores, axis=0)


def compute_confidence_interval(scores: np.ndarray | None) -> tuple[float, float] | None:
    """Return the 95% percentile interval of resampled `scores`; None if none is defined."""
    if scores is None or np.isnan(scores).all():
        return None
    lower, upper = np.nanpercentile(scores, [2.5, 97.5])
    return float(lower), float(upper)
