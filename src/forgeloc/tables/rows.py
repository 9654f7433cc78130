"""Table rows: scores averaged over seeds, with confidence intervals and the paper's scores."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any

import numpy as np

from forgeloc.metrics.aggregation import is_calibrated
from forgeloc.metrics.bootstrap import compute_confidence_interval, resample_scores
from forgeloc.tables.loader import Result
from forgeloc.tables.methods import SeedGroup, group_results
from forgeloc.tables.published import PublishedTable, ReportedScores

PRIMARY_METRIC = "f1"
BASELINE_METRIC = "f1_all_forged"


@dataclass(frozen=True)
class Estimate:
    """A score with its uncertainty. A field is None where it is undefined.

    Attributes:
        value: The mean over seeds.
        interval: The 95% bootstrap confidence interval.
        seed_values: The score of each seed, by its override.
        resampled_scores: The score on each bootstrap resample.
    """

    value: float | None = None
    interval: tuple[float, float] | None = None
    seed_values: Mapping[str, float] = field(default_factory=dict)
    resampled_scores: np.ndarray | None = None

    @property
    def seed_std(self) -> float | None:
        """The standard deviation over seeds."""
        return stdev(self.seed_values.values()) if len(self.seed_values) > 1 else None

    @property
    def excludes_zero(self) -> bool:
        """Whether there is an interval and 0 lies outside it."""
        return self.interval is not None and not self.interval[0] <= 0 <= self.interval[1]

    def compute_difference(self, baseline: "Estimate") -> "Estimate":
        """Return the paired difference from `baseline`, which must be on the same images."""
        if self.value is None or baseline.value is None:
            return Estimate()
        if self.resampled_scores is None or baseline.resampled_scores is None:
            return Estimate()
        differences = self.resampled_scores - baseline.resampled_scores
        return Estimate(self.value - baseline.value, compute_confidence_interval(differences))


@dataclass
class TableRow:
    """One method on one test set under one attack.

    Attributes:
        results: One per seed; empty for a method whose scores only come from the paper.
        difference: The difference in the primary metric from the first comparable row.
        baseline_name: The name of that row; None if this row is compared with none.
        is_significant: Whether `difference` is evidence that the methods differ.
        input_index: The index of the row in the order in which the results were loaded.
    """

    name: str
    test_set: str
    attack_label: str
    results: Sequence[Result] = ()
    scores: dict[str, Estimate] = field(default_factory=dict)
    difference: Estimate = field(default_factory=Estimate)
    reported: ReportedScores | None = None
    baseline_name: str | None = None
    is_significant: bool = False
    input_index: int = 0

    @property
    def attack(self) -> dict[str, Any] | None:
        """The attack's `kind` and `level`; None for clean images and a method that was not run."""
        return self.results[0].attack if self.results else None

    @property
    def evaluation_size(self) -> int | None:
        """The size at which the maps were scored; None for the size of each image."""
        return self.results[0].metrics.get("evaluation_size") if self.results else None

    @property
    def has_overlap(self) -> bool:
        """Whether a test image has a source image in the training data of any seed."""
        return any(result.metrics.get("n_overlap") for result in self.results)

    @property
    def needs_reference(self) -> bool:
        """Whether the method receives the original image."""
        return bool(self.results and self.results[0].metrics.get("needs_reference"))

    @property
    def is_uncalibrated(self) -> bool:
        """Whether the verdicts of any seed come from thresholds that were not calibrated."""
        return not all(is_calibrated(result.metrics) for result in self.results)

    @property
    def budget(self) -> str | None:
        """The name of the training budget; None if forgeloc did not train the method."""
        return self.results[0].metrics["budget"] if self.results else None

    @property
    def budget_label(self) -> str:
        """The budget for display, or the reason that there is none."""
        if self.budget:
            return self.budget
        if not self.results:
            return "reported, not run"
        return "another tool" if self.results[0].metrics.get("external") else "untrained"

    @property
    def forged_count(self) -> int | None:
        """The number of forged images with a mask; None for a method that was not run."""
        if not self.results:
            return None
        result = self.results[0]
        return len(result.image_scores.names) or result.metrics.get("n_forged_with_mask", 0)

    def get_score(self, metric: str) -> Estimate:
        """Return the estimate of `metric`, which is undefined if the row has none."""
        return self.scores.get(metric, Estimate())

    def get_reported_score(self, metric: str) -> float | None:
        """Return the paper's value of `metric`, if it reports one for this row."""
        return self.reported.scores.get(metric) if self.reported else None


