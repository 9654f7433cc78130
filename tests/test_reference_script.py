"""The arguments that `experiments/reference/run.sh` passes to each of its steps."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest

from helpers import SUBPROCESS_TIMEOUT_SECONDS

SCRIPT_PATH = Path(__file__).parent.parent / "experiments/reference/run.sh"


@pytest.mark.parametrize("budget", ["cpu", "smoke"])
def test_reference_script_passes_budget_and_output_directory(budget, tmp_path):
    mock_python = tmp_path / "python"
    mock_python.write_text('#!/bin/sh\necho "$@"\n')
    mock_python.chmod(0o755)
    environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "FORGELOC_DATA": "data"}
    output = subprocess.check_output(
        [SCRIPT_PATH, budget, "out"], env=environment, text=True, timeout=SUBPROCESS_TIMEOUT_SECONDS
    )
    train, package, calibrate, evaluate = map(shlex.split, output.splitlines())
    model_path = "out/models/aismsnet.onnx"
    assert {f"budget={budget}", "hydra.run.dir=out/dense"} <= set(train)
    assert ("fit.steps_per_epoch=600" in train) == (budget == "cpu")
    assert package[-2:] == ["out/dense", model_path]
    assert calibrate[-3:] == [model_path, "data/casia1", "out/verdict_counts.csv"]
    assert {f"checkpoint={model_path}", "hydra.run.dir=out/casia1"} <= set(evaluate)
