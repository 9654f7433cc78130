"""Identification of source images by ID, by exact hash and by perceptual hash.

A fingerprint holds one 64-bit perceptual hash per tile of a 4×4 grid. It is robust to resizing and
recompression, and a local edit changes only the tiles that it overlaps. It is not invariant to
cropping, rotation or mirroring.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple, Protocol

import cv2
import numpy as np

# A pair of node indices.
Edge = tuple[int, int]

GRID_SIZE = 4
TILE_COUNT = GRID_SIZE * GRID_SIZE
FINGERPRINT_BYTES = 8 * TILE_COUNT
_TILE_SIZE_PX = 16
# The hash of a tile with less contrast would be noise, so it is stored as 0.
_MIN_SPECTRUM_STD = 0.8
# More than four, because the corner tiles of images with the same border do match.
_MIN_MATCHING_TILES = 5
_MAX_HAMMING_DISTANCE = 10
# Images are compared only if the lowest-frequency bits of a tile agree, and only with the next few
# images in sorted order, which keeps the search linear.
_BUCKET_KEY_BITS = 20
_MAX_NEIGHBOUR_OFFSET = 8

# Frequency 0 is omitted: content that is constant along rows or columns, such as a border or a
# letterbox bar, would make unrelated images match.
_FREQUENCIES = np.arange(1, 9)
_DCT_PHASES = np.pi * np.outer(_FREQUENCIES, np.arange(_TILE_SIZE_PX) + 0.5) / _TILE_SIZE_PX
_DCT_BASIS = np.cos(_DCT_PHASES) / np.sqrt(_TILE_SIZE_PX / 2)
_FREQUENCY_ORDER = np.argsort(np.add.outer(_FREQUENCIES**2, _FREQUENCIES**2), None, "stable")

CASIA_ID_PREFIX = "casia:"
# CASIA IDs denote distinct images, so a fingerprint that matches more is a uniform background.
_MAX_CASIA_IDS_PER_GROUP = 10
_CONTENT_ID_PREFIX = "photo:"
_CONTENT_ID_PATTERN = re.compile(
    rf"{_CONTENT_ID_PREFIX}(?P<digest>\w+):(?P<fingerprint>[0-9a-f]{{{2 * FINGERPRINT_BYTES}}})"
)


class HasSources(Protocol):
    """The attributes that `Sample` and `SourceSignature` have in common."""

    @property
    def host(self) -> str | None:
        """ID of the source image that was edited."""

    @property
    def donor(self) -> str | None:
        """ID of the source image that the pasted region came from."""

    @property
    def digest(self) -> str:
        """The result of `compute_digest`."""

    @property
    def fingerprint(self) -> bytes:
        """The result of `compute_fingerprint`."""


class SourceSignature(NamedTuple):
    """The data needed to identify the source images of a sample without its file."""

    host: str | None
    donor: str | None
    digest: str
    fingerprint: bytes


def compute_digest(pixels: np.ndarray) -> str:
    """Return 20 hexadecimal digits of the SHA-256 hash of an array's shape and values."""
    return hashlib.sha256(repr(pixels.shape).encode() + pixels.tobytes()).hexdigest()[:20]


def compute_fingerprint(image: np.ndarray) -> bytes:
    """Return the perceptual hash of an RGB image: the signs of 64 DCT coefficients per tile."""
    size = GRID_SIZE * _TILE_SIZE_PX
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    thumbnail = cv2.resize(grey, (size, size), interpolation=cv2.INTER_AREA)
    grid = thumbnail.reshape(GRID_SIZE, _TILE_SIZE_PX, GRID_SIZE, _TILE_SIZE_PX).swapaxes(1, 2)
    tiles = grid.reshape(TILE_COUNT, _TILE_SIZE_PX, _TILE_SIZE_PX)
    spectra = (_DCT_BASIS @ tiles @ _DCT_BASIS.T).reshape(TILE_COUNT, -1)[:, _FREQUENCY_ORDER]
    has_contrast = spectra.std(axis=1, keepdims=True) > _MIN_SPECTRUM_STD
    return np.packbits((spectra > 0) & has_contrast).tobytes()


def label_components(node_count: int, edges: Sequence[Edge] | np.ndarray) -> np.ndarray:
    """Label the connected components of an undirected graph, in the order of their first nodes."""
    # Union-find, because importing SciPy's graph routines takes a fifth of a cached `data check`.
    parents = list(range(node_count))

    def find_root(node: int) -> int:
        while parents[node] != node:
            parents[node] = parents[parents[node]]
            node = parents[node]
        return node

    for edge in np.asarray(edges, int).reshape(-1, 2).tolist():
        first_root, last_root = sorted(map(find_root, edge))
        parents[last_root] = first_root
    return np.unique(list(map(find_root, range(node_count))), return_inverse=True)[1]


