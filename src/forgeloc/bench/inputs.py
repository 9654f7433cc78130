"""A script that synthesizes the benchmark's input files from scikit-image's sample images."""

import io
import math
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from forgeloc.bench.cases import (
    DATASET_IMAGE_COUNT,
    DATASET_SHAPES_PX,
    MAP_SIZES_PX,
    PAIR_COUNT,
    SWEEP_ROW_COUNT,
)
from forgeloc.bench.timer import serve_workload
from forgeloc.data.sample import AUTHENTIC, SPLICE, Sample
from forgeloc.data.synthesis.degradations import add_noise
from forgeloc.data.synthesis.synthesizer import Synthesizer, SyntheticSample
from forgeloc.data.synthesis.writer import get_demo_image_paths
from forgeloc.files import write_file
from forgeloc.imaging.io import encode_image
from forgeloc.imaging.masks import encode_mask, resize_mask
from forgeloc.imaging.transforms import resize_image
from forgeloc.inference.registry import get_shipped_path

JPEG_QUALITY = 90
# The size of the inputs for the start-up cases, at which computation is negligible.
TINY_SIZE_PX = 64
# Heights and widths for 1, 12, 2, 8, 3 and 5 MP. Any even number of photos has a similar mean.
PHOTO_SHAPES_PX = (
    (864, 1152),
    (3000, 4000),
    (1080, 1920),
    (3264, 2448),
    (1536, 2048),
    (1944, 2592),
)
# Further photos repeat the pixels of these.
MAX_DISTINCT_PHOTO_COUNT = 12
SWEEP_IMAGE_COUNT = 200
_JPEG_COMMENT_MARKER = b"\xff\xfe"


def _write_jpeg(path: Path, pixels: np.ndarray) -> None:
    """Write RGB `pixels` at `JPEG_QUALITY`."""
    write_file(path, encode_image(pixels, ".jpg", JPEG_QUALITY))


def _write_dataset(root: Path, samples: list[SyntheticSample], shape: tuple[int, int]) -> None:
    """Write `samples`, resized to `shape`, as images in `Tp` and masks in `Gt`."""
    for index, sample in enumerate(samples):
        _write_jpeg(root / f"Tp/{index:02}.jpg", resize_image(sample.pixels, shape))
        write_file(root / f"Gt/{index:02}.png", encode_mask(resize_mask(sample.mask, shape)))


def _generate_splices(count: int) -> list[SyntheticSample]:
    """Return the first `count` of a fixed sequence of 512×512 splices."""
    source_images = [Sample(path, AUTHENTIC) for path in get_demo_image_paths()]
    synthesizer = Synthesizer(source_images, size=512)
    return [synthesizer.generate_sample([7, index], SPLICE) for index in range(count)]


def _encode_photo(pixels: np.ndarray, shape: tuple[int, int]) -> bytes:
    """Enlarge `pixels` to `shape`, and encode them with sensor noise and a camera's EXIF tags."""
    photo = Image.fromarray(add_noise(np.random.default_rng(0), resize_image(pixels, shape), std=3))
    exif = photo.getexif()
    exif[ExifTags.Base.Make], exif[ExifTags.Base.Model] = "Benchmark", "Camera"
    exif[ExifTags.Base.DateTime] = "2020:01:01 12:00:00"
    buffer = io.BytesIO()
    photo.save(buffer, "JPEG", quality=JPEG_QUALITY, exif=exif)
    return buffer.getvalue()


def _write_map_and_mask(
    map_path: Path, mask_path: Path, mask: np.ndarray, rng: np.random.Generator
) -> None:
    """Write `mask`, and a map whose levels overlap between the classes, as real ones do."""
    forgery_map = rng.integers(156, size=mask.shape, dtype=np.uint8)
    forgery_map[mask] += 100
    write_file(map_path, encode_image(forgery_map, ".png"))
    write_file(mask_path, encode_mask(mask))


