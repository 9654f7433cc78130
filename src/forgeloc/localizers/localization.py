"""The result of a localizer that has more to report than probabilities."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from forgeloc.localizers.region_matching import RegionMatch


class Localization(NamedTuple):
    """Maps of one image, at a resolution that the localizer chooses.

    Attributes:
        probabilities: The probability that each pixel is forged.
        confidence: How far the localizer's streams agree at each pixel, 0 to 1; None if it has
            only one stream. For a network, its `confidence` output.
        matches: The pairs of duplicated regions; None if the localizer did not search for them.
        image_logit: The network's own image score, which decides the verdict; None if it has none.
    """

    probabilities: np.ndarray
    confidence: np.ndarray | None = None
    matches: Sequence[RegionMatch] | None = None
    image_logit: float | None = None
