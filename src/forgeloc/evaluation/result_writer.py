"""The output files of one test set under one attack."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from forgeloc.evaluation.inputs import LoadedSample
from forgeloc.evaluation.results import (
    EvaluatedSample,
    SavedResult,
    compute_test_metrics,
    save_metrics,
    write_per_image_table,
)
from forgeloc.evaluation.visualization import (
    WorstCases,
    render_strip,
    write_example,
    write_sheet,
)
from forgeloc.files import read_table, write_file, write_table
from forgeloc.imaging.attacks import Attack, AttackResult
from forgeloc.imaging.io import DecodedImage, encode_image
from forgeloc.imaging.masks import encode_mask
from forgeloc.metrics.aggregation import Metrics
from forgeloc.runs.directory import (
    ATTACKED_DIRECTORY,
    MAPS_DIRECTORY,
    SHEET_FILE,
    WORST_SHEET_FILE,
)

_MANIFEST_FILE = "manifest.csv"
_MANIFEST_COLUMNS = ("image", "mask", "original", "kind", "host", "donor", "source_name")

ManifestRow = dict[str, str | None]


class SampleOutput(NamedTuple):
    """What remains of a scored sample after its full-size arrays are released."""

    evaluated: EvaluatedSample
    strip: np.ndarray
    manifest_row: ManifestRow | None


def _encode_input(image: DecodedImage, attacked: AttackResult | None) -> tuple[str, bytes]:
    """Return the suffix and content of the attack's lossy file, or else of a PNG of `image`."""
    if attacked and attacked.encoded:
        return attacked.suffix, attacked.encoded
    return ".png", encode_image(image.pixels, ".png")


def restore_source_names(
    attacked_directory: Path, evaluated_samples: Sequence[EvaluatedSample]
) -> list[EvaluatedSample]:
    """Give saved attacked images their name and host in the test set, which tables pair by."""
    manifest_rows = read_table(attacked_directory / _MANIFEST_FILE, ["image"])
    rows_by_stem = {Path(row["image"]).stem: row for _, row in manifest_rows}
    restored_samples = []
    for evaluated in evaluated_samples:
        sample = evaluated.sample
        row = rows_by_stem.get(sample.image.stem, {})
        if name := row.get("source_name"):
            sample = replace(sample, name=name, host=row.get("host") or None)
        restored_samples.append(replace(evaluated, sample=sample))
    return restored_samples


def _get_map_path(sample_name: str) -> Path:
    """Return the path of a sample's map, which is relative even if the image is outside its root.

    The image's suffix is retained, so that `a.jpg` and `a.tif` have different maps.
    """
    name = PurePosixPath(sample_name)
    return Path(
        *(part for part in name.parent.parts if part not in ("/", "..")), f"{name.name}.png"
    )


@dataclass
class ResultWriter:
    """Accumulates and writes the outputs of one test set under one attack.

    Attributes:
        directory: The result directory.
        labels: The names of the test set and the attack, each only if the run has several.
        sheet_names: The names of the samples on `sheet.png`.
        save_attacked: Write the attacked images, as a dataset in the `manifest` layout.
        save_maps: Write the map of every sample.
    """

    directory: Path
    attack: Attack
    labels: tuple[str, ...]
    sheet_names: set[str]
    save_attacked: bool
    save_maps: bool
    _evaluated_samples: list[EvaluatedSample] = field(default_factory=list)
    _strips: list[np.ndarray] = field(default_factory=list)
    _worst_cases: WorstCases = field(default_factory=WorstCases)
    _manifest_rows: list[ManifestRow] = field(default_factory=list)

    def write_sample(
        self, index: int, inputs: LoadedSample, forgery_map: np.ndarray, evaluated: EvaluatedSample
    ) -> SampleOutput:
        """Write the files of the sample at `index` of the test set. This is thread-safe."""
        sample = inputs.sample
        panels = inputs.image.pixels, inputs.ground_truth, forgery_map
        if sample.name in self.sheet_names and sample.mask and self.attack.kind is None:
            write_example(self.directory, sample, *panels)
        if self.save_maps:
            map_path = self.directory / MAPS_DIRECTORY / _get_map_path(sample.name)
            write_file(map_path, encode_image(forgery_map, ".png"))
        manifest_row = self._write_attacked_sample(index, inputs) if self.save_attacked else None
        return SampleOutput(evaluated, render_strip(*panels, evaluated), manifest_row)

    def add_output(self, output: SampleOutput) -> None:
        """Record the output of `write_sample`. Call this in the order of the test set."""
        self._evaluated_samples.append(output.evaluated)
        self._worst_cases.add_strip(output.evaluated.result, output.strip)
        if output.evaluated.sample.name in self.sheet_names:
            self._strips.append(output.strip)
        if output.manifest_row:
            self._manifest_rows.append(output.manifest_row)

    def write_result(self, context: Metrics, overlap_flags: Sequence[bool]) -> SavedResult:
        """Write the manifest, `per_image.csv`, the sheets, and `metrics.json` with `context`."""
        if rows := self._manifest_rows:
            columns = [name for name in _MANIFEST_COLUMNS if any(name in row for row in rows)]
            write_table(self.directory / ATTACKED_DIRECTORY / _MANIFEST_FILE, columns, rows)
        write_per_image_table(self.directory, self._evaluated_samples, overlap_flags)
        write_sheet(self.directory / SHEET_FILE, self._strips)
        write_sheet(self.directory / WORST_SHEET_FILE, self._worst_cases.list_strips())
        scores = compute_test_metrics(self._evaluated_samples, overlap_flags)
        metrics = scores | context | {"attack": self.attack.to_dict()}
        return save_metrics(self.directory, metrics, self.labels)

    def _write_attacked_sample(self, index: int, inputs: LoadedSample) -> ManifestRow:
        """Write the attacked image, mask and reference, and return their row of the manifest."""
        sample = inputs.sample
        # The index keeps equal file names from two directories of a dataset apart.
        stem = f"{index:06}_{sample.image.stem}"
        files = {"image": _encode_input(inputs.image, inputs.attacked_image)}
        if sample.mask:
            files["mask"] = ".png", encode_mask(inputs.ground_truth)
        if inputs.reference is not None:
            files["original"] = _encode_input(inputs.reference, inputs.attacked_reference)
        row = {"kind": sample.kind, "host": sample.host, "donor": sample.donor}
        row["source_name"] = sample.name
        for column, (suffix, data) in files.items():
            row[column] = relative_path = f"{column}s/{stem}{suffix}"
            write_file(self.directory / ATTACKED_DIRECTORY / relative_path, data)
        return row
