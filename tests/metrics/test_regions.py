import numpy as np
import pytest
from scipy.special import expit

from forgeloc.imaging.masks import convert_to_map
from forgeloc.metrics.regions import find_candidate_regions


def find_regions(logits, statistic="mean"):
    probabilities = expit(logits).astype(np.float32)
    return find_candidate_regions(probabilities, convert_to_map(probabilities), statistic)


def make_logits(image_size, region_size, logit):
    logits = np.full((image_size, image_size), -5.0)
    logits[10 : 10 + region_size, 20 : 20 + region_size] = logit
    return logits


def test_find_candidate_regions_returns_box_area_and_evidence():
    regions = find_regions(make_logits(100, 20, 4))
    assert regions.boxes.tolist() == [[20, 10, 20, 20]]
    assert regions.areas.tolist() == [400]
    assert regions.image_evidence == pytest.approx(4 * 400 / 416 + 10 * 0.2, abs=1e-4)


def test_peak_evidence_of_each_region_ignores_its_uncertain_pixels():
    logits = make_logits(100, 20, 1)
    logits[20, 30] = 8
    logits[60:70, 60:70] = 3
    first_statistic = 0.9 * 8 + 0.1 * 407 / 400
    expected = [first_statistic * 400 / 416 + 7 * 0.2, 3 * 100 / 116 + 7 * 0.1]
    assert find_regions(logits, "peak").evidence == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("statistic", ["mean", "peak"])
class TestEvidence:
    def test_confident_region_does_not_vanish_in_large_image(self, statistic):
        assert find_regions(make_logits(2000, 40, 10), statistic).image_evidence > 9.9

    def test_ranks_regions_that_saturate_map(self, statistic):
        weaker, stronger = (
            find_regions(make_logits(100, 20, logit), statistic) for logit in (8, 12)
        )
        assert weaker.image_evidence < stronger.image_evidence

    def test_ranks_regions_whose_peak_saturates_float32(self, statistic):
        weaker, stronger = (make_logits(100, 20, logit) for logit in (8, 12))
        weaker[20, 30] = stronger[20, 30] = 30
        evidence = [find_regions(logits, statistic).image_evidence for logits in (weaker, stronger)]
        assert evidence[0] < evidence[1]

    def test_discounts_single_pixel(self, statistic):
        assert find_regions(make_logits(100, 1, 16), statistic).image_evidence < 1.1

    def test_is_highest_logit_without_region(self, statistic):
        regions = find_regions(make_logits(100, 20, -1), statistic)
        assert regions.areas.size == 0
        assert regions.image_evidence == pytest.approx(-1, abs=1e-4)
