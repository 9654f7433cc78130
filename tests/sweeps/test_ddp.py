"""Training on two CPU processes, with five validation images so that the shards are uneven."""

import json

import pytest
import torch

from forgeloc.config import compose_evaluate_config
from forgeloc.evaluation.job import evaluate
from hydra_process import run_forked_train, run_train_command, write_paired_dataset

OTHER_MODELS = ("guided_noise", "vit_lora", "scout", "aismsnet", "aismsnet_dense")


@pytest.fixture(scope="module")
def ddp_overrides(tmp_path_factory):
    data_overrides = write_paired_dataset(tmp_path_factory.mktemp("paired"), counts=(8, 5, 5))
    return [*data_overrides, "trainer.devices=2", "fit.batch_size=4", "fit.minutes=9"]


def evaluate_split(run_directory, split):
    config = compose_evaluate_config([f"checkpoint={run_directory}", f"part={split}"])
    (metrics,) = evaluate(config, run_directory.with_name(split))
    return metrics


@pytest.mark.parametrize(
    ("model", "run_train"),
    [
        pytest.param("amseanet", run_train_command, marks=pytest.mark.slow, id="amseanet"),
        *(
            pytest.param(model, run_forked_train, marks=pytest.mark.sweeps, id=model)
            for model in OTHER_MODELS
        ),
    ],
)
def test_ddp_metrics_match_single_process(model, run_train, ddp_overrides, tmp_path):
    output = run_train(tmp_path, f"model={model}", *ddp_overrides, "hydra.run.dir=run")
    assert output.count("Epoch 2/2") == 1
    summary = json.loads((tmp_path / "run/finished.json").read_text())
    test_metrics = evaluate_split(tmp_path / "run", "test")
    validation_metrics = evaluate_split(tmp_path / "run", "val")
    assert (summary["steps"], test_metrics["n_forged"], validation_metrics["n_forged"]) == (4, 5, 5)
    assert summary["metrics"] == [test_metrics]
    checkpoint = torch.load(tmp_path / "run/checkpoints/last.ckpt", weights_only=True)
    best_f1 = checkpoint["callbacks"]["Checkpoints"]["best_f1"]
    assert best_f1 == pytest.approx(validation_metrics["f1"], abs=1e-4)
