"""Interrupted and extended runs reach the weights of an uninterrupted run."""

import signal

import pytest
import torch

from forgeloc.errors import FileError
from forgeloc.files import read_json
from forgeloc.training import callbacks, job
from forgeloc.training.lightning_modules import TrainingModule
from helpers import compose_config, read_directory_contents, write_folder_dataset

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def run_training(tmp_path_factory):
    """Return a function that trains 2 epochs of 3 steps, of 2 batches each, by default."""
    root = write_folder_dataset(tmp_path_factory.mktemp("data"), range(8))
    common_overrides = [
        "data=folder",
        f"data.root={root}",
        "data.counts=[6,1,1]",
        "budget=smoke",
        "model=scout",
        "model.width=4",
        "trainer.accelerator=cpu",
        "trainer.precision=fp32",
        "schedule.shape=constant",
        "schedule.warmup=0",
        "fit.epochs=2",
        "fit.steps_per_epoch=3",
        "+trainer.accumulate_grad_batches=2",
    ]

    def run_training(directory, *overrides):
        job.train(compose_config("train", *common_overrides, *overrides), directory)
        return read_last_checkpoint(directory)

    return run_training


def read_last_checkpoint(directory):
    return torch.load(directory / "checkpoints/last.ckpt", weights_only=True)


@pytest.fixture(scope="module")
def uninterrupted(run_training, tmp_path_factory):
    return run_training(tmp_path_factory.mktemp("uninterrupted"))


def assert_same_training(actual, expected):
    assert (actual["global_step"], actual["epoch"]) == (expected["global_step"], expected["epoch"])
    torch.testing.assert_close(actual["state_dict"], expected["state_dict"], rtol=0, atol=0)


def raise_memory_error(*_):
    raise MemoryError


@pytest.mark.parametrize("saved_step", [1, 5])
def test_run_resumes_from_periodic_save(
    saved_step, run_training, uninterrupted, tmp_path, monkeypatch
):
    def fail_after_saved_step(module, *_):
        if module.global_step == saved_step:
            raise MemoryError

    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(callbacks, "MIN_SAVE_INTERVAL_SECONDS", 0)
        patch.setattr(callbacks, "SAVE_CHECK_INTERVAL_STEPS", 1)
        patch.setattr(callbacks, "_MAX_SAVE_TIME_FRACTION", float("inf"))
        patch.setattr(TrainingModule, "on_train_batch_start", fail_after_saved_step)
        run_training(tmp_path)
    assert read_last_checkpoint(tmp_path)["global_step"] == saved_step
    assert_same_training(run_training(tmp_path), uninterrupted)


def test_run_saves_current_step_on_sigterm(run_training, uninterrupted, tmp_path, monkeypatch):
    def terminate_in_second_step(module, _batch, batch_index):
        if batch_index == 3:
            signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(TrainingModule, "on_train_batch_start", terminate_in_second_step)
        run_training(tmp_path)
    assert read_last_checkpoint(tmp_path)["global_step"] == 2
    assert_same_training(run_training(tmp_path), uninterrupted)


@pytest.mark.parametrize("limit", ["fit.epochs=1", "+trainer.max_steps=2", "fit.minutes=1e-9"])
def test_extended_run_equals_uninterrupted_run(limit, run_training, uninterrupted, tmp_path):
    steps_before = run_training(tmp_path, limit)["global_step"]
    metrics_before = (tmp_path / "metrics.json").read_bytes()
    with pytest.raises(FileError, match="pass extend=true"):
        run_training(tmp_path)

    assert_same_training(run_training(tmp_path, "extend=true"), uninterrupted)
    assert read_json(tmp_path / "finished.json")["steps"] == 6
    assert read_json(tmp_path / "history/1/finished.json")["steps"] == steps_before < 6
    assert (tmp_path / "history/1/metrics.json").read_bytes() == metrics_before
    run_training(tmp_path, "extend=true")
    assert not (tmp_path / "history/2").exists()


def test_extend_rejects_other_changes(run_training, tmp_path):
    run_training(tmp_path, "fit.steps_per_epoch=1")
    contents = read_directory_contents(tmp_path)
    for overrides in (["fit.epochs=1"], ["fit.epochs=3", "seed=1"]):
        with pytest.raises(FileError, match="another config"):
            run_training(tmp_path, "fit.steps_per_epoch=1", "extend=true", *overrides)
    assert read_directory_contents(tmp_path) == contents


def test_early_stopped_run_does_not_train_after_failed_test(run_training, tmp_path, monkeypatch):
    callback = "_target_:lightning.pytorch.callbacks.EarlyStopping,monitor:val/f1,mode:max"
    overrides = "fit.epochs=5", f"+trainer.callbacks=[{{{callback},stopping_threshold:-1}}]"
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(job, "_log_calibration", raise_memory_error)
        run_training(tmp_path, *overrides)
    assert run_training(tmp_path, *overrides)["global_step"] == 3
