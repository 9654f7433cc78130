"""Conditions under which a detector cannot judge an image."""

from collections.abc import Iterator

import cv2
import numpy as np

from forgeloc.imaging.io import DecodedImage
from forgeloc.imaging.jpeg_traces import estimate_quality_from_pixels
from forgeloc.inference.documents import is_document
from forgeloc.localizers.registration import AlignedPair

MIN_RELIABLE_SIZE_PX = 128
MIN_RELIABLE_JPEG_QUALITY = 60
# For a quality that is estimated from the pixels, with a margin for its error.
MIN_RELIABLE_EARLIER_JPEG_QUALITY = 55
MIN_RELIABLE_BITS_PER_PIXEL = 0.3
MIN_RELIABLE_CHECKED_FRACTION = 0.99
# How far a pixel may be from the area that the reference covers. In a large image, 1% is much more.
MAX_RELIABLE_UNCOVERED_WIDTH_PX = 10
# Limits the longer dimension, for a detector without a reference.
MIN_RELIABLE_BLIND_SIZE_PX = 256
# The reference's pixels per pixel of the area that it covers.
MIN_RELIABLE_REFERENCE_DENSITY = 1 / 16


def _iterate_image_warnings(image: DecodedImage) -> Iterator[str]:
    """Yield each property of one image that makes a prediction unreliable."""
    height, width = image.pixels.shape[:2]
    provenance = image.provenance
    if min(height, width) < MIN_RELIABLE_SIZE_PX:
        yield f"tiny image ({width}×{height} px)"
    if provenance.jpeg_quality and provenance.jpeg_quality < MIN_RELIABLE_JPEG_QUALITY:
        yield f"heavily compressed (JPEG quality about {provenance.jpeg_quality})"
    else:
        earlier_quality = estimate_quality_from_pixels(image.pixels)
        if earlier_quality and earlier_quality < MIN_RELIABLE_EARLIER_JPEG_QUALITY:
            yield f"heavily compressed before it was saved (JPEG quality about {earlier_quality})"
    if provenance.bits_per_pixel and provenance.bits_per_pixel < MIN_RELIABLE_BITS_PER_PIXEL:
        yield f"heavily compressed ({provenance.bits_per_pixel:.2f} bits per pixel)"
    if provenance.several_frames:
        yield "only the first of its pages or frames was examined"


def _iterate_blind_warnings(image: DecodedImage) -> Iterator[str]:
    """Yield each property that matters only if there is no reference to compare with."""
    height, width = image.pixels.shape[:2]
    if min(height, width) < MIN_RELIABLE_SIZE_PX:
        return  # already reported as tiny
    if max(height, width) < MIN_RELIABLE_BLIND_SIZE_PX:
        yield f"downscaled to a thumbnail ({width}×{height} px)"
    if is_document(image.pixels):
        yield "looks like a document, card or screenshot"


def _has_uncovered_area(pair: AlignedPair) -> bool:
    """Return whether the reference omits more of the image than a narrow border."""
    if pair.coverage < MIN_RELIABLE_CHECKED_FRACTION:
        return True
    if pair.covered is None:
        return False
    kernel = np.ones((2 * MAX_RELIABLE_UNCOVERED_WIDTH_PX + 1,) * 2, np.uint8)
    return not cv2.dilate(pair.covered.view(np.uint8), kernel).all()


def _iterate_reference_warnings(
    image: DecodedImage, reference: DecodedImage, pair: AlignedPair
) -> Iterator[str]:
    """Yield each property of `reference` and of its alignment that makes it unreliable."""
    for warning in _iterate_image_warnings(reference):
        yield f"the reference: {warning}"
    density = reference.pixels.size / (pair.coverage * image.pixels.size)
    if density < MIN_RELIABLE_REFERENCE_DENSITY:
        yield f"the reference has only {density**0.5:.0%} of the image's resolution"
    if _has_uncovered_area(pair):
        # The limit keeps the rounded value below 100%.
        yield f"the reference covers only {min(pair.coverage, 0.99):.0%} of the image"


def get_reliability_warnings(
    image: DecodedImage, reference: DecodedImage | None = None, pair: AlignedPair | None = None
) -> list[str]:
    """List the reasons why the inputs hold too little evidence for either verdict.

    Args:
        image: The image under analysis.
        reference: Its reference, if the model uses one.
        pair: The result of aligning `reference` with `image`.
    """
    warnings = list(_iterate_image_warnings(image))
    if reference is None or pair is None:
        return [*warnings, *_iterate_blind_warnings(image)]
    return [*warnings, *_iterate_reference_warnings(image, reference, pair)]
