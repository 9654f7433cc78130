"""The launcher, the job wrapper and the callbacks of the Hydra entry points.

Importing this module registers the OmegaConf resolvers that `conf/` uses.
"""

import argparse
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import InstantiationException
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from forgeloc.cli.errors import USER_ERRORS, report_error
from forgeloc.config import JobConfig, register_resolvers
from forgeloc.errors import ForgelocError
from forgeloc.imaging.io import configure_pillow
from forgeloc.runs.arguments import format_resume_command, quote_path_arguments
from forgeloc.runs.directory import RunDirectory, create_output_directory
from forgeloc.runs.sweep import SweepRecord, get_override_key, record_sweep
from forgeloc.tables.writer import write_table_files

# Hydra raises InstantiationException for a wrong `_target_` or argument in the config.
_JOB_USER_ERRORS = (*USER_ERRORS, InstantiationException)
_TRAINING_KEY_PREFIXES = ("model", "ablation", "loss", "augment", "seed", "fit.", "optimizer.")

ConfigType = TypeVar("ConfigType", bound=JobConfig)


def _get_row_name(sweep_directory: str, overrides: Sequence[str]) -> str:
    """Resolve `${row_name:…}` to the subdirectory of the sweep row that has `overrides`."""
    record = SweepRecord.load(Path(sweep_directory))
    return record.get_row_name(overrides) if record else "run"


register_resolvers()
OmegaConf.register_new_resolver("row_name", _get_row_name, replace=True)


def launch_hydra_app(main: Callable[[], None]) -> None:
    """Call a function decorated with `hydra.main`, with the paths in `sys.argv` quoted."""
    if sys.version_info >= (3, 14):
        # argparse now rejects the lazy help object of Hydra 1.3's --shell-completion flag.
        argparse.ArgumentParser._check_help = lambda *_: None
    sys.argv[1:] = quote_path_arguments(sys.argv[1:])
    main()


def _format_resume_command(hydra_config: Any) -> str:
    """Return the command that resumes the run or sweep of this process."""
    if hydra_config.mode == RunMode.MULTIRUN:
        return format_resume_command(sys.argv, "hydra.sweep.dir", str(hydra_config.sweep.dir))
    return format_resume_command(sys.argv, "hydra.run.dir", str(hydra_config.run.dir))


def run_hydra_job(
    job: Callable[[ConfigType, Path], object],
    parse_config: Callable[[DictConfig, Sequence[str]], ConfigType],
    config: DictConfig,
) -> None:
    """Call `job` with the parsed `config` and Hydra's output directory.

    In a sweep, any error is written to the row's error file so that the other rows still run;
    `SweepCallback` reports it at the end.

    Raises:
        SystemExit: A single run failed with an error that the user can correct, or the job was
            interrupted.
    """
    # Not done at import: a launcher may run the job in a process of its own.
    configure_pillow()
    hydra_config = HydraConfig.get()
    run = RunDirectory(Path(hydra_config.runtime.output_dir))
    is_sweep = hydra_config.mode == RunMode.MULTIRUN
    try:
        job(parse_config(config, hydra_config.overrides.task), run.path)
        run.error_path.unlink(missing_ok=True)
    except (KeyboardInterrupt, SystemExit) as error:  # Lightning exits on SIGINT and SIGTERM.
        if is_sweep and hydra_config.runtime.choices["hydra/launcher"] != "basic":
            raise  # `sys.argv` of a launcher's worker is not the user's command.
        raise SystemExit(f"Stopped. To resume: {_format_resume_command(hydra_config)}") from error
    except Exception as error:
        is_user_error = isinstance(error, _JOB_USER_ERRORS)
        if not (is_user_error or is_sweep):
            raise
        message = str(error) if is_user_error else traceback.format_exc()
        exit_code = report_error(message)
        if not is_sweep:
            raise SystemExit(exit_code) from error
        run.error_path.write_text(f"{message}\n", "utf-8", "replace")


