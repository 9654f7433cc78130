"""Training on several machines. Node 0 owns the run directory; the others only read it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from forgeloc.config import TrainConfig
from forgeloc.config_validation import require_value
from forgeloc.errors import ForgelocError
from forgeloc.runs.directory import RunDirectory

_RENDEZVOUS_VARIABLES = ("MASTER_ADDR", "MASTER_PORT", "NODE_RANK")


def get_node_count(config: TrainConfig) -> int:
    """Return `trainer.num_nodes`."""
    return config.trainer.options.get("num_nodes", 1)


def get_node_rank(config: TrainConfig) -> int:
    """Return the index of this machine.

    Raises:
        ForgelocError: There are several nodes, and the environment does not describe them.
    """
    node_count = get_node_count(config)
    if node_count == 1:
        return 0
    if missing_names := [name for name in _RENDEZVOUS_VARIABLES if not os.environ.get(name)]:
        raise ForgelocError(
            f"trainer.num_nodes={node_count} requires the environment variables "
            f"{', '.join(missing_names)} on every node"
        )
    rank = os.environ["NODE_RANK"]
    is_valid = rank.isdecimal() and int(rank) < node_count
    require_value("NODE_RANK", rank, f"in [0, {node_count})", is_valid=is_valid)
    return int(rank)


@contextmanager
def mirror_run_directory(run_directory: RunDirectory) -> Iterator[RunDirectory]:
    """Yield a temporary run directory with the config, split and last checkpoint of the run."""
    with TemporaryDirectory(prefix="forgeloc_node_") as temporary_directory:
        mirror = RunDirectory(Path(temporary_directory))
        if run_directory.last_checkpoint_path.exists():
            mirror.last_checkpoint_path.parent.mkdir()
            shutil.copy(run_directory.last_checkpoint_path, mirror.last_checkpoint_path)
            shutil.copy(run_directory.config_path, mirror.config_path)
            shutil.copy(run_directory.versions_path, mirror.versions_path)
        if run_directory.split_path.exists():
            shutil.copy(run_directory.split_path, mirror.split_path)
        yield mirror
