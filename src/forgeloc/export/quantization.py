"""Static int8 quantization of an export's convolutions, with a check of the loss in F1."""

import logging
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

import numpy as np
import onnx
from onnxruntime import quantization

from forgeloc.data.dataset import open_dataset
from forgeloc.data.sample import AUTHENTIC, SPLICE, Sample
from forgeloc.data.specs import DataSpec
from forgeloc.data.synthesis.synthesizer import Synthesizer
from forgeloc.data.synthesis.writer import get_demo_image_paths, write_dataset
from forgeloc.errors import ForgelocError
from forgeloc.evaluation.inputs import LoadedSample
from forgeloc.evaluation.results import evaluate_sample
from forgeloc.evaluation.selection import select_validation_samples
from forgeloc.export.log_suppression import suppress_log_warnings
from forgeloc.inference.detector import Detector
from forgeloc.inference.metadata import ModelMetadata
from forgeloc.inference.onnx_backend import INPUT_NAME, load_forward_function
from forgeloc.metrics.aggregation import compute_image_metrics
from forgeloc.models.network import Network

log = logging.getLogger(__name__)

MAX_F1_DROP = 0.005
MAX_VALIDATION_SAMPLE_COUNT = 128
SYNTHETIC_SAMPLE_COUNT = 64
MAX_CALIBRATION_BATCH_COUNT = 12
# Narrower layers are memory-bound, so int8 would cost accuracy and save no time.
MIN_QUANTIZED_INPUT_CHANNELS = 8


def select_calibration_samples(checkpoint_path: Path, data_directory: Path) -> list[Sample]:
    """Select the forgeries on which to calibrate and score an int8 export.

    Args:
        checkpoint_path: The checkpoint to export.
        data_directory: An empty directory that receives any generated images.

    Returns:
        Evenly spaced validation forgeries of the checkpoint's run or, if there are none,
        synthetic splices of the demo images.
    """
    validation_samples = select_validation_samples(checkpoint_path, data_directory)
    if forgeries := [sample for sample in validation_samples if sample.mask]:
        stride = 1 + len(forgeries) // MAX_VALIDATION_SAMPLE_COUNT
        return forgeries[::stride]
    log.info("The checkpoint has no validation images; using synthetic forgeries")
    synthesizer = Synthesizer([Sample(path, AUTHENTIC) for path in get_demo_image_paths()])
    samples_with_splits = (
        (synthesizer.generate_sample([0, index], SPLICE), None)
        for index in range(SYNTHETIC_SAMPLE_COUNT)
    )
    manifest_path = write_dataset(data_directory, samples_with_splits, save_originals=True)
    return open_dataset(DataSpec("manifest", manifest_path)).samples


class _CalibrationReader(quantization.CalibrationDataReader):
    """Feeds in-memory batches to ONNX Runtime's calibrator."""

    def __init__(self, batches: Sequence[np.ndarray]) -> None:
        self._inputs = ({INPUT_NAME: np.ascontiguousarray(batch)} for batch in batches)

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._inputs, None)


def _select_nodes_to_quantize(model: onnx.ModelProto, network: Network) -> list[str]:
    """Name the convolutions with constant, wide weights outside `network.fp32_module_names`."""
    fp32_prefixes = tuple(f"network.{name}." for name in network.fp32_module_names)
    weight_names = {
        weight.name
        for weight in model.graph.initializer
        if len(weight.dims) > 1
        and weight.dims[1] >= MIN_QUANTIZED_INPUT_CHANNELS
        and not weight.name.startswith(fp32_prefixes)
    }
    return [
        node.name
        for node in model.graph.node
        if node.op_type == "Conv" and node.input[1] in weight_names
    ]


def convert_to_int8(
    model: onnx.ModelProto, network: Network, calibration_batches: Sequence[np.ndarray]
) -> onnx.ModelProto:
    """Return a copy of `model` with int8 convolutions, without checking its accuracy.

    Args:
        model: The fp32 export of `network`.
        network: Names the submodules that stay in fp32.
        calibration_batches: uint8 inputs, B×H×W×C, that determine the activation ranges.
    """
    with TemporaryDirectory() as directory:
        fp32_path = Path(directory, "fp32.onnx")
        preprocessed_path = Path(directory, "preprocessed.onnx")
        int8_path = Path(directory, "int8.onnx")
        # With an in-memory model, the preprocessor's optimizer loses the initializers.
        onnx.save(model, fp32_path)
        quantization.quant_pre_process(fp32_path, preprocessed_path, skip_symbolic_shape=True)
        with suppress_log_warnings(logging.root):  # The quantizer logs advice on the root logger.
            quantization.quantize_static(
                preprocessed_path,
                int8_path,
                _CalibrationReader(calibration_batches),
                per_channel=True,
                activation_type=quantization.QuantType.QUInt8,
                # 7-bit weights: without VNNI, 8-bit products saturate and maps differ by machine.
                reduce_range=True,
                nodes_to_quantize=_select_nodes_to_quantize(onnx.load(preprocessed_path), network),
            )
        return onnx.load(int8_path)


def _compute_mean_f1(detector: Detector, samples: Sequence[Sample]) -> float:
    """Return the mean per-image F1 of `detector` on forged `samples`."""
    f1_scores = []
    for sample in samples:
        inputs = LoadedSample.load(sample, with_reference=detector.needs_reference)
        _, evaluated_sample = evaluate_sample(detector, inputs)
        f1_scores.append(compute_image_metrics(evaluated_sample.result)["f1"])
    return fmean(f1_scores)


def quantize_model(
    metadata: ModelMetadata, network: Network, model: onnx.ModelProto, samples: Sequence[Sample]
) -> tuple[onnx.ModelProto, float, float]:
    """Quantize `model`, the fp32 export of `network`, and check its accuracy.

    Args:
        metadata: The model's metadata.
        network: Names the submodules that stay in fp32.
        model: The fp32 export.
        samples: Forgeries. The first network inputs calibrate; all samples are scored.

    Returns:
        The int8 model, the mean F1 in fp32, and the mean F1 in int8.

    Raises:
        ForgelocError: F1 drops by more than `MAX_F1_DROP`.
    """
    fp32_forward = load_forward_function(model.SerializeToString())
    calibration_batches: list[np.ndarray] = []

    def record_and_forward(images: np.ndarray) -> np.ndarray:
        if len(calibration_batches) < MAX_CALIBRATION_BATCH_COUNT:
            calibration_batches.append(images)
        return fp32_forward(images)

    fp32_f1 = _compute_mean_f1(Detector(metadata, record_and_forward), samples)
    int8_model = convert_to_int8(model, network, calibration_batches)
    int8_forward = load_forward_function(int8_model.SerializeToString())
    int8_f1 = _compute_mean_f1(Detector(metadata, int8_forward), samples)
    if fp32_f1 - int8_f1 > MAX_F1_DROP:
        raise ForgelocError(
            f"in int8, f1 on {len(samples)} forgeries drops from {fp32_f1:.3f} to {int8_f1:.3f}, "
            f"by more than {MAX_F1_DROP}; nothing was written. Export without --int8"
        )
    return int8_model, fp32_f1, int8_f1
