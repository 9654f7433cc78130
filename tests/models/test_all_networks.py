"""Properties of every trainable model, built with its config, dataset and loss."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from forgeloc.bench.torch_workloads import disable_optimizations
from forgeloc.data.dataset import open_dataset
from forgeloc.data.sample import AUTHENTIC, SPLICE, Sample
from forgeloc.data.specs import DataSpec
from forgeloc.inference.detector import Detector
from forgeloc.inference.metadata import METADATA_KEY
from forgeloc.training.builders import build_datamodule, build_module
from forgeloc.training.data_plan import StoredSource
from helpers import compose_config, make_forgery, make_image, make_mask, save_image

MODEL_NAMES = [
    "amseanet",
    pytest.param("guided_noise", marks=pytest.mark.slow),
    "vit_lora",
    "aismsnet",
    "aismsnet_dense",
    "scout",
]
BATCH_SIZE = 4


@pytest.fixture(scope="module")
def forged_samples(tmp_path_factory):
    root = tmp_path_factory.mktemp("pairs")
    mask_path = save_image(root / "mask.png", make_mask())
    return [
        Sample(
            save_image(root / f"{seed}.png", make_forgery(make_image(seed), make_mask())),
            SPLICE,
            mask_path,
            original=save_image(root / f"{seed}_original.png", make_image(seed)),
        )
        for seed in range(BATCH_SIZE)
    ]


def build_module_and_batch(model_name, samples):
    config = compose_config(
        "train",
        f"model={model_name}",
        "budget=smoke",
        "augment=none",
        f"fit.batch_size={BATCH_SIZE}",
        "workers=0",
    )
    module = build_module(config)
    datamodule = build_datamodule(config, [StoredSource(1, samples)])
    return module, next(iter(datamodule.train_dataloader()))


def compute_total_loss(module, batch):
    return sum(module.compute_loss_terms(batch).values())


def fit_batch(module, batch, step_count):
    """Train on one batch and return the loss before each step."""
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    optimizer = torch.optim.Adam(parameters, lr=2e-3)
    losses = []
    for _ in range(step_count):
        optimizer.zero_grad()
        loss = compute_total_loss(module, batch)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def list_parameters_with_gradient(module):
    return [parameter for parameter in module.parameters() if parameter.grad is not None]


def flatten_tensors(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_gradients_reach_trainable_parameters(model_name, forged_samples):
    module, batch = build_module_and_batch(model_name, forged_samples)
    # A branch that ends in a zero-initialized layer receives gradients only after a step.
    fit_batch(module, batch, step_count=3)
    gradients = {
        name: parameter.grad
        for name, parameter in module.named_parameters()
        if parameter.requires_grad
    }
    # The filter of AMSEANet's published fusion cancels out, so nothing uses its bias.
    unused_names = [
        name
        for name, gradient in gradients.items()
        if gradient is None and "filter.bias" not in name
    ]
    assert unused_names == []
    # Some other biases cancel out too, and have a zero gradient.
    is_nonzero = [gradient is not None and bool(gradient.any()) for gradient in gradients.values()]
    assert np.mean(is_nonzero) > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("model_name", MODEL_NAMES)
@pytest.mark.parametrize("image_source", ["synthetic", "coverage"])
def test_model_overfits_one_batch(model_name, image_source, forged_samples, require_dataset):
    samples = forged_samples
    if image_source == "coverage":
        dataset = open_dataset(DataSpec("coverage", require_dataset("coverage")))
        samples = [sample for sample in dataset.samples if sample.mask][:BATCH_SIZE]
    module, batch = build_module_and_batch(model_name, samples)
    losses = fit_batch(module, batch, step_count=25 if model_name == "guided_noise" else 100)
    assert losses[-1] < 0.55 * losses[0]


@pytest.mark.parametrize("model_name", MODEL_NAMES)
@pytest.mark.parametrize("kind", [SPLICE, AUTHENTIC])
def test_bf16_step_is_finite_and_close_to_fp32(model_name, kind, forged_samples):
    samples = forged_samples
    if kind == AUTHENTIC:
        samples = [Sample(sample.original, AUTHENTIC) for sample in forged_samples]
    module, batch = build_module_and_batch(model_name, samples)
    with torch.autocast("cpu"):
        bf16_loss = compute_total_loss(module, batch)
    bf16_loss.backward()
    assert bf16_loss.item() == pytest.approx(compute_total_loss(module, batch).item(), rel=0.05)
    gradients = [parameter.grad for parameter in list_parameters_with_gradient(module)]
    assert flatten_tensors(gradients).isfinite().all()


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_optimized_step_matches_eager_step(model_name, forged_samples):
    optimized_module, batch = build_module_and_batch(model_name, forged_samples)
    eager_module, _ = build_module_and_batch(model_name, forged_samples)
    disable_optimizations(eager_module)
    for module in (optimized_module, eager_module):
        torch.manual_seed(0)
        compute_total_loss(module, batch).backward()
    optimized_parameters = list_parameters_with_gradient(optimized_module)
    eager_parameters = list_parameters_with_gradient(eager_module)

    # The gradients test the channels-last memory format.
    actual = flatten_tensors(parameter.grad for parameter in optimized_parameters)
    expected = flatten_tensors(parameter.grad for parameter in eager_parameters)
    assert (actual - expected).norm() < 0.02 * expected.norm()

    # The updates from identical gradients test the fused optimizer.
    initial_values = flatten_tensors(eager_parameters)
    for source, destination in zip(optimized_parameters, eager_parameters, strict=True):
        destination.grad.copy_(source.grad)
    optimized_module.optimizer_factory(optimized_parameters).step()
    eager_module.optimizer_factory(eager_parameters).step()
    actual = flatten_tensors(optimized_parameters) - initial_values
    expected = flatten_tensors(eager_parameters) - initial_values
    assert (actual - expected).norm() < 0.001 * expected.norm()


@pytest.mark.parametrize("model_name", MODEL_NAMES)
def test_reloaded_checkpoint_predicts_same_map_at_any_size(model_name, forged_samples, tmp_path):
    module, batch = build_module_and_batch(model_name, forged_samples)
    fit_batch(module, batch, step_count=1)
    if "size" in module.metadata.input:
        module.metadata = replace(module.metadata, input=module.metadata.input | {"size": None})
    checkpoint_path = tmp_path / "model.ckpt"
    torch.save(
        {METADATA_KEY: module.metadata.to_dict(), "state_dict": module.state_dict()},
        checkpoint_path,
    )
    original_detector = module.eval().build_detector()
    reloaded_detector = Detector.load(checkpoint_path, "cpu")
    for shape in ((1, 1), (3, 50), (67, 45)):
        reference = make_image(0, *shape)
        image = make_forgery(reference, make_mask(*shape))
        expected = original_detector.predict(image, reference).map
        assert expected.shape == shape
        assert np.array_equal(reloaded_detector.predict(image, reference).map, expected)


@pytest.mark.parametrize("caller_precision", ["tf32", "ieee"])
def test_forward_pass_disables_tf32_temporarily(caller_precision, forged_samples):
    module, batch = build_module_and_batch("amseanet", forged_samples)
    cudnn = torch.backends.cudnn
    observed_settings = []
    module.network.head.register_forward_hook(
        lambda *_: observed_settings.append((cudnn.conv.fp32_precision, cudnn.allow_tf32))
    )
    try:
        cudnn.conv.fp32_precision = caller_precision
        compute_total_loss(module, batch)
        module.eval().build_detector().predict(make_image(0))
        assert observed_settings == [("ieee", False)] * 2
        assert cudnn.conv.fp32_precision == caller_precision
    finally:
        cudnn.allow_tf32 = True
