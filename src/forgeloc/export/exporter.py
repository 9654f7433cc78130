"""Export of a checkpoint as one ONNX file with its metadata, verified against PyTorch."""

import json
import logging
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn

from forgeloc.data.synthesis.writer import get_demo_image_paths
from forgeloc.errors import FileError, ForgelocError
from forgeloc.export.log_suppression import suppress_log_warnings
from forgeloc.export.quantization import quantize_model, select_calibration_samples
from forgeloc.files import atomic_write, require_new_file
from forgeloc.imaging.io import read_image
from forgeloc.imaging.transforms import resize_image
from forgeloc.inference import onnx_backend, torch_backend
from forgeloc.inference.metadata import METADATA_KEY, ModelMetadata
from forgeloc.inference.registry import is_onnx_path
from forgeloc.localizers.forward import convert_to_named_outputs
from forgeloc.models.network import Network

# Half a grey level of the 8-bit map.
MAX_EXPORT_ERROR = 0.002
# Shapes are (batch size, height, width).
_TRACING_SHAPE = (2, 139, 171)
# Odd sizes, a size that needs no padding, and a single pixel.
_VERIFICATION_SHAPES = ((3, 75, 101), (1, 224, 448), (1, 1, 1))
_EXPORTER_LOGGER_NAMES = ("torch.onnx", "onnxscript", "onnx_ir")


class _InferenceGraph(nn.Module):
    """The exported computation: from a uint8 batch, B×H×W×C, to the inference outputs."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        inputs = torch_backend.convert_to_input(images)
        return convert_to_named_outputs(self.network.run_inference(inputs))


def _make_example_batch(metadata: ModelMetadata, shape: tuple[int, int, int]) -> np.ndarray:
    """Return a uint8 batch of demo images in the input format of the model's task."""
    batch_size, height, width = shape
    height, width, channel_count = metadata.task.get_input_shape(metadata.network, height, width)
    paths = get_demo_image_paths()[:batch_size]
    images = np.stack([resize_image(read_image(path), (height, width)) for path in paths])
    if channel_count == images.shape[3]:
        return images
    # The remaining channels hold the reference, which should differ from the image somewhere.
    edited_images = images.copy()
    edited_images[:, : height // 2, : width // 2] //= 2
    return np.concatenate([edited_images, images], axis=3)


def _strip_annotations(graph: onnx.GraphProto) -> None:
    """Delete the intermediate shapes, and the stack traces with the exporting machine's paths."""
    for element in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        del element.metadata_props[:]
    del graph.value_info[:]


def convert_to_onnx(metadata: ModelMetadata, network: Network) -> onnx.ModelProto:
    """Convert `network` to an fp32 ONNX model with the dynamic axes of its task.

    The model takes a uint8 batch, B×H×W×C. It holds no metadata until `save_export` adds it.
    """
    axis_names = dict(enumerate(metadata.task.dynamic_axes))
    graph = _InferenceGraph(network).eval()
    example_batch = torch.tensor(_make_example_batch(metadata, _TRACING_SHAPE))
    with (
        suppress_log_warnings(*map(logging.getLogger, _EXPORTER_LOGGER_NAMES)),
        warnings.catch_warnings(action="ignore"),
        torch.no_grad(),
    ):
        output_names = list(graph(example_batch))
        # Traced separately: `torch.onnx` would spend minutes on the case of zero-sized axes.
        exported_program = torch.export.export(
            graph,
            (example_batch,),
            dynamic_shapes=(dict.fromkeys(axis_names, torch.export.Dim.DYNAMIC),),
        )
        onnx_program = torch.onnx.export(
            exported_program,
            input_names=[onnx_backend.INPUT_NAME],
            output_names=output_names,
            dynamic_shapes=(axis_names,),
            verbose=False,
        )
    assert onnx_program is not None
    model = onnx_program.model_proto
    _strip_annotations(model.graph)
    return model


def _compute_difference(actual: Any, expected: Any) -> float:
    """Return the largest difference of two forward functions' outputs; see `verify_export`."""
    actual_outputs = convert_to_named_outputs(actual)
    differences = [
        np.abs(actual_outputs[name] - array).max() / max(1, np.abs(array).max())
        for name, array in convert_to_named_outputs(expected).items()
    ]
    return float(np.max(differences))


def verify_export(metadata: ModelMetadata, network: Network, model: onnx.ModelProto) -> float:
    """Compare the outputs of `model` and `network` on several input shapes.

    Returns:
        The largest absolute difference, divided by the largest output if that exceeds 1.

    Raises:
        ForgelocError: The difference exceeds `MAX_EXPORT_ERROR`, or is NaN.
    """
    onnx_forward = onnx_backend.load_forward_function(model.SerializeToString())
    torch_forward = torch_backend.make_forward_function(network)
    differences = []
    for shape in _VERIFICATION_SHAPES:
        images = _make_example_batch(metadata, shape)
        difference = _compute_difference(onnx_forward(images), torch_forward(images))
        if np.isnan(difference) or difference > MAX_EXPORT_ERROR:
            raise ForgelocError(
                f"the export differs from PyTorch by {difference:.2g} on a batch of shape "
                f"{images.shape}, expected at most {MAX_EXPORT_ERROR}; nothing was written"
            )
        differences.append(difference)
    return max(differences)


def save_export(metadata: ModelMetadata, model: onnx.ModelProto, output_path: Path) -> None:
    """Store `metadata` in `model`, in place, and write it atomically to `output_path`."""
    onnx.helper.set_model_props(model, {METADATA_KEY: json.dumps(metadata.to_dict())})
    with atomic_write(output_path) as temporary_path:
        temporary_path.write_bytes(model.SerializeToString())


def export_checkpoint(checkpoint_path: Path, output_path: Path, *, int8: bool = False) -> str:
    """Convert a checkpoint to ONNX, verify the result and write it.

    Args:
        checkpoint_path: A PyTorch checkpoint written by forgeloc.
        output_path: A new file with the suffix ".onnx".
        int8: Whether to quantize the convolutions.

    Returns:
        A clause for the user that compares the export with the checkpoint.

    Raises:
        ForgelocError: A path is invalid, or the export is too inaccurate. Nothing is written.
    """
    if not is_onnx_path(output_path):
        raise FileError(output_path, f"expected the suffix .onnx, got {output_path.suffix!r}")
    require_new_file(output_path)
    metadata, network = torch_backend.load_checkpoint(checkpoint_path)
    with TemporaryDirectory() as directory:
        # Selected first, so that missing validation data fails before the slow conversion.
        samples = select_calibration_samples(checkpoint_path, Path(directory)) if int8 else []
        model = convert_to_onnx(metadata, network)
        difference = verify_export(metadata, network, model)
        summary = f"it differs from PyTorch by at most {difference:.1g}"
        if int8:
            model, fp32_f1, int8_f1 = quantize_model(metadata, network, model, samples)
            summary = (
                f"f1 on {len(samples)} forgeries is {int8_f1:.3f}, against {fp32_f1:.3f} in fp32"
            )
    save_export(metadata, model, output_path)
    return summary
