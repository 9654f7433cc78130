"""The package list and the Hydra config groups are complete."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from forgeloc.data.layouts import LAYOUTS
from helpers import SUBPROCESS_TIMEOUT_SECONDS, compose_config

ROOT = Path(__file__).parent.parent
BASELINE_NAMES = ["cfa", "noi", "pixel_diff"]


def list_group_options(group):
    return sorted(path.stem for path in (ROOT / "conf" / group).glob("*.yaml"))


def test_pyproject_lists_every_package():
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text())
    expected_packages = {
        ".".join(path.parent.relative_to(ROOT / "src").parts) for path in ROOT.glob("src/**/*.py")
    }
    assert set(pyproject["tool"]["setuptools"]["packages"]) == expected_packages | {"forgeloc.conf"}


@pytest.mark.parametrize("model", list_group_options("model"))
@pytest.mark.parametrize("budget", list_group_options("budget"))
def test_config_composes_for_model_and_budget(model, budget):
    name = "PSCC_Net" if model == "imdlbenco" else model
    required_overrides = [f"model.network={name}"] if model == "imdlbenco" else []
    config = compose_config("train", f"model={model}", f"budget={budget}", *required_overrides)
    assert (config.model.name, config.budget) == (name, budget)


@pytest.mark.parametrize("model", sorted(set(list_group_options("model")) - set(BASELINE_NAMES)))
def test_trainable_model_has_recipe_for_each_reduced_budget(model):
    # The recipe group is optional, so without its file a budget would run the paper recipe.
    expected_budgets = set(list_group_options("budget")) - {"paper"}
    assert set(list_group_options(f"recipe/{model}")) - {"published"} == expected_budgets


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_has_config(layout):
    assert compose_config("train", f"data={layout}").data.layout == layout


def test_default_config_is_published_amseanet_recipe():
    config = compose_config("train", "model=amseanet", "data=casia2")
    assert config.budget == "paper"
    assert (config.fit.epochs, config.fit.batch_size, config.input["size"]) == (150, 8, 256)
    assert (config.optimizer["lr"], config.optimizer["betas"]) == (2e-4, [0.5, 0.999])
    assert config.loss["weights"] == {"bce": 2, "edge": 1, "gaussian": 100}
    assert config.to_dict()["schedule"] == {"shape": "cosine", "warmup": 0}


def test_demo_data_selects_demo_budget():
    assert compose_config("train", "data=demo").budget == "demo"


def test_demo_data_accepts_budget_override():
    assert compose_config("train", "data=demo", "budget=smoke").budget == "smoke"


def test_cross_dataset_protocol_trains_on_all_of_casia2():
    config = compose_config("train", "protocol=cross_dataset").to_dict()
    assert (config["data"]["layout"], config["data"]["kinds"]) == ("casia2", "all")
    assert config["data"]["shares"] == [100, 0, 0]
    assert set(config["tests"]) == {"casia1", "columbia", "coverage", "nist16", "imd2020"}


def test_cli_and_baselines_do_not_import_torch():
    code = (
        "import sys, forgeloc, forgeloc.cli, forgeloc.evaluation.saved_maps;"
        "forgeloc.Detector.load('noi'); assert 'torch' not in sys.modules"
    )
    process = subprocess.run([sys.executable, "-c", code], timeout=SUBPROCESS_TIMEOUT_SECONDS)
    assert process.returncode == 0
