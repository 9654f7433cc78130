"""Plain modules, named outputs and a network's own loss, from training to export."""

import logging
import pickle

import numpy as np
import pytest
import torch
from torch import nn

from forgeloc import Detector
from forgeloc.errors import ForgelocError
from forgeloc.evaluation.job import evaluate
from forgeloc.export.exporter import export_checkpoint
from forgeloc.inference.registry import get_shipped_path
from forgeloc.inference.torch_backend import convert_to_input, load_checkpoint
from forgeloc.models.network import build_network, convert_to_named_logits
from forgeloc.training.builders import build_module
from forgeloc.training.job import train
from forgeloc.training.lightning_modules import TrainingModule
from helpers import compose_config, make_image, read_csv_rows


class MultiHead(nn.Module):
    def __init__(self):
        super().__init__()
        self.maps = nn.Conv2d(3, 3, 3, padding=1)
        self.classifier = nn.Linear(3, 1)

    def forward(self, images):
        mask, edge, confidence = self.maps(images).chunk(3, 1)
        label = self.classifier(images.mean((2, 3)))
        return {"mask": mask, "edge": edge, "confidence": confidence, "label": label}


class OwnLoss(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(3, 4, 1)

    def forward(self, images):
        # This view fails on channels-last features.
        features = self.conv(images).view(len(images), -1)
        return features.view(len(images), 4, *images.shape[2:])[:, :1]

    def compute_loss_terms(self, images, masks):
        return {"squared_error": (self(images).sigmoid() - masks).square().mean()}


def list_model_overrides(class_name):
    """Select a class of this module, with the epochs of a model that has no smoke recipe."""
    return [
        "model=noi",
        f"++model={{name:custom,_target_:{__name__}.{class_name}}}",
        "fit.crop=null",
        "+input.size=32",
        "+optimizer={_target_:torch.optim.SGD,lr:0.1}",
        "schedule.shape=cosine",
        "trainer.precision=fp32",
    ]


def read_step_rows(run_directory):
    rows = read_csv_rows(run_directory / "logs/version_0/metrics.csv")
    return [row for row in rows if row["step/loss"]]


@pytest.fixture(scope="module", autouse=True)
def trust_this_module():
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("FORGELOC_MODULES", __name__)
        yield


@pytest.fixture(scope="module")
def multi_head_overrides(small_data_overrides):
    overrides = [*small_data_overrides, *list_model_overrides("MultiHead"), "loss=multi_head"]
    return [*overrides, "data.shares=[0.4,0.4,0.2]"]


@pytest.fixture(scope="module")
def multi_head_run(multi_head_overrides, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("multi_head")
    train(compose_config("train", *multi_head_overrides), run_directory)
    return run_directory


def test_build_network_returns_picklable_plain_module_with_own_state_keys():
    network = build_network({"_target_": f"{__name__}.OwnLoss"})
    copy = pickle.loads(pickle.dumps(network))
    nn.init.zeros_(network.conv.weight)
    images = torch.rand(1, 3, 4, 4)
    assert list(copy.state_dict()) == ["conv.weight", "conv.bias"]
    assert copy.run_inference(images).equal(copy(images)[:, 0].sigmoid())


def test_build_network_rejects_untrusted_plain_module():
    with pytest.raises(ForgelocError, match="not a subclass of Network"):
        build_network({"_target_": "forgeloc.models.layers.DilatedConv"})


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ((torch.zeros(2, 1, 4, 4),), "key 'mask', got .*tuple"),
        ({"out": torch.zeros(2, 1, 4, 4)}, r"key 'mask', got the keys \['out'\]"),
        (torch.zeros(2, 2, 4, 4), r"'mask' must be B×1×H×W, got \(2, 2, 4, 4\)"),
        ({"mask": torch.zeros(2, 4, 4), "label": torch.zeros(2, 2)}, "'label' must be B or B×1"),
        ({"mask": torch.zeros(2, 4, 4), "label": None}, "'label' must be a tensor"),
    ],
)
def test_convert_to_named_logits_rejects_invalid_outputs(outputs, message):
    with pytest.raises(ForgelocError, match=message):
        convert_to_named_logits(outputs, ["mask", "label"])


@pytest.mark.slow
def test_train_logs_learning_rate_and_each_term_per_step(multi_head_run):
    rows = read_step_rows(multi_head_run)
    assert [row["step"] for row in rows] == ["0", "1", "2", "3"]
    expected_rates = 0.05 * (1 + np.cos(np.pi * np.arange(4) / 4))
    assert [float(row["step/lr"]) for row in rows] == pytest.approx(expected_rates)
    for row in rows:
        terms = [float(row[f"step/{name}"]) for name in ("bce", "dice", "edge", "label")]
        assert sum(terms) + float(row["step/confidence"]) == pytest.approx(float(row["step/loss"]))


