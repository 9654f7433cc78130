"""Validation of a mask against its image, and selection of an unambiguous repair.

If the original image is available, the pixels that differ from it determine the repair. Otherwise
a repair is applied only if the sizes and the EXIF orientation determine it.
"""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from forgeloc.data.fingerprints import compute_digest
from forgeloc.data.sample import (
    ACTION_REPAIRED,
    ACTION_RETAINED,
    AUTHENTIC,
    Problem,
    RepairNames,
    Sample,
    ValidationResult,
    apply_mask_repairs,
)
from forgeloc.errors import FileError
from forgeloc.imaging.io import EXIF_TRANSFORMS, read_image
from forgeloc.imaging.masks import read_mask

# JPEG recompression changes few pixels by more than this many grey levels.
_CHANGE_THRESHOLD_LEVELS = 12
# A mask agrees with the changed pixels if it meets these three limits.
_MIN_CHANGE_RECALL = 0.85
_MIN_CHANGED_FRACTION_INSIDE = 0.2
_MAX_CHANGED_FRACTION_OUTSIDE = 0.25
# An original that differs in a larger fraction of the pixels is probably not the host.
_MAX_HOST_CHANGED_FRACTION = 0.5
# A mask that exceeds both of these fractions is probably inverted.
_MAX_BORDER_FRACTION = 0.7
_MAX_AREA_FRACTION = 0.5


def has_same_aspect_ratio(shape: tuple[int, ...], other_shape: tuple[int, ...]) -> bool:
    """Return whether two (height, width, ...) shapes differ only by scaling and rounding."""
    height, width = shape[:2]
    other_height, other_width = other_shape[:2]
    # Rounding changes each dimension of the smaller shape by up to one pixel.
    tolerance = max(height, width, other_height, other_width)
    return abs(height * other_width - width * other_height) <= tolerance


