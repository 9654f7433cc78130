"""The metadata of a checkpoint or an ONNX export, stored as plain values that are safe to load."""

from base64 import b64decode, b64encode
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, get_args

from forgeloc.data.fingerprints import SourceSignature
from forgeloc.errors import FileError
from forgeloc.files import check_format_version
from forgeloc.inference.tasks import Task, get_task
from forgeloc.metrics.classification import Calibration
from forgeloc.metrics.regions import RegionStatistic

FORMAT_VERSION = 3
# The key of the metadata in a checkpoint's dictionary and in an export's `metadata_props`.
METADATA_KEY = "forgeloc"


@dataclass(frozen=True)
class ModelMetadata:
    """Everything besides the weights that is needed to run a model and to evaluate it fairly.

    Attributes:
        model: Name of the model.
        budget: Name of the training budget; None for a baseline.
        network: The network's `_target_` and constructor arguments.
        input: Settings of the localizer that wraps the network.
        localizer: "network", "blocks", "fusion" or the name of a baseline.
        reference: How the reference is aligned with the image, "register" or "stretch"; None if
            the model takes no reference.
        threshold: Only in models that were calibrated under format version 1: the mean of the
            top 1% of the map above which the verdict is "forged".
        seen_signatures: Every image and source image that training or model selection used.
        split: For each split of the run, the `[identity, name]` of each of its samples.
        calibration: Maps evidence to the score and the verdict; None if uncalibrated.
        terms: The terms of use of the weights, if any are recorded.
        region_statistic: The statistic of a region's logits that its evidence is computed from.
    """

    model: str
    budget: str | None = None
    network: dict[str, Any] = field(default_factory=dict)
    input: dict[str, Any] = field(default_factory=dict)
    localizer: str = "network"
    reference: str | None = None
    threshold: float | None = None
    seen_signatures: list[SourceSignature] = field(default_factory=list)
    split: dict[str, list[list[str]]] = field(default_factory=dict)
    calibration: Calibration | None = None
    terms: str | None = None
    region_statistic: RegionStatistic = "mean"

    @property
    def task(self) -> Task:
        """The task of the network. A baseline has none, and raises `ForgelocError`."""
        return get_task(self.localizer, self.reference)

    def to_dict(self) -> dict[str, Any]:
        """Serialize to JSON-compatible values. The keys are part of the file format."""
        return {
            "format_version": FORMAT_VERSION,
            "model": self.model,
            "budget": self.budget,
            "network": self.network,
            "input": self.input,
            "localizer": self.localizer,
            "reference": self.reference,
            "threshold": self.threshold,
            "calibration": self.calibration.to_dict() if self.calibration else None,
            "region_statistic": self.region_statistic,
            "terms": self.terms,
            "seen": [
                [seen.host, seen.donor, seen.digest, b64encode(seen.fingerprint).decode()]
                for seen in self.seen_signatures
            ],
            "split": self.split,
        }

    @classmethod
    def from_dict(cls, values: Any, path: Path) -> Self:
        """Deserialize the result of `to_dict`.

        Args:
            values: The stored metadata, not yet validated.
            path: The file that `values` was read from, for error messages.

        Raises:
            FileError: `values` is malformed, or has an unknown key or a newer format version.
        """
        try:
            values = dict(values)
            check_format_version(path, values["format_version"], FORMAT_VERSION)
            # A key that an earlier release did not write takes its default.
            calibration = values.get("calibration")
            metadata = cls(
                model=values["model"],
                budget=values.get("budget"),
                network=values.get("network", {}),
                input=values.get("input", {}),
                localizer=values.get("localizer", "network"),
                reference=values.get("reference"),
                threshold=values.get("threshold"),
                seen_signatures=[
                    SourceSignature(host, donor, digest, b64decode(fingerprint))
                    for host, donor, digest, fingerprint in values["seen"]
                ],
                split=values.get("split", {}),
                calibration=Calibration.from_dict(calibration) if calibration else None,
                terms=values.get("terms"),
                region_statistic=values.get("region_statistic", "mean"),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise FileError(
                path, f"not a forgeloc checkpoint: its {METADATA_KEY!r} entry is absent or invalid"
            ) from error
        # Ignoring a key could silently change the predictions.
        if unknown_keys := list(values.keys() - metadata.to_dict().keys()):
            raise FileError(
                path, f"not a forgeloc checkpoint: unknown metadata keys {unknown_keys}"
            )
        if metadata.region_statistic not in get_args(RegionStatistic):
            raise FileError(
                path, f"region_statistic must be mean or peak, got {metadata.region_statistic!r}"
            )
        return metadata
