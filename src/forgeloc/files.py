"""File-system utilities: paths, tolerant text and CSV readers, and atomic writers."""

import csv
import hashlib
import io
import itertools
import json
import operator
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import charset_normalizer

from forgeloc.errors import FileError, ForgelocError

_CSV_DELIMITERS = ",;\t|"
_MAX_HEADER_SEARCH_LINES = 50
_PATH_COLUMNS = {"image", "mask", "original", "path", "map"}
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def get_absolute_path(path: str | Path) -> Path:
    """Return `path` as an absolute path, with `~` expanded and symbolic links unresolved."""
    # Not `resolve`: sample names are relative to the directory as the user specified it.
    return Path(os.path.abspath(Path(path).expanduser()))  # noqa: PTH100


def normalize_name(name: str) -> str:
    """Return a comparison key that ignores case and Unicode composition (macOS stores NFD)."""
    return unicodedata.normalize("NFC", name).casefold()


def sanitize_directory_name(text: str) -> str:
    """Return `text` as a non-empty directory name, with unsafe characters replaced by `_`."""
    return re.sub(r"[^\w.,=+-]+", "_", text).strip("._") or "_"


def iterate_numbered_names(name: PurePosixPath) -> Iterator[PurePosixPath]:
    """Yield `name`, then its variants with the stem suffixes `~2`, `~3` and so on."""
    yield name
    for counter in itertools.count(2):
        yield name.with_stem(f"{name.stem}~{counter}")


def walk_files(directory: Path, on_error: Callable[[OSError], object]) -> Iterator[Path]:
    """Yield the files below `directory` in sorted order, following symbolic links.

    Hidden entries and macOS resource forks are skipped.

    Args:
        directory: Root of the traversal.
        on_error: Called with the error for each directory that cannot be listed.
    """
    for parent_name, subdirectories, file_names in os.walk(
        directory, onerror=on_error, followlinks=True
    ):
        parent = Path(parent_name)
        resolved_parent = parent.resolve()
        subdirectories[:] = [
            name
            for name in sorted(subdirectories)
            if not name.startswith((".", "__MACOSX"))
            # A link to an ancestor would recurse without end.
            and not resolved_parent.is_relative_to((parent / name).resolve())
        ]
        yield from (parent / name for name in sorted(file_names) if not name.startswith("."))


def compute_sha256(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_format_version(path: str | Path, version: Any, supported_version: int) -> None:
    """Check that this release can read a stored file.

    Args:
        path: The file or directory to name in the error.
        version: The stored `format_version`: a number, or its text in a CSV cell.
        supported_version: The highest version that the caller can read.

    Raises:
        FileError: `version` is not a number or exceeds `supported_version`.
    """
    try:
        version_number = float(version)
    except (TypeError, ValueError) as error:
        raise FileError(path, f"format_version must be a number, got {version!r}") from error
    if not version_number <= supported_version:  # also rejects NaN
        raise FileError(
            path,
            "written by a newer forgeloc; upgrade to read it "
            f"(format_version is {version}, expected at most {supported_version})",
        )


def read_text(path: Path) -> str:
    """Read a text file encoded in UTF-8, UTF-16 or Windows-1252.

    Raises:
        FileError: The file is unreadable or has another encoding.
    """
    try:
        best_match = charset_normalizer.from_path(
            path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=100
        ).best()
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from error
    if best_match is None:
        raise FileError(path, "not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    return str(best_match)


def read_json(path: Path) -> Any:
    """Parse a JSON file in any encoding that `read_text` accepts.

    Raises:
        FileError: The file is unreadable or is not valid JSON.
    """
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise FileError(path, f"not valid JSON: {error}") from error


def read_table(path: Path, required_columns: Sequence[str]) -> list[tuple[int, dict[str, str]]]:
    """Read a CSV file, detecting its encoding, header row and delimiter.

    The header is the first line that contains all of `required_columns`. Empty rows and
    repetitions of the header are skipped.

    Returns:
        One (1-based line number, row) pair per row. A row maps snake-case column names to
        stripped cells; a missing cell is the empty string.

    Raises:
        FileError: The file is unreadable, has no such header or has an ambiguous row.
    """
    lines = io.StringIO(read_text(path), newline=None).readlines()
    try:
        for line_number, line in enumerate(lines[:_MAX_HEADER_SEARCH_LINES], 1):
            header, delimiter = _parse_header(line)
            if set(required_columns) <= set(header):
                return list(_parse_rows(path, header, lines[line_number:], delimiter, line_number))
    except csv.Error as error:
        raise FileError(path, f"not a readable table: {error}") from error
    raise FileError(path, f"found no header row with the columns: {', '.join(required_columns)}")


def _normalize_column_name(title: str) -> str:
    """Convert a column title to snake case."""
    return "_".join(title.casefold().replace("-", " ").split())


def _parse_header(line: str) -> tuple[list[str], str]:
    """Return the column names in `line` and the delimiter that yields the most columns."""

    def split_line(delimiter: str) -> list[str]:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])

    delimiter = max(_CSV_DELIMITERS, key=lambda candidate: len(split_line(candidate)))
    return [_normalize_column_name(title) for title in split_line(delimiter)], delimiter


