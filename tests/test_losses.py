"""Loss values against independent NumPy implementations and explicit arithmetic."""

import math

import numpy as np
import pytest
import torch
from scipy.ndimage import correlate, distance_transform_edt

from forgeloc.errors import ForgelocError
from forgeloc.losses import (
    BCE,
    ActiveContour,
    Boundary,
    Contrastive,
    Dice,
    EdgeDice,
    Focal,
    Objective,
    Peak,
)

EDGE_KERNELS = {
    "k3": [[-1, 0, 1]],
    "k5": [[-1, -0.5, 0, 0.5, 1]],
    "sobel": [[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]],
}
# A 1×4 image, and the cross-entropy of each of its pixels.
PROBABILITIES = [[0.8, 0.4, 0.1, 0.1]]
TARGET = [[1, 0, 0, 0]]
CROSS_ENTROPIES = [-math.log(probability) for probability in (0.8, 0.6, 0.9, 0.9)]

DISC_MASK = (np.hypot(*(np.indices((256, 256)) - 128)) <= 40).astype(float)
EMPTY_MASK = np.zeros((256, 256))

# Distances 0, 0.5, 5 and 0.5 from the origin.
EMBEDDINGS = [[0.0, 0], [0.3, 0.4], [3, 4], [0.3, 0.4]]
IS_DIFFERENT = torch.tensor([0, 0, 1, 1])


def compute_loss(loss, probabilities, target):
    probabilities, target = (
        torch.tensor(np.array(values), dtype=torch.float64)[None, None]
        for values in (probabilities, target)
    )
    return loss(probabilities.logit(1e-12), target).item()


def compute_edge_magnitude(values, kernel_name):
    kernel = np.array(EDGE_KERNELS[kernel_name], float)
    gradient_x = correlate(values, kernel, mode="nearest")
    gradient_y = correlate(values, kernel.T, mode="nearest")
    return np.sqrt(gradient_x**2 + gradient_y**2 + 1e-6)


@pytest.mark.parametrize("kernel_names", [["k3"], ["k5"], ["sobel"], ["k3", "k5"]])
def test_edge_dice_matches_equations_25_to_28(kernel_names):
    rng = np.random.default_rng(0)
    probabilities = rng.uniform(0.05, 0.95, (7, 9))
    target = (rng.random((7, 9)) < 0.4).astype(float)
    scores = []
    for name in kernel_names:
        predicted_edges = compute_edge_magnitude(probabilities, name)
        target_edges = compute_edge_magnitude(target, name)
        intersection = (predicted_edges * target_edges).sum()
        total = predicted_edges.sum() + target_edges.sum()
        scores.append((2 * intersection + 1e-6) / (total + 1e-6))
    actual = compute_loss(EdgeDice(kernel_names), probabilities, target)
    assert actual == pytest.approx(1 - np.mean(scores))


def test_edge_dice_is_negative_for_exact_prediction():
    assert compute_loss(EdgeDice(), DISC_MASK, DISC_MASK) == pytest.approx(-0.28, abs=0.01)


@pytest.mark.parametrize("mask", [DISC_MASK, EMPTY_MASK], ids=["disc", "empty"])
def test_squared_edge_dice_is_zero_for_exact_prediction(mask):
    assert compute_loss(EdgeDice(squared=True), mask, mask) == pytest.approx(0, abs=1e-6)


def test_squared_edge_dice_is_near_one_for_false_positive_region():
    assert 0.99 < compute_loss(EdgeDice(squared=True), DISC_MASK, EMPTY_MASK) <= 1


def test_bce_averages_cross_entropy():
    assert compute_loss(BCE(), PROBABILITIES, TARGET) == pytest.approx(np.mean(CROSS_ENTROPIES))


def test_balanced_bce_weights_classes_equally():
    expected = (CROSS_ENTROPIES[0] + np.mean(CROSS_ENTROPIES[1:])) / 2
    assert compute_loss(BCE(balanced=True), PROBABILITIES, TARGET) == pytest.approx(expected)


def test_balanced_bce_equals_bce_for_single_class():
    target = [[0] * 4]
    expected = compute_loss(BCE(), PROBABILITIES, target)
    assert compute_loss(BCE(balanced=True), PROBABILITIES, target) == expected


