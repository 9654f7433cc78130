"""Image-level classification: from evidence to a calibrated probability and a verdict."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from forgeloc.metrics.regions import convert_to_probabilities

Verdict = Literal["forged", "inconclusive", "authentic"]
VERDICTS: tuple[Verdict, ...] = ("forged", "inconclusive", "authentic")

# The largest expected fraction of authentic images whose verdict is "forged".
MAX_FALSE_ALARM_RATE = 0.03
# The default `max_miss_rate` of `fit_calibration`.
MAX_MISS_RATE = 0.2
# A standard deviation needs two values.
_MIN_CLASS_SIZE = 2
# Keeps the score increasing in the evidence, even if the validation data suggests otherwise.
_MIN_SLOPE = 0.01
# The smallest spread that is assumed for the evidence of a few images.
_MIN_EVIDENCE_STD = 0.5


@dataclass(frozen=True)
class Calibration:
    """Maps evidence (see `CandidateRegions`) to a probability of forgery and a verdict.

    The default instance is uncalibrated: its score only ranks, and its verdict is "inconclusive".

    Attributes:
        slope: Log-odds per unit of evidence.
        intercept: Log-odds at zero evidence, for equally frequent classes.
        authentic_threshold: Scores below it are "authentic".
        forged_threshold: Scores above it are "forged".
        rates: What was measured on the validation images: for each class, "authentic" and
            "forged", the fraction with each verdict, and the `count` of images.
    """

    slope: float = 0.25
    intercept: float = 0.0
    authentic_threshold: float = 0.0
    forged_threshold: float = 1.0
    rates: dict[str, dict[str, float]] | None = None

    def compute_score(self, evidence: float) -> float:
        """Return the probability of forgery."""
        return float(convert_to_probabilities(np.array(self.slope * evidence + self.intercept)))

    def get_verdict(self, score: float, *, is_unreliable: bool = False) -> Verdict:
        """Return the verdict for `score`. An unreliable image is never "authentic"."""
        if score > self.forged_threshold:
            return "forged"
        is_authentic = score < self.authentic_threshold and not is_unreliable
        return "authentic" if is_authentic else "inconclusive"

    def to_dict(self) -> dict[str, Any]:
        """Serialize. The keys are part of the file formats."""
        return {
            "slope": self.slope,
            "intercept": self.intercept,
            "authentic_threshold": self.authentic_threshold,
            "forged_threshold": self.forged_threshold,
            "rates": self.rates,
        }

    @classmethod
    def from_dict(cls, values: Any) -> Self:
        """Deserialize the result of `to_dict`."""
        return cls(
            slope=float(values["slope"]),
            intercept=float(values["intercept"]),
            authentic_threshold=float(values["authentic_threshold"]),
            forged_threshold=float(values["forged_threshold"]),
            rates=values["rates"],
        )


def compute_balanced_weights(is_forged: Sequence[bool], sources: Sequence[Hashable]) -> np.ndarray:
    """Return image weights that sum to 1 in each class, and equally over its sources."""
    groups = list(zip(is_forged, sources, strict=True))
    group_sizes = Counter(groups)
    source_counts = Counter(label for label, _ in group_sizes)
    return np.array([1 / (group_sizes[group] * source_counts[group[0]]) for group in groups])


def compute_verdict_rates(
    verdicts: Sequence[Verdict], labels: np.ndarray, weights: np.ndarray
) -> dict[str, dict[str, float]]:
    """Return `Calibration.rates`; `labels` is True for a forged image."""
    verdict_array = np.array(verdicts)
    return {
        name: {
            **{
                verdict: float(weights[is_member & (verdict_array == verdict)].sum())
                for verdict in VERDICTS
            },
            "count": int(is_member.sum()),
        }
        for name, is_member in (("authentic", ~labels), ("forged", labels))
    }


def _compute_upper_bound(values: np.ndarray, weights: np.ndarray, rate: float) -> float:
    """Return a bound that a new value exceeds with a probability of at most `rate`."""
    effective_count = 1 / np.square(weights).sum()
    # The finite-sample correction of split conformal prediction.
    sample_rate = rate - (1 - rate) / effective_count
    if sample_rate >= 0:
        order = np.argsort(-values)
        return values[order][np.searchsorted(weights[order].cumsum(), sample_rate, "right")]
    # There are too few values for that quantile: use a Student's t prediction interval.
    from scipy.special import stdtrit

    std = max(values.std(ddof=1), _MIN_EVIDENCE_STD) * np.sqrt(1 + 1 / len(values))
    return max(values.max(), values.mean() + stdtrit(len(values) - 1, 1 - rate) * std)


def _fit_log_odds(
    evidence: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> tuple[float, float]:
    """Return the slope and intercept of Platt scaling."""
    # Imported lazily, as prediction does not need it.
    from scipy.optimize import minimize

    # Platt's soft targets keep the slope finite if the classes are separable.
    targets = np.where(labels, 1 - 1 / (labels.sum() + 2), 1 / ((~labels).sum() + 2))

    def compute_loss(parameters: np.ndarray) -> float:
        logits = parameters[0] * evidence + parameters[1]
        return weights @ (np.logaddexp(0, logits) - targets * logits)

    slope, intercept = minimize(compute_loss, [0.1, 0], bounds=[(_MIN_SLOPE, 1), (None, None)]).x
    return float(slope), float(intercept)


def fit_calibration(
    evidence: Sequence[float],
    is_forged: Sequence[bool],
    sources: Sequence[Hashable] | None = None,
    *,
    max_miss_rate: float = MAX_MISS_RATE,
) -> Calibration | None:
    """Fit the score and both thresholds to validation images.

    The thresholds keep `MAX_FALSE_ALARM_RATE` and `max_miss_rate`. A "forged" verdict also needs
    a region and a score above 0.5, and an "authentic" one a score below 0.5.

    Args:
        evidence: `CandidateRegions.image_evidence` of each image.
        is_forged: The ground-truth label of each image.
        sources: The dataset of each image. Within a class, all datasets have the same weight.
        max_miss_rate: The largest expected fraction of forgeries whose verdict is "authentic".

    Returns:
        None if there are fewer than two authentic or two forged images.
    """
    values, labels = np.array(evidence, float), np.array(is_forged, bool)
    if min(labels.sum(), (~labels).sum()) < _MIN_CLASS_SIZE:
        return None
    weights = compute_balanced_weights(labels.tolist(), sources or [None] * len(labels))
    slope, intercept = _fit_log_odds(values, labels, weights)
    even_odds = -intercept / slope
    authentic_maximum = _compute_upper_bound(
        values[~labels], weights[~labels], MAX_FALSE_ALARM_RATE
    )
    forged_minimum = -_compute_upper_bound(-values[labels], weights[labels], max_miss_rate)
    compute_score = Calibration(slope, intercept).compute_score
    calibration = Calibration(
        slope,
        intercept,
        # Evidence that no authentic image reaches stays inconclusive, however weak it is.
        authentic_threshold=compute_score(
            min(forged_minimum, even_odds, max(authentic_maximum, 0))
        ),
        forged_threshold=compute_score(max(authentic_maximum, even_odds, 0)),
    )
    verdicts = [calibration.get_verdict(compute_score(value)) for value in values]
    return replace(calibration, rates=compute_verdict_rates(verdicts, labels, weights))
