"""Typed configs of the training and evaluation jobs, parsed from Hydra's output.

Attribute names equal the config keys; docs/configuration.md describes each key. Sections that
hold the constructor arguments of a `_target_` stay dictionaries.
"""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import (
    InterpolationResolutionError,
    MissingMandatoryValue,
)

from forgeloc.config_validation import (
    build_dataclass,
    convert_fields,
    convert_value,
    get_section,
    make_missing_error,
    make_value_error,
    reject_unknown_keys,
    require_choice,
    require_minimum,
    require_value,
)
from forgeloc.data.factory import get_spec_class
from forgeloc.data.specs import DatasetSpec
from forgeloc.errors import ForgelocError
from forgeloc.files import get_absolute_path
from forgeloc.models.imdlbenco_zoo import get_zoo_setting

# These keys do not define the result, so a run or sweep may resume with other values.
RESUME_IGNORED_KEYS = ("workers", "compile", "extend")
MIN_CROP_PX = 32
SEED_LIMIT = 2**32
_PATH_KEYS = ("root", "base", "split_file", "masks")
_PRECISION_ALIASES = {"bf16": "bf16-mixed", "fp32": "32-true", "32": "32-true"}
_NUMBER_KEY_PREFIXES = (
    "loss.weights.",
    "optimizer.lr",
    "optimizer.weight_decay",
    "optimizer.momentum",
    "trainer.gradient_clip_val",
)
_UNTYPED_SECTIONS = ("model", "input", "loss", "augment", "optimizer", "trainer", "logger")


@dataclass(frozen=True)
class FitConfig:
    """The length of training and the composition of its batches."""

    epochs: int
    batch_size: int
    steps_per_epoch: int | None
    max_images_per_epoch: int | None
    minutes: float | None
    crop: int | None
    crop_step: int
    authentic: bool
    balance_kinds: bool
    independent_augmentation: bool = True

    def __post_init__(self) -> None:
        require_minimum("fit.epochs", self.epochs, 1)
        require_minimum("fit.batch_size", self.batch_size, 1)
        require_minimum("fit.steps_per_epoch", self.steps_per_epoch, 1)
        require_minimum("fit.max_images_per_epoch", self.max_images_per_epoch, 1)
        require_minimum("fit.crop", self.crop, MIN_CROP_PX)
        require_minimum("fit.crop_step", self.crop_step, 1)
        if self.minutes is not None:
            require_value(
                "fit.minutes", self.minutes, "positive or null", is_valid=self.minutes > 0
            )


@dataclass(frozen=True)
class ScheduleConfig:
    """The learning-rate schedule; `warmup` is a fraction of the run."""

    shape: str
    warmup: float = 0
    stages: int = 5

    def __post_init__(self) -> None:
        require_choice("schedule.shape", self.shape, ("cosine", "halving", "trapezoid", "constant"))
        require_value("schedule.warmup", self.warmup, "in [0, 1)", is_valid=0 <= self.warmup < 1)
        require_minimum("schedule.stages", self.stages, 1)


@dataclass(frozen=True)
class ModelConfig:
    """The model's name, and in `network` its `_target_` and arguments (empty for a baseline)."""

    name: str
    network: dict[str, Any]


@dataclass(frozen=True)
class TrainerConfig:
    """Hardware settings, and in `options` the whole section for instantiating the `Trainer`."""

    accelerator: str
    devices: int | list[int] | str
    precision: str  # "auto", "bf16-mixed" or "32-true"
    options: dict[str, Any]

    def __post_init__(self) -> None:
        is_count = type(self.devices) is int and self.devices >= 1
        is_list = isinstance(self.devices, list) and {*map(type, self.devices)} == {int}
        is_valid = is_count or is_list or self.devices in ("auto", -1)
        expected = "a positive integer, a list of device indices or auto"
        require_value("trainer.devices", self.devices, expected, is_valid=is_valid)
        is_valid = self.precision in ("auto", *_PRECISION_ALIASES.values())
        require_value("trainer.precision", self.precision, "auto, bf16 or fp32", is_valid=is_valid)
        require_choice("trainer.strategy", self.options.get("strategy", "auto"), ("auto", "ddp"))


@dataclass(frozen=True, kw_only=True)
class JobConfig:
    """The keys that training and evaluation have in common.

    Attributes:
        overrides: Hydra's task overrides, as the user typed them.
    """

    tests: dict[str, DatasetSpec]
    attack: dict[str, Any]
    logger: dict[str, Any] | None
    reference: str | None
    evaluation_size: int | None = None
    overrides: tuple[str, ...]
    _values: dict[str, Any] = field(repr=False)

    def __post_init__(self) -> None:
        require_minimum("evaluation_size", self.evaluation_size, 1)
        if self.reference is not None:
            require_choice("reference", self.reference, ("register", "stretch"))

    def to_dict(self) -> dict[str, Any]:
        """Return a copy of the resolved config, as it is saved in `config.yaml`."""
        return copy.deepcopy(self._values)


