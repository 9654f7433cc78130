"""Checkpoint loading and inference with PyTorch, as a function on NumPy arrays."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.modules.batchnorm import _BatchNorm

from forgeloc.errors import FileError, ForgelocError
from forgeloc.inference.batching import BatchedForward
from forgeloc.inference.metadata import METADATA_KEY, ModelMetadata
from forgeloc.inference.shared_context import SharedContext
from forgeloc.localizers.forward import ForwardFunction
from forgeloc.models.network import Network, build_network, disable_pretrained

# The prefix of the network's weights in the state dict of the LightningModule.
_STATE_DICT_PREFIX = "network."
# Replaces "state_dict" in a checkpoint that omits the frozen weights of a pretrained backbone.
ADAPTERS_KEY = "adapters"
# The largest B×H×W of a batch of tiles or images on an accelerator.
_MAX_BATCH_PIXELS = 8 * 512**2


def read_checkpoint(path: Path) -> Any:
    """Read a checkpoint onto the CPU without executing any pickled code.

    Raises:
        FileError: The file is unreadable, or holds objects other than tensors and plain values.
    """
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise FileError(path, "not a checkpoint of plain values; it was not executed") from error
    except (OSError, RuntimeError, EOFError, KeyError, IndexError, ValueError) as error:
        raise FileError(path, f"not a readable checkpoint ({error})") from error


def get_adapter_weights(network: Network) -> dict[str, torch.Tensor]:
    """Return the state dict of `network` without its frozen parameters."""
    frozen = {name for name, weight in network.named_parameters() if not weight.requires_grad}
    return {name: tensor for name, tensor in network.state_dict().items() if name not in frozen}


def _restore_network(config: dict[str, Any], checkpoint: dict[str, Any]) -> Network:
    """Build the network of `config` with the weights of `checkpoint`."""
    if ADAPTERS_KEY in checkpoint:
        if not config.get("pretrained"):
            raise ForgelocError("it holds only adapters, and its backbone is not pretrained")
        network = build_network(config)
        adapters = checkpoint[ADAPTERS_KEY]
        if missing_names := get_adapter_weights(network).keys() - adapters.keys():
            raise ForgelocError(f"the weight {min(missing_names)} is missing")
        weights = network.state_dict() | adapters
    else:
        network = build_network(disable_pretrained(config))
        weights = {
            name.removeprefix(_STATE_DICT_PREFIX): tensor
            for name, tensor in checkpoint["state_dict"].items()
        }
    network.load_state_dict(weights)
    return network


def load_checkpoint(path: Path) -> tuple[ModelMetadata, Network]:
    """Load a checkpoint's metadata and its network, on the CPU and in evaluation mode.

    A checkpoint that holds only adapters downloads its timm backbone on first use.

    Raises:
        FileError: The file is not a forgeloc checkpoint, or its network cannot be rebuilt.
    """
    checkpoint = read_checkpoint(path)
    values = checkpoint.get(METADATA_KEY) if isinstance(checkpoint, dict) else None
    metadata = ModelMetadata.from_dict(values, path)
    try:
        network = _restore_network(metadata.network, checkpoint)
    except (ForgelocError, RuntimeError, KeyError) as error:
        raise FileError(path, f"its network cannot be rebuilt: {error}") from error
    return metadata, network.eval()


def select_device(name: str | None) -> torch.device:
    """Return the device called `name`.

    Args:
        name: A PyTorch device name such as "cpu" or "cuda:1"; "gpu" for the accelerator; None or
            "auto" for the accelerator if there is one, else the CPU.

    Raises:
        ForgelocError: This machine has no such device.
    """
    default = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    if name is None or name == "auto" or (name == "gpu" and default.type != "cpu"):
        return default
    accelerator_count = torch.accelerator.device_count() if default.type != "cpu" else 0
    indexed_names = [f"{default.type}:{index}" for index in range(accelerator_count)]
    available_names = [*sorted({"cpu", default.type}), *indexed_names]
    if str(name) not in (*available_names, "cpu:0"):
        raise ForgelocError(
            f"this machine has no device {name!r}; expected auto or {' or '.join(available_names)}"
        )
    return torch.device(str(name))


def move_to_device(network: Network, device: str | None) -> Network:
    """Move `network` to `select_device(device)` in place; a `Network` becomes channels-last."""
    if not isinstance(network, Network):
        return network.to(select_device(device))
    return network.to(select_device(device), memory_format=torch.channels_last)  # type: ignore[call-overload]


def convert_to_input(images: torch.Tensor) -> torch.Tensor:
    """Convert uint8 B×H×W×C to float32 B×C×H×W in [0, 1]; the memory stays channels-last."""
    return images.permute(0, 3, 1, 2).to(torch.float32, copy=True).div_(255)


def _set_cudnn_precision(conv_precision: str, rnn_precision: str) -> None:
    """Set both the legacy and the current TF32 flags: PyTorch raises if they disagree."""
    cudnn: Any = torch.backends.cudnn
    cudnn.allow_tf32 = conv_precision == "tf32"
    cudnn.conv.fp32_precision = conv_precision
    cudnn.rnn.fp32_precision = rnn_precision


@contextmanager
def _disable_tf32() -> Iterator[None]:
    """Disable TF32 in cuDNN: its 10-bit mantissa erases the residuals that the networks use."""
    cudnn: Any = torch.backends.cudnn
    previous_precisions = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    _set_cudnn_precision("ieee", "ieee")
    try:
        yield
    finally:
        _set_cudnn_precision(*previous_precisions)


TF32_DISABLED = SharedContext(_disable_tf32)


def _uses_batch_statistics(network: Network) -> bool:
    """Return whether an image's output depends on the rest of its batch in evaluation mode."""
    return any(
        isinstance(module, _BatchNorm) and module.running_mean is None
        for module in network.modules()
    )


def make_forward_function(
    network: Network, *, use_batching: bool | None = None, use_bf16: bool | None = None
) -> ForwardFunction:
    """Wrap `network` as a thread-safe function from a uint8 batch, B×H×W×C, to its fp32 output.

    The settings do not depend on the caller's autocast state, so that validation, testing and
    prediction agree on one device.

    Args:
        network: A network on the device that it will run on.
        use_batching: Whether to batch tiles and concurrent calls; by default on an accelerator.
        use_bf16: Whether to run under bf16 autocast, if `network.bf16_inference` allows it; by
            default on a CUDA device with native bf16.
    """
    device = next(network.parameters()).device
    if use_batching is None:
        use_batching = device.type != "cpu"
    if use_bf16 is None:
        use_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    use_autocast = use_bf16 and network.bf16_inference

    def forward(images: np.ndarray) -> np.ndarray | dict[str, np.ndarray]:
        autocast = torch.autocast(device.type, torch.bfloat16, enabled=use_autocast)
        with torch.inference_mode(), autocast, TF32_DISABLED:
            outputs = network.run_inference(convert_to_input(torch.tensor(images, device=device)))
        if isinstance(outputs, dict):
            return {name: tensor.float().cpu().numpy() for name, tensor in outputs.items()}
        return outputs.float().cpu().numpy()

    is_batched = use_batching and not _uses_batch_statistics(network)
    return BatchedForward(forward, _MAX_BATCH_PIXELS if is_batched else 0)
