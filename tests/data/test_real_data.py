"""Tests on the public datasets; each is skipped if its files are not under $FORGELOC_DATA."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from forgeloc.data.dataset import open_dataset
from forgeloc.data.fingerprints import flag_source_overlap
from forgeloc.data.layouts import LAYOUTS
from forgeloc.data.layouts.casia import add_casia_sources
from forgeloc.data.sample import Sample, get_relative_name
from forgeloc.data.specs import DataSpec
from forgeloc.data.splits import draw_split
from helpers import list_problems, read_csv_rows


@pytest.fixture(scope="module")
def casia1(require_dataset):
    return open_dataset(
        DataSpec(
            "casia1", require_dataset("casia1"), split_file=require_dataset("casia1_reference.csv")
        )
    )


@pytest.mark.slow
def test_casia1_layout_matches_reference_table(casia1, require_dataset):
    rows = {row["image"]: row for row in read_csv_rows(require_dataset("casia1_reference.csv"))}
    assert Counter(sample.is_forged for sample in casia1.samples) == {True: 920, False: 800}
    for sample in casia1.samples:
        row = rows[sample.name]
        assert (sample.kind, sample.split) == (row["kind"], row["split"])
        if sample.is_forged:
            assert get_relative_name(sample.mask, casia1.base) == row["mask"]
            assert get_relative_name(sample.original, casia1.base) == row["host"]
            assert (
                not row["donor"]
                or get_relative_name(sample.donor_original, casia1.base) == row["donor"]
            )


def assert_mask_covers_change(sample):
    image, mask = sample.load_image_and_mask()
    change = cv2.absdiff(image, sample.load_original())
    assert change[mask].mean() > 5 * change[~mask].mean()


@pytest.mark.slow
def test_audit_reports_known_casia1_defects(casia1):
    assert list_problems(casia1) == [
        ("Sp_D_CNN_A_sec0012_ani0007_0275_gt.png", "rotated_mask", "mended"),
        ("Sp_D_NNN_A_cha0039_nat0019_0320_gt.png", "inverted_mask", "mended"),
        ("Sp_D_NRN_A_sce0011_cha0011_0542.jpg", "missing_mask", "left_out"),
    ]


@pytest.mark.slow
def test_audit_repairs_known_casia1_masks(casia1):
    repaired_samples = [sample for sample in casia1.samples if sample.repairs]
    assert len(repaired_samples) == 2
    for sample in repaired_samples:
        assert_mask_covers_change(sample)


def test_audit_repairs_known_coverage_mask_sizes(require_dataset):
    samples = {
        sample.image.stem: sample
        for sample in open_dataset(DataSpec("coverage", require_dataset("coverage"))).samples
    }
    assert (samples["41t"].repairs, samples["55t"].repairs) == (("crop",), ("resize",))
    for name in ("41t", "55t"):
        assert_mask_covers_change(samples[name])


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["casia2", "columbia", "coverage", "imd2020", "korus", "nist16"])
def test_layout_loads_aligned_masks_of_correct_polarity(require_dataset, layout):
    forged = [
        sample
        for sample in open_dataset(DataSpec(layout, require_dataset(layout))).samples
        if sample.mask
    ][:30]
    area_fractions = []
    for image, mask in map(Sample.load_image_and_mask, forged):
        assert mask.shape == image.shape[:2]
        area_fractions.append(mask.mean())
    assert 0 < np.median(area_fractions) < 0.5


@pytest.mark.slow
def test_flag_source_overlap_links_casia_versions(casia1, require_dataset):
    samples = open_dataset(DataSpec("casia2", require_dataset("casia2"))).samples
    flags = flag_source_overlap(samples, casia1.samples)
    overlaps = {sample.image.stem: flag for sample, flag in zip(samples, flags, strict=True)}
    assert overlaps["Au_ani_00001"]
    assert overlaps["Tp_D_CNN_M_B_nat10139_nat00097_11948"]
    assert not overlaps["Au_arc_30689"]


def test_draw_split_reaches_published_casia2_counts(require_dataset):
    names = require_dataset("lists/casia2/tp_list.txt").read_text().split()
    samples = [
        replace(add_casia_sources(Sample(Path(name), "forged")), name=name) for name in names
    ]
    splices = [sample for sample in samples if sample.kind == "splice"]
    splices = draw_split(splices, LAYOUTS["casia2"].default_counts, exact=True)
    split_counts = Counter(sample.split for sample in splices)
    assert split_counts == {"train": 1300, "val": 100, "test": 200, "unused": 228}
    # Parse the sources from the names again, independently of the layout.
    source_splits = {
        (source, sample.split)
        for sample in splices
        if sample.split != "unused"
        for source in sample.name.split("_")[5:7]
    }
    assert len(source_splits) == len({source for source, _ in source_splits})


@pytest.mark.parametrize(
    ("name", "forged_count", "authentic_count"),
    [
        ("mvss_casia1.txt", 920, 800),
        ("mvss_coverage.txt", 100, 100),
        ("trufor_coverage_*.txt", 100, 100),
        ("catnet_columbia.txt", 180, 0),
    ],
)
def test_list_layout_parses_published_lists(require_dataset, name, forged_count, authentic_count):
    directory = require_dataset("lists")
    listing = LAYOUTS["list"].list_samples(directory / name, directory)
    label_counts = Counter(sample.is_forged for sample in listing.samples)
    assert (label_counts[True], label_counts[False]) == (forged_count, authentic_count)
    assert listing.problems == []
