"""Hydra's command line: exit codes, failed rows, launchers and W&B."""

import json
import shutil

import pytest
from wandb.proto.wandb_internal_pb2 import Record

from helpers import read_csv_rows
from hydra_process import run_forked_train, run_train_command

pytestmark = pytest.mark.slow

WANDB_FILE_HEADER_BYTES = 7
WANDB_CHUNK_HEADER_BYTES = 7
WANDB_BLOCK_BYTES = 32768
WANDB_FULL_CHUNK = 1
WANDB_LAST_CHUNK = 4


@pytest.fixture(scope="module")
def sweep_arguments(small_data_overrides):
    return ["-m", *small_data_overrides, "hydra.sweep.dir=sweep"]


@pytest.fixture(scope="module")
def width_sweep_arguments(sweep_arguments):
    """A sweep of three rows, of which model.width=5 is invalid."""
    return [*sweep_arguments, "model.width=4,5,8"]


@pytest.fixture(scope="module")
def failed_sweep(width_sweep_arguments, tmp_path_factory):
    """The working directory and the output of that sweep."""
    directory = tmp_path_factory.mktemp("failed_sweep")
    return directory, run_forked_train(directory, *width_sweep_arguments, expected_exit_code=2)


def test_sweep_reports_failed_row(failed_sweep):
    directory, output = failed_sweep
    assert "1 of 3 rows failed: model.width=5" in output
    assert "width" in (directory / "sweep/model.width=5/error.txt").read_text()


def test_sweep_tabulates_other_rows_after_failure(failed_sweep):
    directory, _ = failed_sweep
    assert len(read_csv_rows(directory / "sweep/table.csv")) == 2
    assert (directory / "sweep/examples_folder.pdf").exists()


def test_sweep_resumes_only_unfinished_rows(failed_sweep, width_sweep_arguments, tmp_path):
    shutil.copytree(failed_sweep[0] / "sweep", tmp_path / "sweep")
    (tmp_path / "sweep/model.width=8/finished.json").unlink()
    output = run_forked_train(tmp_path, *width_sweep_arguments, expected_exit_code=2)
    assert (output.count("already finished"), output.count("Resuming after")) == (1, 1)


def test_sweep_rejects_changed_overrides(failed_sweep, width_sweep_arguments):
    arguments = [*width_sweep_arguments, "fit.epochs=3"]
    output = run_forked_train(failed_sweep[0], *arguments, expected_exit_code=2)
    assert "another sweep" in output
    assert "fit.epochs=3" in output


def test_sweep_rejects_training_key_with_checkpoint(sweep_arguments, tmp_path):
    arguments = [*sweep_arguments, "checkpoint=scout", "seed=0,1"]
    output = run_forked_train(tmp_path, *arguments, expected_exit_code=2)
    assert "cannot sweep over seed" in output


def test_single_run_reports_invalid_value_without_traceback(tmp_path):
    output = run_forked_train(tmp_path, "fit.authentic=flase", expected_exit_code=2)
    _resume_command, *lines = output.splitlines()
    assert lines == ["error: fit.authentic must be true or false, got 'flase'"]


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_launcher_runs_every_row(launcher, sweep_arguments, tmp_path):
    run_train_command(tmp_path, *sweep_arguments, "seed=0,1", f"hydra/launcher={launcher}")
    (row,) = read_csv_rows(tmp_path / "sweep/table.csv")
    assert row["seeds"] == "2"


def read_wandb_records(path):
    """Parse a W&B run file: a header, then fixed-size blocks of chunks that make up records."""
    data = path.read_bytes()
    offset = WANDB_FILE_HEADER_BYTES
    payload = b""
    while offset + WANDB_CHUNK_HEADER_BYTES <= len(data):
        remaining_block_bytes = -offset % WANDB_BLOCK_BYTES
        if 0 < remaining_block_bytes < WANDB_CHUNK_HEADER_BYTES:
            offset += remaining_block_bytes
            continue
        chunk_size = int.from_bytes(data[offset + 4 : offset + 6], "little")
        chunk_type = data[offset + 6]
        offset += WANDB_CHUNK_HEADER_BYTES
        payload += data[offset : offset + chunk_size]
        offset += chunk_size
        if chunk_type in (WANDB_FULL_CHUNK, WANDB_LAST_CHUNK):
            yield Record.FromString(payload)
            payload = b""


@pytest.fixture(scope="module")
def wandb_sweep_directory(sweep_arguments, tmp_path_factory):
    directory = tmp_path_factory.mktemp("wandb")
    overrides = ["loss=bce,focal", "attack=blur", "logger=wandb", "logger.offline=true"]
    run_train_command(directory, *sweep_arguments, *overrides)
    return directory / "sweep"


@pytest.fixture(scope="module", params=["bce", "focal"])
def wandb_run_file(request, wandb_sweep_directory):
    (path,) = wandb_sweep_directory.glob(f"loss={request.param}/wandb/offline-run-*/*.wandb")
    return path


def read_wandb_run(path):
    return next(record.run for record in read_wandb_records(path) if record.HasField("run"))


def read_wandb_history(path):
    return {
        ".".join(item.nested_key) or item.key: item.value_json
        for record in read_wandb_records(path)
        for item in record.history.item
    }


def test_wandb_run_is_named_by_row(wandb_run_file):
    run = read_wandb_run(wandb_run_file)
    assert (run.display_name, run.run_group) == (wandb_run_file.parents[2].name, "sweep")


def test_wandb_receives_row_config(wandb_run_file):
    items = read_wandb_run(wandb_run_file).config.update
    config = {item.key: json.loads(item.value_json) for item in items}
    assert ("edge" in config["loss"]["terms"]) == (wandb_run_file.parents[2].name == "loss=focal")


def test_wandb_receives_training_metrics(wandb_run_file):
    assert {"train/bce", "train/gaussian", "val/f1"} <= read_wandb_history(wandb_run_file).keys()


def test_wandb_receives_test_results(wandb_run_file):
    history = read_wandb_history(wandb_run_file)
    metrics = json.loads((wandb_run_file.parents[2] / "clean/metrics.json").read_text())
    image_count = metrics["n_forged"] + metrics["n_authentic"]
    assert float(history["test/clean/f1"]) == metrics["f1"]
    assert history["test/robustness.nrows"] == "3"
    assert int(history["test/clean/per_image.nrows"]) == image_count


def test_wandb_receives_mask_overlays(wandb_run_file):
    assert list(wandb_run_file.parent.glob("files/media/images/mask/**/*.png"))
