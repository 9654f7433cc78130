import shutil
import threading
from pathlib import Path

import numpy as np
import pytest

from forgeloc.cli import main
from forgeloc.data.sample import Sample
from forgeloc.errors import FileError
from forgeloc.evaluate import run_evaluation
from forgeloc.evaluation import evaluator
from forgeloc.evaluation.inputs import LoadedSample
from forgeloc.evaluation.job import evaluate
from forgeloc.evaluation.results import count_map_pixels
from forgeloc.evaluation.visualization import WorstCases
from forgeloc.files import read_json, write_file
from forgeloc.imaging.io import read_image
from forgeloc.inference.detector import Detector
from forgeloc.metrics.aggregation import ImageResult
from forgeloc.metrics.pixel import PixelCounts
from forgeloc.runs.directory import RunDirectory
from forgeloc.runs.sweep import record_sweep
from forgeloc.training.job import train
from helpers import (
    compose_config,
    make_image,
    make_mask,
    read_csv_rows,
    read_directory_contents,
    save_image,
    write_folder_dataset,
)

TIMEOUT_SECONDS = 20


@pytest.fixture(scope="module")
def data_root(tmp_path_factory):
    return write_folder_dataset(tmp_path_factory.mktemp("data"), range(3), range(3, 5))


@pytest.fixture(scope="module")
def evaluation(data_root, tmp_path_factory):
    directory = tmp_path_factory.mktemp("evaluation")
    overrides = ["checkpoint=noi", "data=folder", f"data.root={data_root}", "+attack.jpeg=[70,50]"]
    overrides += ["save_maps=true", "save_attacked=true", "evaluation_size=32"]
    evaluate(compose_config("evaluate", *overrides), directory)
    return directory


@pytest.mark.parametrize("dtype", [np.uint8, float])
@pytest.mark.parametrize("scale", [1, 8])
def test_count_map_pixels_is_independent_of_image_size(scale, dtype):
    ground_truth = make_mask(64 * scale, 64 * scale)
    forgery_map = np.roll(ground_truth, 8 * scale, axis=1).astype(dtype)
    counts = count_map_pixels(forgery_map * (1 if dtype is float else 255), ground_truth, 32)
    assert (counts.tp, counts.fp, counts.fn, counts.pixel_count) == (48, 48, 48, 32 * 32)


def test_evaluate_scores_at_evaluation_size(evaluation):
    rows = [row for row in read_csv_rows(evaluation / "clean/per_image.csv") if row["tp"]]
    assert {sum(int(row[key]) for key in ("tp", "fp", "fn", "tn")) for row in rows} == {32 * 32}
    assert read_json(evaluation / "clean/metrics.json")["evaluation_size"] == 32


def test_score_reproduces_evaluation_from_saved_maps(evaluation, data_root, tmp_path):
    arguments = ["--maps", f"{evaluation}/jpeg_50/maps", "--masks", str(data_root)]
    arguments += ["--layout", "folder", "--evaluation-size", "32", "--out", str(tmp_path)]
    assert main(["score", *arguments]) == 0
    expected, actual = (
        read_json(path / "metrics.json") for path in (evaluation / "jpeg_50", tmp_path)
    )
    for key in ("f1", "auc", "mse", "n_authentic"):
        assert actual[key] == pytest.approx(expected[key])


def test_score_inherits_condition_of_attacked_images(evaluation, tmp_path):
    attacked_directory = evaluation / "jpeg_50/attacked"
    for path in (attacked_directory / "images").iterdir():
        save_image(tmp_path / f"maps/{path.stem}.png", make_mask())
    arguments = ["--maps", f"{tmp_path}/maps", "--masks", str(attacked_directory)]
    assert main(["score", *arguments, "--layout", "manifest", "--out", f"{tmp_path}/out"]) == 0
    expected = read_json(evaluation / "jpeg_50/metrics.json")
    actual = read_json(tmp_path / "out/metrics.json")
    for key in ("test_set", "attack", "evaluation_size"):
        assert actual[key] == expected[key]


def test_evaluate_writes_worst_sheet(evaluation):
    sheet, worst_sheet = (
        read_image(evaluation / "clean" / name) for name in ("sheet.png", "worst.png")
    )
    assert sheet.shape == worst_sheet.shape


def test_worst_cases_retain_lowest_f1_and_highest_authentic_scores():
    worst_cases = WorstCases()
    for value in np.random.default_rng(0).permutation(30):
        counts = PixelCounts(value, 5, 5, 5, None, 0, None)
        worst_cases.add_strip(ImageResult(True, "forged", 0.5, counts), value)
        worst_cases.add_strip(ImageResult(False, "forged", value / 30, None), -value)
    assert worst_cases.list_strips() == [*range(10), -29, -28]


