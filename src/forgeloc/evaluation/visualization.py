"""Contact sheets and example images that show an image, its ground truth and its forgery map."""

import bisect
import math
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from forgeloc.data.sample import Sample
from forgeloc.evaluation.results import EvaluatedSample
from forgeloc.files import sanitize_directory_name, write_file
from forgeloc.imaging.io import encode_image, read_image
from forgeloc.imaging.transforms import limit_size, resize_image, scale_shape
from forgeloc.metrics.aggregation import ImageResult, compute_image_metrics
from forgeloc.runs.directory import EXAMPLES_DIRECTORY

_PANEL_COUNT = 3
_PANEL_SIZE_PX = 192
_PANEL_GAP_PX = 4
_RIGHT_MARGIN_PX = 16
_CAPTION_HEIGHT_PX = 20
_CAPTION_BASELINE_PX = 14
_CAPTION_FONT_SCALE = 0.42
_MAX_CAPTION_LENGTH = 26
_BACKGROUND_LEVEL = 235
_FORGED_STRIP_COUNT = 10
_AUTHENTIC_STRIP_COUNT = 2
_SHEET_COLUMN_COUNT = 2
_EXAMPLE_SIZE_PX = 384
_MAX_EXAMPLE_STEM_LENGTH = 50


def select_sheet_samples(samples: Sequence[Sample]) -> set[str]:
    """Return the names of evenly spaced samples, so that the sheet is independent of the scores."""
    selected_names = set()
    for is_forged, count in ((True, _FORGED_STRIP_COUNT), (False, _AUTHENTIC_STRIP_COUNT)):
        if names := [sample.name for sample in samples if sample.is_forged == is_forged]:
            selected_names |= {names[index * len(names) // count] for index in range(count)}
    return selected_names


class WorstCases:
    """Retains the forgeries with the lowest f1 and the authentic images with the highest score."""

    def __init__(self) -> None:
        self._forged: list[tuple[tuple[float, float], np.ndarray]] = []
        self._authentic: list[tuple[tuple[float, float], np.ndarray]] = []

    def add_strip(self, result: ImageResult, strip: np.ndarray) -> None:
        """Retain `strip` if `result` is among the worst so far. Image scores break ties."""
        if result.is_forged:
            f1 = compute_image_metrics(result)["f1"]
            entries, count = self._forged, _FORGED_STRIP_COUNT
            rank = (math.inf if f1 is None else f1, result.score)
        else:
            entries, count = self._authentic, _AUTHENTIC_STRIP_COUNT
            rank = (0, -result.score)
        bisect.insort(entries, (rank, strip), key=lambda entry: entry[0])
        del entries[count:]

    def list_strips(self) -> list[np.ndarray]:
        """Return the strips of the forgeries, then of the authentic images, each worst first."""
        return [strip for _, strip in self._forged + self._authentic]


def _build_captions(evaluated: EvaluatedSample) -> tuple[str, str, str]:
    """Return the captions of the image, the ground truth and the map."""
    name, result = evaluated.sample.image.name, evaluated.result
    if len(name) > _MAX_CAPTION_LENGTH:  # Datasets number their files at the end of the name.
        name = f"...{name[3 - _MAX_CAPTION_LENGTH :]}"
    f1 = compute_image_metrics(result)["f1"]
    return (
        name.encode("ascii", "replace").decode(),
        "ground truth" if f1 is None else f"ground truth, f1 {f1:.2f}",
        f"map: {result.verdict}, score {result.score:.2f}",
    )


def render_strip(
    image: np.ndarray, ground_truth: np.ndarray, forgery_map: np.ndarray, evaluated: EvaluatedSample
) -> np.ndarray:
    """Render three captioned panels side by side, as an RGB image of fixed size.

    Args:
        image: uint8, H×W×3.
        ground_truth: bool, H×W.
        forgery_map: uint8, H×W.
        evaluated: The name and the scores for the captions.
    """
    height, width = scale_shape(image.shape, _PANEL_SIZE_PX / max(image.shape[:2]))
    pitch = _PANEL_SIZE_PX + _PANEL_GAP_PX
    canvas_shape = (_CAPTION_HEIGHT_PX + pitch, _PANEL_COUNT * pitch + _RIGHT_MARGIN_PX, 3)
    canvas = np.full(canvas_shape, _BACKGROUND_LEVEL, np.uint8)
    panels = image, ground_truth.astype(np.uint8) * 255, forgery_map
    for index, (caption, panel) in enumerate(zip(_build_captions(evaluated), panels, strict=True)):
        top, left = _CAPTION_HEIGHT_PX, _PANEL_GAP_PX + index * pitch
        thumbnail = resize_image(panel, (height, width))
        canvas[top : top + height, left : left + width] = np.atleast_3d(thumbnail)
        cv2.putText(
            canvas,
            caption,
            (left, _CAPTION_BASELINE_PX),
            cv2.FONT_HERSHEY_SIMPLEX,
            _CAPTION_FONT_SCALE,
            color=(0, 0, 0),
            thickness=1,
            lineType=cv2.LINE_AA,
        )
    return canvas


def write_sheet(path: Path, strips: list[np.ndarray]) -> None:
    """Arrange the outputs of `render_strip` in a grid, and write it to `path` as a PNG."""
    padding_count = -len(strips) % _SHEET_COLUMN_COUNT
    strips = strips + [np.full_like(strips[0], _BACKGROUND_LEVEL)] * padding_count
    rows = [
        np.hstack(strips[start : start + _SHEET_COLUMN_COUNT])
        for start in range(0, len(strips), _SHEET_COLUMN_COUNT)
    ]
    write_file(path, encode_image(np.vstack(rows), ".png"))


def write_example(
    result_directory: Path,
    sample: Sample,
    image: np.ndarray,
    ground_truth: np.ndarray,
    forgery_map: np.ndarray,
) -> None:
    """Write the three panels of `render_strip`, without captions or gaps, for use in figures.

    The file name contains the image's digest, so equal names in two runs denote the same image.
    """
    panels = [
        np.atleast_3d(limit_size(panel, _EXAMPLE_SIZE_PX))
        for panel in (image, ground_truth.astype(np.uint8) * 255, forgery_map)
    ]
    example = np.hstack([np.broadcast_to(panel, panels[0].shape) for panel in panels])
    stem = sanitize_directory_name(sample.image.stem)[:_MAX_EXAMPLE_STEM_LENGTH]
    path = result_directory / EXAMPLES_DIRECTORY / f"{stem}_{sample.digest[:8]}.png"
    write_file(path, encode_image(example, ".png"))


def read_example(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the image (H×W×3), ground truth (H×W) and map (H×W) of an example, all uint8."""
    image, ground_truth, forgery_map = np.hsplit(read_image(path), _PANEL_COUNT)
    return image, ground_truth[..., 0], forgery_map[..., 0]
