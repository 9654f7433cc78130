import shutil
import subprocess

import pytest

from forgeloc.errors import FileError
from forgeloc.evaluation.job import evaluate
from forgeloc.files import read_json, write_file, write_json
from forgeloc.runs.directory import RunDirectory
from forgeloc.runs.inputs import record_inputs
from forgeloc.runs.resume import initialize_run
from forgeloc.runs.source_code import compute_module_digests, read_git_commit
from helpers import (
    SUBPROCESS_TIMEOUT_SECONDS,
    compose_config,
    make_image,
    make_mask,
    save_image,
    write_folder_dataset,
)


@pytest.fixture
def user_package(tmp_path, monkeypatch):
    package = tmp_path / "code/lab"
    write_file(package / "__init__.py", b"")
    write_file(package / "network.py", b"import os, numpy, forgeloc\nfrom .blocks import WIDTH\n")
    write_file(package / "blocks.py", b"WIDTH = 8\n")
    write_file(package / "unused.py", b"")
    monkeypatch.syspath_prepend(package.parent)
    return package


@pytest.fixture
def finished_job(tmp_path, user_package):
    """The directory and config of a finished run with its own network and three datasets."""
    save_image(tmp_path / "pool/0.png", make_image(50))
    config = compose_config(
        "train",
        "model._target_=lab.network.Net",
        "data=folder",
        f"data.root={write_folder_dataset(tmp_path / 'main', range(2))}",
        "+data@tests.other=folder",
        f"tests.other.root={write_folder_dataset(tmp_path / 'other', [5])}",
        "+data@mix.pool=synthetic",
        f"mix.pool.root={tmp_path / 'pool'}",
    )
    run = RunDirectory(tmp_path / "run")
    initialize_run(run, config)
    with record_inputs(config, run):
        write_json(run.finished_path, {"metrics": []})
    return run, config


def test_module_digests_follow_only_user_imports(user_package):
    assert list(compute_module_digests(["lab.network"])) == ["lab", "lab.blocks", "lab.network"]


def test_finished_run_accepts_new_comment(finished_job, user_package):
    (user_package / "blocks.py").write_text("# The width.\nWIDTH   = 8\n")
    assert initialize_run(*finished_job) is finished_job[1]


def test_finished_run_rejects_changed_imported_module(finished_job, user_package):
    (user_package / "blocks.py").write_text("WIDTH = 16\n")
    with pytest.raises(FileError, match=r"stale, as the module lab\.blocks changed"):
        initialize_run(*finished_job)


@pytest.mark.parametrize(
    ("path", "pixels", "key"),
    [
        ("main/masks/0.png", make_mask()[::-1], "data"),
        ("other/authentic/9.png", make_image(9), "tests.other"),
        ("pool/0.png", make_image(51), "mix.pool"),
    ],
    ids=["edited_mask", "added_image", "replaced_source"],
)
def test_finished_run_rejects_changed_dataset(path, pixels, key, finished_job, tmp_path):
    save_image(tmp_path / path, pixels)
    with pytest.raises(FileError, match=f"stale, as the dataset `{key}` changed"):
        initialize_run(*finished_job)


def test_finished_run_warns_of_deleted_dataset(finished_job, tmp_path, caplog):
    shutil.rmtree(tmp_path / "other")
    initialize_run(*finished_job)
    assert "not checked for changes: tests.other" in caplog.text


def test_evaluate_replays_only_while_data_is_unchanged(tmp_path):
    root = write_folder_dataset(tmp_path / "data", range(2))
    config = compose_config("evaluate", "checkpoint=cfa", "data=folder", f"data.root={root}")
    assert evaluate(config, tmp_path / "run") == evaluate(config, tmp_path / "run")
    write_folder_dataset(root, [2])
    with pytest.raises(FileError, match="stale"):
        evaluate(config, tmp_path / "run")


def run_git(*arguments):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org", *arguments]
    return subprocess.check_output(command, text=True, timeout=SUBPROCESS_TIMEOUT_SECONDS).strip()


@pytest.mark.skipif(not shutil.which("git"), reason="requires git")
def test_run_records_git_commit_of_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path.parent))
    assert read_git_commit() is None
    write_file(tmp_path / "network.py", b"")
    run_git("init")
    run_git("add", "network.py")
    run_git("commit", "-m", "Add a network")
    assert read_git_commit() == run_git("rev-parse", "HEAD")
    write_file(tmp_path / "network.py", b"WIDTH = 8")
    run = RunDirectory(tmp_path / "run")
    run.write_config({}, "")
    assert read_json(run.versions_path)["git_commit"] == f"{run_git('rev-parse', 'HEAD')}-dirty"


@pytest.fixture
def evaluation_job(finished_job, tmp_path):
    """The config and new directory of an evaluation of the checkpoint of `finished_job`."""
    training_run, _ = finished_job
    write_file(training_run.best_checkpoint_path, b"weights")
    config = compose_config("evaluate", f"checkpoint={training_run.path}")
    return config, RunDirectory(tmp_path / "evaluation")


def test_evaluate_rejects_changed_network(evaluation_job, user_package):
    config, output = evaluation_job
    (user_package / "blocks.py").write_text("WIDTH = 16\n")
    with pytest.raises(FileError, match=r"lab\.blocks changed after training.*run/inputs\.json"):
        evaluate(config, output.path)


def test_evaluation_accepts_change_deleted_from_record(evaluation_job, finished_job, user_package):
    (user_package / "blocks.py").write_text("WIDTH = 4 + 4\n")
    record = read_json(finished_job[0].inputs_path)
    del record["code"]["lab.blocks"]
    write_json(finished_job[0].inputs_path, record)
    with record_inputs(*evaluation_job):
        assert evaluation_job[1].inputs_path.exists()