def group_near_duplicates(fingerprints: Sequence[bytes]) -> np.ndarray:
    """Return one group label per fingerprint; versions of the same image get the same label."""
    buffer = b"".join(fingerprint or bytes(FINGERPRINT_BYTES) for fingerprint in fingerprints)
    hashes = np.frombuffer(buffer, ">u8").astype(np.uint64).reshape(-1, TILE_COUNT)
    edges = []
    for tile_hashes in hashes.T:
        nonzero_indices = np.flatnonzero(tile_hashes)
        order = nonzero_indices[np.argsort(tile_hashes[nonzero_indices], kind="stable")]
        bucket_keys = tile_hashes[order] >> np.uint64(64 - _BUCKET_KEY_BITS)
        for offset in range(1, _MAX_NEIGHBOUR_OFFSET + 1):
            positions = np.flatnonzero(bucket_keys[:-offset] == bucket_keys[offset:])
            candidates = np.column_stack([order[positions], order[positions + offset]])
            match_counts = _count_matching_tiles(hashes[candidates[:, 0]], hashes[candidates[:, 1]])
            edges.append(candidates[match_counts >= _MIN_MATCHING_TILES])
    return label_components(len(hashes), np.concatenate(edges))


def _count_matching_tiles(hashes: np.ndarray, other_hashes: np.ndarray) -> np.ndarray:
    """Count, per row of two N×16 arrays, the nonzero tile hashes that are nearly equal."""
    is_close = np.bitwise_count(hashes ^ other_hashes) <= _MAX_HAMMING_DISTANCE
    return (is_close & (hashes != 0) & (other_hashes != 0)).sum(axis=1)


def get_source_signature(sample: HasSources) -> SourceSignature:
    """Return the source IDs and the hashes of `sample`."""
    return SourceSignature(sample.host, sample.donor, sample.digest, sample.fingerprint)


def make_source_id(source_image: HasSources) -> str:
    """Return the image's host ID or else an ID that embeds its hashes.

    The embedded hashes allow the image to be identified in any other dataset.
    """
    content_id = f"{_CONTENT_ID_PREFIX}{source_image.digest}:{source_image.fingerprint.hex()}"
    return source_image.host or content_id


def _parse_source_ids(samples: Sequence[HasSources]) -> list[SourceSignature]:
    """Return a signature for each distinct host or donor ID that embeds hashes."""
    source_ids = dict.fromkeys(
        source_id for sample in samples for source_id in (sample.host, sample.donor)
    )
    return [
        SourceSignature(source_id, None, match["digest"], bytes.fromhex(match["fingerprint"]))
        for source_id in source_ids
        if source_id and (match := _CONTENT_ID_PATTERN.fullmatch(source_id))
    ]


def _group_by_content(images: Sequence[HasSources]) -> list[list[int]]:
    """Return groups of indices of the images that have matching fingerprints or equal digests."""
    groups: dict[object, list[int]] = defaultdict(list)
    labels = group_near_duplicates([image.fingerprint for image in images])
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        groups[label].append(index)
        # Identical images can have too little contrast for their fingerprints to match.
        if image.digest:
            groups[image.digest].append(index)
    return list(groups.values())


def assign_source_indices(samples: Sequence[HasSources]) -> list[Edge]:
    """Return the (host, donor) source-image indices of each sample.

    Sources get the same index if their IDs are equal or their content matches. A sample without a
    donor gets its host index twice.
    """
    nodes: dict[str | int, int] = {}

    def get_node(key: str | int) -> int:
        return nodes.setdefault(key, len(nodes))

    images = [*samples, *_parse_source_ids(samples)]
    host_nodes = [get_node(image.host or index) for index, image in enumerate(images)]
    sample_nodes = [
        (host_node, get_node(sample.donor) if sample.donor else host_node)
        for sample, host_node in zip(samples, host_nodes, strict=False)
    ]
    edges = []
    for group in _group_by_content(images):
        host_ids = {images[index].host or "" for index in group}
        casia_id_count = sum(host_id.startswith(CASIA_ID_PREFIX) for host_id in host_ids)
        if casia_id_count <= _MAX_CASIA_IDS_PER_GROUP:
            edges += [(host_nodes[group[0]], host_nodes[index]) for index in group[1:]]
    labels = label_components(len(nodes), edges).tolist()
    return [(labels[host_node], labels[donor_node]) for host_node, donor_node in sample_nodes]


def flag_source_overlap(samples: Sequence[HasSources], others: Sequence[HasSources]) -> list[bool]:
    """Return, for each sample, whether its host or donor is a host or donor in `others`."""
    source_pairs = assign_source_indices([*others, *samples])
    other_sources = {source for pair in source_pairs[: len(others)] for source in pair}
    return [not other_sources.isdisjoint(pair) for pair in source_pairs[len(others) :]]
