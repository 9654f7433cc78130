import pytest
import torch

from forgeloc.errors import ForgelocError
from forgeloc.inference.detector import Detector
from forgeloc.models.smp import SMPNetwork
from forgeloc.training.job import train
from helpers import compose_config, make_image

pytest.importorskip("segmentation_models_pytorch")


@pytest.mark.parametrize("architecture", ["Unet", "DeepLabV3Plus", "Segformer", "FPN"])
def test_smp_network_returns_logits_at_input_size(architecture):
    network = SMPNetwork(architecture, "test_resnet").eval()
    assert network(torch.rand(1, 3, 45, 70)).shape == (1, 1, 45, 70)


def test_smp_network_equals_library_model_on_standardized_input():
    network = SMPNetwork("Unet", "test_resnet", arguments={"decoder_channels": [8] * 5}).eval()
    images = torch.rand(1, 3, 64, 64)
    # test_resnet was pretrained with a mean and standard deviation of 0.5.
    torch.testing.assert_close(network(images), network.model(images * 2 - 1))


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"architecture": "Unit"}, "model.architecture must be one of Unet, "),
        ({"backbone": "hf-hub:a/resnet18"}, "model.backbone must be the name of a timm model"),
        ({"backbone": "test_vit"}, "cannot build model.architecture=Unet with model.backbone="),
        ({"arguments": {"pretrained": True}}, "model.arguments.pretrained is not supported"),
    ],
)
def test_smp_network_rejects_invalid_argument(arguments, expected_message):
    with pytest.raises(ForgelocError, match=expected_message):
        SMPNetwork(**{"architecture": "Unet", "backbone": "test_resnet"} | arguments)


@pytest.mark.slow
def test_smp_smoke_run_writes_loadable_checkpoint(small_data_overrides, tmp_path):
    (metrics,) = train(compose_config("train", "model=smp", *small_data_overrides), tmp_path)
    assert metrics["n_forged"] > 0
    assert Detector.load(tmp_path).predict(make_image(0)).map.shape == (64, 96)
