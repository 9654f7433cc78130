"""Fusion of an artifact stream, a semantic stream and the copy-move search.

Three logistic models combine them: whether a region match is a copy, which of its regions is the
pasted one, and whether a pixel is forged. `experiments/detector/fit_combiner.py` fits the weights.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from forgeloc.imaging.transforms import limit_size, resize_image
from forgeloc.localizers.copy_move import compute_match_features
from forgeloc.localizers.localization import Localization
from forgeloc.localizers.region_matching import RegionMatch, find_region_matches, make_search_image
from forgeloc.localizers.tiled import NetworkLocalizer
from forgeloc.metrics.regions import convert_to_logits, convert_to_probabilities

# The number of weights of each model, by its key in a stored combiner.
_WEIGHT_COUNTS = {"copy": 6, "direction": 4, "pixel": 6}


class StreamOutputs(NamedTuple):
    """The inputs of the combiner for one image, all at the resolution of `grey`.

    Attributes:
        artifact: The probabilities of the network that sees noise and compression traces.
        semantic: The probabilities of the network that sees the whole scene.
        grey: The search image of the copy-move search.
        matches: The region matches in `grey`.
    """

    artifact: np.ndarray
    semantic: np.ndarray
    grey: np.ndarray
    matches: Sequence[RegionMatch]

    def compute_match_features(self, match: RegionMatch) -> tuple[np.ndarray, np.ndarray]:
        """Return the inputs of the copy model and of the direction model for `match`."""
        return compute_match_features(match, self.grey, [self.artifact, self.semantic])


@dataclass(frozen=True)
class Combiner:
    """The weights of the three logistic models.

    Attributes:
        copy_weights: For the first result of `StreamOutputs.compute_match_features`.
        direction_weights: For its second result.
        pixel_weights: For `compute_pixel_features`.
    """

    copy_weights: Sequence[float]
    direction_weights: Sequence[float]
    pixel_weights: Sequence[float]

    @classmethod
    def from_dict(cls, values: Mapping[str, Sequence[float]]) -> Self:
        """Deserialize the result of `to_dict`.

        Raises:
            ValueError: A model has the wrong number of weights.
        """
        weights = {key: list(map(float, values[key])) for key in _WEIGHT_COUNTS}
        if len(weights["pixel"]) == _WEIGHT_COUNTS["pixel"] - 1:
            weights["pixel"].append(0)  # Release 0.6.0 had no weight for the last feature.
        for key, expected_count in _WEIGHT_COUNTS.items():
            if len(weights[key]) != expected_count:
                raise ValueError(
                    f"expected {expected_count} {key} weights, got {len(weights[key])}"
                )
        return cls(*weights.values())

    def to_dict(self) -> dict[str, list[float]]:
        """Serialize. The keys are part of the file format."""
        return {
            "copy": list(self.copy_weights),
            "direction": list(self.direction_weights),
            "pixel": list(self.pixel_weights),
        }

    def _compute_copy_maps(self, outputs: StreamOutputs) -> tuple[np.ndarray, np.ndarray]:
        """Return the probabilities that a pixel is the pasted region, or the source, of a copy."""
        pasted, source = np.zeros((2, *outputs.grey.shape), np.float32)
        for match in outputs.matches:
            copy_features, direction_features = outputs.compute_match_features(match)
            is_copy = convert_to_probabilities(copy_features @ self.copy_weights)
            is_first = convert_to_probabilities(direction_features @ self.direction_weights)
            regions = (match.first_region, is_first), (match.second_region, 1 - is_first)
            for region, is_pasted in regions:
                pasted[region] = np.maximum(pasted[region], is_copy * is_pasted)
                source[region] = np.maximum(source[region], is_copy * (1 - is_pasted))
        return pasted, source

    def compute_pixel_features(self, outputs: StreamOutputs) -> list[np.ndarray]:
        """Return the inputs of `pixel_weights`, each H×W."""
        artifact = convert_to_logits(outputs.artifact)
        semantic = convert_to_logits(outputs.semantic)
        pasted, source = self._compute_copy_maps(outputs)
        # A copy makes the rest of the image less suspect. An edit that the artifact stream is
        # certain of is exempt, so that a copy does not hide it.
        explained_by_copy = pasted.max() * (1 - outputs.artifact)
        return [artifact, semantic, pasted, source, np.ones_like(artifact), explained_by_copy]

    def compute_probabilities(self, outputs: StreamOutputs) -> np.ndarray:
        """Return the fused probabilities, H×W."""
        weights = np.array(self.pixel_weights, np.float32)
        logits = np.tensordot(weights, self.compute_pixel_features(outputs), 1)
        return convert_to_probabilities(logits)


def run_streams(
    artifact: NetworkLocalizer, semantic: NetworkLocalizer, image: np.ndarray
) -> StreamOutputs:
    """Run both networks on `image` (uint8, H×W×3), and the copy-move search in a second thread."""
    scaled_image = limit_size(image, artifact.scaling.max_size)
    grey = make_search_image(scaled_image)
    with ThreadPoolExecutor(1) as executor:
        matches_future = executor.submit(find_region_matches, grey)
        return StreamOutputs(
            resize_image(artifact(scaled_image), grey.shape),
            resize_image(semantic(scaled_image), grey.shape),
            grey,
            matches_future.result(),
        )


@dataclass(frozen=True)
class FusionLocalizer:
    """Combines two networks and the copy-move search."""

    artifact: NetworkLocalizer
    semantic: NetworkLocalizer
    combiner: Combiner

    def __call__(self, image: np.ndarray) -> Localization:
        """Return the fused probabilities, and 1 minus the networks' difference as confidence."""
        outputs = run_streams(self.artifact, self.semantic, image)
        confidence = 1 - np.abs(outputs.artifact - outputs.semantic)
        probabilities = self.combiner.compute_probabilities(outputs)
        return Localization(probabilities, confidence, outputs.matches)