def _expand_overrides(config: DictConfig) -> dict[str, list[str]]:
    """Return one override per swept value, by key; the command line overrides the experiment."""
    experiment_parameters = config.hydra.sweeper.get("params") or {}
    arguments = [f"{key}={value}" for key, value in experiment_parameters.items()]
    arguments += config.hydra.overrides.task
    overrides = {}
    for override in OverridesParser.create().parse_overrides(arguments):
        if override.is_sweep_override():
            values = list(override.sweep_string_iterator())
        else:
            values = [override.get_value_element_as_str()]
        items = [f"{override.get_key_element()}={value}" for value in values]
        overrides[get_override_key(items[0])] = items
    return overrides


def _require_distinct_rows(overrides: Mapping[str, list[str]]) -> None:
    """Reject a sweep over a training key when `checkpoint` makes its rows identical."""
    if "checkpoint" not in overrides:
        return
    for key, items in overrides.items():
        if len(items) > 1 and key.startswith(_TRAINING_KEY_PREFIXES):
            raise ForgelocError(
                f"cannot sweep over {key} with checkpoint=…, which skips training; "
                f"got {' '.join(items)}"
            )


def _require_single_node(overrides: Mapping[str, list[str]]) -> None:
    """Reject `trainer.num_nodes` in a sweep, whose files every node would write."""
    for key, items in overrides.items():
        if key.lstrip("+") == "trainer.num_nodes" and items != [f"{key}=1"]:
            raise ForgelocError(f"a sweep takes one node per row, got {' '.join(items)}")


class OutputDirectoryCallback(Callback):
    """Checks that the output directory is writable, and prints the command that resumes in it.

    The command is printed at the start because a killed process cannot print it.
    """

    def on_run_start(self, config: DictConfig, **_: Any) -> None:
        """Prepare `hydra.run.dir`."""
        self._prepare_directory(config, config.hydra.run.dir)

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        """Prepare `hydra.sweep.dir`."""
        self._prepare_directory(config, config.hydra.sweep.dir)

    def _prepare_directory(self, config: DictConfig, directory: str) -> None:
        """Create `directory` and print the command, or exit if it is not writable."""
        try:
            create_output_directory(Path(str(directory)))
        except ForgelocError as error:
            raise SystemExit(report_error(error)) from error
        print(f"To resume if interrupted: {_format_resume_command(config.hydra)}", flush=True)


class SweepCallback(Callback):
    """Records a sweep before it starts; writes its table and reports failed rows at its end.

    The hooks fail with `SystemExit`, because Hydra reduces a callback's other exceptions to
    warnings.
    """

    def __init__(self) -> None:
        self.row_names: list[str] = []

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        """Write `sweep.json`, or exit if the directory belongs to a different sweep."""
        overrides = _expand_overrides(config)
        try:
            _require_distinct_rows(overrides)
            _require_single_node(overrides)
            record = record_sweep(Path(config.hydra.sweep.dir), overrides)
        except USER_ERRORS as error:
            raise SystemExit(report_error(error)) from error
        # The record also lists the rows of earlier commands, which this one does not run.
        self.row_names = list(SweepRecord(overrides, record.varied_keys).list_rows())

    def on_multirun_end(self, config: DictConfig, **_: Any) -> None:
        """Write and print the table, and exit with an error if a row failed."""
        directory = Path(config.hydra.sweep.dir)
        rows = [RunDirectory(directory / name) for name in self.row_names]
        failed_rows = [row for row in rows if row.error_path.exists()]
        failed_names = [row.path.name for row in failed_rows]
        try:
            if any(row.finished_path.exists() for row in failed_rows):
                raise ForgelocError("a row has results of other data, code or settings")
            print(write_table_files([directory], directory))
        except ForgelocError as error:
            print(f"No table: {error}", file=sys.stderr)
        if failed_names:
            message = (
                f"{len(failed_names)} of {len(self.row_names)} rows failed: "
                f"{', '.join(failed_names)}\n"
                f"  To rerun only those rows: {_format_resume_command(config.hydra)}"
            )
            raise SystemExit(report_error(message))
