import json
from typing import NamedTuple

import numpy as np
import pytest

from forgeloc.data.dataset import open_dataset
from forgeloc.data.specs import DataSpec
from forgeloc.errors import ForgelocError
from helpers import list_problems, make_forgery, make_image, make_mask, save_image

MASK = make_mask()
COLUMBIA_MASK = np.where(MASK[..., None], [0, 200, 0], [200, 0, 0]).astype(np.uint8)


class LayoutCase(NamedTuple):
    """A dataset of one forgery and one authentic image."""

    forged_path: str
    mask_path: str
    mask_pixels: np.ndarray
    authentic_path: str
    kind: str
    links_original: bool


LAYOUT_CASES = {
    "casia1": LayoutCase(
        "Modified Tp/Tp/Sp_D_NNN_A_ani0001_art0002_0003.JPG",
        "gt/Sp/Sp_D_NNN_A_ani0001_art0002_0003_gt.png",
        MASK,
        "Au/Au_ani_0001.jpg",
        "splice",
        True,
    ),
    "casia2": LayoutCase(
        "Tp/Tp_D_NNN_S_N_ani00001_ani00009_00003.tif",
        "Gt/Tp_S_NNN_S_N_ani00001_ani00001_00003_gt3.png",
        MASK,
        "Au/Au_ani_00001.bmp",
        "copy-move",
        True,
    ),
    "columbia": LayoutCase(
        "4cam_splc/a_b_sub_01.tif",
        "4cam_splc/edgemask/a_b_sub_01_edgemask.png",
        COLUMBIA_MASK,
        "4cam_auth/a_02.tif",
        "splice",
        False,
    ),
    "coverage": LayoutCase(
        "image/7t.tif", "mask/7forged.tif", MASK, "image/7.tif", "copy-move", True
    ),
    "comofod": LayoutCase("007_F.png", "007_B.png", MASK, "007_O.png", "copy-move", True),
    "imd2020": LayoutCase(
        "1a/c8_0.png", "1a/c8_0_mask.png", MASK, "1a/1a_orig.jpg", "forged", True
    ),
    "korus": LayoutCase(
        "Sony/tampered-realistic/D1.TIF",
        "Sony/ground-truth/D1.PNG",
        MASK,
        "Sony/pristine/D1.TIF",
        "forged",
        True,
    ),
    "dso1": LayoutCase(
        "DSO-1/splicing-01.png",
        "DSO-1-Fake-Images-Masks/splicing-01.png",
        ~MASK,
        "DSO-1/normal-01.png",
        "splice",
        False,
    ),
    "pscc": LayoutCase(
        "inpainting/fake/1.jpg",
        "inpainting/mask/1.png",
        MASK,
        "authentic/1.jpg",
        "removal",
        False,
    ),
    "imdlbenco": LayoutCase("Tp/a.jpg", "Gt/a_gt.png", MASK, "Au/a.jpg", "forged", False),
    "folder": LayoutCase("Café.JPG", "cafe\u0301_MASK.png", MASK, "real/b.png", "forged", False),
}


def open_layout(layout, root, **options):
    return open_dataset(DataSpec(layout, root, **options))


def list_image_mask_names(dataset):
    return [(sample.name, sample.mask and sample.mask.name) for sample in dataset.samples]


@pytest.mark.parametrize("layout", LAYOUT_CASES)
def test_layout_pairs_image_with_mask_of_correct_polarity(tmp_path, layout):
    case = LAYOUT_CASES[layout]
    root = tmp_path / "masks" / "data"  # Directories above the root must not affect file roles.
    save_image(root / case.forged_path, make_forgery(make_image(0), MASK))
    save_image(root / case.mask_path, case.mask_pixels)
    save_image(root / case.authentic_path, make_image(0 if case.links_original else 1))
    (root / "Thumbs.db").write_text("")
    dataset = open_layout(layout, root)
    authentic, forged = sorted(dataset.samples, key=lambda sample: sample.is_forged)
    assert dataset.problems == []
    assert (forged.name, forged.kind) == (case.forged_path, case.kind)
    assert authentic.name == case.authentic_path
    assert np.array_equal(forged.load_image_and_mask()[1], MASK)
    if case.links_original:
        assert (forged.original, forged.host) == (authentic.image, authentic.host)


