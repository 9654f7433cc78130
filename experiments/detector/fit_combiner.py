"""Fit and calibrate a fusion model of two networks and the copy-move search.

Usage: `python fit_combiner.py ARTIFACT_MODEL SEMANTIC_MODEL VALIDATION_DIR OUTPUT.json`.
OUTPUT.csv receives the scores of each stream, of the fusion, and of a fusion whose pixel weights
were fitted without the scored set.
"""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from validation import (
    Label,
    Measurement,
    calibrate_measurements,
    iterate_images,
    score_held_out_sets,
)

from forgeloc.files import write_json, write_table
from forgeloc.imaging.masks import convert_to_map, resize_mask
from forgeloc.imaging.transforms import resize_image
from forgeloc.inference.metadata import ModelMetadata
from forgeloc.inference.registry import load_stream, resolve_model_path
from forgeloc.inference.reliability import get_reliability_warnings
from forgeloc.localizers.fusion import Combiner, StreamOutputs, run_streams
from forgeloc.metrics.classification import compute_balanced_weights
from forgeloc.metrics.pixel import count_pixels
from forgeloc.metrics.regions import RegionStatistic, find_candidate_regions

# A match is labelled by the higher F1 of its two regions against the ground truth.
MAX_NEGATIVE_F1 = 0.1
MIN_POSITIVE_F1 = 0.4
PIXELS_PER_IMAGE = 1000
# Cross-entropy alone favours large regions; the Dice term weights each image's F1 equally.
DICE_WEIGHT = 3
# Bounds the weights of the copy features if the training sets have almost no copies.
WEIGHT_DECAY = 1e-5
REGION_STATISTIC: RegionStatistic = "peak"
# Stricter than the default: small edits are rare in the validation sets, and are missed about three
# times as often as the others.
MAX_MISS_RATE = 0.15


class Example(NamedTuple):
    """The stream outputs of one validation image, and its mask at the image's size, if any."""

    label: Label
    outputs: StreamOutputs
    mask: np.ndarray | None
    is_unreliable: bool

    def get_target(self) -> np.ndarray:
        """Return the boolean ground truth at the resolution of the outputs."""
        shape = self.outputs.grey.shape
        return np.zeros(shape, bool) if self.mask is None else resize_mask(self.mask, shape)


def fit_logistic(rows: Sequence[tuple[np.ndarray, bool]]) -> list[float]:
    """Return the coefficients of a logistic regression; any bias is among the features."""
    targets = [target for _, target in rows]
    if len(set(targets)) < 2:
        raise SystemExit("too few copy-moves were matched in the validation sets; add about twenty")
    model = LogisticRegression(C=300, fit_intercept=False, max_iter=1000)
    return model.fit([features for features, _ in rows], targets).coef_[0].tolist()


def fit_pixel_weights(
    features: torch.Tensor, targets: torch.Tensor, image_weights: torch.Tensor
) -> list[float]:
    """Minimize cross-entropy plus Dice loss. `features` is images × pixels × features."""
    weights = torch.zeros(features.shape[2], dtype=features.dtype, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=200, line_search_fn="strong_wolfe")

    def compute_loss() -> torch.Tensor:
        optimizer.zero_grad()
        logits = features @ weights
        entropy = F.binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(1)
        probabilities = logits.sigmoid()
        dice = (2 * (probabilities * targets).sum(1) + 1) / ((probabilities + targets).sum(1) + 1)
        loss = image_weights @ (entropy + DICE_WEIGHT * (1 - dice))
        loss = loss + WEIGHT_DECAY * weights.square().sum()
        loss.backward()
        return loss

    optimizer.step(compute_loss)
    return weights.tolist()


def fit_match_models(examples: Sequence[Example]) -> Combiner:
    """Return a combiner with its copy and direction weights."""
    copy_rows, direction_rows = [], []
    for example in examples:
        target = example.get_target()
        for match in example.outputs.matches:
            first_f1, second_f1 = (
                2 * (region & target).sum() / (region.sum() + target.sum())
                for region in (match.first_region, match.second_region)
            )
            copy_features, direction_features = example.outputs.compute_match_features(match)
            if max(first_f1, second_f1) < MAX_NEGATIVE_F1:
                copy_rows.append((copy_features, False))
            elif max(first_f1, second_f1) > MIN_POSITIVE_F1:
                copy_rows.append((copy_features, True))
                direction_rows.append((direction_features, first_f1 > second_f1))
    return Combiner(fit_logistic(copy_rows), fit_logistic(direction_rows), pixel_weights=[])


