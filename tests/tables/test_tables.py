import json

import numpy as np
import pytest

from forgeloc.cli import main
from forgeloc.files import write_table
from forgeloc.runs.sweep import record_sweep
from forgeloc.tables.figures import plot_robustness
from forgeloc.tables.loader import load_results
from forgeloc.tables.pagination import paginate_table
from forgeloc.tables.published import PublishedTable
from forgeloc.tables.rows import build_rows
from forgeloc.tables.table import Table, TableSection
from helpers import make_mask, read_csv_rows, save_image


def write_score_result(root, output_directory, missed_row_counts, **extra_metrics):
    """Score maps that miss `missed_row_counts[i]` of the 24 forged rows of image i."""
    for index, missed_row_count in enumerate(missed_row_counts):
        forgery_map = make_mask()
        forgery_map[8 : 8 + missed_row_count] = False
        save_image(root / f"masks/{index}.png", make_mask())
        save_image(root / f"maps/{index}.png", forgery_map)
    arguments = ["--maps", f"{root}/maps", "--masks", f"{root}/masks"]
    assert main(["score", *arguments, "--out", str(output_directory)]) == 0
    metrics = json.loads((output_directory / "metrics.json").read_text())
    (output_directory / "metrics.json").write_text(json.dumps(metrics | extra_metrics))
    return metrics


def run_table_command(directory):
    """Return the rows of table.csv and the text of table.md."""
    assert main(["table", str(directory), "--no-figures"]) == 0
    return read_csv_rows(directory / "table.csv"), (directory / "table.md").read_text()


def test_table_scores_match_metrics_file(tmp_path):
    metrics = write_score_result(tmp_path, tmp_path / "sweep/a", range(20))
    (row,), _ = run_table_command(tmp_path / "sweep")
    for metric in ("f1", "f1_pooled", "f1_all_forged"):
        assert float(row[metric]) == pytest.approx(metrics[metric])


def test_paired_difference_is_significant_despite_overlapping_intervals(tmp_path):
    missed_row_counts = np.arange(20)
    write_score_result(tmp_path, tmp_path / "sweep/a", missed_row_counts)
    write_score_result(tmp_path, tmp_path / "sweep/b", missed_row_counts + 1)
    write_score_result(tmp_path, tmp_path / "sweep/c", missed_row_counts[::-1])
    (baseline, worse, permuted), markdown = run_table_command(tmp_path / "sweep")
    assert float(worse["f1_high"]) > float(baseline["f1_low"])
    assert float(worse["f1_difference_high"]) < 0
    assert float(permuted["f1_difference_low"]) < 0 < float(permuted["f1_difference_high"])
    assert markdown.count("] *") == 1


@pytest.fixture(scope="module")
def seed_sweep(tmp_path_factory):
    """The table of two losses with two seeds, the last run missing, and the f1 of each run."""
    root = tmp_path_factory.mktemp("seeds")
    overrides = {"loss": ["loss=focal", "loss=me_dice_squared"], "seed": ["seed=0", "seed=1"]}
    row_names = list(record_sweep(root / "sweep", overrides).list_rows())
    f1_scores = []
    for index, row_name in enumerate(row_names[:3]):
        directory = root / "sweep" / row_name
        metrics = write_score_result(root, directory, [index, 9], budget="cpu", model="amseanet")
        f1_scores.append(metrics["f1"])
        (directory / "config.yaml").write_text("experiment: amseanet_table5")
    return *run_table_command(root / "sweep"), f1_scores


def test_table_averages_seeds(seed_sweep):
    (focal, _), _, f1_scores = seed_sweep
    assert (focal["row"], focal["seeds"], focal["budget"]) == ("BCE + Focal", "2", "cpu")
    assert float(focal["f1"]) == pytest.approx(np.mean(f1_scores[:2]))
    assert float(focal["f1_spread"]) == pytest.approx(np.std(f1_scores[:2], ddof=1))


def test_table_includes_published_scores(seed_sweep):
    (focal, squared), _, _ = seed_sweep
    assert (focal["paper_f1_pooled"], focal["paper_data"]) == ("0.837", "CASIA v2")
    assert squared["paper_f1_pooled"] == ""


def test_table_notes_reduced_budget(seed_sweep):
    _, markdown, _ = seed_sweep
    assert "Not a reproduction" in markdown


