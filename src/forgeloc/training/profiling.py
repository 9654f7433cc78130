"""The parameter count, operation count and speed of a network."""

import copy
import timeit
from statistics import median
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from forgeloc.config import TrainConfig
from forgeloc.inference.tasks import get_task
from forgeloc.inference.torch_backend import move_to_device
from forgeloc.models.network import (
    Network,
    build_network,
    convert_to_named_logits,
    disable_pretrained,
)

_DEFAULT_INPUT_SIZE_PX = 256
_TIMED_FORWARD_PASSES = 7
_PROBE_BATCH_SIZE = 2
_PROBE_SIZE_PX = 128


def count_parameters_in_millions(network: Network) -> float:
    """Return the number of trainable and frozen parameters, in millions."""
    return sum(parameter.numel() for parameter in network.parameters()) / 1e6


def _compute_mask_logits(network: Network, images: torch.Tensor) -> torch.Tensor:
    """Return the network's only output, or its `mask` if it has named outputs."""
    outputs = network(images)
    if isinstance(outputs, torch.Tensor):
        return outputs
    return convert_to_named_logits(outputs, ["mask"])["mask"]


def measure_cost(config: TrainConfig, device: str) -> dict[str, Any]:
    """Measure the configured network, untrained, on one input.

    Returns:
        `parameters_m` (millions), `gmacs` (billions of multiply-accumulates) and `fps`, with
        `model`, `budget` and, as `test_set`, the input size and the hardware.
    """
    network = move_to_device(build_network(disable_pretrained(config.model.network)), device).eval()
    image_size = config.input.get("size") or _DEFAULT_INPUT_SIZE_PX
    task = get_task(config.localizer, config.reference)
    height, width, channels = task.get_input_shape(config.model.network, image_size, image_size)
    images = torch.rand(1, height, width, channels, device=device).permute(0, 3, 1, 2)
    with torch.no_grad():
        # The counter omits the operations of the CPU's fused attention kernel.
        with FlopCounterMode(display=False) as flop_counter, sdpa_kernel(SDPBackend.MATH):
            network(images)
        _warmup_seconds, *durations = timeit.repeat(
            lambda: _compute_mask_logits(network, images).cpu(),
            number=1,
            repeat=1 + _TIMED_FORWARD_PASSES,
        )
    if device == "cuda":
        hardware_name = torch.cuda.get_device_name()
    else:
        hardware_name = f"CPU, {torch.get_num_threads()} threads"
    return {
        "model": config.model.name,
        "budget": config.budget,
        "test_set": f"{height}², {hardware_name}",
        "parameters_m": count_parameters_in_millions(network),
        "gmacs": flop_counter.get_total_flops() / 2e9,
        "fps": 1 / median(durations),
    }


def measure_seconds_per_pixel(network: Network, precision: str, channel_count: int) -> float:
    """Time a CPU forward and backward pass on a small batch, per input pixel.

    The network and PyTorch's random state are left unchanged.
    """
    network_copy = copy.deepcopy(network).train()
    shape = (_PROBE_BATCH_SIZE, _PROBE_SIZE_PX, _PROBE_SIZE_PX, channel_count)
    images = torch.full(shape, 0.5).permute(0, 3, 1, 2)

    def run_step() -> None:
        with torch.autocast("cpu", enabled=precision.startswith("bf16")):
            logits = _compute_mask_logits(network_copy, images)
        logits.float().mean().backward()

    with torch.random.fork_rng(devices=[]):
        _warmup_seconds, seconds = timeit.repeat(run_step, number=1, repeat=2)
    return seconds / (_PROBE_BATCH_SIZE * _PROBE_SIZE_PX**2)
