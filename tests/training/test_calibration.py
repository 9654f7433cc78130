import logging
from pathlib import Path

import pytest

from forgeloc import Detector
from forgeloc.data.sample import AUTHENTIC, SPLICE, Sample
from forgeloc.files import write_table
from forgeloc.training.data_plan import select_calibration_originals
from forgeloc.training.job import train
from helpers import compose_config, make_image, read_csv_rows, save_image, write_folder_dataset

SPLITS = ("train", "train", "val", "val", "val", "test")


def train_on_forgeries(directory, *overrides, with_originals):
    """Train on a dataset without authentic images; return the metadata and the test metrics."""
    root = write_folder_dataset(directory / "data", range(len(SPLITS)))
    rows = []
    for seed, split in enumerate(SPLITS):
        rows.append({"image": f"images/{seed}.png", "mask": f"masks/{seed}.png", "split": split})
        if with_originals:
            rows[-1]["original"] = f"originals/{seed}.png"
            save_image(root / rows[-1]["original"], make_image(seed))
    write_table(root / "manifest.csv", list(rows[0]), rows)
    overrides += ("data=manifest", f"data.root={root}", "budget=smoke", "trainer.accelerator=cpu")
    (metrics,) = train(compose_config("train", *overrides), directory / "run")
    return Detector.load(directory / "run", "cpu").metadata, metrics


def test_train_warns_without_calibration(tmp_path, caplog):
    with caplog.at_level(logging.WARNING):
        metadata, metrics = train_on_forgeries(tmp_path, with_originals=False)
    assert (metadata.calibration, metadata.threshold) == (None, None)
    assert (metrics["calibrated"], metrics["forged_inconclusive_rate"]) == (False, 1)
    assert "has no calibration" in caplog.text


@pytest.mark.parametrize("model", ["amseanet", "aismsnet_dense"])
def test_train_calibrates_on_originals(model, tmp_path):
    metadata, metrics = train_on_forgeries(tmp_path, f"model={model}", with_originals=True)
    assert [rates["count"] for rates in metadata.calibration.rates.values()] == [3, 3]
    assert metrics["calibrated"]
    assert metrics["threshold"] == metadata.calibration.forged_threshold


@pytest.mark.slow
def test_originals_do_not_change_validation_f1(tmp_path):
    scores = []
    for with_originals in (False, True):
        directory = tmp_path / str(with_originals)
        train_on_forgeries(directory, with_originals=with_originals)
        rows = read_csv_rows(directory / "run/logs/version_0/metrics.csv")
        scores.append([row["val/f1"] for row in rows if row["val/f1"]])
    assert scores[0] == scores[1] != []


def test_select_calibration_originals_skips_duplicates_and_other_splits():
    originals = ["new", "new", "val", "train", "test_original"]
    samples = [
        Sample(Path(f"{index}"), SPLICE, original=Path(name), split="val")
        for index, name in enumerate(originals)
    ]
    samples += [Sample(Path(split), AUTHENTIC, split=split) for split in ("train", "val")]
    samples.append(Sample(Path("test"), SPLICE, original=Path("test_original"), split="test"))
    assert select_calibration_originals(samples) == [Sample(Path("new"), AUTHENTIC)]
