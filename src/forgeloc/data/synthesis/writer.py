"""Writing synthetic datasets, including the demo dataset, in the `manifest` layout."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from forgeloc.data.fingerprints import make_source_id
from forgeloc.data.sample import AUTHENTIC, SPLICE, Sample
from forgeloc.data.synthesis.synthesizer import MIN_SOURCE_IMAGES, Synthesizer, SyntheticSample
from forgeloc.files import write_file, write_table
from forgeloc.imaging.io import encode_image
from forgeloc.imaging.masks import encode_mask

_MANIFEST_COLUMNS = ("image", "mask", "kind", "original", "split", "host", "donor")
_DEFAULT_GROUP_COUNT = 20
# Large pools get more groups, so that a group has about this many source images.
_TARGET_GROUP_SIZE = 50

# Files in scikit-image's data directory. No file is in two splits.
_DEMO_SOURCE_IMAGES = {
    "train": [
        "astronaut.png",
        "motorcycle_left.png",
        "ihc.png",
        "retina.jpg",
        "camera.png",
        "gravel.png",
    ],
    "val": ["hubble_deep_field.jpg", "color.png", "coins.png"],
    "test": ["chelsea.png", "coffee.png", "rocket.jpg"],
}
_DEMO_SAMPLE_COUNTS = {"train": 400, "val": 32, "test": 64}


def generate_in_groups(
    synthesizer: Synthesizer, sample_count: int, seed: int
) -> Iterator[SyntheticSample]:
    """Generate samples whose host and donor come from the same small group of source images.

    Unrestricted pairing would link all source images into one connected component, which a
    source-disjoint split can cut only by discarding many forgeries.
    """
    images = synthesizer.source_images
    group_count = max(
        1,
        min(_DEFAULT_GROUP_COUNT, len(images) // MIN_SOURCE_IMAGES),
        len(images) // _TARGET_GROUP_SIZE,
    )
    group_synthesizers = [
        replace(synthesizer, source_images=images[start::group_count])
        for start in range(group_count)
    ]
    # Consecutive samples use the same group, so that its decoded images stay in the cache.
    for index in range(sample_count):
        group_index = index * group_count // sample_count
        yield group_synthesizers[group_index].generate_sample([seed, index])


def _encode_sample_files(
    sample: SyntheticSample, stem: str, *, save_original: bool
) -> dict[str, tuple[str, bytes]]:
    """Return the relative path and the content of each file of `sample`, by manifest column."""
    suffix, image_data = sample.encode_file()
    if sample.kind == AUTHENTIC:
        return {"image": (f"authentic/{stem}{suffix}", image_data)}
    sample_files = {
        "image": (f"images/{stem}{suffix}", image_data),
        "mask": (f"masks/{stem}.png", encode_mask(sample.mask)),
    }
    if save_original:
        sample_files["original"] = (f"originals/{stem}.png", encode_image(sample.original, ".png"))
    return sample_files


def write_dataset(
    output_directory: Path,
    samples_with_splits: Iterable[tuple[SyntheticSample, str | None]],
    *,
    save_originals: bool = False,
) -> Path:
    """Write images, masks and manifest.csv, and return the path of the manifest.

    Args:
        output_directory: Root directory of the dataset.
        samples_with_splits: Each sample with the name of its split, or with None.
        save_originals: Also write the host of each forgery before the edit.
    """
    rows = []
    for index, (sample, split) in enumerate(samples_with_splits):
        row = {
            "kind": sample.kind,
            "split": split,
            "host": make_source_id(sample.host),
            "donor": make_source_id(sample.donor) if sample.donor else None,
        }
        sample_files = _encode_sample_files(sample, f"{index:06}", save_original=save_originals)
        for column, (relative_path, data) in sample_files.items():
            write_file(output_directory / relative_path, data)
            row[column] = relative_path
        rows.append(row)
    manifest_path = output_directory / "manifest.csv"
    write_table(manifest_path, _MANIFEST_COLUMNS, rows)
    return manifest_path


def get_demo_image_paths(split: str = "test") -> list[Path]:
    """Return the paths of the scikit-image files that are the sources of a demo split."""
    data_directory = Path(str(files("skimage"))) / "data"
    return [data_directory / name for name in _DEMO_SOURCE_IMAGES[split]]


def _generate_demo_samples() -> Iterator[tuple[SyntheticSample, str]]:
    """Yield each demo sample with its split; every fourth sample is authentic."""
    for seed, (split, sample_count) in enumerate(_DEMO_SAMPLE_COUNTS.items()):
        images = [
            Sample(path, AUTHENTIC, host=f"demo:{path.name}")
            for path in get_demo_image_paths(split)
        ]
        synthesizer = Synthesizer(images, size=96, area_range=(0.06, 0.3), patch_noise_std=30)
        for index in range(sample_count):
            kind = AUTHENTIC if index % 4 == 0 else SPLICE
            yield synthesizer.generate_sample([seed, index], kind), split


def write_demo_dataset(output_directory: Path) -> Path:
    """Write a small deterministic dataset of easy splices, and return its manifest path."""
    return write_dataset(output_directory, _generate_demo_samples(), save_originals=True)
