"""Calibrate `aismsnet`: `python calibrate_aismsnet.py MODEL.onnx CASIA1_DIR RATES.csv`.

Only the metadata of MODEL.onnx and MODEL.ckpt changes. All pairs derive from the `val` images of
the reference split. Each kind of pair has the same weight within its class.
"""

import csv
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import torch

from forgeloc import Detector
from forgeloc.errors import Refused
from forgeloc.export.exporter import save_export
from forgeloc.files import write_table
from forgeloc.imaging.attacks import Attack
from forgeloc.imaging.io import load_image_input
from forgeloc.imaging.transforms import resize_image
from forgeloc.inference.metadata import METADATA_KEY
from forgeloc.inference.registry import load_network
from forgeloc.inference.torch_backend import read_checkpoint
from forgeloc.metrics.classification import VERDICTS, fit_calibration

DETAIL_SIZE_PX = 2048
SPLIT_PATH = Path(__file__).parent.parent / "casia1_reference" / "split.csv"
REFERENCE_ATTACKS = (
    Attack("reference_jpeg", 90),
    Attack("reference_jpeg", 60),
    Attack("reference_resize", 0.6),
    Attack("reference_gamma", 0.8),
    Attack("reference_online", 75),
)
SMALL_EDIT_SIZE_PX = 12
LARGE_IMAGE_EDIT_SIZE_PX = 40
# 11×10 images of 256×384 pixels make an image of 10.8 MP.
MOSAIC_GRID_SHAPE = (11, 10)
MOSAIC_CELL_SHAPE = (256, 384)


class Pair(NamedTuple):
    """An image with its original; `kind` names how the pair was made."""

    kind: str
    image: np.ndarray
    reference: np.ndarray
    is_forged: bool


def read_validation_images(root: Path, directory: str) -> dict[str, np.ndarray]:
    """Return the pixels of the `val` images in `root / directory`, by file stem."""
    with SPLIT_PATH.open() as file:
        paths = [Path(row["image"]) for row in csv.DictReader(file) if row["split"] == "val"]
    return {
        path.stem: load_image_input(root / path).pixels
        for path in paths
        if path.parts[0] == directory
    }


def find_original(forgery: np.ndarray, originals: list[np.ndarray]) -> np.ndarray:
    """Return the original of the same shape with the lowest median difference from `forgery`."""
    return min(
        (original for original in originals if original.shape == forgery.shape),
        key=lambda original: np.median(np.abs(original[::4, ::4].astype(int) - forgery[::4, ::4])),
    )


def paste_square(
    image: np.ndarray, donor: np.ndarray, size_px: int, rng: np.random.Generator
) -> np.ndarray:
    """Return `image` with a random square of `donor` at a random position."""
    (top, left), (donor_top, donor_left) = (
        rng.integers(np.subtract(pixels.shape[:2], size_px)) for pixels in (image, donor)
    )
    edited = image.copy()
    edited[top:, left:][:size_px, :size_px] = donor[donor_top:, donor_left:][:size_px, :size_px]
    return edited


def degrade_reference(pair: Pair, index: int) -> Pair:
    """Apply one of `REFERENCE_ATTACKS`, in rotation."""
    attack = REFERENCE_ATTACKS[index % len(REFERENCE_ATTACKS)]
    reference = attack(pair.image, np.zeros(pair.image.shape[:2], bool), pair.reference).reference
    assert reference is not None
    return pair._replace(reference=reference)


def iterate_pairs(root: Path) -> Iterator[Pair]:
    """Yield real forgeries, small edits and unedited images, all with a degraded reference."""
    rng = np.random.default_rng(0)
    originals = list(read_validation_images(root, "Au").values())
    for index, forgery in enumerate(read_validation_images(root, "Sp").values()):
        original = find_original(forgery, originals)
        yield degrade_reference(Pair("forgery", forgery, original, is_forged=True), index)
    for index, original in enumerate(originals):
        edited = paste_square(original, originals[index - 1], SMALL_EDIT_SIZE_PX, rng)
        yield degrade_reference(Pair("12 px edit", edited, original, is_forged=True), index)
        for offset in (0, 2):
            yield degrade_reference(
                Pair("unedited", original, original, is_forged=False), index + offset
            )
    cells = np.stack([resize_image(original, MOSAIC_CELL_SHAPE) for original in originals])
    for index in range(2 * len(REFERENCE_ATTACKS)):
        grid = cells[rng.choice(len(cells), MOSAIC_GRID_SHAPE, replace=False)]
        mosaic = np.vstack([np.hstack(row) for row in grid])
        edited = paste_square(mosaic, mosaic, LARGE_IMAGE_EDIT_SIZE_PX, rng)
        pair = degrade_reference(Pair("40 px edit in 11 MP", edited, mosaic, is_forged=True), index)
        yield pair
        yield pair._replace(kind="unedited 11 MP", is_forged=False, image=mosaic)


def calibrate_aismsnet(export_path: Path, root: Path, rates_path: Path) -> None:
    """Store the calibration in the model's files, and write the verdict counts of each kind."""
    checkpoint_path = export_path.with_suffix(".ckpt")
    metadata, forward = load_network(export_path, None)
    metadata = replace(
        metadata,
        input=metadata.input | {"detail": DETAIL_SIZE_PX},
        threshold=None,
        terms="Research use only, as the training data is.",
    )
    detector = Detector(metadata, forward)
    measurements = []
    for pair in iterate_pairs(root):
        try:
            evidence = detector.predict(pair.image, pair.reference).evidence
        except Refused as error:
            print(f"skipped a pair of the kind {pair.kind!r}: {error}")
        else:
            measurements.append((evidence, pair.is_forged, pair.kind))
    calibration = fit_calibration(*zip(*measurements, strict=True))
    if calibration is None:
        raise SystemExit("calibration requires at least two forged and two authentic pairs")

    metadata = replace(metadata, calibration=calibration)
    save_export(metadata, onnx.load(export_path), export_path)
    checkpoint = read_checkpoint(checkpoint_path) | {METADATA_KEY: metadata.to_dict()}
    torch.save(checkpoint, checkpoint_path)
    counts = Counter(
        (kind, calibration.get_verdict(calibration.compute_score(evidence)))
        for evidence, _, kind in measurements
    )
    rows = [
        {"kind": kind, **{verdict: counts[kind, verdict] for verdict in VERDICTS}}
        for kind in dict.fromkeys(kind for kind, _ in counts)
    ]
    write_table(rates_path, list(rows[0]), rows)
    print(calibration)


if __name__ == "__main__":
    calibrate_aismsnet(*map(Path, sys.argv[1:]))
