"""Correction of a network's probabilities where one region of the image is a copy of another.

A copy has the noise and compression history of its surroundings, so a network misses many.
Two logistic models classify each region match: whether it is a copy, and which region is the
pasted one. Stored models with `input.copies` depend on these weights; `fusion` has its own.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import cv2
import numpy as np

from forgeloc.imaging.transforms import limit_size, resize_image
from forgeloc.localizers.localization import Localization
from forgeloc.localizers.region_matching import RegionMatch, find_region_matches, make_search_image
from forgeloc.localizers.tiled import NetworkLocalizer

# For the results of `compute_match_features`. The last weight of each model and the factor by which
# a certain copy reduces the odds of all other pixels were selected on validation images.
_COPY_WEIGHTS = np.array([-2.1, 2.5, -4.5, -1.5, 4])
_DIRECTION_WEIGHTS = np.array([7.5, -8.1, 10])
_BACKGROUND_ODDS_FACTOR = 0.2
# Added to grey-level differences, so that their logarithm is bounded.
_LOG_OFFSET_LEVELS = 0.3


def _measure_texture(high_pass: np.ndarray, region: np.ndarray) -> np.ndarray:
    """Return the log mean of `high_pass` on the boundary and in the interior of `region`."""
    erosion_kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))
    dilation_kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (5, 5))
    interior = cv2.erode(region.view(np.uint8), erosion_kernel)
    boundary = cv2.dilate(region.view(np.uint8), dilation_kernel) - interior
    means = [cv2.mean(high_pass, mask)[0] for mask in (boundary, interior)]
    return np.log(np.add(means, _LOG_OFFSET_LEVELS))


def compute_match_features(
    match: RegionMatch, grey: np.ndarray, network_maps: Sequence[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the inputs of the copy model and of the direction model.

    Args:
        match: A region match in `grey`.
        grey: The search image.
        network_maps: The probabilities of each network, in the shape of `grey`.

    Returns:
        For the copy model: the logarithms of the match statistics, a bias, and each network's mean
        in the region where that is higher. For the direction model, whose logit is positive if
        the first region is pasted: the first region's values minus the second's, of the texture on
        the boundary (pasting leaves a seam), of the texture in the interior (resampling blurs it)
        and of each network's mean.
    """
    regions = match.first_region, match.second_region
    high_pass = cv2.absdiff(grey.astype(np.float32), cv2.boxFilter(grey, cv2.CV_32F, (3, 3)))
    first_texture, second_texture = (_measure_texture(high_pass, region) for region in regions)
    first_means, second_means = np.array(
        [[network_map[region].mean() for network_map in network_maps] for region in regions]
    )
    brightness_difference = match.brightness_difference + _LOG_OFFSET_LEVELS
    statistics = np.log([match.residual, match.ring_residual, brightness_difference])
    return (
        np.r_[statistics, 1, np.maximum(first_means, second_means)],
        np.r_[first_texture - second_texture, first_means - second_means],
    )


def apply_region_matches(
    probabilities: np.ndarray, grey: np.ndarray, matches: list[RegionMatch]
) -> np.ndarray:
    """Raise `probabilities` in the matches that are classified as copies, and lower them elsewhere.

    Args:
        probabilities: The network's output, H×W. It is returned unchanged if there is no copy.
        grey: The search image, which may be smaller.
        matches: The region matches in `grey`.
    """
    network_probabilities = resize_image(probabilities, grey.shape)
    copy_probabilities = np.zeros(grey.shape, np.float32)
    for match in matches:
        copy_features, direction_features = compute_match_features(
            match, grey, [network_probabilities]
        )
        copy_logit = copy_features @ _COPY_WEIGHTS
        if copy_logit > 0:
            direction_logit = direction_features @ _DIRECTION_WEIGHTS
            # The less likely region also exceeds 0.5 unless the odds against it exceed 2:1.
            for region, source_logit in (
                (match.first_region, -direction_logit),
                (match.second_region, direction_logit),
            ):
                probability = (1 + np.tanh(copy_logit)) / 2 * np.exp(-max(0, source_logit))
                copy_probabilities[region] = np.maximum(copy_probabilities[region], probability)
    if not copy_probabilities.any():
        return probabilities
    odds_factor = _BACKGROUND_ODDS_FACTOR ** (2 * float(copy_probabilities.max()) - 1)
    weighted = odds_factor * probabilities
    attenuated = weighted / (weighted + 1 - probabilities)
    return np.maximum(attenuated, resize_image(copy_probabilities, probabilities.shape))


@dataclass(frozen=True)
class CopyMoveLocalizer:
    """Combines `network` with a copy-move search that runs in a second thread."""

    network: NetworkLocalizer

    def __call__(self, image: np.ndarray) -> Localization:
        """Localize `image` (uint8, H×W×3), limited to the network's `max_size`."""
        scaled_image = limit_size(image, self.network.scaling.max_size)
        grey = make_search_image(scaled_image)
        with ThreadPoolExecutor(1) as executor:
            matches_future = executor.submit(find_region_matches, grey)
            localization = self.network.localize_image(scaled_image)
            matches = matches_future.result()
        probabilities = apply_region_matches(localization.probabilities, grey, matches)
        return localization._replace(probabilities=probabilities, matches=matches)
