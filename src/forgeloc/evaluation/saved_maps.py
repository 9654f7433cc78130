"""Scoring the forgery maps that another tool has saved."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from forgeloc.data.layouts.naming import infer_mask_colour
from forgeloc.data.mask_audit import is_probably_inverted
from forgeloc.data.sample import (
    ACTION_RETAINED,
    AUTHENTIC,
    FORGED,
    Problem,
    Sample,
    get_relative_name,
)
from forgeloc.errors import FileError, ForgelocError
from forgeloc.evaluation.map_files import SavedMap, read_saved_map, reject_narrow_scale
from forgeloc.evaluation.map_pairing import pair_maps, pair_scores
from forgeloc.evaluation.results import (
    EvaluatedSample,
    compute_flagged_fraction,
    compute_test_metrics,
    count_map_pixels,
)
from forgeloc.files import get_absolute_path
from forgeloc.imaging.io import find_images
from forgeloc.imaging.masks import convert_to_map, read_mask
from forgeloc.imaging.transforms import resize_image
from forgeloc.metrics.aggregation import ImageResult, Metrics
from forgeloc.metrics.classification import Calibration, Verdict
from forgeloc.metrics.regions import find_candidate_regions

# The score above which an image is forged, by the source of the scores. Neither is calibrated.
DEFAULT_THRESHOLDS = {"tool": 0.5, "map": 0.75}
# The middle of the probabilities that each 8-bit level stands for, so that 255 has a finite logit.
_LEVEL_MIDPOINTS = (np.arange(256, dtype=np.float32) + 0.5) / 256
# Bounds the product of two log aspect ratios, so that nearly square shapes are not "rotated".
_ORIENTATION_TOLERANCE = 0.001


@dataclass(frozen=True)
class ToolOutput:
    """Where another tool's results are, and how to interpret them.

    Attributes:
        map_directory: The maps.
        score_path: A CSV file of image scores; it takes precedence over scores in .npz files.
        threshold: The image score above which the verdict is "forged"; None selects one of
            `DEFAULT_THRESHOLDS`.
        max_value: The map value that means forged; None selects it by each file's type.
        evaluation_size: If set, maps and masks are resized to this square size before scoring.
    """

    map_directory: Path
    score_path: Path | None = None
    threshold: float | None = None
    max_value: float | None = None
    evaluation_size: int | None = None

    def __post_init__(self) -> None:
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise ForgelocError(f"--threshold must be finite, got {self.threshold}")
        if self.max_value is not None and not 0 < self.max_value < math.inf:
            raise ForgelocError(f"--max-value must be positive and finite, got {self.max_value}")
        if self.evaluation_size is not None and self.evaluation_size < 1:
            raise ForgelocError(f"--evaluation-size must be positive, got {self.evaluation_size}")


class _GroundTruth(NamedTuple):
    """A mask (bool, H×W), the sample that it implies, and the problems of reading it."""

    mask: np.ndarray
    sample: Sample
    problems: list[Problem]


@dataclass(frozen=True)
class SavedMapScores:
    """The aggregated and the per-image scores of saved maps, and the problems of their files."""

    metrics: Metrics
    evaluated_samples: list[EvaluatedSample]
    problem_rows: list[dict[str, str]]


def _load_dataset_ground_truth(sample: Sample) -> _GroundTruth:
    """Load the mask of an audited sample, with its repairs."""
    _, mask = sample.load_image_and_mask()
    return _GroundTruth(mask, sample, [])


def _load_standalone_ground_truth(sample: Sample) -> _GroundTruth:
    """Load a mask that has no image and was not audited. An empty mask means authentic."""
    assert sample.mask is not None
    mask = read_mask(sample.mask, sample.mask_colour)
    if not mask.any():
        return _GroundTruth(mask, replace(sample, kind=AUTHENTIC, mask=None), [])
    problems = []
    if is_probably_inverted(mask):
        message = "covers most of the image and its border; --mask-colour black inverts masks"
        problems.append(Problem(sample.mask, "inverted_mask", message, ACTION_RETAINED))
    return _GroundTruth(mask, sample, problems)


def _resize_to_mask(
    path: Path, saved_map: SavedMap, mask_shape: tuple[int, ...]
) -> tuple[np.ndarray, list[Problem]]:
    """Return the normalized map at the size of its mask, and what is suspicious about it."""
    values = saved_map.normalize_values()
    problems = []
    peak, full_scale = float(saved_map.values.max()), saved_map.full_scale
    if saved_map.values.dtype.kind == "u" and 0 < peak <= full_scale / 255:
        message = f"its maximum is {peak:g} of {full_scale:g}; scale it to the file's full range"
        problems.append(Problem(path, "faint_map", message, ACTION_RETAINED))
    if values.shape != mask_shape:
        (map_height, map_width), (mask_height, mask_width) = values.shape, mask_shape
        sizes = f"the map is {map_width}×{map_height} and its mask {mask_width}×{mask_height}"
        agreement = math.log(map_height / map_width) * math.log(mask_height / mask_width)
        if agreement < -_ORIENTATION_TOLERANCE:
            raise FileError(path, f"{sizes}, so one is rotated; --layout repairs a dataset's masks")
        message = f"{sizes}; scored at the mask's size"
        problems.append(Problem(path, "resized_map", message, ACTION_RETAINED))
        values = resize_image(values, mask_shape)
    return values, problems


def _evaluate_map(
    values: np.ndarray, ground_truth: _GroundTruth, score: float | None, evaluation_size: int | None
) -> EvaluatedSample:
    """Score a normalized map, with no verdict yet. Without `score`, its regions give one."""
    is_8_bit = values.dtype == np.uint8
    forgery_map = values if is_8_bit else convert_to_map(values)
    if score is None:
        probabilities = _LEVEL_MIDPOINTS[values] if is_8_bit else values
        evidence = find_candidate_regions(probabilities, forgery_map).image_evidence
        score = Calibration().compute_score(evidence)
    sample = ground_truth.sample
    pixel_counts = None
    if sample.mask:
        pixel_counts = count_map_pixels(values, ground_truth.mask, evaluation_size)
    result = ImageResult(sample.is_forged, "inconclusive", score, pixel_counts)
    return EvaluatedSample(sample, result, compute_flagged_fraction(forgery_map))


def _select_threshold(
    output: ToolOutput, tool_scores: Mapping[Path, float | None]
) -> tuple[str, float]:
    """Return the source of the scores and the threshold, given the tool's score of each map."""
    unscored_paths = [path for path, score in tool_scores.items() if score is None]
    if 0 < len(unscored_paths) < len(tool_scores):
        raise FileError(unscored_paths[0], "has no score, unlike other maps; pass --scores")
    source = "map" if unscored_paths else "tool"
    if output.threshold is not None:
        return source, output.threshold
    for path, score in tool_scores.items():
        if score is not None and not 0 <= score <= 1:
            raise FileError(path, f"its image score {score:g} is outside 0 to 1; pass --threshold")
    return source, DEFAULT_THRESHOLDS[source]


