"""An output directory that is open for writing: its lock, its results and their export."""

import hashlib
import json
import logging
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from filelock import FileLock, Timeout

from forgeloc.errors import FileError
from forgeloc.files import write_csv
from forgeloc.prediction.database import is_initialized, mark_initialized, open_database
from forgeloc.prediction.migration import check_summary_files, import_results
from forgeloc.prediction.output_index import (
    LOCK_FILE_NAME,
    PRESERVED_DIRECTORY_NAME,
    OutputIndex,
    read_version_1_names,
    write_index_header,
)
from forgeloc.prediction.output_names import (
    get_output_names,
    get_written_names,
    iterate_candidate_names,
)
from forgeloc.prediction.report.page import write_report
from forgeloc.prediction.result_store import Record, ResultStore
from forgeloc.prediction.results import (
    COLUMNS,
    CSV_FILE_NAME,
    FORMAT_VERSION,
    JSONL_FILE_NAME,
    MODELS_FILE_NAME,
    REPORT_FILE_NAME,
    Row,
    convert_to_csv_row,
    read_results,
)

log = logging.getLogger(__name__)

_MAX_NAMES_IN_MESSAGE = 5


def _encode_line(row: Row) -> bytes:
    return json.dumps(row).encode() + b"\n"


class OutputDirectory:
    """Adds results to the directory at `path`. Create one with `open_output_directory`.

    A result is committed after its images are written, and deleted before they are, so a row in
    the database never refers to the images of another result.

    Attributes:
        store: The rows.
        index: The files.
    """

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self.path = path
        self.store = ResultStore(path, connection)
        self.index = OutputIndex(path, connection)
        self._connection = connection
        self._jsonl_hash = hashlib.sha256()

    def prepare_run(self, models: Mapping[str, dict[str, Any]], *, overwrite: bool) -> None:
        """Import or delete the earlier results, undo an incomplete one, and add `models`."""
        with self._connection:
            if not is_initialized(self._connection):
                import_results(self.path, self.store, self.index)
                mark_initialized(self._connection)
            if overwrite:
                self.store.delete_all()
            for model_id, description in models.items():
                self.store.insert_model(model_id, description)
        write_index_header(self.path)
        if overwrite:
            self.export_results()
        else:
            self._export_rows()
        self.index.delete_orphans()

    def is_complete(self, record: Record) -> bool:
        """Return whether every output image of `record` exists."""
        return all((self.path / name).is_file() for name in get_written_names(record.row).values())

    def read_images(self, record: Record) -> dict[str, bytes] | None:
        """Return the output images of `record` by key; None if one is missing or modified."""
        names = get_written_names(record.row)
        if not all(map(self.index.is_unmodified, names.values())):
            return None
        return {key: (self.path / name).read_bytes() for key, name in names.items()}

    def delete_records(self, records: Iterable[Record]) -> None:
        """Delete `records` and their images. Modified images are preserved."""
        for record in records:
            with self._connection:
                self.store.delete_record(record)
            self.index.delete_files(record.name_key)

    def add_record(self, record: Record, name: PurePosixPath, images: Mapping[str, bytes]) -> Row:
        """Write `images`, commit `record` and append its row to `results.jsonl`.

        Args:
            record: The result. Its name and image paths are assigned here.
            name: The preferred name.
            images: The encoded output images, keyed like `OUTPUT_NAME_TEMPLATES`.

        Returns:
            The row as it is stored.
        """
        unique_name = next(filter(self._is_name_available, iterate_candidate_names(name)))
        output_names = get_output_names(unique_name)
        image_paths = dict.fromkeys(output_names) | {key: output_names[key] for key in images}
        record = record._replace(row=record.row | {"name": unique_name} | image_paths)
        self.index.write_files(
            {output_names[key]: data for key, data in images.items()}, record.name_key
        )
        with self._connection:
            self.store.insert_record(record)
        self._append_row(record.row)
        return record.row

    def export_results(self, pending_count: int = 0) -> None:
        """Replace the tables and the report; `pending_count` inputs are not processed yet."""
        self._export_rows()
        with self.index.replace_file(CSV_FILE_NAME) as path:
            write_csv(path, COLUMNS, map(convert_to_csv_row, self.store.iterate_rows()))
        results = read_results(self.path)
        with self.index.replace_file(REPORT_FILE_NAME) as path:
            write_report(path, results.rows, results.models, pending_count)

    def finish_run(self, pending_count: int) -> None:
        """Delete what no row refers to, and export the results."""
        self.index.delete_orphans()
        with self._connection:
            self.store.delete_unused_models()
        self.export_results(pending_count)

    def _is_name_available(self, name: str) -> bool:
        """Return whether no row has `name` and no file occupies one of its output paths."""
        return not self.store.has_name(name) and not any(
            os.path.lexists(self.path / output_name)
            for output_name in get_output_names(name).values()
        )

    def _export_rows(self) -> None:
        """Replace the two files that `read_results` reads."""
        content = {"format_version": FORMAT_VERSION, "models": self.store.read_models()}
        with self.index.replace_file(MODELS_FILE_NAME) as path:
            path.write_text(json.dumps(content, indent=2) + "\n")
        jsonl_hash = hashlib.sha256()
        with self.index.replace_file(JSONL_FILE_NAME) as path, path.open("wb") as file:
            for line in map(_encode_line, self.store.iterate_rows()):
                file.write(line)
                jsonl_hash.update(line)
        self._jsonl_hash = jsonl_hash

    def _append_row(self, row: Row) -> None:
        """Append `row` to `results.jsonl`, which therefore stays current between exports."""
        line = _encode_line(row)
        self._jsonl_hash.update(line)
        self.index.accept_digest(JSONL_FILE_NAME, self._jsonl_hash.hexdigest())
        path = self.path / JSONL_FILE_NAME
        previous_size = path.stat().st_size if path.exists() else 0
        try:
            with path.open("ab") as file:
                file.write(line)
        except OSError:
            os.truncate(path, previous_size)  # A full disk accepts part of the line.
            raise


def _log_preserved_files(output_directory: OutputDirectory) -> None:
    if names := output_directory.index.preserved_names:
        log.warning(
            "Moved %d edited or unverifiable file(s) to %s: %s%s",
            len(names),
            output_directory.path / PRESERVED_DIRECTORY_NAME,
            ", ".join(names[:_MAX_NAMES_IN_MESSAGE]),
            ", ..." if len(names) > _MAX_NAMES_IN_MESSAGE else "",
        )


@contextmanager
def open_output_directory(path: Path) -> Iterator[OutputDirectory]:
    """Create the directory if necessary, and hold its lock within the block.

    Raises:
        FileError: Another process holds the lock, the directory has a newer format version or
            another program's `results.csv` or the like, or a file cannot be written.
    """
    read_version_1_names(path)  # Rejects a newer format version before anything is written.
    check_summary_files(path)
    path.mkdir(parents=True, exist_ok=True)
    try:
        acquired_lock = FileLock(path / LOCK_FILE_NAME).acquire(blocking=False)
    except Timeout as error:
        raise FileError(
            path, "another forgeloc predict is writing to it; wait, or choose another --out"
        ) from error
    with acquired_lock, open_database(path, create=True) as connection:
        output_directory = OutputDirectory(path, connection)
        try:
            yield output_directory
        except OSError as error:
            raise FileError(
                error.filename or path,
                f"{error.strerror or error}; completed results are kept, "
                "and a rerun continues from them",
            ) from error
        finally:
            _log_preserved_files(output_directory)
