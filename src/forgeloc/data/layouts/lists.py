"""Layouts that list their files: CSV manifests, text lists and IMDL-BenCo's JSON files."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from os.path import normpath
from pathlib import Path
from typing import Any

from forgeloc.data.layouts.casia import add_casia_sources
from forgeloc.data.layouts.naming import (
    KIND_ALIASES,
    SPLIT_ALIASES,
    infer_mask_colour,
    normalize_token,
)
from forgeloc.data.layouts.sorted_order import read_imdlbenco_directory
from forgeloc.data.sample import AUTHENTIC, FORGED, Listing, Problem, Sample, get_relative_name
from forgeloc.errors import FileError
from forgeloc.files import normalize_name, read_json, read_table, read_text
from forgeloc.imaging.io import IMAGE_SUFFIXES

_NULL_VALUES = {"", "none", "negative", "null", "nan", "na", "n/a", "#n/a", "-", "?", "unknown"}
# A path ends at its extension, so it may contain spaces and commas whatever the delimiter is.
_EXTENSIONS = "|".join(suffix.removeprefix(".") for suffix in sorted(IMAGE_SUFFIXES))
_PATH_PATTERN = rf".+?\.(?:{_EXTENSIONS})"
_TEXT_ROW_PATTERN = re.compile(
    rf'"?(?P<image>{_PATH_PATTERN})"?'
    rf'(?:[\s,;]+(?:"?(?P<null_mask>none|negative)"?|"?(?P<mask>{_PATH_PATTERN})"?))?'
    rf'(?:[\s,;]+(?:"?(?P<label>[01])"?|"?{_PATH_PATTERN}"?))?'
    r"[\s,;]*",
    re.IGNORECASE,
)
_AUTHENTIC_LIST_PATTERN = re.compile(r"(?<![a-z])(real|au|auth|authentic|pristine)(?![a-z])")
_IMDLBENCO_DATASET_CLASSES = ("ManiDataset", "JsonDataset")


@lru_cache(maxsize=256)
def _index_directory(directory: Path, _mtime_ns: int) -> dict[str, Path]:
    """Map normalized names to the entries of `directory`; `_mtime_ns` invalidates the cache."""
    return {normalize_name(path.name): path for path in directory.iterdir()}


def _match_existing_path(path: Path) -> Path:
    """Return the existing path that equals `path` up to letter case and Unicode form, if any."""
    if path.exists() or path.parent == path:
        return path
    parent = _match_existing_path(path.parent)
    entries = _index_directory(parent, parent.stat().st_mtime_ns) if parent.is_dir() else {}
    return entries.get(normalize_name(path.name), parent / path.name)


def resolve_listed_path(text: str, base: Path) -> Path:
    """Resolve a path from a list file against `base`.

    Lists written on Windows or macOS may use backslashes, and may differ from the file system in
    letter case and Unicode form.
    """
    return _match_existing_path(Path(normpath(base / text.replace("\\", "/"))))


def _resolve_optional_path(text: str | None, base: Path) -> Path | None:
    """Resolve a listed path, or return None for a null value such as `NA`."""
    if text is None or text.lower() in _NULL_VALUES:
        return None
    return resolve_listed_path(text, base)


def parse_enum_cell(
    path: Path, line_number: int, row: Mapping[str, str], column: str, aliases: Mapping[str, str]
) -> str | None:
    """Return the value that `aliases` assigns to `row[column]`, or None if the cell is empty.

    Raises:
        FileError: The cell is not a key of `aliases`. The error cites `path` and `line_number`.
    """
    text = row.get(column, "")
    if text and normalize_token(text) not in aliases:
        choices = ", ".join(dict.fromkeys(aliases.values()))
        raise FileError(
            path, f"line {line_number}: {column} must be one of {choices}, got {text!r}"
        )
    return aliases.get(normalize_token(text))


def _create_sample(image: Path, mask: Path | None, kind: str | None) -> Sample:
    """Create the sample of one row; if `kind` is None, the presence of a mask means forged."""
    if kind == AUTHENTIC or (kind is None and mask is None):
        existing_mask = mask if mask and mask.exists() else None
        return add_casia_sources(Sample(image, AUTHENTIC, existing_mask))
    sample = add_casia_sources(Sample(image, kind or FORGED, mask, infer_mask_colour(mask)))
    # A specific kind in the list overrides the one that a CASIA file name implies.
    return sample if kind in (None, FORGED) else replace(sample, kind=kind)


def _exclude_forgeries_without_mask(samples: Iterable[Sample]) -> Listing:
    """Report the forgeries that have no mask, and list the other samples."""
    listing = Listing()
    for sample in samples:
        if sample.is_forged and sample.mask is None:
            message = "listed as forged, but without a mask"
            listing.problems.append(Problem(sample.image, "missing_mask", message))
        else:
            listing.samples.append(sample)
    return listing


def read_text_list(path: Path, base: Path) -> Listing:
    """Read MVSS-Net's `image mask label` rows, or TruFor's and CAT-Net's `image,mask[,jpeg]`."""
    # Single-column lists hold authentic images in TruFor, but forgeries in PSCC-Net.
    is_authentic_list = _AUTHENTIC_LIST_PATTERN.search(path.stem.lower())
    samples = []
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip(" \t,;") or line.startswith("#"):
            continue
        row = _TEXT_ROW_PATTERN.fullmatch(line.strip())
        if row is None:
            raise FileError(
                path, f"line {line_number}: expected `image [mask|None] [0|1]`, got {line[:80]!r}"
            )
        default_kind = None if row["mask"] or row["null_mask"] or is_authentic_list else FORGED
        image = resolve_listed_path(row["image"], base)
        mask = _resolve_optional_path(row["mask"], base)
        samples.append(_create_sample(image, mask, KIND_ALIASES.get(row["label"], default_kind)))
    return _exclude_forgeries_without_mask(samples)


