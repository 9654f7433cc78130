"""forgeloc's workloads: a script that `runner.py` starts as a child process.

Each workload takes the directory that `inputs.write_inputs` filled, and follows the protocol of
`timer.serve_workload`. Imports are local, so that a workload's peak memory includes only the
libraries that it needs.
"""

import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from forgeloc.bench.timer import TimedFunction, serve_workload


def write_exports(input_directory: Path, *, model: str) -> None:
    """Write `model` as `<model>_<size>_<precision>.onnx` for each input size, in fp32 and int8.

    The weights are untrained, which does not affect speed, so accuracy is not checked.
    """
    from forgeloc.bench.cases import NETWORK_INPUT_SIZES_PX
    from forgeloc.bench.torch_workloads import build_untrained_network
    from forgeloc.export.exporter import convert_to_onnx, save_export
    from forgeloc.export.quantization import convert_to_int8
    from forgeloc.imaging.io import read_image
    from forgeloc.imaging.transforms import resize_image

    metadata, network = build_untrained_network(model, NETWORK_INPUT_SIZES_PX[0])
    fp32_model = convert_to_onnx(metadata, network)
    calibration_batch = resize_image(read_image(input_directory / "forged.jpg"), (64, 64))[None]
    int8_model = convert_to_int8(fp32_model, network, [calibration_batch])
    for size in NETWORK_INPUT_SIZES_PX:
        sized_metadata = replace(metadata, input=metadata.input | {"size": size})
        for precision, onnx_model in (("fp32", fp32_model), ("int8", int8_model)):
            output_path = input_directory / f"{model}_{size}_{precision}.onnx"
            save_export(sized_metadata, onnx_model, output_path)


def prepare_scoring(input_directory: Path, *, size: int) -> TimedFunction:
    """Return a function that computes all metrics of a `size`×`size` map."""
    from forgeloc.imaging.masks import read_map, read_mask
    from forgeloc.metrics.aggregation import ImageResult, aggregate_metrics
    from forgeloc.metrics.pixel import count_pixels

    forgery_map = read_map(input_directory / f"map_{size}/a.png")
    ground_truth = read_mask(input_directory / f"mask_{size}/a.png")

    def score_map() -> object:
        counts = count_pixels(forgery_map, ground_truth)
        result = ImageResult(is_forged=True, verdict="forged", score=1, pixel_counts=counts)
        return aggregate_metrics([result])

    return score_map


def prepare_decoding(input_directory: Path) -> TimedFunction:
    """Return a function that decodes the 12 MP photo."""
    from forgeloc.imaging.io import read_image

    return lambda: read_image(input_directory / "12mp.jpg")


def prepare_provenance(input_directory: Path) -> TimedFunction:
    """Return a function that reads the metadata findings of the decoded 12 MP photo."""
    from forgeloc.imaging.io import load_image_input
    from forgeloc.provenance.reader import read_provenance_report

    image = load_image_input(input_directory / "12mp.jpg")
    return lambda: read_provenance_report(image)


def prepare_scout_network(input_directory: Path) -> TimedFunction:
    """Return a function that predicts with the shipped Scout, without its copy-move search."""
    from forgeloc.inference.detector import Detector

    detector = Detector.load("scout")
    detector.localizer = detector.localizer.network  # type: ignore[attr-defined]
    return lambda: detector.predict(input_directory / "forged.jpg")


def prepare_eager_inference(input_directory: Path, *, model: str, size: int) -> TimedFunction:
    """Return a function that reads an image and predicts at `size`×`size` in eager PyTorch."""
    from forgeloc.bench.torch_workloads import build_untrained_detector

    detector = build_untrained_detector(model, size, "cpu", eager=True)
    return lambda: detector.predict(input_directory / "forged.jpg")


def prepare_gpu_inference(
    input_directory: Path, *, model: str, size: int, eager: bool, device: str = "cuda"
) -> TimedFunction:
    """Return a function that predicts the maps of `GPU_IMAGE_COUNT` decoded `size`×`size` images.

    The baseline takes them one by one; otherwise concurrent calls are batched, as in `predict`.
    """
    from forgeloc.bench.cases import CORE_COUNT, GPU_IMAGE_COUNT
    from forgeloc.bench.torch_workloads import build_untrained_detector
    from forgeloc.imaging.io import read_image
    from forgeloc.imaging.transforms import resize_image

    detector = build_untrained_detector(model, size, device, eager=eager)
    image = resize_image(read_image(input_directory / "forged.jpg"), (size, size))
    executor = ThreadPoolExecutor(1 if eager else CORE_COUNT)
    return lambda: list(executor.map(detector.predict, [image] * GPU_IMAGE_COUNT))


