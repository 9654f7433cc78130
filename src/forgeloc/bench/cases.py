"""The benchmark cases: which workload is compared with which baseline."""

from collections.abc import Iterator
from importlib.resources import files
from itertools import product
from typing import Any

import cv2
import yaml

from forgeloc.bench.jobs import (
    Case,
    Job,
    WorkloadCall,
    make_api_call,
    make_input_call,
    make_peer_call,
    parse_commands,
)

# The height and width of the images in each generated dataset.
DATASET_SHAPES_PX = {"small": (256, 384), "large": (768, 1024)}
DATASET_IMAGE_COUNT = 32
MAP_SIZES_PX = (1024, 4096)
NETWORK_INPUT_SIZES_PX = (256, 512)
# Unlike `os.cpu_count`, this respects a container's CPU limit.
CORE_COUNT = cv2.getNumThreads()
EAGER_BASELINE_NAME = "plain eager"
PAIR_COUNT = 8
GPU_IMAGE_COUNT = 32
ARCHIVE_FACTOR = 10
SWEEP_ROW_COUNT = 100
_PREDICT_COMMAND = "-m forgeloc predict --out {unique_name}"
_IMPORT_TORCH = parse_commands("-c 'import torch'")


def _read_attack_levels(name: str) -> dict[str, Any]:
    """Return the levels of each attack kind in the config `attack=name`."""
    # Hydra is not imported here, because child processes inherit this process's peak memory.
    config = yaml.safe_load((files("forgeloc.conf") / "attack" / f"{name}.yaml").read_bytes())
    levels_by_kind: dict[str, Any] = {}
    for included_name in config.pop("defaults", []):
        levels_by_kind |= _read_attack_levels(included_name)
    return levels_by_kind | config


def _make_eager_case(name: str, workload_name: str, **arguments: object) -> Case:
    """Return a case that compares a workload with its eager variant."""
    return Case(
        name,
        WorkloadCall(workload_name, arguments | {"eager": False}),
        EAGER_BASELINE_NAME,
        WorkloadCall(workload_name, arguments | {"eager": True}),
    )


def _make_release_case(name: str, job: Job, *setups: Job) -> Case:
    """Return a case that runs `job` with this installation and with that of `--previous`."""
    return Case(name, job, "previous", job._replace(interpreter="previous"), setups)


def _iterate_scoring_cases() -> Iterator[Case]:
    """Yield the cases for the pixel metrics."""
    for size in MAP_SIZES_PX:
        job = WorkloadCall("scoring", {"size": size})
        yield Case(f"scoring: {size}² map", job, "IMDLBenCo", make_peer_call("scoring", size=size))


def _iterate_loading_cases() -> Iterator[Case]:
    """Yield the cases for one epoch of the training data loader."""
    for dataset_name, size in zip(DATASET_SHAPES_PX, NETWORK_INPUT_SIZES_PX, strict=True):
        height, width = DATASET_SHAPES_PX[dataset_name]
        arguments = {"dataset_name": dataset_name, "size": size}
        # IMDLBenCo is fastest with one loader process per core.
        baseline = make_peer_call("loading", **arguments, worker_count=CORE_COUNT)
        for label, clear_cache in (("uncached", True), ("cached", False)):
            yield Case(
                f"loading: {DATASET_IMAGE_COUNT} of {width}×{height} to {size}², {label}",
                WorkloadCall("loading", arguments | {"clear_cache": clear_cache}),
                "IMDLBenCo",
                baseline,
            )


def _iterate_export_cases() -> Iterator[Case]:
    """Yield the cases for ONNX exports of the papers' networks."""
    for model, size, precision in product(
        ("amseanet", "guided_noise"), NETWORK_INPUT_SIZES_PX, ("fp32", "int8")
    ):
        yield Case(
            f"inference: {model} {size}², ONNX {precision}",
            make_api_call("prediction", model=f"{model}_{size}_{precision}.onnx"),
            EAGER_BASELINE_NAME,
            WorkloadCall("eager_inference", {"model": model, "size": size}),
            setups=(WorkloadCall("write_exports", {"model": model}),),
        )


