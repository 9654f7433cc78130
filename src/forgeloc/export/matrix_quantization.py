"""Int8 quantization of a transformer's matrix products, after SmoothQuant (Xiao et al. 2023).

A few channels of a transformer's activations are far larger than the rest, so one int8 scale would
erase the others. Each channel is therefore divided by a factor that its row of weights absorbs.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.helper import make_node

from forgeloc.inference.onnx_backend import load_forward_function

# 7 bits: without VNNI, 8-bit products saturate and maps differ by machine.
_MAX_WEIGHT_LEVEL = 63
_MAX_ACTIVATION_LEVEL = 255
_MIN_MAGNITUDE = 1e-6


class _ChannelStatistics(NamedTuple):
    """Of a tensor's last axis: the minima and maxima, 2×C, which include 0, and the means."""

    ranges: np.ndarray
    means: np.ndarray


def _measure_channels(
    model: onnx.ModelProto, tensor_names: Sequence[str], batches: Sequence[np.ndarray]
) -> dict[str, _ChannelStatistics]:
    """Return the statistics of each tensor over `batches`, which have equal shapes."""
    probe = onnx.ModelProto.FromString(model.SerializeToString())
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in tensor_names)
    forward = load_forward_function(probe.SerializeToString())
    summaries: dict[str, list[list[np.ndarray]]] = {name: [] for name in tensor_names}
    for batch in batches:
        outputs = forward(batch)
        for name in tensor_names:
            rows = outputs[name].reshape(-1, outputs[name].shape[-1])
            summaries[name].append([rows.min(axis=0), rows.max(axis=0), rows.mean(axis=0)])
    statistics = {}
    for name, summary in summaries.items():
        minima, maxima, means = np.swapaxes(summary, 0, 1)
        ranges = np.stack([minima.min(axis=0, initial=0), maxima.max(axis=0, initial=0)])
        statistics[name] = _ChannelStatistics(ranges, means.mean(axis=0))
    return statistics


def _quantize_product(
    node: onnx.NodeProto, weights: np.ndarray, statistics: _ChannelStatistics
) -> tuple[list[onnx.NodeProto], dict[str, np.ndarray]]:
    """Return the nodes and the constants that replace the `MatMul` `node`.

    ONNX Runtime fuses them into one integer product on a CPU. Other providers compute in fp32.
    """
    activation_magnitudes = np.abs(statistics.ranges).max(axis=0).clip(min=_MIN_MAGNITUDE)
    factors = np.sqrt(activation_magnitudes / np.abs(weights).max(axis=1).clip(min=_MIN_MAGNITUDE))
    weights, channel_ranges = weights * factors[:, None], statistics.ranges / factors
    weight_scales = np.abs(weights).max(axis=0).clip(min=_MIN_MAGNITUDE) / _MAX_WEIGHT_LEVEL
    weight_levels = np.rint(weights / weight_scales)
    scale = max(np.ptp(channel_ranges), _MIN_MAGNITUDE) / _MAX_ACTIVATION_LEVEL
    constants = {
        "multipliers": 1 / factors,
        "scale": np.array(scale, np.float32),
        "zero_point": np.array(round(-channel_ranges.min() / scale), np.uint8),
        "weight_levels": weight_levels.astype(np.int8),
        "weight_scales": weight_scales,
        "weight_zero_points": np.zeros_like(weight_scales, np.int8),
        # Cancels the mean error that the rounding of the weights causes.
        "correction": statistics.means / factors @ (weights - weight_levels * weight_scales),
    }

    def qualify_names(*names: str) -> list[str]:
        return [f"{node.output[0]}.{name}" for name in names]

    weight_inputs = qualify_names("weight_levels", "weight_scales", "weight_zero_points")
    nodes = [
        make_node("Mul", [node.input[0], *qualify_names("multipliers")], qualify_names("smoothed")),
        make_node(
            "QuantizeLinear",
            qualify_names("smoothed", "scale", "zero_point"),
            qualify_names("levels"),
        ),
        make_node(
            "DequantizeLinear",
            qualify_names("levels", "scale", "zero_point"),
            qualify_names("rounded"),
        ),
        make_node("DequantizeLinear", weight_inputs, qualify_names("weights"), axis=1),
        make_node("MatMul", qualify_names("rounded", "weights"), qualify_names("product")),
        make_node("Add", qualify_names("product", "correction"), node.output),
    ]
    return nodes, dict(zip(qualify_names(*constants), constants.values(), strict=True))


def quantize_matrix_products(
    model: onnx.ModelProto, calibration_batches: Sequence[np.ndarray]
) -> None:
    """Mutate `model`: quantize each product with a constant matrix. The accuracy is not checked.

    Args:
        model: An fp32 export in which no two nodes share a matrix.
        calibration_batches: uint8 inputs, B×H×W×C, of one shape, that determine the activation
            ranges. A few images are too few: the activations of others would be clipped.
    """
    graph = model.graph
    matrices = {tensor.name: tensor for tensor in graph.initializer if len(tensor.dims) == 2}

    def has_constant_matrix(node: onnx.NodeProto) -> bool:
        return node.op_type == "MatMul" and node.input[1] in matrices

    input_names = {node.input[0] for node in graph.node if has_constant_matrix(node)}
    statistics = _measure_channels(model, sorted(input_names), calibration_batches)
    nodes = []
    for node in graph.node:
        if not has_constant_matrix(node):
            nodes.append(node)
            continue
        matrix = matrices[node.input[1]]
        replacement, constants = _quantize_product(
            node, numpy_helper.to_array(matrix), statistics[node.input[0]]
        )
        nodes += replacement
        graph.initializer.remove(matrix)
        graph.initializer.extend(map(numpy_helper.from_array, constants.values(), constants))
    graph.ClearField("node")
    graph.node.extend(nodes)