@dataclass(frozen=True, kw_only=True)
class TrainConfig(JobConfig):
    """The config of `python -m forgeloc.train`. For `workers` and `compile`, None means `auto`."""

    seed: int
    workers: int | None
    compile: bool | None
    init: str | None
    checkpoint: str | None
    cost: bool
    test: bool
    extend: bool = False
    localizer: str
    budget: str
    data: DatasetSpec
    mix: dict[str, DatasetSpec]
    model: ModelConfig
    input: dict[str, Any]
    fit: FitConfig
    schedule: ScheduleConfig
    trainer: TrainerConfig
    loss: dict[str, Any]
    augment: dict[str, Any]
    optimizer: dict[str, Any]

    def __post_init__(self) -> None:
        super().__post_init__()
        require_value("seed", self.seed, "in [0, 2**32)", is_valid=0 <= self.seed < SEED_LIMIT)
        require_minimum("workers", self.workers, 0)
        copies = self.input.get("copies") or False
        require_value("input.copies", copies, "true or false", is_valid=isinstance(copies, bool))


@dataclass(frozen=True, kw_only=True)
class EvaluateConfig(JobConfig):
    """The config of `python -m forgeloc.evaluate`."""

    checkpoint: str
    part: str
    authentic: bool
    save_attacked: bool
    save_maps: bool = False
    device: str | None
    data: DatasetSpec | None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("part", self.part, ("auto", "all", "train", "val", "test"))


def flatten_config(values: Any, prefix: str = "") -> dict[str, Any]:
    """Flatten nested mappings to dotted keys. Lists and empty mappings are leaves."""
    if not isinstance(values, Mapping) or not values:
        return {prefix.rstrip("."): values}
    return {
        key: leaf
        for name, value in values.items()
        for key, leaf in flatten_config(value, f"{prefix}{name}.").items()
    }


def _raise_required(key: str) -> None:
    """Resolve `${required:KEY}`, which marks a key that the user must override."""
    raise make_missing_error(key)


def _get_default_shares(shares: list[float], *, _parent_: DictConfig) -> list[float] | None:
    """Resolve `${unless_split_file:SHARES}`: null if the user has chosen another split."""
    return None if _parent_.split_file or _parent_.counts else shares


def register_resolvers() -> None:
    """Register the OmegaConf resolvers that the files in `conf/` use."""
    OmegaConf.register_new_resolver("required", _raise_required, replace=True)
    OmegaConf.register_new_resolver("unless_split_file", _get_default_shares, replace=True)
    OmegaConf.register_new_resolver("imdlbenco", get_zoo_setting, replace=True)


def _resolve_values(config: DictConfig) -> dict[str, Any]:
    """Resolve interpolations, and make data paths absolute so that a run is usable anywhere."""
    register_resolvers()
    try:
        values: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise make_missing_error(str(error.full_key)) from error
    except InterpolationResolutionError as error:
        raise ForgelocError(str(error).splitlines()[0].rpartition("interpolation: ")[2]) from error
    datasets = [get_section(values, "data")]
    for group_key in ("mix", "tests"):
        group = get_section(values, group_key)
        datasets += [get_section(group, name, f"{group_key}.") for name in group]
    for dataset in datasets:
        for key in _PATH_KEYS:
            if dataset.get(key):
                dataset[key] = str(get_absolute_path(str(dataset[key])))
    _check_untyped_sections(values)
    return values


def _check_untyped_sections(values: Mapping[str, Any]) -> None:
    """Reject text for a number, and yes/no/on/off, which would all count as true."""
    for section in _UNTYPED_SECTIONS:
        for key, value in flatten_config(get_section(values, section), f"{section}.").items():
            if str(value).lower() in ("yes", "no", "on", "off") and not key.endswith(".name"):
                raise make_value_error(key, value, "true or false")
            if isinstance(value, str) and key.startswith(_NUMBER_KEY_PREFIXES):
                raise make_value_error(key, value, "a number")


def _parse_dataset(values: Mapping[str, Any], prefix: str, *, strict: bool = True) -> DatasetSpec:
    """Parse one dataset section; `strict` rejects unknown keys."""
    spec_class = get_spec_class(str(values.get("layout")))
    if strict:
        reject_unknown_keys(spec_class, values, prefix)
    arguments = convert_fields(spec_class, values, prefix)
    try:
        return spec_class(**arguments)
    except ForgelocError as error:
        raise ForgelocError(f"{prefix.removesuffix('.')}: {error}") from error


