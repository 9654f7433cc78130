"""The base class of all networks, and the construction of a network from its config."""

import importlib
import inspect
import math
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, cast

from torch import Tensor, nn

from forgeloc.errors import ForgelocError
from forgeloc.models.trusted_modules import get_trusted_modules

# Logits: those of the mask, or several by name.
Outputs = Tensor | Mapping[str, Tensor]


def convert_to_named_logits(outputs: Outputs, names: Collection[str]) -> dict[str, Tensor]:
    """Return the result of a network's `forward` by name, each tensor as B×1×h×w.

    Only the outputs in `names` are checked and returned, as far as they exist.

    Raises:
        ForgelocError: `outputs` has no mask, or a value has an unsupported type or shape.
    """
    named_outputs = {"mask": outputs} if isinstance(outputs, Tensor) else outputs
    if not (isinstance(named_outputs, Mapping) and "mask" in named_outputs):
        actual = f"the keys {list(outputs)}" if isinstance(outputs, Mapping) else type(outputs)
        raise ForgelocError(
            f"the network must return a tensor or a dictionary with the key 'mask', got {actual}"
        )
    return {
        name: _reshape_logits(name, value) for name, value in named_outputs.items() if name in names
    }


def _reshape_logits(name: str, logits: Tensor) -> Tensor:
    """Convert a map, B×h×w, or one value per image, B or B×1, to B×1×h×w."""
    if not isinstance(logits, Tensor):
        raise ForgelocError(f"the network's output {name!r} must be a tensor, got {type(logits)}")
    if name != "label" and (logits.ndim == 3 or (logits.ndim == 4 and logits.shape[1] == 1)):
        return logits[:, None] if logits.ndim == 3 else logits
    if name not in ("mask", "confidence") and logits.ndim and math.prod(logits.shape[1:]) == 1:
        return logits.reshape(-1, 1, 1, 1)
    expected = "B or B×1" if name == "label" else "B×1×H×W"
    raise ForgelocError(
        f"the network's output {name!r} must be {expected}, got {tuple(logits.shape)}"
    )


class Network(nn.Module):
    """Base class of forgeloc's networks. `build_network` gives its defaults to any `nn.Module`.

    `forward` maps RGB images in [0, 1], B×3×H×W, to forgery logits, B×1×H×W, for any H and W. It
    may instead return a dictionary of logits: `mask`; `label`, B, which decides the verdict; the
    map `confidence`; and others that only the loss uses. Overriding anything else is optional.

    A method `compute_loss_terms(images, masks)`, if defined, replaces the configured loss. It takes
    0/1 masks, B×1×H×W, and returns weighted scalars by name.

    Attributes:
        fp32_module_names: Names of the submodules that an int8 export does not quantize.
        compile_on_cpu: Whether `torch.compile` speeds up training on a CPU, as it does where
            elementwise operations dominate.
        bf16_inference: Whether inference on a GPU runs under bf16 autocast. Such a network must
            disable autocast for its noise filters and DCT inputs.
    """

    fp32_module_names: tuple[str, ...] = ()
    compile_on_cpu = False
    bf16_inference = False

    def run_inference(self, images: Tensor) -> Tensor | dict[str, Tensor]:
        """Return forgery probabilities, B×H×W, by name if there is a label or a confidence too."""
        logits = convert_to_named_logits(self(images), ("mask", "confidence", "label"))
        outputs = {"output": logits["mask"][:, 0].float().sigmoid()}
        if "confidence" in logits:
            outputs["confidence"] = logits["confidence"][:, 0].float().sigmoid()
        if "label" in logits:
            outputs["image_logit"] = logits["label"].flatten().float()
        return outputs if len(outputs) > 1 else outputs["output"]

    def forward_multiscale(self, images: Tensor) -> Sequence[Outputs]:
        """Return the logits that the loss is applied to, one entry per output scale."""
        return [self(images)]

    def update_annealing(self, elapsed_epochs: float) -> None:
        """Update values that depend on training progress; called before each training step."""

    def compute_regularizers(self) -> dict[str, Tensor]:
        """Return scalar weight regularizers by name; `loss.weights` sets the weight of each."""
        return {}


def _make_inputs_contiguous(_module: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """Convert channels-last inputs, on which a module's calls of `Tensor.view` may fail."""
    return tuple(value.contiguous() if isinstance(value, Tensor) else value for value in inputs)


def _add_network_defaults(module: nn.Module) -> Network:
    """Give a plain module the members of `Network` that it lacks, in place.

    A wrapper would prefix the names of its weights, and a dynamic subclass could not be pickled.
    """
    for name, member in vars(Network).items():
        if not (name.startswith("_") or hasattr(module, name)):
            setattr(module, name, partial(member, module) if callable(member) else member)
    module.register_forward_pre_hook(_make_inputs_contiguous)
    return cast("Network", module)


def _check_boolean_arguments(network_class: type, arguments: Mapping[str, Any]) -> None:
    """Reject values such as "flase", which would count as true, for parameters of type `bool`."""
    for name, parameter in inspect.signature(network_class).parameters.items():
        # Existing checkpoints may store 0, 1 or None in place of a boolean.
        if parameter.annotation in (bool, "bool") and arguments.get(name) not in (0, 1, None):
            raise ForgelocError(f"model.{name} must be true or false, got {arguments[name]!r}")


def build_network(config: Mapping[str, Any]) -> Network:
    """Instantiate the class that `config["_target_"]` names, with the other keys as arguments.

    A config can come from an untrusted checkpoint. Unlike Hydra's `instantiate`, this function
    therefore calls only a subclass of `Network` under `forgeloc.models`, or of `nn.Module` in a
    module that the environment variable `FORGELOC_MODULES` lists.

    Raises:
        ForgelocError: The target is untrusted, missing or of another class, or an argument is
            invalid.
    """
    arguments = dict(config)
    target = str(arguments.pop("_target_", ""))
    module_name, _, class_name = target.rpartition(".")
    trusted_modules = get_trusted_modules()
    if not (module_name.startswith("forgeloc.models.") or module_name in trusted_modules):
        raise ForgelocError(
            f"_target_ {target!r} is not a network of forgeloc.models; if you trust its module, "
            "add the module's name to the environment variable FORGELOC_MODULES"
        )
    try:
        network_class = getattr(importlib.import_module(module_name), class_name)
        base_class = nn.Module if module_name in trusted_modules else Network
        if not (isinstance(network_class, type) and issubclass(network_class, base_class)):
            raise ForgelocError(f"_target_ {target!r} is not a subclass of {base_class.__name__}")
        _check_boolean_arguments(network_class, arguments)
        network = network_class(**arguments)
    except (ImportError, AttributeError, TypeError) as error:
        raise ForgelocError(f"cannot build {target}: {error}") from error
    return network if isinstance(network, Network) else _add_network_defaults(network)


def disable_pretrained(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of a network config that downloads no pretrained weights."""
    return {key: False if key == "pretrained" else value for key, value in config.items()}
