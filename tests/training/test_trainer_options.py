import copy

import pytest
import torch
from timm.layers import BatchNormAct2d
from torch import nn

from forgeloc.errors import ForgelocError
from forgeloc.training.hardware import get_first_device
from forgeloc.training.job import train
from forgeloc.training.trainer_options import TimmSyncBatchNorm, build_trainer
from helpers import compose_config, read_csv_rows


def run_training(run_directory, *overrides):
    """Train without testing, and return the content of `last.ckpt`."""
    train(compose_config("train", *overrides, "test=false"), run_directory)
    return torch.load(run_directory / "checkpoints/last.ckpt", weights_only=True)


def list_validated_steps(run_directory):
    rows = read_csv_rows(run_directory / "logs/version_0/metrics.csv")
    return [int(row["step"]) + 1 for row in rows if row["val/f1"]]


def test_sync_batchnorm_preserves_activation_and_state_keys():
    torch.manual_seed(0)
    network = nn.Sequential(nn.BatchNorm2d(3), BatchNormAct2d(3, act_layer=nn.SiLU)).eval()
    converted = TimmSyncBatchNorm().apply(copy.deepcopy(network)).eval()
    images = torch.randn(2, 3, 4, 4)
    assert all(isinstance(layer, nn.SyncBatchNorm) for layer in converted)
    assert list(converted.state_dict()) == list(network.state_dict())
    torch.testing.assert_close(converted(images), network(images))


@pytest.mark.parametrize(
    ("overrides", "is_expected"), [([], True), (["+trainer.sync_batchnorm=false"], False)]
)
def test_build_trainer_selects_timm_sync_batchnorm(overrides, is_expected):
    config = compose_config("train", "trainer.accelerator=cpu", "trainer.devices=2", *overrides)
    options = {"precision": 32, "strategy": "ddp_spawn", "plugins": [], "sync_batchnorm": True}
    layer_sync = build_trainer(config, [], options).strategy._layer_sync
    assert isinstance(layer_sync, TimmSyncBatchNorm if is_expected else type(None))


@pytest.mark.slow
def test_accumulated_batches_equal_double_batch(small_data_overrides, tmp_path, monkeypatch):
    # Batch statistics would depend on the batch size; plain_bce is a mean over images.
    monkeypatch.setattr(nn.BatchNorm2d, "forward", lambda _, features: features)
    overrides = [
        *small_data_overrides,
        "model=vit_lora",
        "loss=plain_bce",
        "trainer.precision=fp32",
    ]
    overrides += ["optimizer._target_=torch.optim.SGD", "optimizer.lr=0.1"]
    expected = run_training(tmp_path / "double", *overrides, "fit.batch_size=4")
    actual = run_training(
        tmp_path / "accumulated",
        *overrides,
        "fit.batch_size=2",
        "+trainer.accumulate_grad_batches=2",
    )
    assert actual["global_step"] == expected["global_step"]
    torch.testing.assert_close(actual["state_dict"], expected["state_dict"])


@pytest.mark.parametrize(
    ("override", "expected_steps"),
    [("+trainer.check_val_every_n_epoch=2", [4, 6]), ("+trainer.max_steps=3", [2, 3])],
)
def test_train_validates_last_step(override, expected_steps, small_data_overrides, tmp_path):
    run_training(tmp_path, *small_data_overrides, "fit.epochs=3", override)
    assert list_validated_steps(tmp_path) == expected_steps


def test_train_applies_early_stopping_callback(small_data_overrides, tmp_path):
    callback = "_target_:lightning.pytorch.callbacks.EarlyStopping,monitor:val/f1,mode:max"
    override = f"+trainer.callbacks=[{{{callback},patience:1,min_delta:1}}]"
    checkpoint = run_training(tmp_path, *small_data_overrides, "fit.epochs=5", override)
    assert checkpoint["global_step"] == 4


@pytest.mark.parametrize(
    ("devices", "device", "expected"),
    [([2, 3], "cuda", "cuda:2"), (2, "cuda", "cuda"), ([0], "cpu", "cpu")],
)
def test_get_first_device_follows_device_list(devices, device, expected):
    assert get_first_device(devices, device) == expected


def test_several_nodes_require_rendezvous_variables(small_data_overrides, tmp_path, monkeypatch):
    monkeypatch.delenv("NODE_RANK", raising=False)
    with pytest.raises(ForgelocError, match=r"num_nodes=2 requires .*NODE_RANK"):
        run_training(tmp_path, *small_data_overrides, "+trainer.num_nodes=2")
