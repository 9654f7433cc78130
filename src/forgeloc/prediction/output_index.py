"""The index of the files that `forgeloc predict` wrote into an output directory.

With it, a rerun never treats those files as inputs, and replaces or deletes one only if it is
unmodified. A file's digest is committed before the file is written, so that an interruption leaves
no unlisted output.

In format version 1, `INDEX_FILE_NAME` has a header line and one relative path per line. Since
version 2 it has only the header, and the paths are in the database.
"""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from forgeloc.errors import FileError
from forgeloc.files import (
    atomic_write,
    check_format_version,
    compute_sha256,
    get_temporary_path,
    iterate_numbered_names,
)
from forgeloc.prediction.database import DATABASE_FILE_NAME, is_initialized, open_database
from forgeloc.prediction.results import FORMAT_VERSION

INDEX_FILE_NAME = ".forgeloc_outputs"
LOCK_FILE_NAME = ".forgeloc_lock"
PRESERVED_DIRECTORY_NAME = "preserved"
_STATE_FILE_NAMES = (
    INDEX_FILE_NAME,
    LOCK_FILE_NAME,
    DATABASE_FILE_NAME,
    f"{DATABASE_FILE_NAME}-journal",
)
# Matches no content, so a file that has only this digest is preserved instead of deleted.
_UNKNOWN_DIGEST = ""
_HAS_NO_RESULT = "NOT EXISTS (SELECT 1 FROM results WHERE name_key = owner)"


def read_version_1_names(directory: Path) -> list[str]:
    """Return the relative paths that the index file in `directory` lists, if there is one.

    Raises:
        FileError: The index file is malformed, or has a newer format version.
    """
    index_path = directory / INDEX_FILE_NAME
    if not index_path.is_file():
        return []
    try:
        header, *names = map(json.loads, index_path.read_text().splitlines())
        check_format_version(directory, header["format_version"], FORMAT_VERSION)
        return [os.fspath(name) for name in names]
    except (ValueError, KeyError, TypeError) as error:
        raise FileError(index_path, "damaged; delete this file and rerun") from error


def write_index_header(directory: Path) -> None:
    """Write the current format version, which makes earlier releases refuse `directory`."""
    with atomic_write(directory / INDEX_FILE_NAME) as temporary_path:
        temporary_path.write_text(json.dumps({"format_version": FORMAT_VERSION}) + "\n")


def read_output_paths(directory: Path) -> set[Path]:
    """Return the real paths of the outputs and state files, if `directory` is an output directory.

    Raises:
        FileError: The index is malformed, or has a newer format version.
    """
    has_database = (directory / DATABASE_FILE_NAME).is_file()
    if not has_database and not (directory / INDEX_FILE_NAME).is_file():
        return set()
    root = directory.resolve()
    paths = {root / name for name in (*_STATE_FILE_NAMES, *read_version_1_names(directory))}
    if has_database:
        with open_database(directory, create=False) as connection:
            if is_initialized(connection):
                paths.update(OutputIndex(directory, connection).iterate_paths())
    return paths


