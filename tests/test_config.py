from pathlib import Path

import pytest
import yaml

from forgeloc.config import (
    compose_evaluate_config,
    compose_train_config,
    flatten_config,
    parse_stored_datasets,
)
from forgeloc.data.specs import DataSpec, SynthesisSpec
from forgeloc.errors import ForgelocError

PROJECT_ROOT = Path(__file__).parents[1]
STORED_CONFIG_PATH = PROJECT_ROOT / "tests/stored/run_v1/config.yaml"


@pytest.mark.parametrize(
    ("override", "expected_message"),
    [
        ("fit.authentic=flase", "fit.authentic must be true or false, got 'flase'"),
        ("test=none", "test must be true or false, got 'none'"),
        ("test=null", "test must be true or false, got null"),
        ("model.csdrf=no", "model.csdrf must be true or false, got 'no'"),
        ("+input.copies=flase", "input.copies must be true or false, got 'flase'"),
        ("compile=maybe", "compile must be true, false or auto, got 'maybe'"),
        ("workers=many", "workers must be an integer or auto, got 'many'"),
        ("workers=-1", "workers must be at least 0, got -1"),
        ("seed=null", "seed must be an integer, got null"),
        ("seed=-1", "seed must be in [0, 2**32), got -1"),
        ("reference=warp", "reference must be one of register, stretch, got 'warp'"),
        ("fit.crop=16", "fit.crop must be at least 32, got 16"),
        ("fit.epochs=1.5", "fit.epochs must be an integer, got 1.5"),
        ("fit.epochs=true", "fit.epochs must be an integer, got true"),
        ("fit.minutes=0", "fit.minutes must be positive or null, got 0.0"),
        ("fit=3", "fit must be a mapping, got 3"),
        ("~fit.epochs", "fit.epochs is required"),
        ("+fit.epoch=3", "unknown key fit.epoch; expected one of epochs, "),
        ("schedule.warmup=1", "schedule.warmup must be in [0, 1), got 1.0"),
        (
            "schedule.shape=step",
            "schedule.shape must be one of cosine, halving, trapezoid, constant",
        ),
        ("trainer.precision=16", "trainer.precision must be auto, bf16 or fp32, got '16'"),
        ("trainer.devices=0", "trainer.devices must be a positive integer, a list of device"),
        ("+trainer.strategy=fsdp", "trainer.strategy must be one of auto, ddp, got 'fsdp'"),
        ("data.shares=80", "data.shares must be a list of numbers, got 80"),
        ("data.shares=[80,20]", "data: shares must be three numbers"),
        ("+data.share=80", "unknown key data.share"),
    ],
)
def test_train_config_rejects_invalid_override(override, expected_message):
    with pytest.raises(ForgelocError) as error:
        compose_train_config([override])
    assert str(error.value).startswith(expected_message)


def test_error_names_full_key_of_nested_dataset():
    with pytest.raises(ForgelocError, match=r"mix\.extra\.trust_masks must be true or false"):
        compose_train_config(["+data@mix.extra=folder", "mix.extra.trust_masks=flase"])


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ([], "checkpoint is required"),
        (["checkpoint=noi", "authentic=flase"], "authentic must be true or false, got 'flase'"),
        (["checkpoint=noi", "part=dev"], "part must be one of auto, all, train, val, test, got"),
    ],
)
def test_evaluate_config_rejects_invalid_overrides(overrides, expected_message):
    with pytest.raises(ForgelocError, match=f"^{expected_message}"):
        compose_evaluate_config(overrides)


@pytest.mark.parametrize("name", ["on", "no", "2020"])
def test_dataset_name_stays_string(name):
    assert compose_train_config([f"data.name={name}"]).data.name == name


def test_boolean_word_is_converted_in_typed_section():
    assert compose_train_config(["test=off"]).test is False


def test_auto_is_parsed_as_none():
    config = compose_train_config()
    assert (config.workers, config.compile) == (None, None)


def test_precision_alias_is_translated():
    assert compose_train_config(["trainer.precision=fp32"]).trainer.precision == "32-true"


def test_baseline_config_needs_no_training_keys():
    config = compose_train_config(["model=noi"])
    assert config.model.network == {}
    assert config.to_dict()["fit"]["epochs"] is None


def test_named_datasets_get_type_from_layout():
    config = compose_train_config(["+data@mix.extra=synthetic", "+data@tests.other=coverage"])
    assert (type(config.mix["extra"]), config.mix["extra"].name) == (SynthesisSpec, "extra")
    assert (type(config.tests["other"]), config.tests["other"].name) == (DataSpec, "other")


def test_synthetic_config_matches_python_defaults():
    spec = compose_train_config(["data=synthetic"]).data
    assert spec == SynthesisSpec(root=spec.root)


def test_data_paths_become_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = compose_train_config(["data.root=images"])
    assert Path(config.data.root) == tmp_path / "images"
    assert config.to_dict()["data"]["root"] == str(tmp_path / "images")


def test_config_retains_overrides():
    overrides = ("model=scout", "fit.epochs=3")
    assert compose_train_config(overrides).overrides == overrides


def test_saved_config_has_keys_of_stored_run():
    stored_keys = flatten_config(yaml.safe_load(STORED_CONFIG_PATH.read_text())).keys()
    config = compose_train_config(["model=aismsnet_dense", "data=manifest", "budget=smoke"])
    # These keys are newer than the stored run.
    added_keys = {"attack", "checkpoint", "cost", "evaluation_size", "extend"}
    added_keys |= {"data.authentic_share", "fit.independent_augmentation"}
    assert flatten_config(config.to_dict()).keys() == stored_keys | added_keys


def test_stored_datasets_ignore_unknown_keys():
    values = yaml.safe_load(STORED_CONFIG_PATH.read_text())
    values["data"]["key_of_another_release"] = 1
    data, tests = parse_stored_datasets(values)
    assert (data.layout, tests) == ("manifest", {})


def test_documentation_names_every_config_key():
    documentation = (PROJECT_ROOT / "docs/configuration.md").read_text()
    train_values = compose_train_config(["+data@mix.extra=synthetic"]).to_dict()
    keys = [
        *train_values,
        *train_values["data"],
        *train_values["mix"]["extra"],
        *flatten_config({name: train_values[name] for name in ("fit", "schedule", "input")}),
        *compose_evaluate_config(["checkpoint=noi"]).to_dict(),
    ]
    undocumented_keys = [
        key for key in keys if f"`{key}`" not in documentation and f"`{key}." not in documentation
    ]
    assert undocumented_keys == []


@pytest.mark.parametrize(
    "key", ["optimizer.lr", "loss.weights.gaussian", "trainer.gradient_clip_val"]
)
def test_config_rejects_text_for_number_in_untyped_section(key):
    with pytest.raises(ForgelocError, match=f"{key} must be a number, got 'abc'"):
        compose_train_config([f"++{key}=abc"])
