"""Robustness curves and grids of example predictions, each written as PDF and PNG."""

import itertools
import logging
import math
import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from forgeloc.errors import ForgelocError
from forgeloc.files import sanitize_directory_name
from forgeloc.imaging.attacks import ATTACK_KINDS
from forgeloc.imaging.io import read_image
from forgeloc.tables.loader import CLEAN
from forgeloc.tables.rows import PRIMARY_METRIC, TableRow
from forgeloc.tables.table import OVERLAP_MARK

MAX_EXAMPLE_COUNT = 6
MAX_EXAMPLE_METHOD_COUNT = 10
_DPI = 200
_STYLE = {"font.size": 8, "pdf.fonttype": 42, "text.parse_math": False}
# Eleven markers and ten colours give 110 distinct combinations.
_MARKERS = "osD^vP*X<>h"
_ACRONYMS = {"jpeg": "JPEG", "webp": "WebP"}
_MAX_PANEL_COLUMN_COUNT = 3
_MAX_TICK_CHARACTER_COUNT = 24
# Beyond this number of curves, their intervals would hide each other.
_MAX_SHADED_CURVE_COUNT = 6
_BAND_LABEL = "Shaded: 95% bootstrap interval over host images"
# The fraction of the F1 axis below 0, so that its spine does not hide a curve at 0.
_AXIS_MARGIN = 0.05
_MIN_AXIS_LIMIT = 0.1
_MAX_LEGEND_COLUMN_COUNT = 4
_LEGEND_LINE_LENGTH = 48
_EXAMPLE_PANEL_WIDTH_INCHES = 1.3
_EXAMPLE_TITLE_FONT_SIZE = 7
_EXAMPLE_TITLE_LINE_LENGTH = 20
_POINTS_PER_INCH = 72


def _plot_attack_kind(
    axes: Axes, kind: str, rows: Sequence[TableRow], row_names: Sequence[str]
) -> None:
    """Plot one curve per row name over the levels of `kind`, from clean to strongest."""
    if kind not in ATTACK_KINDS:
        raise ForgelocError(f"cannot plot the unknown attack {kind!r}; pass --no-figures")
    attack_kind = ATTACK_KINDS[kind]
    levels = {
        row.attack_label: row.attack["level"]
        for row in rows
        if row.attack and row.attack["kind"] == kind
    }
    labels = sorted(levels, key=lambda label: levels[label], reverse=attack_kind.lower_is_stronger)
    positions = {label: index for index, label in enumerate([CLEAN, *labels])}
    for index, name in enumerate(row_names):
        points = []
        for row in rows:
            score = row.scores[PRIMARY_METRIC]
            if row.name == name and row.attack_label in positions and score.value is not None:
                interval = score.interval or (score.value, score.value)
                points.append((positions[row.attack_label], score.value, *interval))
        x, y, low, high = np.array(sorted(points), float).reshape(-1, 4).T
        colour = f"C{index}"
        marker = _MARKERS[index % len(_MARKERS)]
        axes.plot(x, y, color=colour, marker=marker, markersize=3.5, linewidth=1.2)
        if len(row_names) <= _MAX_SHADED_CURVE_COUNT:
            axes.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.set_xticks(range(len(positions)), [CLEAN, *(f"{levels[label]:g}" for label in labels)])
    if sum(len(label.get_text()) for label in axes.get_xticklabels()) > _MAX_TICK_CHARACTER_COUNT:
        axes.tick_params("x", labelrotation=45)
    title = " ".join(_ACRONYMS.get(word, word) for word in kind.split("_"))
    axes.set(title=title[0].upper() + title[1:], xlabel=attack_kind.axis_label)
    axes.grid(alpha=0.3)


def _get_legend_label(rows: Sequence[TableRow]) -> str:
    """Return the name of one method's `rows`, with a reduced budget and any overlap."""
    label, budget = rows[0].name, rows[0].budget
    if budget not in (None, "paper"):
        label += f" ({budget} budget)"
    return f"{label} {OVERLAP_MARK}" if any(row.has_overlap for row in rows) else label


def _add_legend(
    figure: Figure, lines: Sequence[Line2D], labels: Sequence[str], title: str | None
) -> None:
    """Add a legend with as many columns as fit the width, and enlarge `figure` by its height."""
    labels = [textwrap.fill(label, _LEGEND_LINE_LENGTH) for label in labels]
    for column_count in range(_MAX_LEGEND_COLUMN_COUNT, 0, -1):
        legend = figure.legend(
            lines,
            labels,
            loc="outside lower center",
            ncols=column_count,
            frameon=False,
            title=title,
        )
        width, height = np.divide(legend.get_window_extent().size, figure.dpi)
        if width <= figure.get_figwidth() or column_count == 1:
            break
        legend.remove()
    figure.set_size_inches(max(width, figure.get_figwidth()), figure.get_figheight() + height)


