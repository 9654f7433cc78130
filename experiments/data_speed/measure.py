"""Time the data commands as whole processes: python measure.py > results.csv (Linux).

Reads casia1/ and photos/ under $FORGELOC_DATA.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from forgeloc.bench.runner import measure_process
from forgeloc.files import write_file
from forgeloc.imaging.io import encode_image
from forgeloc.imaging.masks import encode_mask

DATA_DIRECTORY = Path(os.environ["FORGELOC_DATA"])
FORGELOC_PATH = Path(sys.executable).with_name("forgeloc")
CASIA1_IMAGE_COUNT = 1721
SYNTHETIC_IMAGE_COUNT = 10_000


def report_command(name: str, image_count: int, *command: object) -> None:
    """Run `command` and print a CSV row with its time, throughput and peak memory."""
    measurement = measure_process([str(argument) for argument in command])
    seconds, peak_mb = measurement.seconds, measurement.peak_mb
    print(f"{name},{image_count},{seconds:.1f},{image_count / seconds:.0f},{peak_mb:.0f}")


def write_random_forgeries(root: Path, indices: range) -> None:
    """Add distinct 32×32 images with masks, so small that decoding time is negligible."""
    encoded_mask = encode_mask(np.pad(np.ones((8, 8), bool), 12))
    for index in indices:
        pixels = np.random.default_rng(index).integers(256, size=(32, 32, 3), dtype=np.uint8)
        write_file(root / f"images/{index}.jpg", encode_image(pixels, ".jpg", 75))
        write_file(root / f"masks/{index}.png", encoded_mask)


def measure_data_commands(work_directory: Path) -> None:
    """Print the CSV table for `data check`, `data synth` and `data split`."""
    print("command,images,seconds,images_per_second,peak_mb")
    check_command = (FORGELOC_PATH, "data", "check", "casia1", DATA_DIRECTORY / "casia1")
    report_command("check casia1", CASIA1_IMAGE_COUNT, *check_command)

    synth_command = ("taskset", "-c", 0, FORGELOC_PATH, "data", "synth", DATA_DIRECTORY / "photos")
    synth_options = ("--out", work_directory / "synthetic", "--count", SYNTHETIC_IMAGE_COUNT)
    report_command("synth on one core", SYNTHETIC_IMAGE_COUNT, *synth_command, *synth_options)

    dataset_root = work_directory / "dataset"
    split_command = (FORGELOC_PATH, "data", "split", "folder", dataset_root)
    for indices in (range(10_000), range(10_000, 100_000)):
        write_random_forgeries(dataset_root, indices)
        split_path = work_directory / f"{indices.stop}.csv"
        report_command("check and split", indices.stop, *split_command, "--out", split_path)


if __name__ == "__main__":
    with TemporaryDirectory() as temporary_directory:
        measure_data_commands(Path(temporary_directory))
