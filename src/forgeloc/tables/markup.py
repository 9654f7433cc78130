"""Formatting a table as Markdown and LaTeX. Names and captions are user input and are escaped."""

import itertools
import re
import unicodedata
from collections.abc import Callable, Sequence

from forgeloc.errors import ForgelocError
from forgeloc.tables.table import Table, TableSection

_LATEX_ESCAPES = (
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
    | {"±": r"$\pm$", "–": "--", "…": r"\ldots{}", "†": r"$^\dagger$", "‡": r"$^\ddagger$"}
    | {"≤": r"$\leq$", "≥": r"$\geq$", "\N{MINUS SIGN}": "$-$", "Δ": r"$\Delta$"}
    # At the start of a row, LaTeX would parse these as options of the preceding line break.
    | {"[": "{[}", "*": "{*}"}
)
# pdfLaTeX has no input encoding for Greek, which names hyperparameters.
_LATEX_GREEK_LETTERS = {
    unicodedata.lookup(f"GREEK SMALL LETTER {name.replace('lambda', 'lamda')}"): f"$\\{name}$"
    for name in re.findall(
        r"\w+",
        "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma "
        "tau upsilon phi chi psi omega",
    )
}
_LATEX_TRANSLATION = str.maketrans(_LATEX_ESCAPES | _LATEX_GREEK_LETTERS)
_LATEX_LABEL = re.compile(r"[A-Za-z0-9:._/-]+")
# Only what could start markup is escaped, so that the table stays readable in a terminal.
_MARKDOWN_SYNTAX = re.compile(r"[\\|<`&~$]|\*(?=\S)|(?<![^\W_])_|\](?=[(\[])")
_MIN_MARKDOWN_COLUMN_WIDTH = 3


def _escape_markdown(text: str) -> str:
    """Collapse whitespace and escape markup."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(text.split()))


def _escape_latex(text: str) -> str:
    """Collapse whitespace and escape LaTeX's special characters."""
    return " ".join(text.split()).translate(_LATEX_TRANSLATION)


def _format_body(
    section: TableSection, escape: Callable[[str], str], bold_template: str
) -> list[list[str]]:
    """Escape the cells of `section`, and format its bold ones with `bold_template`."""
    grid = [[escape(cell) for cell in row] for row in section.rows]
    for row_index, column_index in section.bold_cells:
        grid[row_index][column_index] = bold_template.format(grid[row_index][column_index])
    return grid


def format_markdown(table: Table) -> str:
    """Return `table` as a Markdown document with aligned columns."""
    blocks = [f"# {_escape_markdown(table.title)}"]
    for section in table.sections:
        titles = itertools.zip_longest(section.column_groups, section.header, fillvalue="")
        header = [_escape_markdown(f"{group} {title}") for group, title in titles]
        grid = [header, *_format_body(section, _escape_markdown, "**{}**")]
        columns = zip(*grid, strict=True)
        widths = [max(_MIN_MARKDOWN_COLUMN_WIDTH, *map(len, column)) for column in columns]
        grid.insert(1, ["-" * width for width in widths])
        if section.caption:
            blocks.append(f"## {section.caption}")
        blocks.append("\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in grid))
    blocks.append("\n".join(f"- {_escape_markdown(note)}" for note in table.notes))
    return "\n\n".join(blocks) + "\n"


def _format_latex_row(cells: Sequence[str]) -> str:
    """Join escaped `cells` to one line of a `tabular`."""
    return " & ".join(cells) + r" \\"


def _format_latex_header(section: TableSection) -> list[str]:
    """Return the lines of the column titles, below those of the column groups if there are any."""
    titles = _format_latex_row([_escape_latex(title) for title in section.header])
    if not section.column_groups:
        return [titles]
    cells, rules, last_column = [], [], 0
    for group, members in itertools.groupby(section.column_groups):
        column_count = len(list(members))
        cells.append(rf"\multicolumn{{{column_count}}}{{c}}{{{_escape_latex(group)}}}")
        if group:
            rules.append(rf"\cmidrule(lr){{{last_column + 1}-{last_column + column_count}}}")
        last_column += column_count
    return [_format_latex_row(cells), " ".join(rules), titles]


def _format_tabular(sections: Sequence[TableSection]) -> list[str]:
    """Return the lines of a `tabular` of `sections`, which have the same columns."""
    column_count = len(sections[0].header)
    lines = [
        r"\begin{adjustbox}{max width=\linewidth, max totalheight=0.8\textheight}",
        rf"\begin{{tabular}}{{{'l' * column_count}}}",
        r"\toprule",
        *_format_latex_header(sections[0]),
    ]
    for section in sections:
        lines.append(r"\midrule")
        if caption := _escape_latex(section.caption):
            lines.append(rf"\multicolumn{{{column_count}}}{{l}}{{\emph{{{caption}}}}} \\")
        lines += map(_format_latex_row, _format_body(section, _escape_latex, r"\textbf{{{}}}"))
    return [*lines, r"\bottomrule", r"\end{tabular}", r"\end{adjustbox}\par\smallskip"]


def format_latex(table: Table, label: str | None = None, *, small_font: bool = False) -> str:
    """Return `table` as a LaTeX `table*` environment, in the notes' font size if `small_font`.

    Raises:
        ForgelocError: `label` has a character that LaTeX may interpret.
    """
    if label is not None and not _LATEX_LABEL.fullmatch(label):
        raise ForgelocError(f"--label must consist of letters, digits and : . _ / -, got {label!r}")
    lines = [
        r"% Needs \usepackage{adjustbox,booktabs}",
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{_escape_latex(table.title)}}}",
        *([rf"\label{{{label}}}"] if label else []),
        r"\smallskip",
        *([r"\footnotesize"] if small_font else []),
    ]
    for _, sections in itertools.groupby(table.sections, lambda section: section.header):
        lines += _format_tabular(list(sections))
    notes = " ".join(_escape_latex(note.removesuffix(".") + ".") for note in table.notes)
    lines += [rf"\parbox{{\linewidth}}{{\footnotesize {notes}}}", r"\end{table*}"]
    return "\n".join(lines) + "\n"
