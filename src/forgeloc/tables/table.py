"""The content of a table: formatted cells, notes, and unrounded records for CSV."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from forgeloc.metrics.aggregation import VERDICT_RATES
from forgeloc.metrics.bootstrap import RESAMPLE_COUNT
from forgeloc.tables.loader import CLEAN, ResultCollection
from forgeloc.tables.published import PublishedTable
from forgeloc.tables.rows import BASELINE_METRIC, PRIMARY_METRIC, Estimate, TableRow

_PER_IMAGE_MEAN = "per forged image, then the mean"
_POOLED = "from pixel counts summed over the forged images"
METRIC_DEFINITIONS = {
    "f1": f"F1 of the forged class with the map thresholded above 127, {_PER_IMAGE_MEAN}",
    "f1_macro": f"the mean of both classes' F1, {_PER_IMAGE_MEAN}",
    "auc": f"pixel ROC AUC, {_PER_IMAGE_MEAN}",
    "mse": f"the map's squared error, {_PER_IMAGE_MEAN}",
    **dict.fromkeys(("iou", "precision", "recall", "accuracy"), f"over pixels, {_PER_IMAGE_MEAN}"),
    **dict.fromkeys(("f1_pooled", "precision_pooled", "recall_pooled"), _POOLED),
    "image_auc": "ROC AUC of the image score, forged against authentic images",
    **{
        name: f"the fraction of {label} images classified as {verdict}"
        for name, (label, verdict) in VERDICT_RATES.items()
    },
    "parameters_m": "millions of parameters",
    "gmacs": "billions of multiply-accumulates in convolutions and matrix products, per image",
    "fps": "images per second in eager PyTorch, fp32, batch size 1, on the device under Data",
    "training_minutes": "wall-clock time of training and validation",
}
EMPTY_CELL = "–"
OVERLAP_MARK = "†"
_SEEDS_COLUMN = "Seeds"
CONDITION_COLUMNS = ("Data", "Attack")
_DIFFERENCE_COLUMN = "f1 difference"
_COLUMN_NOTES = {
    PRIMARY_METRIC: (
        f"n counts forged images. [a, b] is a 95% interval from {RESAMPLE_COUNT:,} resamples of "
        "the host images; it does not include the variance between seeds."
    ),
    _SEEDS_COLUMN: "Scores are means over seeds, and ± is their standard deviation.",
}


class TableSection(NamedTuple):
    """A grid of formatted cells under a header.

    Attributes:
        caption: May be empty.
        bold_cells: The row and column index of each bold cell.
        column_groups: If not empty, a second title above each one of `header`.
    """

    caption: str
    header: list[str]
    rows: list[list[str]]
    bold_cells: frozenset[tuple[int, int]] = frozenset()
    column_groups: tuple[str, ...] = ()


@dataclass(frozen=True)
class Table:
    """A table as plain text, independent of the output format."""

    title: str
    sections: list[TableSection]
    notes: list[str]


def format_number(value: float | None, *, signed: bool = False) -> str:
    """Format with three decimals, or two from 10 up."""
    if value is None:
        return EMPTY_CELL
    sign = "+" if signed else ""
    decimals = 3 if abs(value) < 10 else 2
    return f"{value:{sign}.{decimals}f}"


def format_estimate(score: Estimate, *, with_interval: bool, signed: bool = False) -> str:
    """Format as `value ± std [low, high]`, omitting what is undefined."""
    text = format_number(score.value, signed=signed)
    if score.seed_std is not None:
        text += f" ± {score.seed_std:.3f}"
    if with_interval and score.interval:
        low, high = (format_number(bound, signed=signed) for bound in score.interval)
        text += f" [{low}, {high}]"
    return text


def _format_difference(row: TableRow, *, with_baseline: bool) -> str:
    """Format the paired difference of `row`, with an asterisk if it is significant."""
    text = format_estimate(row.difference, with_interval=True, signed=True)
    if with_baseline and row.baseline_name:
        text += f" against {row.baseline_name}"
    return f"{text} *" if row.is_significant else text


def _list_baseline_names(rows: Sequence[TableRow]) -> list[str]:
    """Return the distinct names of the rows that `rows` are compared with."""
    return list(dict.fromkeys(row.baseline_name for row in rows if row.baseline_name))


def _get_difference_note(baseline_names: Sequence[str]) -> str | None:
    """Name the baseline of the paired differences, unless each cell names its own."""
    if not baseline_names:
        return None
    baseline = baseline_names[0] if len(baseline_names) == 1 else "the named row"
    return (
        f"Differences are paired, against {baseline}, the first row with the same images and "
        "attack; * indicates an interval that excludes 0."
    )


def _format_test_set(row: TableRow) -> str:
    """Format the test set's name with its split, unless that is `test`, and its size."""
    if not row.results:
        return EMPTY_CELL
    split = row.results[0].metrics.get("part")
    details = []
    if split not in (None, "test"):
        details.append(str(split))
    if split or row.forged_count:
        details.append(f"n = {row.forged_count}")
    return f"{row.test_set} ({', '.join(details)})" if details else row.test_set


