"""Two nodes as two commands on this machine, connected through the loopback interface."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest
import torch
from lightning.fabric.plugins.environments.lightning import find_free_network_port

from forgeloc.files import read_json
from helpers import SUBPROCESS_TIMEOUT_SECONDS, write_folder_dataset


@pytest.mark.sweeps
def test_two_nodes_train_one_run(tmp_path):
    root = write_folder_dataset(tmp_path / "data", range(8))
    overrides = ["data=folder", f"data.root={root}", "data.counts=[4,3,1]", "budget=smoke"]
    overrides += ["model=scout", "trainer.accelerator=cpu", "+trainer.num_nodes=2"]
    command = [sys.executable, "-m", "forgeloc.train", *overrides, "hydra.run.dir=run"]
    rendezvous = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(find_free_network_port())}
    with ExitStack() as stack:
        processes = []
        for rank in ("0", "1"):
            environment = os.environ | rendezvous | {"NODE_RANK": rank}
            processes.append(subprocess.Popen(command, cwd=tmp_path, env=environment))
            stack.callback(processes[-1].kill)
        assert [process.wait(SUBPROCESS_TIMEOUT_SECONDS) for process in processes] == [0, 0]

    summary = read_json(tmp_path / "run/finished.json")
    assert (summary["steps"], summary["metrics"][0]["n_forged"]) == (4, 1)
    assert (tmp_path / "run/run.log").read_text().count("Epoch 2/2") == 1
    assert torch.load(tmp_path / "run/checkpoints/last.ckpt", weights_only=True)["global_step"] == 4
