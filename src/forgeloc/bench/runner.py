"""The parent process's part of a benchmark: it runs the cases and aggregates measurements."""

import json
import os
import subprocess
import sys
import time
import uuid
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, NamedTuple

from forgeloc.bench.jobs import (
    Case,
    Interpreter,
    Job,
    PythonCommands,
    WorkloadCall,
    make_input_call,
)
from forgeloc.bench.timer import get_peak_memory_mb
from forgeloc.errors import FileError, ForgelocError

RESULT_COLUMNS = (
    "case",
    "ms",
    "peak_mb",
    "baseline",
    "baseline_ms",
    "baseline_peak_mb",
    "speed_up",
    "gpu_busy",
)
# Pairs of (rounds, sum of the measurements in seconds). A case ends when it reaches both values
# of any pair, so that slow cases run fewer rounds.
STOP_CRITERIA = ((9, 0), (3, 30), (1, 120))
MAX_STDERR_CHARACTERS = 2000
SCRIPT_DIRECTORY = Path(__file__).parent
# The distribution that each interpreter must have installed.
_DISTRIBUTIONS: dict[Interpreter, str] = {"peer": "imdlbenco", "previous": "forgeloc"}


class Measurement(NamedTuple):
    """The duration, peak resident memory and, on a GPU, utilization in percent of one job."""

    seconds: float
    peak_mb: float
    gpu_busy: float | None = None


@contextmanager
def _open_process(
    command: Sequence[str], working_directory: Path | None, **options: Any
) -> Iterator[Any]:
    """Start `command`; on exit, wait for it and raise its standard error if it failed."""
    with TemporaryFile("w+") as stderr_file:
        with subprocess.Popen(
            command, cwd=working_directory, stderr=stderr_file, text=True, **options
        ) as process:
            yield process
        if process.returncode:
            stderr_file.seek(0)
            raise ForgelocError(
                f"{' '.join(command)} failed with status {process.returncode}:\n"
                f"{stderr_file.read()[-MAX_STDERR_CHARACTERS:]}"
            )


def measure_process(
    command: Sequence[str],
    working_directory: Path | None = None,
    environment: Mapping[str, str] | None = None,
) -> Measurement:
    """Run `command`, discarding its standard output, and measure it from start to exit.

    Raises:
        ForgelocError: The exit status is not 0.
    """
    start_time = time.perf_counter()
    with _open_process(
        command, working_directory, stdout=subprocess.DEVNULL, env=environment
    ) as process:
        _, wait_status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(wait_status)
        return Measurement(time.perf_counter() - start_time, get_peak_memory_mb(usage))


def _iterate_command_measurements(
    commands: PythonCommands, input_directory: Path, python: Path
) -> Generator[Measurement]:
    """Run all of `commands` once per item, indefinitely."""
    while True:
        cache_name = "cache" if commands.keeps_cache else uuid.uuid4().hex
        environment = os.environ | {"FORGELOC_CACHE": str(input_directory / cache_name)}
        measurements = []
        for arguments in commands.argument_lists:
            fields = {"unique_name": uuid.uuid4().hex, "script_directory": SCRIPT_DIRECTORY}
            command = [str(python), *(argument.format(**fields) for argument in arguments)]
            measurements.append(measure_process(command, input_directory, environment))
        yield Measurement(
            seconds=sum(measurement.seconds for measurement in measurements),
            peak_mb=max(measurement.peak_mb for measurement in measurements),
        )


