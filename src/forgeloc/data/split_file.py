"""Split files: CSV tables with the columns `image` (relative to the base directory) and `split`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from forgeloc.data.layouts.lists import parse_enum_cell, resolve_listed_path
from forgeloc.data.layouts.naming import SPLIT_ALIASES
from forgeloc.data.sample import ACTION_REPAIRED, Problem, Sample, get_relative_name
from forgeloc.data.splits import UNUSED
from forgeloc.errors import FileError
from forgeloc.files import check_format_version, normalize_name, read_table, write_table

FORMAT_VERSION = 1
_COLUMNS = ("image", "split", "kind", "mask", "host", "donor", "mends", "digest", "format_version")


def write_split(path: Path, samples: Sequence[Sample], base: Path) -> None:
    """Write one row per sample to the CSV file `path`, with paths relative to `base`."""
    rows = (
        {
            "image": sample.name,
            "split": sample.split,
            "kind": sample.kind,
            "mask": sample.mask and get_relative_name(sample.mask, base),
            "host": sample.host,
            "donor": sample.donor,
            "mends": " ".join(sample.repairs),
            "digest": sample.identity,
            "format_version": FORMAT_VERSION,
        }
        for sample in samples
    )
    write_table(path, _COLUMNS, rows)


def _read_image_splits(path: Path, base: Path) -> dict[Path, str]:
    """Map each image path in a split file to its split."""
    image_splits: dict[Path, str] = {}
    for line_number, row in read_table(path, ["image", "split"]):
        check_format_version(path, row.get("format_version") or FORMAT_VERSION, FORMAT_VERSION)
        split = parse_enum_cell(path, line_number, row, "split", SPLIT_ALIASES)
        if split is None or not row["image"]:
            raise FileError(
                path,
                f"line {line_number}: image and split must not be empty, "
                f"got image={row['image']!r}, split={row['split']!r}",
            )
        previous_split = image_splits.setdefault(resolve_listed_path(row["image"], base), split)
        if previous_split != split:
            raise FileError(
                path,
                f"line {line_number}: {row['image']} must be in one split, "
                f"got {previous_split} and {split}",
            )
    return image_splits


def apply_split(
    path: Path, samples: Sequence[Sample], base: Path
) -> tuple[list[Sample], list[Problem]]:
    """Assign the splits that the file `path` lists; unlisted samples become `UNUSED`.

    Returns:
        The samples, and problems for the rows whose image has moved or is not usable.

    Raises:
        FileError: The file is malformed or lists none of the samples.
    """
    image_splits = _read_image_splits(path, base)
    usable_images = {sample.image for sample in samples}
    images_by_name = defaultdict(list)
    for image in usable_images:
        images_by_name[normalize_name(image.name)].append(image)
    problems = []
    for image in [image for image in image_splits if image not in usable_images]:
        split = image_splits.pop(image)
        # Another copy of the dataset may store the same image in a different directory.
        matches = images_by_name[normalize_name(image.name)]
        if len(matches) == 1 and matches[0] not in image_splits and not image.exists():
            image_splits[matches[0]] = split
            message = f"not found; its split is assigned to {get_relative_name(matches[0], base)}"
            problems.append(Problem(image, "moved_image", message, ACTION_REPAIRED))
        elif split != UNUSED:
            message = f"assigned to {split} by {path.name}, but not among the usable images"
            problems.append(Problem(image, "missing_image", message))
    if not image_splits:
        raise FileError(path, f"lists none of the images under {base}")
    samples = [replace(sample, split=image_splits.get(sample.image, UNUSED)) for sample in samples]
    return samples, problems


def restore_split(path: Path, samples: Sequence[Sample], base: Path) -> list[Sample]:
    """Assign the splits that `write_split` saved in `path`.

    Raises:
        FileError: An image or mask of the train, val or test split is missing or has changed.
    """
    identities = {sample.image: sample.identity for sample in samples}
    for _, row in read_table(path, ["image", "split", "digest"]):
        image = resolve_listed_path(row["image"], base)
        if row["split"] != UNUSED and identities.get(image) != row["digest"]:
            raise FileError(
                image, f"the image or its mask is missing or has changed since {path} was written"
            )
    restored_samples, _ = apply_split(path, samples, base)
    return restored_samples
