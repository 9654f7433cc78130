from forgeloc.prediction.report.entries import select_numbered_regions


def test_select_numbered_regions_omits_weak_regions_but_not_strongest():
    row = {"regions": [{"confidence": confidence} for confidence in (0.9, 0.5, 0.1)]}
    counts = [
        len(select_numbered_regions(row, {"calibration": {"authentic_threshold": threshold}}))
        for threshold in (0, 0.4, 0.95)
    ]
    assert counts == [3, 2, 1]
