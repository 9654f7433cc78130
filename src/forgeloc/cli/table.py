"""Print a sweep's table, and write it as Markdown, CSV and LaTeX with its figures."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `forgeloc table`."""
    parser.add_argument(
        "directories",
        metavar="SWEEP_DIR",
        type=Path,
        nargs="+",
        help="sweep directories, run directories, or outputs of `forgeloc score --out`",
    )
    parser.add_argument("--out", metavar="DIR", type=Path, help="default: the first SWEEP_DIR")
    parser.add_argument(
        "--metrics",
        metavar="NAME",
        nargs="+",
        help="the metrics of paper_table, which table shows beside f1",
    )
    parser.add_argument(
        "--rename",
        metavar=("OLD", "NEW"),
        nargs=2,
        action="append",
        default=[],
        help="display a row, an override in a row's name, or a test set as NEW; repeatable",
    )
    parser.add_argument("--caption", metavar="TEXT", help="the caption of paper_table")
    parser.add_argument("--label", metavar="LABEL", help="the LaTeX label of paper_table")
    parser.add_argument(
        "--by-size", action="store_true", help="score regions under 1, 5 and 10%% of the image"
    )
    parser.add_argument(
        "--no-figures", dest="with_figures", action="store_false", help="write only the table"
    )


def run_command(arguments: Namespace) -> int:
    """Write and print the table, and return the exit code."""
    from forgeloc.tables.writer import write_table_files

    summary = write_table_files(
        arguments.directories,
        arguments.out or arguments.directories[0],
        arguments.metrics,
        by_size=arguments.by_size,
        with_figures=arguments.with_figures,
        display_names=dict(arguments.rename),
        caption=arguments.caption,
        label=arguments.label,
    )
    print(summary)
    return 0
