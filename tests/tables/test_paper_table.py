import csv
import shutil
import subprocess
from statistics import fmean, stdev

import numpy as np
import pytest

from forgeloc.cli import main
from forgeloc.data.sample import Sample
from forgeloc.evaluation.results import (
    EvaluatedSample,
    compute_test_metrics,
    save_metrics,
    write_per_image_table,
)
from forgeloc.files import read_json, write_file
from forgeloc.imaging.attacks import Attack
from forgeloc.imaging.io import encode_image
from forgeloc.metrics.aggregation import ImageResult
from forgeloc.metrics.pixel import PixelCounts
from forgeloc.runs.sweep import record_sweep
from forgeloc.tables.figures import plot_examples, plot_robustness
from forgeloc.tables.loader import load_results
from forgeloc.tables.published import PublishedTable
from forgeloc.tables.rows import build_rows
from helpers import make_mask, read_csv_rows, save_image

LATEX_TIMEOUT_SECONDS = 60
ABLATION_OVERRIDES = {
    "model.frequency_branch": ["model.frequency_branch=true", "model.frequency_branch=false"],
    "loss.weights.boundary": ["loss.weights.boundary=0.25", "loss.weights.boundary=0.75"],
}


def write_result(directory, f1, **context):
    """Write a result of four images whose mean f1, in percent, is `f1`."""
    samples = []
    for index, offset in enumerate((-3, -1, 1, 3)):
        tp = f1 + offset
        counts = PixelCounts(tp, 100 - tp, 100 - tp, 800 + tp, auc=0.5, mse=1 / f1, f1_best=1)
        sample = Sample(directory / f"{index}.png", "splice", name=f"{index}.png")
        samples.append(EvaluatedSample(sample, ImageResult(True, "forged", 0.9, counts), 0.1))
    write_per_image_table(directory, samples)
    defaults = {"model": "net", "budget": "cpu", "test_set": "first"}
    save_metrics(directory, compute_test_metrics(samples) | defaults | context)


def write_seed_sweep(directory, scores):
    """Write a sweep over two losses and two seeds, with `scores[row_index][test_set]`."""
    overrides = {"loss": ["loss=dice", "loss=focal"], "seed": ["seed=0", "seed=1"]}
    for name, row_scores in zip(
        record_sweep(directory, overrides).list_rows(), scores, strict=True
    ):
        for test_set, f1 in row_scores.items():
            write_result(directory / name / "test" / test_set, f1, test_set=test_set)


def read_paper_table(directory, *arguments):
    """Run the table command, and return the cells of paper_table.md by method and column."""
    assert main(["table", str(directory), *map(str, arguments), "--no-figures"]) == 0
    lines = (directory / "paper_table.md").read_text().splitlines()
    header, _, *rows = (
        [cell.strip() for cell in line[1:-1].split(" | ")] for line in lines if line[:1] == "|"
    )
    return {row[0]: dict(zip(header[1:], row[1:], strict=True)) for row in rows}


def load_rows(directory):
    return build_rows(load_results([directory]).results, PublishedTable(), [])


@pytest.fixture
def sweep(tmp_path):
    scores = [(50, 30), (60, 10), (40, 70), (44, 80)]
    write_seed_sweep(tmp_path / "sweep", [{"first": a, "second": b} for a, b in scores])
    return tmp_path / "sweep"


def test_paper_table_pivots_test_sets_and_averages_each_seed(sweep):
    table = read_paper_table(sweep)
    dice_means = [0.40, 0.35]
    assert table["loss=dice"] == {
        "first": "**0.550 ± 0.071**",
        "second": "0.200 ± 0.141",
        "Mean": f"{fmean(dice_means):.3f} ± {stdev(dice_means):.3f}",
    }
    assert table["loss=focal"]["Mean"] == "**0.585 ± 0.049**"


def test_paper_table_ranks_lowest_error_first(sweep):
    table = read_paper_table(sweep, "--metrics", "mse")
    assert table["loss=dice"]["first"].startswith("**")
    assert not table["loss=focal"]["first"].startswith("**")


def test_paper_table_omits_mean_of_incomplete_row(sweep):
    write_result(sweep / "rival", 90)
    assert read_paper_table(sweep)["rival"] == {"first": "**0.900**", "second": "–", "Mean": "–"}


