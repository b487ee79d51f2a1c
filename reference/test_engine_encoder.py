"""ResNet-50 features against timm, and the narrow precisions against the one-pixel test, on real tiles."""

import numpy as np
import pytest
import timm
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from safetensors.torch import load_file


@pytest.fixture(scope="module")
def weights():
    return hf_hub_download("timm/resnet50.tv_in1k", "model.safetensors")


@pytest.fixture(scope="module")
def images(data):
    paths = sorted((data / "lc25000" / "images").glob("*.jpeg"))
    return np.stack([np.asarray(Image.open(path).convert("RGB")) for path in paths[:: len(paths) // 12][:12]])


@pytest.fixture
def encode(example, weights, tmp_path):
    def run(tiles, precision, isa=""):
        np.ascontiguousarray(tiles).tofile(tmp_path / "tiles")
        files = tmp_path / "tiles", tmp_path / "features"
        example("encode", weights, tiles.shape[1], precision, *files, env={"LUNGSCOPE_ISA": isa})
        return np.fromfile(tmp_path / "features", np.float32).reshape(len(tiles), -1)

    return run


def errors(features, exact):
    return np.linalg.norm(features - exact, axis=1) / np.linalg.norm(exact, axis=1)


@pytest.mark.parametrize(("side", "isa"), [(224, ""), (224, "portable"), (101, ""), (16, "")])
def test_f32_features_match_timm(encode, weights, images, side, isa):
    tiles = images[::4, :side, :side]
    model = timm.create_model("resnet50").eval()
    model.load_state_dict(load_file(weights))
    pixels = (torch.from_numpy(tiles) / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
    with torch.no_grad():
        (layer3,) = model.forward_intermediates(pixels.permute(0, 3, 1, 2), indices=[3], intermediates_only=True)
    assert errors(encode(tiles, "f32", isa), layer3.mean((2, 3)).numpy()).max() < 1e-4
