"""The SQLite database that holds the state of an output directory.

The tables and the report are exported from it. Its transactions keep the state consistent after a
kill or a full disk, and its indexes keep memory independent of the number of images.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from forgeloc.errors import FileError

DATABASE_FILE_NAME = ".forgeloc_state.sqlite"

_SCHEMA = """
-- Deleted rows may hold GPS coordinates, and the directory may be shared.
PRAGMA secure_delete = ON;
BEGIN;
CREATE TABLE IF NOT EXISTS results (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name_key TEXT NOT NULL UNIQUE,
    absolute_location TEXT,
    relative_location TEXT,
    sha256 TEXT,
    settings_key TEXT,
    fingerprint BLOB,
    content TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS results_by_sha256 ON results (sha256);
CREATE INDEX IF NOT EXISTS results_by_absolute_location ON results (absolute_location);
CREATE INDEX IF NOT EXISTS results_by_relative_location ON results (relative_location);
CREATE TABLE IF NOT EXISTS models (model_id TEXT PRIMARY KEY, content TEXT NOT NULL);
-- A file has several digests while it is being replaced. `owner` is a `results.name_key`.
CREATE TABLE IF NOT EXISTS files (
    name BLOB NOT NULL,
    sha256 TEXT NOT NULL,
    owner TEXT,
    PRIMARY KEY (name, sha256)
);
CREATE INDEX IF NOT EXISTS files_by_owner ON files (owner);
CREATE TABLE IF NOT EXISTS input_digests (stat_key TEXT PRIMARY KEY, sha256 TEXT NOT NULL);
COMMIT;
"""


@contextmanager
def open_database(directory: Path, *, create: bool) -> Iterator[sqlite3.Connection]:
    """Connect to the database of `directory`; with `create`, add the missing tables.

    Raises:
        FileError: The database is damaged, or cannot be read or written within the block.
    """
    path = directory / DATABASE_FILE_NAME
    try:
        with closing(sqlite3.connect(path)) as connection:
            if create:
                connection.executescript(_SCHEMA)
            yield connection
    except sqlite3.DatabaseError as error:
        if getattr(error, "sqlite_errorname", "") in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
            remedy = "delete this file to rebuild it from results.jsonl"
        else:
            remedy = "completed results are kept, and a rerun continues from them"
        raise FileError(path, f"{error}; {remedy}") from error


def is_initialized(connection: sqlite3.Connection) -> bool:
    """Return whether a transaction with `mark_initialized` was committed."""
    return bool(connection.execute("PRAGMA user_version").fetchone()[0])


def mark_initialized(connection: sqlite3.Connection) -> None:
    """Record, as part of the open transaction, that the earlier results are imported."""
    connection.execute("PRAGMA user_version = 1")
