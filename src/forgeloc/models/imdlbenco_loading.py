"""Construction of IMDLBenCo's networks, with control over the weights that they read."""

import argparse
import io
import pickle
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass
from pathlib import Path, PosixPath
from typing import Any
from unittest.mock import patch

import torch
from torch import nn
from torch.serialization import safe_globals

from forgeloc.errors import FileError, ForgelocError
from forgeloc.models.imdlbenco_zoo import ZooEntry, get_zoo_entry

INSTALL_COMMAND = 'pip install ".[baselines]" && pip install --no-deps imdlbenco==0.1.45'
# Arguments that select a file, a download or an untested code path. They are refused in
# `model.arguments`, which can come from an untrusted checkpoint.
_RESERVED_ARGUMENTS = ("config_path", "det_resume_ckpt", "ff_domain", "phase")
_TRUFOR_CONFIG_PATH = "statics/model_zoo/configs/trufor.yaml"
# Training scripts store their command-line arguments beside the weights.
_SAFE_CLASSES: list[Any] = [argparse.Namespace, PosixPath]


@dataclass(frozen=True)
class PretrainedWeights:
    """The section `model.pretrained`.

    Attributes:
        checkpoint: A checkpoint of the whole network, as IMDLBenCo writes them.
        backbone: The file of backbone weights that the constructor takes.
        noiseprint: The file of Noiseprint++ weights that Trufor takes.
        download: Whether the constructor may download the weights of its backbone.
    """

    checkpoint: str | None = None
    backbone: str | None = None
    noiseprint: str | None = None
    download: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.download, bool):
            raise ForgelocError(
                f"model.pretrained.download must be true or false, got {self.download!r}"
            )
        if self.checkpoint and self.has_backbone_weights:
            raise ForgelocError(
                "model.pretrained.checkpoint replaces all weights; unset the other keys of "
                "model.pretrained"
            )
        for key, path in (self.backbone_files | {"checkpoint": self.checkpoint}).items():
            if path and not Path(path).is_file():
                raise FileError(path, f"model.pretrained.{key} is not a file")

    @property
    def backbone_files(self) -> dict[str, str]:
        """The paths that are set for the constructor to read, by key."""
        paths = {"backbone": self.backbone, "noiseprint": self.noiseprint}
        return {key: path for key, path in paths.items() if path}

    @property
    def has_backbone_weights(self) -> bool:
        """Whether the constructor is to load any weights."""
        return self.download or bool(self.backbone_files)


@contextmanager
def _disable_weight_loading() -> Iterator[None]:
    """Make reading, downloading and loading weights no-ops: some constructors have no switch."""
    with (
        patch("torch.load", return_value={}),
        patch("torch.utils.model_zoo.load_url", return_value={}),
        patch.object(nn.Module, "load_state_dict", return_value=([], [])),
    ):
        yield


def _make_weight_arguments(network: str, weights: PretrainedWeights) -> dict[str, Any]:
    """Return the constructor arguments that select the backbone weights of `network`."""
    entry = get_zoo_entry(network)
    if not weights.has_backbone_weights:
        # A required path must not be empty, but `_disable_weight_loading` keeps it unread.
        names = entry.file_arguments.values() if entry.requires_files else ()
        return dict.fromkeys(names, "unread")
    given_keys = {*weights.backbone_files, *(["download"] if weights.download else [])}
    valid_keys = {*entry.file_arguments}
    if entry.requires_download or entry.download_argument:
        valid_keys.add("download")
    if unused_keys := given_keys - valid_keys:
        raise ForgelocError(
            f"{network} does not use model.pretrained.{min(unused_keys)}; "
            f"expected one of {', '.join(sorted({*valid_keys, 'checkpoint'}))}"
        )
    if entry.requires_files and (missing_keys := valid_keys - given_keys):
        raise ForgelocError(f"{network} also requires model.pretrained.{min(missing_keys)}")
    arguments: dict[str, Any] = {
        entry.file_arguments[key]: path for key, path in weights.backbone_files.items()
    }
    if entry.download_argument:
        arguments[entry.download_argument] = weights.download
    return arguments


def _check_arguments(entry: ZooEntry, arguments: Mapping[str, Any]) -> None:
    """Raise a `ForgelocError` if `arguments` has a name that only the adapter may set."""
    adapter_arguments = entry.size_argument, entry.download_argument, *entry.file_arguments.values()
    for name in arguments:
        if name in adapter_arguments:
            raise ForgelocError(
                f"model.arguments.{name} is not allowed; set model.size or model.pretrained"
            )
        if name in _RESERVED_ARGUMENTS:
            raise ForgelocError(f"model.arguments.{name} is not supported")


def _load_checkpoint(model: nn.Module, path: Path) -> None:
    """Load IMDLBenCo's `checkpoint-N.pth`, or a bare state dict, without executing its code."""
    try:
        with safe_globals(_SAFE_CLASSES):
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise FileError(path, "not a checkpoint of plain values; it was not executed") from error
    except (OSError, RuntimeError, EOFError, KeyError, IndexError, ValueError) as error:
        raise FileError(path, f"not a readable checkpoint ({error})") from error
    try:
        model.load_state_dict(checkpoint.get("model", checkpoint))
    except (RuntimeError, AttributeError, TypeError) as error:
        raise FileError(
            path, f"its weights do not fit {type(model).__name__}: {str(error)[:400]}"
        ) from error


def build_zoo_network(
    network: str, size: int, arguments: Mapping[str, Any], weights: PretrainedWeights
) -> nn.Module:
    """Instantiate a class of `IMDLBenCo.model_zoo`, reading only the weights in `weights`.

    Args:
        network: The name of the class.
        size: Height and width of the input, in pixels.
        arguments: Other constructor arguments.
        weights: The files to read, and whether a download is allowed.

    Raises:
        ForgelocError: IMDLBenCo is not installed, an argument is invalid, or the weights cannot
            be loaded.
    """
    entry = get_zoo_entry(network)
    _check_arguments(entry, arguments)
    arguments = {**arguments, **_make_weight_arguments(network, weights)}
    try:
        # It uses deprecated functions of timm and PyTorch, which a user cannot change.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            import IMDLBenCo
    except ImportError as error:
        raise ForgelocError(
            f"model=imdlbenco requires `{INSTALL_COMMAND}` in the forgeloc clone: {error}"
        ) from error
    if entry.size_argument:
        arguments[entry.size_argument] = size
    if network == "Trufor":
        arguments["config_path"] = str(Path(IMDLBenCo.__file__).parent / _TRUFOR_CONFIG_PATH)
    loading_context = nullcontext() if weights.has_backbone_weights else _disable_weight_loading()
    try:
        # The constructors print that they loaded weights even if they did not.
        with loading_context, safe_globals(_SAFE_CLASSES), redirect_stdout(io.StringIO()):
            model = getattr(IMDLBenCo.model_zoo, network)(**arguments)
    except Exception as error:  # Downloads, pickle and the constructors have unrelated classes.
        raise ForgelocError(
            f"cannot build {network} with {arguments}: {type(error).__name__}: {error}"
        ) from error
    if weights.checkpoint:
        _load_checkpoint(model, Path(weights.checkpoint))
    return model
