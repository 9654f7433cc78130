"""The three tasks that a network can be trained for, and the input that each one takes."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from forgeloc.errors import ForgelocError
from forgeloc.localizers.block_matching import BlockMatcher
from forgeloc.localizers.copy_move import CopyMoveLocalizer
from forgeloc.localizers.detail import DetailLocalizer
from forgeloc.localizers.forward import ForwardFunction, require_single_output
from forgeloc.localizers.localization import Localization
from forgeloc.localizers.tiled import NetworkLocalizer, Scaling

# Maps an image, and its aligned reference if the model takes one, to forgery probabilities.
Localizer = Callable[..., np.ndarray | Localization]


@dataclass(frozen=True)
class Task:
    """Segmentation of images of any size: the input format of a network and its localizer.

    Attributes:
        name: Identifier for messages. It is not stored in any file.
        input_channels: 3 for RGB; 6 for an image stacked with its aligned reference.
        dynamic_axes: Names of the leading axes of the B×H×W×C input that may vary in length.
    """

    name: str
    input_channels: int
    dynamic_axes: tuple[str, ...] = ("batch", "height", "width")

    def get_input_shape(
        self, network_config: Mapping[str, Any], height: int, width: int
    ) -> tuple[int, int, int]:
        """Return the H×W×C shape of one network input for an image of `height`×`width` pixels."""
        return height, width, self.input_channels

    def build_localizer(
        self,
        forward: ForwardFunction,
        network_config: Mapping[str, Any],
        settings: Mapping[str, Any],
    ) -> Localizer:
        """Wrap a network in the pre- and post-processing of this task.

        Args:
            forward: Runs the network on a uint8 batch, B×H×W×C.
            network_config: The network's `_target_` and constructor arguments.
            settings: The `input` section of the config or of the model metadata.
        """
        localizer = NetworkLocalizer(forward, Scaling.from_settings(settings))
        if detail_size := localizer.scaling.detail_size:
            if self is not IMAGE_PAIR:
                raise ForgelocError("input.detail requires a model that takes a reference")
            forward = require_single_output(forward, "input.detail")
            return DetailLocalizer(replace(localizer, forward=forward), detail_size)
        return CopyMoveLocalizer(localizer) if settings.get("copies") else localizer.localize_image


class _BlockPairTask(Task):
    """Comparison of the embeddings of co-located, fixed-size blocks of image and reference."""

    def get_input_shape(
        self, network_config: Mapping[str, Any], height: int, width: int
    ) -> tuple[int, int, int]:
        return network_config["block"], network_config["block"], self.input_channels

    def build_localizer(
        self,
        forward: ForwardFunction,
        network_config: Mapping[str, Any],
        settings: Mapping[str, Any],
    ) -> Localizer:
        return BlockMatcher.from_settings(forward, network_config["block"], settings)


SINGLE_IMAGE = Task("single_image", input_channels=3)
IMAGE_PAIR = Task("image_pair", input_channels=6)
BLOCK_PAIR: Task = _BlockPairTask("block_pair", input_channels=3, dynamic_axes=("batch",))


def get_task(localizer: str, reference: str | None) -> Task:
    """Return the task that the stored keys `localizer` and `reference` select.

    Raises:
        ForgelocError: `localizer` is neither "network" nor "blocks".
    """
    if localizer == "network":
        return IMAGE_PAIR if reference else SINGLE_IMAGE
    if localizer == "blocks":
        return BLOCK_PAIR
    raise ForgelocError(
        f"unknown localizer {localizer!r}, expected network or blocks; "
        "a newer forgeloc may support it"
    )
