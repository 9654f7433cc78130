import argparse
import os
import socket
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from forgeloc.errors import ForgelocError
from forgeloc.inference.detector import Detector
from forgeloc.inference.torch_backend import make_forward_function
from forgeloc.models.imdlbenco import IMDLBenCoNetwork
from forgeloc.models.imdlbenco_zoo import ZOO
from forgeloc.models.network import build_network, disable_pretrained
from forgeloc.training.job import train
from helpers import compose_config, make_image, make_mask, write_folder_dataset

pytestmark = pytest.mark.skipif(not find_spec("IMDLBenCo"), reason="requires IMDLBenCo")
SMALL_NETWORKS = ("IML_ViT", "MantraNet", "PSCC_Net")
VIT_ARGUMENTS = ZOO["IML_ViT"].smoke_arguments
large_network = pytest.mark.skipif(
    not os.environ.get("FORGELOC_TEST_LARGE"), reason="set FORGELOC_TEST_LARGE=1 to run"
)


@pytest.fixture(autouse=True)
def forbid_host_lookup(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", lambda host, *_: pytest.fail(f"looked up {host}"))


@pytest.fixture(scope="module")
def data_overrides(tmp_path_factory):
    root = write_folder_dataset(tmp_path_factory.mktemp("data"), range(6), range(6, 9))
    return ["data=folder", f"data.root={root}", "data.shares=[34,33,33]", "workers=0"]


def run_training(run_directory, network, *overrides):
    overrides = "model=imdlbenco", f"model.network={network}", "trainer.accelerator=cpu", *overrides
    return train(compose_config("train", "budget=smoke", *overrides), run_directory)


def make_their_batch(image, mask, size, mode):
    """Preprocess with IMDLBenCo's own transforms, as its dataset class does."""
    from IMDLBenCo.transforms import EdgeMaskGenerator, get_albu_transforms

    mask = mask.astype(np.float32)
    masks = [mask, EdgeMaskGenerator(7)(mask)[0, 0]]
    inputs = get_albu_transforms(mode, (size, size))(image=image, masks=masks)
    return {
        "image": inputs["image"][None],
        "mask": inputs["masks"][0][None, None],
        "edge_mask": inputs["masks"][1][None, None],
        "label": torch.tensor([int(mask.any())]),
    }


def save_their_checkpoint(path, model):
    torch.save({"model": model.state_dict(), "args": argparse.Namespace(lr=1e-4)}, path)
    return path


def build_their_vit():
    from IMDLBenCo.model_zoo import IML_ViT

    torch.manual_seed(1)
    model = IML_ViT(input_size=96, **VIT_ARGUMENTS)
    with torch.no_grad():
        model.predict_head.linear_predict.weight *= 5
    return model.eval()


@pytest.mark.slow
@pytest.mark.parametrize(
    "network",
    [name if name in SMALL_NETWORKS else pytest.param(name, marks=large_network) for name in ZOO],
)
def test_imdlbenco_smoke_run_trains_and_tests(network, data_overrides, tmp_path):
    (metrics,) = run_training(tmp_path, network, *data_overrides)
    assert metrics["n_forged"] > 0
    assert 0 <= metrics["auc"] <= 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*not valid for transform")
def test_published_checkpoint_map_equals_their_forward_pass(data_overrides, tmp_path):
    model = build_their_vit()
    checkpoint_path = save_their_checkpoint(tmp_path / "checkpoint-0.pth", model)
    run_training(
        tmp_path / "run",
        "IML_ViT",
        *data_overrides,
        "recipe=imdlbenco/published",
        f"model.pretrained.checkpoint={checkpoint_path}",
        "model.size=96",
        *(f"+model.arguments.{name}={value}" for name, value in VIT_ARGUMENTS.items()),
    )
    checkpoint_path.unlink()
    image = make_image(50)
    with torch.no_grad():
        probabilities = model(**make_their_batch(image, make_mask(), 96, "pad"))["pred_mask"]
    expected_map = probabilities[0, 0, :64].numpy() * 255
    assert expected_map.std() > 5
    actual_map = Detector.load(tmp_path / "run").predict(image).map
    np.testing.assert_allclose(actual_map, expected_map, atol=0.51)


@pytest.mark.parametrize("network", ["IML_ViT", "PSCC_Net"])
def test_loss_equals_their_loss(network):
    adapter = IMDLBenCoNetwork(network, 64, arguments=ZOO[network].smoke_arguments).eval()
    image, mask = make_image(0, 64, 64), make_mask(64, 64)
    batch = make_their_batch(image, mask, 64, "resize")
    images = torch.tensor(image).permute(2, 0, 1)[None] / 255
    (loss,) = adapter.compute_loss_terms(images, batch["mask"]).values()
    torch.testing.assert_close(loss, adapter.model(**batch)["backward_loss"])


@pytest.mark.slow
def test_mvssnet_downloads_nothing_and_infers_with_batch_statistics():
    config = compose_config("train", "model=imdlbenco", "model.network=MVSSNet", "budget=smoke")
    adapter = build_network(config.model.network).eval()
    image = make_image(0, 32, 32)
    make_forward_function(adapter)(image[None])
    assert not any(parameter.is_inference() for parameter in adapter.parameters())
    assert not any(name.endswith("running_mean") for name in adapter.state_dict())


def test_backbone_file_is_loaded_unless_pretrained_is_disabled(tmp_path):
    encoder = build_their_vit().encoder_net
    config = {
        "_target_": "forgeloc.models.imdlbenco.IMDLBenCoNetwork",
        "network": "IML_ViT",
        "size": 96,
        "arguments": VIT_ARGUMENTS,
        "pretrained": {"backbone": str(save_their_checkpoint(tmp_path / "mae.pth", encoder))},
    }
    assert build_network(config).model.encoder_net.pos_embed.equal(encoder.pos_embed)
    (tmp_path / "mae.pth").unlink()
    network = build_network(disable_pretrained(config))
    assert not network.model.encoder_net.pos_embed.equal(encoder.pos_embed)


@pytest.mark.parametrize(
    ("network", "options", "expected_message"),
    [
        ("mvss", {}, "model.network must be one of IML_ViT, "),
        ("SPAN", {}, "model.network=SPAN is not supported"),
        ("MVSSNet", {"pretrained": True}, "model.pretrained must be false or a mapping"),
        ("MVSSNet", {"pretrained": {"download": "no"}}, "download must be true or false"),
        ("MantraNet", {"pretrained": {"download": True}}, "does not use model.pretrained.download"),
        ("PSCC_Net", {"pretrained": {"backbone": "missing.pth"}}, "backbone is not a file"),
        ("Trufor", {"pretrained": {"backbone": __file__}}, "requires model.pretrained.noiseprint"),
        ("MantraNet", {"pretrained": {"checkpoint": __file__}}, "test_imdlbenco.py: not a "),
        ("Mesorch", {"arguments": {"conv_pretrain": True}}, "conv_pretrain is not allowed"),
        ("Trufor", {"arguments": {"config_path": "a.py"}}, "config_path is not supported"),
        ("MantraNet", {"arguments": {"width": 1}}, "cannot build MantraNet .*width"),
    ],
)
def test_adapter_rejects_invalid_argument(network, options, expected_message):
    with pytest.raises(ForgelocError, match=expected_message):
        IMDLBenCoNetwork(network, 64, **options)


def test_adapter_rejects_checkpoint_of_another_network(tmp_path):
    path = save_their_checkpoint(tmp_path / "vit.pth", build_their_vit())
    with pytest.raises(ForgelocError, match=r"vit\.pth: its weights do not fit MantraNet"):
        IMDLBenCoNetwork("MantraNet", 64, pretrained={"checkpoint": str(path)})


def test_adapter_gives_install_command_without_imdlbenco(monkeypatch):
    monkeypatch.setitem(sys.modules, "IMDLBenCo", None)
    with pytest.raises(ForgelocError, match="pip install --no-deps imdlbenco"):
        IMDLBenCoNetwork("MantraNet", 64)
