"""`extend=true`: continuing a run with a larger step or time limit."""

import itertools
import logging
import math
import shutil
from collections.abc import Mapping
from typing import Any

from omegaconf import OmegaConf

from forgeloc.config import flatten_config
from forgeloc.runs.directory import RunDirectory

log = logging.getLogger(__name__)

# The limits of training. An absent or null one is infinite.
LIMIT_KEYS = ("fit.epochs", "fit.minutes", "trainer.max_steps")
_HISTORY_DIRECTORY = "history"


def raise_limits(stored: Mapping[str, Any], requested: Mapping[str, Any]) -> dict[str, Any]:
    """Return the config `stored` with each of its limits that `requested` exceeds replaced."""
    stored_values, requested_values = flatten_config(stored), flatten_config(requested)
    extended: Any = OmegaConf.create(dict(stored))
    for key in LIMIT_KEYS:
        limit = requested_values.get(key)
        if (limit or math.inf) <= (stored_values.get(key) or math.inf):
            continue
        section, name = key.split(".")
        extended[section][name] = limit
        if key not in requested_values:
            del extended[section][name]
    values: Any = OmegaConf.to_container(extended)
    return values


def archive_results(run_directory: RunDirectory) -> None:
    """Move a finished run's results to `history/N`, with copies of its config and best weights."""
    candidates = (run_directory.path / _HISTORY_DIRECTORY / str(n) for n in itertools.count(1))
    archive = RunDirectory(next(path for path in candidates if not path.exists()))
    archive.best_checkpoint_path.parent.mkdir(parents=True)
    shutil.copy(run_directory.best_checkpoint_path, archive.best_checkpoint_path)
    shutil.copy(run_directory.config_path, archive.config_path)
    shutil.copy(run_directory.versions_path, archive.versions_path)
    # `finished.json` moves first, so that the run is tested again after a kill at any point.
    for path in (run_directory.finished_path, *run_directory.list_result_entries()):
        path.rename(archive.path / path.name)
    log.info("The results before the extension are in %s", archive.path)