def test_focal_weights_pixels_by_class_and_error():
    weights = [0.25 * 0.2**2, 0.75 * 0.4**2, 0.75 * 0.1**2, 0.75 * 0.1**2]
    expected = np.dot(weights, CROSS_ENTROPIES) / 4
    assert compute_loss(Focal(), PROBABILITIES, TARGET) == pytest.approx(expected)


def test_dice_is_complement_of_soft_f1():
    assert compute_loss(Dice(), PROBABILITIES, TARGET) == pytest.approx(1 - 1.6 / 2.4, abs=1e-6)


def test_boundary_weights_pixels_by_signed_distance():
    probabilities = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7]
    actual = compute_loss(Boundary(), [probabilities], [[0, 0, 1, 1, 1, 0, 0]])
    assert actual == pytest.approx(np.dot(probabilities, [2, 1, 0, -1, 0, 1, 2]) / 7)


@pytest.mark.parametrize("label", [0, 1])
def test_boundary_is_zero_for_uniform_target(label):
    assert compute_loss(Boundary(), PROBABILITIES, [[label] * 4]) == 0


def test_active_contour_sums_length_and_region_terms():
    actual = compute_loss(ActiveContour(), [[0.2, 0.5], [0.6, 0.9]], [[0, 1], [0, 1]])
    assert actual == pytest.approx(0.5 + 0.8 / 4 + 0.6 / 4)


def test_peak_compares_largest_window_means_per_image():
    logits = torch.full((2, 1, 32, 32), -2.0)
    target = torch.zeros(2, 1, 32, 32)
    # An authentic image whose one outlier pixel raises its window's mean from -2 to -1.
    logits[0, 0, 0, 0] += 256
    # A forged image whose peak logit, 3, is in a window that only the 8 px stride reaches.
    # Its forged region fills half of another window.
    logits[1, 0, 8:24, 8:24] = 3
    target[1, 0, 24:, 16:] = 1
    authentic_loss = math.log(1 + math.exp(-1))
    forged_loss = 0.5 * math.log(1 + math.exp(-3)) + 0.5 * math.log(1 + math.exp(3))
    assert Peak()(logits, target).item() == pytest.approx((authentic_loss + forged_loss) / 2)


def test_peak_includes_partial_window_at_border():
    logits = torch.zeros(1, 1, 16, 20)
    logits[..., 16:] = 3
    # The last window covers columns 8 to 19, a third of which have the logit 3.
    assert Peak()(logits, torch.zeros_like(logits)).item() == pytest.approx(math.log(1 + math.e))


@pytest.mark.parametrize(
    ("options", "expected"), [({}, (0.5 + 1.5) / 4), ({"squared": True}, (0.5**2 + 1.5**2) / 4)]
)
def test_contrastive_matches_equations_2_to_3(options, expected):
    loss = Contrastive(**options)(torch.tensor(EMBEDDINGS), torch.zeros(4, 2), IS_DIFFERENT)
    assert loss.item() == pytest.approx(expected)


def test_contrastive_gradient_is_finite_for_identical_embeddings():
    embeddings = torch.tensor(EMBEDDINGS, requires_grad=True)
    Contrastive()(embeddings, torch.zeros(4, 2), IS_DIFFERENT).backward()
    assert embeddings.grad.isfinite().all()


@pytest.mark.parametrize(
    "term",
    [
        BCE(balanced=True),
        Focal(),
        Dice(),
        EdgeDice(),
        EdgeDice(squared=True),
        Boundary(),
        ActiveContour(),
        Peak(),
    ],
    ids=lambda term: type(term).__name__,
)
@pytest.mark.parametrize("logit", [-80.0, 0.0, 80.0])
def test_objective_is_finite_in_bf16_for_uniform_masks(term, logit):
    logits = torch.full((2, 1, 16, 16), logit, dtype=torch.bfloat16, requires_grad=True)
    target = torch.arange(2).view(2, 1, 1, 1).expand(2, 1, 16, 16)
    with torch.autocast("cpu"):
        loss = Objective({"term": term}, {"term": 1})([logits], target, {})["term"]
    loss.backward()
    assert loss.dtype == torch.float32
    assert loss.isfinite()
    assert logits.grad.isfinite().all()


