"""The `forgeloc` command. Subcommands import their dependencies lazily, to keep `--help` fast."""

import argparse
import logging
from collections.abc import Sequence

import forgeloc
from forgeloc.cli import bench, data, export, predict, report, score, table
from forgeloc.cli.errors import INTERRUPT_EXIT_CODE, USER_ERRORS, report_error

_COMMAND_MODULES = {
    "predict": predict,
    "report": report,
    "score": score,
    "table": table,
    "export": export,
    "bench": bench,
}


def build_parser() -> argparse.ArgumentParser:
    """Return the parser. Each subcommand sets `run` to a function that returns the exit code."""
    parser = argparse.ArgumentParser(
        prog="forgeloc",
        description="Localize the tampered regions of an image.",
        epilog="Train with `python -m forgeloc.train` and test with `python -m forgeloc.evaluate`.",
    )
    parser.add_argument("--version", action="version", version=f"forgeloc {forgeloc.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    data.add_subcommands(commands.add_parser("data", help="check, split or synthesize a dataset"))
    for name, module in _COMMAND_MODULES.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        command.set_defaults(run=module.run_command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv` names, by default `sys.argv[1:]`, and return its exit code."""
    arguments = build_parser().parse_args(argv)
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        from forgeloc.imaging.io import configure_pillow

        configure_pillow()
        return arguments.run(arguments)
    except USER_ERRORS as error:
        return report_error(error)
    except KeyboardInterrupt:
        return INTERRUPT_EXIT_CODE
