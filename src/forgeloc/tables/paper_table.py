"""The table for a paper: a row per method, a column per test set, and the mean of the columns."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from forgeloc.metrics.aggregation import VERDICT_RATES
from forgeloc.tables.loader import CLEAN
from forgeloc.tables.rows import Estimate, TableRow
from forgeloc.tables.table import (
    METRIC_DEFINITIONS,
    OVERLAP_MARK,
    Table,
    TableSection,
    describe_groups,
    format_estimate,
    format_number,
    get_evaluation_size_note,
    split_by_reference,
)

# Display names that differ from the capitalized key.
_METRIC_TITLES = {
    "f1": "F1",
    "f1_macro": "Macro F1",
    "f1_pooled": "Pooled F1",
    "auc": "AUC",
    "image_auc": "Image AUC",
    "iou": "IoU",
    "mse": "MSE",
    "parameters_m": "Parameters (M)",
    "gmacs": "GMACs",
    "fps": "FPS",
}
_LOWER_IS_BETTER = {
    "mse",
    "miss_rate",
    "false_alarm_rate",
    "forged_inconclusive_rate",
    "authentic_inconclusive_rate",
    "parameters_m",
    "gmacs",
    "training_minutes",
}
_UNCALIBRATED_MARK = "‡"
_MARK_NOTES = {
    OVERLAP_MARK: "Some test images have a source image in the training data; never in bold.",
    _UNCALIBRATED_MARK: "Uncalibrated: the verdict threshold was not fitted to this method.",
}


@dataclass(frozen=True)
class _Cell:
    """A score, and the footnote marks that exclude it from the ranking."""

    score: Estimate = field(default_factory=Estimate)
    marks: str = ""


def _get_metric_title(metric: str) -> str:
    """Return the display name of `metric`."""
    return _METRIC_TITLES.get(metric, metric.replace("_", " ").capitalize())


def _get_column_title(row: TableRow) -> str:
    """Return the test set of `row`, with its attack if it has one."""
    return row.test_set if row.attack_label == CLEAN else f"{row.test_set}, {row.attack_label}"


def _build_cell(row: TableRow | None, metric: str) -> _Cell:
    """Return the cell of `metric` in `row`; it is empty if either is missing."""
    if row is None or row.get_score(metric).value is None:
        return _Cell()
    marks = OVERLAP_MARK if row.has_overlap else ""
    if metric in VERDICT_RATES and row.is_uncalibrated:
        marks += _UNCALIBRATED_MARK
    return _Cell(row.get_score(metric), marks)


def _build_mean_cell(cells: Sequence[_Cell]) -> _Cell:
    """Average `cells` with equal weights. The deviation is that of each seed's mean."""
    values = [cell.score.value for cell in cells if cell.score.value is not None]
    if len(values) < len(cells):
        return _Cell()
    seed_values = [cell.score.seed_values for cell in cells]
    means_by_seed = {}
    if all(scores.keys() == seed_values[0].keys() for scores in seed_values):
        means_by_seed = {
            seed: fmean(scores[seed] for scores in seed_values) for seed in seed_values[0]
        }
    marks = "".join(mark for mark in _MARK_NOTES if any(mark in cell.marks for cell in cells))
    return _Cell(Estimate(fmean(values), seed_values=means_by_seed), marks)


def _find_best_indices(cells: Sequence[_Cell], metric: str) -> list[int]:
    """Return the indices of the unmarked cells that display the best value, if several compete."""
    displayed_values = {
        index: float(format_number(cell.score.value))
        for index, cell in enumerate(cells)
        if cell.score.value is not None and not cell.marks
    }
    if len(displayed_values) < 2:
        return []
    best_value = (min if metric in _LOWER_IS_BETTER else max)(displayed_values.values())
    return [index for index, value in displayed_values.items() if value == best_value]


