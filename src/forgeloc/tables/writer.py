"""Writing the tables and figures of a set of results."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from forgeloc.errors import ForgelocError
from forgeloc.files import write_file, write_table
from forgeloc.tables.loader import Result, load_results, split_by_region_size
from forgeloc.tables.markup import format_latex, format_markdown
from forgeloc.tables.pagination import paginate_table
from forgeloc.tables.paper_table import build_paper_table
from forgeloc.tables.published import PublishedTable, load_published_table
from forgeloc.tables.rows import PRIMARY_METRIC, build_rows
from forgeloc.tables.table import METRIC_DEFINITIONS, build_csv_record, build_table


def _find_published_table(results: Sequence[Result]) -> PublishedTable:
    """Load the paper's table if `results` belong to exactly one experiment."""
    experiments = {result.experiment for result in results} - {None}
    return load_published_table(experiments.pop() if len(experiments) == 1 else None)


def write_table_files(
    directories: Sequence[Path],
    output_directory: Path,
    metrics: Sequence[str] | None = None,
    *,
    by_size: bool = False,
    with_figures: bool = True,
    display_names: Mapping[str, str] | None = None,
    caption: str | None = None,
    label: str | None = None,
) -> str:
    """Write `table.{md,csv,tex}`, `paper_table.{md,tex}` and the figures for the given results.

    Args:
        directories: Sweep directories, run directories or outputs of `forgeloc score`.
        output_directory: Where the files are written.
        metrics: The metrics of `paper_table`, which `table` shows beside f1; by default those of
            the experiment's paper.
        by_size: Score only small regions, and write `*table_by_size.*` without figures.
        with_figures: Also write robustness curves and example grids.
        display_names: Replacements for the names of rows and test sets.
        caption: The caption of `paper_table`.
        label: The LaTeX label of `paper_table`.

    Returns:
        The table as Markdown, followed by a line that lists the files.

    Raises:
        ForgelocError: A metric or a name is unknown, `label` is invalid, or a directory has no
            results.
    """
    if unknown_metrics := set(metrics or ()) - set(METRIC_DEFINITIONS):
        expected = ", ".join(METRIC_DEFINITIONS)
        raise ForgelocError(f"unknown metric {min(unknown_metrics)!r}; expected one of {expected}")
    collection = load_results(directories)
    results = collection.results
    paper = _find_published_table(results)
    file_stem = "table"
    if by_size and not paper.by_size:
        # The paper's scores cover regions of every size and are not comparable.
        paper = replace(paper.drop_scores(), title=f"{paper.title}, by region size")
        file_stem = "table_by_size"
    if by_size or paper.by_size:
        results = split_by_region_size(results)
        with_figures = False

    paper_table_metrics = metrics or (paper.metrics if paper.rows else [PRIMARY_METRIC])
    metrics = metrics or paper.metrics
    rows = build_rows(results, paper, metrics, display_names)
    table = build_table(rows, paper, metrics, collection)
    markdown = format_markdown(table)
    latex = "".join(format_latex(part, small_font=True) for part in paginate_table(table))
    documents = {f"{file_stem}.md": markdown, f"{file_stem}.tex": latex}
    if pivoted := build_paper_table(rows, paper_table_metrics, caption, collection.missing_rows):
        documents[f"paper_{file_stem}.md"] = format_markdown(pivoted)
        documents[f"paper_{file_stem}.tex"] = format_latex(pivoted, label)

    records = [build_csv_record(row, metrics) for row in rows]
    write_table(output_directory / f"{file_stem}.csv", list(records[0]), records)
    for file_name, text in documents.items():
        write_file(output_directory / file_name, text.encode("utf-8", "replace"))
    file_names = [f"{file_stem}.csv", *documents]
    if with_figures:
        from forgeloc.tables.figures import write_figures  # Matplotlib is slow to import

        file_names += [path.name for path in write_figures(rows, output_directory)]
    return f"{markdown}\nWritten to {output_directory}: {', '.join(file_names)}"
