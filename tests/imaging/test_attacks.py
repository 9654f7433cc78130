import numpy as np
import pytest

from forgeloc.errors import ForgelocError
from forgeloc.imaging.attacks import ATTACK_KINDS, Attack, list_attacks
from helpers import compose_config, make_image, make_mask

IMAGE = make_image(0)
REFERENCE = make_image(1)
MASK = make_mask()
ATTACK_COUNTS_BY_PRESET = {
    "amseanet": 16,
    "guided_noise": 9,
    "imdlbenco": 19,
    "social": 3,
    "crop": 1,
    "webp": 4,
    "reference": 7,
}


@pytest.fixture(scope="module")
def attacks_by_preset():
    return {
        preset: list_attacks(compose_config("evaluate", "checkpoint=x", f"attack={preset}").attack)
        for preset in ATTACK_COUNTS_BY_PRESET
    }


@pytest.fixture(params=ATTACK_COUNTS_BY_PRESET)
def attacks(request, attacks_by_preset):
    return attacks_by_preset[request.param]


def test_list_attacks_expands_presets(attacks_by_preset):
    counts = {preset: len(attacks) for preset, attacks in attacks_by_preset.items()}
    assert counts == ATTACK_COUNTS_BY_PRESET


def test_attack_is_deterministic(attacks):
    for attack in attacks:
        assert np.array_equal(attack(IMAGE, MASK).image, attack(IMAGE, MASK).image)


def test_attack_returns_mask_of_image_size(attacks):
    for attack in attacks:
        result = attack(IMAGE, MASK, REFERENCE)
        assert result.mask.shape == result.image.shape[:2]


def test_attack_changes_only_its_target(attacks):
    for attack in attacks:
        result = attack(IMAGE.copy(), MASK, REFERENCE.copy())
        targets_reference = attack.name.startswith("reference")
        assert np.array_equal(result.image, IMAGE) == (targets_reference or attack.kind is None)
        assert np.array_equal(result.reference, REFERENCE) != targets_reference


@pytest.mark.parametrize(
    ("kind", "level", "expected_std"),
    [("noise_std", 15, 15), ("noise_variance", 0.01, 25.5), ("noise_variance_255", 16, 4)],
)
def test_noise_attack_interprets_level_in_its_unit(kind, level, expected_std):
    grey_image = np.full((128, 128, 3), 128, np.uint8)
    result = Attack(kind, level)(grey_image, make_mask(128, 128))
    assert result.image.std() == pytest.approx(expected_std, rel=0.02)


def test_crop_attack_crops_mask():
    assert np.array_equal(Attack("crop_jpeg", 90)(IMAGE, MASK).mask, MASK[3:, 5:])


@pytest.mark.parametrize(
    ("kind", "level"),
    [("jpeg", 0.9), ("blur", 4), ("resize", 50), ("noise_variance", 3), ("jpeg", "a")],
)
def test_attack_rejects_invalid_level(kind, level):
    with pytest.raises(ForgelocError, match=f"invalid level {level!r}.*its level is the"):
        Attack(kind, level)


@pytest.mark.parametrize("kind", ATTACK_KINDS)
def test_attack_kind_declares_direction_of_strength(kind):
    attack_kind = ATTACK_KINDS[kind]
    is_quality_or_ratio = attack_kind.axis_label in ("quality", "ratio of side lengths")
    assert attack_kind.lower_is_stronger == is_quality_or_ratio
