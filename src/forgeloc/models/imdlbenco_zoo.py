"""The constructor arguments and training settings of IMDLBenCo's networks, as of version 0.1.45.

The settings are those of its `demo_train_*.sh` scripts. This module imports no PyTorch, because
`conf/model/imdlbenco.yaml` reads it while the config is resolved.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from forgeloc.errors import ForgelocError


@dataclass(frozen=True)
class ZooEntry:
    """One class of `IMDLBenCo.model_zoo`.

    Attributes:
        size: Height and width of the input, in pixels.
        batch_size: Images per batch.
        smoke_size: A small input size that the network accepts.
        lr: The peak learning rate.
        epochs: The number of epochs.
        accumulation: Batches per optimizer step.
        precision: The value of `trainer.precision`.
        size_argument: The constructor argument that takes the input size, if any.
        file_arguments: The constructor argument that takes each file of `model.pretrained`.
        download_argument: The constructor argument that enables a download, if any.
        requires_download: Whether the constructor downloads weights whatever its arguments.
        requires_files: Whether the constructor fails without its `file_arguments`.
        smoke_arguments: Constructor arguments that make the network small.
        has_image_score: Whether `pred_label` is a trained probability.
        uses_batch_statistics: Whether IMDLBenCo tests the network with `--no_model_eval`.
        is_padded: Whether IMDLBenCo pads images to `size` instead of resizing them.
    """

    size: int
    batch_size: int
    smoke_size: int
    lr: float = 1e-4
    epochs: int = 200
    accumulation: int = 8
    precision: str = "auto"
    size_argument: str | None = None
    file_arguments: Mapping[str, str] = field(default_factory=dict)
    download_argument: str | None = None
    requires_download: bool = False
    requires_files: bool = False
    smoke_arguments: dict[str, Any] = field(default_factory=dict)
    has_image_score: bool = False
    uses_batch_statistics: bool = False
    is_padded: bool = False

    @property
    def published_size(self) -> int | None:
        """The value of `input.size` for a checkpoint that IMDLBenCo trained."""
        return None if self.is_padded else self.size


ZOO = {
    "IML_ViT": ZooEntry(
        size=1024,
        batch_size=2,
        smoke_size=64,
        size_argument="input_size",
        file_arguments={"backbone": "vit_pretrain_path"},
        smoke_arguments={"embed_dim": 48, "fpn_channels": 8, "mlp_embeding_dim": 8},
        is_padded=True,
    ),
    "MantraNet": ZooEntry(size=512, batch_size=1, smoke_size=32),
    "Mesorch": ZooEntry(
        size=512,
        batch_size=12,
        smoke_size=512,
        epochs=150,
        accumulation=2,
        file_arguments={"backbone": "seg_pretrain_path"},
        download_argument="conv_pretrain",
    ),
    "MSCDI_Net": ZooEntry(
        size=512,
        batch_size=16,
        smoke_size=256,
        file_arguments={"backbone": "backbone_weights_path"},
        requires_files=True,
    ),
    "MVSSNet": ZooEntry(
        size=512,
        batch_size=1,
        smoke_size=32,
        lr=2e-5,
        precision="fp32",
        requires_download=True,
        has_image_score=True,
        uses_batch_statistics=True,
    ),
    "ObjectFormer": ZooEntry(
        size=224,
        batch_size=12,
        smoke_size=32,
        epochs=1100,
        size_argument="input_size",
        file_arguments={"backbone": "init_weight_path"},
        smoke_arguments={"num_layers": 1, "num_prototypes": 8},
    ),
    "PSCC_Net": ZooEntry(
        size=256,
        batch_size=16,
        smoke_size=64,
        epochs=150,
        accumulation=1,
        precision="fp32",
        size_argument="input_size",
        file_arguments={"backbone": "pretrain_path"},
        requires_files=True,
        has_image_score=True,
    ),
    "SparseViT": ZooEntry(
        size=512,
        batch_size=16,
        smoke_size=64,
        lr=2e-4,
        accumulation=1,
        size_argument="img_size",
        file_arguments={"backbone": "pretrained_path"},
        smoke_arguments={"s_blocks3": [8, 8, 8, 8], "s_blocks4": [8, 8], "mlp_ratio": 1},
    ),
    # In phase 2, the default, the detection head is frozen at its initialization.
    "Trufor": ZooEntry(
        size=512,
        batch_size=8,
        smoke_size=64,
        lr=4e-6,
        epochs=150,
        accumulation=1,
        precision="fp32",
        file_arguments={"backbone": "mit_b2_pretrain_weights", "noiseprint": "np_pretrain_weights"},
        requires_files=True,
    ),
}

UNSUPPORTED_REASONS = {
    "Cat_Net": "it requires CUDA and DCT coefficients from jpegio",
    "SPAN": "it creates its last four layers, with new random weights, in every forward pass",
}


def get_zoo_entry(network: str) -> ZooEntry:
    """Return the entry of the class `network`.

    Raises:
        ForgelocError: The class is unknown or unsupported.
    """
    if network in UNSUPPORTED_REASONS:
        raise ForgelocError(
            f"model.network={network} is not supported: {UNSUPPORTED_REASONS[network]}. "
            "`forgeloc score` scores the maps of its own code"
        )
    if network not in ZOO:
        raise ForgelocError(f"model.network must be one of {', '.join(ZOO)}, got {network!r}")
    return ZOO[network]


def get_zoo_setting(network: str, attribute: str) -> Any:
    """Resolve `${imdlbenco:NETWORK,ATTRIBUTE}` in a config."""
    return getattr(get_zoo_entry(network), attribute)
