import json
import shutil

import numpy as np
import pytest

from forgeloc.cli import main
from forgeloc.metrics.aggregation import VERDICT_RATES
from helpers import make_mask, read_csv_rows, save_image, write_folder_dataset


@pytest.fixture
def run_score(tmp_path, capsys):
    """Return a function that runs `forgeloc score` and returns its JSON, text or error output."""

    def run_command(*options, maps="maps", masks="masks", exit_code=0):
        arguments = ["score", "--maps", tmp_path / maps, "--masks", tmp_path / masks, *options]
        assert main([str(argument) for argument in arguments]) == exit_code
        output = capsys.readouterr()
        if exit_code:
            return output.err
        return json.loads(output.out) if "--json" in options else output.out

    return run_command


@pytest.fixture(autouse=True)
def write_maps_and_masks(tmp_path):
    """Write a correct map, an inverted map and the empty map of an authentic image."""
    mask, empty_mask = make_mask(), np.zeros_like(make_mask())
    for name, pixels in {"a_gt": mask, "b_gt": mask, "c_gt": empty_mask}.items():
        save_image(tmp_path / f"masks/{name}.png", pixels)
    for name, pixels in {"A": mask, "b.jpg": ~mask, "c_pred": empty_mask}.items():
        save_image(tmp_path / f"maps/{name}.png", pixels)


def test_score_pairs_maps_by_name(run_score):
    metrics = run_score("--json")
    assert (metrics["n_forged"], metrics["n_authentic"], metrics["problems"]) == (2, 1, [])
    assert metrics["false_alarm_rate"] == 0


def test_score_does_not_invert_maps(run_score):
    metrics = run_score("--json")
    assert (metrics["f1"], metrics["f1_either_polarity"]) == (0.5, 1)


def test_score_labels_oracle_metrics(run_score):
    oracle_names = [line.split()[0] for line in run_score().splitlines() if "oracle" in line]
    assert sorted(oracle_names) == ["f1_best", "f1_either_polarity"]


def test_score_saves_result(run_score, tmp_path):
    run_score("--out", tmp_path / "tool")
    metrics = json.loads((tmp_path / "tool/metrics.json").read_text())
    assert (metrics["model"], metrics["test_set"], metrics["external"]) == ("tool", "masks", True)
    assert len(read_csv_rows(tmp_path / "tool/per_image.csv")) == 3


def test_score_reports_unused_and_resized_maps(run_score, tmp_path):
    save_image(tmp_path / "maps/A.png", make_mask(128, 192))
    save_image(tmp_path / "maps/extra.png", make_mask())
    metrics = run_score("--json")
    assert metrics["f1"] == 0.5
    assert [problem["kind"] for problem in metrics["problems"]] == ["unused_map", "resized_map"]


def test_score_with_layout_counts_authentic_images(run_score, tmp_path):
    write_folder_dataset(tmp_path / "data", [0], [1])
    for name in ("0", "1"):
        save_image(tmp_path / f"dataset_maps/{name}.png", make_mask())
    metrics = run_score("--layout", "folder", "--json", maps="dataset_maps", masks="data")
    assert (metrics["f1"], metrics["false_alarm_rate"]) == (1, 1)


def test_score_rejects_missing_map(run_score, tmp_path):
    (tmp_path / "maps/A.png").unlink()
    assert "no map for 1 of 3 images: a_gt.png" in run_score(exit_code=2)


def test_score_rejects_rotated_map(run_score, tmp_path):
    save_image(tmp_path / "maps/A.png", make_mask().T)
    assert "rotated" in run_score(exit_code=2)


@pytest.mark.parametrize(
    ("max_value", "dtype"),
    [(1, np.uint8), (100, np.uint8), (255, np.uint16), (4095, np.uint16), (100, np.float32)],
)
def test_score_requires_max_value_for_other_scale(run_score, tmp_path, max_value, dtype):
    for name in ("A", "b.jpg"):
        (tmp_path / f"maps/{name}.png").unlink()
        save_image(tmp_path / f"maps/{name}.tif", make_mask().astype(dtype) * max_value)
    assert "pass --max-value" in run_score(exit_code=2)
    assert run_score("--json", "--max-value", max_value)["f1"] == 1


def test_score_reports_maps_without_forged_pixels(run_score, tmp_path):
    for name in ("A", "b.jpg"):
        save_image(tmp_path / f"maps/{name}.png", make_mask().astype(np.uint8) * 120)
    assert [problem["kind"] for problem in run_score("--json")["problems"]] == ["faint_maps"]


@pytest.fixture
def write_arrays(tmp_path):
    """Return a function that replaces the maps by .npz files with the given `score` arrays."""

    def write_files(*scores):
        shutil.rmtree(tmp_path / "maps")
        (tmp_path / "maps").mkdir()
        for name, score in zip("abc", scores, strict=True):
            arrays = {"map": make_mask().astype(np.float32), "conf": np.ones((64, 96))}
            arrays |= {} if score is None else {"score": score}
            np.savez(tmp_path / f"maps/{name}.jpg.npz", **arrays)

    return write_files


