"""The connected regions of a forgery map, and the evidence of forgery in each of them."""

from typing import Literal, NamedTuple

import numpy as np

from forgeloc.imaging.components import find_components
from forgeloc.metrics.pixel import MIN_FORGED_LEVEL

# How a region's logits are reduced to one value. The mean of a small region is dominated by its
# uncertain boundary, which the peak ignores.
RegionStatistic = Literal["mean", "peak"]

# float32 resolves no probability between `1 - _MIN_PROBABILITY` and 1.
_MIN_PROBABILITY = 2.0**-24
# Pixels of logit 0 that are averaged into a region's statistic, to discount isolated pixels.
_PRIOR_AREA_PX = 16
# The peak logit of a copy often saturates float32; a share of the mean ranks such regions.
_MEAN_SHARE_OF_PEAK = 0.1
# Evidence added per square root of a region's area fraction. Large false positives are rarer than
# small ones; as the term is never negative, it imposes no minimum size.
_AREA_WEIGHTS: dict[RegionStatistic, float] = {"mean": 10, "peak": 7}


class CandidateRegions(NamedTuple):
    """The 8-connected regions of forged pixels in one map. Region `i` has the label `i + 1`.

    Attributes:
        labels: int32, H×W; 0 is the background.
        boxes: N×4: left, top, width and height in pixels.
        areas: The number of pixels in each region.
        evidence: Each region's `RegionStatistic` plus a term that grows with its area.
        image_evidence: The highest `evidence`; without a region, the highest logit, which is
            negative.
    """

    labels: np.ndarray
    boxes: np.ndarray
    areas: np.ndarray
    evidence: np.ndarray
    image_evidence: float


def convert_to_logits(probabilities: np.ndarray) -> np.ndarray:
    """Return the log-odds of `probabilities`, limited to about ±16.6."""
    clipped = np.clip(probabilities, _MIN_PROBABILITY, 1 - _MIN_PROBABILITY)
    return np.log(clipped / (1 - clipped))


def convert_to_probabilities(logits: np.ndarray) -> np.ndarray:
    """Return the logistic function of `logits`, in the same floating-point type."""
    return 1 / (1 + np.exp(-np.maximum(logits, -80)))


def _reduce_region_logits(
    logits: np.ndarray, labels: np.ndarray, areas: np.ndarray, statistic: RegionStatistic
) -> np.ndarray:
    """Return `statistic` for each region. `logits` and `labels` list the forged pixels."""
    means = np.bincount(labels, logits, minlength=1)[1:] / areas
    if statistic == "mean":
        return means
    peaks = np.full(len(areas) + 1, -np.inf, logits.dtype)
    np.maximum.at(peaks, labels, logits)
    return (1 - _MEAN_SHARE_OF_PEAK) * peaks[1:] + _MEAN_SHARE_OF_PEAK * means


def find_candidate_regions(
    probabilities: np.ndarray, forgery_map: np.ndarray, statistic: RegionStatistic = "mean"
) -> CandidateRegions:
    """Label and score the regions of `forgery_map`.

    Args:
        probabilities: Float, H×W. Its logits still differ where the 8-bit map is saturated.
        forgery_map: `probabilities` as uint8.
        statistic: The one that the model's calibration was fitted for.
    """
    is_forged = forgery_map >= MIN_FORGED_LEVEL
    labels, boxes, areas = find_components(is_forged)
    logits = convert_to_logits(probabilities[is_forged])
    region_logits = _reduce_region_logits(logits, labels[is_forged], areas, statistic)
    area_terms = _AREA_WEIGHTS[statistic] * np.sqrt(areas / forgery_map.size)
    evidence = region_logits * areas / (areas + _PRIOR_AREA_PX) + area_terms
    image_evidence = evidence.max() if areas.size else convert_to_logits(probabilities.max())
    return CandidateRegions(labels, boxes, areas, evidence, float(image_evidence))
