"""Conventional names of directories, mask files, splits and forgery kinds."""

import re
from collections.abc import Iterable
from pathlib import Path

from forgeloc.data.sample import AUTHENTIC, COPY_MOVE, FORGED, REMOVAL, SPLICE

# All names in this module are in the form that `normalize_token` returns.
_MASK_DIRECTORY_PATTERN = re.compile(r"gts?|masks?|labels?|annotations?|.*groundtruths?|.*masks")
_IMAGE_DIRECTORIES = {"image", "images", "img", "imgs", "tp", "tampered", "fake", "fakes", "forged"}
AUTHENTIC_DIRECTORIES = {
    "au",
    "authentic",
    "real",
    "pristine",
    "original",
    "originals",
    "untouched",
}

SPLIT_ALIASES = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
    "unused": "unused",
}

KIND_ALIASES = {
    **dict.fromkeys(["0", "0.0", "false", "no", "negative", *AUTHENTIC_DIRECTORIES], AUTHENTIC),
    **dict.fromkeys(["1", "1.0", "true", "yes", "forged", "fake", "tampered", "tp"], FORGED),
    **dict.fromkeys(["splice", "splicing", "splicerandmask", "sp"], SPLICE),
    **dict.fromkeys(["copymove", "cm"], COPY_MOVE),
    **dict.fromkeys(["removal", "inpainting"], REMOVAL),
}


def normalize_token(token: str) -> str:
    """Case-fold `token` and remove its separators: `Ground_Truth` gives `groundtruth`."""
    return re.sub(r"[\s_\-]", "", token.casefold())


def tokenize_name(name: str) -> list[str]:
    """Return `name` as one normalized token, or as two if it starts or ends with a split name.

    For example, `masks_train` gives `["train", "masks"]`.
    """
    parts = re.split(r"[\s_\-]+", name.casefold())
    split_parts = [part for part in (parts[0], parts[-1]) if part in SPLIT_ALIASES]
    if len(parts) == 1 or not split_parts:
        return [normalize_token(name)]
    parts.remove(split_parts[0])
    return [split_parts[0], "".join(parts)]


def find_split_name(tokens: Iterable[str]) -> str | None:
    """Return the split denoted by the first token that is a split alias, or None."""
    return next((SPLIT_ALIASES[token] for token in tokens if token in SPLIT_ALIASES), None)


def is_mask_directory(name: str) -> bool:
    """Return whether `name` is a conventional name for a directory of masks."""
    return _MASK_DIRECTORY_PATTERN.fullmatch(normalize_token(name)) is not None


def is_in_mask_directory(path: Path, root: Path) -> bool:
    """Return whether any directory between `root` and the file `path` is a mask directory."""
    return any(map(is_mask_directory, path.parent.relative_to(root).parts))


def remove_role_tokens(
    tokens: Iterable[str], *, ignore_mask_directories: bool = True
) -> tuple[str, ...]:
    """Drop the tokens that name an image directory and, by default, a mask directory."""
    return tuple(
        token
        for token in tokens
        if token not in _IMAGE_DIRECTORIES
        and not (ignore_mask_directories and is_mask_directory(token))
    )


def make_subdirectory_key(
    relative_directory: Path, *, ignore_mask_directories: bool = True
) -> tuple[str, ...]:
    """Return the key for `pair_by_subdirectory`: `images/Cam_A` and `masks/camA` give `("cama",)`.

    Args:
        relative_directory: The directory of a file, relative to the root of its tree.
        ignore_mask_directories: If false, the names of mask directories remain in the key.
    """
    tokens = map(normalize_token, relative_directory.parts)
    return remove_role_tokens(tokens, ignore_mask_directories=ignore_mask_directories)


def infer_mask_colour(mask_path: Path | None) -> str:
    """Return the colour of the forged region: green for Columbia's edge masks, otherwise white."""
    return "green" if mask_path and mask_path.stem.lower().endswith("_edgemask") else "white"
