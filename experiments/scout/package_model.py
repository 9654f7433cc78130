"""Package a run: `python package_model.py RUN_DIR|CHECKPOINT OUTPUT.onnx`.

OUTPUT.onnx and OUTPUT.ckpt store their convolution weights in fp16; they compute in fp32.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper

from forgeloc.export.exporter import convert_to_onnx, save_export
from forgeloc.inference.metadata import METADATA_KEY
from forgeloc.inference.registry import resolve_checkpoint_path
from forgeloc.inference.torch_backend import load_checkpoint


def convert_weights_to_fp16(model: onnx.ModelProto) -> onnx.ModelProto:
    """Store the convolution weights of `model` in fp16, each followed by a cast to fp32."""
    for weight in model.graph.initializer:
        values, name = numpy_helper.to_array(weight), weight.name
        if values.ndim == 4 and name.endswith(".weight"):  # the fixed filters stay exact
            weight.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}.half"))
            cast = onnx.helper.make_node("Cast", [weight.name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, cast)
    return model


def package_model(run: str, output_path: Path) -> None:
    """Write the ONNX file `output_path` and, beside it, the checkpoint."""
    metadata, network = load_checkpoint(resolve_checkpoint_path(run))
    weights = {
        name: tensor.half() if tensor.ndim == 4 else tensor
        for name, tensor in network.state_dict().items()
    }
    network.load_state_dict(weights)
    model = convert_weights_to_fp16(convert_to_onnx(metadata, network))
    save_export(metadata, model, output_path)
    torch.save(
        {"state_dict": weights, METADATA_KEY: metadata.to_dict()}, output_path.with_suffix(".ckpt")
    )


if __name__ == "__main__":
    package_model(sys.argv[1], Path(sys.argv[2]))