def is_probably_inverted(mask: np.ndarray) -> bool:
    """Return whether a boolean mask covers most of the image and most of its border."""
    border = np.concatenate([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
    covers_border = border.mean() > _MAX_BORDER_FRACTION
    return bool(covers_border and np.count_nonzero(mask) > _MAX_AREA_FRACTION * mask.size)


def _compute_change_mask(image: np.ndarray, original_path: Path | None) -> np.ndarray | None:
    """Return where `image` differs from the original, or None if they cannot be compared."""
    if original_path is None:
        return None
    try:
        original = read_image(original_path)
    except FileError:
        return None  # The audit reports this under the path of the original.
    if original.shape != image.shape:
        return None
    difference = cv2.cvtColor(cv2.absdiff(image, original), cv2.COLOR_RGB2GRAY)
    return cv2.blur(difference, (3, 3)) > _CHANGE_THRESHOLD_LEVELS


def _compute_agreement(mask: np.ndarray, change_mask: np.ndarray) -> float:
    """Return the Dice coefficient if `mask` agrees with `change_mask`, otherwise 0."""
    mask_area = int(np.count_nonzero(mask))
    change_area = int(np.count_nonzero(change_mask))
    overlap_area = int(np.count_nonzero(mask & change_mask))
    changed_fraction_outside = (change_area - overlap_area) / max(1, mask.size - mask_area)
    agrees = (
        mask_area > 0
        and overlap_area >= _MIN_CHANGE_RECALL * change_area
        and overlap_area >= _MIN_CHANGED_FRACTION_INSIDE * mask_area
        and changed_fraction_outside <= _MAX_CHANGED_FRACTION_OUTSIDE
    )
    return 2 * overlap_area / (mask_area + change_area) if agrees else 0


def _list_candidate_repairs(
    mask: np.ndarray, image_shape: tuple[int, ...], exif_transform: str | None
) -> list[RepairNames]:
    """List the repairs that produce a mask of `image_shape`, in order of preference."""
    transforms: list[RepairNames] = [
        (name,)
        for name, transform in EXIF_TRANSFORMS.items()
        if transform(mask).shape == image_shape
    ]
    if mask.shape == image_shape:
        return [(), *(names for names in transforms if names == (exif_transform,)), ("invert",)]
    if mask.shape[0] >= image_shape[0] and mask.shape[1] >= image_shape[1]:
        return [*transforms, ("crop",), ("resize",)]
    return [*transforms, ("resize",)]


def _select_repairs_by_change(
    mask: np.ndarray, change_mask: np.ndarray, exif_transform: str | None
) -> RepairNames | None:
    """Return the repairs that agree best with `change_mask`, or None if none agree."""
    scores = {}
    for repairs in _list_candidate_repairs(mask, change_mask.shape, exif_transform):
        repaired_mask = apply_mask_repairs(mask, repairs, change_mask.shape)
        scores[repairs] = _compute_agreement(repaired_mask, change_mask)
        if not repairs and scores[repairs]:
            return repairs
    best_repairs = max(scores, key=lambda repairs: scores[repairs])
    return best_repairs if scores[best_repairs] else None


def _select_repairs_by_size(
    mask: np.ndarray, image_shape: tuple[int, ...], exif_transform: str | None
) -> RepairNames | None:
    """Return the repairs that the shapes determine, or None if none fit or several do."""
    fits_untransformed = has_same_aspect_ratio(mask.shape, image_shape)
    if exif_transform:
        transformed_shape = EXIF_TRANSFORMS[exif_transform](mask).shape
        if has_same_aspect_ratio(transformed_shape, image_shape):
            if fits_untransformed:
                return None
            if transformed_shape == image_shape:
                return (exif_transform,)
            return (exif_transform, "resize")
    if mask.shape == image_shape:
        return ()
    return ("resize",) if fits_untransformed else None


def _swap_host_and_donor(sample: Sample) -> Sample:
    """Exchange the IDs and the paths of the host and the donor."""
    return replace(
        sample,
        host=sample.donor,
        donor=sample.host,
        original=sample.donor_original,
        donor_original=sample.original,
    )


def _verify_against_original(
    sample: Sample, image: np.ndarray, mask: np.ndarray, exif_transform: str | None
) -> Sample | None:
    """Return the sample with the repairs that its original confirms, or None if inconclusive."""
    change_mask = _compute_change_mask(image, sample.original)
    if change_mask is None:
        return None
    repairs = _select_repairs_by_change(mask, change_mask, exif_transform)
    if repairs is None and change_mask.mean() > _MAX_HOST_CHANGED_FRACTION:
        # Some file names list the host and the donor in reverse order.
        sample = _swap_host_and_donor(sample)
        change_mask = _compute_change_mask(image, sample.original)
        if change_mask is not None:
            repairs = _select_repairs_by_change(mask, change_mask, exif_transform)
    return None if repairs is None else replace(sample, repairs=repairs)


def _make_mask_problem(sample: Sample, kind: str, message: str) -> Problem:
    """Create a problem for the mask file of `sample`."""
    assert sample.mask is not None
    return Problem(sample.mask, kind, message)


def _format_sizes(mask_shape: tuple[int, ...], image_shape: tuple[int, ...]) -> str:
    """Describe both shapes as width×height."""
    return (
        f"the mask is {mask_shape[1]}×{mask_shape[0]} "
        f"and the image {image_shape[1]}×{image_shape[0]}"
    )


def _report_suspect_mask(
    sample: Sample, problem: Problem, *, trust_masks: bool
) -> ValidationResult:
    """Retain `sample` if masks are trusted, otherwise exclude it."""
    if trust_masks:
        return ValidationResult(sample, replace(problem, action=ACTION_RETAINED))
    message = f"{problem.message}; if the masks are correct, set trust_masks"
    return ValidationResult(None, replace(problem, message=message))


def _report_repairs(
    sample: Sample, mask_shape: tuple[int, ...], image_shape: tuple[int, ...]
) -> ValidationResult:
    """Retain `sample`, with a problem that describes its repairs if it has any."""
    if not sample.repairs:
        return ValidationResult(sample)
    if sample.repairs == ("invert",):
        kind = "inverted_mask"
        message = "covers the pixels that equal the original"
    else:
        kind = "rotated_mask" if sample.repairs[0] in EXIF_TRANSFORMS else "wrong_size_mask"
        sizes = _format_sizes(mask_shape, image_shape)
        message = f"{sizes}; applied {' and '.join(sample.repairs)}"
    problem = _make_mask_problem(sample, kind, message)
    return ValidationResult(sample, replace(problem, action=ACTION_REPAIRED))


def _audit_authentic_mask(sample: Sample, mask: np.ndarray) -> ValidationResult:
    """Require the mask of an authentic image to be empty."""
    if mask.any():
        message = "is not empty, but its image is labelled authentic"
        return ValidationResult(None, _make_mask_problem(sample, "contradictory_label", message))
    return ValidationResult(replace(sample, mask=None))


def _audit_constant_mask(
    sample: Sample, mask: np.ndarray, image_shape: tuple[int, ...], *, trust_masks: bool
) -> ValidationResult:
    """Report the empty or full mask of a forgery."""
    if mask.any():
        problem = _make_mask_problem(sample, "full_mask", "covers every pixel")
        sample = replace(sample, repairs=() if mask.shape == image_shape else ("resize",))
    else:
        message = "covers no pixel, which labels the image authentic"
        problem = _make_mask_problem(sample, "empty_mask", message)
        sample = replace(sample, kind=AUTHENTIC, mask=None)
    return _report_suspect_mask(sample, problem, trust_masks=trust_masks)


def _audit_unverified_mask(
    sample: Sample,
    mask: np.ndarray,
    image_shape: tuple[int, ...],
    exif_transform: str | None,
    *,
    trust_masks: bool,
) -> ValidationResult:
    """Audit a mask that no original confirms, using only its shape and its coverage."""
    repairs = _select_repairs_by_size(mask, image_shape, exif_transform)
    if repairs is None and mask.shape == image_shape:
        message = "the image has an EXIF orientation, and it is unknown whether the mask follows it"
        problem = _make_mask_problem(sample, "rotated_mask", message)
        return _report_suspect_mask(sample, problem, trust_masks=trust_masks)
    if repairs is None:
        kind = "rotated_mask" if mask.shape[::-1] == image_shape else "wrong_size_mask"
        message = f"{_format_sizes(mask.shape, image_shape)}; no original determines the alignment"
        return ValidationResult(None, _make_mask_problem(sample, kind, message))
    sample = replace(sample, repairs=repairs)
    if is_probably_inverted(mask):
        message = (
            "covers most of the image and its border "
            "(mask_colour=black reads inverted masks, and mask_colour=red reads red on green)"
        )
        problem = _make_mask_problem(sample, "inverted_mask", message)
        return _report_suspect_mask(sample, problem, trust_masks=trust_masks)
    return _report_repairs(sample, mask.shape, image_shape)


def audit_mask(
    sample: Sample,
    image: np.ndarray,
    exif_transform: str | None,
    *,
    trust_masks: bool,
    allow_empty_masks: bool,
) -> ValidationResult:
    """Validate the mask of `sample`, and record its digest and the repairs that it needs.

    Args:
        sample: The sample to check. It is returned unchanged if it has no mask.
        image: Its RGB pixels (uint8, H×W×3), after the EXIF transform.
        exif_transform: The key of `EXIF_TRANSFORMS` that was applied to the image, if any.
        trust_masks: Retain samples whose mask is suspect but not provably wrong.
        allow_empty_masks: An empty mask labels its image authentic, even without `trust_masks`.

    Raises:
        FileError: The mask file is not readable as a mask.
    """
    if sample.mask is None:
        return ValidationResult(sample)
    mask = read_mask(sample.mask, sample.mask_colour)
    if not sample.is_forged:
        return _audit_authentic_mask(sample, mask)
    sample = replace(sample, mask_digest=compute_digest(mask))
    image_shape = image.shape[:2]
    if not mask.any() or mask.all():
        is_trusted = trust_masks or (allow_empty_masks and not mask.any())
        return _audit_constant_mask(sample, mask, image_shape, trust_masks=is_trusted)
    if verified_sample := _verify_against_original(sample, image, mask, exif_transform):
        return _report_repairs(verified_sample, mask.shape, image_shape)
    return _audit_unverified_mask(
        sample, mask, image_shape, exif_transform, trust_masks=trust_masks
    )
