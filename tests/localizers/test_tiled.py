import numpy as np
import pytest

from forgeloc.errors import ForgelocError
from forgeloc.localizers.tiled import NetworkLocalizer, Scaling
from helpers import make_image


@pytest.mark.parametrize("shape", [(1, 1), (64, 64), (65, 200), (333, 130)])
def test_network_localizer_blends_tiles_without_seams(shape):
    def forward(images):
        return images[..., 0] / np.float32(255)

    image = make_image(0, *shape)
    probabilities = NetworkLocalizer(forward, Scaling(tile_size=64))(image)
    np.testing.assert_allclose(probabilities, image[..., 0] / 255, rtol=0, atol=1e-5)


@pytest.mark.parametrize(("boundary_probability", "is_filled"), [(0.9, True), (0.2, False)])
def test_network_localizer_fills_overview_region_if_supported(boundary_probability, is_filled):
    def forward(images):
        size = images.shape[1]
        probabilities = np.zeros(images.shape[:3], np.float32)
        if size == 50:
            probabilities[:, :25, :25] = 0.9
        else:
            probabilities[:, :100, :100] = boundary_probability
            probabilities[:, 20:80, 20:80] = 0
        return probabilities

    localizer = NetworkLocalizer(forward, Scaling(overview_size=50))
    probabilities = localizer(np.zeros((200, 200, 3), np.uint8))
    assert (probabilities[50, 50] > 0.5) == is_filled
    assert not probabilities[110:].any()


def test_scaling_reads_stored_keys():
    settings = {"size": None, "max_side": 1024, "tile": 256, "overview": 384, "copies": True}
    expected = Scaling(max_size=1024, tile_size=256, overview_size=384)
    assert Scaling.from_settings(settings) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_side": 8}, "input.max_side must be 32 to 16384.*got 8"),
        ({"tiles": 64}, "input.tiles"),
    ],
)
def test_scaling_rejects_invalid_setting(settings, message):
    with pytest.raises(ForgelocError, match=message):
        Scaling.from_settings(settings)
