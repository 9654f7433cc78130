"""The workloads of `forgeloc bench --gpu`, on the CPU."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from forgeloc.bench import cases, inputs, torch_workloads
from forgeloc.bench.workloads import prepare_gpu_inference


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    inputs.write_inputs(directory)
    return directory


@pytest.mark.slow
def test_gpu_inference_matches_eager_baseline(input_directory, monkeypatch):
    monkeypatch.setattr(cases, "GPU_IMAGE_COUNT", 3)
    maps, eager_maps = (
        np.array([prediction.map for prediction in predict_images()], int)
        for predict_images in (
            prepare_gpu_inference(
                input_directory, model="scout", size=64, eager=eager, device="cpu"
            )
            for eager in (False, True)
        )
    )
    assert maps.shape == (3, 64, 64)
    assert np.abs(maps - eager_maps).max() <= 1


@pytest.mark.slow
def test_time_gpu_fit_reports_step_time_and_utilization(input_directory, monkeypatch):
    compose_config = torch_workloads.compose_offline_config
    monkeypatch.setattr(
        torch_workloads,
        "compose_offline_config",
        lambda *overrides: compose_config(*overrides, "budget=smoke", "workers=0"),
    )
    monitor_command = (sys.executable, "-S", "-c", "print(80)")
    monkeypatch.setattr(torch_workloads, "GPU_MONITOR_COMMAND", monitor_command)
    monkeypatch.setattr(torch_workloads, "GPU_WARM_UP_STEPS", 1)
    monkeypatch.setattr(torch_workloads, "GPU_MEASUREMENT_SECONDS", 1)
    monkeypatch.setattr(torch.cuda, "synchronize", lambda: None)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid=0))
    measurement = torch_workloads.time_gpu_fit(
        input_directory / "small", "amseanet", eager=True, device="cpu"
    )
    assert measurement["seconds"] > 0
    assert measurement["gpu_busy"] == 80
