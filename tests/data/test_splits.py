import logging
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from forgeloc.data.dataset import open_dataset, split_dataset
from forgeloc.data.sample import Sample
from forgeloc.data.specs import DataSpec
from forgeloc.data.split_file import write_split
from forgeloc.data.splits import draw_split, remove_split_leaks
from forgeloc.errors import FileError
from helpers import (
    list_problems,
    make_forgery,
    make_image,
    make_mask,
    save_image,
    write_folder_dataset,
)

PROPORTIONS = (70, 10, 20)


def make_samples(source_pairs):
    """Create a forgery per (host, donor) pair, or an authentic sample if the donor is None."""
    return [
        Sample(
            Path(f"{i}"),
            "authentic" if donor is None else "splice",
            name=f"{i:04}",
            host=f"p{host}",
            donor=None if donor is None else f"p{donor}",
        )
        for i, (host, donor) in enumerate(source_pairs)
    ]


source_indices = st.integers(0, 30)
source_pairs = st.tuples(source_indices, st.none() | source_indices)
sample_lists = st.lists(source_pairs, max_size=80).map(make_samples)
split_arguments = given(
    samples=sample_lists,
    sizes=st.sampled_from([PROPORTIONS, (65, 0, 35), (5, 1, 2), (1, 0, 0)]),
    exact=st.booleans(),
    seed=st.integers(0, 9),
)


def assert_source_disjoint(samples):
    source_splits = {
        (source, sample.split)
        for sample in samples
        if sample.split != "unused"
        for source in (sample.host, sample.donor)
        if source
    }
    assert len(source_splits) == len({source for source, _ in source_splits})


@split_arguments
def test_draw_split_is_source_disjoint(samples, sizes, exact, seed):
    assert_source_disjoint(draw_split(samples, sizes, exact=exact, seed=seed))


@split_arguments
def test_draw_split_is_independent_of_input_order(samples, sizes, exact, seed):
    expected = draw_split(samples, sizes, exact=exact, seed=seed)
    shuffled = random.Random(seed).sample(samples, len(samples))
    assert draw_split(shuffled, sizes, exact=exact, seed=seed) == expected
    assert [sample.name for sample in expected] == [sample.name for sample in samples]


@split_arguments
def test_draw_split_assigns_nothing_to_zero_size_split(samples, sizes, exact, seed):
    size_by_split = dict(zip(("train", "val", "test"), sizes, strict=True))
    splits = {sample.split for sample in draw_split(samples, sizes, exact=exact, seed=seed)}
    assert all(size_by_split[split] > 0 for split in splits - {"unused"})


@given(sample_lists, st.randoms(use_true_random=False))
def test_remove_split_leaks_preserves_test_split(samples, rng):
    samples = [replace(sample, split=rng.choice(["train", "val", "test"])) for sample in samples]
    disjoint_samples, problems = remove_split_leaks(samples)
    assert_source_disjoint(disjoint_samples)
    expected = [sample for sample in samples if sample.split == "test"]
    assert [sample for sample in disjoint_samples if sample.split == "test"] == expected
    assert len(problems) == sum(sample.split == "unused" for sample in disjoint_samples)


def test_draw_split_matches_stored_assignment():
    samples = draw_split(make_samples((i, (i * 7 + 1) % 24) for i in range(24)), PROPORTIONS)
    # The train_sources letter distinguishes train, val, test and unused.
    assert "".join(sample.split[1] for sample in samples) == "rrraeerrrrrreearrrrneenr"


def test_draw_split_cuts_path_graph_to_exact_counts(caplog):
    with caplog.at_level(logging.INFO):
        samples = draw_split(
            make_samples((i, i + 1) for i in range(200)), (150, 10, 30), exact=True
        )
    split_counts = Counter(sample.split for sample in samples)
    assert split_counts == {"train": 150, "val": 10, "test": 30, "unused": 10}
    assert "host and donor are in different splits" in caplog.text


def test_draw_split_uses_proportions_when_counts_are_infeasible(caplog):
    with caplog.at_level(logging.INFO):
        samples = draw_split(make_samples((i, i) for i in range(32)), (1300, 100, 200), exact=True)
    assert Counter(sample.split for sample in samples) == {"train": 26, "val": 2, "test": 4}
    assert "in proportion" in caplog.text


def test_split_dataset_groups_near_duplicates_without_source_ids(tmp_path):
    write_folder_dataset(tmp_path, range(10), range(10))
    for seed in range(10):
        save_image(
            tmp_path / f"images/{seed}_variant.jpg",
            make_forgery(make_image(seed), make_mask()[::-1]),
            quality=90,
        )
        save_image(tmp_path / f"masks/{seed}_variant.png", make_mask()[::-1])
    samples = split_dataset(open_dataset(DataSpec("folder", tmp_path))).samples
    source_splits = {(sample.image.name[0], sample.split) for sample in samples}
    assert Counter(split for _, split in source_splits) == {"train": 7, "val": 1, "test": 2}


def test_split_file_round_trips(tmp_path):
    root = write_folder_dataset(tmp_path / "data", range(10), range(10, 15))
    save_image(root / "authentic/=1+1.png", make_image(99))
    dataset = split_dataset(open_dataset(DataSpec("folder", root, split_seed=3)))
    write_split(tmp_path / "split.csv", dataset.samples, dataset.base)
    assert (
        open_dataset(DataSpec("folder", root, split_file=tmp_path / "split.csv")).samples
        == dataset.samples
    )


def test_split_file_reports_inapplicable_rows(tmp_path):
    write_folder_dataset(tmp_path, range(3), [0])
    path = tmp_path / "split.csv"
    path.write_text(
        "image,split\nimages/0.png,Test\nauthentic/0.png,train\nTp\\1.png,valid\nx.png,test\n"
    )
    dataset = open_dataset(DataSpec("folder", tmp_path, split_file=path))
    assert [sample.split for sample in dataset.samples] == ["unused", "test", "val", "unused"]
    assert {("0.png", "split_leak", "left_out"), ("x.png", "missing_image", "left_out")} <= set(
        list_problems(dataset)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,split\na,tset", "split must be one of .* got 'tset'"),
        ("image,split\na,val\na,test", "must be in one split, got val and test"),
        ("image,split\na,val", "none of the images"),
        ("image,split,format_version\nimages/0.png,val,2", "newer forgeloc"),
    ],
)
def test_split_file_rejects_invalid_content(tmp_path, text, message):
    write_folder_dataset(tmp_path, [0])
    path = tmp_path / "split.csv"
    path.write_text(text)
    with pytest.raises(FileError, match=message):
        open_dataset(DataSpec("folder", tmp_path, split_file=path))


@pytest.mark.parametrize(
    ("test_sources", "train_sources"),
    [
        ("Beach,,", "beach,,"),
        ("7,,", "x,7.0,"),
        (",,", ",images/0.png,"),
        ("a,,", "b,.\\Images\\0.png,"),
        (",,o.png", ",,o.png"),
    ],
)
def test_manifest_detects_leak_for_equivalent_source_ids(tmp_path, test_sources, train_sources):
    write_folder_dataset(tmp_path, range(2))
    save_image(tmp_path / "o.png", make_image(9))
    (tmp_path / "manifest.csv").write_text(
        "image,mask,split,host,donor,original\n"
        f"images/0.png,masks/0.png,test,{test_sources}\n"
        f"images/1.png,masks/1.png,train,{train_sources}\n"
    )
    assert list_problems(open_dataset(DataSpec("manifest", tmp_path))) == [
        ("1.png", "split_leak", "left_out")
    ]
