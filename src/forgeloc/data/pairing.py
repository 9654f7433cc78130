"""Pairing of images with masks or maps by file name, never by position in a listing."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from forgeloc.data.sample import Problem
from forgeloc.files import normalize_name

MASK_SUFFIX_PATTERN = re.compile(
    r"[_\-. ](gt\d?|mask|masks|edgemask|label|truth|ground[_\- ]?truth|seg)$", re.IGNORECASE
)
_MAP_SUFFIX_PATTERN = re.compile(r"[_\-. ](map|pred|prediction|heatmap|prob|out|output)$")
_ROLE_PREFIX_PATTERN = re.compile(r"^(gt|mask|label|img|image)[_\- ]")
_INNER_EXTENSION_PATTERN = re.compile(r"\.(jpe?g|png|tiff?|bmp|webp|heic)$")
_MAX_REPORTED_CANDIDATES = 5

KeyFunction = Callable[[Path], Hashable]
# An image and a partner file match if the first function's key equals the second function's.
PairingRule = tuple[KeyFunction, KeyFunction]


def get_stem(path: Path) -> str:
    """Return the stem of `path`, normalized for letter case and Unicode form."""
    return normalize_name(path.stem)


def get_bare_stem(path: Path) -> str:
    """Return the stem without a mask suffix or inner extension: `a.jpg_gt.png` gives `a`."""
    return _INNER_EXTENSION_PATTERN.sub("", MASK_SUFFIX_PATTERN.sub("", get_stem(path)))


def get_unprefixed_stem(path: Path) -> str:
    """Return the stem without a role prefix: `mask_1.png` and `img_1.png` give `1`."""
    return _ROLE_PREFIX_PATTERN.sub("", get_stem(path))


def get_bare_map_stem(path: Path) -> str:
    """Return the stem as `get_bare_stem` does, but also without a map suffix such as `_pred`."""
    stem = _MAP_SUFFIX_PATTERN.sub("", MASK_SUFFIX_PATTERN.sub("", get_stem(path)))
    return _INNER_EXTENSION_PATTERN.sub("", stem)


MASK_NAME_RULES: list[PairingRule] = [
    (get_stem, get_stem),
    (get_stem, get_bare_stem),
    (get_stem, get_unprefixed_stem),
    (get_unprefixed_stem, get_unprefixed_stem),
]


@dataclass
class Pairing:
    """The result of pairing images with partner files (masks or maps).

    Attributes:
        pairs: The partner of each image that has exactly one.
        ambiguous: For each image whose key is not unique, all files with that key.
        unpaired: Images without a partner.
        orphans: Partner files without an image.
    """

    pairs: dict[Path, Path] = field(default_factory=dict)
    ambiguous: dict[Path, list[Path]] = field(default_factory=dict)
    unpaired: list[Path] = field(default_factory=list)
    orphans: list[Path] = field(default_factory=list)

    def list_problems(self) -> list[Problem]:
        """Return a problem for each ambiguous image, unpaired image and orphan mask."""
        problems = []
        for image, candidates in self.ambiguous.items():
            names = ", ".join(
                f"{path.parent.name}/{path.name}" for path in candidates[:_MAX_REPORTED_CANDIDATES]
            )
            problems.append(Problem(image, "ambiguous_mask", f"ambiguous file names: {names}"))
        for image in self.unpaired:
            problems.append(Problem(image, "missing_mask", "no mask matches this image's name"))
        for mask in self.orphans:
            problems.append(Problem(mask, "orphan_mask", "no image matches this mask's name"))
        return problems


def _group_paths(paths: Iterable[Path], get_key: KeyFunction) -> dict[Hashable, list[Path]]:
    """Group `paths` by key, preserving their order."""
    groups = defaultdict(list)
    for path in paths:
        groups[get_key(path)].append(path)
    return groups


def pair_files(
    images: Iterable[Path], partners: Iterable[Path], rules: Sequence[PairingRule]
) -> Pairing:
    """Pair images with partner files; each rule applies to what the earlier rules left over."""
    pairing = Pairing()
    # Dictionaries serve as ordered sets.
    remaining_images = dict.fromkeys(images)
    remaining_partners = dict.fromkeys(partners)
    for get_image_key, get_partner_key in rules:
        partner_groups = _group_paths(remaining_partners, get_partner_key)
        for key, image_group in _group_paths(remaining_images, get_image_key).items():
            partner_group = partner_groups.get(key)
            if not partner_group:
                continue
            if len(image_group) == len(partner_group) == 1:
                pairing.pairs[image_group[0]] = partner_group[0]
            else:
                pairing.ambiguous |= dict.fromkeys(image_group, image_group + partner_group)
            for path in image_group:
                del remaining_images[path]
            for path in partner_group:
                del remaining_partners[path]
    pairing.unpaired = list(remaining_images)
    pairing.orphans = list(remaining_partners)
    return pairing


def restrict_rules(rules: Sequence[PairingRule], get_scope: KeyFunction) -> list[PairingRule]:
    """Return `rules` restricted to files with an equal scope, such as their directory."""

    def add_scope(get_key: KeyFunction) -> KeyFunction:
        return lambda path: (get_scope(path), get_key(path))

    return [(add_scope(image_key), add_scope(partner_key)) for image_key, partner_key in rules]


def pair_by_subdirectory(
    images: Iterable[Path],
    partners: Iterable[Path],
    rules: Sequence[PairingRule],
    get_subdirectory_key: Callable[[Path], tuple[str, ...]],
) -> Pairing:
    """Pair files with equal subdirectory keys, then those where one key is a subset of the other.

    For example, `images/test/1.png` pairs with `masks/1.png`, but `images/camA/1.png` does not
    pair with `masks/camB/1.png`.
    """
    pairing = pair_files(images, partners, [*restrict_rules(rules, get_subdirectory_key), *rules])
    for image, partner in list(pairing.pairs.items()):
        image_tokens = set(get_subdirectory_key(image))
        partner_tokens = set(get_subdirectory_key(partner))
        if not (image_tokens <= partner_tokens or partner_tokens <= image_tokens):
            del pairing.pairs[image]
            pairing.unpaired.append(image)
            pairing.orphans.append(partner)
    return pairing