def test_objective_weights_terms_summed_over_scales():
    objective = Objective({"bce": BCE(), "dice": Dice()}, {"bce": 2, "dice": 0, "gaussian": 100})
    outputs = [torch.zeros(1, 1, size, size) for size in (2, 4, 8)]
    terms = objective(outputs, torch.ones(1, 1, 8, 8), {"gaussian": torch.tensor(0.01)})
    actual = {name: value.item() for name, value in terms.items()}
    assert actual == pytest.approx({"bce": 6 * math.log(2), "gaussian": 1})


@pytest.mark.parametrize(
    ("loss_class", "arguments", "message"),
    [
        (Focal, [1.5], r"alpha must be in \[0, 1\], got 1.5"),
        (EdgeDice, [["k7"]], "kernels must be .* got .*k7"),
        (Objective, [{"bce": BCE()}, {}], "loss.weights .* got none for bce"),
        (Objective, [{"bce": BCE()}, {"bce": 0}], "loss.weights must be non-zero"),
    ],
)
def test_loss_rejects_invalid_arguments(loss_class, arguments, message):
    with pytest.raises(ForgelocError, match=message):
        loss_class(*arguments)


@pytest.mark.parametrize("forged_fraction", [0.01, 0.3, 0.99])
def test_boundary_distances_equal_scipy(forged_fraction):
    mask = np.random.default_rng(0).random((21, 35)) < forged_fraction
    expected = np.where(mask, 1 - distance_transform_edt(mask), distance_transform_edt(~mask))
    logits = torch.zeros(1, 1, *mask.shape, requires_grad=True)
    Boundary()(logits, torch.tensor(mask).float()[None, None]).backward()
    # The sigmoid's slope at 0 is 1/4.
    np.testing.assert_allclose(4 * mask.size * logits.grad[0, 0].numpy(), expected, atol=1e-4)


@pytest.mark.parametrize("term", [BCE(balanced=True), Boundary()], ids=["balanced", "boundary"])
def test_term_reads_no_tensor_value(term):
    # A meta tensor has no data, so whatever would synchronize with a GPU raises an error.
    logits = torch.zeros(2, 1, 16, 16, device="meta")
    assert term(logits, torch.zeros_like(logits)).is_meta


class TargetRecorder(torch.nn.Module):
    def forward(self, logits, target):
        self.target = target
        return logits.sum()


@pytest.mark.parametrize(
    ("kind", "width", "expected"),
    [
        ("mask", 6, [0, 0, 0, 1, 1, 1]),
        ("edge", 12, [0, 0, 0, 1, 1, 1, 1, 1, 1, 0, 0, 0]),
        ("edge", 4, [0, 1, 1, 0]),
        ("label", 1, [1]),
        ("confidence", 2, [0.2, 0.8]),
    ],
)
def test_objective_derives_target_of_named_output(kind, width, expected):
    recorder = TargetRecorder()
    objective = Objective({"term": recorder}, {"term": 1}, {"term": "head"}, {"head": kind})
    masks = (torch.arange(12) >= 6).view(1, 1, 1, 12)
    outputs = {"mask": torch.full(masks.shape, math.log(4)), "head": torch.zeros(1, 1, 1, width)}
    objective([outputs], masks, {})
    assert recorder.target.flatten().tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("outputs", "targets", "message"),
    [
        ({"typo": "edge"}, {}, "loss.outputs.typo is not a key of loss.terms"),
        ({}, {"typo": "edge"}, "loss.targets.typo is not a value of loss.outputs"),
        ({"bce": "head"}, {}, "loss.targets.head must be one of"),
        ({"bce": "edge"}, {}, "'edge', which the network does not return"),
    ],
)
def test_objective_rejects_invalid_output_names(outputs, targets, message):
    maps = torch.zeros(1, 1, 4, 4)
    with pytest.raises(ForgelocError, match=message):
        Objective({"bce": BCE()}, {"bce": 1}, outputs, targets)([maps], maps, {})
