"""The `folder` layout: any directory tree of images and masks with matching names."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from forgeloc.data.layouts.casia import add_casia_sources
from forgeloc.data.layouts.naming import (
    AUTHENTIC_DIRECTORIES,
    KIND_ALIASES,
    find_split_name,
    infer_mask_colour,
    is_mask_directory,
    remove_role_tokens,
    tokenize_name,
)
from forgeloc.data.pairing import MASK_NAME_RULES, MASK_SUFFIX_PATTERN, pair_by_subdirectory
from forgeloc.data.sample import AUTHENTIC, FORGED, FORGED_KINDS, Listing, Sample
from forgeloc.imaging.io import find_images


class _Directory(NamedTuple):
    """What the names from the dataset's root down to one directory state about its files."""

    holds_masks: bool
    holds_authentic_images: bool
    forged_kind: str
    split: str | None
    pairing_key: tuple[str, ...]


@lru_cache(maxsize=1024)
def _parse_directory(names: tuple[str, ...]) -> _Directory:
    """Interpret the components `names` of a directory's path, relative to the root."""
    tokens = [token for name in names for token in tokenize_name(name)]
    kinds = {KIND_ALIASES.get(token) for token in tokens}
    return _Directory(
        holds_masks=any(map(is_mask_directory, tokens)),
        holds_authentic_images=not AUTHENTIC_DIRECTORIES.isdisjoint(tokens),
        forged_kind=next((kind for kind in FORGED_KINDS if kind in kinds), FORGED),
        split=find_split_name(tokens),
        pairing_key=remove_role_tokens(tokens),
    )


def _classify_files(
    directories: Mapping[Path, _Directory],
) -> tuple[list[Path], list[Path], list[Path]]:
    """Separate the files that key `directories` into forged images, authentic images and masks."""
    has_mask_directory = any(directory.holds_masks for directory in directories.values())
    forged_images, authentic_images, masks = [], [], []
    for path, directory in directories.items():
        # If there is a mask directory, a file such as `face_mask.jpg` outside it is an image.
        if has_mask_directory:
            is_mask = directory.holds_masks
        else:
            is_mask = MASK_SUFFIX_PATTERN.search(path.stem) is not None
        if is_mask:
            masks.append(path)
        elif directory.holds_authentic_images:
            authentic_images.append(path)
        else:
            forged_images.append(path)
    return forged_images, authentic_images, masks


def read_folder_layout(root: Path) -> Listing:
    """List the images under `root`; directory names determine role, kind and split."""
    root_depth = len(root.parts)
    directories = {path: _parse_directory(path.parts[root_depth:-1]) for path in find_images(root)}

    def get_subdirectory_key(path: Path) -> tuple[str, ...]:
        return directories[path].pairing_key

    forged_images, authentic_images, masks = _classify_files(directories)
    pairing = pair_by_subdirectory(forged_images, masks, MASK_NAME_RULES, get_subdirectory_key)
    # Authentic images may have masks too; the audit checks that those are empty.
    authentic_masks = pair_by_subdirectory(
        authentic_images, pairing.orphans, MASK_NAME_RULES, get_subdirectory_key
    ).pairs
    pairing.orphans = sorted(set(pairing.orphans) - set(authentic_masks.values()))

    samples = []
    for image in authentic_images:
        split = directories[image].split
        samples.append(Sample(image, AUTHENTIC, authentic_masks.get(image), split=split))
    for image, mask in pairing.pairs.items():
        kind, split = directories[image].forged_kind, directories[image].split
        samples.append(Sample(image, kind, mask, infer_mask_colour(mask), split=split))
    return Listing([add_casia_sources(sample) for sample in samples], pairing.list_problems())
