"""`forgeloc predict --ray` on a local cluster with two CPUs, which contacts no other host."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from helpers import SUBPROCESS_TIMEOUT_SECONDS, make_image, save_image
from predict_helpers import assert_consistent, list_files, read_rows, run_predict, save_images

pytest.importorskip("ray")

# Runs in every Python process of the cluster. It blocks and records any host but loopback.
# A worker that opens `HELD_IMAGE` records its process ID, and waits while the file `hold` exists.
# It then exits if the file `crash` exists.
SITE_HOOK = """
import os, sys, time

DIRECTORY = os.path.dirname(__file__)

def append_line(name, value):
    with open(f"{DIRECTORY}/{name}", "a") as file:
        print(value, file=file)

def check_host(host):
    if host not in (None, "localhost", "127.0.0.1", "::1"):
        append_line("blocked_hosts", host)
        raise OSError(f"blocked host {host}")

def handle_event(event, arguments):
    if event == "socket.getaddrinfo":
        check_host(arguments[0])
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        check_host(arguments[1][0])
    elif event == "open" and str(arguments[0]) == os.environ["HELD_IMAGE"]:
        if sys.argv[0].endswith("default_worker.py"):
            append_line("worker_ids", os.getpid())
            while os.path.exists(f"{DIRECTORY}/hold"):
                time.sleep(0.05)
            if os.path.exists(f"{DIRECTORY}/crash"):
                os._exit(1)

sys.addaudithook(handle_event)
"""
IMAGE_COUNT = 12


pytestmark = pytest.mark.usefixtures("use_temporary_directory")


def wait_until(condition, process):
    deadline = time.monotonic() + SUBPROCESS_TIMEOUT_SECONDS
    while not condition():
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextmanager
def start_process(arguments, environment, **options):
    """Run a Python module in its own process group, which is killed after the block."""
    command = [sys.executable, "-m", *arguments]
    with subprocess.Popen(command, env=environment, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.fixture
def cluster(tmp_path):
    """The address of a running head node, and the environment of its processes."""
    # Without this file, the head node queries cloud metadata services, even with statistics off.
    Path("ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    Path("sitecustomize.py").write_text(SITE_HOOK)
    # The paths of Ray's Unix sockets must be shorter than pytest's directories allow.
    session_directory = tempfile.mkdtemp(prefix="ray")
    environment = os.environ | {
        "HOME": str(tmp_path),
        "PYTHONPATH": str(tmp_path),
        "PYTHONUNBUFFERED": "1",
        "HELD_IMAGE": str(tmp_path / "in/5.png"),
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_TMPDIR": session_directory,
        "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        # With statistics off, the head node would still report that they are off.
        "RAY_USAGE_STATS_REPORT_URL": "",
        # Selects the loopback interface, instead of the one that routes to a public address.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    arguments = [
        *("ray.scripts.scripts", "start", "--head", "--block", "--disable-usage-stats"),
        *("--node-ip-address=127.0.0.1", f"--port={port}", "--include-dashboard=false"),
        *("--num-cpus=2", "--num-gpus=0", '--resources={"TPU": 0}'),
        "--object-store-memory=200000000",
    ]
    log_path = Path("ray.log")
    with log_path.open("w") as log, start_process(arguments, environment, stdout=log) as head:
        wait_until(lambda: "Ray runtime started" in log_path.read_text(), head)
        yield f"127.0.0.1:{port}", environment
    shutil.rmtree(session_directory, ignore_errors=True)
    assert not Path("blocked_hosts").exists(), Path("blocked_hosts").read_text()


def read_comparable_rows(directory):
    return [row | {"examined_at": None} for row in read_rows(directory).values()]


@pytest.mark.slow
def test_predict_on_cluster_resumes_and_equals_local_run_after_worker_is_killed(cluster):
    address, environment = cluster
    save_images(range(IMAGE_COUNT))
    save_image("in/copy.png", make_image(3))
    Path("in/damaged.jpg").write_bytes(b"\xff\xd8\xff\xe0")
    run_predict("in", directory="local", expected_exit_code=1)
    run_predict("in/0.png")
    resumed_map_inode = Path("out/maps/0.png.png").stat().st_ino
    Path("hold").touch()
    worker_ids_path = Path("worker_ids")
    worker_ids_path.touch()

    arguments = ["forgeloc", "predict", "in", "--model", "cfa", "--out", "out", "--ray", address]
    with start_process([*arguments, "--json"], environment, stdout=subprocess.PIPE) as driver:
        wait_until(worker_ids_path.read_text, driver)
        os.kill(int(worker_ids_path.read_text()), signal.SIGKILL)
        Path("hold").unlink()
        stdout, _ = driver.communicate(timeout=SUBPROCESS_TIMEOUT_SECONDS)
        assert driver.returncode == 1

    assert stdout == Path("out/results.jsonl").read_bytes()
    assert len(set(worker_ids_path.read_text().split())) == 2
    assert Path("out/maps/0.png.png").stat().st_ino == resumed_map_inode
    assert read_comparable_rows("out") == read_comparable_rows("local")
    assert_consistent("out")
    assert list_files("out") == list_files("local")
    for name in list_files("local"):
        if "/" in name:
            assert Path("out", name).read_bytes() == Path("local", name).read_bytes()


@pytest.mark.slow
def test_predict_on_cluster_stops_if_image_crashes_every_worker(cluster):
    address, environment = cluster
    save_images([5])
    Path("crash").touch()
    arguments = ["forgeloc", "predict", "in", "--model", "cfa", "--out", "out", "--ray", address]
    with start_process(arguments, environment, stderr=subprocess.PIPE, text=True) as driver:
        _, stderr = driver.communicate(timeout=SUBPROCESS_TIMEOUT_SECONDS)
        assert driver.returncode == 2
    assert "a worker died 4 times" in stderr
    assert len(Path("worker_ids").read_text().split()) == 4


@pytest.mark.slow
@pytest.mark.parametrize("address", ["", "local"])
def test_predict_does_not_start_cluster(address, capsys, monkeypatch):
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("ray.init was called"))
    save_images([0])
    run_predict("in", "--ray", address, expected_exit_code=2)
    assert "expected a cluster's HOST:PORT" in capsys.readouterr().err