def test_evaluator_loads_concurrently_and_retains_order(tmp_path, monkeypatch):
    paths = [save_image(tmp_path / f"images/{index}.png", make_image(index)) for index in range(2)]
    samples = [Sample(path, "authentic", name=str(path)) for path in paths]
    is_second_loaded, load_sample = threading.Event(), LoadedSample.load

    def load_in_reverse_order(sample, **options):
        assert sample is samples[1] or is_second_loaded.wait(TIMEOUT_SECONDS)
        inputs = load_sample(sample, **options)
        is_second_loaded.set()
        return inputs

    monkeypatch.setattr(LoadedSample, "load", load_in_reverse_order)
    monkeypatch.setattr(evaluator.cv2, "getNumThreads", lambda: 2)
    output = RunDirectory(tmp_path / "output")
    evaluator.evaluate_test_sets(Detector.load("noi"), {"set": samples}, output, save_maps=True)
    rows = read_csv_rows(output.path / "per_image.csv")
    assert [row["image"] for row in rows] == list(map(str, paths))
    # The names are absolute paths, whose maps must still be inside the output directory.
    assert len(list((output.path / "maps").rglob("*.png"))) == 2


@pytest.fixture(scope="module")
def training_sweep(small_data_overrides, tmp_path_factory):
    """A sweep of a network and a baseline with two finished seeds and one that never started."""
    directory = tmp_path_factory.mktemp("sweep")
    overrides = {"model": ["model=amseanet", "model=noi"], "seed": ["seed=0", "seed=1", "seed=2"]}
    for name, row in record_sweep(directory, overrides).list_rows().items():
        if "seed=2" not in row:
            config = compose_config("train", *small_data_overrides, *row, "evaluation_size=32")
            train(config, directory / name)
    return directory


def run_sweep_evaluation(sweep_directory, output_directory, level=70):
    overrides = [f"checkpoint={sweep_directory}", "device=cpu", f"+attack.jpeg=[{level},50]"]
    run_evaluation(compose_config("evaluate", *overrides), output_directory)


@pytest.fixture(scope="module")
def sweep_evaluation(training_sweep, tmp_path_factory):
    directory = tmp_path_factory.mktemp("sweep_evaluation")
    run_sweep_evaluation(training_sweep, directory)
    return directory


@pytest.mark.slow
def test_evaluate_sweep_groups_seeds_and_reproduces_scores(training_sweep, sweep_evaluation):
    rows = read_csv_rows(sweep_evaluation / "table.csv")
    assert [(row["row"], row["seeds"]) for row in rows] == [("amseanet", "2"), ("noi", "2")] * 3
    assert "Missing: model=noi,seed=2" in (sweep_evaluation / "table.md").read_text()
    for path in training_sweep.glob("*/per_image.csv"):
        evaluated_path = sweep_evaluation / path.parent.name / "clean/per_image.csv"
        assert evaluated_path.read_text() == path.read_text()


@pytest.mark.slow
def test_evaluate_sweep_refuses_directory_with_other_results(training_sweep, sweep_evaluation):
    for directory in (training_sweep, sweep_evaluation):
        expected_contents = read_directory_contents(directory)
        with pytest.raises(FileError, match="choose another"):
            run_sweep_evaluation(training_sweep, directory, level=90)
        assert read_directory_contents(directory) == expected_contents


@pytest.mark.parametrize(
    ("mask_path", "options"), [("attacked", ["--layout", "manifest"]), ("attacked/masks", [])]
)
def test_table_pairs_scores_of_attacked_images(evaluation, tmp_path, mask_path, options):
    result = evaluation / "jpeg_50"
    for row in read_csv_rows(result / "attacked/manifest.csv"):
        map_path = tmp_path / "copies" / f"{Path(row['image']).stem}.png"
        write_file(map_path, (result / "maps" / f"{row['source_name']}.png").read_bytes())
    arguments = ["--maps", f"{tmp_path}/copies", "--masks", str(result / mask_path), *options]
    assert main(["score", *arguments, "--out", f"{tmp_path}/rival"]) == 0
    directories = [f"{tmp_path}/rival", str(result)]
    assert main(["table", *directories, "--out", str(tmp_path), "--no-figures"]) == 0
    _, row = read_csv_rows(tmp_path / "table.csv")
    assert float(row["f1_difference_low"]) == float(row["f1_difference_high"]) == 0
    assert "paired, against rival," in (tmp_path / "table.md").read_text()


def test_score_accepts_saved_maps_with_low_values(evaluation, data_root, tmp_path):
    result = shutil.copytree(evaluation / "clean", tmp_path / "result")
    for path in (result / "maps").rglob("*.png"):
        save_image(path, make_mask().astype(np.uint8) * 99)
    arguments = ["--maps", f"{result}/maps", "--masks", str(data_root), "--layout", "folder"]
    assert main(["score", *arguments, "--out", f"{tmp_path}/scores"]) == 0
    metrics = read_json(tmp_path / "scores/metrics.json")
    assert (metrics["f1"], metrics["auc"]) == (0, 1)