def test_folder_layout_pairs_by_name(tmp_path):
    for seed, name in enumerate("abc"):
        save_image(tmp_path / f"Tp/{name}.jpg", make_image(seed))
    for name in "acd":
        save_image(tmp_path / f"Gt/{name}_gt.png", MASK)
    dataset = open_layout("folder", tmp_path)
    assert list_image_mask_names(dataset) == [("Tp/a.jpg", "a_gt.png"), ("Tp/c.jpg", "c_gt.png")]
    assert list_problems(dataset) == [
        ("b.jpg", "missing_mask", "left_out"),
        ("d_gt.png", "orphan_mask", "left_out"),
    ]


def test_folder_layout_reports_ambiguous_mask(tmp_path):
    for name in ("images/a.jpg", "images/a.png", "masks/a.png"):
        save_image(tmp_path / name, MASK)
    assert [kind for _, kind, _ in list_problems(open_layout("folder", tmp_path))] == [
        "ambiguous_mask"
    ] * 2


def test_folder_layout_pairs_within_split_directories(tmp_path):
    for seed, split in enumerate(("train", "valid", "test")):
        save_image(tmp_path / split / "images/1.png", make_image(seed))
        if split != "valid":
            save_image(tmp_path / split / "masks/1.png", MASK)
    dataset = open_layout("folder", tmp_path)
    assert [(sample.split, sample.mask.parts[-3]) for sample in dataset.samples] == [
        ("test", "test"),
        ("train", "train"),
    ]
    assert list_problems(dataset) == [("1.png", "missing_mask", "left_out")]


def test_nist16_layout_reads_reference_table(tmp_path):
    save_image(tmp_path / "NC/probe/1.jpg", make_image(0))
    save_image(tmp_path / "NC/probe/2.jpg", make_image(1))
    save_image(tmp_path / "NC/reference/manipulation/mask/9.png", ~MASK)
    (tmp_path / "NC/reference/manipulation/NC2016-manipulation-ref.csv").write_text(
        "ProbeFileName|ProbeMaskFileName|IsTarget|IsManipulationTypeRemoval|BaseFileName|"
        "CorrespondingControlFileName\n"
        "probe/1.jpg|reference/manipulation/mask/9.png|Y|Y|world/5.jpg|probe/2.jpg\n"
        "probe/2.jpg||N|N||\n"
    )
    forged, control = open_layout("nist16", tmp_path).samples
    assert (forged.kind, control.kind, control.host) == ("removal", "authentic", forged.host)
    assert np.array_equal(forged.load_image_and_mask()[1], MASK)


def test_micc_f220_layout_reads_labels_without_masks(tmp_path):
    save_image(tmp_path / "CRW_1_scale.jpg", make_image(0))
    save_image(tmp_path / "CRW_1tamp3.jpg", make_image(1))
    (tmp_path / "groundtruthDB_220.txt").write_text("CRW_1_scale.jpg\t0\r\nCRW_1tamp3.jpg  1\r\n")
    authentic, forged = open_layout("micc_f220", tmp_path).samples
    assert (authentic.is_forged, forged.is_forged, forged.mask) == (False, True, None)
    assert authentic.host == forged.host


@pytest.fixture
def dataset_root(tmp_path):
    save_image(tmp_path / "Tp/a b.jpg", make_image(0))
    save_image(tmp_path / "Gt/a b.png", MASK)
    save_image(tmp_path / "Au/c.jpg", make_image(1))
    return tmp_path


@pytest.mark.parametrize(
    ("layout", "text"),
    [
        ("manifest", "image,mask\nTp/a b.jpg,Gt/a b.png\nAu/c.jpg,\n"),
        ("manifest", "Image;Mask;Label\r\nTp\\a b.jpg;Gt\\a b.png;1\r\n.\\Au\\c.jpg;NA;0\r\n"),
        ("list", "./Tp/a b.jpg ./Gt/a b.png 1\n./Au/c.jpg None 0\n"),
        ("list", '\ufeff"Tp\\a b.jpg","Gt\\a b.png",Tp/0jpg/a.jpg\r\n\r\nAu/c.jpg,None,\r\n'),
        ("imdlbenco", json.dumps([["Tp/a b.jpg", "Gt/a b.png"], ["Au/c.jpg", "Negative"]])),
        ("imdlbenco", json.dumps([["ManiDataset", "."]])),
    ],
)
def test_list_formats_produce_identical_samples(dataset_root, layout, text):
    (dataset_root / "list").write_text(text, encoding="utf-8", newline="")
    dataset = open_layout(layout, dataset_root / "list")
    assert list_image_mask_names(dataset) == [("Au/c.jpg", None), ("Tp/a b.jpg", "a b.png")]
    assert dataset.problems == []


