"""Write the report of a predict directory as one self-contained HTML file."""

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `forgeloc report` to `parser`."""
    parser.add_argument(
        "directory", metavar="DIR", type=Path, help="an output directory of forgeloc predict"
    )
    parser.add_argument(
        "--out", metavar="FILE.html", type=Path, required=True, help="must not exist yet"
    )


def run_command(arguments: Namespace) -> int:
    """Run `forgeloc report` and return 0."""
    from forgeloc.files import atomic_write, require_new_file
    from forgeloc.prediction.report.images import embed_images
    from forgeloc.prediction.report.page import write_report
    from forgeloc.prediction.results import read_results

    require_new_file(arguments.out)
    results = read_results(arguments.directory)
    with atomic_write(arguments.out) as temporary_path:
        write_report(
            temporary_path,
            results.rows,
            results.models,
            results.pending_count,
            partial(embed_images, directory=results.directory),
        )
    print(f"Wrote {arguments.out} ({arguments.out.stat().st_size / 1e6:.1f} MB)")
    return 0
