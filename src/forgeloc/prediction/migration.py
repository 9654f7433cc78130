"""Import of a directory that has no database: format version 1, or a copy without hidden files."""

import os
from contextlib import suppress
from pathlib import Path, PurePosixPath

from forgeloc.data.fingerprints import compute_fingerprint
from forgeloc.errors import FileError
from forgeloc.imaging.io import read_image
from forgeloc.prediction.output_index import INDEX_FILE_NAME, OutputIndex, read_version_1_names
from forgeloc.prediction.output_names import get_written_names, iterate_candidate_names
from forgeloc.prediction.result_store import Record, ResultStore
from forgeloc.prediction.results import JSONL_FILE_NAME, SUMMARY_FILE_NAMES, Row, read_results


def check_summary_files(directory: Path) -> None:
    """Check that `directory` is an output directory, or has no file with a summary file's name.

    Raises:
        FileError: The tables or the report would take the place of another program's file.
    """
    if (directory / INDEX_FILE_NAME).is_file():
        return
    with suppress(FileError):
        if any(read_results(directory).rows):
            return
    for name in SUMMARY_FILE_NAMES:
        if os.path.lexists(directory / name):
            cause = "exists and is no output of forgeloc; choose another --out"
            raise FileError(directory / name, cause)


def _compute_view_fingerprint(directory: Path, row: Row) -> bytes:
    """Return the perceptual hash of the report's copy of the image; empty if there is none."""
    with suppress(FileError):
        if row.get("view"):
            return compute_fingerprint(read_image(directory / row["view"]))
    return b""


def import_results(directory: Path, store: ResultStore, index: OutputIndex) -> None:
    """Add the rows, models and files of `directory` to its database, without committing.

    The files have no recorded digests, so they are preserved when they are replaced.
    """
    index.register_names([*read_version_1_names(directory), *SUMMARY_FILE_NAMES])
    if not (directory / JSONL_FILE_NAME).is_file():
        return
    results = read_results(directory)
    for model_id, description in results.models.items():
        store.insert_model(model_id, description)
    for row in results.rows:
        candidates = iterate_candidate_names(PurePosixPath(row["name"]))
        name = next(name for name in candidates if not store.has_name(name))
        record = Record(row | {"name": name}, fingerprint=_compute_view_fingerprint(directory, row))
        store.insert_record(record)
        index.register_names(get_written_names(row).values(), record.name_key)
