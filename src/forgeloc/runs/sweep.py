"""The record of a sweep's overrides, which names its rows and guards its directory."""

import itertools
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from forgeloc.config import RESUME_IGNORED_KEYS
from forgeloc.errors import FileError
from forgeloc.files import check_format_version, read_json, sanitize_directory_name, write_json
from forgeloc.runs.directory import RunDirectory
from forgeloc.runs.extension import LIMIT_KEYS

FORMAT_VERSION = 1
_RECORD_FILE = "sweep.json"
_MAX_ROW_NAME_LENGTH = 120
_TRUNCATED_ROW_NAME_LENGTH = 110


def get_override_key(override: str) -> str:
    """Return the text of `override` before the `=`, including any `+` or `~` prefix."""
    return override.partition("=")[0]


@dataclass(frozen=True)
class SweepRecord:
    """The content of `sweep.json`.

    Attributes:
        overrides: The overrides of each key, such as `"seed": ["seed=0", "seed=1"]`.
        varied_keys: The keys that distinguish the rows and appear in their names.
    """

    overrides: dict[str, list[str]]
    varied_keys: list[str]

    @classmethod
    def load(cls, directory: Path) -> Self | None:
        """Read the record of the sweep in `directory`; return None if there is none.

        Raises:
            FileError: The record is malformed, or a newer release wrote it.
        """
        path = directory / _RECORD_FILE
        if not path.is_file():
            return None
        content = read_json(path)
        try:
            check_format_version(directory, content["format_version"], FORMAT_VERSION)
            return cls(content["overrides"], content["named_by"])
        except (KeyError, TypeError) as error:
            cause = "not a sweep record; expected the keys format_version, overrides and named_by"
            raise FileError(path, cause) from error

    def save(self, directory: Path) -> None:
        """Write the record into the sweep's `directory`."""
        content = {
            "format_version": FORMAT_VERSION,
            "overrides": self.overrides,
            "named_by": self.varied_keys,
        }
        write_json(directory / _RECORD_FILE, content)

    def get_row_name(self, overrides: Iterable[str]) -> str:
        """Return the subdirectory name of the row that has `overrides`.

        A name that was sanitized or truncated ends in a checksum, so that it remains unique.
        """
        varied_overrides = [
            override for override in overrides if get_override_key(override) in self.varied_keys
        ]
        text = ",".join(sorted(varied_overrides)) or "run"
        name = sanitize_directory_name(text)
        if name == text and len(name) <= _MAX_ROW_NAME_LENGTH:
            return name
        return f"{name[-_TRUNCATED_ROW_NAME_LENGTH:]}_{zlib.crc32(text.encode()):08x}"

    def list_rows(self) -> dict[str, tuple[str, ...]]:
        """Return the overrides of the varied keys for each row, by subdirectory name."""
        axes = [items for key, items in self.overrides.items() if key in self.varied_keys]
        return {self.get_row_name(row): row for row in itertools.product(*axes)}


def _replace_limits(record: SweepRecord, overrides: Mapping[str, list[str]]) -> SweepRecord:
    """Return `record` with the training limits of `overrides`; each row checks that they grow."""
    limits = {
        key: items
        for key, items in overrides.items()
        if key.lstrip("+") in LIMIT_KEYS and key not in record.varied_keys and len(items) == 1
    }
    return SweepRecord(record.overrides | limits, record.varied_keys)


def _extend_record(
    record: SweepRecord, overrides: Mapping[str, list[str]], directory: Path
) -> SweepRecord:
    """Add new values of the varied keys to `record`, and reject any other difference."""
    for key in sorted(record.overrides.keys() | overrides.keys()):
        is_extensible = key in record.varied_keys and key in overrides
        if record.overrides.get(key) != overrides.get(key) and not is_extensible:
            stored_text = " ".join(record.overrides.get(key, [f"no {key}"]))
            requested_text = " ".join(overrides.get(key, [f"no {key}"]))
            hint = ", or pass extend=true" if key.lstrip("+") in LIMIT_KEYS else ""
            raise FileError(
                directory,
                f"contains another sweep; choose another directory{hint}\n"
                f"  {stored_text} stored, {requested_text} requested",
            )
    merged_overrides = {
        key: list(dict.fromkeys(items + overrides[key])) for key, items in record.overrides.items()
    }
    return SweepRecord(merged_overrides, record.varied_keys)


def record_sweep(directory: Path, overrides: Mapping[str, list[str]]) -> SweepRecord:
    """Write the record of a sweep that is about to start, and return it.

    Args:
        directory: The sweep directory. If it has results, its record is extended.
        overrides: The overrides of each key, one per swept value.

    Raises:
        FileError: The sweep has results, and `overrides` changes more than the values of the
            keys that it varies.
    """
    requested = {key: items for key, items in overrides.items() if key not in RESUME_IGNORED_KEYS}
    stored_record = SweepRecord.load(directory)
    if stored_record and any(RunDirectory(path).has_results() for path in directory.iterdir()):
        if [item.lower() for item in overrides.get("extend", [])] == ["extend=true"]:
            stored_record = _replace_limits(stored_record, requested)
        record = _extend_record(stored_record, requested, directory)
    else:
        varied_keys = [key for key, items in requested.items() if len(items) > 1 or key == "seed"]
        record = SweepRecord(requested, varied_keys)
    record.save(directory)
    return record
