"""Construction of the optimizer from the `optimizer` section of the config."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

from hydra.utils import instantiate
from torch import Tensor, nn, optim

from forgeloc.errors import ForgelocError

OptimizerFactory = partial[optim.Optimizer]

_FUSED_OPTIMIZERS = (optim.Adagrad, optim.Adam, optim.AdamW, optim.SGD)
_FUSED_DEVICES = ("cpu", "cuda")


def build_optimizer_factory(config: Mapping[str, Any], device: str) -> OptimizerFactory:
    """Return the optimizer class with its options bound.

    PyTorch's fused implementation is selected where one exists, unless `config` sets `fused`.
    """
    factory = instantiate(config, _partial_=True, _convert_="all")
    if factory.func in _FUSED_OPTIMIZERS and device in _FUSED_DEVICES:
        return partial(factory.func, **{"fused": True, **factory.keywords})
    return factory


def _group_parameters(
    network: nn.Module, lr_scales: Mapping[str, float], *, decay_1d: bool
) -> dict[tuple[float, bool], list[Tensor]]:
    """Group the trainable parameters by learning-rate scale and by whether they decay."""
    groups: dict[tuple[float, bool], list[Tensor]] = {}
    unused_prefixes = set(lr_scales)
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            prefixes = [prefix for prefix in lr_scales if f"{name}.".startswith(f"{prefix}.")]
            unused_prefixes -= set(prefixes)
            scale = lr_scales[max(prefixes, key=len)] if prefixes else 1
            groups.setdefault((scale, decay_1d or parameter.ndim > 1), []).append(parameter)
    if unused_prefixes:
        raise ForgelocError(
            f"optimizer.lr_scales: {min(unused_prefixes)} has no trainable parameter"
        )
    return groups


def create_optimizer(factory: OptimizerFactory, network: nn.Module) -> optim.Optimizer:
    """Call `factory` on the trainable parameters of `network`.

    Two options define parameter groups and are not passed on: `lr_scales` maps submodule names to
    multipliers of the learning rate, and `decay_1d=false` exempts biases and normalization layers
    from weight decay.

    Raises:
        ForgelocError: An option is unknown to the optimizer or has an invalid value.
    """
    options = dict(factory.keywords)
    groups = _group_parameters(
        network, options.pop("lr_scales", None) or {}, decay_1d=options.pop("decay_1d", True)
    )
    try:
        optimizer = factory.func([{"params": group} for group in groups.values()], **options)
    except (TypeError, ValueError) as error:
        raise ForgelocError(f"optimizer: {error}") from error
    # The classes of pytorch_optimizer accept any keyword and ignore a misspelt one. Their
    # signature and defaults are the only record of the valid options.
    valid_options = {*optimizer.defaults, *inspect.signature(factory.func).parameters}
    if unknown_options := options.keys() - valid_options:
        raise ForgelocError(
            f"optimizer: {type(optimizer).__name__} has no option {min(unknown_options)}"
        )
    for group, (lr_scale, has_decay) in zip(optimizer.param_groups, groups, strict=True):
        group["lr"] *= lr_scale
        if not has_decay:
            group["weight_decay"] = 0.0
    return optimizer
