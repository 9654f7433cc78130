"""Runs of an earlier release are simulated by editing the config that the current one stores."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hydra import initialize_config_module
from omegaconf import OmegaConf

from forgeloc.errors import FileError
from forgeloc.files import read_json, write_file, write_json
from forgeloc.runs.directory import RunDirectory
from forgeloc.runs.resume import initialize_run
from helpers import SUBPROCESS_TIMEOUT_SECONDS, compose_config, read_directory_contents

STORED = Path(__file__).parents[1] / "stored"


def start_run(path, *overrides, checkpoint_sha256=None):
    """Return a run that has a stored config and a checkpoint."""
    run = RunDirectory(path)
    initialize_run(run, compose_config("train", *overrides), checkpoint_sha256)
    write_file(run.last_checkpoint_path, b"weights")
    return run


def edit_stored_config(run, changed_values=None, removed_keys=()):
    config = OmegaConf.load(run.config_path)
    for key, value in (changed_values or {}).items():
        OmegaConf.update(config, key, value)
    for key in removed_keys:
        section, _, name = key.rpartition(".")
        del OmegaConf.select(config, section)[name]
    OmegaConf.save(config, run.config_path)


def start_earlier_release_run(path, *overrides, changed_values=None, removed_keys=()):
    """Return a run without the digest of the defaults, as release 0.4 writes it."""
    run = start_run(path, *overrides)
    versions = read_json(run.versions_path)
    del versions["defaults_sha256"]
    write_json(run.versions_path, versions)
    edit_stored_config(run, changed_values, removed_keys)
    return run


def resume_run(run, *overrides, checkpoint_sha256=None):
    """Call `initialize_run`, and assert that it changes no file, whether or not it raises."""
    original_contents = read_directory_contents(run.path)
    try:
        return initialize_run(run, compose_config("train", *overrides), checkpoint_sha256)
    finally:
        assert read_directory_contents(run.path) == original_contents


def test_resume_accepts_other_worker_count(tmp_path):
    assert resume_run(start_run(tmp_path, "workers=0"), "workers=1").workers == 1


def test_resume_rejects_changed_override(tmp_path):
    with pytest.raises(FileError, match="seed: 0 stored, 1 requested"):
        resume_run(start_run(tmp_path), "seed=1")


def test_resume_rejects_omitted_override_with_same_defaults(tmp_path):
    with pytest.raises(FileError, match="seed: 1 stored, 0 requested"):
        resume_run(start_run(tmp_path, "seed=1"))


def test_resume_rejects_added_zero_argument(tmp_path):
    with pytest.raises(FileError, match="weight_decay: None stored, 0 requested"):
        resume_run(
            start_run(tmp_path, "model=vit_lora"), "model=vit_lora", "+optimizer.weight_decay=0"
        )


@pytest.mark.parametrize(
    "override", ["model=scout", "data=casia1", "data.root=other", "budget=cpu"]
)
def test_resume_rejects_omitted_job_selection_with_changed_defaults(override, tmp_path):
    with pytest.raises(FileError, match="another config"):
        resume_run(start_earlier_release_run(tmp_path, override))


def test_resume_rejects_other_checkpoint_digest(tmp_path):
    run = start_earlier_release_run(tmp_path, changed_values={"checkpoint_sha256": "a"})
    with pytest.raises(FileError, match="checkpoint_sha256: a stored, b requested"):
        resume_run(run, checkpoint_sha256="b")


def test_resume_takes_default_of_added_key(tmp_path):
    run = start_earlier_release_run(tmp_path, removed_keys=["fit.crop_step", "localizer"])
    config = resume_run(run)
    assert (config.fit.crop_step, config.localizer) == (1, "network")


def test_resume_omits_added_augmentation(tmp_path):
    run = start_earlier_release_run(tmp_path, "model=scout", removed_keys=["augment.shrink"])
    assert list(resume_run(run, "model=scout").augment) == list(run.read_config()["augment"])


def test_resume_drops_removed_key(tmp_path):
    run = start_earlier_release_run(tmp_path, changed_values={"fit.obsolete": 1})
    assert "obsolete" not in resume_run(run).to_dict()["fit"]


def test_resume_keeps_stored_value_of_changed_default(tmp_path, caplog):
    run = start_earlier_release_run(tmp_path, "model=scout", changed_values={"fit.epochs": 7})
    config = resume_run(run, "model=scout", "workers=1")
    assert (config.fit.epochs, config.workers) == (7, 1)
    assert "fit.epochs: 7 stored, 30 requested" in caplog.text


def test_resume_keeps_stored_value_after_defaults_digest_changes(tmp_path, monkeypatch):
    run = start_run(tmp_path)
    edit_stored_config(run, {"fit.epochs": 7})
    monkeypatch.setattr("forgeloc.runs.resume.compute_defaults_sha256", lambda: "later release")
    assert resume_run(run).fit.epochs == 7


@pytest.mark.slow
def test_resume_keeps_stored_value_of_changed_default_in_selected_option(tmp_path):
    changed_values = {"augment.shrink.p": 0.9}
    run = start_earlier_release_run(tmp_path, "augment=wild", changed_values=changed_values)
    assert resume_run(run, "augment=wild").augment["shrink"]["p"] == 0.9


@pytest.mark.parametrize(
    ("stored_overrides", "override", "key"),
    [
        ([], "seed=1", "seed"),
        ([], "fit.crop_step=2", r"fit\.crop_step"),
        ([], "+model.dropout=0.1", r"model\.dropout"),
        ([], "~optimizer.lr", r"optimizer\.lr"),
        (["model=scout"], "model=vit_lora", r"model\.name"),
        (["budget=cpu"], "budget=smoke", r"budget\.name"),
        (["data=casia2"], "data=casia1", r"data\.layout"),
        ([], "+data@tests.other=coverage", r"tests\.other\.layout"),
        ([], "ablation=no_csdrf", r"model\.csdrf"),
        (["loss=balanced_bce"], "loss=plain_bce", r"loss\.terms\.bce\.balanced"),
        (["cost=true"], "seed=0", "cost"),
    ],
)
def test_resume_rejects_other_user_setting_with_changed_defaults(
    stored_overrides, override, key, tmp_path
):
    run = start_earlier_release_run(tmp_path, *stored_overrides, changed_values={"fit.epochs": 7})
    with pytest.raises(FileError, match=f"{key}: ") as error:
        resume_run(run, override)
    assert "fit.epochs" not in str(error.value)


def test_resume_rejects_other_option_inside_hydra_application(tmp_path):
    run = start_earlier_release_run(tmp_path, "loss=balanced_bce")
    config = compose_config("train", "loss=plain_bce")
    with (
        initialize_config_module("forgeloc.conf", version_base="1.3"),
        pytest.raises(FileError, match="balanced: True stored"),
    ):
        initialize_run(run, config)


def test_resume_skips_options_that_other_overrides_do_not_apply_to(tmp_path):
    overrides = ["logger=wandb", "logger.offline=true"]
    run = start_earlier_release_run(tmp_path, *overrides, changed_values={"fit.epochs": 7})
    assert resume_run(run, *overrides).fit.epochs == 7


def test_resume_keeps_stored_evaluation_config(tmp_path):
    run = RunDirectory(tmp_path)
    config = compose_config("evaluate", "checkpoint=noi", "data=casia1")
    run.write_config(config.to_dict() | {"authentic": False}, "earlier release")
    write_json(tmp_path / "metrics.json", {})
    assert initialize_run(run, config).authentic is False


def test_initialize_run_replaces_config_without_results(tmp_path):
    run = RunDirectory(tmp_path)
    for seed in (0, 1):
        initialize_run(run, compose_config("train", f"seed={seed}"))
    assert run.read_config()["seed"] == 1


def test_initialize_run_rejects_other_data_after_split(tmp_path):
    run = RunDirectory(tmp_path)
    initialize_run(run, compose_config("train"))
    run.split_path.touch()
    with pytest.raises(FileError, match=r"data\.split_seed"):
        resume_run(run, "data.split_seed=1")


def test_initialize_run_rejects_foreign_files(tmp_path):
    (tmp_path / "split.csv").write_text("user data")
    with pytest.raises(FileError, match=r"not a run directory but contains split\.csv"):
        resume_run(RunDirectory(tmp_path))


@pytest.mark.slow
def test_stored_sweep_resumes_after_added_key_and_changed_default(tmp_path):
    shutil.copytree(STORED / "data", tmp_path / "data")
    sweep_directory = shutil.copytree(STORED / "training_sweep_v1", tmp_path / "sweep")
    runs = [RunDirectory(sweep_directory / f"loss={loss}") for loss in ("dice", "plain_bce")]
    changed_values = {"data.root": str(tmp_path / "data"), "attack": {"jpeg": [50]}}
    for run in runs:
        edit_stored_config(run, changed_values, removed_keys=["fit.crop_step"])
    finished_run, unfinished_run = runs
    unfinished_run.finished_path.unlink()
    stored_paths = [finished_run.finished_path, *sweep_directory.glob("*/config.yaml")]
    stored_contents = [path.read_bytes() for path in stored_paths]

    overrides = ["model=aismsnet_dense", "data=manifest", "data.root=data", "budget=smoke"]
    overrides += ["trainer.accelerator=cpu", "trainer.precision=32-true", "loss=dice,plain_bce"]
    process = subprocess.run(
        [sys.executable, "-m", "forgeloc.train", "-m", *overrides, "hydra.sweep.dir=sweep"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=SUBPROCESS_TIMEOUT_SECONDS,
    )
    assert process.returncode == 0, process.stderr
    assert [path.read_bytes() for path in stored_paths] == stored_contents
    assert read_json(unfinished_run.finished_path)["metrics"][-1]["attack"]["level"] == 50
