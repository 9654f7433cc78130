import cv2
import numpy as np
import pytest
from PIL import Image

from forgeloc import Detector
from forgeloc.errors import Refused
from forgeloc.imaging.attacks import Attack
from forgeloc.localizers import homography
from forgeloc.localizers.registration import register_reference
from helpers import make_forgery, make_image
from localizers.localizer_helpers import FORGERY, HOST, MASK, compute_f1

OTHER_SCENE = make_image(1, 256, 384)


def apply_perspective(image):
    corners = np.float32([[0, 0], [384, 0], [384, 256], [0, 256]])
    offsets = np.float32([[-6, 0], [6, 0], [0, 0], [0, 0]])
    matrix = cv2.getPerspectiveTransform(corners, corners + offsets)
    return cv2.warpPerspective(image, matrix, (384, 256), flags=cv2.INTER_CUBIC)


ATTACKS = [
    Attack("reference_shift", 3),
    Attack("reference_resize", 0.7),
    Attack("reference_resize", 1.5),
    Attack("reference_gamma", 0.6),
    Attack("reference_online", 80),
]
ATTACKED_REFERENCES = {attack.name: attack(FORGERY, MASK, HOST).reference for attack in ATTACKS}
EDITED_REFERENCES = {
    "clipped_highlights": cv2.convertScaleAbs(HOST, alpha=1.5),
    "grey": np.asarray(Image.fromarray(HOST).convert("L")),
    "thumbnail": np.asarray(Image.fromarray(HOST).resize((96, 64), Image.Resampling.LANCZOS)),
    "blurred": cv2.GaussianBlur(HOST, (0, 0), 1.5),
    "letterboxed": np.pad(HOST, [(30, 30), (0, 0), (0, 0)]),
    "perspective": apply_perspective(HOST),
}
REFERENCES = ATTACKED_REFERENCES | EDITED_REFERENCES


@pytest.fixture(scope="module")
def detector():
    return Detector.load("pixel_diff")


@pytest.mark.parametrize("name", REFERENCES)
def test_registration_compensates_global_change(detector, name):
    assert detector.predict(HOST, REFERENCES[name]).mask.mean() < 0.002


@pytest.mark.parametrize("name", REFERENCES)
def test_registration_preserves_forged_region(detector, name):
    min_f1 = 0.9 if name in ATTACKED_REFERENCES else 0.85
    assert compute_f1(detector.predict(FORGERY, REFERENCES[name]).mask) > min_f1


@pytest.fixture
def keypoint_search_sizes(monkeypatch):
    """The longer side of the image in each SIFT search."""
    sizes = []
    estimate_with_sift = homography._estimate_with_sift

    def record_size(grey, reference_grey):
        sizes.append(max(grey.shape))
        return estimate_with_sift(grey, reference_grey)

    monkeypatch.setattr(homography, "_estimate_with_sift", record_size)
    return sizes


def test_estimate_alignment_skips_tracking_for_aligned_pair(monkeypatch):
    monkeypatch.delattr(homography, "_refine_by_tracking")
    assert np.array_equal(homography.estimate_alignment(FORGERY, HOST).matrix, np.eye(3))


@pytest.mark.parametrize("shift_px", [0.4, 0.7, 1.0])
def test_estimate_alignment_recovers_subpixel_shift(shift_px):
    matrix = np.array([[1, 0, shift_px], [0, 1, 0], [0, 0, 1]])
    shifted = homography.warp_image(HOST, matrix, HOST.shape)
    assert homography.estimate_alignment(shifted, HOST).matrix == pytest.approx(matrix, abs=0.15)


@pytest.mark.parametrize("shift_px", [0, 1, 2])
def test_estimate_alignment_recovers_shift_below_working_resolution(shift_px):
    image = cv2.resize(HOST, (3840, 2560), interpolation=cv2.INTER_CUBIC)
    matrix = homography.estimate_alignment(np.roll(image, shift_px, axis=1), image).matrix
    assert matrix[:2, 2] == pytest.approx([shift_px, 0], abs=0.3)


def test_estimate_alignment_skips_keypoints_if_corners_agree(keypoint_search_sizes):
    reference = HOST.copy()
    reference[:, 192:] = 128
    # Noise on the smooth half leaves too few correlated blocks to end the search.
    image = reference.copy()
    image[:, 192:] = OTHER_SCENE[:, 192:] // 2 + 64
    assert np.array_equal(homography.estimate_alignment(image, reference).matrix, np.eye(3))
    assert keypoint_search_sizes == []


def test_estimate_alignment_matches_keypoints_at_reduced_size(keypoint_search_sizes):
    matrix = homography.estimate_alignment(HOST[::-1, ::-1].copy(), HOST).matrix
    assert matrix[:2, 2] == pytest.approx([383, 255], abs=0.1)
    assert keypoint_search_sizes == [256]


def test_estimate_alignment_converges_on_large_crop():
    matrix = homography.estimate_alignment(HOST[40:, 60:], HOST).matrix
    assert matrix[:2, 2] == pytest.approx([-60, -40], abs=0.1)


def test_registration_aligns_rotated_larger_reference(detector):
    scene = make_image(1, 400, 500)
    forgery = make_forgery(scene[70:326, 50:434], MASK)
    assert compute_f1(detector.predict(forgery, np.rot90(scene)).mask) > 0.9


@pytest.mark.parametrize(
    ("image", "reference"),
    [
        (FORGERY, OTHER_SCENE),
        (FORGERY, np.zeros_like(HOST)),
        (HOST, OTHER_SCENE[:30, :40]),
        (cv2.GaussianBlur(HOST, (0, 0), 12), cv2.GaussianBlur(OTHER_SCENE, (0, 0), 12)),
    ],
    ids=["textured", "black", "small", "smooth"],
)
def test_register_reference_rejects_other_scene(image, reference):
    with pytest.raises(Refused, match="another scene"):
        register_reference(image, reference)


def test_detector_rejects_missing_reference(detector):
    with pytest.raises(Refused, match="needs the original"):
        detector.predict(FORGERY)


def test_registration_reports_partial_coverage(detector):
    assert detector.predict(FORGERY, HOST[64:]).checked_fraction == pytest.approx(0.75, abs=0.01)


def test_registration_rejects_low_coverage(detector):
    scene = make_image(3, 448, 384)
    with pytest.raises(Refused, match="covers only 25%"):
        detector.predict(scene[:256], scene[192:])


@pytest.mark.slow
def test_register_reference_finds_original_in_screenshot():
    screenshot = np.full((1080, 1920, 3), 240, np.uint8)
    screenshot[300:556, 700:1084] = HOST
    pair = register_reference(screenshot, HOST)
    assert compute_f1(pair.covered, (screenshot != 240).any(2)) > 0.97
    assert cv2.absdiff(pair.image, pair.reference)[pair.covered].mean() < 2
