"""Running `forgeloc.train` as a child process without importing PyTorch again each time."""

import multiprocessing
import os
import runpy
import subprocess
import sys

from helpers import SUBPROCESS_TIMEOUT_SECONDS, make_image, save_image, write_folder_dataset

# The fork server imports these once, which saves about 10 s per command.
PRELOADED_MODULES = [
    "forgeloc.training.job",
    "forgeloc.hydra_utils",
    "forgeloc.tables.figures",
    "matplotlib.backends.backend_pdf",
    "timm",
    "torch._dynamo",
]


def _build_environment(directory):
    """Return the current environment, with W&B's directories under `directory`."""
    names = [f"WANDB_{name}_DIR" for name in ("CACHE", "CONFIG", "DATA")]
    return os.environ | dict.fromkeys(names, str(directory / "home"))


def _run_train_module(arguments, directory, environment, log_path):
    os.chdir(directory)
    os.environ.update(environment)
    with log_path.open("w") as log_file:
        os.dup2(log_file.fileno(), sys.stdout.fileno())
        os.dup2(log_file.fileno(), sys.stderr.fileno())
    sys.stdout.reconfigure(line_buffering=True)
    sys.argv[1:] = arguments
    runpy.run_module("forgeloc.train", run_name="__main__", alter_sys=True)


def run_forked_train(directory, *arguments, expected_exit_code=0):
    """Run the training entry point in `directory` in a forked process, and return its output."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED_MODULES)
    log_path = directory / "command.log"
    process = context.Process(
        target=_run_train_module,
        args=(list(arguments), directory, _build_environment(directory), log_path),
    )
    process.start()
    try:
        process.join(SUBPROCESS_TIMEOUT_SECONDS)
        assert not process.is_alive(), f"timed out after {SUBPROCESS_TIMEOUT_SECONDS} s"
    finally:
        process.kill()
    output = log_path.read_text()
    assert process.exitcode == expected_exit_code, output
    return output


def run_train_command(directory, *arguments):
    """Run `python -m forgeloc.train` in `directory` in a new interpreter, and return its output."""
    process = subprocess.run(
        [sys.executable, "-m", "forgeloc.train", *arguments],
        cwd=directory,
        env=_build_environment(directory),
        capture_output=True,
        text=True,
        timeout=SUBPROCESS_TIMEOUT_SECONDS,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout + process.stderr


def write_paired_dataset(root, counts):
    """Write forgeries with their originals, and return the overrides for a smoke run on them."""
    seeds = range(sum(counts))
    write_folder_dataset(root, seeds)
    rows = ["image,mask,original"]
    for seed in seeds:
        save_image(root / f"originals/{seed}.png", make_image(seed))
        rows.append(f"images/{seed}.png,masks/{seed}.png,originals/{seed}.png")
    (root / "manifest.csv").write_text("\n".join(rows))
    return [
        "data=manifest",
        f"data.root={root}",
        f"data.counts=[{','.join(map(str, counts))}]",
        "budget=smoke",
        "trainer.accelerator=cpu",
    ]
