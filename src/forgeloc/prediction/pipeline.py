"""Adds the input images to an output directory, and computes only what it does not hold yet."""

import itertools
import logging
import time
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tqdm import tqdm

from forgeloc.prediction.examination import Examination, Settings, examine_image
from forgeloc.prediction.inputs import InputImage
from forgeloc.prediction.output_directory import OutputDirectory, open_output_directory
from forgeloc.prediction.result_store import Location, Record, ResultStore
from forgeloc.prediction.results import REPORT_FILE_NAME, Row, create_row
from forgeloc.prediction.workers import Examiner, examine_in_threads

log = logging.getLogger(__name__)

_MIN_EXPORT_INTERVAL_SECONDS = 10
# The intermediate exports take at most this fraction of a run, however large the directory is.
_MAX_EXPORT_TIME_FRACTION = 0.03


@dataclass
class RunSummary:
    """What a run did with its inputs.

    Attributes:
        names: The name of each input's row.
        counts: The number of inputs with each verdict, or with each status other than "ok".
        reused_count: The number of inputs whose result the directory already held.
        replaced_count: The number of earlier results that were computed again.
    """

    names: set[str] = field(default_factory=set)
    counts: Counter[str] = field(default_factory=Counter)
    reused_count: int = 0
    replaced_count: int = 0

    def format_counts(self) -> str:
        """Return the counts as one line."""
        required_parts = [
            f"{self.counts['forged']} forged",
            f"{self.counts['inconclusive']} inconclusive",
            f"{self.counts['authentic']} authentic (no local edit found)",
        ]
        optional_counts = {
            "failed": self.counts["error"],
            "skipped (hidden or not an image)": self.counts["skipped"],
            "already done": self.reused_count,
            "earlier result(s) replaced": self.replaced_count,
        }
        optional_parts = [f"{count} {label}" for label, count in optional_counts.items() if count]
        return ", ".join(required_parts + optional_parts)


def _find_previous_records(
    store: ResultStore, image: InputImage, location: Location, sha256: str | None
) -> list[Record]:
    """Return the records of the file `image`. An imported record has no location to compare."""
    imported_records = [
        record
        for digest in {sha256, None}
        for record in store.find_imported(digest)
        if record.row["path"] == str(image.path)
        or (digest and record.row["name"] == str(image.name))
    ]
    return store.find_by_location(location) + imported_records


class _InputState(NamedTuple):
    """The identity of an input, and the records that the directory holds for its path."""

    location: Location
    sha256: str | None
    reference_sha256: str | None
    settings_key: str
    records: list[Record]

    @property
    def failures(self) -> list[Record]:
        return [record for record in self.records if record.row["status"] != "ok"]

    @property
    def same_content_results(self) -> list[Record]:
        results = (record for record in self.records if record.row["status"] == "ok")
        return [record for record in results if self.sha256 and record.row["sha256"] == self.sha256]


class _Run:
    """Brings `output` up to date. Only the examinations run outside the calling thread."""

    def __init__(self, output: OutputDirectory, settings: Settings, examiner: Examiner) -> None:
        self.summary = RunSummary()
        self._output = output
        self._store = output.store
        self._settings = settings
        self._examiner = examiner

    def process_images(self, images: Sequence[InputImage]) -> Generator[Row, None, None]:
        """Yield the row of each image, which is computed and stored unless it is up to date."""
        flags, lookahead_flags = itertools.tee(self._iterate_examination_flags(images))
        pending_images = itertools.compress(images, lookahead_flags)
        with closing(self._examiner(pending_images, self._settings)) as examinations:
            for image, needs_examination in zip(images, flags, strict=True):
                row = self._update_row(image, next(examinations) if needs_examination else None)
                self.summary.names.add(row["name"])
                self.summary.counts[row["verdict"] or row["status"]] += 1
                yield row

    def _iterate_examination_flags(self, images: Sequence[InputImage]) -> Iterator[bool]:
        """Yield whether each image has no result that can be reused or copied."""
        scheduled_contents = set()
        for image in images:
            state = self._read_state(image)
            content = state.sha256, state.settings_key
            needs_examination = bool(state.sha256) and not (
                content in scheduled_contents
                or self._find_reusable_record(image, state)
                or self._read_copyable_examination(state)
            )
            if needs_examination:
                scheduled_contents.add(content)
            yield needs_examination

    def _read_state(self, image: InputImage) -> _InputState:
        location = self._store.get_location(image.path)
        sha256 = None if image.error else self._store.get_input_sha256(image.path)
        reference_sha256 = (
            self._store.get_input_sha256(image.reference) if image.reference else None
        )
        settings_key = self._settings.compute_key(image, reference_sha256)
        records = _find_previous_records(self._store, image, location, sha256)
        return _InputState(location, sha256, reference_sha256, settings_key, records)

    def _find_reusable_record(self, image: InputImage, state: _InputState) -> Record | None:
        for record in state.same_content_results:
            # A comparison with the original is stronger evidence than any blind result.
            is_stronger = record.row["reference"] and not image.reference
            is_reusable = record.settings_key == state.settings_key or is_stronger
            if is_reusable and self._output.is_complete(record):
                return record
        return None

    def _update_row(self, image: InputImage, examination: Examination | None) -> Row:
        """Store and return the row of `image`; `examination` is None unless it was scheduled."""
        state = self._read_state(image)
        failures = state.failures
        if record := self._find_reusable_record(image, state):
            self._output.delete_records(failures)
            return self._reuse_record(record, image, state.location)

        examination = (
            examination
            or self._read_copyable_examination(state)
            or examine_image(image, self._settings)
        )
        row = create_row(**examination.values) | self._settings.describe_input(image)
        if row["status"] == "ok":
            row["reference_sha256"] = state.reference_sha256
            row["note"] = _append_change_note(row, state.records)
        elif failures and _is_same_failure(failures[0].row, row):
            return failures[0].row
        # A failure never replaces a result, and neither does the result of other content.
        superseded = state.same_content_results + failures if row["status"] == "ok" else failures
        self._output.delete_records(superseded)
        self.summary.replaced_count += len(superseded) - len(failures)
        name = PurePosixPath(superseded[0].row["name"]) if superseded else image.name
        record = Record(row, state.location, state.settings_key, examination.fingerprint)
        return self._output.add_record(record, name, examination.images)

    def _reuse_record(self, record: Record, image: InputImage, location: Location) -> Row:
        """Return the row of `record`, and store its current location and any missing note."""
        row = record.row
        if not (row["note"] or row["reference"]):
            row = row | {"note": self._settings.describe_input(image)["note"]}
        updated_record = record._replace(row=row, location=location)
        if updated_record != record:
            self._store.update_record(updated_record)
        self.summary.reused_count += 1
        return row

    def _read_copyable_examination(self, state: _InputState) -> Examination | None:
        """Return the stored result of an identical file, if its images are unmodified."""
        record = self._store.find_by_content(state.sha256, state.settings_key)
        if record and (images := self._output.read_images(record)):
            return Examination(record.row, images, record.fingerprint)
        return None