def prepare_block_matching(input_directory: Path, *, vectorized: bool) -> TimedFunction:
    """Return a function that runs an untrained block matcher, set to flag 10% of the blocks."""
    import numpy as np

    from forgeloc.bench.baselines import match_blocks_sequentially
    from forgeloc.bench.torch_workloads import compose_offline_config
    from forgeloc.imaging.io import read_image
    from forgeloc.training.builders import build_module

    module = build_module(compose_offline_config("model=aismsnet")).eval()
    matcher: Any = module.build_detector().localizer
    image = read_image(input_directory / "forged.jpg")
    reference = read_image(input_directory / "original.jpg")
    block_threshold = np.quantile(matcher.compute_block_distances(image, reference), 0.9)
    matcher = replace(matcher, block_threshold=block_threshold)
    if vectorized:
        return lambda: matcher(image, reference)
    # scikit-learn warns about every cell with fewer than three distinct colours.
    warnings.simplefilter("ignore")
    return lambda: match_blocks_sequentially(matcher, image, reference)


def prepare_loading(
    input_directory: Path, *, dataset_name: str, size: int, clear_cache: bool
) -> TimedFunction:
    """Return a function that loads one epoch of augmented `size`×`size` training batches."""
    from forgeloc.bench.torch_workloads import compose_offline_config, load_benchmark_data
    from forgeloc.inference.torch_backend import convert_to_input
    from forgeloc.training.hardware import retain_freed_memory

    retain_freed_memory()
    config = compose_offline_config(f"input.size={size}", "workers=0")
    datamodule = load_benchmark_data(config, input_directory / dataset_name, "cpu")

    def load_epoch() -> object:
        if clear_cache:
            datamodule.train_dataset.clear_cache()
        batches = datamodule.train_dataloader()
        return [(convert_to_input(images), masks.float()) for images, masks in batches]

    return load_epoch


def prepare_training_step(
    input_directory: Path, *, model: str, eager: bool = False, compiled: bool = False
) -> TimedFunction:
    """Return a function that runs one optimizer step on a fixed batch, at `budget=cpu`."""
    import torch

    from forgeloc.bench import torch_workloads
    from forgeloc.training.builders import build_module
    from forgeloc.training.hardware import retain_freed_memory, select_precision

    config = torch_workloads.compose_offline_config(
        f"model={model}", "budget=cpu", "workers=0", f"compile={compiled}"
    )
    module = build_module(config)
    datamodule = torch_workloads.load_benchmark_data(config, input_directory / "small", "cpu")
    batch = next(iter(datamodule.train_dataloader()))
    if eager:
        torch_workloads.disable_optimizations(module)
    else:
        retain_freed_memory()
        module.on_fit_start()
    (optimizer,), _ = module.configure_optimizers()
    use_bf16 = not eager and select_precision("auto", "cpu") == "bf16-mixed"

    def run_step() -> object:
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=use_bf16):
            loss: Any = sum(module.compute_loss_terms(batch).values())
        loss.backward()
        return optimizer.step()

    return run_step


def measure_gpu_training(input_directory: Path, *, model: str, eager: bool) -> dict[str, float]:
    """Return the step time and GPU utilization of a fit of `model`."""
    from forgeloc.bench.torch_workloads import time_gpu_fit

    return time_gpu_fit(input_directory / "small", model, eager=eager)


WORKLOADS: dict[str, Callable[..., Any]] = {
    "write_exports": write_exports,
    "scoring": prepare_scoring,
    "decoding": prepare_decoding,
    "provenance": prepare_provenance,
    "scout_network": prepare_scout_network,
    "eager_inference": prepare_eager_inference,
    "gpu_inference": prepare_gpu_inference,
    "block_matching": prepare_block_matching,
    "loading": prepare_loading,
    "training_step": prepare_training_step,
    "gpu_training": measure_gpu_training,
}

if __name__ == "__main__":
    serve_workload(WORKLOADS)
