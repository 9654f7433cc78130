"""The sweeps of `conf/experiment/` and the papers' tables that they reproduce."""

import itertools
from pathlib import Path

import pytest
import torch
import yaml

from forgeloc.config import compose_train_config
from forgeloc.errors import ForgelocError
from forgeloc.models.network import build_network, disable_pretrained
from forgeloc.tables.published import load_published_table
from forgeloc.training.builders import instantiate_config
from helpers import read_csv_rows
from hydra_process import run_forked_train, write_paired_dataset

EXPERIMENT_DIRECTORY = Path(__file__).parents[2] / "conf/experiment"
EXPERIMENTS = sorted({path.stem for path in EXPERIMENT_DIRECTORY.glob("*.yaml")} - {"detector"})


def list_sweep_rows(experiment):
    content = yaml.safe_load((EXPERIMENT_DIRECTORY / f"{experiment}.yaml").read_text())
    parameters = content["hydra"]["sweeper"]["params"]
    choices = [[f"{key}={value}" for value in text.split(",")] for key, text in parameters.items()]
    return list(itertools.product(*choices))


@pytest.fixture(scope="module", params=EXPERIMENTS)
def experiment_configs(request):
    """An experiment's name, and its configs at the paper's budget by the overrides of each row."""
    overrides = [f"experiment={request.param}", "init=pretrained"]
    rows = list_sweep_rows(request.param)
    return request.param, {row: compose_train_config([*overrides, *row]) for row in rows}


@pytest.mark.slow
def test_experiment_rows_match_published_rows(experiment_configs):
    experiment, configs = experiment_configs
    paper = load_published_table(experiment)
    row_keys = {
        paper.find_row_key([*row, f"model={config.model.name}"]) for row, config in configs.items()
    }
    assert row_keys == set(paper.rows)


@pytest.mark.slow
def test_experiment_rows_have_distinct_configs(experiment_configs):
    _, configs = experiment_configs
    for first, second in itertools.combinations(configs.values(), 2):
        assert first.to_dict() != second.to_dict()


@pytest.mark.slow
def test_experiment_rows_build_at_paper_budget(experiment_configs):
    _, configs = experiment_configs
    for config in configs.values():
        assert config.budget == "paper"
        if config.model.network:
            with torch.device("meta"):
                network = build_network(disable_pretrained(config.model.network))
            assert list(network.parameters())
            loss = instantiate_config(config.loss)
            assert f"forgeloc.losses.{type(loss).__name__}" == config.loss["_target_"]
            weights = config.loss.get("weights", {})
            expected_terms = [name for name in config.loss.get("terms", {}) if weights[name]]
            assert list(getattr(loss, "terms", {})) == expected_terms


def test_paper_test_sets_apply_only_to_paper_dataset():
    experiment = "experiment=guided_noise_table3"
    assert len(compose_train_config([experiment, "data=pscc"]).tests) == 6
    assert compose_train_config([experiment, "data=coverage"]).tests == {}


def test_paper_split_yields_to_split_file():
    overrides = ["experiment=amseanet_table6", "data=casia1"]
    assert compose_train_config(overrides).data.shares == [65, 0, 35]
    assert compose_train_config([*overrides, "data.split_file=a.csv"]).data.shares is None


@pytest.mark.parametrize("name", ["table2", "table3", "table4", "table5", "table6", "robustness"])
def test_amseanet_experiment_scores_at_paper_size(name):
    assert compose_train_config([f"experiment=amseanet_{name}"]).evaluation_size == 256


def test_guided_noise_epoch_is_one_pass_at_paper_budget():
    fit = compose_train_config(["experiment=guided_noise_table3", "data=pscc"]).fit
    assert (fit.steps_per_epoch, fit.max_images_per_epoch, fit.balance_kinds) == (None, None, False)


@pytest.mark.parametrize("dataset", ["coverage", "casia2"])
def test_fine_tuning_experiment_excludes_authentic_images(dataset):
    overrides = ["experiment=guided_noise_table5", f"data={dataset}", "init=pretrained"]
    assert not compose_train_config(overrides).fit.authentic


@pytest.mark.parametrize("experiment", ["aismsnet_table2", "aismsnet_table3"])
def test_aismsnet_experiment_includes_copy_moves(experiment):
    data = compose_train_config([f"experiment={experiment}", "data=casia2"]).data
    assert "copy-move" in data.get_forged_kinds()
    assert data.shares == [70, 10, 20]


def test_fine_tuning_experiment_requires_init():
    with pytest.raises(ForgelocError, match=r"^init is required; pass init="):
        compose_train_config(["experiment=guided_noise_table5", "data=coverage"])


@pytest.fixture(scope="module")
def tiny_run_overrides(tmp_path_factory):
    data_overrides = write_paired_dataset(tmp_path_factory.mktemp("paired"), counts=(4, 2, 2))
    return [*data_overrides, "fit.epochs=1", "fit.steps_per_epoch=1"]


@pytest.mark.sweeps
@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_experiment_sweep_writes_published_table(experiment, tiny_run_overrides, tmp_path):
    arguments = ["-m", f"experiment={experiment}", *tiny_run_overrides, "hydra.sweep.dir=sweep"]
    output = run_forked_train(tmp_path, *arguments)
    paper = load_published_table(experiment)
    rows = read_csv_rows(tmp_path / "sweep/table.csv")
    measured_names = {row["row"] for row in rows if row["budget"] != "reported, not run"}
    assert measured_names == {row.name for row in paper.rows.values()}
    assert {row["row"] for row in rows} - measured_names == set(paper.other_methods)
    assert any(row[paper.metrics[0]] and row[f"paper_{paper.metrics[0]}"] for row in rows)
    assert "Not a reproduction" in output
    has_attacks = any(row["attack"] != "clean" for row in rows)
    assert (tmp_path / "sweep/robustness_manifest.pdf").exists() == has_attacks


@pytest.mark.sweeps
def test_experiment_sweep_runs_on_demo_data(tmp_path):
    overrides = ["experiment=amseanet_table4", "loss=bce", "budget=smoke", "data=demo"]
    run_forked_train(tmp_path, "-m", *overrides, "hydra.sweep.dir=sweep")
    (row,) = read_csv_rows(tmp_path / "sweep/table.csv")
    assert (row["row"], row["test_set"], row["budget"]) == ("BCE", "demo", "smoke")


@pytest.mark.slow
def test_robustness_sweep_of_checkpoint_trains_nothing(tiny_run_overrides, tmp_path):
    overrides = ["experiment=amseanet_robustness", *tiny_run_overrides, "checkpoint=scout"]
    run_forked_train(tmp_path, "-m", *overrides, "hydra.sweep.dir=sweep")
    rows = read_csv_rows(tmp_path / "sweep/table.csv")
    assert (len(rows), rows[0]["attack"], rows[0]["row"]) == (16, "clean", "scout")
    assert not list(tmp_path.rglob("*.ckpt"))
