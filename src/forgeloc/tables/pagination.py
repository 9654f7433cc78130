"""Splitting the long table into parts that fit a printed page at a legible size."""

import itertools
from collections.abc import Iterator, Sequence

from forgeloc.tables.table import CONDITION_COLUMNS, EMPTY_CELL, Table, TableSection

# What fits the text block of LaTeX's `article` class in \footnotesize.
_MAX_LINE_LENGTH = 92
_MAX_LINE_COUNT = 36
_COLUMN_PADDING = 3
# A longer row name does not reduce the number of columns any further.
_MAX_NAME_LENGTH = 36


def _split_columns(section: TableSection) -> list[list[int]]:
    """Return the column indices of each part. Every part starts with the row name."""
    columns = zip(section.header, *section.rows, strict=True)
    widths = [max(map(len, column)) + _COLUMN_PADDING for column in columns]
    widths[0] = min(widths[0], _MAX_NAME_LENGTH)
    parts = [[0]]
    for index, title in enumerate(section.header[1:], start=1):
        if title in CONDITION_COLUMNS:
            continue
        line_length = sum(widths[column] for column in (*parts[-1], index))
        if line_length > _MAX_LINE_LENGTH and len(parts[-1]) > 1:
            parts.append([0])
        parts[-1].append(index)
    return parts


def _split_rows(section: TableSection, column_indices: Sequence[int]) -> Iterator[TableSection]:
    """Yield the rows of each test set and attack, which the caption names, up to a page each."""
    conditions = {title: "" for title in section.header if title in CONDITION_COLUMNS}
    captioned_rows = []
    for row in section.rows:
        for title in conditions:
            # A method that was not run has no test set, and follows the rows of its condition.
            if (cell := row[section.header.index(title)]) != EMPTY_CELL:
                conditions[title] = cell
        caption = ", ".join(filter(None, [section.caption, *conditions.values()]))
        captioned_rows.append((caption, [row[index] for index in column_indices]))
    header = [section.header[index] for index in column_indices]
    for caption, members in itertools.groupby(captioned_rows, lambda item: item[0]):
        rows = [row for _, row in members]
        for start in range(0, len(rows), _MAX_LINE_COUNT):
            yield TableSection(caption, header, rows[start : start + _MAX_LINE_COUNT])


def paginate_table(table: Table) -> list[Table]:
    """Split `table`, which has no bold cells, by columns and rows. The last part has the notes."""
    pages: list[list[TableSection]] = [[]]
    for section in table.sections:
        for column_indices in _split_columns(section):
            blocks = list(_split_rows(section, column_indices))
            for block in blocks:
                # Other columns start on a new page unless all their rows fit the current one.
                pending_blocks = blocks if block is blocks[0] else [block]
                line_count = sum(len(item.rows) + 2 for item in (*pages[-1], *pending_blocks))
                if pages[-1] and line_count > _MAX_LINE_COUNT:
                    pages.append([])
                pages[-1].append(block)
    return [
        Table(
            f"{table.title} (continued)" if index else table.title,
            sections,
            table.notes if sections is pages[-1] else [],
        )
        for index, sections in enumerate(pages)
    ]
