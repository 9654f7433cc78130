from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from forgeloc.data.dataset import open_dataset
from forgeloc.data.sample import Sample
from forgeloc.data.specs import DataSpec
from forgeloc.data.synthesis.blending import match_boundary
from forgeloc.data.synthesis.donors import DonorIndex, compute_thumbnail
from forgeloc.data.synthesis.image_pool import open_image_pool
from forgeloc.data.synthesis.pasting import splice_object
from forgeloc.data.synthesis.regions import select_object
from forgeloc.data.synthesis.removal import remove_region
from forgeloc.data.synthesis.synthesizer import DEFAULT_KIND_WEIGHTS, Synthesizer
from forgeloc.data.synthesis.writer import write_demo_dataset
from helpers import make_image, make_mask, save_image

sample_arguments = given(
    seed=st.integers(0, 10**6),
    kind=st.sampled_from(list(DEFAULT_KIND_WEIGHTS)),
    size=st.sampled_from([32, 100, 256, None]),
)


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    root = tmp_path_factory.mktemp("sources")
    for seed, shape in enumerate([(200, 300), (300, 200), (32, 32), (40, 900), (700, 700)]):
        save_image(root / f"images/{seed}.jpg", make_image(seed, *shape))
        if seed != 1:
            save_image(root / f"masks/{seed}.png", make_mask(*shape))
    return open_image_pool(root)


def make_uniform(level):
    return np.full((96, 96, 3), level, np.uint8)


def generate_sample(pool, seed, kind, size):
    return Synthesizer(pool.source_images, size=size).generate_sample([seed], kind)


def test_open_image_pool_finds_nested_masks(pool):
    has_mask = [image.object_mask is not None for image in pool.source_images]
    assert (has_mask, pool.problems) == ([True, False, True, True, True], [])


def test_open_image_pool_excludes_unusable_files(tmp_path):
    for seed in range(3):
        save_image(tmp_path / f"sources/{seed}.png", make_image(seed))
    save_image(tmp_path / "sources/icon.png", make_image(9, 8, 8))
    (tmp_path / "sources/empty.jpg").write_bytes(b"")
    save_image(tmp_path / "objects/0.png", make_mask())
    save_image(tmp_path / "objects/1.png", make_mask().T)
    images, problems = open_image_pool(tmp_path / "sources", tmp_path / "objects")
    assert [image.object_mask for image in images] == [tmp_path / "objects/0.png", None, None]
    problem_kinds = sorted(problem.kind for problem in problems)
    assert problem_kinds == ["too_small", "unreadable", "wrong_size_mask"]


@sample_arguments
def test_generate_sample_is_deterministic(pool, seed, kind, size):
    expected = generate_sample(pool, seed, kind, size).encode_file()
    assert generate_sample(pool, seed, kind, size).encode_file() == expected


@sample_arguments
def test_generate_sample_matches_arguments(pool, seed, kind, size):
    sample = generate_sample(pool, seed, kind, size)
    assert sample.render_image().shape == sample.original.shape == (*sample.mask.shape, 3)
    assert size is None or sample.mask.shape == (size, size)
    assert sample.mask.any() == (kind != "authentic")
    assert (sample.donor not in (None, sample.host)) == (kind == "splice")


@pytest.mark.parametrize("kind", ["splice", "copy-move", "removal"])
def test_generate_sample_differs_from_authentic_only_near_mask(pool, kind):
    for seed in range(25):
        forged = generate_sample(pool, seed, kind, 128)
        authentic = generate_sample(pool, seed, "authentic", 128)
        assert (forged.host, forged.encoder) == (authentic.host, authentic.encoder)
        difference = cv2.absdiff(forged.pixels, authentic.pixels)
        background = cv2.dilate(forged.mask.astype(np.uint8), np.ones((25, 25))) == 0
        assert difference[forged.mask].mean() > 4
        assert not background.any() or difference[background].mean() < 0.5


@pytest.mark.parametrize("kind", ["splice", "copy-move", "removal"])
def test_generate_sample_follows_area_range(pool, kind):
    def compute_median_area(area_range):
        synthesizer = Synthesizer(pool.source_images[:2], size=128, area_range=area_range)
        return np.median([synthesizer.generate_sample([i], kind).mask.mean() for i in range(15)])

    assert compute_median_area([0.01, 0.02]) < 0.07 < compute_median_area([0.2, 0.3])


def test_generate_sample_takes_donor_from_donor_images(pool):
    hosts, donors = pool.source_images[:2], pool.source_images[2:]
    synthesizer = Synthesizer(hosts, size=64, donor_images=donors)
    samples = [synthesizer.generate_sample([seed], "splice") for seed in range(20)]
    assert {sample.host for sample in samples} == set(hosts)
    assert {sample.donor for sample in samples} == set(donors)


def test_donor_index_prefers_colour_layout_of_host():
    images = [
        Sample(Path(f"{level}.png"), "authentic", thumbnail=compute_thumbnail(make_uniform(level)))
        for level in range(256)
    ]
    index, rng = DonorIndex(images), np.random.default_rng(0)
    donors = [index.sample_donor(rng, images[0], make_uniform(0)) for _ in range(200)]
    levels = np.array([int(donor.image.stem) for donor in donors])
    assert levels.min() > 0
    assert 0.65 < (levels <= 60).mean() < 0.9


def test_select_object_returns_object_within_area_limits():
    labels = np.zeros((100, 100), np.uint8)
    labels[10:30, 10:30], labels[50:, :] = 1, 2
    for seed in range(20):
        region = select_object(np.random.default_rng(seed), labels, 0.01, 0.1)
        assert region[14:26, 14:26].all()
        assert not region[40:].any()
    assert select_object(np.random.default_rng(0), labels, 0.1, 0.4) is None


def test_splice_object_usually_keeps_base_height():
    region = np.zeros((200, 200), bool)
    region[130:170, 80:120] = True
    host, donor = make_image(0, 200, 200), make_image(1, 200, 200)
    edits = [splice_object(np.random.default_rng(i), host, donor, region, 900) for i in range(40)]
    base_rows = np.array([np.nonzero(edit.mask)[0].max() for edit in edits])
    assert (np.abs(base_rows - 170) < 8).mean() > 0.55


def test_remove_region_erases_object():
    image, region = make_uniform(60), np.zeros((96, 96), bool)
    region[30:60, 40:60] = True
    image[region] = 255
    for seed in range(10):
        edited = remove_region(np.random.default_rng(seed), image, region)
        assert edited.mask[region].all()
        assert edited.image[region].mean() < 80


def test_match_boundary_removes_brightness_offset():
    alpha = np.pad(np.ones((32, 32), np.float32), 32)
    matched = match_boundary(make_uniform(200), make_uniform(90), alpha)
    assert np.abs(matched[alpha > 0].astype(int) - 90).max() <= 1


@pytest.mark.slow
def test_write_demo_dataset_is_source_disjoint(tmp_path):
    dataset = open_dataset(DataSpec("manifest", write_demo_dataset(tmp_path)))
    assert dataset.problems == []
    source_splits = {
        (source, sample.split)
        for sample in dataset.samples
        for source in (sample.host, sample.donor)
        if source
    }
    assert len(source_splits) == len({source for source, _ in source_splits}) == 12