def test_table_notes_missing_row(seed_sweep):
    _, markdown, _ = seed_sweep
    assert "Missing: loss=me_dice_squared,seed=1" in markdown


def test_table_omits_reproduction_note_for_external_result(tmp_path):
    write_score_result(tmp_path, tmp_path / "a", [1, 2])
    (row,), markdown = run_table_command(tmp_path / "a")
    assert row["budget"] == "another tool"
    assert "reproduction" not in markdown


def test_table_separates_reference_detectors(tmp_path):
    write_score_result(tmp_path, tmp_path / "sweep/a", [5, 9, 7])
    write_score_result(tmp_path, tmp_path / "sweep/b", [0, 1, 2], needs_reference=True)
    rows, markdown = run_table_command(tmp_path / "sweep")
    assert [row["f1_difference"] for row in rows] == ["", ""]
    caption_index = markdown.index("## Without the original")
    assert markdown.index("| b ") < caption_index < markdown.index("| a ")


def test_table_by_size_matches_metrics_file(tmp_path):
    metrics = write_score_result(tmp_path, tmp_path / "a", [5, 9, 7])
    assert main(["table", str(tmp_path / "a"), "--by-size"]) == 0
    rows = read_csv_rows(tmp_path / "a/table_by_size.csv")
    assert [int(row["n_forged"]) for row in rows] == [0, 0, 3]
    assert float(rows[2]["f1"]) == pytest.approx(metrics["by_size"]["under_10_percent"]["f1"])


def test_table_by_size_matches_published_size_limits(tmp_path):
    write_score_result(tmp_path, tmp_path / "a", [5, 9, 7], model="guided_noise")
    (tmp_path / "a/config.yaml").write_text("experiment: guided_noise_table6")
    rows, _ = run_table_command(tmp_path / "a")
    published_scores = [row["paper_auc"] for row in rows if row["row"] == "Guided noise"]
    assert published_scores == ["0.871", "0.903", "0.909"]


def test_table_escapes_markup_in_row_names(tmp_path):
    write_score_result(tmp_path, tmp_path / "sweep" / r"=a_b & 5% \input{x} | <b>", [1, 2])
    rows, markdown = run_table_command(tmp_path / "sweep")
    assert rows[0]["row"].startswith("'=a_b")
    assert r"\| \<b>" in markdown
    expected_latex = r"=a\_b \& 5\% \textbackslash{}input\{x\} \textbar{} \textless{}b"
    assert expected_latex in (tmp_path / "sweep/table.tex").read_text()


@pytest.mark.parametrize(
    ("kind", "levels", "expected_ticks"),
    [("jpeg", (50, 90), ["clean", "90", "50"]), ("blur", (3, 15), ["clean", "3", "15"])],
)
def test_robustness_axis_ignores_stored_unit_text(kind, levels, expected_ticks, tmp_path):
    for level in levels:
        attack = {"kind": kind, "level": level, "unit": "reworded"}
        write_score_result(tmp_path, tmp_path / f"sweep/{level}", [1, 2], attack=attack)
    rows = build_rows(load_results([tmp_path / "sweep"]).results, PublishedTable(), [])
    (axes,) = plot_robustness(rows).axes
    assert [label.get_text() for label in axes.get_xticklabels()] == expected_ticks


def test_table_rejects_directory_without_results(tmp_path, capsys):
    assert main(["table", str(tmp_path)]) == 2
    assert f"{tmp_path}: contains no test results" in capsys.readouterr().err


def test_table_rejects_unknown_metric(tmp_path, capsys):
    assert main(["table", str(tmp_path), "--metrics", "f2"]) == 2
    assert "unknown metric 'f2'" in capsys.readouterr().err


def write_separate_runs(root, configs):
    """Write a run per entry of `configs`, all with equal f1 and each with a different auc."""
    for index, (name, config) in enumerate(configs.items()):
        write_score_result(root, root / "runs" / name, [1, 2], model="net", budget="cpu")
        (root / "runs" / name / "config.yaml").write_text(json.dumps(config))
        rows = read_csv_rows(root / "runs" / name / "per_image.csv")
        rows = [row | {"auc": 0.5 + index / 10} for row in rows]
        write_table(root / "runs" / name / "per_image.csv", list(rows[0]), rows)
    return [str(root / "runs" / name) for name in configs]


