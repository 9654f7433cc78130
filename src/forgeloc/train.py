"""`python -m forgeloc.train model=amseanet data=casia2`: train, test and write a run directory."""

from pathlib import Path

import hydra
from omegaconf import DictConfig

from forgeloc.config import TrainConfig, parse_train_config
from forgeloc.hydra_utils import launch_hydra_app, run_hydra_job
from forgeloc.runs.directory import silence_lightning


def _run_training(config: TrainConfig, run_directory: Path) -> None:
    """Apply the process-wide logging and allocator settings, and run the job."""
    # Importing Lightning takes seconds, which `--help` and an invalid override should not cost.
    from forgeloc.training.hardware import retain_freed_memory
    from forgeloc.training.job import is_training_job, select_job_device, train

    # After the import, which resets the levels of Lightning's loggers.
    silence_lightning()
    if is_training_job(config) and select_job_device(config) == "cpu":
        retain_freed_memory()
    train(config, run_directory)


@hydra.main(config_path="pkg://forgeloc.conf", config_name="train", version_base="1.3")
def main(config: DictConfig) -> None:
    """Run the training job for Hydra's composed config."""
    run_hydra_job(_run_training, parse_train_config, config)


if __name__ == "__main__":
    launch_hydra_app(main)
