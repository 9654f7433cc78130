"""The examination of one input: from its file to the values of its row and its output images."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self

import numpy as np

import forgeloc
from forgeloc.data.fingerprints import compute_fingerprint
from forgeloc.errors import FileError, ForgelocError
from forgeloc.imaging.downscaling import halve_image
from forgeloc.imaging.io import encode_image, load_image_input
from forgeloc.imaging.masks import encode_mask
from forgeloc.inference.detector import Detector
from forgeloc.inference.prediction import describe_file
from forgeloc.prediction.inputs import InputImage
from forgeloc.prediction.report.layers import render_display_images
from forgeloc.prediction.result_store import compute_key
from forgeloc.prediction.results import Row
from forgeloc.provenance.reader import read_provenance_report

_MODEL_ID_DIGIT_COUNT = 12
_MIN_FINGERPRINT_INPUT_SIZE_PX = 512


class Model(NamedTuple):
    """A detector with its key and its entry in `models.json`."""

    detector: Detector
    model_id: str
    description: dict[str, Any]

    @classmethod
    def from_detector(cls, detector: Detector) -> Self:
        """Describe `detector`. The ID changes with its files and with the forgeloc version."""
        metadata = detector.metadata
        description = {
            "name": metadata.model,
            "sha256": detector.compute_model_sha256(),
            "stream_sha256": detector.compute_stream_sha256(),
            "budget": metadata.budget,
            "needs_reference": detector.needs_reference,
            "calibration": metadata.calibration.to_dict() if metadata.calibration else None,
            "threshold": metadata.threshold,
            "terms": metadata.terms,
            "forgeloc_version": forgeloc.__version__,
        }
        model_id = f"{metadata.model}-{compute_key(description)[:_MODEL_ID_DIGIT_COUNT]}"
        return cls(detector, model_id, description)


@dataclass(frozen=True)
class Settings:
    """Everything besides an input and its reference that its result depends on.

    Attributes:
        model: Examines the inputs.
        fallback_model: Examines instead those that have no reference, if `model` needs one.
        include_gps: Whether the rows include GPS coordinates.
    """

    model: Model
    fallback_model: Model | None = None
    include_gps: bool = False

    def select_model(self, image: InputImage) -> Model:
        """Return the model that examines `image`."""
        if self.fallback_model and not (image.reference or image.error):
            return self.fallback_model
        return self.model

    def compute_key(self, image: InputImage, reference_sha256: str | None) -> str:
        """Return a key that is equal if the same file content gets the same result."""
        return compute_key(self.select_model(image).model_id, reference_sha256, self.include_gps)

    def describe_models(self) -> dict[str, dict[str, Any]]:
        """Return the entries of `models.json`."""
        models = filter(None, (self.model, self.fallback_model))
        return {model.model_id: model.description for model in models}

    def describe_input(self, image: InputImage) -> Row:
        """Return the values of a row that do not depend on the content of `image`."""
        model = self.select_model(image)
        model_name = model.description["name"]
        fallback_note = (
            f"no original in the reference directory; examined without one by {model_name}"
        )
        return {
            "path": str(image.path),
            "reference": image.reference.name if image.reference else None,
            "model": model_name,
            "model_id": model.model_id,
            "note": fallback_note if model is self.fallback_model else None,
        }


class Examination(NamedTuple):
    """The result for one file's content.

    Attributes:
        values: The values of its row.
        images: The encoded output images, keyed like `OUTPUT_NAME_TEMPLATES`.
        fingerprint: The perceptual hash of the image; empty if it was not decoded.
    """

    values: Row
    images: Mapping[str, bytes] = {}
    fingerprint: bytes = b""


def _format_error(error: Exception, image: InputImage) -> str:
    """Describe `error` without file paths, because the text goes into a shareable report."""
    if isinstance(error, FileError):
        return f"its reference: {error.cause}" if error.path == image.reference else error.cause
    if isinstance(error, ForgelocError):
        return str(error)
    return f"{type(error).__name__}: {getattr(error, 'strerror', error)}"


def _compute_image_fingerprint(pixels: np.ndarray) -> bytes:
    return compute_fingerprint(halve_image(pixels, _MIN_FINGERPRINT_INPUT_SIZE_PX))


def _run_detector(image: InputImage, settings: Settings) -> Examination:
    prediction = settings.select_model(image).detector.predict(image.path, image.reference)
    display = render_display_images(prediction.pixels, prediction, prediction.pair)
    images = {
        "map": encode_image(prediction.map, ".png"),
        "mask": encode_mask(prediction.mask),
        **display.images,
    }
    if prediction.source is not None:
        images["source"] = encode_mask(prediction.source)
    if prediction.provenance.exif_thumbnail:
        images["exif_thumbnail"] = prediction.provenance.exif_thumbnail
    values = prediction.to_dict(include_gps=settings.include_gps) | {
        "examined_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "level_fractions": display.level_fractions,
    }
    return Examination(values, images, _compute_image_fingerprint(prediction.pixels))


def _describe_failure(cause: str, image: InputImage, settings: Settings) -> Examination:
    """Return an error row, with the file's provenance if the image itself can be decoded."""
    values: Row = {"status": "error", "error": cause}
    with suppress(Exception):  # The row reports the first error.
        decoded_image = load_image_input(image.path)
        provenance = read_provenance_report(decoded_image)
        values |= describe_file(decoded_image, provenance, include_gps=settings.include_gps)
        images = {"exif_thumbnail": provenance.exif_thumbnail} if provenance.exif_thumbnail else {}
        return Examination(values, images, _compute_image_fingerprint(decoded_image.pixels))
    return Examination(values)


def examine_image(image: InputImage, settings: Settings) -> Examination:
    """Run the detector on `image`. A failure is returned as a row with the status "error"."""
    if image.is_skipped:
        return Examination({"status": "skipped", "error": image.error})
    if image.error:
        return _describe_failure(image.error, image, settings)
    try:
        return _run_detector(image, settings)
    except Exception as error:  # No exception of a decoder may stop the remaining images.
        return _describe_failure(_format_error(error, image), image, settings)
