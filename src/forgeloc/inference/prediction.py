"""A detector's result for one image: the map, the regions and the verdict."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import cv2
import numpy as np

from forgeloc.imaging.io import DecodedImage
from forgeloc.imaging.masks import convert_to_map
from forgeloc.imaging.transforms import compute_histogram, resize_image
from forgeloc.inference.metadata import ModelMetadata
from forgeloc.localizers.localization import Localization
from forgeloc.localizers.registration import AlignedPair
from forgeloc.metrics.classification import Calibration, Verdict
from forgeloc.metrics.pixel import MIN_FORGED_LEVEL
from forgeloc.metrics.regions import CandidateRegions, find_candidate_regions
from forgeloc.provenance.findings import ProvenanceReport

# Maps a label image to a boolean mask of the source for each label that is a copy.
SourceFinder = Callable[[np.ndarray], dict[int, np.ndarray]]

# In format version 1, the score is the mean of this fraction of the highest map values.
_VERSION_1_TOP_FRACTION = 0.01


class Box(NamedTuple):
    """A rectangle in pixels of the displayed image, from its top left corner."""

    left: int
    top: int
    width: int
    height: int


class Region(NamedTuple):
    """One connected region of `Prediction.mask`.

    Attributes:
        box: Its bounding box.
        area: Its number of pixels.
        confidence: The score that the image would have with this region alone.
        source: For a copy within the image, the bounding box of the region it was copied from.
    """

    box: Box
    area: int
    confidence: float
    source: Box | None

    def to_dict(self) -> dict[str, Any]:
        """Serialize. The keys are part of the results format."""
        return {
            "box": list(self.box),
            "area": self.area,
            "confidence": self.confidence,
            "source": list(self.source) if self.source else None,
        }


@dataclass(frozen=True)
class Prediction:
    """A detector's result for one image.

    Attributes:
        map: Forgery map, uint8 H×W at the image's displayed size; 255 is certainly forged.
        verdict: "forged", "inconclusive" or "authentic".
        score: The probability that the image is forged, if half of all images are. For a model
            without calibration it only ranks images.
        evidence: The uncalibrated statistic that `score` is computed from.
        unreliable: Why the detector cannot judge this image, or None. Such an image is never
            "authentic".
        checked_fraction: The fraction of the image that was analysed; below 1 with a cropped
            reference.
        model: The name of the model.
        path: The image file, if the image was given as a path.
        pair: The image and its aligned reference, if the model compared them.
        provenance: The findings from the file's metadata.
    """

    map: np.ndarray
    verdict: Verdict
    score: float
    evidence: float
    unreliable: str | None
    checked_fraction: float
    model: str
    path: str | None
    pair: AlignedPair | None = field(repr=False)
    provenance: ProvenanceReport = field(repr=False)
    _image: DecodedImage = field(repr=False)
    _candidates: CandidateRegions = field(repr=False)
    _calibration: Calibration = field(repr=False)
    _confidence: np.ndarray | None = field(repr=False)
    _find_sources: SourceFinder | None = field(repr=False)

    @property
    def pixels(self) -> np.ndarray:
        """The decoded image, uint8 RGB, H×W×3."""
        return self._image.pixels

    @property
    def mask(self) -> np.ndarray:
        """Boolean H×W mask of the forged pixels. An authentic verdict empties it, but not `map`."""
        if self.verdict == "authentic":
            return np.zeros(self.map.shape, bool)
        return self.map >= MIN_FORGED_LEVEL

    @property
    def forged_fraction(self) -> float:
        """The fraction of the pixels that are set in `mask`."""
        if self.verdict == "authentic":
            return 0.0
        return float(self._candidates.areas.sum() / self.map.size)

    @cached_property
    def confidence(self) -> np.ndarray | None:
        """The network's confidence output or the streams' agreement, uint8 H×W; else None."""
        return self.resize_confidence(self.map.shape)

    def resize_confidence(self, shape: tuple[int, ...]) -> np.ndarray | None:
        """Return `confidence` at the height and width of `shape`."""
        if self._confidence is None:
            return None
        return resize_image(convert_to_map(self._confidence), shape)

    @cached_property
    def _sources_by_label(self) -> dict[int, np.ndarray]:
        if self._find_sources is None or not self.forged_fraction:
            return {}
        return self._find_sources(self._candidates.labels)

    @cached_property
    def source(self) -> np.ndarray | None:
        """Boolean H×W mask of the regions that were copied; None if no source was found."""
        sources = list(self._sources_by_label.values())
        return np.logical_or.reduce(sources) if sources else None

    @cached_property
    def regions(self) -> list[Region]:
        """The connected regions of `mask`, the most confident first."""
        if self.verdict == "authentic":
            return []
        candidates = self._candidates
        source_boxes = {
            label: Box(*cv2.boundingRect(source.view(np.uint8)))
            for label, source in self._sources_by_label.items()
        }
        return [
            Region(
                box=Box(*candidates.boxes[index].tolist()),
                area=int(candidates.areas[index]),
                confidence=self._calibration.compute_score(candidates.evidence[index]),
                source=source_boxes.get(index + 1),
            )
            for index in np.argsort(-candidates.evidence, kind="stable").tolist()
        ]

    def to_dict(self, *, include_gps: bool = False) -> dict[str, Any]:
        """Return the row of `results.jsonl`, without the keys that depend on an output directory.

        Args:
            include_gps: Whether `provenance` includes the GPS coordinates.
        """
        return {
            "path": self.path,
            "status": "ok",
            "verdict": self.verdict,
            "score": self.score,
            "forged_fraction": self.forged_fraction,
            "unreliable": self.unreliable,
            "checked_fraction": self.checked_fraction,
            "model": self.model,
            "regions": [region.to_dict() for region in self.regions],
            **describe_file(self._image, self.provenance, include_gps=include_gps),
        }


def describe_file(
    image: DecodedImage, provenance: ProvenanceReport, *, include_gps: bool
) -> dict[str, Any]:
    """Return the keys of a row of `results.jsonl` that do not depend on a detector."""
    height, width = image.pixels.shape[:2]
    return {
        "width": width,
        "height": height,
        "sha256": hashlib.sha256(image.data).hexdigest() if image.data else None,
        "camera": image.provenance.camera,
        "software": image.provenance.software,
        "jpeg_quality": image.provenance.jpeg_quality,
        "declared_origin": provenance.declared_origin,
        "provenance": provenance.to_dict(include_gps=include_gps),
    }


def _classify_version_1(
    forgery_map: np.ndarray, candidates: CandidateRegions, threshold: float, *, is_unreliable: bool
) -> tuple[float, Verdict]:
    """Return the score that a `threshold` of format version 1 was calibrated for, and a verdict.

    That score cannot exceed `threshold` for a small region, which is therefore inconclusive if its
    own mean does.
    """
    top_pixel_count = max(1, round(forgery_map.size * _VERSION_1_TOP_FRACTION))
    descending_counts = compute_histogram(forgery_map)[::-1]
    top_counts = np.diff(np.minimum(descending_counts.cumsum(), top_pixel_count), prepend=0)
    score = float(top_counts @ np.arange(255, -1, -1) / (255 * top_pixel_count))
    if candidates.areas.size and score > threshold:
        return score, "forged"
    level_sums = np.bincount(candidates.labels.ravel(), forgery_map.ravel())[1:]
    has_confident_region = (level_sums > 255 * threshold * candidates.areas).any()
    return score, "inconclusive" if has_confident_region or is_unreliable else "authentic"


def _replace_evidence(candidates: CandidateRegions, image_logit: float) -> CandidateRegions:
    """Make `image_logit` the evidence of the image and of its strongest region."""
    evidence = candidates.evidence - candidates.image_evidence + image_logit
    return candidates._replace(evidence=evidence, image_evidence=image_logit)


def build_prediction(
    localization: Localization,
    image: DecodedImage,
    metadata: ModelMetadata,
    *,
    path: str | None = None,
    pair: AlignedPair | None = None,
    provenance: ProvenanceReport | None = None,
    warnings: Sequence[str] = (),
    find_sources: SourceFinder | None = None,
) -> Prediction:
    """Derive the map, the regions and the verdict from a localizer's result.

    Args:
        localization: The maps, at any resolution.
        image: The image that was analysed.
        metadata: Holds the model's calibration, if it has one.
        path: See `Prediction`.
        pair: See `Prediction`.
        provenance: See `Prediction`. A declared origin counts as one of `warnings`.
        warnings: Reasons why the image cannot be judged authentic.
        find_sources: Called on first access to `Prediction.regions` or `Prediction.source`.
    """
    provenance = provenance or ProvenanceReport()
    if provenance.declared_origin:
        warnings = [*warnings, f"its metadata declares it {provenance.declared_origin}"]
    probabilities = resize_image(localization.probabilities, image.pixels.shape)
    forgery_map = convert_to_map(probabilities)
    candidates = find_candidate_regions(probabilities, forgery_map, metadata.region_statistic)
    if localization.image_logit is not None:
        candidates = _replace_evidence(candidates, localization.image_logit)
    calibration = metadata.calibration or Calibration()
    if metadata.threshold is None:
        score = calibration.compute_score(candidates.image_evidence)
        verdict = calibration.get_verdict(score, is_unreliable=bool(warnings))
    else:
        score, verdict = _classify_version_1(
            forgery_map, candidates, metadata.threshold, is_unreliable=bool(warnings)
        )
    return Prediction(
        map=forgery_map,
        verdict=verdict,
        score=score,
        evidence=candidates.image_evidence,
        unreliable="; ".join(warnings) or None,
        checked_fraction=float(pair.coverage) if pair else 1,
        model=metadata.model,
        path=path,
        pair=pair,
        provenance=provenance,
        _image=image,
        _candidates=candidates,
        _calibration=calibration,
        _confidence=localization.confidence,
        _find_sources=find_sources,
    )
