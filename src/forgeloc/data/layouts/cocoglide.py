"""CocoGlide (Guillaro et al. 2023): crops of COCO images, inpainted by a diffusion model."""

from pathlib import Path

from forgeloc.data.layouts.lists import resolve_listed_path
from forgeloc.data.sample import AUTHENTIC, REMOVAL, Listing, Sample
from forgeloc.files import read_table

_PATH_COLUMNS = ("real", "fake", "mask")


def read_cocoglide(root: Path) -> Listing:
    """List the rows of `table.csv`; the three files of a row do not have matching names."""
    table_path = min(root.rglob("table.csv"), default=None)
    if table_path is None:
        return Listing()
    samples = []
    for _, row in read_table(table_path, _PATH_COLUMNS):
        original, image, mask = (
            resolve_listed_path(row[column], table_path.parent) for column in _PATH_COLUMNS
        )
        # An original is named CATEGORY_ID, with the ID of its COCO image.
        host = f"coco:{original.stem.rpartition('_')[2]}"
        samples.append(Sample(original, AUTHENTIC, host=host))
        samples.append(Sample(image, REMOVAL, mask, host=host, original=original))
    return Listing(samples)
