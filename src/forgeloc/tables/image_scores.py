"""Reading `per_image.csv`, also after a spreadsheet has sorted, extended or reformatted it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from forgeloc.data.sample import FORGED_KINDS
from forgeloc.errors import FileError
from forgeloc.files import read_table
from forgeloc.metrics.aggregation import PER_IMAGE_METRICS, POOLED_METRICS, Metrics
from forgeloc.metrics.bootstrap import Ratio

_COUNT_COLUMNS = ("tp", "fp", "fn", "tn")
_NUMERIC_COLUMNS = (*PER_IMAGE_METRICS, *_COUNT_COLUMNS)
# A spreadsheet saves the digits that it displays, which may be as few as two.
_ROUNDING_TOLERANCE = 0.005
_REMEDY = "restore the file, or delete it for a table without intervals"


@dataclass(frozen=True)
class ImageScores:
    """The scores of the forged images that have a mask.

    Attributes:
        names: The name of each image.
        hosts: The host of each image, or its name if the host is unknown.
        columns: One value per image for each metric and pixel count; NaN where undefined.
    """

    names: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    columns: dict[str, np.ndarray] = field(
        default_factory=lambda: dict.fromkeys(_NUMERIC_COLUMNS, np.empty(0))
    )

    @classmethod
    def concatenate_scores(cls, scores_by_prefix: Sequence[tuple[str, "ImageScores"]]) -> Self:
        """Pool several test sets, prefixing the image names of each."""
        parts = [scores for _, scores in scores_by_prefix]
        return cls(
            tuple(f"{prefix}/{name}" for prefix, part in scores_by_prefix for name in part.names),
            tuple(host for part in parts for host in part.hosts),
            {key: np.hstack([part.columns[key] for part in parts]) for key in _NUMERIC_COLUMNS},
        )

    def select_small_regions(self, max_percent: int) -> Self:
        """Return the images whose forged region is under `max_percent` of their area."""
        tp, fp, fn, tn = (self.columns[key] for key in _COUNT_COLUMNS)
        indices = np.flatnonzero((tp + fn) / (tp + fp + fn + tn) < max_percent / 100)
        return type(self)(
            tuple(self.names[index] for index in indices),
            tuple(self.hosts[index] for index in indices),
            {key: values[indices] for key, values in self.columns.items()},
        )

    def build_ratio(self, metric: str) -> Ratio | None:
        """Express `metric` by per-image terms; None if the columns do not determine it."""
        if not self.names:
            return None
        if metric in POOLED_METRICS:
            return Ratio(*POOLED_METRICS[metric](*(self.columns[k] for k in ("tp", "fp", "fn"))))
        if metric in PER_IMAGE_METRICS:
            values = self.columns[metric]
            return Ratio(np.nan_to_num(values), np.isfinite(values).astype(float))
        return None


def _parse_column(
    path: Path, rows: Sequence[tuple[int, Mapping[str, str]]], column: str
) -> np.ndarray:
    """Parse the numbers of `column`, with a decimal point or comma. An empty cell is NaN."""
    values = []
    for line_number, row in rows:
        cell = row[column]
        try:
            values.append(float(cell.replace(",", ".")) if cell else math.nan)
        except ValueError as error:
            cause = f"{column} in line {line_number} must be a number, got {cell!r}; {_REMEDY}"
            raise FileError(path, cause) from error
    return np.array(values)


def _verify_scores(path: Path, scores: ImageScores, metrics: Metrics) -> None:
    """Raise `FileError` if `scores` contradict the `metrics` that were aggregated from them."""
    actual_values: dict[str, float | None] = {"n_forged_with_mask": len(scores.names)}
    for metric in ("f1", "f1_pooled"):
        ratio = scores.build_ratio(metric)
        actual_values[metric] = ratio.compute_value() if ratio else None
    for key, actual in actual_values.items():
        expected = metrics.get(key)
        if expected is not None and not abs((actual or 0) - expected) <= _ROUNDING_TOLERANCE:
            cause = f"its rows give {key} {actual}, but metrics.json has {expected}; {_REMEDY}"
            raise FileError(path, cause)


def read_image_scores(path: Path, metrics: Metrics) -> ImageScores:
    """Read the images of `per_image.csv` that have pixel counts, sorted by name.

    A row whose `kind` is not a kind of forgery, such as a spreadsheet's total, is skipped.

    Args:
        path: The file. If it does not exist, the result is empty.
        metrics: The content of the `metrics.json` beside it.

    Raises:
        FileError: A column is missing, a cell is not a number, or the rows contradict `metrics`.
    """
    if not path.exists():
        return ImageScores()
    rows = [
        (line_number, row)
        for line_number, row in read_table(path, ["image", "kind", "host", *_NUMERIC_COLUMNS])
        if row["tp"] and row["kind"] in FORGED_KINDS
    ]
    rows.sort(key=lambda numbered_row: numbered_row[1]["image"])
    scores = ImageScores(
        tuple(row["image"] for _, row in rows),
        tuple(row["host"] or row["image"] for _, row in rows),
        {column: _parse_column(path, rows, column) for column in _NUMERIC_COLUMNS},
    )
    _verify_scores(path, scores, metrics)
    return scores
