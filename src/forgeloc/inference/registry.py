"""Resolution of model names to files, and of model metadata to localizers."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from forgeloc.errors import FileError, ForgelocError
from forgeloc.files import read_json
from forgeloc.inference.metadata import ModelMetadata
from forgeloc.inference.tasks import SINGLE_IMAGE, Localizer
from forgeloc.localizers.fusion import Combiner, FusionLocalizer
from forgeloc.localizers.tiled import ForwardFunction, NetworkLocalizer, Scaling

# Relative to a run directory.
BEST_CHECKPOINT = Path("checkpoints/best.ckpt")
DEFAULT_MODEL = "fusion"
# Each of these has an export and a checkpoint.
SHIPPED_NETWORKS = ("scout", "aismsnet")
SHIPPED_MODELS = (DEFAULT_MODEL, *SHIPPED_NETWORKS)
# The detectors that need no weights.
BASELINES = {
    "noi": ModelMetadata("noi", localizer="noi"),
    "cfa": ModelMetadata("cfa", localizer="cfa"),
    "pixel_diff": ModelMetadata("pixel_diff", localizer="pixel_diff", reference="register"),
}


def _import_baseline(name: str) -> Localizer:
    """Import a baseline lazily: SciPy is slow to load, and no other localizer needs it."""
    from forgeloc.localizers import baselines

    localizers: dict[str, Localizer] = {
        "noi": baselines.localize_noi,
        "cfa": baselines.localize_cfa,
        "pixel_diff": baselines.localize_pixel_diff,
    }
    return localizers[name]


def build_localizer(metadata: ModelMetadata, forward: ForwardFunction | None) -> Localizer:
    """Build the localizer that `metadata` describes.

    Args:
        metadata: Names the localizer and holds its settings.
        forward: Runs the network; None for a baseline.

    Raises:
        ForgelocError: The localizer is unknown, a setting is invalid, or `forward` is missing.
    """
    if metadata.localizer in BASELINES:
        return partial(_import_baseline(metadata.localizer), **metadata.input)
    if forward is None:
        raise ForgelocError(f"localizer {metadata.localizer!r} needs a forward function, got None")
    return metadata.task.build_localizer(forward, metadata.network, metadata.input)


def get_shipped_path(name: str, suffix: str = ".onnx") -> Path:
    """Return the path of a shipped network's export (".onnx") or checkpoint (".ckpt").

    The default model is a fusion, whose only file is returned for any `suffix`.
    """
    file_name = f"{name}.json" if name == DEFAULT_MODEL else f"{name}{suffix}"
    return Path(__file__).parent.parent / "shipped" / file_name


def is_onnx_path(path: Path) -> bool:
    """Return whether `path` has the suffix of an ONNX export, in any letter case."""
    return path.suffix.lower() == ".onnx"


def is_fusion_path(path: Path) -> bool:
    """Return whether `path` has the suffix of a fusion model, which names other models."""
    return path.suffix.lower() == ".json"


def _select_shipped_file(export_path: Path, device: str) -> tuple[Path, str]:
    """Return the file and the device for a shipped export if `device` is requested.

    For an accelerator that ONNX Runtime cannot use, that is the checkpoint with the same weights.
    An export without a checkpoint then runs on the CPU.
    """
    from forgeloc.inference.onnx_backend import supports_device

    if supports_device(device):
        return export_path, device
    from forgeloc.inference.torch_backend import select_device

    checkpoint_path = export_path.with_suffix(".ckpt")
    if select_device(device).type != "cpu" and checkpoint_path.is_file():
        return checkpoint_path, device
    return export_path, "cpu"


def load_network(path: Path, device: str | None) -> tuple[ModelMetadata, ForwardFunction]:
    """Load an ONNX export, or a checkpoint onto the PyTorch device `device`."""
    if device and path == get_shipped_path(path.stem):
        path, device = _select_shipped_file(path, device)
    # The backends are imported lazily, so that an export runs without PyTorch.
    if is_onnx_path(path):
        from forgeloc.inference import onnx_backend

        return onnx_backend.load_export(path, device)
    from forgeloc.inference import torch_backend

    metadata, network = torch_backend.load_checkpoint(path)
    network = torch_backend.move_to_device(network, device)
    return metadata, torch_backend.make_forward_function(network)


def load_stream(path: Path, device: str | None) -> tuple[ModelMetadata, NetworkLocalizer]:
    """Load one network of a fusion model, without its own copy-move search.

    Raises:
        FileError: The file cannot be loaded, or its network takes a reference.
    """
    metadata, forward = load_network(path, device)
    if metadata.task is not SINGLE_IMAGE:
        raise FileError(path, "expected a network that takes no reference")
    return metadata, NetworkLocalizer(forward, Scaling.from_settings(metadata.input))


def load_fusion(path: Path, device: str | None) -> tuple[ModelMetadata, FusionLocalizer]:
    """Load a fusion model and its two networks, whose file names are relative to `path`.

    The returned metadata also lists the images that the networks were trained on.

    Raises:
        FileError: `path` is not a fusion model, or a network cannot be loaded.
    """
    metadata = ModelMetadata.from_dict(read_json(path), path)
    try:
        combiner = Combiner.from_dict(metadata.input["combiner"])
        stream_paths = [path.parent / metadata.input[key] for key in ("artifact", "semantic")]
    except (KeyError, TypeError, ValueError) as error:
        raise FileError(path, f"not a fusion model: invalid `input` entry ({error})") from error
    (artifact_metadata, artifact), (semantic_metadata, semantic) = (
        load_stream(stream_path, device) for stream_path in stream_paths
    )
    stream_signatures = artifact_metadata.seen_signatures + semantic_metadata.seen_signatures
    metadata = replace(metadata, seen_signatures=metadata.seen_signatures + stream_signatures)
    return metadata, FusionLocalizer(artifact, semantic, combiner)


def resolve_model_path(name_or_path: str | Path, shipped_suffix: str = ".onnx") -> Path:
    """Return the checkpoint or export that `name_or_path` refers to.

    Args:
        name_or_path: A run directory, the name of a shipped model, or a file. A run directory
            takes precedence over a shipped model of the same name.
        shipped_suffix: Selects between the two files of a shipped model.

    Raises:
        FileError: `name_or_path` refers to no model.
    """
    path = Path(name_or_path).expanduser()
    if (path / BEST_CHECKPOINT).is_file():
        return path / BEST_CHECKPOINT
    if name_or_path in SHIPPED_MODELS:
        return get_shipped_path(str(name_or_path), shipped_suffix)
    if path.is_dir():
        raise FileError(path, f"not a run directory with a trained model ({BEST_CHECKPOINT})")
    if not path.is_file():
        names = ", ".join([*SHIPPED_MODELS, *BASELINES])
        raise FileError(path, f"no such run directory or checkpoint, nor one of {names}")
    return path


def resolve_checkpoint_path(name_or_path: str | Path) -> Path:
    """Return the PyTorch checkpoint that `name_or_path` refers to, for fine-tuning or export.

    Raises:
        FileError: `name_or_path` refers to no model, or to an ONNX export.
    """
    path = resolve_model_path(name_or_path, ".ckpt")
    if is_onnx_path(path):
        raise FileError(path, "expected a checkpoint, got an ONNX export, which can only predict")
    if is_fusion_path(path):
        raise FileError(
            path, "expected a checkpoint, such as scout; got a fusion model, which can only predict"
        )
    return path