def test_paper_table_applies_display_names(sweep):
    write_result(sweep / "rival", 90, test_set="masks")
    renames = {"loss=dice": "Ours", "first": "CASIA v1", "masks": "CASIA v1"}
    table = read_paper_table(sweep, *(x for item in renames.items() for x in ("--rename", *item)))
    assert list(table) == ["Ours", "loss=focal", "rival"]
    assert list(table["rival"]) == ["CASIA v1", "second", "Mean"]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [(["--rename", "loss=dise", "Ours"], "'loss=dice'"), (["--label", "a}b"], "--label must")],
)
def test_table_rejects_invalid_option_before_writing(sweep, arguments, expected_message, capsys):
    assert main(["table", str(sweep), *arguments]) == 2
    assert expected_message in capsys.readouterr().err
    assert not list(sweep.glob("*table*"))


def test_table_shows_repeated_sweep_once(sweep, tmp_path):
    expected = read_paper_table(sweep)
    assert read_paper_table(sweep, shutil.copytree(sweep, tmp_path / "copy")) == expected


def test_table_separates_sweeps_with_equal_overrides(sweep, tmp_path):
    write_seed_sweep(tmp_path / "later", [{"first": 20}] * 4)
    table = read_paper_table(sweep, tmp_path / "later")
    assert table["loss=dice (later)"]["first"] == "0.200 ± 0.000"
    assert table["loss=dice (sweep)"]["second"] == "0.200 ± 0.141"


@pytest.mark.parametrize("overlapping_name", ["a", "b"])
def test_table_withholds_marks_from_overlapping_row(tmp_path, overlapping_name):
    for name, f1 in (("a", 20), ("b", 80)):
        write_result(tmp_path / name, f1, n_overlap=int(name == overlapping_name))
    table = read_paper_table(tmp_path)
    markdown = (tmp_path / "table.md").read_text()
    assert float(read_csv_rows(tmp_path / "table.csv")[1]["f1_difference_low"]) > 0
    assert "] *" not in markdown
    assert f"training data: {overlapping_name} on first." in markdown
    assert table[overlapping_name]["first"].endswith("00†")


def test_paper_table_labels_uncalibrated_rates(tmp_path):
    write_result(tmp_path / "a", 20, calibrated=False)
    write_result(tmp_path / "b", 20, calibrated=True)
    table = read_paper_table(tmp_path, "--metrics", "detection_rate")
    assert [table[name]["first"] for name in "ab"] == ["1.000‡", "1.000"]
    assert "‡ Uncalibrated" in (tmp_path / "paper_table.md").read_text()


def test_table_does_not_pair_different_evaluation_sizes(tmp_path):
    write_result(tmp_path / "a", 20)
    write_result(tmp_path / "b", 80, evaluation_size=256)
    read_paper_table(tmp_path)
    assert read_csv_rows(tmp_path / "table.csv")[1]["f1_difference"] == ""
    assert "256×256 (b)" in (tmp_path / "paper_table.md").read_text()


def test_table_reads_per_image_file_of_spreadsheet(tmp_path):
    write_result(tmp_path, 60)
    rows = read_csv_rows(tmp_path / "per_image.csv")
    total = {key: str(sum(float(row[key]) for row in rows)) for key in ("f1", "tp", "fp", "fn")}
    with (tmp_path / "per_image.csv").open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter=";")
        writer.writeheader()
        for row in [*reversed(rows), total]:
            writer.writerow({key: cell.replace(".", ",") for key, cell in row.items()})
    assert read_paper_table(tmp_path) == {"net": {"first": "0.600"}}


@pytest.mark.parametrize(
    ("old", "new", "expected_message"),
    [
        ("0.57,", "57%,", "f1 in line 2 must be a number"),
        ("0.57,", "0.99,", "but metrics.json has"),
        ("0.png,splice", "0.png,", "n_forged_with_mask 3"),
        (",host,", ",", "found no header row"),
    ],
)
def test_table_rejects_altered_per_image_file(tmp_path, old, new, expected_message, capsys):
    write_result(tmp_path, 60)
    path = tmp_path / "per_image.csv"
    path.write_text(path.read_text().replace(old, new, 1))
    assert main(["table", str(tmp_path)]) == 2
    error = capsys.readouterr().err
    assert str(path) in error
    assert expected_message in error


