"""Inference with ONNX Runtime, as a function on NumPy arrays. Imports no PyTorch."""

import json
import re
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

from forgeloc.errors import FileError, ForgelocError
from forgeloc.inference.metadata import METADATA_KEY, ModelMetadata
from forgeloc.localizers.tiled import ForwardFunction

INPUT_NAME = "images"
_LOG_SEVERITY_ERROR = 3
_CPU_PROVIDER = "CPUExecutionProvider"
_CUDA_PROVIDER = "CUDAExecutionProvider"
_CUDA_OPTIONS = {
    # TF32 would round the pixels by as much as the DCT and residual inputs measure.
    "use_tf32": "0",
    # The default benchmarks every convolution again for each image size.
    "cudnn_conv_algo_search": "HEURISTIC",
}

# The name and the options of an execution provider.
_Provider = tuple[str, dict[str, str]]

onnxruntime.disable_telemetry_events()


def _find_provider(device: str | None) -> _Provider | None:
    """Return the installed provider for a PyTorch device name; by default CUDA, else the CPU."""
    has_cuda = _CUDA_PROVIDER in onnxruntime.get_available_providers()
    device = str(device or ("cuda" if has_cuda else "cpu"))
    if has_cuda and (match := re.fullmatch(r"cuda(?::(\d+))?", device)):
        return _CUDA_PROVIDER, _CUDA_OPTIONS | {"device_id": match[1] or "0"}
    return (_CPU_PROVIDER, {}) if device == "cpu" else None


def supports_device(device: str | None) -> bool:
    """Return whether the installed build of ONNX Runtime has a provider for `device`."""
    return _find_provider(device) is not None


def _create_session(
    serialized_model: bytes, provider: _Provider = (_CPU_PROVIDER, {})
) -> onnxruntime.InferenceSession:
    """Create a session that shares the cores with the image processing."""
    options = onnxruntime.SessionOptions()
    # OpenCV's thread count respects a container's CPU limit; ONNX Runtime's default does not.
    options.intra_op_num_threads = cv2.getNumThreads()
    # Idle threads would busy-wait, and slow the image processing during and between calls.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # A memory pattern is cached per input shape, so memory would grow with the number of files.
    options.enable_mem_pattern = False
    options.log_severity_level = _LOG_SEVERITY_ERROR
    return onnxruntime.InferenceSession(serialized_model, options, providers=[provider])


def _make_forward_function(session: onnxruntime.InferenceSession) -> ForwardFunction:
    """Wrap `session` as a function from a uint8 batch to the network's output."""
    names = [output.name for output in session.get_outputs()]

    def forward(images: np.ndarray) -> np.ndarray | dict[str, np.ndarray]:
        outputs = session.run(None, {INPUT_NAME: np.ascontiguousarray(images)})
        return dict(zip(names, outputs, strict=True)) if len(names) > 1 else outputs[0]

    return forward


def load_forward_function(serialized_model: bytes) -> ForwardFunction:
    """Load a serialized ONNX model as a function from a uint8 batch, B×H×W×C, to its output."""
    return _make_forward_function(_create_session(serialized_model))


def load_export(path: Path, device: str | None = None) -> tuple[ModelMetadata, ForwardFunction]:
    """Load the metadata and the forward function of a file written by `forgeloc export`.

    Args:
        path: The ONNX file.
        device: "cpu", "cuda" or "cuda:N"; by default CUDA if it is usable, else the CPU.

    Raises:
        FileError: The file is not valid ONNX, or has no valid forgeloc metadata.
        ForgelocError: ONNX Runtime cannot use `device`.
    """
    provider = _find_provider(device)
    if provider is None:
        raise ForgelocError(
            f"device {device!r} cannot run {path.name}: an ONNX export "
            "runs on cpu, or on cuda[:N] given a GPU and onnxruntime-gpu instead of onnxruntime"
        )
    try:
        session = _create_session(path.read_bytes(), provider)
        values = json.loads(session.get_modelmeta().custom_metadata_map.get(METADATA_KEY, "null"))
    except Exception as error:  # ONNX Runtime's exceptions have no narrower base class.
        raise FileError(path, f"not a readable ONNX file ({error})") from error
    if values is None:
        raise FileError(path, f"not written by `forgeloc export`: no {METADATA_KEY!r} metadata")
    # If a provider fails to initialize, ONNX Runtime logs the cause and falls back to the CPU.
    if device and provider[0] not in session.get_providers():
        raise ForgelocError(f"device {device!r}: ONNX Runtime failed to initialize {provider[0]}")
    return ModelMetadata.from_dict(values, path), _make_forward_function(session)
