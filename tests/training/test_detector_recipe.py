"""`experiment=detector`: its configs, its training mix and its augmentations."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from forgeloc.config import compose_train_config
from forgeloc.losses import BCE, Dice, TopK
from forgeloc.models.vit_lora import ViTLoRA
from forgeloc.runs.directory import RunDirectory
from forgeloc.training import detector_augment
from forgeloc.training.builders import build_datamodule, build_module
from forgeloc.training.data_plan import SyntheticSource, build_data_plan
from forgeloc.training.datasets import SampleIndex
from forgeloc.training.optimizers import create_optimizer
from helpers import make_image, make_mask, read_csv_rows, save_image
from hydra_process import run_forked_train
from recipe_helpers import write_casia, write_cocoglide, write_duts, write_voc

GEOMETRIC_TRANSFORMS = [
    detector_augment.EmbedInPage(p=1),
    detector_augment.Degrade(p=1),
    detector_augment.CropWindow(p=1),
    detector_augment.ResizeToSquare(p=1, size=80),
    detector_augment.ScaleToCrop(p=1, reduction_probability=1),
]


@pytest.fixture(scope="module")
def data_overrides(tmp_path_factory):
    """Mock datasets in which CASIA v2 and the camera photos contain all sources of CASIA v1."""
    root = tmp_path_factory.mktemp("datasets")
    write_casia(root / "casia1", range(6), "Sp", 4)
    write_casia(root / "casia2", range(9), "Tp", 5)
    write_cocoglide(root / "cocoglide", range(10, 13))
    write_voc(root / "voc", range(20, 23))
    write_duts(root / "duts", range(30, 33))
    for seed in range(6):
        save_image(root / f"camera/{seed}.png", make_image(seed))
    directories = {"casia2": "casia2", "cocoglide": "cocoglide"}
    directories |= {f"synthetic_{name}": name for name in ("voc", "duts", "camera")}
    overrides = ["experiment=detector", "budget=smoke", "data.shares=[1,1,1]"]
    overrides += [f"mix.{key}.root={root / name}" for key, name in directories.items()]
    return [*overrides, f"data.root={root / 'casia1'}"]


@pytest.fixture(scope="module")
def plan(data_overrides, tmp_path_factory):
    run_directory = RunDirectory(tmp_path_factory.mktemp("run"))
    return build_data_plan(compose_train_config(data_overrides), run_directory)


@pytest.mark.parametrize(
    ("stream", "budget", "expected"),
    [
        ("scout", "paper", ("scout", None, 256, 8e-4)),
        ("scout", "cpu", ("scout", None, 256, 8e-4)),
        ("small", "paper", (None, 448, None, 3e-4)),
        ("small", "cpu", (None, 336, None, 1.5e-4)),
        ("large", "paper", (None, 448, None, 6e-4)),
        ("large", "cpu", (None, 224, None, 6e-4)),
    ],
)
def test_detector_config_composes_for_stream_and_budget(stream, budget, expected):
    config = compose_train_config(["experiment=detector", f"stream={stream}", f"budget={budget}"])
    assert (config.init, config.input["size"], config.fit.crop, config.optimizer["lr"]) == expected
    assert config.loss["weights"] == {"bce": 2, "dice": 1, "image": 0.25}
    assert (config.fit.minutes is None) == (budget == "paper")


def test_detector_plan_has_documented_shares(plan):
    shares = dict.fromkeys(["forged", "authentic", "synthetic"], 0)
    for source in plan.sources:
        label = "forged" if source.samples[0].is_forged else "authentic"
        shares["synthetic" if isinstance(source, SyntheticSource) else label] += source.weight
    assert shares == pytest.approx({"forged": 27, "authentic": 13, "synthetic": 60}, abs=0.1)


def test_detector_plan_excludes_held_out_sources(plan):
    held_out = [sample for sample in plan.split_samples if sample.split in ("val", "test")]
    training = [sample for source in plan.sources for sample in source.samples]
    for source in plan.sources:
        if isinstance(source, SyntheticSource):
            training += source.synthesizer.donor_images
    held_out_hosts = {sample.host for sample in held_out}
    assert len(held_out_hosts) == 4
    assert held_out_hosts.isdisjoint(sample.host for sample in training)
    # The camera photos have no ID, so only their fingerprints can exclude them.
    camera_stems = {
        sample.image.stem for sample in training if sample.image.parent.name == "camera"
    }
    assert camera_stems == {str(n) for n in range(6) if f"casia:ani{n:05}" not in held_out_hosts}


@pytest.mark.parametrize("stream", ["scout", "small"])
def test_detector_examples_have_one_shape(plan, data_overrides, stream):
    config = compose_train_config([*data_overrides, f"stream={stream}"])
    dataset = build_datamodule(config, plan.sources).train_dataset
    for seed in range(60):
        image, mask = dataset[SampleIndex(seed % len(plan.sources), 0, (seed,))]
        assert (image.shape, mask.shape) == ((64, 64, 3), (64, 64))


@pytest.mark.parametrize("transform", GEOMETRIC_TRANSFORMS, ids=lambda item: type(item).__name__)
@given(seed=st.integers(0, 10**6), crop_size=st.sampled_from([48, 128]))
def test_transform_keeps_mask_aligned(transform, seed, crop_size):
    mask = make_mask()
    image = np.where(mask[..., None], np.uint8([255, 0, 0]), np.uint8([0, 0, 0]))
    image, mask = transform(np.random.default_rng(seed), image, mask, crop_size)
    assert image.shape[:2] == mask.shape
    is_red = image[..., 0] > 127
    assert (is_red & mask).sum() >= 0.8 * mask.sum()


def test_degrade_is_independent_of_label():
    image, transform = make_image(0), detector_augment.Degrade(p=1)
    for seed in range(20):
        forged, authentic = (
            transform(np.random.default_rng(seed), image, mask, 0)[0]
            for mask in (make_mask(), np.zeros_like(make_mask()))
        )
        assert np.array_equal(forged, authentic)


def test_vit_lora_applies_training_options():
    network = ViTLoRA("test_vit", train_patch_embedding=True, head_bias=-2.5, head_gain=2)
    assert network.vit.patch_embed.proj.weight.requires_grad
    assert not ViTLoRA("test_vit").vit.patch_embed.proj.weight.requires_grad
    assert network.head[-1].bias.tolist() == [-2.5]
    assert network.head[-2][1].weight.unique().tolist() == [2]


@pytest.mark.sweeps
def test_detector_sweep_trains_every_stream(data_overrides, tmp_path):
    run_forked_train(tmp_path, *data_overrides, "fit.epochs=1", "hydra.sweep.dir=sweep")
    assert len(list(tmp_path.glob("sweep/*/checkpoints/last.ckpt"))) == 3
    assert len(read_csv_rows(tmp_path / "sweep/table.csv")) == 3


def test_detector_optimizer_scales_rates_and_exempts_biases():
    module = build_module(compose_train_config(["experiment=detector", "budget=smoke"]))
    optimizer = create_optimizer(module.optimizer_factory, module.network)
    settings = {
        parameter: (group["lr"], group["weight_decay"])
        for group in optimizer.param_groups
        for parameter in group["params"]
    }
    for name, expected in {
        "vit.patch_embed.proj.weight": (3e-5, 0.03),
        "vit.blocks.0.attn.qkv.up.weight": (3e-4, 0.03),
        "head.2.bias": (9e-4, 0),
    }.items():
        assert settings[module.network.get_parameter(name)] == pytest.approx(expected)


def test_bce_weights_pixels_near_boundary():
    logits, target = torch.zeros(1, 1, 1, 16, requires_grad=True), torch.zeros(1, 1, 1, 16)
    target[..., 8:] = 1
    BCE(boundary_weight=7)(logits, target).backward()
    weights = logits.grad.abs().flatten() / logits.grad.abs().min()
    assert weights[4:12].tolist() == pytest.approx([1, 2, 3, 4, 4, 3, 2, 1])


def test_dice_adds_smoothing():
    loss = Dice(smoothing=1)(torch.full((1, 1, 1, 3), -50.0), torch.ones(1, 1, 1, 3))
    assert loss.item() == pytest.approx(0.75)


def test_top_k_scores_highest_window_against_image_label():
    logits, target = torch.full((1, 1, 64, 64), -9.0), torch.zeros(1, 1, 64, 64)
    logits[..., :8, :8] = 2
    assert TopK()(logits, target).item() == pytest.approx(np.log1p(np.exp(2)))
    target[..., 50:, 50:] = 1
    assert TopK()(logits, target).item() == pytest.approx(np.log1p(np.exp(-2)))