@pytest.mark.parametrize("renamed", [[], ["a"], ["b"], ["a", "b"]])
def test_table_groups_seeds_of_separate_runs(tmp_path, renamed):
    configs = {"a": {"seed": 0}, "b": {"seed": 1}, "c": {"seed": 2, "loss": "dice"}}
    options = [item for name in renamed for item in ("--rename", name, "Ours")]
    options += ["--metrics", "auc", "--out", str(tmp_path), "--no-figures"]
    assert main(["table", *write_separate_runs(tmp_path, configs), *options]) == 0
    grouped, other = read_csv_rows(tmp_path / "table.csv")
    assert (grouped["row"], other["row"]) == ("Ours" if renamed else "a", "c")
    assert float(grouped["auc"]) == pytest.approx(0.55)
    assert float(grouped["auc_spread"]) == pytest.approx(np.std([0.5, 0.6], ddof=1))


def test_table_groups_evaluations_by_training_run(tmp_path):
    write_separate_runs(tmp_path, {name: {"checkpoint": name} for name in "abc"})
    for seed, (name, digest) in enumerate({"a": "first", "b": "first", "c": "second"}.items()):
        summary = {"training_run": {"seed": seed, "settings_sha256": digest}}
        (tmp_path / "runs" / name / "finished.json").write_text(json.dumps(summary))
    rows, _ = run_table_command(tmp_path / "runs")
    assert [(row["row"], row["seeds"]) for row in rows] == [("a", "2"), ("c", "1")]


def test_table_retains_different_runs_with_equal_f1_and_name(tmp_path):
    directories = write_separate_runs(tmp_path, {"a": {"loss": "dice"}, "b": {"loss": "focal"}})
    options = ["--rename", "b", "a", "--out", str(tmp_path), "--no-figures"]
    assert main(["table", *directories, *options]) == 0
    assert [row["row"] for row in read_csv_rows(tmp_path / "table.csv")] == ["a", "a (2)"]


def test_table_names_each_of_several_baselines(tmp_path):
    for name, missed_row_counts in {"a": [1, 2], "b": [2, 4], "c": [1, 2, 3], "d": [4] * 3}.items():
        write_score_result(tmp_path, tmp_path / "sweep" / name, missed_row_counts)
    _, markdown = run_table_command(tmp_path / "sweep")
    assert "] against a" in markdown
    assert "] against c" in markdown


def test_table_omits_reproduction_note_without_paper(tmp_path):
    write_score_result(tmp_path, tmp_path / "a", [1, 2], budget="smoke")
    _, markdown = run_table_command(tmp_path / "a")
    assert "reduced budget: smoke" in markdown
    assert "paper" not in markdown


def test_robustness_figure_shows_zero_f1_and_describes_bands(tmp_path):
    write_score_result(tmp_path, tmp_path / "a", [24, 24], attack={"kind": "jpeg", "level": 50})
    rows = build_rows(load_results([tmp_path / "a"]).results, PublishedTable(), [])
    figure = plot_robustness(rows)
    bottom, top = figure.axes[0].get_ylim()
    assert bottom < figure.axes[0].lines[0].get_ydata()[0] == 0 < top
    assert "95% bootstrap interval" in figure.legends[0].get_title().get_text()


def test_paginate_table_retains_every_cell_within_page_limits():
    header = ["Row", "Attack", *"abcdef"]
    rows = [
        [f"row {index}", f"jpeg {index // 50}", *(f"{title}{index:020}" for title in header[2:])]
        for index in range(100)
    ]
    parts = paginate_table(Table("Results", [TableSection("", header, rows)], ["note"]))
    actual_cells = [
        (row[0], section.caption, cell)
        for part in parts
        for section in part.sections
        for row in section.rows
        for cell in row[1:]
    ]
    assert sorted(actual_cells) == sorted((*row[:2], cell) for row in rows for cell in row[2:])
    assert [note for part in parts for note in part.notes] == ["note"]
    for part in parts:
        part_rows = [row for section in part.sections for row in section.rows]
        assert len(part_rows) <= 36
        assert max(len("".join(row)) for row in part_rows) <= 92
