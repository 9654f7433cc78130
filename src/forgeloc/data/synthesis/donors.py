"""The selection of a donor whose colour layout resembles the host's."""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.random import Generator

from forgeloc.data.sample import Sample
from forgeloc.imaging.transforms import resize_image

_THUMBNAIL_SHAPE = (4, 3, 3)
_THUMBNAIL_BYTES = int(np.prod(_THUMBNAIL_SHAPE))
_NEIGHBOUR_COUNT = 60
_SIMILAR_DONOR_PROBABILITY = 0.7


def compute_thumbnail(image: np.ndarray) -> bytes:
    """Return the colour layout of an RGB image: 4 rows of 3 pixels in CIELAB."""
    return cv2.cvtColor(
        resize_image(image[::8, ::8], _THUMBNAIL_SHAPE), cv2.COLOR_RGB2LAB
    ).tobytes()


class DonorIndex:
    """Samples donors from `images`; only from those with an object mask, if there are enough."""

    def __init__(self, images: Sequence[Sample]) -> None:
        with_objects = [image for image in images if image.object_mask]
        self.images = with_objects if len(with_objects) > _NEIGHBOUR_COUNT else images
        self._paths = np.array([str(image.image) for image in self.images])
        # Only audited images have a thumbnail.
        buffer = b"".join(image.thumbnail or bytes(_THUMBNAIL_BYTES) for image in self.images)
        self._thumbnails = np.frombuffer(buffer, np.uint8).reshape(-1, _THUMBNAIL_BYTES)

    def sample_donor(self, rng: Generator, host: Sample, host_pixels: np.ndarray) -> Sample:
        """Sample an image other than `host`; most are similar, so that a splice is plausible."""
        indices = np.flatnonzero(self._paths != str(host.image))
        if rng.random() < _SIMILAR_DONOR_PROBABILITY:
            thumbnail = np.frombuffer(compute_thumbnail(host_pixels), np.uint8).astype(np.int32)
            distances = np.square(self._thumbnails[indices] - thumbnail).sum(axis=1)
            indices = indices[np.argsort(distances, kind="stable")[:_NEIGHBOUR_COUNT]]
        return self.images[rng.choice(indices)]
