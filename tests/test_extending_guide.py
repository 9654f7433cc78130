"""The code blocks of docs/extending.md run as written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from helpers import SUBPROCESS_TIMEOUT_SECONDS, read_csv_rows

GUIDE_PATH = Path(__file__).parent.parent / "docs/extending.md"


@pytest.mark.slow
def test_extending_guide_examples_run(tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", GUIDE_PATH.read_text(), re.DOTALL):
        if language == "sh":
            subprocess.run(
                ["bash", "-ec", code],
                cwd=tmp_path,
                env=environment,
                check=True,
                timeout=SUBPROCESS_TIMEOUT_SECONDS,
            )
        else:
            path = tmp_path / re.search(r"^# (\S+\.\w+)$", code, re.MULTILINE)[1]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(code)
    table_rows = read_csv_rows(tmp_path / "my_sweep/table.csv")
    assert [row["row"] for row in table_rows] == ["loss=plain_bce", "loss=brier"]
    assert read_csv_rows(tmp_path / "results/results.csv")[0]["model"] == "tiny"