def _parse_named_datasets(
    values: Mapping[str, Any], group_key: str, *, strict: bool = True
) -> dict[str, DatasetSpec]:
    """Parse the datasets of `mix` or `tests`, naming each by its key."""
    return {
        str(name): _parse_dataset({**dataset, "name": name}, f"{group_key}.{name}.", strict=strict)
        for name, dataset in get_section(values, group_key).items()
    }


def _parse_trainer(options: dict[str, Any]) -> TrainerConfig:
    """Parse the `trainer` section, translating precision aliases to Lightning's names."""
    precision = str(options.get("precision", "auto"))
    return build_dataclass(
        TrainerConfig,
        options,
        "trainer.",
        devices=options.get("devices", 1),
        precision=_PRECISION_ALIASES.get(precision, precision),
        options=options,
    )


def _parse_auto(values: Mapping[str, Any], key: str, value_type: type, expected: str) -> Any:
    """Parse a key that takes `value_type` or `auto`, which becomes None."""
    value = values.get(key, "auto")
    return None if value == "auto" else convert_value(key, value, value_type, expected)


def _parse_job_fields(values: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Parse the non-scalar fields of `JobConfig`."""
    return {
        "tests": _parse_named_datasets(values, "tests"),
        "attack": get_section(values, "attack"),
        "logger": get_section(values, "logger") or None,
        "overrides": tuple(overrides),
        "_values": copy.deepcopy(values),
    }


def parse_train_config(config: DictConfig, overrides: Sequence[str] = ()) -> TrainConfig:
    """Resolve and validate a config composed from `conf/train.yaml`.

    Args:
        config: Hydra's composed config.
        overrides: The task overrides that it was composed with.

    Raises:
        ForgelocError: A key is missing or unknown, or a value has the wrong type or range.
    """
    values = _resolve_values(config)
    model, fit, schedule = (get_section(values, key) for key in ("model", "fit", "schedule"))
    network = {key: value for key, value in model.items() if key != "name"}
    reject_unknown_keys(FitConfig, fit, "fit.")
    reject_unknown_keys(ScheduleConfig, schedule, "schedule.")
    if not network:
        # A baseline is not trained and leaves these keys null.
        fit = fit | {"epochs": 1, "batch_size": 1}
        schedule = schedule | {"shape": "constant"}
    return build_dataclass(
        TrainConfig,
        values,
        **_parse_job_fields(values, overrides),
        workers=_parse_auto(values, "workers", int, "an integer or auto"),
        compile=_parse_auto(values, "compile", bool, "true, false or auto"),
        budget=str(get_section(values, "budget").get("name")),
        data=_parse_dataset(get_section(values, "data"), "data."),
        mix=_parse_named_datasets(values, "mix"),
        model=build_dataclass(ModelConfig, model, "model.", network=network),
        fit=build_dataclass(FitConfig, fit, "fit."),
        schedule=build_dataclass(ScheduleConfig, schedule, "schedule."),
        trainer=_parse_trainer(get_section(values, "trainer")),
        input=get_section(values, "input"),
        loss=get_section(values, "loss"),
        augment=get_section(values, "augment"),
        optimizer=get_section(values, "optimizer"),
    )


def parse_evaluate_config(config: DictConfig, overrides: Sequence[str] = ()) -> EvaluateConfig:
    """Resolve and validate a config from `conf/evaluate.yaml`, like `parse_train_config`."""
    values = _resolve_values(config)
    data = get_section(values, "data")
    return build_dataclass(
        EvaluateConfig,
        values,
        **_parse_job_fields(values, overrides),
        data=_parse_dataset(data, "data.") if data else None,
    )


def parse_stored_datasets(values: Mapping[str, Any]) -> tuple[DatasetSpec, dict[str, DatasetSpec]]:
    """Return the `data` and `tests` sections of a training run's `config.yaml`.

    Unknown keys are ignored, as another release may have written the file.
    """
    data = _parse_dataset(get_section(values, "data"), "data.", strict=False)
    return data, _parse_named_datasets(values, "tests", strict=False)


def _compose_config(config_name: str, overrides: Sequence[str]) -> DictConfig:
    """Compose `conf/<config_name>.yaml` outside a Hydra application."""
    from hydra import compose, initialize_config_module

    with initialize_config_module("forgeloc.conf", version_base="1.3"):
        return compose(config_name, list(overrides))


def compose_train_config(overrides: Sequence[str] = ()) -> TrainConfig:
    """Return the config that `python -m forgeloc.train OVERRIDES` would run with."""
    return parse_train_config(_compose_config("train", overrides), overrides)


def compose_evaluate_config(overrides: Sequence[str] = ()) -> EvaluateConfig:
    """Return the config that `python -m forgeloc.evaluate OVERRIDES` would run with."""
    return parse_evaluate_config(_compose_config("evaluate", overrides), overrides)
