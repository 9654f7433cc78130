"""Calibrate a packaged model: `python calibrate_scout.py MODEL.onnx VALIDATION_DIR SCORES.csv`.

Only the metadata of MODEL.onnx and MODEL.ckpt changes.
"""

import sys
from dataclasses import replace
from pathlib import Path

import onnx
import torch
from validation import (
    calibrate_measurements,
    iterate_images,
    measure_prediction,
    score_held_out_sets,
)

from forgeloc import Detector
from forgeloc.export.exporter import save_export
from forgeloc.files import write_table
from forgeloc.inference.metadata import METADATA_KEY
from forgeloc.inference.torch_backend import read_checkpoint


def calibrate_scout(export_path: Path, validation_directory: Path, scores_path: Path) -> None:
    """Store the calibration in the model's files, and write the scores of each set."""
    detector = Detector.load(export_path)
    measurements = [
        measure_prediction(label, detector.predict(image), mask)
        for label, image, mask in iterate_images(validation_directory)
    ]
    signatures = detector.metadata.seen_signatures + [item.label.signature for item in measurements]
    metadata = replace(
        detector.metadata,
        threshold=None,
        calibration=calibrate_measurements(measurements),
        terms="Research use only, as the training data is.",
        seen_signatures=list(dict.fromkeys(signatures)),
    )
    checkpoint_path = export_path.with_suffix(".ckpt")
    save_export(metadata, onnx.load(export_path), export_path)
    checkpoint = read_checkpoint(checkpoint_path) | {METADATA_KEY: metadata.to_dict()}
    torch.save(checkpoint, checkpoint_path)
    rows = score_held_out_sets(measurements)
    write_table(scores_path, list(rows[0]), rows)
    print(metadata.calibration)


if __name__ == "__main__":
    calibrate_scout(*map(Path, sys.argv[1:]))
