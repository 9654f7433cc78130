"""The rule that decides whether a job may resume in a run directory, and with which config.

If the run was started with the current defaults (the files in `conf/`), every difference between
the stored and the requested config is the user's, and is rejected. Otherwise only the differences
that the user's overrides cause are rejected, and the run continues with its stored values.
"""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import OmegaConf

from forgeloc.config import (
    RESUME_IGNORED_KEYS,
    EvaluateConfig,
    JobConfig,
    TrainConfig,
    flatten_config,
    parse_evaluate_config,
    parse_train_config,
)
from forgeloc.errors import FileError, ForgelocError
from forgeloc.runs.directory import RunDirectory
from forgeloc.runs.extension import LIMIT_KEYS, archive_results, raise_limits
from forgeloc.runs.inputs import verify_inputs
from forgeloc.runs.sweep import get_override_key

log = logging.getLogger(__name__)

ConfigType = TypeVar("ConfigType", bound=JobConfig)
# The stored and the requested value of each dotted key that differs.
Differences = dict[str, tuple[Any, Any]]

_CHECKPOINT_DIGEST_KEY = "checkpoint_sha256"
# These keys select the job, and their defaults never change, so a difference is always the user's.
_JOB_KEYS = (
    "checkpoint",
    _CHECKPOINT_DIGEST_KEY,
    "cost",
    "init",
    "experiment",
    "budget.name",
    "model.name",
    "data.layout",
    "data.root",
)
# An argument that is absent from these sections takes its constructor's default, which may be any
# value.
_CONSTRUCTOR_SECTIONS = ("model.", "loss.", "augment.", "optimizer.", "input.", "trainer.")
# In these sections a key that the stored config lacks takes its current default. The other
# sections are constructor arguments, whose omission selects the constructor's default.
_SECTIONS_WITH_REQUIRED_KEYS = ("fit",)
# The behaviour of runs that predate a key of those sections, where it differs from the default.
_VALUES_OF_ABSENT_KEYS = {"fit": {"independent_augmentation": False}}
_MAX_LISTED_DIFFERENCES = 8
_CONFIG_MODULE = "forgeloc.conf"
_CONFIG_NAMES: dict[type, str] = {TrainConfig: "train", EvaluateConfig: "evaluate"}
_PARSE_FUNCTIONS: dict[type, Any] = {
    TrainConfig: parse_train_config,
    EvaluateConfig: parse_evaluate_config,
}


def _get_defaults_directory() -> Path:
    """Return the directory of the packaged config files."""
    return Path(str(files(_CONFIG_MODULE)))


def compute_defaults_sha256() -> str:
    """Return a digest of the packaged config files, which changes whenever a default does."""
    digest = hashlib.sha256()
    for path in sorted(_get_defaults_directory().rglob("*.yaml")):
        digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()


def _is_equivalent_to_absent(key: str, value: Any) -> bool:
    """Return whether a config without `key` behaves like one that has `value`."""
    is_zero_or_false = isinstance(value, int | float) and not value
    return not key.startswith(_CONSTRUCTOR_SECTIONS) if is_zero_or_false else not value


def _find_differences(stored: Mapping[str, Any], requested: Mapping[str, Any]) -> Differences:
    """Compare two configs, apart from `RESUME_IGNORED_KEYS`."""
    stored_values, requested_values = flatten_config(stored), flatten_config(requested)
    differences = {}
    for key in sorted((stored_values.keys() | requested_values.keys()) - {*RESUME_IGNORED_KEYS}):
        stored_value, requested_value = stored_values.get(key), requested_values.get(key)
        is_in_both = key in stored_values and key in requested_values
        is_unset = all(
            _is_equivalent_to_absent(key, value) for value in (stored_value, requested_value)
        )
        if stored_value != requested_value and (is_in_both or not is_unset):
            differences[key] = (stored_value, requested_value)
    return differences


def _select_differences(differences: Differences, parent_keys: Iterable[str]) -> Differences:
    """Select the differences at or below any of `parent_keys`."""
    prefixes = tuple(f"{key}." for key in parent_keys)
    return {key: values for key, values in differences.items() if f"{key}.".startswith(prefixes)}


def _format_differences(differences: Differences) -> str:
    """Format the first differences, each on an indented new line."""
    lines = [
        f"\n  {key}: {stored_value} stored, {requested_value} requested"
        for key, (stored_value, requested_value) in differences.items()
    ]
    return "".join(lines[:_MAX_LISTED_DIFFERENCES])


def _compose_values(config_class: type, overrides: list[str]) -> dict[str, Any]:
    """Resolve a config, with the search path of the running Hydra application if there is one."""
    is_running = GlobalHydra.instance().is_initialized()
    with (
        nullcontext()
        if is_running
        else initialize_config_module(_CONFIG_MODULE, version_base="1.3")
    ):
        composed = compose(_CONFIG_NAMES[config_class], overrides)
    return _PARSE_FUNCTIONS[config_class](composed).to_dict()


def _compose_alternatives(
    config: JobConfig, override: str, options: Sequence[str]
) -> Iterator[dict[str, Any]]:
    """Yield the config without the group `override`, then with each of `options` instead."""
    key = get_override_key(override).lstrip("~")
    for replacement in (None, *(f"{key}={option}" for option in options)):
        overrides = [replacement if item == override else item for item in config.overrides]
        try:
            alternative = _compose_values(type(config), list(filter(None, overrides)))
        except (ForgelocError, HydraException):
            continue  # The other overrides do not apply to this option.
        yield alternative