def _parse_rows(
    path: Path, header: list[str], lines: list[str], delimiter: str, header_line_number: int
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield (line number, row) for the `lines` that follow the header."""
    for column in header:
        if column and header.count(column) > 1:
            raise FileError(path, f"the column {column!r} appears twice")
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        line_number = header_line_number + reader.line_num
        cells = [cell.strip() for cell in row]
        if any(cells[len(header) :]):
            raise FileError(
                path,
                f"line {line_number} has more cells than the header ({len(cells)}, expected "
                f"{len(header)}); quote cells that contain {delimiter!r}",
            )
        if any("\n" in cell and cell.count(delimiter) > 1 for cell in cells):
            raise FileError(path, f"an unclosed quote before line {line_number} spans several rows")
        # Compared lazily, so that a data row costs one normalization.
        names = map(_normalize_column_name, cells)
        is_header = len(cells) == len(header) and all(map(operator.eq, names, header))
        if any(cells) and not is_header:
            yield line_number, dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))


def write_file(path: Path, data: bytes) -> None:
    """Write `data` to `path`, creating its parent directories. The write is not atomic."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)


def get_temporary_path(path: Path) -> Path:
    """Return the file that `atomic_write` uses for `path`, and that a kill leaves behind."""
    return path.with_name(f".{path.name}.partial")


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path that is flushed to disk and renamed to `path` on success.

    If the block raises, the temporary file is deleted and `path` is unchanged.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = get_temporary_path(path)
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    """Write `content` atomically as indented JSON. NaN and infinity raise `ValueError`."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")


def _escape_formula(column: str, value: Any) -> Any:
    """Prefix a cell that a spreadsheet would evaluate; a path remains a valid path."""
    if isinstance(value, str) and value.startswith(_FORMULA_PREFIXES):
        return ("./" if column in _PATH_COLUMNS else "'") + value
    return value


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Write the `columns` of `rows` as UTF-8 CSV, escaping spreadsheet formulas. Not atomic."""
    with path.open("w", newline="", encoding="utf-8", errors="surrogateescape") as file:
        csv.writer(file, lineterminator="\n").writerow(columns)
        for row in rows:
            cells = [_escape_formula(column, row.get(column)) for column in columns]
            # QUOTE_MINIMAL quotes only the writer's line terminator, which excludes "\r".
            quoting: Any = csv.QUOTE_ALL if "\r" in "".join(map(str, cells)) else csv.QUOTE_MINIMAL
            csv.writer(file, lineterminator="\n", quoting=quoting).writerow(cells)


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Apply `write_csv` atomically."""
    with atomic_write(path) as temporary_path:
        write_csv(temporary_path, columns, rows)


def require_new_file(path: Path) -> None:
    """Raise `FileError` if `path` exists."""
    if path.exists():
        raise FileError(path, "exists; delete it or choose another name")


def require_empty_directory(directory: Path) -> None:
    """Raise `ForgelocError` unless `directory` is absent or an empty directory."""
    if directory.exists() and (not directory.is_dir() or any(directory.iterdir())):
        raise ForgelocError(f"{directory} is not empty; expected a new or empty output directory")
