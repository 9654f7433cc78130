"""The child process's part of a benchmark: it times one workload on request.

IMDLBenCo's interpreter also runs this module, so it imports only the standard library.
"""

import json
import resource
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from typing import Any, TextIO

TimedFunction = Callable[[], object]

MIN_ROUND_SECONDS = 0.4


def get_peak_memory_mb(usage: resource.struct_rusage) -> float:
    """Return the peak resident set size in `usage`, in MB."""
    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return usage.ru_maxrss * bytes_per_unit / 1e6


def _time_round(function: TimedFunction) -> float:
    """Call `function` for `MIN_ROUND_SECONDS` and return the median duration in seconds."""
    durations: list[float] = []
    while sum(durations) < MIN_ROUND_SECONDS:
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return median(durations)


def _write_measurement(stream: TextIO, measurement: Mapping[str, float]) -> None:
    """Write `measurement` and this process's peak memory as one line of JSON."""
    peak_mb = get_peak_memory_mb(resource.getrusage(resource.RUSAGE_SELF))
    print(json.dumps({**measurement, "peak_mb": peak_mb}), file=stream, flush=True)


def serve_workload(workloads: Mapping[str, Callable[..., Any]]) -> None:
    """Run the workload that `sys.argv` names and write its measurements to standard output.

    The command-line arguments are the input directory, a key of `workloads`, and the workload's
    keyword arguments as a JSON object.

    Args:
        workloads: Functions by name. Each takes the input directory and returns one of three
            things: a `TimedFunction`, which is timed for one round per line on standard input;
            a measurement, if it did its timing itself; or None, if it only writes files.
    """
    input_directory, name, arguments = sys.argv[1:]
    # Libraries print too, which would corrupt the measurements on standard output.
    output_stream, sys.stdout = sys.stdout, sys.stderr
    result = workloads[name](Path(input_directory), **json.loads(arguments))
    if callable(result):
        result()  # The warm-up call fills caches and triggers compilation.
        for _ in sys.stdin:
            _write_measurement(output_stream, {"seconds": _time_round(result)})
    elif result is not None:
        _write_measurement(output_stream, result)