def test_list_layout_labels_single_column_by_list_name(dataset_root):
    for name in ("x_real.txt", "x_finetune.txt"):
        (dataset_root / name).write_text("Au/c.jpg\n")
    assert list_image_mask_names(open_layout("list", dataset_root / "x_real.txt")) == [
        ("Au/c.jpg", None)
    ]
    assert list_problems(open_layout("list", dataset_root / "x_finetune.txt")) == [
        ("c.jpg", "missing_mask", "left_out")
    ]


def test_imdlbenco_layout_assigns_suite_members_to_subsets(dataset_root):
    (dataset_root / "member.json").write_text(json.dumps([["Au/c.jpg", "Negative"]]))
    (dataset_root / "suite.json").write_text(
        json.dumps({"A": "member.json", "B": str(dataset_root)})
    )
    assert [
        sample.subset for sample in open_layout("imdlbenco", dataset_root / "suite.json").samples
    ] == ["A", "B", "B"]


def test_audit_merges_only_identical_repeated_rows(dataset_root):
    rows = "Tp/a b.jpg,Gt/a b.png\n" * 2 + "Au/c.jpg,\nAu/c.jpg,Gt/a b.png\nTp/missing.jpg,\n"
    (dataset_root / "manifest.csv").write_text("image,mask\n" + rows)
    dataset = open_layout("manifest", dataset_root)
    assert list_image_mask_names(dataset) == [("Tp/a b.jpg", "a b.png")]
    assert list_problems(dataset) == [
        ("a b.jpg", "repeated_row", "kept"),
        ("c.jpg", "repeated_row", "left_out"),
        ("missing.jpg", "missing_image", "left_out"),
    ]


def test_open_dataset_reports_download_source_when_missing(tmp_path):
    with pytest.raises(ForgelocError, match=r"(?s)https://.*Expected layout.*data\.root="):
        open_layout("casia2", tmp_path / "absent")


@pytest.mark.parametrize(
    ("image", "mask", "paired", "split"),
    [
        ("train_images/1.png", "train_masks/1.png", True, "train"),
        ("images/test/1.png", "masks/1.png", True, "test"),
        ("edited/img_1.png", "masks/mask_1.gif", True, None),
        ("images/camA/1.png", "masks/camB/1.png", False, None),
        ("real/images/1.png", "real/masks/1.png", False, None),
    ],
)
def test_folder_layout_pairs_nested_directories(tmp_path, image, mask, paired, split):
    save_image(tmp_path / image, make_image(0))
    save_image(tmp_path / mask, MASK)
    dataset = open_layout("folder", tmp_path)
    expected = [(image, True, split)] if paired else []
    assert [(sample.name, sample.is_forged, sample.split) for sample in dataset.samples] == expected
    assert bool(dataset.problems) != paired


@pytest.fixture
def split_list_root(dataset_root):
    (dataset_root / "train.txt").write_text("TP/A B.JPG Gt/a b.png 1\n")
    (dataset_root / "my_test.txt").write_text("Au/c.jpg None 0\n")
    return dataset_root


def test_list_layout_reads_split_from_file_names(split_list_root):
    assert [sample.split for sample in open_layout("list", split_list_root).samples] == [
        "test",
        "train",
    ]


def test_open_dataset_discards_predefined_split_with_shares(split_list_root):
    assert not open_layout("list", split_list_root, shares=[1, 1, 1]).has_predefined_split


def test_list_layout_defines_no_split_from_single_file(split_list_root):
    assert not open_layout("list", split_list_root / "train.txt").has_predefined_split


def test_audit_excludes_authentic_image_with_nonempty_mask(dataset_root):
    (dataset_root / "manifest.csv").write_text("image,mask,label\nTp/a b.jpg,Gt/a b.png,0\n")
    assert list_problems(open_layout("manifest", dataset_root)) == [
        ("a b.png", "contradictory_label", "left_out")
    ]


def test_manifest_excludes_forgery_with_empty_mask_cell(dataset_root):
    (dataset_root / "manifest.csv").write_text("image,mask,label\nTp/a b.jpg,,1\n")
    assert list_problems(open_layout("manifest", dataset_root)) == [
        ("a b.jpg", "missing_mask", "left_out")
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [("image,kind,label\na,splice,0", "disagree"), ("image,mask_path,label\na,b,1", "rename")],
)
def test_manifest_rejects_ambiguous_labels(tmp_path, text, message):
    (tmp_path / "manifest.csv").write_text(text)
    with pytest.raises(ForgelocError, match=message):
        open_layout("manifest", tmp_path)
