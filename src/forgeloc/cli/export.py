"""Write a trained model as one ONNX file, which `predict` runs without PyTorch."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    """Add the arguments of `forgeloc export` to `parser`."""
    parser.add_argument(
        "checkpoint", metavar="CHECKPOINT", help="a run directory, a checkpoint or a shipped model"
    )
    parser.add_argument(
        "--out", metavar="FILE.onnx", type=Path, required=True, help="must not exist yet"
    )
    parser.add_argument(
        "--int8",
        action="store_true",
        help="quantize the convolutions to 8 bits, if f1 drops by at most 0.005",
    )


def run_command(arguments: Namespace) -> int:
    """Run `forgeloc export` and return 0."""
    from forgeloc.inference.registry import resolve_checkpoint_path

    # Resolved first, so that a wrong path fails before the slow import of PyTorch.
    checkpoint_path = resolve_checkpoint_path(arguments.checkpoint)
    from forgeloc.export.exporter import export_checkpoint

    summary = export_checkpoint(checkpoint_path, arguments.out, int8=arguments.int8)
    print(f"Wrote {arguments.out}; {summary}")
    return 0
