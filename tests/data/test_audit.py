import numpy as np
import pytest
from PIL import ExifTags, Image

from forgeloc.data.dataset import open_dataset
from forgeloc.data.specs import DataSpec
from helpers import (
    list_problems,
    make_forgery,
    make_image,
    make_mask,
    save_image,
    write_folder_dataset,
)

MASK = make_mask()
ORIGINAL = make_image(0)
FORGERY = make_forgery(ORIGINAL, MASK)
DEFECTIVE_MASKS = [
    (np.rot90(MASK), "rotated_mask"),
    (np.rot90(MASK, -1), "rotated_mask"),
    (MASK.T, "rotated_mask"),
    (~MASK, "inverted_mask"),
    (np.pad(MASK, [(0, 0), (0, 40)]), "wrong_size_mask"),
    (MASK.repeat(2, axis=1), "wrong_size_mask"),
]
CONSTANT_MASKS = [(np.zeros_like(MASK), "empty_mask"), (np.ones_like(MASK), "full_mask")]


def audit_forgery(root, mask, with_original=False, image=FORGERY, orientation=1, **options):
    """Audit a one-row manifest; return the usable masks and each problem's (kind, action)."""
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    save_image(root / "image.png", image, exif=exif)
    save_image(root / "mask.png", mask)
    save_image(root / "original.png", ORIGINAL)
    original = "original.png" if with_original else ""
    (root / "manifest.csv").write_text(f"image,mask,original\nimage.png,mask.png,{original}\n")
    dataset = open_dataset(DataSpec("manifest", root, **options))
    masks = [sample.load_image_and_mask()[1] for sample in dataset.samples]
    return masks, [(kind, action) for _, kind, action in list_problems(dataset)]


@pytest.mark.parametrize(("defective_mask", "kind"), DEFECTIVE_MASKS)
def test_audit_repairs_mask_with_original(tmp_path, defective_mask, kind):
    (mask,), problems = audit_forgery(tmp_path, defective_mask, with_original=True)
    assert np.array_equal(mask, MASK)
    assert problems == [(kind, "mended")]


@pytest.mark.parametrize(("defective_mask", "kind"), DEFECTIVE_MASKS)
def test_audit_excludes_defective_mask_without_original(tmp_path, defective_mask, kind):
    assert audit_forgery(tmp_path, defective_mask) == ([], [(kind, "left_out")])


def test_audit_resizes_scaled_mask_without_original(tmp_path):
    (mask,), problems = audit_forgery(tmp_path, make_mask(32, 48))
    assert (mask ^ MASK).mean() < 0.01
    assert problems == [("wrong_size_mask", "mended")]


def test_audit_accepts_replaced_background_with_original(tmp_path):
    image = make_forgery(ORIGINAL, ~MASK)
    (mask,), problems = audit_forgery(tmp_path, ~MASK, with_original=True, image=image)
    assert np.array_equal(mask, ~MASK)
    assert problems == []


def test_audit_ignores_unrelated_original(tmp_path):
    (mask,), problems = audit_forgery(tmp_path, MASK, with_original=True, image=make_image(5))
    assert np.array_equal(mask, MASK)
    assert problems == []


def test_audit_swaps_reversed_host_and_donor(tmp_path):
    stem = "Sp_D_NNN_A_ani0001_art0002_0003"
    save_image(tmp_path / f"{stem}.png", FORGERY)
    save_image(tmp_path / f"{stem}_gt.png", MASK)
    save_image(tmp_path / "Au_ani_0001.png", make_image(5))
    host_path = save_image(tmp_path / "Au_art_0002.png", ORIGINAL)
    forgery = open_dataset(DataSpec("casia1", tmp_path)).samples[-1]
    assert (forgery.host, forgery.donor) == ("casia:art00002", "casia:ani00001")
    assert forgery.original == host_path


@pytest.mark.parametrize(
    ("stored_mask", "expected_problems"),
    [(MASK, [("rotated_mask", "mended")]), (np.rot90(MASK, -1), [])],
)
def test_audit_aligns_mask_with_exif_orientation(tmp_path, stored_mask, expected_problems):
    (mask,), problems = audit_forgery(tmp_path, stored_mask, orientation=6)
    assert np.array_equal(mask, np.rot90(MASK, -1))
    assert problems == expected_problems


def test_audit_excludes_mask_with_ambiguous_exif_orientation(tmp_path):
    assert audit_forgery(tmp_path, MASK, orientation=3) == ([], [("rotated_mask", "left_out")])


@pytest.mark.parametrize(("constant_mask", "kind"), CONSTANT_MASKS)
def test_audit_excludes_constant_mask(tmp_path, constant_mask, kind):
    assert audit_forgery(tmp_path, constant_mask) == ([], [(kind, "left_out")])


@pytest.mark.parametrize(("constant_mask", "kind"), CONSTANT_MASKS)
def test_audit_retains_constant_mask_when_trusted(tmp_path, constant_mask, kind):
    (mask,), problems = audit_forgery(tmp_path, constant_mask, trust_masks=True)
    assert np.array_equal(mask, constant_mask)
    assert problems == [(kind, "kept")]


def test_audit_reports_unreadable_file(tmp_path):
    write_folder_dataset(tmp_path, range(3))
    (tmp_path / "masks/1.png").write_bytes(b"not an image")
    dataset = open_dataset(DataSpec("folder", tmp_path))
    assert list_problems(dataset) == [("1.png", "unreadable", "left_out")]


def test_audit_reports_duplicates(tmp_path):
    write_folder_dataset(tmp_path, range(3), [7])
    save_image(tmp_path / "authentic/8.bmp", make_image(7))
    save_image(tmp_path / "authentic/9.jpg", make_image(7), quality=80)
    assert list_problems(open_dataset(DataSpec("folder", tmp_path))) == [
        ("8.bmp", "duplicate", "kept"),
        ("9.jpg", "near_duplicate", "kept"),
    ]