@pytest.fixture
def score_arguments(tmp_path):
    for directory in ("maps", "masks"):
        save_image(tmp_path / directory / "0.png", make_mask())
    return ["score", "--maps", f"{tmp_path}/maps", "--masks", f"{tmp_path}/masks"]


def test_robustness_figure_joins_scores_with_one_name(tmp_path, score_arguments):
    write_result(tmp_path / "all/ours", 60, attack=Attack("jpeg", 70).to_dict())
    for attack in ("clean", "jpeg=70", "jpeg=50"):
        options = ["--name", "Rival", "--test-set", "first", "--attack", attack]
        assert main([*score_arguments, *options, "--out", f"{tmp_path}/all/{attack}"]) == 0
    figure = plot_robustness(load_rows(tmp_path / "all"))
    assert [text.get_text() for text in figure.legends[0].texts] == ["Rival", "ours (cpu budget)"]
    assert [list(line.get_xdata()) for line in figure.axes[0].lines] == [[0, 1, 2], [1]]
    assert read_json(tmp_path / "all/jpeg=70/metrics.json")["attack"]["level"] == 70


def test_robustness_figure_includes_result_without_attack_key(tmp_path):
    write_result(tmp_path / "ours", 60, attack=Attack("jpeg", 70).to_dict())
    write_result(tmp_path / "rival", 50)
    (axes,) = plot_robustness(load_rows(tmp_path)).axes
    assert [list(line.get_xdata()) for line in axes.lines] == [[1], [0]]


@pytest.mark.parametrize("attack", ["jpeg", "jpeg=0", "jpg=70", "jpeg=nan"])
def test_score_rejects_invalid_attack(score_arguments, attack, capsys):
    assert main([*score_arguments, "--attack", attack]) == 2
    assert "attack" in capsys.readouterr().err


@pytest.fixture(scope="module")
def ablation_rows(tmp_path_factory):
    directory = tmp_path_factory.mktemp("ablation")
    example = encode_image(np.zeros((8, 36, 3), np.uint8), ".png")
    for index, name in enumerate(record_sweep(directory, ABLATION_OVERRIDES).list_rows()):
        for attack in (Attack(), Attack("jpeg", 70)):
            write_result(directory / name / attack.name, 20 + index, attack=attack.to_dict())
        write_file(directory / name / "clean/examples/0.png", example)
    return load_rows(directory)


def is_inside_figure(figure, box):
    return figure.bbox.padded(1).count_contains(box.corners()) == 4


def test_robustness_legend_fits_below_axes(ablation_rows):
    figure = plot_robustness(ablation_rows)
    figure.draw_without_rendering()
    legend_box = figure.legends[0].get_window_extent()
    assert is_inside_figure(figure, legend_box)
    assert not legend_box.overlaps(figure.axes[0].get_tightbbox())


def test_example_titles_do_not_overlap(ablation_rows):
    figure = plot_examples(ablation_rows)
    figure.draw_without_rendering()
    boxes = [axes.title.get_window_extent() for axes in figure.axes]
    assert len(boxes) == 6
    assert all(is_inside_figure(figure, box) and box.count_overlaps(boxes) == 1 for box in boxes)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="requires pdflatex with adjustbox")
def test_latex_tables_compile(sweep):
    write_result(sweep / r"[1]*a_b & 5% \input{x} λ≤2 #~^", 90, n_overlap=1, evaluation_size=64)
    write_result(sweep / "paired", 90, needs_reference=True)
    options = ["--caption", "100% of A_1", "--label", "tab:main_1", "--metrics", "f1", "miss_rate"]
    assert main(["table", str(sweep), *options]) == 0
    (sweep / "main.tex").write_text(
        r"\documentclass{article}\usepackage{adjustbox,booktabs}"
        r"\begin{document}\input{paper_table}\input{table}\end{document}"
    )
    process = subprocess.run(
        ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "main.tex"],
        cwd=sweep,
        capture_output=True,
        timeout=LATEX_TIMEOUT_SECONDS,
    )
    assert process.returncode == 0, process.stdout.decode(errors="replace")
    assert r"\newlabel{tab:main_1}{{1}" in (sweep / "main.aux").read_text()