def _is_string_pair(row: Any) -> bool:
    """Return whether `row` is a list or tuple of two strings."""
    return (
        isinstance(row, list | tuple)
        and len(row) == 2
        and all(isinstance(cell, str) for cell in row)
    )


def _read_imdlbenco_member(path: Path, member: str, base: Path) -> Listing:
    """Read one member of the training mix or test suite in `path`."""
    listing = read_imdlbenco(resolve_listed_path(member, base), base, is_member=True)
    if not listing.samples:
        raise FileError(path, f"member {member} contains no image with a mask or a label")
    return listing


def read_imdlbenco(path: Path, base: Path, *, is_member: bool = False) -> Listing:
    """Read a dataset in one of IMDL-BenCo's formats.

    Args:
        path: A directory with `Tp/` and `Gt/`, or a JSON file that holds `[image, mask]` pairs, a
            training mix of `[dataset class, path]` pairs, or a test suite `{name: path}`.
        base: Directory that the listed paths are relative to.
        is_member: Whether `path` is part of a mix or suite, and so must not be one itself.
    """
    if path.is_dir():
        return read_imdlbenco_directory(path)
    content = read_json(path)
    is_suite = isinstance(content, dict)
    rows = list(content.items()) if is_suite else content
    if not isinstance(rows, list) or not all(map(_is_string_pair, rows)):
        raise FileError(path, 'expected [[image, mask or "Negative"], ...] or {name: path}')
    listing = Listing()
    for key, value in rows:
        if not is_suite and key not in _IMDLBENCO_DATASET_CLASSES:
            image = resolve_listed_path(key, base)
            listing.samples.append(_create_sample(image, _resolve_optional_path(value, base), None))
            continue
        if is_member:
            raise FileError(path, "a training mix or test suite cannot be a member of another")
        member = _read_imdlbenco_member(path, value, base)
        member.samples = [
            replace(sample, subset=key) if is_suite else replace(sample, member=value)
            for sample in member.samples
        ]
        listing.extend(member)
    return listing


