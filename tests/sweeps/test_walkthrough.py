"""The commands of docs/walkthrough.md run as written."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

SCRIPT_PATH = Path(__file__).parents[2] / "experiments/walkthrough/run.sh"
TIMEOUT_SECONDS = 600


@pytest.mark.sweeps
@pytest.mark.timeout(TIMEOUT_SECONDS + 10)
@pytest.mark.skipif(not find_spec("IMDLBenCo"), reason="requires the optional baselines")
def test_walkthrough_writes_table_and_figure_with_all_methods(tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    command = [SCRIPT_PATH, "smoke", tmp_path]
    subprocess.run(command, env=environment, check=True, timeout=TIMEOUT_SECONDS)
    table = (tmp_path / "paper/paper_table.tex").read_text()
    for name in ("ELA", "U-Net", "PSCC-Net", "Ours", "Ours, no high-pass"):
        assert f"\n{name} &" in table
    assert len(list(tmp_path.glob("paper/robustness_*.pdf"))) == 1
