import json

import numpy as np
import pytest

from forgeloc.data.dataset import open_dataset
from forgeloc.data.specs import DataSpec
from helpers import list_problems, make_image, make_mask, save_image

MASK = make_mask()


def write_directory(root, image_names, mask_names, first_seed=0):
    for seed, name in enumerate(image_names, first_seed):
        save_image(root / f"Tp/{name}.jpg", make_image(seed))
    for name in mask_names:
        save_image(root / f"Gt/{name}.png", MASK)
    return root


def open_imdlbenco(root):
    return open_dataset(DataSpec("imdlbenco", root))


def test_empty_mask_labels_image_authentic(tmp_path):
    write_directory(tmp_path, "abc", "a")
    save_image(tmp_path / "Gt/b.png", np.zeros_like(MASK))
    save_image(tmp_path / "Gt/c.png", np.ones_like(MASK))
    dataset = open_imdlbenco(tmp_path)
    assert [(sample.kind, bool(sample.mask)) for sample in dataset.samples] == [
        ("forged", True),
        ("authentic", False),
    ]
    assert list_problems(dataset) == [
        ("b.png", "empty_mask", "kept"),
        ("c.png", "full_mask", "left_out"),
    ]


def test_directory_pairs_by_sorted_order_if_no_names_match(tmp_path, caplog):
    dataset = open_imdlbenco(write_directory(tmp_path, ["a", "B", "c"], ["x1", "x10", "x2"]))
    assert {sample.image.stem: sample.mask.stem for sample in dataset.samples} == {
        "B": "x1",
        "a": "x10",
        "c": "x2",
    }
    assert list_problems(dataset) == [("Gt", "paired_by_order", "kept")]
    assert "paired by sorted order" in caplog.text


def test_directory_pairs_by_name_if_any_name_matches(tmp_path):
    dataset = open_imdlbenco(write_directory(tmp_path, "abc", "cde"))
    assert [(sample.image.stem, sample.mask.stem) for sample in dataset.samples] == [("c", "c")]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("z", "Tp has 2 images and Gt has 3 masks"), ("y", "b.jpg is 96×64 and y.png is 48×32")],
)
def test_directory_rejects_sorted_order_if_counts_or_sizes_differ(tmp_path, name, cause):
    write_directory(tmp_path, "ab", "xy")
    save_image(tmp_path / f"Gt/{name}.png", make_mask(32, 48))
    dataset = open_imdlbenco(tmp_path)
    assert dataset.samples == []
    assert cause in dataset.problems[0].message


def test_sorted_order_excludes_only_the_unreadable_pair(tmp_path):
    write_directory(tmp_path, "abc", "xyz")
    (tmp_path / "Tp/b.jpg").write_bytes(b"")
    assert [sample.mask.stem for sample in open_imdlbenco(tmp_path).samples] == ["x", "z"]


def test_folder_layout_does_not_pair_by_sorted_order(tmp_path):
    assert open_dataset(DataSpec("folder", write_directory(tmp_path, "ab", "xy"))).samples == []


def test_training_mix_assigns_shared_image_to_first_member(tmp_path):
    write_directory(tmp_path / "one", "a", "a")
    write_directory(tmp_path / "two", "b", "b", first_seed=1)
    pairs = [["one/Tp/a.jpg", "one/Gt/a.png"], ["two/Tp/b.jpg", "two/Gt/b.png"]]
    (tmp_path / "both.json").write_text(json.dumps(pairs))
    mix = [["ManiDataset", "one"], ["JsonDataset", "both.json"]]
    (tmp_path / "mix.json").write_text(json.dumps(mix))
    dataset = open_imdlbenco(tmp_path / "mix.json")
    assert [sample.member for sample in dataset.samples] == ["one", "both.json"]