def _apply_threshold(evaluated: EvaluatedSample, threshold: float) -> EvaluatedSample:
    """Return `evaluated` with the verdict that its score has under `threshold`."""
    verdict: Verdict = "forged" if evaluated.result.score > threshold else "authentic"
    return replace(evaluated, result=replace(evaluated.result, verdict=verdict))


def _score_maps(
    output: ToolOutput,
    samples: Sequence[Sample],
    load_ground_truth: Callable[[Sample], _GroundTruth],
) -> SavedMapScores:
    """Pair, load and score the map of each sample."""
    map_directory = get_absolute_path(output.map_directory)
    pairing = pair_maps(map_directory, samples)
    listed_scores = pair_scores(output.score_path, samples) if output.score_path else {}
    problems = [
        Problem(path, "unused_map", "belongs to no mask; not scored") for path in pairing.orphans
    ]
    evaluated_samples, peaks, tool_scores = [], [], {}
    for sample in tqdm(samples, "Scoring", leave=False, disable=None, delay=1):
        path = pairing.pairs[sample.image]
        ground_truth = load_ground_truth(sample)
        saved_map = read_saved_map(path, output.max_value)
        peaks.append((saved_map.full_scale, float(saved_map.values.max())))
        tool_scores[path] = listed_scores.get(sample.image, saved_map.score)
        values, map_problems = _resize_to_mask(path, saved_map, ground_truth.mask.shape)
        problems += ground_truth.problems + map_problems
        evaluated_samples.append(
            _evaluate_map(values, ground_truth, tool_scores[path], output.evaluation_size)
        )
    if output.max_value is None:
        reject_narrow_scale(map_directory, peaks)
    if 0 < (highest := max(peak / full_scale for full_scale, peak in peaks)) <= 0.5:
        message = f"the highest value is {highest:.0%} of the range, so no pixel is forged"
        problems.append(Problem(map_directory, "faint_maps", message, ACTION_RETAINED))

    source, threshold = _select_threshold(output, tool_scores)
    evaluated_samples = [_apply_threshold(item, threshold) for item in evaluated_samples]
    context = {
        "calibrated": False,
        "score_source": source,
        "threshold": threshold,
        "evaluation_size": output.evaluation_size,
    }
    problem_rows = [problem.to_dict(map_directory) for problem in problems]
    metrics = compute_test_metrics(evaluated_samples) | context
    return SavedMapScores(metrics, evaluated_samples, problem_rows)


def score_maps_against_samples(output: ToolOutput, samples: Sequence[Sample]) -> SavedMapScores:
    """Score another tool's maps against the samples of an audited dataset.

    The image scores are the tool's if it has any, and otherwise forgeloc's uncalibrated score of
    each map. One threshold divides them into "forged" and "authentic".

    Raises:
        ForgelocError: A sample has no map or several, a map is unreadable or is rotated relative
            to its mask, or the scale of the maps or the scores is unknown.
    """
    return _score_maps(output, samples, _load_dataset_ground_truth)


def score_maps_against_masks(
    output: ToolOutput, mask_directory: Path, mask_colour: str | None
) -> SavedMapScores:
    """Score maps like `score_maps_against_samples`, against masks that have no images.

    Args:
        output: The maps and scores.
        mask_directory: The masks; an empty mask denotes an authentic image.
        mask_colour: The colour of the forged region; None infers it from each file name.
    """
    mask_directory = get_absolute_path(mask_directory)
    mask_paths = find_images(mask_directory)
    if not mask_paths:
        raise FileError(mask_directory, "contains no masks")
    # The mask's path identifies the sample, and is the one that maps are paired with.
    samples = [
        Sample(
            path,
            FORGED,
            path,
            mask_colour or infer_mask_colour(path),
            name=get_relative_name(path, mask_directory),
        )
        for path in mask_paths
    ]
    return _score_maps(output, samples, _load_standalone_ground_truth)
