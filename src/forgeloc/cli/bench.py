"""Time each feature against a baseline. All cases take hours; keep the machine idle."""

import platform
import shutil
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forgeloc.cli.arguments import parse_positive_integer
from forgeloc.errors import ForgelocError

if TYPE_CHECKING:
    from forgeloc.bench.jobs import Case, Interpreter


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `forgeloc bench` to `parser`."""
    parser.add_argument(
        "name_filters",
        metavar="WORD",
        nargs="*",
        help="run only the cases whose name contains one of these words",
    )
    parser.add_argument(
        "--peer", metavar="PYTHON", type=Path, help="the Python of an environment with imdlbenco"
    )
    parser.add_argument(
        "--previous",
        metavar="PYTHON",
        type=Path,
        help="the Python of an environment with another release of forgeloc",
    )
    for option, default, description in (
        ("--photos", 200, "photos in the archive cases (default: %(default)s)"),
        ("--audit-images", 10_000, "images in the audit case (default: %(default)s)"),
        ("--rounds", None, "the most rounds per case (default: 1 to 9, by duration)"),
    ):
        parser.add_argument(
            option, metavar="N", type=parse_positive_integer, default=default, help=description
        )
    parser.add_argument(
        "--gpu", action="store_true", help="run the cases for an NVIDIA GPU instead"
    )
    parser.add_argument("--out", metavar="FILE.csv", type=Path, help="a new file for the results")


def _select_cases(cases: list["Case"], name_filters: Sequence[str]) -> list["Case"]:
    """Return the cases whose name contains one of `name_filters`, or all if there are none."""
    if not name_filters:
        return cases
    for word in name_filters:
        if not any(word in case.name for case in cases):
            names = "".join(f"\n  {case.name}" for case in cases)
            raise ForgelocError(f"no case has {word!r} in its name; the cases are:{names}")
    return [case for case in cases if any(word in case.name for word in name_filters)]


def _format_result(case: "Case", row: dict[str, Any]) -> str:
    """Format a row of `run_cases` as one line for the terminal."""
    line = f"{row['case']:62}{row['ms']:10.1f} ms{row['peak_mb']:6} MB"
    if row["baseline"]:
        line += f"{row['speed_up']:8.2f}× {row['baseline']} "
        line += f"({row['baseline_ms']:.0f} ms, {row['baseline_peak_mb']} MB)"
    elif case.baseline is not None:
        line += f"  its baseline needs --{case.baseline.interpreter}"
    if row["gpu_busy"] is not None:
        line += f", GPU {row['gpu_busy']}% busy"
    return line


def run_command(arguments: Namespace) -> int:
    """Run the selected cases, print each result and update `--out`; return the exit code."""
    from importlib.metadata import version

    from forgeloc.bench.cases import CORE_COUNT, list_cpu_cases, list_gpu_cases
    from forgeloc.bench.runner import RESULT_COLUMNS, check_interpreter, run_cases
    from forgeloc.files import require_new_file, write_table

    all_cases = (
        list_gpu_cases()
        if arguments.gpu
        else list_cpu_cases(arguments.photos, arguments.audit_images)
    )
    cases = _select_cases(all_cases, arguments.name_filters)
    if arguments.gpu and not shutil.which("nvidia-smi"):
        raise ForgelocError("--gpu needs an NVIDIA GPU, but nvidia-smi is not on PATH")
    options: dict[Interpreter, Path] = {"peer": arguments.peer, "previous": arguments.previous}
    pythons = {interpreter: path.absolute() for interpreter, path in options.items() if path}
    for interpreter, python in pythons.items():
        check_interpreter(interpreter, python)
    if arguments.out:
        require_new_file(arguments.out)
        # Writing the header now reports an unwritable path before any case runs.
        write_table(arguments.out, RESULT_COLUMNS, [])

    print(f"{platform.platform()}, {CORE_COUNT} cores, torch {version('torch')}")
    rows = []
    for case, row in zip(cases, run_cases(cases, pythons, arguments.rounds), strict=True):
        print(_format_result(case, row), flush=True)
        rows.append(row)
        if arguments.out:
            write_table(arguments.out, RESULT_COLUMNS, rows)
    return 0