def estimate_metric(results: Sequence[Result], metric: str) -> Estimate:
    """Average `metric` over `results`, one per seed, and bootstrap it over host images."""
    ratios = [ratio for result in results if (ratio := result.image_scores.build_ratio(metric))]
    if ratios:
        values = [ratio.compute_value() for ratio in ratios]
        resampled_scores = resample_scores(ratios, results[0].image_scores.hosts)
    else:
        values = [result.metrics.get(metric) for result in results]
        resampled_scores = None
    seed_values = {
        result.seed_override: value
        for result, value in zip(results, values, strict=True)
        if value is not None
    }
    if not seed_values:
        return Estimate()
    interval = compute_confidence_interval(resampled_scores)
    return Estimate(fmean(seed_values.values()), interval, seed_values, resampled_scores)


def _build_row(
    group: SeedGroup, input_index: int, paper: PublishedTable, metrics: Sequence[str]
) -> TableRow:
    """Estimate the `metrics` of `group`, and look up the paper's."""
    result = group.results[0]
    row_key = paper.find_row_key([*result.overrides, result.model_override])
    all_metrics = dict.fromkeys((PRIMARY_METRIC, BASELINE_METRIC, *metrics))
    return TableRow(
        *group.cell_key,
        results=group.results,
        scores={metric: estimate_metric(group.results, metric) for metric in all_metrics},
        reported=paper.find_scores(paper.rows[row_key].scores, result) if row_key else None,
        input_index=input_index,
    )


def _set_differences(rows: Sequence[TableRow]) -> None:
    """Compare each row with the first one that has the same images and the same inputs."""
    first_rows: dict[object, TableRow] = {}
    for row in rows:
        key = (row.needs_reference, row.evaluation_size, row.results[0].image_scores.names)
        first_row = first_rows.setdefault(key, row)
        if first_row is row:
            continue
        baseline = first_row.scores[PRIMARY_METRIC]
        row.difference = row.scores[PRIMARY_METRIC].compute_difference(baseline)
        if row.difference.value is not None:
            row.baseline_name = first_row.name
        # With leaked test images, the interval is no evidence that one method is better.
        is_valid_test = not (row.has_overlap or first_row.has_overlap)
        row.is_significant = is_valid_test and row.difference.excludes_zero


def build_rows(
    results: Sequence[Result],
    paper: PublishedTable,
    metrics: Sequence[str],
    display_names: Mapping[str, str] | None = None,
) -> list[TableRow]:
    """Return the rows by test set and attack, each group followed by the paper's other methods.

    Test sets and methods are in the order of `results`; clean images precede the attacks.

    Raises:
        ForgelocError: A key of `display_names` matches no method or test set.
    """
    groups = group_results(results, paper, display_names or {})
    test_sets = list(dict.fromkeys(group.test_set for group in groups))

    def get_condition_key(row: TableRow) -> tuple[int, str, float]:
        attack = row.attack or {"kind": "", "level": 0}
        return test_sets.index(row.test_set), attack["kind"], attack["level"]

    measured_rows = [_build_row(group, index, paper, metrics) for index, group in enumerate(groups)]
    measured_rows.sort(key=get_condition_key)
    rows: list[TableRow] = []
    for _, members in itertools.groupby(measured_rows, get_condition_key):
        condition_rows = list(members)
        _set_differences(condition_rows)
        rows += condition_rows
        first = condition_rows[0]
        for name, scores in paper.other_methods.items():
            if reported := paper.find_scores(scores, first.results[0]):
                rows.append(TableRow(name, first.test_set, first.attack_label, reported=reported))
    return rows
