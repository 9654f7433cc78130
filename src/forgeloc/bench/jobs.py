"""The description of a benchmark case: the jobs that it runs, and their interpreters."""

import shlex
from collections.abc import Mapping
from typing import Literal, NamedTuple

# "peer" has IMDLBenCo and "previous" another installation of forgeloc, like the options of the
# same names; "own" is the interpreter that runs the benchmark.
Interpreter = Literal["own", "peer", "previous"]


class WorkloadCall(NamedTuple):
    """A workload that is timed inside a child process.

    Attributes:
        name: A key of `WORKLOADS` in `script`.
        arguments: The workload's keyword arguments, which must be JSON-serializable.
        script: A file of this package.
        interpreter: The Python that runs `script`.
    """

    name: str
    arguments: Mapping[str, object] = {}
    script: str = "workloads.py"
    interpreter: Interpreter = "own"


class PythonCommands(NamedTuple):
    """Python processes that are timed from start to exit; their durations are summed.

    Attributes:
        argument_lists: The interpreter's arguments for each process. In an argument,
            `{unique_name}` is replaced with a new file name on every run, and
            `{script_directory}` with the directory of this package.
        interpreter: The Python that runs them.
        keeps_cache: Whether `FORGELOC_CACHE` persists between runs; otherwise it starts empty.
    """

    argument_lists: tuple[tuple[str, ...], ...]
    interpreter: Interpreter = "own"
    keeps_cache: bool = False


Job = WorkloadCall | PythonCommands


class Case(NamedTuple):
    """One row of the benchmark.

    Attributes:
        name: The row's label, which `forgeloc bench WORD` searches.
        job: forgeloc's implementation.
        baseline_name: The label of `baseline`.
        baseline: The implementation to compare with.
        setups: Untimed jobs that write the files which the case needs. Each runs only once.
        baseline_factor: Multiplies the duration of a `baseline` that has a smaller input.
    """

    name: str
    job: Job
    baseline_name: str = ""
    baseline: Job | None = None
    setups: tuple[Job, ...] = ()
    baseline_factor: int = 1


def parse_commands(*command_lines: str) -> PythonCommands:
    """Split command lines, given without the interpreter, into arguments."""
    return PythonCommands(tuple(tuple(shlex.split(line)) for line in command_lines))


def make_peer_call(name: str, /, **arguments: object) -> WorkloadCall:
    """Return a call of a workload of IMDLBenCo."""
    return WorkloadCall(name, arguments, "imdlbenco_workloads.py", "peer")


def make_api_call(name: str, /, **arguments: object) -> WorkloadCall:
    """Return a call of a workload that any release of forgeloc can run."""
    return WorkloadCall(name, arguments, "api_workloads.py")


def make_input_call(name: str, /, **arguments: object) -> WorkloadCall:
    """Return a call that writes input files."""
    return WorkloadCall(name, arguments, "inputs.py")