def _find_override_conflicts(
    config: JobConfig, override: str, stored: Mapping[str, Any], differences: Differences
) -> Differences:
    """Select the differences that `override` causes, as opposed to a changed default."""
    key, _, package = get_override_key(override).lstrip("+~").partition("@")
    options = sorted(path.stem for path in (_get_defaults_directory() / key).glob("*.yaml"))
    if not options:  # It sets a value rather than selecting the option of a config group.
        return _select_differences(differences, [key])
    section = package or key
    requested = config.to_dict()
    if f"{section}.name" in flatten_config(requested):
        return _select_differences(differences, [f"{section}.name", f"{section}.layout"])
    # The config does not name this group's option, and the values of the option are defaults too.
    # The run used another option if that one reproduces the stored config with fewer differences.
    requested_keys = _find_differences(stored, requested).keys()
    for alternative in _compose_alternatives(config, override, options):
        remaining_keys = _find_differences(stored, alternative).keys()
        if len(remaining_keys) < len(requested_keys):
            return _select_differences(differences, requested_keys - remaining_keys)
    return {}


def _find_user_conflicts(
    config: JobConfig, stored: Mapping[str, Any], differences: Differences
) -> Differences:
    """Return the differences of the first user setting that contradicts the stored config."""
    if conflicts := _select_differences(differences, _JOB_KEYS):
        return conflicts
    for override in config.overrides:
        if conflicts := _find_override_conflicts(config, override, stored, differences):
            return conflicts
    return {}


def _restore_config(config: ConfigType, stored: Mapping[str, Any]) -> ConfigType:
    """Return the stored config, completed from `config` with the keys that it lacks."""
    requested = config.to_dict()
    values = requested | dict(stored)
    values.pop(_CHECKPOINT_DIGEST_KEY, None)
    values |= {key: requested[key] for key in RESUME_IGNORED_KEYS if key in requested}
    for section in requested.keys() & _SECTIONS_WITH_REQUIRED_KEYS:
        stored_section = _VALUES_OF_ABSENT_KEYS.get(section, {}) | values[section]
        values[section] = {
            key: stored_section.get(key, default) for key, default in requested[section].items()
        }
    return _PARSE_FUNCTIONS[type(config)](OmegaConf.create(values), config.overrides)


def _can_replace_config(run_directory: RunDirectory, differences: Differences) -> bool:
    """Return whether no output depends on the differing keys, as after a wrong `data.root`."""
    has_stale_split = run_directory.split_path.exists() and _select_differences(
        differences, ["data"]
    )
    return not (has_stale_split or run_directory.has_results())


def _reconcile_config(
    run_directory: RunDirectory,
    config: ConfigType,
    stored: Mapping[str, Any],
    differences: Differences,
) -> ConfigType:
    """Return the config that a run continues with; raise `FileError` for a user's difference."""
    if not differences:
        return config
    has_same_defaults = run_directory.read_defaults_sha256() == compute_defaults_sha256()
    conflicts = (
        differences if has_same_defaults else _find_user_conflicts(config, stored, differences)
    )
    if conflicts:
        cause = "contains a run with another config; choose another directory"
        if conflicts.keys() <= set(LIMIT_KEYS):
            cause += ", or pass extend=true to continue it with larger limits"
        raise FileError(run_directory.path, cause + _format_differences(conflicts))
    log.warning(
        "The defaults have changed since the run started. It continues with its stored values, "
        "also for overrides that the command now omits:%s",
        _format_differences(differences),
    )
    return _restore_config(config, stored)


def initialize_run(
    run_directory: RunDirectory, config: ConfigType, checkpoint_sha256: str | None = None
) -> ConfigType:
    """Store `config` in a new run, or check it against the config of an existing run.

    Args:
        run_directory: The locked directory. A config that results depend on is rewritten only
            by `extend=true`, which archives them.
        config: The requested config.
        checkpoint_sha256: The digest of the model that the job tests. It is part of the stored
            config, so that other weights under the same path cannot overwrite the results.

    Returns:
        The config to run with: `config`, or the stored one if only defaults differ.

    Raises:
        FileError: The directory has a run with other user settings or with stale results, or is
            not a run and has files that the job would overwrite.
    """
    requested = config.to_dict() | {_CHECKPOINT_DIGEST_KEY: checkpoint_sha256}
    defaults_sha256 = compute_defaults_sha256()
    if not run_directory.is_run():
        if existing_paths := run_directory.list_existing_outputs():
            cause = f"is not a run directory but contains {existing_paths[0].name}; choose another"
            raise FileError(run_directory.path, cause)
        run_directory.write_config(requested, defaults_sha256)
        return config

    stored = run_directory.read_config()
    is_extensible = requested.get("extend") and run_directory.last_checkpoint_path.exists()
    extended = raise_limits(stored, requested) if is_extensible else stored
    differences = _find_differences(extended, requested)
    if differences and _can_replace_config(run_directory, differences):
        run_directory.write_config(requested, defaults_sha256)
        return config

    config = _reconcile_config(run_directory, config, extended, differences)
    is_finished = run_directory.finished_path.exists()
    if is_finished:
        verify_inputs(config, run_directory)
    if extended != stored:
        if is_finished:
            archive_results(run_directory)
        run_directory.write_config(extended, run_directory.read_defaults_sha256())
    return config
