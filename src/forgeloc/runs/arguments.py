"""Hydra command lines: quoting of paths, and the command that resumes a job."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException

from forgeloc.runs.sweep import get_override_key

_OUTPUT_DIRECTORY_KEYS = ("hydra.run.dir", "hydra.sweep.dir")
_FLAGS_WITH_VALUE = ("--config-dir", "-cd", "--config-path", "-cp")


def quote_value(text: str) -> str:
    """Return `text` as a quoted string of Hydra's override grammar."""
    return QuotedString(text, Quote.double).with_quotes()


def _is_valid_override(override: str) -> bool:
    """Return whether Hydra can parse `override`."""
    try:
        OverridesParser.create().parse_overrides([override])
    except HydraException:
        return False
    return True


def _split_paths(text: str) -> list[str]:
    """Split `text` at its commas, except at those within the name of an existing path."""
    parts, paths = text.split(","), []
    while parts:
        candidates = [",".join(parts[:count]) for count in range(len(parts), 0, -1)]
        # Unlike `Path.exists`, `os.path.exists` returns False for a name that is too long.
        path = next((name for name in candidates if os.path.exists(name)), parts[0])  # noqa: PTH110
        paths.append(path)
        parts = parts[path.count(",") + 1 :]
    return paths


def _quote_override(override: str) -> str:
    """Quote the value of `override` if it is a path that Hydra's grammar rejects."""
    key, _, value = override.partition("=")
    is_plain_text = value and not value.startswith(("[", "{", "'", '"'))
    if key.startswith("-") or not is_plain_text or _is_valid_override(override):
        return override
    paths = [value] if key in _OUTPUT_DIRECTORY_KEYS else _split_paths(value)
    return f"{key}={','.join(map(quote_value, paths))}"


def quote_path_arguments(arguments: Sequence[str]) -> list[str]:
    """Quote the values that contain `=`, parentheses or other characters that Hydra rejects.

    A comma still separates the values of a sweep, unless it is part of an existing path.
    """
    return [
        argument if previous in _FLAGS_WITH_VALUE else _quote_override(argument)
        for previous, argument in zip(["", *arguments], arguments, strict=False)
    ]


def format_resume_command(argv: Sequence[str], directory_key: str, directory: str) -> str:
    """Return the shell command that repeats `argv` with `directory_key=directory`."""
    arguments = [argument for argument in argv[1:] if get_override_key(argument) != directory_key]
    override = f"{directory_key}={directory}"
    if "," in directory or not _is_valid_override(override):
        override = f"{directory_key}={quote_value(directory)}"
    # argparse takes the overrides only as one contiguous group.
    override_indices = [
        index for index, argument in enumerate(arguments) if "=" in argument.partition("-")[0]
    ]
    arguments.insert(override_indices[-1] + 1 if override_indices else len(arguments), override)
    return shlex.join(["python", "-m", f"forgeloc.{Path(argv[0]).stem}", *arguments])
