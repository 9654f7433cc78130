"""The rows and the models of an output directory, and the identity of each row's input file."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from forgeloc.files import compute_sha256, normalize_name
from forgeloc.prediction.duplicates import ImageHashes, find_duplicates
from forgeloc.prediction.results import Row


class Location(NamedTuple):
    """Hashes of an input's real path. Either identifies it, so that directories can be moved.

    Attributes:
        absolute: Unchanged if only the output directory moves.
        relative: Of the path relative to the output directory; unchanged if both move together.
    """

    absolute: str | None = None
    relative: str | None = None


class Record(NamedTuple):
    """A row with the state that is not exported.

    Attributes:
        row: The row, without links to duplicates.
        location: Identifies the input file; empty for an imported row.
        settings_key: Identifies the model, the reference and the options; None if unknown.
        fingerprint: The perceptual hash of the image; empty if it was not decoded.
    """

    row: Row
    location: Location = Location()
    settings_key: str | None = None
    fingerprint: bytes = b""

    @property
    def name_key(self) -> str:
        """The key of the row, and the owner of its files."""
        return normalize_name(self.row["name"])


def compute_key(*values: Any) -> str:
    """Return the SHA-256 hex digest of JSON-compatible `values`."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


class ResultStore:
    """Queries the database of `directory`. The caller commits the changes."""

    def __init__(self, directory: Path, connection: sqlite3.Connection) -> None:
        self._root = directory.resolve()
        self._connection = connection

    def get_location(self, path: Path) -> Location:
        """Return the identity of the input `path`, which does not disclose the path."""
        real_path = Path(os.path.realpath(path))
        is_same_drive = real_path.drive == self._root.drive
        relative_path = os.path.relpath(real_path, self._root) if is_same_drive else real_path
        return Location(compute_key(str(real_path)), compute_key(str(relative_path)))

    def get_input_sha256(self, path: Path) -> str | None:
        """Return the digest of a regular file, or None. An unchanged file is not read again."""
        try:
            if not path.is_file():
                return None
            status = path.stat()
            # The change time also reveals an edit after which the modification time was restored.
            stat_key = compute_key(
                os.path.realpath(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns
            )
            query = "SELECT sha256 FROM input_digests WHERE stat_key = ?"
            if cached := self._connection.execute(query, [stat_key]).fetchone():
                return cached[0]
            digest = compute_sha256(path)
        except OSError:
            return None
        self._connection.execute("INSERT INTO input_digests VALUES (?, ?)", [stat_key, digest])
        return digest

    def find_by_location(self, location: Location) -> list[Record]:
        """Return the records of every content that the input file has had."""
        return list(self._select("absolute_location = ? OR relative_location = ?", *location))

    def find_imported(self, sha256: str | None) -> Iterator[Record]:
        """Yield the imported records with this digest; for None, those of undecoded files."""
        return self._select("absolute_location IS NULL AND sha256 IS ?", sha256)

    def find_by_content(self, sha256: str | None, settings_key: str) -> Record | None:
        """Return a result of the same bytes under the same settings, at any location."""
        records = self._select("sha256 = ? AND settings_key = ?", sha256, settings_key)
        return next((record for record in records if record.row["status"] == "ok"), None)

    def has_name(self, name: str) -> bool:
        """Return whether a row has `name`, ignoring case and Unicode composition."""
        return any(self._select("name_key = ?", normalize_name(name)))

    def insert_record(self, record: Record) -> None:
        """Add `record` after all others. Its name must be unused."""
        self._connection.execute(
            "INSERT INTO results VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
            [
                record.name_key,
                *record.location,
                record.row["sha256"],
                record.settings_key,
                record.fingerprint,
                json.dumps(record.row),
            ],
        )

    def update_record(self, record: Record) -> None:
        """Store the location and the row of `record`, whose name is unchanged."""
        self._connection.execute(
            "UPDATE results SET absolute_location = ?, relative_location = ?, content = ?"
            " WHERE name_key = ?",
            [*record.location, json.dumps(record.row), record.name_key],
        )

    def delete_record(self, record: Record) -> None:
        """Delete `record`, but not its files."""
        self._connection.execute("DELETE FROM results WHERE name_key = ?", [record.name_key])

    def delete_all(self) -> None:
        """Delete all records, models and cached digests."""
        for table in ("results", "models", "input_digests"):
            self._connection.execute(f"DELETE FROM {table}")

    def iterate_rows(self) -> Iterator[Row]:
        """Yield the rows in order of examination, with the links to their duplicates."""
        query = (
            "SELECT json_extract(content, '$.name'), sha256, fingerprint FROM results"
            " WHERE sha256 IS NOT NULL ORDER BY id"
        )
        links = find_duplicates([ImageHashes(*row) for row in self._connection.execute(query)])
        for record in self._select("TRUE"):
            yield record.row | links.get(record.row["name"], {"identical_to": [], "similar_to": []})

    def insert_model(self, model_id: str, description: dict[str, Any]) -> None:
        """Add the description of a model."""
        query = "INSERT OR REPLACE INTO models VALUES (?, ?)"
        self._connection.execute(query, [model_id, json.dumps(description)])

    def delete_unused_models(self) -> None:
        """Delete the models that no row names."""
        self._connection.execute(
            "DELETE FROM models WHERE model_id NOT IN"
            " (SELECT ifnull(json_extract(content, '$.model_id'), '') FROM results)"
        )

    def read_models(self) -> dict[str, dict[str, Any]]:
        """Return the description of each model, by `model_id`."""
        cursor = self._connection.execute("SELECT model_id, content FROM models ORDER BY model_id")
        return {model_id: json.loads(content) for model_id, content in cursor}

    def _select(self, condition: str, *parameters: str | None) -> Iterator[Record]:
        cursor = self._connection.execute(
            "SELECT content, absolute_location, relative_location, settings_key, fingerprint"
            f" FROM results WHERE {condition} ORDER BY id",
            parameters,
        )
        for content, absolute, relative, settings_key, fingerprint in cursor:
            yield Record(
                json.loads(content), Location(absolute, relative), settings_key, fingerprint
            )
