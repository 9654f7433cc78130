"""Files written by earlier releases open and resume. `stored/README.md` describes each."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hydra.utils import get_class
from omegaconf import OmegaConf
from PIL import Image

from forgeloc import Detector
from forgeloc.cli import main
from forgeloc.data.dataset import open_dataset
from forgeloc.data.specs import DataSpec
from forgeloc.data.split_file import restore_split
from forgeloc.errors import ForgelocError
from forgeloc.evaluation.job import evaluate
from forgeloc.models.network import build_network
from forgeloc.runs.directory import RunDirectory
from forgeloc.training.job import train
from helpers import (
    SUBPROCESS_TIMEOUT_SECONDS,
    compose_config,
    read_csv_rows,
    read_directory_contents,
)

STORED = Path(__file__).parent / "stored"
NETWORK_NAMES = ["aismsnet", "aismsnet_dense", "amseanet", "guided_noise", "scout", "vit_lora"]
SMOKE_OVERRIDES = ["budget=smoke", "trainer.accelerator=cpu", "trainer.precision=32-true"]
INTERRUPTED_RUN_OVERRIDES = [
    *SMOKE_OVERRIDES,
    "data=folder",
    f"data.root={STORED / 'folder_data'}",
    "model=scout",
    "model.width=4",
    "augment=wild",
    "optimizer._target_=torch.optim.SGD",
    "+optimizer.momentum=0.9",
    "optimizer.lr=0.02",
    "fit.steps_per_epoch=4",
    "fit.batch_size=4",
]
STORED_CLASS_PATHS = [
    "forgeloc.losses.ActiveContour",
    "forgeloc.losses.BCE",
    "forgeloc.losses.Boundary",
    "forgeloc.losses.Contrastive",
    "forgeloc.losses.Dice",
    "forgeloc.losses.EdgeDice",
    "forgeloc.losses.Focal",
    "forgeloc.losses.Objective",
    "forgeloc.losses.Peak",
    "forgeloc.training.block_augment.BlockAugment",
    "forgeloc.training.whole_augment.Circulate",
    "forgeloc.training.whole_augment.Pages",
    "forgeloc.training.whole_augment.Shrink",
]


def copy_stored_runs(name, output_directory, data_parent=STORED):
    """Copy a stored run or sweep, restoring the absolute `data.root` that a run records."""
    shutil.copytree(STORED / name, output_directory)
    for config_path in output_directory.rglob("config.yaml"):
        config = OmegaConf.load(config_path)
        config.data.root = str(data_parent / config.data.root)
        OmegaConf.save(config, config_path)
    return output_directory


def resume_run(run_directory, *overrides):
    return train(compose_config("train", *INTERRUPTED_RUN_OVERRIDES, *overrides), run_directory)


def read_last_checkpoint(run_directory):
    return torch.load(run_directory / "checkpoints/last.ckpt", weights_only=True)


def read_final_log_values(path):
    """Return the last non-empty value of each column of a CSVLogger file."""
    return {key: float(value) for row in read_csv_rows(path) for key, value in row.items() if value}


@pytest.fixture(scope="module", params=NETWORK_NAMES)
def network_and_record(request):
    record = json.loads((STORED / f"networks_v1/{request.param}.json").read_text())
    return build_network(record["network"]), record


@pytest.fixture
def interrupted_run(tmp_path):
    return copy_stored_runs("interrupted_run_v1", tmp_path / "run")


@pytest.fixture(scope="module")
def resumed_run(tmp_path_factory):
    run_directory = copy_stored_runs("interrupted_run_v1", tmp_path_factory.mktemp("runs") / "run")
    resume_run(run_directory)
    return run_directory


def test_network_keeps_state_dict_keys_and_shapes(network_and_record):
    network, record = network_and_record
    shapes = {key: list(tensor.shape) for key, tensor in network.state_dict().items()}
    assert shapes == record["state_dict"]


def test_network_keeps_parameter_order(network_and_record):
    # The optimizer state in last.ckpt refers to parameters by index.
    network, record = network_and_record
    assert [name for name, _ in network.named_parameters()] == record["parameters"]


@pytest.mark.parametrize("class_path", STORED_CLASS_PATHS)
def test_stored_class_path_resolves(class_path):
    assert get_class(class_path).__name__ == class_path.rpartition(".")[2]


@pytest.mark.parametrize("model", ["run_v1", "export_v1.onnx"])
def test_detector_reproduces_stored_map(model):
    detector = Detector.load(STORED / model, "cpu")
    prediction = detector.predict(STORED / "data/2.png", STORED / "data/2_original.png")
    expected_map = np.asarray(Image.open(STORED / "run_v1_map.png")).astype(int)
    assert np.abs(prediction.map - expected_map).max() <= 1


@pytest.mark.parametrize("model", ["run_v1", "export_v1.onnx"])
def test_detector_reads_stored_source_signatures(model):
    assert len(Detector.load(STORED / model, "cpu").metadata.seen_signatures) == 2


def test_run_directory_reads_stored_config():
    assert RunDirectory(STORED / "run_v1").read_config()["model"]["name"] == "aismsnet_dense"


def test_restore_split_reads_stored_split():
    split_file = STORED / "run_v1/split.csv"
    dataset = open_dataset(DataSpec("manifest", STORED / "data", split_file=split_file))
    samples = restore_split(split_file, dataset.samples, dataset.base)
    assert [sample.split for sample in samples] == ["train", "val", "test"]


def test_resumed_run_trains_only_remaining_epoch(resumed_run):
    rows = read_csv_rows(resumed_run / "logs/version_1/metrics.csv")
    assert {row["epoch"] for row in rows} == {"1"}
    assert read_last_checkpoint(resumed_run)["global_step"] == 8


def test_resumed_run_matches_uninterrupted_run(resumed_run):
    # The losses depend on the restored weights, momentum and schedule, and on the random draws of
    # the sampler and the augmentations. The tolerance covers rounding on another CPU.
    expected = read_final_log_values(STORED / "uninterrupted_run_v1_log.csv")
    actual = read_final_log_values(resumed_run / "logs/version_1/metrics.csv")
    loss_keys = [key for key in expected if key.startswith("train/")]
    assert [actual[key] for key in loss_keys] == pytest.approx(
        [expected[key] for key in loss_keys], rel=1e-3
    )


def test_resumed_run_keeps_best_checkpoint(resumed_run):
    # The validation f1 is 0.17 after the first epoch and 0.14 after the second.
    best_path = "checkpoints/best.ckpt"
    expected_bytes = (STORED / "interrupted_run_v1" / best_path).read_bytes()
    assert (resumed_run / best_path).read_bytes() == expected_bytes


def test_resumed_run_keeps_callback_state_keys(resumed_run):
    stored_states, resumed_states = (
        read_last_checkpoint(run_directory)["callbacks"]
        for run_directory in (STORED / "interrupted_run_v1", resumed_run)
    )
    assert {name: set(state) for name, state in resumed_states.items()} == {
        name: set(state) for name, state in stored_states.items()
    }


def test_resumed_run_scores_stored_test_split(resumed_run):
    split_rows = read_csv_rows(STORED / "interrupted_run_v1/split.csv")
    expected_images = [row["image"] for row in split_rows if row["split"] == "test"]
    assert [row["image"] for row in read_csv_rows(resumed_run / "per_image.csv")] == expected_images


@pytest.mark.slow
def test_run_resumes_after_config_key_is_added(interrupted_run):
    config = OmegaConf.load(interrupted_run / "config.yaml")
    del config.fit.crop_step
    OmegaConf.save(config, interrupted_run / "config.yaml")
    resume_run(interrupted_run)
    assert read_last_checkpoint(interrupted_run)["global_step"] == 8


@pytest.mark.slow
def test_run_resumes_after_default_changes(interrupted_run):
    config = OmegaConf.load(interrupted_run / "config.yaml")
    config.input.max_side = 2000
    OmegaConf.save(config, interrupted_run / "config.yaml")
    resume_run(interrupted_run)
    checkpoint = read_last_checkpoint(interrupted_run)
    assert checkpoint["global_step"] == 8
    assert checkpoint["forgeloc"]["input"]["max_side"] == 2000


def test_run_rejects_changed_override(interrupted_run):
    with pytest.raises(ForgelocError, match=r"fit\.batch_size"):
        resume_run(interrupted_run, "fit.batch_size=2")


@pytest.mark.sweeps
def test_training_sweep_runs_only_added_row(tmp_path):
    shutil.copytree(STORED / "data", tmp_path / "data")
    sweep_directory = copy_stored_runs("training_sweep_v1", tmp_path / "sweep", tmp_path)
    stored_checkpoints = read_directory_contents(sweep_directory / "loss=dice/checkpoints")
    overrides = ["model=aismsnet_dense", "data=manifest", "data.root=data", *SMOKE_OVERRIDES]
    overrides += ["loss=dice,plain_bce,balanced_bce", "hydra.sweep.dir=sweep"]
    process = subprocess.run(
        [sys.executable, "-m", "forgeloc.train", "-m", *overrides],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=SUBPROCESS_TIMEOUT_SECONDS,
    )
    assert process.returncode == 0, process.stderr
    assert read_directory_contents(sweep_directory / "loss=dice/checkpoints") == stored_checkpoints
    assert [row["row"] for row in read_csv_rows(sweep_directory / "table.csv")] == [
        "loss=dice",
        "loss=plain_bce",
        "loss=balanced_bce",
    ]


def test_table_reproduces_stored_training_sweep_table(tmp_path):
    sweep_directory = STORED / "training_sweep_v1"
    assert main(["table", str(sweep_directory), "--out", str(tmp_path), "--no-figures"]) == 0
    assert read_csv_rows(tmp_path / "table.csv") == read_csv_rows(sweep_directory / "table.csv")


def test_table_reads_stored_evaluation_sweep(tmp_path):
    assert main(["table", str(STORED / "sweep_v1"), "--out", str(tmp_path), "--no-figures"]) == 0
    noi_row, cfa_row = read_csv_rows(tmp_path / "table.csv")
    assert (noi_row["row"], cfa_row["row"]) == ("checkpoint=noi", "checkpoint=cfa")
    assert float(cfa_row["f1"]) == pytest.approx(0.171, abs=0.001)


def test_table_counts_images_without_per_image_file(tmp_path):
    shutil.copy(STORED / "sweep_v1/checkpoint=cfa/metrics.json", tmp_path)
    assert main(["table", str(tmp_path), "--no-figures"]) == 0
    assert read_csv_rows(tmp_path / "table.csv")[0]["n_forged"] == "1"


def test_table_labels_stored_uncalibrated_rates(tmp_path):
    arguments = ["--out", str(tmp_path), "--no-figures", "--metrics", "detection_rate", "miss_rate"]
    assert main(["table", str(STORED / "sweep_v1"), *arguments]) == 0
    rows = read_csv_rows(tmp_path / "table.csv")
    assert {(row["calibrated"], row["miss_rate"]) for row in rows} == {("False", "")}


def test_evaluate_keeps_scores_of_stored_threshold(tmp_path):
    overrides = [f"checkpoint={STORED / 'interrupted_run_v1'}", "device=cpu", "part=all"]
    overrides += ["data=folder", f"data.root={STORED / 'folder_data'}"]
    (metrics,) = evaluate(compose_config("evaluate", *overrides), tmp_path)
    scores = {
        row["image"]: float(row["score"]) for row in read_csv_rows(tmp_path / "per_image.csv")
    }
    # The values of the release that wrote the checkpoint; the tolerance is one map level.
    assert scores["images/1.png"] == pytest.approx(0.52242, abs=1 / 255)
    assert (metrics["calibrated"], metrics["threshold"]) == (True, pytest.approx(0.52250639))


def test_predict_reproduces_stored_results(tmp_path, monkeypatch):
    monkeypatch.chdir(STORED)
    expected_rows = read_csv_rows("predictions_v1/results.csv")
    image_paths = [row["path"] for row in expected_rows]
    assert main(["predict", *image_paths, "--model", "noi", "--out", str(tmp_path)]) == 0
    # Format version 2 redefines these; the reason in `unreliable` is free text.
    changed_columns = {"verdict", "score", "unreliable", "format_version"}
    for row, expected_row in zip(
        read_csv_rows(tmp_path / "results.csv"), expected_rows, strict=True
    ):
        columns = expected_row.keys() - changed_columns
        assert {key: row[key] for key in columns} == {key: expected_row[key] for key in columns}
