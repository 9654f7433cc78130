"""The scores that a paper reports in one of its tables, loaded from `conf/published/`."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from importlib.resources import files
from typing import Any, NamedTuple

import yaml

from forgeloc.tables.loader import CLEAN, Result

# By the paper's name for a dataset: one value per metric, or such a list per attack label.
ScoresByDataset = dict[str, Any]


class ReportedScores(NamedTuple):
    """A paper's scores by metric, and its name for the dataset that they were measured on."""

    dataset_name: str
    scores: dict[str, float | None]


@dataclass(frozen=True)
class PublishedRow:
    """A row of a paper's table. `scores` is empty for a row that forgeloc adds."""

    name: str
    scores: ScoresByDataset = field(default_factory=dict)


@dataclass(frozen=True)
class PublishedTable:
    """A paper's table. The defaults describe a sweep that belongs to no paper.

    Attributes:
        metrics: The metrics that the paper reports, in the order of its score lists.
        datasets: For each of the paper's datasets, the names of the matching test sets or, if
            `by_size`, the matching limits on the region size in percent.
        rows: The rows that forgeloc runs, by the override that selects each.
        other_methods: The scores of the methods that the paper compares with, by name.
        by_size: Whether the table scores only small regions.
    """

    title: str = "Results"
    metrics: list[str] = field(default_factory=lambda: ["f1_pooled", "image_auc"])
    datasets: dict[str, list[str | int]] = field(default_factory=dict)
    rows: dict[str, PublishedRow] = field(default_factory=dict)
    other_methods: dict[str, ScoresByDataset] = field(default_factory=dict)
    note: str | None = None
    by_size: bool = False

    def find_row_key(self, overrides: Iterable[str]) -> str | None:
        """Return the first of `overrides` that selects a row of the table, if any."""
        return next((override for override in overrides if override in self.rows), None)

    def find_scores(self, scores: ScoresByDataset, result: Result) -> ReportedScores | None:
        """Return the entry of `scores` for the test set and attack of `result`, if any.

        For a test set that the paper did not use, this is the entry of its first dataset.
        """
        dataset_key = result.max_region_percent or result.test_set
        candidates = [name for name, keys in self.datasets.items() if dataset_key in keys] or scores
        dataset_name = next((name for name in candidates if name in scores), None)
        if dataset_name is None:
            return None
        entry = scores[dataset_name]
        values_by_attack = entry if isinstance(entry, dict) else {CLEAN: entry}
        values = values_by_attack.get(result.attack_label)
        if values is None:
            return None
        return ReportedScores(dataset_name, dict(zip(self.metrics, values, strict=True)))

    def drop_scores(self) -> "PublishedTable":
        """Return a copy that has the row names but none of the paper's scores."""
        rows = {key: PublishedRow(row.name) for key, row in self.rows.items()}
        return replace(self, rows=rows, other_methods={})


def _parse_table(content: dict[str, Any]) -> PublishedTable:
    """Build a table from the content of its YAML file."""
    return PublishedTable(
        title=content["title"],
        metrics=content["metrics"],
        datasets=content["data"],
        rows={
            key: PublishedRow(row["name"], row.get("figures", {}))
            for key, row in content["rows"].items()
        },
        other_methods=content.get("rivals", {}),
        note=content.get("note"),
        by_size=content.get("by_size", False),
    )


def load_published_table(experiment: str | None) -> PublishedTable:
    """Load `conf/published/<experiment>.yaml`, or return the default table if there is none."""
    for path in (files("forgeloc.conf") / "published").iterdir():
        if path.name == f"{experiment}.yaml":
            return _parse_table(yaml.safe_load(path.read_text("utf-8")))
    return PublishedTable()
