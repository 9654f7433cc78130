"""Command-line arguments that describe a dataset, used by several subcommands."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from forgeloc.data.dataset import AuditedDataset


class LazyChoices:
    """Argparse `choices` that are loaded only to check a value or to print a subcommand's help.

    Building the parser then imports neither NumPy nor OpenCV. The argument needs a `metavar`,
    because argparse otherwise derives one from the choices immediately.
    """

    def __init__(self, load_choices: Callable[[], Iterable[str]]) -> None:
        self._load_choices = load_choices

    def __iter__(self) -> Iterator[str]:
        return iter(self._load_choices())


def _load_layout_names() -> Iterable[str]:
    """Import the layout registry."""
    from forgeloc.data.layouts import LAYOUTS

    return LAYOUTS


def _load_mask_colours() -> Iterable[str]:
    """Import the supported mask colours."""
    from forgeloc.imaging.masks import MASK_COLOURS

    return MASK_COLOURS


LAYOUT_CHOICES = LazyChoices(_load_layout_names)


def parse_positive_integer(text: str) -> int:
    """Parse a command-line value that must be a positive integer."""
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"expected a positive integer, got {text!r}")
    return int(text)


def add_reading_arguments(parser: ArgumentParser) -> None:
    """Add the options that control how a dataset's lists, masks and split are read."""
    parser.add_argument(
        "--base",
        metavar="DIR",
        help="directory that the paths in a list are relative to (default: the list's directory)",
    )
    parser.add_argument(
        "--mask-colour",
        "--mask-color",
        metavar="COLOUR",
        choices=LazyChoices(_load_mask_colours),
        help="colour of the forged region: %(choices)s (default: the layout's)",
    )
    parser.add_argument(
        "--trust-masks",
        action="store_true",
        help="retain masks that appear full or inverted, and read empty ones as authentic",
    )
    parser.add_argument(
        "--split-file", metavar="FILE", help="CSV file with the columns image and split"
    )


def add_dataset_arguments(parser: ArgumentParser) -> None:
    """Add the positional arguments LAYOUT and ROOT, and the reading options."""
    parser.add_argument(
        "layout", metavar="LAYOUT", choices=LAYOUT_CHOICES, help="one of %(choices)s"
    )
    parser.add_argument(
        "root", metavar="ROOT", type=Path, help="the dataset's directory or list file"
    )
    add_reading_arguments(parser)


def open_dataset_from_arguments(arguments: Namespace, **overrides: Any) -> "AuditedDataset":
    """Open the dataset that the parsed arguments describe.

    Args:
        arguments: Holds `layout`, the reading options and, unless it is overridden, `root`.
        **overrides: Further `DataSpec` fields, which take precedence.
    """
    from forgeloc.data.dataset import open_dataset
    from forgeloc.data.specs import DataSpec

    settings = {
        "layout": arguments.layout,
        "root": getattr(arguments, "root", None),
        "base": arguments.base,
        "mask_colour": arguments.mask_colour,
        "trust_masks": arguments.trust_masks,
        "split_file": arguments.split_file,
    }
    return open_dataset(DataSpec(**(settings | overrides)))
