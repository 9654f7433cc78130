"""Recognizing runs in separate directories that differ only in their seed."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

from forgeloc.files import read_json
from forgeloc.runs.directory import RunDirectory

# The key of an evaluation's `finished.json` that has `describe_repetition` of its checkpoint.
TRAINING_RUN_KEY = "training_run"
# These config keys do not change the scores under a given attack.
_IGNORED_KEYS = {"seed", "workers", "compile", "device", "attack", "save_attacked", "save_maps"}
_CHECKPOINT_KEYS = {"checkpoint", "checkpoint_sha256"}


def describe_repetition(
    run: RunDirectory, config: Mapping[str, Any], training_run: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return the `seed` of `run`, and `settings_sha256`, a digest of its other settings and code.

    Args:
        run: A training run or an evaluation.
        config: Its stored config.
        training_run: For an evaluation, the description of the run that trained its checkpoint.
    """
    ignored_keys = _IGNORED_KEYS | _CHECKPOINT_KEYS if training_run else _IGNORED_KEYS
    settings = {key: value for key, value in config.items() if key not in ignored_keys}
    code = read_json(run.inputs_path).get("code") if run.inputs_path.exists() else {}
    training_settings = dict(training_run or {})
    seed = training_settings.pop("seed", config.get("seed"))
    text = json.dumps([settings, code, training_settings], sort_keys=True, default=str)
    return {"seed": seed, "settings_sha256": hashlib.sha256(text.encode()).hexdigest()}
