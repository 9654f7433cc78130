"""`forgeloc export`, in fp32 and int8."""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import forgeloc
from forgeloc import Detector
from forgeloc.cli import main
from forgeloc.errors import ForgelocError
from forgeloc.export import exporter, quantization
from forgeloc.inference import onnx_backend
from forgeloc.inference.registry import get_shipped_path
from forgeloc.inference.torch_backend import load_checkpoint
from forgeloc.metrics.classification import Calibration
from helpers import build_randomized_module, make_forgery, make_image, make_mask

MODEL_NAMES = ["amseanet", "guided_noise", "vit_lora", "aismsnet", "aismsnet_dense", "scout"]


def run_export(checkpoint, output_path, *options):
    return main(["export", str(checkpoint), "--out", str(output_path), *options])


@pytest.fixture(scope="module")
def get_export(tmp_path_factory):
    """Return the paths of a model's randomized checkpoint and of its export, written once."""
    directory = tmp_path_factory.mktemp("exports")

    def get_paths(model_name):
        checkpoint_path = directory / f"{model_name}.ckpt"
        export_path = directory / f"{model_name}.onnx"
        if not export_path.exists():
            module = build_randomized_module(model_name)
            module.metadata = replace(module.metadata, calibration=Calibration(0.3, -1, 0.4, 0.7))
            checkpoint = {"state_dict": module.state_dict()}
            module.on_save_checkpoint(checkpoint)
            torch.save(checkpoint, checkpoint_path)
            assert run_export(checkpoint_path, export_path) == 0
        return checkpoint_path, export_path

    return get_paths


@pytest.fixture
def skip_onnx_conversion(monkeypatch):
    """Replace the slow conversion by the shipped export of aismsnet."""
    model = onnx.load(get_shipped_path("aismsnet"))
    monkeypatch.setattr(exporter, "convert_to_onnx", lambda metadata, network: model)


@pytest.mark.slow
@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_export_matches_checkpoint(get_export, model_name):
    checkpoint_path, export_path = get_export(model_name)
    torch_detector = Detector.load(checkpoint_path, "cpu")
    onnx_detector = Detector.load(export_path)
    image = make_forgery(make_image(0), make_mask())
    reference = make_image(0) if torch_detector.needs_reference else None
    np.testing.assert_allclose(
        onnx_detector.predict(image, reference).map.astype(int),
        torch_detector.predict(image, reference).map,
        rtol=0,
        atol=1,
    )
    assert onnx_detector.metadata == torch_detector.metadata


@pytest.mark.slow
@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_export_has_dynamic_batch_axis(get_export, model_name):
    _, export_path = get_export(model_name)
    input_shape = onnx.load(export_path).graph.input[0].type.tensor_type.shape
    assert input_shape.dim[0].dim_param == "batch"


@pytest.mark.slow
@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_export_contains_no_local_paths(get_export, model_name):
    _, export_path = get_export(model_name)
    assert bytes(Path(forgeloc.__file__).parent) not in export_path.read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("model_name", ["amseanet", "scout"])
def test_convert_to_int8_skips_fp32_modules(get_export, model_name):
    checkpoint_path, export_path = get_export(model_name)
    _, network = load_checkpoint(checkpoint_path)
    model = quantization.convert_to_int8(onnx.load(export_path), network, [make_image(0)[None]])
    conv_weights = {node.input[1] for node in model.graph.node if node.op_type == "Conv"}
    fp32_weights = conv_weights & {weight.name for weight in model.graph.initializer}
    expected_fp32_weights = {
        f"network.{name}.weight"
        for name, layer in network.named_modules()
        if isinstance(layer, torch.nn.Conv2d) and name.startswith(network.fp32_module_names)
    }
    assert set() < expected_fp32_weights <= fp32_weights < conv_weights


@pytest.mark.usefixtures("skip_onnx_conversion")
@pytest.mark.parametrize("wrong_output", [7, np.nan])
def test_export_writes_nothing_when_outputs_differ(tmp_path, monkeypatch, wrong_output):
    monkeypatch.setattr(
        onnx_backend, "load_forward_function", lambda model: lambda images: wrong_output
    )
    with pytest.raises(ForgelocError, match="differs from PyTorch"):
        exporter.export_checkpoint(get_shipped_path("aismsnet", ".ckpt"), tmp_path / "a.onnx")
    assert not (tmp_path / "a.onnx").exists()


def test_export_does_not_overwrite_existing_file(tmp_path):
    output_path = tmp_path / "a.onnx"
    output_path.write_text("user data")
    assert run_export("aismsnet", output_path) == 2
    assert output_path.read_text() == "user data"


@pytest.mark.slow
def test_int8_export_preserves_mask(tmp_path):
    output_path = tmp_path / "a.onnx"
    assert run_export("aismsnet", output_path, "--int8") == 0
    assert "QuantizeLinear" in {node.op_type for node in onnx.load(output_path).graph.node}
    reference = make_image(0, 200, 300)
    image = make_forgery(reference, make_mask(200, 300))
    fp32_mask = Detector.load("aismsnet").predict(image, reference).mask
    int8_mask = Detector.load(output_path).predict(image, reference).mask
    assert (fp32_mask != int8_mask).sum() < 0.01 * fp32_mask.sum()


@pytest.mark.slow
@pytest.mark.usefixtures("skip_onnx_conversion")
def test_int8_export_writes_nothing_when_f1_drops(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(quantization, "MAX_F1_DROP", -1)
    monkeypatch.setattr(quantization, "SYNTHETIC_SAMPLE_COUNT", 1)
    assert run_export("aismsnet", tmp_path / "a.onnx", "--int8") == 2
    assert "Export without --int8" in capsys.readouterr().err
    assert not (tmp_path / "a.onnx").exists()


def test_convert_to_int8_preserves_logging_configuration(monkeypatch, request):
    _, network = load_checkpoint(get_shipped_path("aismsnet", ".ckpt"))
    model = onnx.load(get_shipped_path("aismsnet"))
    calibration_batch = np.dstack([make_image(0), make_image(1)])[None]
    root_level = logging.root.level
    request.addfinalizer(lambda: logging.disable(logging.NOTSET))
    logging.disable(logging.DEBUG)
    with monkeypatch.context() as patch:
        patch.setattr(logging.root, "handlers", [])
        quantization.convert_to_int8(model, network, [calibration_batch])
        assert logging.root.handlers == []
    assert logging.root.manager.disable == logging.DEBUG
    assert logging.root.level == root_level