def _format_cells(row: TableRow, metrics: Sequence[str], *, with_baseline: bool) -> dict[str, str]:
    """Format every cell of `row`, by column title."""
    cells = {
        "Row": f"{row.name} {OVERLAP_MARK}" if row.has_overlap else row.name,
        "Data": _format_test_set(row),
        "Attack": row.attack_label,
        "Budget": row.budget_label,
        _SEEDS_COLUMN: str(len(row.results)) if len(row.results) > 1 else EMPTY_CELL,
        PRIMARY_METRIC: format_estimate(row.get_score(PRIMARY_METRIC), with_interval=True),
        "All-forged f1": format_estimate(row.get_score(BASELINE_METRIC), with_interval=False),
        _DIFFERENCE_COLUMN: _format_difference(row, with_baseline=with_baseline),
    }
    for metric in metrics:
        text = format_estimate(row.get_score(metric), with_interval=metric == metrics[0])
        if metric in VERDICT_RATES and row.is_uncalibrated and text != EMPTY_CELL:
            text += " (uncalibrated)"
        cells.setdefault(metric, text)
        cells[f"Paper's {metric}"] = format_number(row.get_reported_score(metric))
    cells["Paper's data"] = row.reported.dataset_name if row.reported else EMPTY_CELL
    return cells


def _build_section(
    caption: str, rows: Sequence[TableRow], metrics: Sequence[str], *, with_baseline: bool
) -> TableSection:
    """Format `rows`, omitting the columns that carry no information."""
    formatted_rows = [_format_cells(row, metrics, with_baseline=with_baseline) for row in rows]
    header = [
        title
        for title in formatted_rows[0]
        if any(cells[title] not in (EMPTY_CELL, CLEAN) for cells in formatted_rows)
    ]
    grid = [[cells[title] for title in header] for cells in formatted_rows]
    return TableSection(caption, header, grid)


def _get_reproduction_note(rows: Sequence[TableRow], paper: PublishedTable) -> str | None:
    """State to what extent the scores reproduce `paper`, or without one any reduced budget."""
    reduced_budgets = sorted({row.budget for row in rows if row.budget} - {"paper"})
    if reduced_budgets:
        names = " and ".join(reduced_budgets)
        if not paper.rows:
            return f"Trained with a reduced budget: {names}."
        return f"Not a reproduction: budget {names} is smaller than the paper's."
    if not any(row.results and row.reported for row in rows):
        return None
    return (
        "A reproduction only as far as the command above leaves the paper's recipe and data "
        "unchanged; the splits are forgeloc's and have no source image in common."
    )


def _get_overlap_note(rows: Sequence[TableRow]) -> str | None:
    """Name the rows whose test set overlaps their training data."""
    descriptions = dict.fromkeys(f"{row.name} on {row.test_set}" for row in rows if row.has_overlap)
    if not descriptions:
        return None
    return (
        f"{OVERLAP_MARK} Some test images have a source image in the training data: "
        f"{'; '.join(descriptions)}. A difference that involves such a row is not marked as "
        "significant; metrics.json gives the scores without those images."
    )