def _iterate_detector_cases() -> Iterator[Case]:
    """Yield the cases for the shipped models and the block matcher."""
    sparse_vit = make_peer_call("prediction")
    for name, job in (
        ("scout: file to map, 512²", make_api_call("prediction", model="scout")),
        ("scout: the same, without the search for copies", WorkloadCall("scout_network")),
    ):
        yield Case(name, job, "SparseViT", sparse_vit)
    yield Case(
        "aismsnet: block matcher, 512² arrays",
        WorkloadCall("block_matching", {"vectorized": True}),
        "the paper's loop",
        WorkloadCall("block_matching", {"vectorized": False}),
    )
    for label, reference_name in (("aligned", "aligned"), ("cropped and rescaled", "cropped")):
        yield _make_release_case(
            f"aismsnet: shipped, {PAIR_COUNT} pairs of 512² files, {label}",
            make_api_call("comparison", reference_name=reference_name),
        )


def _iterate_training_cases() -> Iterator[Case]:
    """Yield the cases for one training step on the CPU."""
    for model in ("amseanet", "guided_noise", "vit_lora", "scout", "aismsnet", "aismsnet_dense"):
        case = _make_eager_case(f"training step: {model}", "training_step", model=model)
        yield case
        if model == "amseanet":
            compiled_job = WorkloadCall("training_step", {"model": model, "compiled": True})
            yield case._replace(name=f"{case.name}, compiled", job=compiled_job)


def _iterate_command_cases() -> Iterator[Case]:
    """Yield the cases for whole commands, including their start-up."""
    score = "-m forgeloc score --maps map_64 --masks mask_64"
    for name, command_line, *setups in (
        ("start-up: --help", "-m forgeloc --help"),
        ("start-up: score", score),
        ("start-up: data check", "-m forgeloc data check folder tiny"),
        ("start-up: table", "-m forgeloc table scored", f"{score} --out scored"),
        ("predict: one 512² photo", f"{_PREDICT_COMMAND} forged.jpg"),
    ):
        setup_jobs = tuple(map(parse_commands, setups))
        yield Case(name, parse_commands(command_line), "import torch", _IMPORT_TORCH, setup_jobs)
    yield Case("predict: one 24 MP photo", parse_commands(f"{_PREDICT_COMMAND} 24mp.jpg"))
    yield Case(
        f"predict: {DATASET_IMAGE_COUNT} photos of 1024×768",
        parse_commands(f"{_PREDICT_COMMAND} large/Tp"),
    )


def _iterate_archive_cases(photo_count: int) -> Iterator[Case]:
    """Yield the cases for a directory of `photo_count` photos of 1 to 12 MP."""
    write_photos = make_input_call("write_photos", name="photos", count=photo_count)
    predict = parse_commands(f"{_PREDICT_COMMAND} photos")
    label = f"{photo_count} photos of 1 to 12 MP"
    for network in ("SparseViT", "Mesorch"):
        script = "{script_directory}/imdlbenco_predict.py"
        baseline = parse_commands(f"{script} {network} photos {{unique_name}}")
        yield Case(
            f"archive: {label}, against {network}",
            predict,
            network,
            baseline._replace(interpreter="peer"),
            (write_photos,),
        )
    predict_with_scout = parse_commands(f"{_PREDICT_COMMAND} photos --model scout")
    yield _make_release_case(f"archive: {label}, --model scout", predict_with_scout, write_photos)
    large_count = ARCHIVE_FACTOR * photo_count
    write_archive = make_input_call("write_photos", name="archive", count=large_count)
    yield Case(
        f"scaling: {large_count} photos of 1 to 12 MP",
        parse_commands(f"{_PREDICT_COMMAND} archive"),
        f"{ARCHIVE_FACTOR} × {photo_count} photos",
        predict,
        (write_photos, write_archive),
        baseline_factor=ARCHIVE_FACTOR,
    )
    yield Case(
        f"report: {label}",
        parse_commands("-m forgeloc report predicted --out {unique_name}.html"),
        "import torch",
        _IMPORT_TORCH,
        (write_photos, parse_commands("-m forgeloc predict photos --out predicted")),
    )


