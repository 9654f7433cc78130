"""The documented files of an output directory: their schema, and read-only access to them."""

import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from forgeloc.errors import FileError
from forgeloc.files import check_format_version, read_json

# One line of `results.jsonl`.
Row = dict[str, Any]

FORMAT_VERSION = 2
JSONL_FILE_NAME = "results.jsonl"
CSV_FILE_NAME = "results.csv"
MODELS_FILE_NAME = "models.json"
REPORT_FILE_NAME = "report.html"
SUMMARY_FILE_NAMES = (MODELS_FILE_NAME, JSONL_FILE_NAME, CSV_FILE_NAME, REPORT_FILE_NAME)
# New columns are appended, so that those of format version 1 keep their indices.
COLUMNS = (
    "path",
    "status",
    "verdict",
    "score",
    "forged_fraction",
    "map",
    "mask",
    "error",
    "unreliable",
    "reference",
    "source",
    "checked_fraction",
    "width",
    "height",
    "sha256",
    "camera",
    "software",
    "jpeg_quality",
    "model",
    "format_version",
    "name",
    "note",
    "declared_origin",
    "identical_to",
    "similar_to",
    "reference_sha256",
    "model_id",
    "examined_at",
    "regions",
    "provenance",
)
_MODEL_KEYS = (
    "name",
    "sha256",
    "stream_sha256",
    "budget",
    "needs_reference",
    "calibration",
    "threshold",
    "terms",
    "forgeloc_version",
)


@dataclass(frozen=True)
class Results:
    """The contents of an output directory.

    Attributes:
        directory: The directory that the image paths in `rows` are relative to.
        rows: Streams the rows from disk on each iteration, in order of examination.
        models: The description of each model, by `model_id`.
        pending_count: The number of inputs that the current run has not reached.
    """

    directory: Path
    rows: Iterable[Row]
    models: dict[str, dict[str, Any]]
    pending_count: int = 0


def create_row(**values: Any) -> Row:
    """Return a row with every column, and `values` in place of the defaults."""
    defaults = {"format_version": FORMAT_VERSION, "identical_to": [], "similar_to": []}
    return dict.fromkeys(COLUMNS) | defaults | values


def escape_undecodable_bytes(text: str) -> str:
    """Percent-encode the bytes of a file name that are not UTF-8, such as Latin-1 letters."""
    return "".join(
        f"%{os.fsencode(character).hex().upper()}"
        if "\udc80" <= character <= "\udcff"
        else character
        for character in text
    )


def convert_to_csv_row(row: Row) -> Row:
    """Return the columns of `row` as valid UTF-8, with lists and objects as JSON."""

    def convert_cell(value: Any) -> Any:
        if isinstance(value, list | dict):
            value = json.dumps(value, ensure_ascii=False) if value else None
        if not isinstance(value, str) or value.isascii():
            return value
        return escape_undecodable_bytes(value).encode(errors="replace").decode()

    return {column: convert_cell(row[column]) for column in COLUMNS}


def _upgrade_version_1_row(row: Row) -> Row:
    """Add the keys of the current format to a row, which keeps its values and its version."""
    name = row["path"].rpartition(os.sep)[2]
    image_paths = {}
    if row["map"]:
        name = row["map"].removeprefix("maps/").removesuffix(".png")
        image_paths = {"view": f"views/{name}.jpg", "thumbnail": f"thumbnails/{name}.jpg"}
    name = escape_undecodable_bytes(name)
    return create_row(name=name, model_id=row["model"]) | image_paths | row


class _JsonlRows:
    """Iterates over `results.jsonl`, as a completed or an interrupted run left it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        # An interrupted run may have appended a row that supersedes one of the same name.
        last_line_numbers = {
            row["name"] if row["format_version"] > 1 else line_number: line_number
            for line_number, row in self._parse_lines()
        }
        self._line_numbers = set(last_line_numbers.values())

    def __iter__(self) -> Iterator[Row]:
        return (row for number, row in self._parse_lines() if number in self._line_numbers)

    def _parse_lines(self) -> Iterator[tuple[int, Row]]:
        with self._path.open("rb") as file:
            for line_number, line in enumerate(file, 1):
                try:
                    row = self._parse_row(line)
                except (ValueError, KeyError, TypeError, AttributeError) as error:
                    # A full disk leaves an incomplete last line.
                    if line.strip() and line.endswith(b"\n"):
                        cause = f"line {line_number} is not a row of forgeloc predict"
                        raise FileError(self._path, cause) from error
                else:
                    yield line_number, row

    def _parse_row(self, line: bytes) -> Row:
        row = json.loads(line)
        check_format_version(self._path, row["format_version"], FORMAT_VERSION)
        if row["format_version"] == 1 and "model_id" not in row:
            return _upgrade_version_1_row(row)
        return create_row(name=row["name"]) | row


def _read_models(path: Path, rows: Iterable[Row]) -> dict[str, dict[str, Any]]:
    """Describe the model of each row; only by its name if the file at `path` does not list it."""
    stored_models = {}
    if path.is_file():
        try:
            content = read_json(path)
            check_format_version(path, content["format_version"], FORMAT_VERSION)
            stored_models = dict(content["models"])
        except (KeyError, TypeError, ValueError) as error:
            raise FileError(path, "expected the keys format_version and models") from error
    names_by_id = {row["model_id"]: row["model"] for row in rows if row["model_id"]}
    return {
        model_id: dict.fromkeys(_MODEL_KEYS) | stored_models.get(model_id, {"name": name})
        for model_id, name in names_by_id.items()
    }


def read_results(directory: Path) -> Results:
    """Open an output directory of any format version up to the current one, without changing it.

    Raises:
        FileError: `directory` has no results, or they are malformed or have a newer version.
    """
    if not (directory / JSONL_FILE_NAME).is_file():
        raise FileError(
            directory, f"not an output directory of forgeloc predict: no {JSONL_FILE_NAME}"
        )
    rows = _JsonlRows(directory / JSONL_FILE_NAME)
    return Results(directory, rows, _read_models(directory / MODELS_FILE_NAME, rows))
