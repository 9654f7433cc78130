"""The workloads that use only the public API: a script for any installation of forgeloc.

Each function takes the directory that `inputs.write_inputs` filled.
"""
# mypy: ignore-errors

from pathlib import Path

from timer import TimedFunction, serve_workload

from forgeloc import Detector


def prepare_prediction(input_directory: Path, *, model: str) -> TimedFunction:
    """Return a function that reads a 512×512 image and predicts its map.

    Args:
        input_directory: The benchmark's inputs.
        model: The name of a shipped model, or of an ONNX file in `input_directory`.
    """
    detector = Detector.load(input_directory / model if model.endswith(".onnx") else model)
    return lambda: detector.predict(input_directory / "forged.jpg")


def prepare_comparison(input_directory: Path, *, reference_name: str) -> TimedFunction:
    """Return a function that compares `pairs/forged` with `pairs/<reference_name>`."""
    detector = Detector.load("aismsnet")
    paths = sorted(input_directory.glob("pairs/forged/*"))
    reference_directory = input_directory / "pairs" / reference_name
    return lambda: [detector.predict(path, reference_directory / path.name) for path in paths]


WORKLOADS = {"prediction": prepare_prediction, "comparison": prepare_comparison}

if __name__ == "__main__":
    serve_workload(WORKLOADS)