def write_photos(input_directory: Path, *, name: str, count: int) -> None:
    """Write `count` JPEG files of 1 to 12 MP to the subdirectory `name`; no two are equal."""
    photos = [
        _encode_photo(sample.pixels, PHOTO_SHAPES_PX[index % len(PHOTO_SHAPES_PX)])
        for index, sample in enumerate(_generate_splices(min(count, MAX_DISTINCT_PHOTO_COUNT)))
    ]
    for index in range(count):
        photo = photos[index % len(photos)]
        text = str(index).encode()
        # The segment's length includes its own two bytes. It goes before the end-of-image marker.
        comment = _JPEG_COMMENT_MARKER + (len(text) + 2).to_bytes(2) + text
        write_file(input_directory / name / f"{index:05}.jpg", photo[:-2] + comment + photo[-2:])


def write_large_pair(input_directory: Path) -> None:
    """Write a 12 MP splice and its original."""
    (sample,) = _generate_splices(1)
    for name, pixels in (("12mp.jpg", sample.pixels), ("12mp_original.jpg", sample.original)):
        write_file(
            input_directory / name, _encode_photo(pixels, max(PHOTO_SHAPES_PX, key=math.prod))
        )


def write_audit_dataset(input_directory: Path, *, count: int) -> None:
    """Write `count` unrelated 384×256 images with masks to `audited`."""
    shape = DATASET_SHAPES_PX["small"]
    encoded_mask = encode_mask(resize_mask(_generate_splices(1)[0].mask, shape))
    rng = np.random.default_rng(0)
    for index in range(count):
        pixels = resize_image(rng.integers(256, size=(32, 48, 3), dtype=np.uint8), shape)
        _write_jpeg(input_directory / f"audited/images/{index}.jpg", pixels)
        write_file(input_directory / f"audited/masks/{index}.png", encoded_mask)


def write_scored_maps(input_directory: Path) -> None:
    """Write the `SWEEP_IMAGE_COUNT` maps and masks that each row of the sweep is scored on."""
    mask = resize_mask(_generate_splices(1)[0].mask, (TINY_SIZE_PX, TINY_SIZE_PX))
    rng = np.random.default_rng(0)
    for index in range(SWEEP_IMAGE_COUNT):
        map_path = input_directory / f"scored_maps/{index}.png"
        _write_map_and_mask(map_path, input_directory / f"scored_masks/{index}.png", mask, rng)


def write_sweep(input_directory: Path) -> None:
    """Copy the result directory `sweep_row` to each row of `sweep`."""
    for index in range(SWEEP_ROW_COUNT):
        shutil.copytree(input_directory / "sweep_row", input_directory / f"sweep/variant={index}")


def write_inputs(input_directory: Path) -> None:
    """Write the datasets, images, maps, masks and checkpoint that most cases read."""
    samples = _generate_splices(DATASET_IMAGE_COUNT)
    for name, shape in DATASET_SHAPES_PX.items():
        _write_dataset(input_directory / name, samples, shape)
    _write_dataset(input_directory / "tiny", samples[:1], (TINY_SIZE_PX, TINY_SIZE_PX))
    shutil.copy(get_shipped_path("scout", ".ckpt"), input_directory)

    for index, sample in enumerate(samples[:PAIR_COUNT]):
        cropped = resize_image(sample.original[24:-8, 8:-24], (400, 400))
        versions = {"forged": sample.pixels, "aligned": sample.original, "cropped": cropped}
        for name, pixels in versions.items():
            _write_jpeg(input_directory / f"pairs/{name}/{index}.jpg", pixels)

    sample = samples[0]
    _write_jpeg(input_directory / "forged.jpg", sample.pixels)
    _write_jpeg(input_directory / "original.jpg", sample.original)
    write_file(input_directory / "24mp.jpg", _encode_photo(sample.pixels, (4000, 6000)))
    rng = np.random.default_rng(0)
    for size in (TINY_SIZE_PX, *MAP_SIZES_PX):
        map_path = input_directory / f"map_{size}/a.png"
        mask_path = input_directory / f"mask_{size}/a.png"
        _write_map_and_mask(map_path, mask_path, resize_mask(sample.mask, (size, size)), rng)


WORKLOADS: dict[str, Callable[..., None]] = {
    "write_inputs": write_inputs,
    "write_photos": write_photos,
    "write_large_pair": write_large_pair,
    "write_audit_dataset": write_audit_dataset,
    "write_scored_maps": write_scored_maps,
    "write_sweep": write_sweep,
}

if __name__ == "__main__":
    serve_workload(WORKLOADS)