def fit_pixel_model(combiner: Combiner, examples: Sequence[Example]) -> Combiner:
    """Return `combiner` with pixel weights, fitted on random pixels with equal weight per set.

    Only forgeries are used. Authentic images would lower every map and shrink the masks; it is the
    calibration that keeps their verdicts right.
    """
    examples = [example for example in examples if example.label.is_forged]
    rng = np.random.default_rng(0)
    features, targets = [], []
    for example in examples:
        indices = rng.integers(example.outputs.grey.size, size=PIXELS_PER_IMAGE)
        planes = combiner.compute_pixel_features(example.outputs)
        features.append(np.stack([plane.ravel()[indices] for plane in planes], axis=1))
        targets.append(example.get_target().ravel()[indices])
    image_weights = compute_balanced_weights(
        [example.label.is_forged for example in examples],
        [example.label.source for example in examples],
    )
    tensors = (torch.tensor(np.array(array, float)) for array in (features, targets, image_weights))
    return replace(combiner, pixel_weights=fit_pixel_weights(*tensors))


def measure_examples(
    examples: Sequence[Example], get_probabilities: Callable[[StreamOutputs], np.ndarray]
) -> list[Measurement]:
    """Score the maps of `get_probabilities`."""
    measurements = []
    for label, outputs, mask, is_unreliable in examples:
        probabilities = get_probabilities(outputs)
        regions = find_candidate_regions(
            probabilities, convert_to_map(probabilities), REGION_STATISTIC
        )
        counts = None
        if mask is not None:
            counts = count_pixels(convert_to_map(resize_image(probabilities, mask.shape)), mask)
        measurements.append(Measurement(label, regions.image_evidence, is_unreliable, counts))
    return measurements


def fit_fusion(
    examples: Sequence[Example],
) -> tuple[Combiner, dict[str, list[Measurement]]]:
    """Return the combiner, and the measurements of each stream and of both fusions."""
    labelled = [item for item in examples if item.mask is not None or not item.label.is_forged]
    # Only one set has many copies, so the match models are fitted once, on all sets.
    match_combiner = fit_match_models(labelled)
    fused = []
    for source in sorted({example.label.source for example in examples}):
        training = [example for example in labelled if example.label.source != source]
        held_out = [example for example in examples if example.label.source == source]
        combiner = fit_pixel_model(match_combiner, training)
        fused += measure_examples(held_out, combiner.compute_probabilities)
    combiner = fit_pixel_model(match_combiner, labelled)
    return combiner, {
        "artifact": measure_examples(examples, lambda outputs: outputs.artifact),
        "semantic": measure_examples(examples, lambda outputs: outputs.semantic),
        "fusion": measure_examples(examples, combiner.compute_probabilities),
        "fusion_held_out": fused,
    }


def main(artifact_name: str, semantic_name: str, validation_directory: str, output: str) -> None:
    """Write the fusion model and its scores."""
    output_path = Path(output)
    paths = {
        "artifact": resolve_model_path(artifact_name),
        "semantic": resolve_model_path(semantic_name),
    }
    (artifact_metadata, artifact), (_, semantic) = (
        load_stream(path, device=None) for path in paths.values()
    )
    examples = [
        Example(
            label,
            run_streams(artifact, semantic, image.pixels),
            mask,
            is_unreliable=bool(get_reliability_warnings(image)),
        )
        for label, image, mask in iterate_images(Path(validation_directory))
    ]
    combiner, measurements = fit_fusion(examples)
    file_names = {key: os.path.relpath(path, output_path.parent) for key, path in paths.items()}
    metadata = ModelMetadata(
        model=output_path.stem,
        budget=artifact_metadata.budget,
        localizer="fusion",
        input={**file_names, "combiner": combiner.to_dict()},
        calibration=calibrate_measurements(measurements["fusion"], MAX_MISS_RATE),
        region_statistic=REGION_STATISTIC,
        terms=artifact_metadata.terms,
        seen_signatures=list(dict.fromkeys(example.label.signature for example in examples)),
    )
    write_json(output_path, metadata.to_dict())
    rows = [
        {"stream": name, **row}
        for name, items in measurements.items()
        for row in score_held_out_sets(items, MAX_MISS_RATE)
    ]
    write_table(output_path.with_suffix(".csv"), list(rows[0]), rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
