"""A disk cache of the audit's result for each sample, valid while its files are unchanged."""

import hashlib
import json
import logging
import os
from collections.abc import Callable, Iterable
from dataclasses import fields
from operator import attrgetter
from pathlib import Path
from typing import Any

import cv2
import PIL

from forgeloc.data.sample import Problem, Sample, ValidationResult
from forgeloc.files import atomic_write

log = logging.getLogger(__name__)

_FIELD_NAMES = [field.name for field in fields(Sample)]
_get_field_values = attrgetter(*_FIELD_NAMES)
# Converters from JSON, for the types of field that it lacks.
_PARSERS_BY_TYPE: dict[object, Callable[[Any], Any]] = {
    Path: Path,
    Path | None: lambda text: text and Path(text),
    bytes: bytes.fromhex,
    tuple[str, ...]: tuple,
}
_PARSERS_BY_FIELD = {field.name: _PARSERS_BY_TYPE.get(field.type) for field in fields(Sample)}
# The packages whose code determines a result.
_AUDIT_PACKAGES = ("data", "imaging")


def get_cache_directory() -> Path:
    """Return `$FORGELOC_CACHE`, or else `forgeloc` in the user's cache directory."""
    user_directory = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("FORGELOC_CACHE") or Path(user_directory, "forgeloc"))


def _get_file_state(path: Path) -> tuple[int, ...]:
    """Return the size and timestamps of `path`, or an empty tuple if it is not accessible."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return ()
    # The change time reveals a replacement by a tool that preserves the modification time.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _hash_values(values: Iterable[object]) -> str:
    """Return 32 hexadecimal digits of a hash of the representations of `values`."""
    return hashlib.sha256(repr(list(values)).encode()).hexdigest()[:32]


def _compute_code_key() -> str:
    """Return a key that changes with the audit's source files and the decoders' versions."""
    package_root = Path(__file__).parents[1]
    paths = sorted(path for name in _AUDIT_PACKAGES for path in (package_root / name).rglob("*.py"))
    return _hash_values([PIL.__version__, cv2.__version__, *map(_get_file_state, paths)])


def compute_sample_key(sample: Sample) -> str:
    """Return a key that changes with any field of `sample` and any file that it names."""
    return _hash_values(
        (str(value), _get_file_state(value)) if isinstance(value, Path) else value
        for value in _get_field_values(sample)
    )


def _encode_result(sample: Sample, result: ValidationResult) -> list[Any]:
    """Return the fields of `sample` that `result` changes, and the fields of its problem."""
    changes = result.sample and {
        name: getattr(result.sample, name)
        for name in _FIELD_NAMES
        if getattr(result.sample, name) != getattr(sample, name)
    }
    problem = result.problem
    return [changes, problem and [problem.path, problem.kind, problem.message, problem.action]]


def _encode_value(value: Path | bytes) -> str:
    """Convert a value that JSON lacks to text."""
    return value.hex() if isinstance(value, bytes) else str(value)


def _decode_result(sample: Sample, entry: list[Any]) -> ValidationResult:
    """Invert `_encode_result`."""
    changes, problem_values = entry
    problem = problem_values and Problem(Path(problem_values[0]), *problem_values[1:])
    if changes is None:
        return ValidationResult(None, problem)
    values = dict(zip(_FIELD_NAMES, _get_field_values(sample), strict=True))
    for name, value in changes.items():
        parse_value = _PARSERS_BY_FIELD[name]
        values[name] = parse_value(value) if parse_value else value
    return ValidationResult(Sample(**values), problem)


class AuditCache:
    """The results of one dataset's last audit. A file that is not usable acts as an empty cache.

    Args:
        name: Identifies the dataset, the validator and its settings.
    """

    def __init__(self, name: str) -> None:
        self._code_key = _compute_code_key()
        self._path: Path | None = None
        self._entries: dict[str, list[Any]] = {}
        self._is_modified = False
        try:
            self._path = get_cache_directory() / "audit" / f"{_hash_values([name])}.json"
            self._entries = json.loads(self._path.read_bytes())[self._code_key]
        # RuntimeError: the user has no home directory.
        except (OSError, RuntimeError, ValueError, LookupError, TypeError) as error:
            log.debug("No cached audit for %s: %r", name, error)

    def get_result(self, key: str, sample: Sample) -> ValidationResult | None:
        """Return the stored result for `sample`, whose `compute_sample_key` is `key`, if any."""
        return _decode_result(sample, self._entries[key]) if key in self._entries else None

    def add_result(self, key: str, sample: Sample, result: ValidationResult) -> None:
        """Record `result`, unless a file was not readable, which may be temporary."""
        if not (result.problem and result.problem.kind == "unreadable"):
            self._entries[key] = _encode_result(sample, result)
            self._is_modified = True

    def save_results(self, keys: Iterable[str]) -> None:
        """Write the results for `keys` if any is new, and discard all others."""
        if not (self._is_modified and self._path):
            return
        entries = {key: self._entries[key] for key in keys if key in self._entries}
        try:
            with atomic_write(self._path) as temporary_path:
                content = json.dumps({self._code_key: entries}, default=_encode_value)
                temporary_path.write_text(content)
        except OSError as error:
            log.info("The audit is not cached (%s); FORGELOC_CACHE selects the directory", error)
