"""Selection of ONNX Runtime's provider. A CPU session stands in for the CUDA one."""

import shutil

import numpy as np
import onnxruntime
import pytest

from forgeloc import Detector
from forgeloc.cli import main
from forgeloc.errors import ForgelocError
from forgeloc.inference.registry import SHIPPED_MODELS, get_shipped_path
from forgeloc.prediction.examination import Model
from helpers import make_forgery, make_image, make_mask, save_image

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


@pytest.fixture
def requested_providers(monkeypatch):
    """The provider of each new session, in a simulated CUDA build with the one device 0."""
    requests = []

    class SimulatedSession(onnxruntime.InferenceSession):
        def __init__(self, model, options, providers):
            requests.extend(providers)
            self.provider_name, self.options = providers[0]
            super().__init__(model, options, providers=[CPU])

        def get_providers(self):
            return [self.provider_name, CPU] if self.options.get("device_id") == "0" else [CPU]

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CUDA, CPU])
    monkeypatch.setattr(onnxruntime, "InferenceSession", SimulatedSession)
    return requests


@pytest.mark.parametrize(
    ("device", "expected_provider"), [(None, CUDA), ("cuda:0", CUDA), ("cpu", CPU)]
)
def test_load_selects_provider(device, expected_provider, requested_providers):
    Detector.load("aismsnet", device)
    ((name, options),) = requested_providers
    assert name == expected_provider
    assert name == CPU or options["use_tf32"] == "0"


@pytest.mark.usefixtures("requested_providers")
def test_load_rejects_silent_fallback_to_cpu():
    with pytest.raises(ForgelocError, match="'cuda:1': ONNX Runtime failed to initialize"):
        Detector.load("aismsnet", "cuda:1")


def test_predict_passes_device_to_default_model(requested_providers, tmp_path):
    path = save_image(tmp_path / "x.png", make_image(0))
    assert main(["predict", str(path), "--out", str(tmp_path / "out"), "--device", "cpu"]) == 0
    assert {name for name, _ in requested_providers} == {CPU}


@pytest.mark.parametrize("device", ["cuda", "mps"])
def test_own_export_rejects_device_without_provider(device, monkeypatch, tmp_path):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CPU])
    with pytest.raises(ForgelocError, match="onnxruntime-gpu"):
        Detector.load(shutil.copy(get_shipped_path("aismsnet"), tmp_path), device)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu:x", "cpu:", "cuda:99", "bogus"])
def test_load_rejects_invalid_device(device):
    with pytest.raises(ForgelocError, match=f"no device '{device}'"):
        Detector.load("aismsnet", device)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:reference is ignored")
@pytest.mark.parametrize("name", SHIPPED_MODELS)
@pytest.mark.parametrize(
    ("device_type", "expected_torch_devices"), [("cuda", ["auto"]), ("cpu", [])]
)
def test_shipped_model_keeps_its_id_and_map_on_any_device(
    name, device_type, expected_torch_devices, monkeypatch
):
    import torch

    from forgeloc.inference import torch_backend

    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: [CPU])
    expected_model = Model.from_detector(Detector.load(name))
    torch_devices = []

    def record_device(network, device):
        torch_devices.append(device)
        return network

    monkeypatch.setattr(torch_backend, "select_device", lambda _: torch.device(device_type))
    monkeypatch.setattr(torch_backend, "move_to_device", record_device)
    model = Model.from_detector(Detector.load(name, "auto"))
    assert torch_devices == expected_torch_devices
    assert model.model_id == expected_model.model_id
    reference = make_image(0, 200, 300)
    image = make_forgery(reference, make_mask(200, 300))
    maps = [item.detector.predict(image, reference).map for item in (model, expected_model)]
    np.testing.assert_allclose(maps[0].astype(int), maps[1], atol=3)