def _iterate_large_photo_cases() -> Iterator[Case]:
    """Yield the cases for one 12 MP photo."""
    write_pair = make_input_call("write_large_pair")
    yield Case(
        "provenance: 12 MP with EXIF",
        WorkloadCall("provenance"),
        "decoding",
        WorkloadCall("decoding"),
        (write_pair,),
    )
    predict = f"{_PREDICT_COMMAND} 12mp.jpg --model aismsnet --reference 12mp_original.jpg"
    yield _make_release_case("reference: one 12 MP pair", parse_commands(predict), write_pair)


def _make_audit_case(image_count: int) -> Case:
    """Return the case that compares a repeated `data check` of `image_count` with the first."""
    first_check = parse_commands("-m forgeloc data check folder audited")
    second_check = first_check._replace(keeps_cache=True)
    write_images = make_input_call("write_audit_dataset", count=image_count)
    name = f"audit: second data check of {image_count} images"
    return Case(name, second_check, "the first", first_check, (write_images, second_check))


def _make_table_case() -> Case:
    """Return the case for the table of a large sweep."""
    setups = (
        make_input_call("write_scored_maps"),
        parse_commands("-m forgeloc score --maps scored_maps --masks scored_masks --out sweep_row"),
        make_input_call("write_sweep"),
    )
    table = parse_commands("-m forgeloc table sweep --out {unique_name}")
    name = f"table: sweep of {SWEEP_ROW_COUNT} rows"
    return Case(name, table, "import torch", _IMPORT_TORCH, setups)


def _make_robustness_case() -> Case:
    """Return the case that compares one evaluation of all attack levels with one per level."""
    evaluate = (
        "-m forgeloc.evaluate checkpoint=scout.ckpt data=folder data.root=small "
        "hydra.run.dir={unique_name}"
    )
    per_level_commands = [
        f"{evaluate} +attack.{kind}={level}"
        for kind, levels in _read_attack_levels("amseanet").items()
        for level in levels
    ]
    return Case(
        f"robustness: {len(per_level_commands)} levels, {DATASET_IMAGE_COUNT} images",
        parse_commands(f"{evaluate} attack=amseanet"),
        f"{len(per_level_commands)} commands",
        parse_commands(*per_level_commands),
    )


def list_cpu_cases(photo_count: int, audit_image_count: int) -> list[Case]:
    """Return the cases of `forgeloc bench`, in the order in which they run.

    Args:
        photo_count: The size of the directory that `forgeloc predict` reads.
        audit_image_count: The size of the dataset that `forgeloc data check` reads.
    """
    return [
        *_iterate_scoring_cases(),
        *_iterate_loading_cases(),
        *_iterate_export_cases(),
        *_iterate_detector_cases(),
        *_iterate_training_cases(),
        *_iterate_command_cases(),
        *_iterate_archive_cases(photo_count),
        *_iterate_large_photo_cases(),
        _make_audit_case(audit_image_count),
        _make_table_case(),
        _make_robustness_case(),
    ]


def list_gpu_cases() -> list[Case]:
    """Return the cases of `forgeloc bench --gpu`, in the order in which they run."""
    cases = []
    for model in ("amseanet", "guided_noise", "scout"):
        cases.append(_make_eager_case(f"training step: {model}", "gpu_training", model=model))
        cases.extend(
            _make_eager_case(
                f"inference: {model}, {GPU_IMAGE_COUNT} of {size}²",
                "gpu_inference",
                model=model,
                size=size,
            )
            for size in (256, 1024)
        )
    return cases
