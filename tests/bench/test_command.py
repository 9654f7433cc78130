"""`forgeloc bench`."""

import sys

import pytest

from forgeloc.cli import main
from helpers import read_csv_rows


@pytest.mark.slow
def test_bench_reports_baseline_and_speed_up(tmp_path, capsys):
    output_path = tmp_path / "results.csv"
    options = ["--rounds", "1", "--previous", sys.executable, "--out", str(output_path)]
    assert main(["bench", "start-up: table", "1024² map", "files, aligned", *options]) == 0
    scoring_row, pair_row, table_row = read_csv_rows(output_path)
    assert (scoring_row["baseline"], table_row["baseline"]) == ("", "import torch")
    assert pair_row["baseline"] == "previous"
    expected = float(table_row["baseline_ms"]) / float(table_row["ms"])
    assert float(table_row["speed_up"]) == pytest.approx(expected, abs=0.01)
    _, scoring_line, _, table_line = capsys.readouterr().out.splitlines()
    assert scoring_line.endswith("its baseline needs --peer")
    assert f"× import torch ({float(table_row['baseline_ms']):.0f} ms, " in table_line


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["scoringg"], "no case has 'scoringg'"),
        (["--out", "existing.csv"], "existing.csv: exists"),
        (["--out", "existing.csv/results.csv"], "existing.csv"),
        (["--peer", "missing_python"], "missing_python"),
        (["--peer", "/bin/true"], "has imdlbenco"),
        (["--previous", "/bin/true"], "has forgeloc"),
    ],
)
def test_bench_rejects_invalid_arguments_before_timing(
    arguments, message, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    existing_path = tmp_path / "existing.csv"
    existing_path.write_text("notes")
    assert main(["bench", "scoring", *arguments]) == 2
    captured = capsys.readouterr()
    assert message in captured.err
    assert captured.out == ""
    assert existing_path.read_text() == "notes"


@pytest.mark.parametrize("option", ["--photos", "--audit-images", "--rounds"])
def test_bench_rejects_zero_count(option, capsys):
    with pytest.raises(SystemExit):
        main(["bench", option, "0"])
    assert f"{option}: expected a positive integer, got '0'" in capsys.readouterr().err
