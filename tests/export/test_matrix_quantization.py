"""Int8 matrix products whose input has outlier channels."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from forgeloc.export.matrix_quantization import quantize_matrix_products
from forgeloc.inference.onnx_backend import INPUT_NAME, load_forward_function


def build_product_model(weights):
    graph = helper.make_graph(
        [helper.make_node("MatMul", [INPUT_NAME, "weights"], ["output"])],
        "product",
        [helper.make_tensor_value_info(INPUT_NAME, onnx.TensorProto.FLOAT, None)],
        [helper.make_tensor_value_info("output", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(weights, "weights")],
    )
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])


@pytest.mark.parametrize("seed", range(5))
def test_quantized_product_retains_small_channels_beside_outliers(seed):
    rng = np.random.default_rng(seed)
    channel_scales = np.float32([200, 200, 0, *[1] * 61])
    inputs = rng.standard_normal((2, 1, 500, 64), np.float32) * channel_scales
    weights = rng.standard_normal((64, 16), np.float32) / channel_scales.clip(min=1)[:, None]
    model = build_product_model(weights)
    quantize_matrix_products(model, inputs[:1])
    errors = load_forward_function(model.SerializeToString())(inputs[1]) - inputs[1] @ weights
    assert errors.std() < 0.04 * (inputs[1] @ weights).std()
    (stored_weights,) = (tensor for tensor in model.graph.initializer if len(tensor.dims) == 2)
    assert stored_weights.data_type == onnx.TensorProto.INT8