def _normalize_source_id(text: str, base: Path) -> str | None:
    """Return one ID for `Beach` and `beach`, for `7` and `7.0`, and for all forms of a path."""
    if text.lower() in _NULL_VALUES:
        return None  # Otherwise "NA" would be one source image that links all rows.
    if Path(text).suffix.lower() in IMAGE_SUFFIXES:
        text = get_relative_name(resolve_listed_path(text, base), base)
    return re.sub(r"^0*(\d+)(\.0+)?$", r"\1", normalize_name(text))


def _parse_manifest_kind(path: Path, line_number: int, row: Mapping[str, str]) -> str | None:
    """Return the kind that the `kind` and `label` columns state, if any."""
    kind = parse_enum_cell(path, line_number, row, "kind", KIND_ALIASES)
    label = parse_enum_cell(path, line_number, row, "label", KIND_ALIASES)
    if kind and label and (kind == AUTHENTIC) != (label == AUTHENTIC):
        raise FileError(
            path,
            f"line {line_number}: kind={row['kind']} and label={row['label']} disagree; "
            "label 1 means forged",
        )
    return kind or label


def _parse_manifest_row(path: Path, line_number: int, row: Mapping[str, str], base: Path) -> Sample:
    """Create the sample of one manifest row."""
    if not row["image"]:
        raise FileError(path, f"line {line_number}: image is empty, expected a path")
    image = resolve_listed_path(row["image"], base)
    kind = _parse_manifest_kind(path, line_number, row)
    if "mask" in row:
        sample = _create_sample(image, _resolve_optional_path(row["mask"], base), kind)
        if sample.is_forged and sample.mask is None:
            return sample  # The row is excluded, so its other cells need not be valid.
    elif mask_columns := [column for column in row if re.search("mask|gt|truth", column)]:
        raise FileError(path, f"rename the column {mask_columns[0]!r} to 'mask'")
    elif kind:
        sample = Sample(image, kind)
    else:
        raise FileError(path, f"line {line_number}: expected a mask, a kind or a label")
    host, donor, original = (
        _normalize_source_id(row.get(column, ""), base) for column in ("host", "donor", "original")
    )
    return replace(
        sample,
        host=host or sample.host or original,
        donor=donor or sample.donor,
        original=_resolve_optional_path(row.get("original"), base),
        split=parse_enum_cell(path, line_number, row, "split", SPLIT_ALIASES),
    )


def _resolve_source_references(samples: Sequence[Sample], base: Path) -> list[Sample]:
    """Replace each source ID that is the path of a listed image by that image's host ID."""
    path_ids = [normalize_name(get_relative_name(sample.image, base)) for sample in samples]
    source_ids = {source_id for sample in samples for source_id in (sample.host, sample.donor)}
    host_by_path: dict[str | None, str] = {
        path_id: sample.host or path_id
        for sample, path_id in zip(samples, path_ids, strict=True)
        if path_id in source_ids
    }
    resolved_samples = []
    for sample, path_id in zip(samples, path_ids, strict=True):
        host = sample.host or host_by_path.get(path_id)
        donor = host_by_path.get(sample.donor, sample.donor)
        resolved_samples.append(replace(sample, host=host_by_path.get(host, host), donor=donor))
    return resolved_samples


def read_manifest(path: Path, base: Path) -> Listing:
    """Read a CSV manifest with one row per image. docs/datasets.md lists the columns."""
    rows = read_table(path, ["image"])
    samples = [_parse_manifest_row(path, line_number, row, base) for line_number, row in rows]
    # A manifest without a mask column provides image-level labels only.
    has_mask_column = any("mask" in row for _, row in rows)
    listing = _exclude_forgeries_without_mask(samples) if has_mask_column else Listing(samples)
    return Listing(_resolve_source_references(listing.samples, base), listing.problems)