def test_score_uses_scores_in_npz_files(run_score, write_arrays):
    write_arrays(0.9, 0.4, 0.1)
    metrics = run_score("--json")
    expected = {"f1": 1, "f1_gated": 0.5, "detection_rate": 0.5, "false_alarm_rate": 0}
    expected |= {"image_auc": 1, "score_source": "tool", "threshold": 0.5, "calibrated": False}
    assert {key: metrics[key] for key in expected} == expected


def test_score_requires_threshold_for_logit_scores(run_score, write_arrays):
    write_arrays(3, 0.2, -2)
    assert "pass --threshold" in run_score(exit_code=2)
    assert run_score("--json", "--threshold", 0)["detection_rate"] == 1


@pytest.mark.parametrize(
    ("score", "message"), [(None, "has no score"), (np.nan, "finite"), ([1, 0], "one finite")]
)
def test_score_rejects_invalid_npz_score(run_score, write_arrays, score, message):
    write_arrays(0.9, score, 0.1)
    error = run_score(exit_code=2)
    assert "b.jpg.npz" in error
    assert message in error


def test_score_prefers_score_table(run_score, write_arrays, tmp_path):
    write_arrays(0.9, 0.9, 0.1)
    (tmp_path / "scores.csv").write_text(
        "image,score\ndata/c.jpg,0.8\ndata/a.jpg,0.7\ndata/b.jpg,0.2"
    )
    metrics = run_score("--json", "--scores", tmp_path / "scores.csv")
    assert (metrics["detection_rate"], metrics["false_alarm_rate"]) == (0.5, 1)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,1\nb,1", "no score for 1 of 3 images: c_gt.png"),
        ("a,1\nb,high\nc,0", "line 3 must be one finite number, got 'high'"),
        ("a,1\na,0", "line 3 repeats"),
    ],
)
def test_score_rejects_invalid_score_table(run_score, tmp_path, rows, message):
    (tmp_path / "scores.csv").write_text(f"image,score\n{rows}")
    assert message in run_score("--scores", tmp_path / "scores.csv", exit_code=2)


@pytest.mark.parametrize(
    ("suffix", "values"),
    [
        ("npy", np.where(make_mask(), 1 - 1e-12, 1 - 1e-11)[None]),
        ("tif", np.where(make_mask(), 0.9999, 0.999).astype(np.float32)),
        ("png", np.where(make_mask(), 65535, 65534).astype(np.uint16)),
    ],
)
def test_score_ranks_pixels_at_full_precision(run_score, tmp_path, suffix, values):
    for name in ("A", "b.jpg"):
        (tmp_path / f"maps/{name}.png").unlink()
        save_map = np.save if suffix == "npy" else save_image
        save_map(tmp_path / f"maps/{name}.{suffix}", values)
    metrics = run_score("--json")
    assert (metrics["auc"], metrics["f1_best"]) == (1, 1)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.zeros((2, 64, 96)), "expected a numeric H×W map"),
        (np.full((64, 96), np.nan), "got nan"),
        (np.full((64, 96), -3.0), "convert logits"),
        (np.array([{}]), "not a readable NumPy file"),
    ],
)
def test_score_rejects_invalid_array(run_score, tmp_path, values, message):
    (tmp_path / "maps/A.png").unlink()
    np.save(tmp_path / "maps/A.npy", values)
    assert message in run_score(exit_code=2)


@pytest.mark.parametrize("dtype", [bool, np.float32])
def test_score_ignores_isolated_pixel(run_score, tmp_path, dtype):
    pixels = np.zeros((64, 96), dtype)
    pixels[5, 5] = 1
    (tmp_path / "maps/c_pred.png").unlink()
    save_image(tmp_path / "maps/c.tif", pixels)
    metrics = run_score("--json")
    assert (metrics["detection_rate"], metrics["false_alarm_rate"]) == (1, 0)


def test_score_labels_rates_as_uncalibrated(run_score, tmp_path, capsys):
    lines = run_score("--out", tmp_path / "tool").splitlines()
    labelled_names = {line.split()[0] for line in lines if line.endswith("(uncalibrated)")}
    assert labelled_names == {*VERDICT_RATES, "f1_gated"}
    assert main(["table", str(tmp_path / "tool"), "--metrics", "false_alarm_rate"]) == 0
    assert "0.000 (uncalibrated)" in capsys.readouterr().out
    assert read_csv_rows(tmp_path / "tool/table.csv")[0]["calibrated"] == "False"


def test_score_rejects_map_directory_that_contains_masks(run_score):
    assert "contains the dataset's files" in run_score(maps=".", exit_code=2)


def test_score_rejects_ground_truth_beside_map(run_score, tmp_path):
    save_image(tmp_path / "maps/c_gt.png", make_mask())
    assert "ambiguous pairing" in run_score(exit_code=2)


def test_score_rejects_split_file_without_layout(run_score):
    assert "need --layout" in run_score("--split-file", "split.csv", exit_code=2)