def _iterate_workload_measurements(
    call: WorkloadCall, input_directory: Path, python: Path
) -> Generator[Measurement]:
    """Request one round per item from a child that runs `serve_workload`, until it exits."""
    program = [str(python), str(SCRIPT_DIRECTORY / call.script)]
    command = [*program, str(input_directory), call.name, json.dumps(call.arguments)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with _open_process(command, input_directory, **pipes) as process, suppress(BrokenPipeError):
        while True:
            # A buffered write to a child that has exited would fail again when the pipe is closed.
            os.write(process.stdin.fileno(), b"\n")
            line = process.stdout.readline()
            if not line:
                break
            yield Measurement(**json.loads(line))


def _iterate_measurements(
    job: Job, input_directory: Path, pythons: Mapping[Interpreter, Path]
) -> Generator[Measurement]:
    """Return an iterator that runs one round of `job` per item."""
    if isinstance(job, PythonCommands):
        return _iterate_command_measurements(job, input_directory, pythons[job.interpreter])
    return _iterate_workload_measurements(job, input_directory, pythons[job.interpreter])


def _aggregate_rounds(measurements: Sequence[Measurement]) -> Measurement:
    """Return the median duration and the largest peak memory of one job's rounds."""
    return Measurement(
        seconds=median(measurement.seconds for measurement in measurements),
        peak_mb=max(measurement.peak_mb for measurement in measurements),
        gpu_busy=measurements[0].gpu_busy,
    )


def _measure_jobs(
    jobs: Sequence[Job],
    input_directory: Path,
    pythons: Mapping[Interpreter, Path],
    max_rounds: int | None,
) -> list[Measurement]:
    """Measure `jobs` in interleaved rounds, so that drift in machine speed affects all alike."""
    rounds = []
    total_seconds = 0.0
    with ExitStack() as stack:
        iterators = [
            stack.enter_context(closing(_iterate_measurements(job, input_directory, pythons)))
            for job in jobs
        ]
        for measurements in zip(*iterators, strict=False):
            rounds.append(measurements)
            total_seconds += sum(measurement.seconds for measurement in measurements)
            if len(rounds) == max_rounds or any(
                len(rounds) >= min_rounds and total_seconds >= min_seconds
                for min_rounds, min_seconds in STOP_CRITERIA
            ):
                break
    return [_aggregate_rounds(job_rounds) for job_rounds in zip(*rounds, strict=True)]


def _make_result_row(
    case: Case, measurement: Measurement, baseline: Measurement | None = None
) -> dict[str, Any]:
    """Return the values of `RESULT_COLUMNS`, with None for those that were not measured."""
    row: dict[str, Any] = dict.fromkeys(RESULT_COLUMNS)
    row |= {
        "case": case.name,
        "ms": round(1000 * measurement.seconds, 2),
        "peak_mb": round(measurement.peak_mb),
        "gpu_busy": measurement.gpu_busy,
    }
    if baseline is not None:
        baseline_seconds = case.baseline_factor * baseline.seconds
        row |= {
            "baseline": case.baseline_name,
            "baseline_ms": round(1000 * baseline_seconds, 2),
            "baseline_peak_mb": round(baseline.peak_mb),
            "speed_up": round(baseline_seconds / measurement.seconds, 2),
        }
    return row


def check_interpreter(interpreter: Interpreter, python: Path) -> None:
    """Raise `FileError` unless `python` has the distribution that `interpreter` stands for."""
    distribution = _DISTRIBUTIONS[interpreter]
    script = f"from importlib.metadata import version; print(version({distribution!r}))"
    if not subprocess.run([python, "-c", script], capture_output=True, check=False).stdout:
        raise FileError(
            python, f"--{interpreter} must be the Python of an environment that has {distribution}"
        )


def run_cases(
    cases: Sequence[Case],
    other_pythons: Mapping[Interpreter, Path],
    max_rounds: int | None = None,
) -> Iterator[dict[str, Any]]:
    """Run `cases` in a temporary directory and yield one row of `RESULT_COLUMNS` for each.

    Args:
        cases: The cases to run.
        other_pythons: Absolute paths of the baselines' interpreters. A baseline whose interpreter
            is absent is skipped.
        max_rounds: Ends a case before `STOP_CRITERIA` do.

    Raises:
        ForgelocError: A child process failed.
    """
    pythons: dict[Interpreter, Path] = {"own": Path(sys.executable), **other_pythons}
    with TemporaryDirectory() as temporary_directory:
        input_directory = Path(temporary_directory)
        completed_setups: list[Job] = []
        for case in cases:
            # A child writes the inputs, because a process inherits its parent's peak memory.
            for setup in (make_input_call("write_inputs"), *case.setups):
                if setup not in completed_setups:
                    next(_iterate_measurements(setup, input_directory, pythons), None)
                    completed_setups.append(setup)
            jobs = [job for job in (case.job, case.baseline) if job and job.interpreter in pythons]
            yield _make_result_row(case, *_measure_jobs(jobs, input_directory, pythons, max_rounds))
