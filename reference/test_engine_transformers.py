"""Vision transformers against transformers and timm, each with its own preprocessing, on real tiles."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
import timm
import torch
import transformers
from huggingface_hub import snapshot_download
from PIL import Image
from safetensors.torch import save_file
from test_engine_encoder import LOOKS, by_look, errors, moved, restain
from timm.layers import SwiGLUPacked

SIDE = 256
DINOV2 = "facebook/dinov2-small"


def published(name):
    return Path(snapshot_download(name, allow_patterns=["*.json", "model.safetensors"]))


@pytest.fixture(scope="module")
def tiles(data):
    paths = sorted((data / "lc25000" / "images").glob("*.jpeg"))
    return np.stack([np.asarray(Image.open(path).resize((SIDE, SIDE))) for path in paths[:: len(paths) // 2][:2]])


@pytest.fixture
def encode(example, tmp_path):
    """The network alone, at any precision."""

    def run(folder, tiles, precision, isa=""):
        np.ascontiguousarray(tiles).tofile(tmp_path / "tiles")
        files = tmp_path / "tiles", tmp_path / "features"
        example("transformer", folder, precision, tiles.shape[1], *files, env={"LUNGSCOPE_ISA": isa})
        return np.fromfile(tmp_path / "features", np.float32).reshape(len(tiles), -1)

    return run


@pytest.fixture
def embed(lungscope, tiles, tmp_path):
    """The first tile through the command, in f32."""

    def run(encoder, *options):
        Image.fromarray(tiles[0]).save(tmp_path / "tile.png")
        lungscope("embed", tmp_path / "tile.png", "-o", tmp_path, "--encoder", encoder, "--precision=f32", *options)
        with h5py.File(tmp_path / "tile.h5") as file:
            return file["features"][:]

    return run


@torch.no_grad()
def tokens_of_transformers(folder, tiles, **options):
    settings = json.loads((folder / "preprocessor_config.json").read_text())
    kind = transformers.BitImageProcessorPil if "crop_size" in settings else transformers.ViTImageProcessorPil
    pixels = kind.from_pretrained(folder)([Image.fromarray(tile) for tile in tiles], return_tensors="pt")
    return transformers.AutoModel.from_pretrained(folder)(**pixels, **options).last_hidden_state.numpy()


@pytest.mark.parametrize("name", [DINOV2, "google/vit-base-patch16-224"])
def test_published_models_match_transformers(embed, tiles, name):
    exact = tokens_of_transformers(published(name), tiles[:1])[:, 0]
    assert errors(embed(name), exact).max() < 1e-4


@torch.no_grad()
def test_a_published_model_with_registers_matches_timm_at_another_side(embed, tiles):
    name = "vit_small_patch14_reg4_dinov2.lvd142m"
    ours = embed(f"timm/{name}", "--set=encoder.side=224")
    model = timm.create_model(name, True, img_size=224).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model) | {"input_size": 224})
    assert errors(ours, model(transform(Image.fromarray(tiles[0]))[None]).numpy()).max() < 1e-4


@torch.no_grad()
def scatter(model):
    """Weights that leave no gain at one and no bias at zero, and make attention uneven."""
    torch.manual_seed(0)
    for name, weight in model.named_parameters():
        is_matrix = weight.ndim in (2, 4)
        weight.normal_(weight.ndim == 1 and "bias" not in name, 1.5 * weight[0].numel() ** -0.5 if is_matrix else 0.3)
    return model.eval()


GATED = {"mlp_layer": SwiGLUPacked, "act_layer": torch.nn.SiLU}
# The designs of the presets, narrow and shallow: timm's name, its arguments, and the side that it is run at.
TIMM = {
    "uni": ("vit_large_patch16_224", {"embed_dim": 64, "init_values": 1e-5}, 224),
    "uni2": (
        "vit_giant_patch14_224",
        {"embed_dim": 96, "num_heads": 4, "mlp_ratio": 5.33334, "init_values": 1e-5, "reg_tokens": 8}
        | {"no_embed_class": True}
        | GATED,
        224,
    ),
    "virchow2": (
        "vit_huge_patch14_224",
        {"embed_dim": 160, "num_heads": 2, "mlp_ratio": 5.3375, "init_values": 1e-5, "reg_tokens": 4} | GATED,
        224,
    ),
    "h-optimus": ("vit_giant_patch14_reg4_dinov2", {"embed_dim": 48, "num_heads": 3, "img_size": 518}, 224),
    "enlarged": ("vit_tiny_patch16_224", {"embed_dim": 48, "img_size": 64, "qkv_bias": False}, 112),
}


def save_timm(folder, design, pickled=False):
    """Writes the model, and returns a function that gives its tokens."""
    name, arguments, side = TIMM[design]
    model = scatter(timm.create_model(name, depth=2, dynamic_img_size=True, **arguments))
    settings = {"input_size": [3, side, side], "interpolation": "bicubic", "crop_pct": 0.95}
    settings |= {"mean": [0.7, 0.6, 0.5], "std": [0.2, 0.3, 0.25]}
    stated = {key: value for key, value in arguments.items() if key not in GATED}
    folder.mkdir()
    (folder / "config.json").write_text(
        json.dumps({"architecture": name, "model_args": stated, "pretrained_cfg": settings})
    )
    if pickled:
        torch.save(model.state_dict(), folder / "pytorch_model.bin")
    else:
        save_file(model.state_dict(), folder / "model.safetensors")

    @torch.no_grad()
    def tokens(tiles, **changes):
        transform = timm.data.create_transform(**settings | changes)
        return model.forward_features(torch.stack([transform(Image.fromarray(tile)) for tile in tiles])).numpy()

    return tokens


@pytest.mark.parametrize("design", TIMM)
def test_variants_match_timm(encode, tiles, tmp_path, design):
    exact = save_timm(tmp_path / "model", design)(tiles)[:, 0]
    for isa in "", "portable":
        assert errors(encode(tmp_path / "model", tiles, "f32", isa), exact).max() < 1e-4


def test_a_preset_adds_the_patch_mean_to_a_pickled_model(embed, tiles, tmp_path):
    tokens = save_timm(tmp_path / "Virchow2", "virchow2", pickled=True)
    exact = tokens(tiles[:1])
    assert errors(embed(tmp_path / "Virchow2"), np.hstack([exact[:, 0], exact[:, 5:].mean(1)])).max() < 1e-4
    exact = tokens(tiles[:1], input_size=112, crop_pct=1)[:, 0]
    ours = embed(tmp_path / "Virchow2", "--set=encoder.pooling=class", "--set=encoder.side=112")
    assert errors(ours, exact).max() < 1e-4


@pytest.mark.parametrize(
    ("kind", "arguments", "options"),
    [
        ("dinov2", {"use_swiglu_ffn": True, "patch_size": 14, "image_size": 518}, {}),
        ("dinov2_with_registers", {"num_register_tokens": 4, "patch_size": 14, "image_size": 518}, {}),
        ("vit", {"intermediate_size": 100, "image_size": 96}, {"interpolate_pos_encoding": True}),
    ],
)
def test_variants_match_transformers(encode, tiles, tmp_path, kind, arguments, options):
    config = transformers.AutoConfig.for_model(
        kind, hidden_size=48, num_hidden_layers=2, num_attention_heads=2, **arguments
    )
    scatter(transformers.AutoModel.from_config(config)).save_pretrained(tmp_path)
    processor = transformers.BitImageProcessorPil(size={"shortest_edge": 235})
    (transformers.ViTImageProcessorPil() if kind == "vit" else processor).save_pretrained(tmp_path)
    exact = tokens_of_transformers(tmp_path, tiles, **options)[:, 0]
    assert errors(encode(tmp_path, tiles, "f32"), exact).max() < 1e-4


def test_narrow_precisions_err_less_than_a_one_pixel_shift(encode, tiles):
    """Run with `-s` to see the errors."""
    folder = published(DINOV2)
    looks = np.concatenate([restain(tiles, change) for change in LOOKS.values()])
    exact, shifted = np.split(encode(folder, np.concatenate([looks, moved(looks)]), "f32"), 2)
    shift = by_look(shifted, exact)
    print(f"\n{list(LOOKS)}\nshift {shift}")
    flags = Path("/proc/cpuinfo").read_text().split()
    paths = [("int8", "")] + [("int8", "avx2")] * ("avx2" in flags) + [("bf16", "")] * ("avx512_bf16" in flags)
    for precision, isa in paths:
        error = by_look(encode(folder, looks, precision, isa), exact)
        print(precision, isa, error)
        assert (error < shift).all(), (precision, isa)