class OutputIndex:
    """Writes and deletes the files of `directory`, and records them through `connection`.

    A name is a path relative to `directory`. An owner is the name key of a file's result.

    Attributes:
        preserved_names: The files that this instance moved to `PRESERVED_DIRECTORY_NAME`.
    """

    def __init__(self, directory: Path, connection: sqlite3.Connection) -> None:
        self.preserved_names: list[str] = []
        self._directory = directory
        self._root = directory.resolve()
        self._connection = connection

    def iterate_paths(self) -> Iterator[Path]:
        """Yield the listed files, and the temporary files that an interruption may have left."""
        query = f"SELECT name, {_HAS_NO_RESULT} FROM files"
        for name, has_no_result in self._connection.execute(query):
            path = self._root / os.fsdecode(name)
            yield path
            if has_no_result:
                yield get_temporary_path(path)

    def register_names(self, names: Iterable[str], owner: str | None = None) -> None:
        """List files of unknown content, as part of the open transaction."""
        for name in names:
            self._register_digest(name, _UNKNOWN_DIGEST, owner)

    def is_unmodified(self, name: str) -> bool:
        """Return whether the file `name` exists with content that forgeloc wrote."""
        path = self._directory / name
        if path.is_symlink() or not path.is_file():
            return False
        query = "SELECT 1 FROM files WHERE name = ? AND sha256 = ?"
        cursor = self._connection.execute(query, [os.fsencode(name), compute_sha256(path)])
        return cursor.fetchone() is not None

    def write_files(self, contents: Mapping[str, bytes], owner: str) -> None:
        """Write the files of one result, each atomically."""
        for name in contents:
            self._preserve_modified_file(name)
        with self._connection:
            for name, data in contents.items():
                self._register_digest(name, hashlib.sha256(data).hexdigest(), owner)
        for name, data in contents.items():
            with atomic_write(self._get_path(name)) as temporary_path:
                temporary_path.write_bytes(data)

    @contextmanager
    def replace_file(self, name: str) -> Iterator[Path]:
        """Yield a temporary path whose content atomically replaces the file `name`."""
        with atomic_write(self._directory / name) as temporary_path:
            yield temporary_path
            self._preserve_modified_file(name)
            digest = compute_sha256(temporary_path)
            self.accept_digest(name, digest)
        with self._connection:
            query = "DELETE FROM files WHERE name = ? AND sha256 != ?"
            self._connection.execute(query, [os.fsencode(name), digest])

    def accept_digest(self, name: str, digest: str) -> None:
        """Commit `digest` as a further unmodified state of the file `name`, which has no owner."""
        with self._connection:
            self._register_digest(name, digest, None)

    def delete_files(self, owner: str) -> None:
        """Delete the files of `owner`, and preserve those that were modified."""
        query = "SELECT DISTINCT name FROM files WHERE owner = ?"
        for (name,) in self._connection.execute(query, [owner]).fetchall():
            self._delete_file(os.fsdecode(name))
        with self._connection:
            self._connection.execute("DELETE FROM files WHERE owner = ?", [owner])

    def delete_orphans(self) -> None:
        """Apply `delete_files` to each owner whose result was deleted or never committed."""
        query = f"SELECT DISTINCT owner FROM files WHERE owner IS NOT NULL AND {_HAS_NO_RESULT}"
        for (owner,) in self._connection.execute(query).fetchall():
            self.delete_files(owner)

    def _register_digest(self, name: str, digest: str, owner: str | None) -> None:
        query = "INSERT OR REPLACE INTO files VALUES (?, ?, ?)"
        self._connection.execute(query, [os.fsencode(name), digest, owner])

    def _get_path(self, name: str) -> Path:
        """Return the path of `name`, which is untrusted: someone else may have written the index.

        Raises:
            FileError: The path is outside the output directory.
        """
        path = self._root / name
        if path.name == ".." or not path.parent.resolve().is_relative_to(self._root):
            raise FileError(path, f"outside the output directory {self._directory}")
        return path

    def _delete_file(self, name: str) -> None:
        try:
            path = self._get_path(name)
        except FileError:
            return
        self._preserve_modified_file(name)
        path.unlink(missing_ok=True)
        get_temporary_path(path).unlink(missing_ok=True)
        # An empty subdirectory would still disclose the name of a previous input directory.
        with suppress(OSError):
            for parent in path.relative_to(self._root).parents[:-1]:
                (self._root / parent).rmdir()

    def _preserve_modified_file(self, name: str) -> None:
        """Move the file `name` to the directory of preserved files, unless it is unmodified."""
        path = self._get_path(name)
        if not os.path.lexists(path) or self.is_unmodified(name):
            return
        relative_path = (path.parent.resolve() / path.name).relative_to(self._root)
        candidates = iterate_numbered_names(PurePosixPath(PRESERVED_DIRECTORY_NAME, relative_path))
        new_name = next(str(name) for name in candidates if not os.path.lexists(self._root / name))
        new_path = self._get_path(new_name)
        with self._connection:
            self.register_names([new_name])
        new_path.parent.mkdir(parents=True, exist_ok=True)
        path.rename(new_path)
        self.preserved_names.append(name)
