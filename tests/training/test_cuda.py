"""CUDA training and inference compared with the CPU. Skipped without a CUDA device."""

import copy

import numpy as np
import pytest
import torch

from forgeloc import Detector
from forgeloc.evaluation.job import evaluate
from forgeloc.files import read_json
from forgeloc.inference.torch_backend import make_forward_function, move_to_device
from forgeloc.training.job import train
from helpers import build_randomized_module, compose_config, make_image

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="requires a CUDA device"),
]
SEGMENTATION_MODELS = ["amseanet", "guided_noise", "vit_lora", "aismsnet_dense", "scout"]


def make_batch(model_name, seed, shape):
    images = np.stack([make_image(seed + index, *shape) for index in range(2)])
    return np.concatenate([images, images[::-1]], 3) if model_name == "aismsnet_dense" else images


@pytest.mark.parametrize("model_name", SEGMENTATION_MODELS)
def test_cuda_maps_match_cpu(model_name):
    network = build_randomized_module(model_name).network
    cpu_forward = make_forward_function(network)
    cuda_network = move_to_device(copy.deepcopy(network), "cuda")
    cuda_forward = make_forward_function(cuda_network, use_bf16=False)
    for seed, shape in enumerate([(64, 96), (75, 50)]):
        images = make_batch(model_name, seed, shape)
        assert np.abs(cuda_forward(images) - cpu_forward(images)).max() < 0.002


@pytest.mark.parametrize("model_name", [*SEGMENTATION_MODELS, "aismsnet"])
def test_cuda_run_reproduces_on_cpu(model_name, tmp_path):
    run_directory = tmp_path / "run"
    overrides = "data=demo", "budget=smoke", f"model={model_name}", "fit.epochs=2", "workers=1"
    (cuda_metrics,) = train(compose_config("train", *overrides), run_directory)
    summary = read_json(run_directory / "finished.json")
    assert (summary["device"], summary["precision"]) == ("cuda", "bf16-mixed")

    config = compose_config("evaluate", f"checkpoint={run_directory}", "device=cpu")
    (cpu_metrics,) = evaluate(config, tmp_path / "evaluation")
    # Unlike F1, the mean squared error is continuous in the map.
    assert cpu_metrics["mse"] == pytest.approx(cuda_metrics["mse"], abs=0.01)
    prediction = Detector.load(run_directory, "cpu").predict(make_image(0), make_image(0))
    assert prediction.map.shape == (64, 96)
