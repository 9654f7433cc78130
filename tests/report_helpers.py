"""An output directory with known maps and verdicts, independent of the shipped weights."""

import json
from types import SimpleNamespace

import numpy as np

from forgeloc.files import write_file, write_json
from forgeloc.imaging.io import DecodedImage, encode_image
from forgeloc.imaging.masks import encode_mask
from forgeloc.inference.metadata import ModelMetadata
from forgeloc.inference.prediction import build_prediction
from forgeloc.localizers.localization import Localization
from forgeloc.metrics.classification import Calibration
from forgeloc.prediction.report.layers import DISPLAY_NAME_TEMPLATES, render_display_images
from forgeloc.prediction.results import create_row

HEIGHT, WIDTH = 240, 320
# The target is in the bottom right corner, which a cropped print would lose.
TARGET = np.s_[170:230, 230:310]
SOURCE = np.s_[40:100, 100:180]
TARGET_FRACTION = 60 * 80 / (HEIGHT * WIDTH)
UNCOVERED_FRACTION = 0.2
PHOTO_COLOUR = (200, 20, 30)
ORIGINAL_COLOUR = (20, 160, 60)

MARKUP = """<img src=x onerror=alert(1)>"#?%41+<!--<script>&amp;"""
FORGED_NAME = f"{MARKUP}.png"
AUTHENTIC_NAME = "forged_claims/b.png"
TERMS = "For non-commercial research only."
CALIBRATION = Calibration(
    slope=1,
    intercept=-4,
    authentic_threshold=0.3,
    forged_threshold=0.8,
    rates={
        "authentic": {"forged": 0.028, "inconclusive": 0.272, "authentic": 0.7, "count": 600},
        "forged": {"forged": 0.55, "inconclusive": 0.26, "authentic": 0.19, "count": 1400},
    },
)
PROVENANCE = {
    "findings": [
        {"text": "Saved by an editor.", "source": "EXIF", "quote": MARKUP, "is_warning": False},
        {"text": "Declares itself generated.", "source": "XMP", "quote": None, "is_warning": True},
    ]
}
MODELS = {
    "a": {"name": "paired", "calibration": CALIBRATION.to_dict(), "terms": TERMS},
    "b": {"name": "blind", "calibration": CALIBRATION.to_dict(), "terms": MARKUP},
}


def make_mask_of(region):
    """Return a boolean mask that is True in the slice `region`."""
    mask = np.zeros((HEIGHT, WIDTH), bool)
    mask[region] = True
    return mask


def make_prediction(probability, background=0.0, confidence=None, **options):
    """Return the prediction for a map that is `probability` in `TARGET`."""
    probabilities = np.where(make_mask_of(TARGET), probability, background).astype(np.float32)
    metadata = ModelMetadata("test", calibration=CALIBRATION)
    localization = Localization(probabilities, confidence)
    return build_prediction(localization, DecodedImage(make_photo()), metadata, **options)


def make_photo():
    """Return a red photo."""
    return np.full((HEIGHT, WIDTH, 3), PHOTO_COLOUR, np.uint8)


def make_pair():
    """Return the photo with an original that is green in `TARGET` and lacks the left edge."""
    original = make_photo()
    original[TARGET] = ORIGINAL_COLOUR
    covered = make_mask_of(np.s_[:, int(WIDTH * UNCOVERED_FRACTION) :])
    return SimpleNamespace(
        image=make_photo(), reference=original, coverage=covered.mean(), covered=covered
    )


def write_photo(directory, name, prediction, **values):
    """Write the images of one photo into `directory`, and return its row."""
    display = render_display_images(make_photo(), prediction, prediction.pair)
    images = display.images | {"map": encode_image(prediction.map, ".png")}
    if prediction.source is not None:
        images["source"] = encode_mask(prediction.source)
    paths = {key: DISPLAY_NAME_TEMPLATES.get(key, key + "s/{}.png").format(name) for key in images}
    for key, path in paths.items():
        write_file(directory / path, images[key])
    row = create_row(
        path=f"/home/private/{name}",
        name=name,
        status="ok",
        verdict=prediction.verdict,
        score=prediction.score,
        forged_fraction=prediction.forged_fraction,
        checked_fraction=prediction.checked_fraction,
        unreliable=prediction.unreliable,
        regions=[region.to_dict() for region in prediction.regions],
        level_fractions=display.level_fractions,
        width=WIDTH,
        height=HEIGHT,
        sha256="1" * 64,
        model="blind",
        model_id="b",
        examined_at="2026-03-04T05:06:07+00:00",
    )
    return row | paths | values


def write_rows(directory, rows):
    """Write `rows` and `MODELS` as the results of `directory`."""
    (directory / "results.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    write_json(directory / "models.json", {"format_version": 2, "models": MODELS})


def write_case(directory):
    """Write one result of each kind, least suspicious first, and return the rows."""
    forged_prediction = make_prediction(
        0.9999,
        confidence=np.ones((HEIGHT, WIDTH), np.float32),
        pair=make_pair(),
        find_sources=lambda labels: {1: make_mask_of(SOURCE)},
    )
    rows = [
        create_row(path="broken.jpg", name="broken.jpg", status="error", error="truncated file"),
        write_photo(directory, AUTHENTIC_NAME, make_prediction(0.62, background=0.32)),
        write_photo(
            directory,
            "weak.png",
            make_prediction(0.8),
            note="no original was found",
            provenance=PROVENANCE,
            declared_origin="generated",
            exif_thumbnail="thumbnails/weak.png.jpg",
        ),
        write_photo(
            directory,
            FORGED_NAME,
            forged_prediction,
            model="paired",
            model_id="a",
            reference="original.png",
            reference_sha256="2" * 64,
            camera=MARKUP,
            similar_to=[AUTHENTIC_NAME],
        ),
    ]
    write_rows(directory, rows)
    return rows
