import shutil
from pathlib import Path

import pytest
from filelock import FileLock

from forgeloc import Detector
from forgeloc.errors import ForgelocError
from forgeloc.evaluation.job import evaluate
from forgeloc.files import read_json
from forgeloc.training.job import train
from helpers import (
    compose_config,
    make_mask,
    read_csv_rows,
    read_directory_contents,
    save_image,
)


def run_evaluation(output_directory, *overrides):
    return evaluate(compose_config("evaluate", "device=cpu", *overrides), output_directory)


@pytest.fixture(scope="module")
def data_overrides(small_data_overrides):
    return small_data_overrides[:2]


@pytest.fixture(scope="module")
def data_root(data_overrides):
    return Path(data_overrides[1].partition("=")[2])


@pytest.fixture(scope="module")
def finished_run(small_data_overrides, tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("run")
    train(compose_config("train", *small_data_overrides), run_directory)
    return run_directory


@pytest.fixture
def standalone_checkpoint(finished_run, tmp_path):
    return shutil.copy(finished_run / "checkpoints/best.ckpt", tmp_path / "standalone.ckpt")


@pytest.fixture(scope="module")
def attacked_results(finished_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("attacked")
    overrides = [f"checkpoint={finished_run}", "attack=guided_noise", "save_attacked=true"]
    return directory, run_evaluation(directory, *overrides)


@pytest.fixture
def moved_data_overrides(finished_run, data_root, tmp_path):
    shutil.copytree(data_root, tmp_path / "data/nested")
    return [f"checkpoint={finished_run}", "data=folder", f"data.root={tmp_path / 'data'}"]


def list_split_images(run_directory, split):
    rows = read_csv_rows(run_directory / "split.csv")
    return [row["image"] for row in rows if row["split"] == split]


def test_evaluate_reproduces_run_metrics(finished_run, tmp_path):
    expected = read_json(finished_run / "metrics.json")
    assert run_evaluation(tmp_path, f"checkpoint={finished_run}") == [expected]


def test_evaluate_reproduces_run_metrics_from_standalone_checkpoint(
    finished_run, standalone_checkpoint, data_overrides, tmp_path
):
    overrides = [f"checkpoint={standalone_checkpoint}", *data_overrides]
    expected = read_json(finished_run / "metrics.json")
    assert run_evaluation(tmp_path / "output", *overrides) == [expected]


def test_train_with_checkpoint_reproduces_run_metrics(finished_run, small_data_overrides, tmp_path):
    config = compose_config("train", *small_data_overrides, f"checkpoint={finished_run}")
    assert train(config, tmp_path) == [read_json(finished_run / "metrics.json")]


def test_detector_reproduces_run_score(finished_run, standalone_checkpoint, data_root):
    row = read_csv_rows(finished_run / "per_image.csv")[0]
    prediction = Detector.load(standalone_checkpoint, "cpu").predict(data_root / row["image"])
    assert prediction.score == float(row["score"])


def test_evaluate_requires_data_for_standalone_checkpoint(standalone_checkpoint, tmp_path):
    with pytest.raises(ForgelocError, match="data is required"):
        run_evaluation(tmp_path / "output", f"checkpoint={standalone_checkpoint}")


def test_evaluate_rejects_training_run_directory(finished_run):
    original_contents = read_directory_contents(finished_run)
    with pytest.raises(ForgelocError, match="another config"):
        run_evaluation(finished_run, f"checkpoint={finished_run}")
    assert read_directory_contents(finished_run) == original_contents


def test_evaluate_rejects_other_weights_at_same_path(
    standalone_checkpoint, data_overrides, tmp_path
):
    overrides = [f"checkpoint={standalone_checkpoint}", *data_overrides]
    run_evaluation(tmp_path / "output", *overrides)
    standalone_checkpoint.write_bytes(b"other weights")
    with pytest.raises(ForgelocError, match="checkpoint_sha256"):
        run_evaluation(tmp_path / "output", *overrides)


def test_run_job_skips_finished_job(finished_run, small_data_overrides):
    metrics_path = finished_run / "metrics.json"
    modification_time = metrics_path.stat().st_mtime_ns
    (metrics,) = train(compose_config("train", *small_data_overrides), finished_run)
    assert (metrics["n_forged"], metrics_path.stat().st_mtime_ns) == (4, modification_time)


def test_run_job_rejects_locked_directory(finished_run, small_data_overrides):
    original_contents = read_directory_contents(finished_run)
    with FileLock(finished_run / ".lock"), pytest.raises(ForgelocError, match="another process"):
        train(compose_config("train", *small_data_overrides), finished_run)
    assert read_directory_contents(finished_run) == original_contents


def test_summary_lists_clean_result_first(attacked_results):
    directory, _ = attacked_results
    attacks = [row["attack"] for row in read_csv_rows(directory / "summary.csv")]
    assert attacks[:2] == ["clean", "resize"]


@pytest.mark.parametrize(
    ("index", "attack_name"), [(1, "resize_0.78"), (6, "noise_std_15"), (8, "jpeg_50")]
)
def test_saved_attacked_images_reproduce_scores(
    index, attack_name, attacked_results, finished_run, tmp_path
):
    directory, results = attacked_results
    overrides = ["data=manifest", f"data.root={directory / attack_name / 'attacked'}"]
    (metrics,) = run_evaluation(
        tmp_path, f"checkpoint={finished_run}", *overrides, "authentic=false"
    )
    assert metrics["n_authentic"] == 0
    assert metrics["mse"] == pytest.approx(results[index]["mse"], abs=1e-12)


def test_evaluate_requires_originals_for_reference_model(data_overrides, tmp_path):
    with pytest.raises(ForgelocError, match="original image"):
        run_evaluation(tmp_path, "checkpoint=pixel_diff", *data_overrides)


@pytest.mark.parametrize("part", ["val", "test"])
def test_evaluate_finds_recorded_split_in_moved_dataset(
    part, finished_run, moved_data_overrides, tmp_path
):
    run_evaluation(tmp_path / "output", *moved_data_overrides, f"part={part}")
    scored_images = [row["image"] for row in read_csv_rows(tmp_path / "output/per_image.csv")]
    assert scored_images == [f"nested/{name}" for name in list_split_images(finished_run, part)]


def test_evaluate_rejects_changed_masks_of_recorded_split(
    finished_run, moved_data_overrides, tmp_path
):
    for name in list_split_images(finished_run, "test"):
        if name.startswith("images"):
            mask_path = tmp_path / "data/nested" / name.replace("images", "masks")
            save_image(mask_path, make_mask()[::-1])
    with pytest.raises(ForgelocError, match="4 of the run's test images or their masks"):
        run_evaluation(tmp_path / "output", *moved_data_overrides)
