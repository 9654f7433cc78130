"""Pairing another tool's maps and image scores with samples, by name."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from forgeloc.data.layouts.naming import make_subdirectory_key
from forgeloc.data.pairing import (
    Pairing,
    get_bare_map_stem,
    get_bare_stem,
    get_stem,
    pair_by_subdirectory,
)
from forgeloc.data.sample import Sample
from forgeloc.errors import FileError, ForgelocError
from forgeloc.evaluation.map_files import find_map_files, read_score_table

# The key functions of a sample and of its map, in order of precedence.
_PAIRING_RULES = [
    (get_stem, get_stem),
    (get_bare_stem, get_stem),
    (get_stem, get_bare_map_stem),
    (get_bare_stem, get_bare_map_stem),
]
_MAX_LISTED_CANDIDATES = 5
_MAX_LISTED_UNPAIRED = 10


def _reject_ambiguous_pairs(pairing: Pairing, noun: str) -> None:
    """Raise `FileError` if several maps or scores could belong to one sample."""
    ambiguous = dict(pairing.ambiguous)
    # Tools save the ground truth or a thresholded mask beside a map; either name could match best.
    orphans = {(path.parent, get_bare_map_stem(path)): path for path in pairing.orphans}
    for image_path, map_path in pairing.pairs.items():
        if orphan_path := orphans.get((map_path.parent, get_bare_map_stem(map_path))):
            ambiguous[image_path] = [map_path, orphan_path]
    if ambiguous:
        image_path, candidates = next(iter(ambiguous.items()))
        names = ", ".join(map(str, candidates[:_MAX_LISTED_CANDIDATES]))
        raise FileError(image_path, f"ambiguous pairing, expected one {noun} per image: {names}")


def _pair_with_samples(
    subdirectories: Mapping[Path, Path], samples: Sequence[Sample], source: Path, noun: str
) -> Pairing:
    """Find exactly one key of `subdirectories` for each sample, by file name and subdirectory."""
    sample_subdirectories = {sample.image: Path(sample.name).parent for sample in samples}
    all_subdirectories = {**subdirectories, **sample_subdirectories}

    def get_subdirectory_key(path: Path) -> tuple[str, ...]:
        return make_subdirectory_key(all_subdirectories[path], ignore_mask_directories=False)

    pairing = pair_by_subdirectory(
        sample_subdirectories, subdirectories, _PAIRING_RULES, get_subdirectory_key
    )
    _reject_ambiguous_pairs(pairing, noun)
    if pairing.unpaired:
        names = ", ".join(path.name for path in pairing.unpaired[:_MAX_LISTED_UNPAIRED])
        raise ForgelocError(
            f"{source} has no {noun} for {len(pairing.unpaired)} of {len(samples)} images: {names}"
        )
    return pairing


def pair_maps(map_directory: Path, samples: Sequence[Sample]) -> Pairing:
    """Pair each sample's image path with its map file.

    Raises:
        ForgelocError: A sample has no map or several, or the directory holds the dataset's files.
    """
    map_paths = find_map_files(map_directory)
    subdirectories = {path: path.relative_to(map_directory).parent for path in map_paths}
    if any(sample.mask in subdirectories or sample.image in subdirectories for sample in samples):
        raise FileError(map_directory, "contains the dataset's files, expected only maps")
    return _pair_with_samples(subdirectories, samples, map_directory, "map")


def pair_scores(score_path: Path, samples: Sequence[Sample]) -> dict[Path, float]:
    """Return the score in the CSV file `score_path` of each sample's image path.

    Raises:
        ForgelocError: The file is invalid, or a sample has no score or several.
    """
    scores = read_score_table(score_path)
    subdirectories = {name: name.parent for name in scores}
    pairing = _pair_with_samples(subdirectories, samples, score_path, "score")
    return {image_path: scores[name] for image_path, name in pairing.pairs.items()}
