"""The interface between a localizer and the backend that runs its network."""

from collections.abc import Callable
from typing import Any

import numpy as np

from forgeloc.errors import ForgelocError

# The names of the inference outputs, which are also the tensor names of an ONNX export.
MAIN_OUTPUT = "output"  # probabilities, B×H×W, or embeddings
CONFIDENCE_OUTPUT = "confidence"  # in [0, 1], B×H×W
IMAGE_LOGIT_OUTPUT = "image_logit"  # B

# Maps a batch of uint8 images, B×H×W×C, to the main output, or to a dictionary of outputs if the
# network has several. If it has the attribute `max_batch_pixels`, tiles are passed in batches of up
# to that B×H×W.
ForwardFunction = Callable[[np.ndarray], Any]


def convert_to_named_outputs(outputs: Any) -> dict[str, Any]:
    """Return the arrays or tensors of a forward function by name."""
    return outputs if isinstance(outputs, dict) else {MAIN_OUTPUT: outputs}


def require_single_output(forward: ForwardFunction, key: str) -> ForwardFunction:
    """Wrap `forward` for the setting `key`, whose localizer would discard additional outputs."""

    def checked_forward(images: np.ndarray) -> np.ndarray:
        outputs = forward(images)
        if isinstance(outputs, dict):
            raise ForgelocError(f"{key} does not support a network with a label or confidence")
        return outputs

    return checked_forward