@pytest.mark.slow
def test_label_decides_calibration_evaluation_and_prediction(multi_head_run, tmp_path):
    metadata, network = load_checkpoint(multi_head_run / "checkpoints/best.ckpt")
    image = make_image(0, 32, 32)
    outputs = network(convert_to_input(torch.tensor(image[None])))
    prediction = Detector.load(multi_head_run, "cpu").predict(image)
    assert prediction.evidence == pytest.approx(outputs["label"].item(), abs=1e-6)
    assert prediction.score == metadata.calibration.compute_score(prediction.evidence)
    expected_confidence = 255 * outputs["confidence"].sigmoid()[0, 0].detach().numpy()
    assert np.abs(prediction.confidence - expected_confidence).max() <= 1

    config = compose_config("evaluate", f"checkpoint={multi_head_run}", "part=val", "device=cpu")
    (metrics,) = evaluate(config, tmp_path)
    expected_rate = metadata.calibration.rates["forged"]["forged"]
    assert metrics["detection_rate"] == pytest.approx(expected_rate)


@pytest.mark.slow
def test_export_retains_label_and_confidence(multi_head_run, tmp_path):
    export_checkpoint(multi_head_run / "checkpoints/best.ckpt", tmp_path / "model.onnx")
    expected, actual = (
        Detector.load(path, "cpu").predict(make_image(0))
        for path in (multi_head_run, tmp_path / "model.onnx")
    )
    assert actual.evidence == pytest.approx(expected.evidence, abs=1e-5)
    assert np.abs(actual.confidence.astype(int) - expected.confidence).max() <= 1


@pytest.mark.slow
def test_batched_validation_equals_unbatched(
    multi_head_overrides, multi_head_run, tmp_path, monkeypatch
):
    monkeypatch.setattr(TrainingModule, "get_validation_batch_size", lambda _: 7)
    train(compose_config("train", *multi_head_overrides, "test=false"), tmp_path)
    expected, actual = (
        Detector.load(path, "cpu").metadata.calibration for path in (multi_head_run, tmp_path)
    )
    assert actual == expected


@pytest.mark.slow
def test_accumulated_batches_equal_double_batch_with_own_loss(small_data_overrides, tmp_path):
    overrides = [*small_data_overrides, *list_model_overrides("OwnLoss"), "test=false"]
    variants = {"double": "fit.batch_size=4", "accumulated": "+trainer.accumulate_grad_batches=2"}
    weights, losses = [], []
    for name, override in variants.items():
        train(compose_config("train", *overrides, override), tmp_path / name)
        weights.append(load_checkpoint(tmp_path / name / "checkpoints/last.ckpt")[1].conv.weight)
        losses.append([float(row["step/squared_error"]) for row in read_step_rows(tmp_path / name)])
    initial_weight = build_module(compose_config("train", *overrides)).network.conv.weight
    assert (weights[0] - initial_weight).abs().max() > 1e-3
    torch.testing.assert_close(*weights)
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)


def test_build_module_rejects_loss_override_for_own_loss():
    config = compose_config("train", "budget=smoke", *list_model_overrides("OwnLoss"), "loss=dice")
    with pytest.raises(ForgelocError, match="loss has no effect on custom"):
        build_module(config)


def test_module_warns_once_of_untrained_label(caplog):
    overrides = ["budget=smoke", *list_model_overrides("MultiHead"), "loss=multi_head"]
    module = build_module(compose_config("train", *overrides, "loss.weights.label=0"))
    batch = torch.zeros(1, 8, 8, 3, dtype=torch.uint8), torch.zeros(1, 8, 8)
    with caplog.at_level(logging.WARNING):
        for _ in range(2):
            module.compute_loss_terms(batch)
    assert caplog.text.count("no loss term trains it") == caplog.text.count("'label'") == 1


@pytest.mark.slow
def test_tensorboard_logger_writes_step_scalars(multi_head_overrides, tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    overrides = ["logger=tensorboard", "+trainer.log_every_n_steps=2", "test=false"]
    train(compose_config("train", *multi_head_overrides, *overrides), tmp_path)
    accumulator = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.step for event in accumulator.Scalars("step/label")] == [1, 3]


@pytest.mark.slow
def test_smoke_budget_fine_tunes_full_size_network():
    overrides = ["model=scout", "budget=smoke", "init=scout"]
    module = build_module(compose_config("train", *overrides))
    metadata, network = load_checkpoint(get_shipped_path("scout", ".ckpt"))
    assert module.timer.total_steps == 4
    assert module.metadata.network["backbone"] == metadata.network["backbone"]
    torch.testing.assert_close(module.network.state_dict(), network.state_dict())
    with pytest.raises(ForgelocError, match="does not fit"):
        build_module(compose_config("train", *overrides, "model.width=16"))
