"""The benchmark's cases and their execution in child processes."""

import inspect
from pathlib import Path

import pytest

from forgeloc.bench import inputs, workloads
from forgeloc.bench.cases import list_cpu_cases, list_gpu_cases
from forgeloc.bench.jobs import Case, PythonCommands, WorkloadCall
from forgeloc.bench.runner import run_cases
from forgeloc.errors import ForgelocError
from forgeloc.imaging.io import read_image
from helpers import compose_config

CPU_CASES = list_cpu_cases(photo_count=2, audit_image_count=4)


@pytest.mark.parametrize("module", [inputs, workloads])
def test_cases_match_workload_signatures(module):
    calls = [
        job
        for case in CPU_CASES + list_gpu_cases()
        for job in (case.job, case.baseline, *case.setups)
        if isinstance(job, WorkloadCall) and job.script == Path(module.__file__).name
    ]
    for call in calls:
        inspect.signature(module.WORKLOADS[call.name]).bind("input_directory", **call.arguments)
    assert {call.name for call in calls} == module.WORKLOADS.keys() - {"write_inputs"}


def test_write_photos_writes_distinct_files_with_repeated_pixels(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "PHOTO_SHAPES_PX", [(48, 64), (96, 80)])
    monkeypatch.setattr(inputs, "MAX_DISTINCT_PHOTO_COUNT", 2)
    inputs.write_photos(tmp_path, name="photos", count=3)
    paths = sorted(tmp_path.glob("photos/*"))
    assert len({path.read_bytes() for path in paths}) == 3
    assert [read_image(path).shape[:2] for path in paths] == [(48, 64), (96, 80), (48, 64)]


def test_robustness_baseline_has_one_command_per_attack_level():
    (case,) = (case for case in CPU_CASES if case.name.startswith("robustness"))
    attacks = compose_config("evaluate", "checkpoint=noi", "attack=amseanet").attack
    expected = [f"+attack.{kind}={level}" for kind, levels in attacks.items() for level in levels]
    assert len(expected) == 15
    assert [arguments[-1] for arguments in case.baseline.argument_lists] == expected


@pytest.mark.slow
def test_run_cases_interleaves_variants(tmp_path):
    log_path = tmp_path / "order.txt"

    def make_logging_job(letter):
        return PythonCommands((("-c", f"open({str(log_path)!r}, 'a').write('{letter}')"),))

    list(run_cases([Case("order", make_logging_job("a"), "baseline", make_logging_job("b"))], {}))
    assert log_path.read_text() == "ab" * 9


@pytest.mark.slow
@pytest.mark.parametrize(
    "failing_job",
    [WorkloadCall("scoring", {"size": 7}), PythonCommands((("map_7.py",),))],
    ids=["workload", "command"],
)
def test_run_cases_raises_stderr_of_failed_job(failing_job):
    case = Case("failure", WorkloadCall("scoring", {"size": 64}), "baseline", failing_job)
    with pytest.raises(ForgelocError, match=r"(?s)failed with status [12]:.*map_7"):
        next(run_cases([case], {}))


@pytest.mark.slow
def test_run_cases_keeps_cache_only_for_jobs_that_request_it(tmp_path):
    log_path = tmp_path / "caches.txt"
    script = f"import os; print(os.environ['FORGELOC_CACHE'], file=open({str(log_path)!r}, 'a'))"
    cold_job = PythonCommands((("-c", script),))
    case = Case("cache", cold_job._replace(keeps_cache=True), "cold", cold_job)
    list(run_cases([case], {}, max_rounds=2))
    warm, cold, second_warm, second_cold = log_path.read_text().splitlines()
    assert warm == second_warm
    assert len({warm, cold, second_cold}) == 3
