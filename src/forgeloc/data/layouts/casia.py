"""CASIA v1 and v2. Copies differ in directory structure, so files are identified by name."""

import re
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path

from forgeloc.data.fingerprints import CASIA_ID_PREFIX
from forgeloc.data.layouts.naming import is_in_mask_directory
from forgeloc.data.pairing import MASK_NAME_RULES, MASK_SUFFIX_PATTERN, pair_files
from forgeloc.data.sample import AUTHENTIC, COPY_MOVE, SPLICE, Listing, Problem, Sample
from forgeloc.imaging.io import find_images

_AUTHENTIC_PATTERN = re.compile(
    r"Au_(?P<host_category>[a-z]{3})_(?P<host_number>\d{4,5})$", re.IGNORECASE
)
_FORGED_PATTERN = re.compile(
    r"[ST]p_[DS]_\w*?_(?P<host_category>[a-z]{3})(?P<host_number>\d{4,5})"
    r"_(?P<donor_category>[a-z]{3})(?P<donor_number>\d{4,5})[_.](?P<serial_number>\d{4,5})",
    re.IGNORECASE,
)


def _format_source_id(match: re.Match[str], role: str) -> str:
    """Return the ID of the `host` or `donor` in a matched file name."""
    # The padding makes ani0018 of v1 equal to ani00018 of v2, which is the same image.
    return f"{CASIA_ID_PREFIX}{match[f'{role}_category'].lower()}{int(match[f'{role}_number']):05}"


def add_casia_sources(sample: Sample) -> Sample:
    """Set `host`, `donor` and `kind` if the file names follow CASIA's convention, in any layout."""
    if not sample.is_forged:
        match = _AUTHENTIC_PATTERN.match(sample.image.stem)
        return replace(sample, host=_format_source_id(match, "host")) if match else sample
    # The mask names were assigned later than the image names and have fewer errors.
    mask_match = _FORGED_PATTERN.match(sample.mask.stem) if sample.mask else None
    match = mask_match or _FORGED_PATTERN.match(sample.image.stem)
    if not match:
        return sample
    host = _format_source_id(match, "host")
    donor = _format_source_id(match, "donor")
    return replace(sample, host=host, donor=donor, kind=COPY_MOVE if host == donor else SPLICE)


def _get_serial_key(path: Path) -> Hashable:
    """Return the serial number in a forgery's file name, or else a key that matches nothing."""
    match = _FORGED_PATTERN.match(path.stem)
    return match["serial_number"] if match else path


def _read_casia(root: Path, digit_count: int) -> Listing:
    """List the CASIA version whose source numbers have `digit_count` digits."""
    listing = Listing()
    originals: dict[str | None, Path] = {}
    images = []
    masks = []
    for path in find_images(root):
        match = _AUTHENTIC_PATTERN.match(path.stem) or _FORGED_PATTERN.match(path.stem)
        if not match or len(match["host_number"]) != digit_count:
            message = "does not follow the naming convention of this CASIA version"
            listing.problems.append(Problem(path, "unknown_file", message))
        elif match.re is _AUTHENTIC_PATTERN:
            originals[_format_source_id(match, "host")] = path
            listing.samples.append(add_casia_sources(Sample(path, AUTHENTIC)))
        elif MASK_SUFFIX_PATTERN.search(path.stem) or is_in_mask_directory(path, root):
            masks.append(path)
        else:
            images.append(path)
    # Serial numbers repeat in v1, but not among the files that remain after pairing by name.
    pairing = pair_files(images, masks, [*MASK_NAME_RULES, (_get_serial_key, _get_serial_key)])
    listing.problems += pairing.list_problems()
    for image, mask in pairing.pairs.items():
        sample = add_casia_sources(Sample(image, SPLICE, mask))
        original = originals.get(sample.host)
        donor_original = originals.get(sample.donor)
        listing.samples.append(replace(sample, original=original, donor_original=donor_original))
    return listing


def read_casia1(root: Path) -> Listing:
    """List the CASIA v1 files under `root`."""
    return _read_casia(root, digit_count=4)


def read_casia2(root: Path) -> Listing:
    """List the CASIA v2 files under `root`."""
    return _read_casia(root, digit_count=5)