def plot_robustness(rows: Sequence[TableRow]) -> Figure | None:
    """Plot f1 against attack strength, one panel per kind; None if no row has an attack."""
    kinds = list(dict.fromkeys(row.attack["kind"] for row in rows if row.attack))
    if not kinds:
        return None
    rows = sorted(rows, key=lambda row: row.input_index)
    names = list(dict.fromkeys(row.name for row in rows))
    row_count = math.ceil(len(kinds) / _MAX_PANEL_COLUMN_COUNT)
    column_count = math.ceil(len(kinds) / row_count)
    figure = Figure((max(3.5, 2.4 * column_count), 2.3 * row_count), layout="constrained")
    grid = figure.subplots(row_count, column_count, sharey=True, squeeze=False)
    for axes, kind in zip(grid.flat, kinds, strict=False):
        _plot_attack_kind(axes, kind, rows, names)
    for axes in grid.flat[len(kinds) :]:
        axes.remove()
    for axes in grid[:, 0]:
        axes.set_ylabel(textwrap.fill(f"F1 on {rows[0].test_set}", 30))
    top = min(1.02, max(_MIN_AXIS_LIMIT, grid[0, 0].get_ylim()[1]))
    grid[0, 0].set_ylim(-_AXIS_MARGIN * top, top)
    labels = [_get_legend_label([row for row in rows if row.name == name]) for name in names]
    has_intervals = any(row.scores[PRIMARY_METRIC].interval for row in rows)
    is_shaded = has_intervals and len(names) <= _MAX_SHADED_CURVE_COUNT
    _add_legend(figure, grid[0, 0].lines, labels, _BAND_LABEL if is_shaded else None)
    return figure


def _wrap_title(title: str) -> str:
    """Wrap `title` to an example's width, preferably at a space or within an override's key."""
    lines = [""]
    for token in re.split(r"(?<=[ =_])|(?<=\.)(?!\d)", title):
        if len(lines[-1] + token.rstrip()) > _EXAMPLE_TITLE_LINE_LENGTH or lines[-1].endswith(", "):
            lines.append("")
        lines[-1] += token
    return "\n".join(textwrap.fill(line, _EXAMPLE_TITLE_LINE_LENGTH) for line in lines if line)


def plot_examples(rows: Sequence[TableRow]) -> Figure | None:
    """Plot image, ground truth and the first rows' maps, for the examples that all have saved."""
    saved_examples = (
        (row.name, {path.name: path for path in paths})
        for row in rows
        if not row.attack and (paths := row.results[0].list_examples())
    )
    examples_by_row = dict(itertools.islice(saved_examples, MAX_EXAMPLE_METHOD_COUNT))
    if not examples_by_row:
        return None
    file_names = sorted(set.intersection(*map(set, examples_by_row.values())))
    if not file_names:
        return None
    panel_rows = []
    for file_name in file_names[:: math.ceil(len(file_names) / MAX_EXAMPLE_COUNT)]:
        # Each file holds the image, the ground truth and the map, concatenated horizontally.
        examples = [
            np.hsplit(read_image(paths[file_name]), 3) for paths in examples_by_row.values()
        ]
        image, ground_truth, _ = examples[0]
        panel_rows.append([image, ground_truth, *(forgery_map for _, _, forgery_map in examples)])
    titles = [_wrap_title(title) for title in ("Image", "Ground truth", *examples_by_row)]
    return _draw_panel_grid(panel_rows, titles)


def _draw_panel_grid(panel_rows: Sequence[Sequence[np.ndarray]], titles: Sequence[str]) -> Figure:
    """Draw rows of images at one width under `titles`."""
    aspect_ratios = [panels[0].shape[0] / panels[0].shape[1] for panels in panel_rows]
    line_count = max(title.count("\n") + 1 for title in titles)
    title_height = (line_count + 1) * 1.2 * _EXAMPLE_TITLE_FONT_SIZE / _POINTS_PER_INCH
    grid_height = _EXAMPLE_PANEL_WIDTH_INCHES * sum(aspect_ratios)
    figure = Figure((_EXAMPLE_PANEL_WIDTH_INCHES * len(titles), grid_height + title_height))
    margins = {"left": 0.005, "right": 0.995, "bottom": 0.005, "wspace": 0.03, "hspace": 0.03}
    grid = figure.subplots(
        len(panel_rows),
        len(titles),
        squeeze=False,
        height_ratios=aspect_ratios,
        gridspec_kw=margins | {"top": grid_height / figure.get_figheight()},
    )
    for axes, panel in zip(grid.flat, itertools.chain(*panel_rows), strict=True):
        axes.imshow(panel)
        axes.set_axis_off()
    for axes, title in zip(grid[0], titles, strict=True):
        axes.set_title(title, fontsize=_EXAMPLE_TITLE_FONT_SIZE, pad=3)
    return figure


@contextmanager
def _use_figure_style() -> Iterator[None]:
    """Apply the Matplotlib style, and suppress the log of embedding fonts in a PDF."""
    font_logger = logging.getLogger("fontTools")
    previous_level = font_logger.level
    font_logger.setLevel(logging.WARNING)
    try:
        with matplotlib.rc_context(_STYLE):  # type: ignore[arg-type]
            yield
    finally:
        font_logger.setLevel(previous_level)


def write_figures(rows: Sequence[TableRow], output_directory: Path) -> list[Path]:
    """Write `robustness_SET.*` and `examples_SET.*` per test set, and return the PDF paths."""
    groups = defaultdict(list)
    for row in rows:
        if row.results:
            suffix = "_with_original" if row.needs_reference else ""
            groups[sanitize_directory_name(row.test_set) + suffix].append(row)
    pdf_paths = []
    with _use_figure_style():
        for group_name, group in groups.items():
            figures = {"robustness": plot_robustness(group), "examples": plot_examples(group)}
            for prefix, figure in figures.items():
                if figure:
                    pdf_path = output_directory / f"{prefix}_{group_name}.pdf"
                    figure.savefig(pdf_path.with_suffix(".png"), dpi=_DPI)
                    figure.savefig(pdf_path, dpi=_DPI)
                    pdf_paths.append(pdf_path)
    return pdf_paths
