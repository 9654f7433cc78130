import logging
import signal
import subprocess
import sys
import time
from dataclasses import replace
from statistics import fmean

import pytest
import torch

from forgeloc.errors import ForgelocError
from forgeloc.evaluation.job import evaluate
from forgeloc.files import read_json
from forgeloc.losses import EdgeDice
from forgeloc.training import lightning_modules
from forgeloc.training.builders import build_transforms
from forgeloc.training.job import train
from helpers import (
    SUBPROCESS_TIMEOUT_SECONDS,
    compose_config,
    make_image,
    read_csv_rows,
    save_image,
    write_folder_dataset,
)


def run_training(run_directory, *overrides):
    return train(compose_config("train", *overrides), run_directory)


def read_checkpoint(run_directory, name="last"):
    return torch.load(run_directory / f"checkpoints/{name}.ckpt", weights_only=True)


@pytest.fixture(scope="module")
def finished_run(small_data_overrides, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("run")
    run_training(run_directory, *small_data_overrides, "fit.epochs=3")
    return run_directory


def test_train_writes_documented_files(finished_run):
    expected_names = {
        "config.yaml",
        "versions.json",
        "split.csv",
        "problems.csv",
        "metrics.json",
        "per_image.csv",
        "sheet.png",
    }
    assert expected_names <= {path.name for path in finished_run.iterdir()}


def test_train_records_test_context_in_metrics(finished_run):
    metrics = read_json(finished_run / "metrics.json")
    expected = {"budget": "smoke", "n_forged": 4, "n_authentic": 2, "n_overlap": 0}
    assert {key: metrics[key] for key in expected} == expected


def test_train_scores_exactly_the_test_split(finished_run):
    split_rows = read_csv_rows(finished_run / "split.csv")
    test_images = [row["image"] for row in split_rows if row["split"] == "test"]
    assert [row["image"] for row in read_csv_rows(finished_run / "per_image.csv")] == test_images


def test_last_checkpoint_uses_stored_callback_keys(finished_run):
    callback_states = read_checkpoint(finished_run)["callbacks"]
    assert {key: set(state) for key, state in callback_states.items()} == {
        "Clock": {"step", "elapsed"},
        "Checkpoints": {"best_f1", "best_epoch"},
    }


def test_best_checkpoint_has_highest_validation_f1(finished_run, tmp_path):
    log_rows = read_csv_rows(finished_run / "logs/version_0/metrics.csv")
    epoch_scores = [float(row["val/f1"]) for row in log_rows if row["val/f1"]]
    config = compose_config("evaluate", f"checkpoint={finished_run}", "part=val", "device=cpu")
    (metrics,) = evaluate(config, tmp_path)
    assert len(epoch_scores) == 3
    assert metrics["f1"] == pytest.approx(max(epoch_scores), abs=1e-6)


@pytest.mark.slow
def test_training_is_independent_of_test_split(tmp_path):
    def train_with_test_images(name, test_seeds):
        root = tmp_path / f"{name}_data"
        for split, seeds in {"train": (0, 1), "val": (2, 3), "test": test_seeds}.items():
            write_folder_dataset(root / split, seeds, [seed + 100 for seed in seeds])
        overrides = ["data=folder", f"data.root={root}", "budget=smoke", "trainer.accelerator=cpu"]
        run_training(tmp_path / name, *overrides)
        return read_checkpoint(tmp_path / name, "best")

    expected = train_with_test_images("a", (50, 51))
    actual = train_with_test_images("b", (60, 61))
    torch.testing.assert_close(actual["state_dict"], expected["state_dict"], rtol=0, atol=0)
    assert actual["forgeloc"]["calibration"] == expected["forgeloc"]["calibration"] is not None


@pytest.mark.slow
@pytest.mark.parametrize("budget", ["paper", "cpu"])
def test_train_resumes_to_same_weights_after_failed_save(
    budget, small_data_overrides, tmp_path, monkeypatch
):
    config = replace(
        compose_config("train", *small_data_overrides, "fit.epochs=3", "test=false"),
        optimizer=compose_config("train", f"budget={budget}").optimizer,
    )
    uninterrupted_run, resumed_run = tmp_path / "uninterrupted", tmp_path / "resumed"
    train(config, uninterrupted_run)
    original_save = torch.save

    def fail_in_second_epoch(checkpoint, file, *args, **options):
        if checkpoint.get("global_step") == 4 and "optimizer_states" in checkpoint:
            raise MemoryError
        original_save(checkpoint, file, *args, **options)

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(torch, "save", fail_in_second_epoch)
        train(config, resumed_run)
    assert read_checkpoint(resumed_run)["global_step"] == 2

    worker_config = compose_config(
        "train", *small_data_overrides, "fit.epochs=3", "test=false", "workers=1"
    )
    train(replace(worker_config, optimizer=config.optimizer), resumed_run)
    actual, expected = read_checkpoint(resumed_run), read_checkpoint(uninterrupted_run)
    torch.testing.assert_close(actual["state_dict"], expected["state_dict"], rtol=0, atol=0)
    assert (
        actual["optimizer_states"][0]["param_groups"]
        == expected["optimizer_states"][0]["param_groups"]
    )


def kill_after_file_appears(command, path):
    """Run `command`, kill it as soon as `path` exists, and return its exit code."""
    deadline = time.monotonic() + SUBPROCESS_TIMEOUT_SECONDS
    with subprocess.Popen(command) as process:
        try:
            while process.poll() is None and not path.exists():
                assert time.monotonic() < deadline, f"timed out waiting for {path}"
                time.sleep(0.02)
        finally:
            process.kill()
    return process.returncode


@pytest.mark.slow
def test_killed_run_resumes_with_saved_split_after_dataset_grows(tmp_path):
    root, run_directory = write_folder_dataset(tmp_path / "data", range(10)), tmp_path / "run"
    overrides = ["data=folder", f"data.root={root}", "budget=smoke", "fit.epochs=8"]
    command = [sys.executable, "-m", "forgeloc.train", *overrides, f"hydra.run.dir={run_directory}"]
    exit_code = kill_after_file_appears(command, run_directory / "checkpoints/last.ckpt")
    assert exit_code == -signal.SIGKILL
    saved_split = (run_directory / "split.csv").read_bytes()

    write_folder_dataset(root, range(10, 20))
    process = subprocess.run(
        command, capture_output=True, text=True, timeout=SUBPROCESS_TIMEOUT_SECONDS
    )
    assert process.returncode == 0, process.stderr
    assert "Resuming after step" in process.stdout
    assert (run_directory / "split.csv").read_bytes() == saved_split
    assert read_checkpoint(run_directory)["global_step"] == 16
    assert read_json(run_directory / "metrics.json")["n_forged"] == 2


@pytest.mark.parametrize("check_interval", [1, 100])
def test_train_reports_term_and_step_of_non_finite_loss(
    check_interval, small_data_overrides, tmp_path, monkeypatch
):
    monkeypatch.setattr(lightning_modules, "LOSS_CHECK_INTERVAL_STEPS", check_interval)
    monkeypatch.setattr(EdgeDice, "forward", lambda _, logits, target: logits.sum() * torch.nan)
    with pytest.raises(ForgelocError, match=r"step 1, in: edge\."):
        run_training(tmp_path, *small_data_overrides)
    assert not list(tmp_path.rglob("*.ckpt"))


@pytest.mark.slow
def test_train_raises_error_of_ddp_worker_in_main_process(small_data_overrides, tmp_path):
    with pytest.raises(ForgelocError, match=r"^optimizer: Invalid learning rate: -1$"):
        run_training(tmp_path, *small_data_overrides, "trainer.devices=2", "optimizer.lr=-1")


@pytest.mark.slow
def test_train_tests_model_after_time_limit(small_data_overrides, tmp_path):
    overrides = "fit.steps_per_epoch=10000", "fit.minutes=0.005"
    (metrics,) = run_training(tmp_path, *small_data_overrides, *overrides)
    assert metrics["n_forged"] == 4
    assert read_checkpoint(tmp_path)["global_step"] < 1000


def test_train_warns_of_duration_before_paper_budget_on_cpu(
    small_data_overrides, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(lightning_modules.TrainingModule, "on_fit_start", lambda _: sys.exit())
    with pytest.raises(SystemExit), caplog.at_level(logging.INFO):
        run_training(
            tmp_path, *small_data_overrides[:2], "model.width=4", "trainer.accelerator=cpu"
        )
    assert "will take about" in caplog.text
    assert "budget=cpu" in caplog.text


@pytest.fixture(scope="module")
def mixed_run(small_data_overrides, tmp_path_factory):
    """The directory and results of a run whose two extra sources overlap its held-out images."""
    directory = tmp_path_factory.mktemp("mixed")
    mix_root = write_folder_dataset(directory / "extra", [*range(20), 40])
    test_root = write_folder_dataset(directory / "other", [40, 41, 42])
    for seed in (41, 70, 71):
        save_image(directory / f"pool/{seed}.png", make_image(seed))
    overrides = [
        "+data@mix.extra=folder",
        f"mix.extra.root={mix_root}",
        "mix.extra.weight=2",
        "+data@mix.synthetic=synthetic",
        f"mix.synthetic.root={directory / 'pool'}",
        "mix.synthetic.size=32",
        "+data@tests.other=folder",
        f"tests.other.root={test_root}",
    ]
    return directory / "run", run_training(directory / "run", *small_data_overrides, *overrides)


@pytest.mark.slow
def test_mixed_run_has_no_overlap_with_test_sets(mixed_run):
    run_directory, results = mixed_run
    overlaps = [(metrics["test_set"], metrics["n_overlap"]) for metrics in results]
    assert overlaps == [("folder", 0), ("other", 0)]
    assert (run_directory / "test/other/metrics.json").exists()


@pytest.mark.slow
def test_mixed_run_reports_excluded_images(mixed_run):
    problem_rows = read_csv_rows(mixed_run[0] / "problems.csv")
    dataset_names = [row["dataset"] for row in problem_rows if row["kind"] == "split_leak"]
    assert dataset_names == ["extra"] * 7 + ["synthetic"]


@pytest.mark.slow
def test_mixed_run_records_synthesis_sources_as_seen(mixed_run, tmp_path):
    root = write_folder_dataset(tmp_path / "data", [70, 80, 81])
    overrides = f"checkpoint={mixed_run[0]}", "data=folder", f"data.root={root}"
    (metrics,) = evaluate(compose_config("evaluate", *overrides), tmp_path / "evaluation")
    assert (metrics["n_forged"], metrics["n_overlap"]) == (3, 1)
    assert metrics["without_overlap"]["n_forged"] == 2


@pytest.fixture(scope="module")
def pretraining_run(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pretraining")
    for seed in range(100, 120):
        save_image(directory / f"pool/{seed}.png", make_image(seed))
    overrides = [f"data.root={directory / 'pool'}", "data.size=32", "data.held_out=6"]
    run_training(directory / "run", "budget=smoke", "data=synthetic", *overrides)
    return directory / "run"


@pytest.mark.slow
def test_synthetic_run_tests_on_held_out_sources(pretraining_run):
    metrics = read_json(pretraining_run / "metrics.json")
    assert metrics["n_forged"] + metrics["n_authentic"] == 6
    assert metrics["n_overlap"] == 0


@pytest.mark.slow
def test_fine_tuning_inherits_initial_checkpoint(pretraining_run, small_data_overrides, tmp_path):
    run_training(tmp_path, *small_data_overrides, f"init={pretraining_run}", "optimizer.lr=0")
    pretrained = read_checkpoint(pretraining_run, "best")
    fine_tuned = read_checkpoint(tmp_path, "best")
    key = "network.head.weight"
    assert torch.equal(pretrained["state_dict"][key], fine_tuned["state_dict"][key])
    assert all(entry in fine_tuned["forgeloc"]["seen"] for entry in pretrained["forgeloc"]["seen"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model=aismsnet"], "aismsnet compares each image with its original"),
        (["model.fusion=null"], "fusion"),
        (["model.width=6"], "width"),
        (["trainer.accelerator=tpu"], "'tpu'"),
        (["trainer.devices=3"], r"fit\.batch_size must be a multiple of .* 3, got 2"),
        (["loss=contrastive"], "loss must be .*, got Contrastive"),
        (["model=aismsnet", "loss=me_dice"], "loss must be .*Contrastive.*, got Objective"),
        (["input.size=null"], r"set input\.size or fit\.crop"),
        (["data.weight=-1"], r"weights must be non-negative.*-1"),
        (["+trainer.max_epochs=3"], r"trainer\.max_epochs is not supported; use fit\.epochs"),
        (["+trainer.limit_train_batches=1"], r"use fit\.steps_per_epoch"),
        (["+trainer.overfit_batches=1"], r"trainer\.overfit_batches is not supported"),
        (["+trainer.accumulate_grad_batches=0"], "a positive integer, got 0"),
        (["+trainer.callbacks=[early]"], r"trainer\.callbacks must be Lightning callbacks"),
        (["+trainer.sync_batchnorm=true", "trainer.devices=2"], "only CUDA"),
        (["optimizer.lr=-1"], "optimizer: Invalid learning rate: -1"),
        # SOAP accepts and ignores unknown keywords.
        (
            ["optimizer._target_=pytorch_optimizer.SOAP", "+optimizer.weight_decy=0"],
            "SOAP has no option weight_decy",
        ),
        # albumentations only warns about unknown arguments.
        (
            ["+augment.noise={_target_:albumentations.GaussNoise,var_limit:5}"],
            r"augment\.noise: .*var_limit",
        ),
        (["+augment.blocks.paper=true"], r"augment\.blocks must have a _target_"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_train_rejects_invalid_option(overrides, message, small_data_overrides, tmp_path):
    with pytest.raises(ForgelocError, match=message):
        run_training(tmp_path, *small_data_overrides, *overrides)


def test_build_transforms_rejects_whole_image_transforms_with_reference():
    config = compose_config("train", "model=aismsnet_dense", "augment=wild")
    with pytest.raises(ForgelocError, match="require reference=null, got register"):
        build_transforms(config)


@pytest.mark.slow
@pytest.mark.parametrize("dataset_name", ["casia1", "casia2"])
def test_smoke_run_scores_real_casia(require_dataset, dataset_name, tmp_path):
    data_overrides = f"data={dataset_name}", f"data.root={require_dataset(dataset_name)}"
    (metrics,) = run_training(tmp_path, "model=amseanet", "budget=smoke", *data_overrides)
    scores = [float(row["f1"]) for row in read_csv_rows(tmp_path / "per_image.csv") if row["f1"]]
    assert metrics["n_forged"] == len(scores) > 0
    assert metrics["n_overlap"] == 0
    assert metrics["f1"] == pytest.approx(fmean(scores))


@pytest.mark.slow
@pytest.mark.parametrize("model_name", ["aismsnet", "aismsnet_dense"])
def test_reference_model_refuses_no_real_coverage_image(require_dataset, model_name, tmp_path):
    data_overrides = "data=coverage", f"data.root={require_dataset('coverage')}"
    (metrics,) = run_training(tmp_path, f"model={model_name}", "budget=smoke", *data_overrides)
    assert (metrics["needs_reference"], metrics["n_refused"]) == (True, 0)
