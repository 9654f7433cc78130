from unittest.mock import Mock

import pytest
import wandb
from lightning.pytorch.loggers import WandbLogger

from forgeloc.errors import ForgelocError
from forgeloc.evaluation.job import run_job
from forgeloc.evaluation.results import SavedResult
from forgeloc.evaluation.tracking import log_results
from forgeloc.files import write_table
from helpers import compose_config


class RecordingLogger(WandbLogger):
    """A subclass whose name does not end in `WandbLogger`, and which starts no W&B run."""

    experiment = None

    def __init__(self):
        self.experiment = Mock()


def collect_logged_values(result):
    logger = RecordingLogger()
    log_results(logger, [result])
    (values,) = logger.experiment.log.call_args.args
    return values


def test_log_results_prefixes_keys_with_test_set_and_attack(tmp_path):
    result = SavedResult(tmp_path, {"f1": 0.5, "model": "noi"}, ("casia1", "jpeg_50"))
    assert collect_logged_values(result) == {"test/casia1/jpeg_50/f1": 0.5}


def test_log_results_types_cells_by_column_name(tmp_path):
    row = {"f1": 0.5, "score": 1, "image": "7", "auc": None}
    write_table(tmp_path / "per_image.csv", list(row), [row])
    table = collect_logged_values(SavedResult(tmp_path, {}))["test/per_image"]
    assert table.data == [[0.5, 1.0, "7", None]]


def test_job_reports_wandb_login_failure_before_work(tmp_path, monkeypatch):
    monkeypatch.setattr(wandb, "init", Mock(side_effect=wandb.errors.UsageError("No API key")))
    work = Mock()
    with pytest.raises(ForgelocError, match=r"(?s)No API key.*wandb login.*logger\.offline=true"):
        run_job(compose_config("evaluate", "checkpoint=noi", "logger=wandb"), tmp_path, work)
    work.assert_not_called()
