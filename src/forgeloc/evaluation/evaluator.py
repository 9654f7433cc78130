"""The evaluation loop: a detector on each test set under each attack."""

import logging
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import cv2
from tqdm import tqdm

from forgeloc.data.fingerprints import flag_source_overlap
from forgeloc.data.sample import Sample
from forgeloc.errors import ForgelocError
from forgeloc.evaluation.inputs import LoadedSample
from forgeloc.evaluation.result_writer import ResultWriter, SampleOutput
from forgeloc.evaluation.results import (
    SavedResult,
    build_summary_table,
    evaluate_sample,
    format_result,
)
from forgeloc.evaluation.visualization import select_sheet_samples
from forgeloc.files import write_table
from forgeloc.imaging.attacks import Attack
from forgeloc.inference.detector import Detector
from forgeloc.inference.metadata import ModelMetadata
from forgeloc.metrics.aggregation import Metrics
from forgeloc.runs.directory import RunDirectory

log = logging.getLogger(__name__)

# Each worker holds one decoded image and its map.
_MAX_WORKER_COUNT = 8


def _describe_calibration(metadata: ModelMetadata) -> Metrics:
    """Return the keys of `metrics.json` that state how scores became verdicts."""
    forged_threshold, authentic_threshold = metadata.threshold, None
    if forged_threshold is None and metadata.calibration:
        forged_threshold = metadata.calibration.forged_threshold
        authentic_threshold = metadata.calibration.authentic_threshold
    return {
        "calibrated": forged_threshold is not None,
        "threshold": forged_threshold,
        "authentic_threshold": authentic_threshold,
    }


def _evaluate_samples(
    detector: Detector,
    samples: Sequence[Sample],
    writers: Sequence[ResultWriter],
    evaluation_size: int | None,
) -> None:
    """Load each sample once, and score it under the attack of each of `writers`.

    Samples are processed concurrently, so that decoding, attacks, scoring and writing overlap
    with the network.
    """

    def process_sample(index: int) -> list[SampleOutput]:
        clean_inputs = LoadedSample.load(samples[index], with_reference=detector.needs_reference)
        outputs = []
        for writer in writers:
            inputs = clean_inputs.apply_attack(writer.attack)
            forgery_map, evaluated = evaluate_sample(detector, inputs, evaluation_size)
            outputs.append(writer.write_sample(index, inputs, forgery_map, evaluated))
        return outputs

    executor = ThreadPoolExecutor(min(cv2.getNumThreads(), _MAX_WORKER_COUNT))
    try:
        all_outputs = executor.map(process_sample, range(len(samples)))
        for outputs in tqdm(
            all_outputs, "Testing", len(samples), leave=False, disable=None, delay=1
        ):
            for writer, output in zip(writers, outputs, strict=True):
                writer.add_output(output)
    finally:
        executor.shutdown(cancel_futures=True)


def require_originals(model_name: str, sample_sets: Mapping[str, Sequence[Sample]]) -> None:
    """Raise `ForgelocError` if a set has forged samples and none of them has an original."""
    for name, samples in sample_sets.items():
        forged_samples = [sample for sample in samples if sample.is_forged]
        if forged_samples and not any(sample.original for sample in forged_samples):
            raise ForgelocError(
                f"{model_name} compares each image with its original image, and {name} has none; "
                "docs/datasets.md lists the layouts with originals"
            )


def evaluate_test_sets(
    detector: Detector,
    test_sets: Mapping[str, Sequence[Sample]],
    run_directory: RunDirectory,
    attacks: Sequence[Attack] = (Attack(),),
    *,
    evaluation_size: int | None = None,
    save_attacked: bool = False,
    save_maps: bool = False,
    part: str = "test",
) -> list[SavedResult]:
    """Score `detector` on each test set under each attack, and write the results.

    Args:
        detector: The model to test.
        test_sets: The samples of each test set, by name.
        run_directory: Receives the result directories, and `summary.csv` if there are several.
        attacks: The degradations to apply; by default only clean images are scored.
        evaluation_size: If set, pixel metrics compare maps and masks resized to this square size.
        save_attacked: Also write the attacked images, as a dataset in the `manifest` layout.
        save_maps: Also write every map.
        part: The name of the split, which is recorded with the metrics.

    Returns:
        The results, ordered by test set and then by attack.

    Raises:
        ForgelocError: `detector` needs references, and a test set has none.
    """
    if detector.needs_reference:
        require_originals(detector.metadata.model, test_sets)
    results = []
    for name, samples in test_sets.items():
        sheet_names = select_sheet_samples(samples)
        test_set_label = name if len(test_sets) > 1 else None
        writers = []
        for attack in attacks:
            labels = test_set_label, attack.name if len(attacks) > 1 else None
            writer = ResultWriter(
                run_directory.get_result_directory(*labels),
                attack,
                tuple(filter(None, labels)),
                sheet_names,
                save_attacked=save_attacked,
                save_maps=save_maps,
            )
            writers.append(writer)
        _evaluate_samples(detector, samples, writers, evaluation_size)
        overlap_flags = flag_source_overlap(samples, detector.metadata.seen_signatures)
        context = {
            "model": detector.metadata.model,
            "budget": detector.metadata.budget,
            "test_set": name,
            "part": part,
            "needs_reference": detector.needs_reference,
            **_describe_calibration(detector.metadata),
            "evaluation_size": evaluation_size,
        }
        for writer in writers:
            result = writer.write_result(context, overlap_flags)
            log.info("%s", format_result(result.metrics))
            results.append(result)
    if len(results) > 1:
        write_table(run_directory.summary_path, *build_summary_table(results))
    return results
