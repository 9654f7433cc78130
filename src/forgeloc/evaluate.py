"""`python -m forgeloc.evaluate checkpoint=RUN_DIR|SWEEP_DIR [data=…] [attack=…]`: test models."""

from pathlib import Path

import hydra
from omegaconf import DictConfig

from forgeloc.config import EvaluateConfig, parse_evaluate_config
from forgeloc.errors import ForgelocError
from forgeloc.evaluation.job import evaluate
from forgeloc.evaluation.sweep_job import evaluate_sweep, is_sweep_checkpoint
from forgeloc.hydra_utils import launch_hydra_app, run_hydra_job
from forgeloc.runs.directory import RunDirectory
from forgeloc.tables.writer import write_table_files


def run_evaluation(config: EvaluateConfig, output_directory: Path) -> None:
    """Test one model, or every row of a sweep and print their table.

    Raises:
        ForgelocError: The evaluation of the model or of a row failed.
    """
    if not is_sweep_checkpoint(config):
        evaluate(config, output_directory)
        return
    failed_names = evaluate_sweep(config, output_directory)
    if any(RunDirectory(path).has_results() for path in output_directory.iterdir()):
        print(write_table_files([output_directory], output_directory))
    if failed_names:
        raise ForgelocError(f"the evaluation of these rows failed: {' '.join(failed_names)}")


@hydra.main(config_path="pkg://forgeloc.conf", config_name="evaluate", version_base="1.3")
def main(config: DictConfig) -> None:
    """Run the evaluation job for Hydra's composed config."""
    run_hydra_job(run_evaluation, parse_evaluate_config, config)


if __name__ == "__main__":
    launch_hydra_app(main)
