"""The command line of `python -m forgeloc.train`."""

import shlex

import pytest
import torch

from helpers import write_folder_dataset
from hydra_process import run_forked_train

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def first_run(small_data_overrides, tmp_path_factory):
    """The working directory and the output of a run in the default output directory."""
    directory = tmp_path_factory.mktemp("first")
    return directory, run_forked_train(directory, *small_data_overrides, "model=scout", "seed=3")


def test_printed_command_resumes_run(first_run):
    directory, output = first_run
    command = output.partition("To resume if interrupted: ")[2].splitlines()[0]
    assert command.startswith("python -m forgeloc.train ")
    assert "already finished" in run_forked_train(directory, *shlex.split(command)[3:])


def test_repeat_config_reproduces_weights(first_run):
    directory, _ = first_run
    (run_directory,) = (directory / "outputs").iterdir()
    flags = "--config-dir", str(run_directory), "--config-name", "repeat"
    run_forked_train(directory, *flags, "hydra.run.dir=model=scout,seed=3")
    expected, actual = (
        torch.load(path / "checkpoints/last.ckpt", weights_only=True)["state_dict"]
        for path in (run_directory, directory / "model=scout,seed=3")
    )
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_sweep_prints_no_table_of_stale_rows(tmp_path):
    root = write_folder_dataset(tmp_path / "data", range(10))
    arguments = ["-m", "model=cfa", "data=folder", f"data.root={root}", "hydra.sweep.dir=sweep"]
    assert "# Results" in run_forked_train(tmp_path, *arguments)
    write_folder_dataset(root, [10])
    output = run_forked_train(tmp_path, *arguments, expected_exit_code=2)
    assert "results are stale" in output
    assert "# Results" not in output


@pytest.mark.parametrize("arguments", [["hydra.run.dir=file/a"], ["-m", "hydra.sweep.dir=file/a"]])
def test_train_reports_unwritable_output_directory(arguments, tmp_path):
    (tmp_path / "file").touch()
    output = run_forked_train(tmp_path, *arguments, expected_exit_code=2)
    assert output.startswith("error: file/a: cannot write to the output directory")
