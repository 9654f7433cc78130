"""The validation images of the single-image detectors, and their scores on each set.

A validation directory has one subdirectory per set, with `authentic/`, `forged/` and, for the
forgeries that have one, `masks/STEM.png`. docs/model_card.md lists the sets.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from forgeloc.data.fingerprints import SourceSignature, compute_digest, compute_fingerprint
from forgeloc.imaging.attacks import Attack
from forgeloc.imaging.io import DecodedImage, find_images, load_image_input
from forgeloc.imaging.masks import read_mask
from forgeloc.inference.prediction import Prediction
from forgeloc.metrics.aggregation import ImageResult, Metrics, aggregate_metrics
from forgeloc.metrics.classification import (
    MAX_MISS_RATE,
    Calibration,
    compute_balanced_weights,
    compute_verdict_rates,
    fit_calibration,
)
from forgeloc.metrics.pixel import PixelCounts, count_pixels

RESAVE_ATTACK = Attack("crop_jpeg", 75)
_REPORTED_METRICS = (
    "n_forged",
    "n_authentic",
    "f1",
    "image_auc",
    "detection_rate",
    "miss_rate",
    "false_alarm_rate",
    "true_negative_rate",
)


class Label(NamedTuple):
    """What is known about one validation image; `version` is "clean" or "resaved"."""

    source: str
    version: str
    is_forged: bool
    signature: SourceSignature


class Measurement(NamedTuple):
    """The part of a prediction that does not depend on the calibration."""

    label: Label
    evidence: float
    is_unreliable: bool
    pixel_counts: PixelCounts | None

    def apply_calibration(self, calibration: Calibration) -> ImageResult:
        """Return the result that a detector with `calibration` gives."""
        score = calibration.compute_score(self.evidence)
        verdict = calibration.get_verdict(score, is_unreliable=self.is_unreliable)
        return ImageResult(self.label.is_forged, verdict, score, self.pixel_counts)


def iterate_images(directory: Path) -> Iterator[tuple[Label, DecodedImage, np.ndarray | None]]:
    """Yield each image, unchanged and after `RESAVE_ATTACK`, with its boolean mask, if any."""
    for path in find_images(directory):
        if path.parent.name == "masks":
            continue
        set_directory, is_forged = path.parent.parent, path.parent.name == "forged"
        image = load_image_input(path)
        mask_path = set_directory / "masks" / f"{path.stem}.png"
        has_mask = is_forged and mask_path.exists()
        mask = read_mask(mask_path) if has_mask else np.zeros(image.pixels.shape[:2], bool)
        digest, fingerprint = compute_digest(image.pixels), compute_fingerprint(image.pixels)
        signature = SourceSignature(None, None, digest, fingerprint)
        label = Label(set_directory.name, "clean", is_forged, signature)
        yield label, image, mask if has_mask else None
        resaved = RESAVE_ATTACK(image.pixels, mask)
        resaved_image = load_image_input(resaved.encoded or resaved.image)
        yield label._replace(version="resaved"), resaved_image, resaved.mask if has_mask else None


def measure_prediction(
    label: Label, prediction: Prediction, mask: np.ndarray | None
) -> Measurement:
    """Reduce `prediction` to a `Measurement`."""
    pixel_counts = None if mask is None else count_pixels(prediction.map, mask)
    return Measurement(label, prediction.evidence, bool(prediction.unreliable), pixel_counts)


def calibrate_measurements(
    measurements: Sequence[Measurement], max_miss_rate: float = MAX_MISS_RATE
) -> Calibration:
    """Fit a calibration in which all sets have equal weight; its rates include the warnings."""
    is_forged = [item.label.is_forged for item in measurements]
    sources = [item.label.source for item in measurements]
    evidence = [item.evidence for item in measurements]
    calibration = fit_calibration(evidence, is_forged, sources, max_miss_rate=max_miss_rate)
    if calibration is None:
        raise SystemExit("calibration requires at least two forged and two authentic images")
    verdicts = [item.apply_calibration(calibration).verdict for item in measurements]
    weights = compute_balanced_weights(is_forged, sources)
    return replace(calibration, rates=compute_verdict_rates(verdicts, np.array(is_forged), weights))


def score_held_out_sets(
    measurements: Sequence[Measurement], max_miss_rate: float = MAX_MISS_RATE
) -> list[Metrics]:
    """Return one row per set and version, with a calibration fitted on the other sets."""
    rows = []
    for source in sorted({item.label.source for item in measurements}):
        other_sets = [item for item in measurements if item.label.source != source]
        calibration = calibrate_measurements(other_sets, max_miss_rate)
        for version in ("clean", "resaved"):
            results = [
                item.apply_calibration(calibration)
                for item in measurements
                if (item.label.source, item.label.version) == (source, version)
            ]
            metrics = aggregate_metrics(results)
            scores = {key: metrics[key] and round(metrics[key], 3) for key in _REPORTED_METRICS}
            rows.append({"set": source, "version": version, **scores})
    return rows
