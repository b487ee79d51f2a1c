"""ResNet-50's features against timm, and the narrow precisions against the one-pixel test, on real tiles."""

from itertools import islice
from pathlib import Path

import numpy as np
import openslide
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
    def run(tiles, precision, isa="", network=("resnet50-layer3", weights)):
        np.ascontiguousarray(tiles).tofile(tmp_path / "tiles")
        files = tmp_path / "tiles", tmp_path / "features"
        example("encode", *network, tiles.shape[1], precision, *files, env={"LUNGSCOPE_ISA": isa})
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


def restain(tiles, change):
    return (change(tiles / 255) * 255).round().astype(np.uint8)


LOOKS = {
    "as scanned": lambda rgb: rgb,
    "very dark": lambda rgb: rgb**3,
    "very pale": lambda rgb: rgb**0.25,
    # Blue cells on a pale ground, as in a Romanowsky stain.
    "smear-like": lambda rgb: 1 - (1 - rgb[..., 1:2]) ** 2 * np.array([1.0, 0.85, 0.45]),
    "recoloured": lambda rgb: rgb[..., [2, 0, 1]],
}


@pytest.fixture(scope="module")
def looks(images):
    return np.concatenate([restain(images, change) for change in LOOKS.values()])


def moved(tiles):
    return np.pad(tiles, ((0, 0), (0, 0), (0, 1), (0, 0)), "reflect")[:, :, 1:]


def by_look(features, exact):
    return errors(features, exact).reshape(len(LOOKS), -1).mean(1)


@pytest.mark.parametrize("architecture", ["resnet18", "inception_v3"])
def test_auto_suits_other_architectures(encode, looks, architecture):
    tiles = looks[::3]
    network = (architecture, hf_hub_download(f"timm/{architecture}.tv_in1k", "model.safetensors"))
    exact = encode(tiles, "f32", network=network)
    error = by_look(encode(tiles, "auto", network=network), exact)
    assert (error < by_look(encode(moved(tiles), "f32", network=network), exact)).all()


def test_narrow_precisions_err_less_than_a_one_pixel_shift(encode, looks):
    """Run with `-s` to see the errors."""
    exact = encode(looks, "f32")
    shift = by_look(encode(moved(looks), "f32"), exact)
    print(f"\n{list(LOOKS)}\nshift {shift}")
    flags = Path("/proc/cpuinfo").read_text().split()
    paths = (
        [("auto", ""), ("int8", "")]
        + [("int8", "avx2")] * ("avx2" in flags)
        + [("bf16", "")] * ("avx512_bf16" in flags)
    )
    for precision, isa in paths:
        error = by_look(encode(looks, precision, isa), exact)
        print(precision, isa, error)
        assert (error < shift).all(), (precision, isa)


def grid(path):
    """A slide's tiles of 224 pixels, each with one more column so that it can be shifted."""
    with openslide.OpenSlide(path) as slide:
        width, height = slide.dimensions
        for y in range(0, height - 224, 224):
            for x in range(0, width - 225, 224):
                yield np.asarray(slide.read_region((x, y), 0, (225, 224)).convert("RGB"))


def twelve(tiles):
    assert len(tiles) >= 12
    return np.stack(tiles[:: len(tiles) // 12][:12])


def stained_share(tile):
    return (tile[..., 1] < 180).mean()


@pytest.fixture(scope="module")
def mostly_glass(data):
    """Twelve tiles of each kind. One real smear has only one kind of glass, so its cells are also put on others."""
    slides = data / "slides"
    smear = list(grid(slides / "giemsa-smear.svs"))
    kinds = {"smear": twelve([tile for tile in smear if 0.005 < stained_share(tile) < 0.05])}
    cells = twelve([tile for tile in smear if 0.5 < stained_share(tile) < 0.9])
    y, x = np.mgrid[:224, :225]
    # A disc of one cell's size, which covers the least share of a tile that is kept in a smear: 0.5%.
    discs = np.stack([np.clip((10 - np.hypot(y - 50 - 11 * i, x - 170 + 9 * i)) / 2, 0, 1) for i in range(12)])
    for name in "giemsa-smear", "lung-scc-biopsy", "cmu-1-small-region":
        bare = (tile for tile in grid(slides / f"{name}.svs") if tile.min() > 205)
        glass = twelve(list(islice(bare, 60)))
        kinds[f"one cell on {name}"] = (glass + discs[..., None] * (cells - glass.astype(float))).round()
    return {kind: tiles.astype(np.uint8) for kind, tiles in kinds.items()}


def test_on_mostly_glass_int8_fails_the_one_pixel_test_and_the_precision_for_smears_passes(encode, mostly_glass):
    """Run with `-s` to see the errors."""
    wide = np.concatenate(list(mostly_glass.values()))
    tiles = wide[:, :, :-1]
    exact = encode(tiles, "f32")

    def mean_errors(name, features):
        means = errors(features, exact).reshape(len(mostly_glass), -1).mean(1)
        print(name, means)
        return means

    print(f"\n{list(mostly_glass)}")
    shift = mean_errors("shift", encode(wide[:, :, 1:], "f32"))
    assert (mean_errors("for smears", encode(tiles, "sparse")) < shift).all()
    int8 = mean_errors("int8", encode(tiles, "int8"))
    assert (int8 > shift).any(), "int8 passes, so `Precision::for_sparse_tiles` need not avoid it"