def get_evaluation_size_note(rows: Sequence[TableRow]) -> str | None:
    """State the sizes at which maps were scored, unless each had the size of its image."""
    names_by_size = defaultdict(list)
    for row in rows:
        if row.results:
            size = row.evaluation_size
            names_by_size[f"{size}×{size}" if size else "each image's size"].append(row.name)
    if len(names_by_size) > 1:
        return f"Maps were scored at different sizes: {describe_groups(names_by_size)}."
    if not any(row.evaluation_size for row in rows):
        return None
    return f"Maps and masks were scored at {next(iter(names_by_size))}."


def describe_groups(names_by_value: Mapping[Any, Sequence[str]]) -> str:
    """Format as `VALUE (NAME; NAME), VALUE (NAME)`."""
    return ", ".join(
        f"{value} ({'; '.join(dict.fromkeys(names))})" for value, names in names_by_value.items()
    )


def split_by_reference(rows: Sequence[TableRow]) -> list[tuple[str, list[TableRow]]]:
    """Return the caption and the rows of each section.

    Methods that receive the original image solve an easier task and get a separate section.
    """
    reference_rows = [row for row in rows if row.needs_reference]
    single_image_rows = [row for row in rows if not row.needs_reference]
    sections = [
        ("With the original image", reference_rows),
        ("Without the original image" if reference_rows else "", single_image_rows),
    ]
    return [(caption, section_rows) for caption, section_rows in sections if section_rows]


def build_table(
    rows: Sequence[TableRow],
    paper: PublishedTable,
    metrics: Sequence[str],
    collection: ResultCollection,
) -> Table:
    """Format `rows` with a column for each of `metrics`, and write the notes."""
    baseline_names = _list_baseline_names(rows)
    sections = [
        _build_section(caption, section_rows, metrics, with_baseline=len(baseline_names) > 1)
        for caption, section_rows in split_by_reference(rows)
    ]
    columns = {title for section in sections for title in section.header}
    notes = [
        *(f"Sweep: {command}" for command in collection.commands),
        _get_reproduction_note(rows, paper),
        paper.note,
        *(f"{name}: {text}." for name, text in METRIC_DEFINITIONS.items() if name in columns),
        *(note for title, note in _COLUMN_NOTES.items() if title in columns),
        _get_difference_note(baseline_names),
        get_evaluation_size_note(rows),
        _get_overlap_note(rows),
        *(f"Missing: {description}." for description in collection.missing_rows),
    ]
    return Table(paper.title, sections, [note for note in notes if note])


def _flatten_estimate(name: str, score: Estimate) -> dict[str, float | None]:
    """Return the CSV columns for the value and interval of `score`."""
    low, high = score.interval or (None, None)
    return {name: score.value, f"{name}_low": low, f"{name}_high": high}


def build_csv_record(row: TableRow, metrics: Sequence[str]) -> dict[str, Any]:
    """Return the unrounded values of `row`, by column of `table.csv`."""
    record: dict[str, Any] = {
        "row": row.name,
        "test_set": row.test_set if row.results else None,
        "attack": row.attack_label,
        "budget": row.budget_label,
        "needs_reference": row.needs_reference,
        "seeds": len(row.results),
        "n_forged": row.forged_count,
    }
    for metric in (PRIMARY_METRIC, *metrics):
        record |= _flatten_estimate(metric, row.get_score(metric))
        record[f"{metric}_spread"] = row.get_score(metric).seed_std
    if VERDICT_RATES.keys() & metrics:
        record["calibrated"] = not row.is_uncalibrated if row.results else None
    record |= _flatten_estimate("f1_difference", row.difference)
    record[BASELINE_METRIC] = row.get_score(BASELINE_METRIC).value
    record["paper_data"] = row.reported.dataset_name if row.reported else None
    return record | {f"paper_{metric}": row.get_reported_score(metric) for metric in metrics}