def _is_same_failure(stored_row: Row, row: Row) -> bool:
    """Return whether storing `row` in place of `stored_row` would add no information."""
    keys = ("status", "error", "reference", "model_id", "sha256", "provenance")
    return all(stored_row[key] == row[key] for key in keys)


def _append_change_note(row: Row, previous_records: Sequence[Record]) -> str | None:
    """Return the note of `row`, extended if the same file was examined with other content."""
    notes = [row["note"]] if row["note"] else []
    changed_names = [
        record.row["name"]
        for record in previous_records
        if record.row["status"] == "ok" and record.row["sha256"] not in (None, row["sha256"])
    ]
    if changed_names:
        notes.append(f"the file had other content when it was examined as {changed_names[-1]}")
    return "; ".join(notes) or None


def _process_images(run: _Run, output: OutputDirectory, images: Sequence[InputImage]) -> None:
    """Process `images`, and export periodically, so that a kill leaves a recent report."""
    has_report = (output.path / REPORT_FILE_NAME).exists()
    next_export_time = time.monotonic() + (_MIN_EXPORT_INTERVAL_SECONDS if has_report else 0)
    # With `disable=None`, the bar appears only on a terminal.
    is_disabled = True if len(images) == 1 else None
    with (
        tqdm(images, unit="file", leave=False, disable=is_disabled, mininterval=1) as progress_bar,
        closing(run.process_images(images)) as rows,
    ):
        for processed_count, (image, row) in enumerate(zip(progress_bar, rows, strict=True), 1):
            if row["status"] == "error":
                progress_bar.clear()
                log.error("error: %s: %s", image.path, row["error"])
            start_time = time.monotonic()
            if processed_count < len(images) and start_time >= next_export_time:
                output.export_results(len(images) - processed_count)
                interval = (time.monotonic() - start_time) / _MAX_EXPORT_TIME_FRACTION
                next_export_time = start_time + max(interval, _MIN_EXPORT_INTERVAL_SECONDS)


def predict_images(
    images: Sequence[InputImage],
    settings: Settings,
    output_directory: Path,
    *,
    examiner: Examiner = examine_in_threads,
    overwrite: bool = False,
    on_row: Callable[[Row], object] | None = None,
) -> RunSummary:
    """Add the results of `images` to `output_directory`, and export its tables and its report.

    Args:
        images: The inputs, including the files that are only listed as not examined.
        settings: The models and options.
        output_directory: Created if necessary.
        examiner: Runs the detectors, while this thread writes the results in input order.
        overwrite: Whether to delete the earlier results first.
        on_row: Called with the row of each input, once all of them are processed.

    Raises:
        FileError: `output_directory` is locked, holds another program's tables, or is full.
    """
    with open_output_directory(output_directory) as output:
        output.prepare_run(settings.describe_models(), overwrite=overwrite)
        run = _Run(output, settings, examiner)
        try:
            _process_images(run, output, images)
        except BaseException:
            # The cause may be a full disk, and a second failure must not mask the first.
            with suppress(Exception):
                output.finish_run(len(images) - run.summary.counts.total())
            raise
        output.finish_run(pending_count=0)
        if on_row:
            for row in output.store.iterate_rows():
                if row["name"] in run.summary.names:
                    on_row(row)
    log.info("%s\nReport: %s", run.summary.format_counts(), output_directory / REPORT_FILE_NAME)
    return run.summary
