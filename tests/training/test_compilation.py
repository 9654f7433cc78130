"""Compiled training compared with eager training, on the best available device."""

import copy
import shutil

import pytest
import torch

from forgeloc.inference.torch_backend import load_checkpoint
from forgeloc.models.amseanet.blocks import MRF, SCA
from forgeloc.models.amseanet.efe import AdaptiveSmoothFilter
from forgeloc.training.job import train
from helpers import compose_config

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("g++"), reason="requires a C++ compiler"),
]


def concatenate_tensors(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


def test_compiled_bf16_blocks_match_eager_fp32_gradients():
    # Only AMSEANet's blocks: the whole network takes minutes to compile.
    torch.manual_seed(0)
    eager = torch.nn.Sequential(SCA(8), AdaptiveSmoothFilter(8), MRF(8))
    for block in eager[::2]:
        block.project.reset_parameters()
    compiled = copy.deepcopy(eager).to(memory_format=torch.channels_last)
    features = torch.randn(2, 24, 32, 8).permute(0, 3, 1, 2)
    eager(features.contiguous()).square().mean().backward()
    with torch.autocast("cpu"):
        torch.compile(compiled)(features).float().square().mean().backward()
    for compiled_block, eager_block in zip(compiled, eager, strict=True):
        actual = concatenate_tensors(parameter.grad for parameter in compiled_block.parameters())
        expected = concatenate_tensors(parameter.grad for parameter in eager_block.parameters())
        assert (actual - expected).norm() < 0.1 * expected.norm()


def test_compiled_training_matches_eager_parameters_and_buffers(tmp_path):
    common_overrides = [
        "data=demo",
        "budget=smoke",
        "model=aismsnet_dense",
        "test=false",
        "workers=0",
        "fit.epochs=2",
        "fit.steps_per_epoch=4",
        "trainer.precision=fp32",
        "+trainer.check_val_every_n_epoch=3",
        # Adam would amplify the rounding error of a near-zero gradient to a full step.
        "optimizer._target_=torch.optim.SGD",
    ]

    def train_network(name, *overrides):
        train(compose_config("train", *common_overrides, *overrides), tmp_path / name)
        return load_checkpoint(tmp_path / name / "checkpoints/last.ckpt")[1]

    untrained = train_network("untrained", "compile=false", "optimizer.lr=0")
    eager = train_network("eager", "compile=false")
    compiled = train_network("compiled", "compile=true")
    for get_tensors in (torch.nn.Module.parameters, torch.nn.Module.buffers):
        initial, expected, actual = (
            concatenate_tensors(get_tensors(network)) for network in (untrained, eager, compiled)
        )
        assert (actual - expected).norm() < 0.05 * (expected - initial).norm()
