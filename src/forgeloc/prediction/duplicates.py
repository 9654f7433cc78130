"""Links between the identical and the near-identical images of an output directory."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from forgeloc.data.fingerprints import group_near_duplicates

# Without a limit, the size of the tables would be quadratic in the number of copies.
MAX_LINK_COUNT = 20


class ImageHashes(NamedTuple):
    """A row's name, the digest of its file and the perceptual hash of its pixels, if any."""

    name: str
    sha256: str
    fingerprint: bytes


def find_duplicates(images: Sequence[ImageHashes]) -> dict[str, dict[str, list[str]]]:
    """Return the columns `identical_to` and `similar_to` by name, for the images that have any."""
    labels = group_near_duplicates([image.fingerprint for image in images]).tolist()
    names_by_digest = defaultdict(list)
    digests_by_label: dict[int, dict[str, None]] = defaultdict(dict)
    for image, label in zip(images, labels, strict=True):
        names_by_digest[image.sha256].append(image.name)
        digests_by_label[label][image.sha256] = None
    links = {}
    for image, label in zip(images, labels, strict=True):
        identical_names = (name for name in names_by_digest[image.sha256] if name != image.name)
        similar_names = (
            name
            for digest in digests_by_label[label]
            if digest != image.sha256
            for name in names_by_digest[digest]
        )
        columns = {
            "identical_to": list(islice(identical_names, MAX_LINK_COUNT)),
            "similar_to": list(islice(similar_names, MAX_LINK_COUNT)),
        }
        if any(columns.values()):
            links[image.name] = columns
    return links