def _build_section(
    caption: str, rows: Sequence[TableRow], titles: Sequence[str], metrics: Sequence[str]
) -> TableSection:
    """Pivot `rows` to one line per method, with the `metrics` under each of `titles`."""
    methods: dict[str, dict[str, TableRow]] = defaultdict(dict)
    for row in sorted(rows, key=lambda row: row.input_index):
        methods[row.name][_get_column_title(row)] = row
    columns = [
        (title, metric, [_build_cell(method.get(title), metric) for method in methods.values()])
        for title in titles
        for metric in metrics
    ]
    for metric in metrics if len(titles) > 1 else ():
        metric_columns = [cells for _, name, cells in columns if name == metric]
        means = [_build_mean_cell(cells) for cells in zip(*metric_columns, strict=True)]
        columns.append(("Mean", metric, means))
    grid = [[name] for name in methods]
    bold_cells = set()
    for column_index, (_, metric, cells) in enumerate(columns, 1):
        for line, cell in zip(grid, cells, strict=True):
            line.append(format_estimate(cell.score, with_interval=False) + cell.marks)
        bold_cells |= {(index, column_index) for index in _find_best_indices(cells, metric)}
    column_titles = [title for title, _, _ in columns]
    if len(metrics) == 1:
        return TableSection(caption, ["Method", *column_titles], grid, frozenset(bold_cells))
    header = ["Method", *(_get_metric_title(metric) for _, metric, _ in columns)]
    return TableSection(caption, header, grid, frozenset(bold_cells), ("", *column_titles))


def _get_seed_note(rows: Sequence[TableRow]) -> str | None:
    """State the number of seeds behind the deviations."""
    counts = sorted({len(row.results) for row in rows} - {1})
    if not counts:
        return None
    return f"Mean ± standard deviation over {' or '.join(map(str, counts))} seeds."


def _get_budget_note(rows: Sequence[TableRow]) -> str | None:
    """Name the training budgets, and their methods if there are several budgets."""
    names_by_budget: dict[object, list[str]] = defaultdict(list)
    for row in rows:
        if row.budget:
            names_by_budget[row.budget].append(row.name)
    if len(names_by_budget) > 1:
        return f"Training budgets: {describe_groups(names_by_budget)}."
    return next((f"Training budget: {budget}." for budget in names_by_budget), None)


def _get_image_count_note(rows: Sequence[TableRow], title: str) -> str | None:
    """State the image counts of the column `title` if its methods have different ones."""
    names_by_count: dict[object, list[str]] = defaultdict(list)
    for row in rows:
        if _get_column_title(row) == title:
            names_by_count[row.forged_count].append(row.name)
    if len(names_by_count) < 2:
        return None
    return f"The numbers of forged images differ on {title}: {describe_groups(names_by_count)}."


def build_paper_table(
    rows: Sequence[TableRow],
    metrics: Sequence[str],
    caption: str | None,
    missing_rows: Sequence[str],
) -> Table | None:
    """Pivot the measured rows: the clean ones or, if there are none, the attacked ones.

    Args:
        rows: The rows of the long table.
        metrics: The metrics under each test set.
        caption: None describes the metrics.
        missing_rows: The descriptions of the sweep rows that have no result.

    Returns:
        None if no row has a value of any of `metrics`.
    """
    rows = [row for row in rows if row.results]
    rows = [row for row in rows if row.attack_label == CLEAN] or rows
    metrics = [
        name for name in metrics if any(row.get_score(name).value is not None for row in rows)
    ]
    if not metrics:
        return None
    titles = list(dict.fromkeys(map(_get_column_title, rows)))
    sections = [
        _build_section(section_caption, section_rows, titles, metrics)
        for section_caption, section_rows in split_by_reference(rows)
    ]
    scores = "".join(cell for section in sections for line in section.rows for cell in line[1:])
    notes = [
        *(f"{_get_metric_title(metric)}: {METRIC_DEFINITIONS[metric]}." for metric in metrics),
        _get_seed_note(rows),
        "The best value of a column is in bold." if any(s.bold_cells for s in sections) else None,
        *(f"{mark} {note}" for mark, note in _MARK_NOTES.items() if mark in scores),
        *(_get_image_count_note(rows, title) for title in titles),
        get_evaluation_size_note(rows),
        _get_budget_note(rows),
        *(f"Missing: {description}." for description in missing_rows),
    ]
    default_caption = f"{', '.join(map(_get_metric_title, metrics))} by method and test set."
    return Table(caption or default_caption, sections, [note for note in notes if note])
