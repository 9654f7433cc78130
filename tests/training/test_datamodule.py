from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from forgeloc.data.sample import AUTHENTIC, SPLICE, Sample
from forgeloc.training import datasets
from forgeloc.training.builders import build_datamodule
from forgeloc.training.data_plan import StoredSource
from forgeloc.training.datamodule import WeightedSourceSampler
from helpers import compose_config, make_image, make_mask, save_image


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """A forgery whose image equals its mask."""
    directory = tmp_path_factory.mktemp("sample")
    image_path = save_image(directory / "image.png", make_mask())
    return Sample(image_path, SPLICE, save_image(directory / "mask.png", make_mask()))


def load_epoch(sample, *overrides, epoch=0):
    """Return the concatenated images and masks of an epoch of four batches."""
    config = compose_config(
        "train", "budget=smoke", "input.size=64", "fit.steps_per_epoch=4", *overrides
    )
    datamodule = build_datamodule(config, [StoredSource(1, [sample])])
    datamodule.trainer = SimpleNamespace(
        global_step=4 * epoch,
        global_rank=0,
        world_size=1,
        accumulate_grad_batches=1,
        strategy=SimpleNamespace(root_device=torch.device("cpu")),
    )
    return [torch.cat(tensors) for tensors in zip(*datamodule.train_dataloader(), strict=True)]


def sample_epochs(sources, epoch_count):
    """Return the indices of `epoch_count` epochs of eight examples."""
    return [
        index
        for epoch in range(epoch_count)
        for index in WeightedSourceSampler(sources, 8, 0, lambda epoch=epoch: 8 * epoch)
    ]


@pytest.fixture(scope="module")
def two_worker_images(sample):
    return load_epoch(sample, "workers=2")[0]


def test_augmentation_differs_between_epochs(sample, two_worker_images):
    next_epoch_images = load_epoch(sample, "workers=2", epoch=1)[0]
    assert len(torch.cat([two_worker_images, next_epoch_images]).unique(dim=0)) > 9


def test_augmentation_differs_between_workers(two_worker_images):
    # The first two batches, of two images each, come from different workers.
    assert not torch.equal(two_worker_images[:2], two_worker_images[2:4])


def test_augmentation_is_independent_of_worker_count(sample, two_worker_images):
    assert torch.equal(load_epoch(sample, "workers=0")[0], two_worker_images)


def test_augmentation_depends_on_seed(sample, two_worker_images):
    assert not torch.equal(load_epoch(sample, "seed=1")[0], two_worker_images)


@pytest.mark.parametrize("overrides", [[], ["augment=dihedral", "input.size=null", "fit.crop=80"]])
def test_augmentation_transforms_mask_with_image(sample, overrides):
    images, masks = load_epoch(sample, *overrides)
    assert masks.any()
    assert ((images[..., 0] > 127) != masks.bool()).float().mean() < 0.01


@pytest.mark.parametrize(("is_independent", "expected_count"), [(True, 4), (False, 2)])
def test_augmentation_combines_flips_only_if_independent(sample, is_independent, expected_count):
    overrides = "augment=flips", f"fit.independent_augmentation={is_independent}"
    masks = load_epoch(sample, "fit.batch_size=16", *overrides)[1]
    assert len(masks.unique(dim=0)) == expected_count


def test_batches_are_independent_of_thread_count(sample, monkeypatch):
    overrides = "augment=wild", "fit.batch_size=16", "workers=0"
    monkeypatch.setattr(datasets, "MAX_CACHE_BYTES", 0)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    multithreaded = load_epoch(sample, *overrides)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    assert all(map(torch.equal, multithreaded, load_epoch(sample, *overrides)))


def test_batches_are_independent_of_cache(sample, monkeypatch):
    cached = load_epoch(sample, "augment=wild")
    monkeypatch.setattr(datasets, "MAX_CACHE_BYTES", 0)
    assert all(map(torch.equal, cached, load_epoch(sample, "augment=wild")))


def test_sampler_draws_each_image_in_proportion_to_source_weight():
    indices = sample_epochs([StoredSource(3, [None] * 9), StoredSource(1, [None] * 4)], 6)
    draw_counts = Counter((index.source_index, index.sample_index) for index in indices)
    assert draw_counts == {(0, i): 4 for i in range(9)} | {(1, i): 3 for i in range(4)}


@pytest.mark.parametrize("shard", [slice(None), slice(1, None, 2)])
def test_sampler_continues_from_position_within_epoch(shard):
    sources = [StoredSource(3, [None] * 9), StoredSource(1, [None] * 4)]
    sampler = WeightedSourceSampler(sources, 8, 0, lambda: 12, shard)
    assert list(sampler) == sample_epochs(sources, 2)[12:][shard]


def test_sampler_assigns_distinct_seeds():
    indices = sample_epochs([StoredSource(3, [None] * 9), StoredSource(1, [None] * 4)], 6)
    assert len({index.seed for index in indices}) == 48


def test_sampler_preserves_small_source_weights():
    indices = sample_epochs([StoredSource(99, [None]), StoredSource(1, [None])], 50)
    draw_counts = Counter(index.source_index for index in indices)
    assert draw_counts == pytest.approx({0: 396, 1: 4}, abs=1)


@pytest.mark.parametrize("needs_reference", [False, True])
def test_validation_dataset_recompresses_authentic_image_only_with_reference(
    needs_reference, tmp_path
):
    pixels = make_image(0)
    authentic_sample = Sample(save_image(tmp_path / "image.png", pixels), AUTHENTIC)
    example = datasets.ValidationDataset([authentic_sample], needs_reference)[0]
    assert np.array_equal(example.image.pixels, pixels) != needs_reference
    assert (
        np.array_equal(example.reference.pixels, pixels)
        if needs_reference
        else not example.reference
    )
