"""`embed` and `tile` from the file to h5py, against OpenSlide and timm."""

import h5py
import numpy as np
import openslide
import torch
from huggingface_hub import hf_hub_download
from measure import lungscope as measured
from peers import Tiles, resnet
from PIL import Image
from slides import compose


def test_features_are_those_of_openslide_and_timm(lungscope, data, tmp_path):
    slide = data / "slides" / "cmu-1-small-region.svs"
    weights = hf_hub_download("timm/resnet50.tv_in1k", "model.safetensors")
    # Tiles are cut at the encoder's input size, so that neither side resamples them.
    lungscope("embed", slide, "-o", tmp_path, "--precision", "f32", "--encoder", weights, "--set", "tiles.size=224")
    path = tmp_path / "cmu-1-small-region.h5"
    with h5py.File(path) as file:
        features = file["features"][:]
        coords = file["coords"][:]
        assert file["coords"].attrs["patch_size_level0"] == 224
    assert (features.dtype, coords.dtype, features.shape[1]) == (np.float32, np.int64, 1024)
    tiles = Tiles(str(slide), str(path), 224)
    inside = np.flatnonzero((coords + 224 <= tiles.slide.dimensions).all(1))[::4]
    with torch.no_grad():
        expected = resnet()(torch.from_numpy(np.stack([tiles[index] for index in inside]))).numpy()
    assert len(inside) > 10
    assert (np.linalg.norm(features[inside] - expected, axis=1) / np.linalg.norm(expected, axis=1)).max() < 1e-4


def test_tile_images_are_openslides_pixels_at_their_coordinates(lungscope, data, tmp_path):
    slide = data / "slides" / "cmu-1-small-region.svs"
    lungscope("tile", slide, "-o", tmp_path, "--images")
    with h5py.File(tmp_path / "cmu-1-small-region.h5") as file:
        coords = file["coords"][:]
    reference = openslide.OpenSlide(slide)
    assert len(coords) == len(list((tmp_path / "cmu-1-small-region").glob("*.png"))) > 30
    for x, y in coords[(coords + 256 <= reference.dimensions).all(1)]:
        ours = Image.open(tmp_path / "cmu-1-small-region" / f"{x}_{y}.png")
        assert np.array_equal(ours, reference.read_region((x, y), 0, (256, 256)).convert("RGB"))


def test_memory_stays_small_on_a_huge_slide_full_of_tissue(data, tmp_path):
    """Small tiles keep this quick. The features, 600 MB of them, are as large as at the usual size."""
    slide = compose(tmp_path / "huge.svs", sorted((data / "lc25000").rglob("*.jpeg")), (100_000, 100_000), 0.5)
    run = measured("embed", slide, "-o", tmp_path, "--cache", tmp_path, "--set", "encoder.input=32")
    with h5py.File(tmp_path / "huge.h5") as file:
        assert file["features"].shape[0] > 145_000
        assert file["features"][-1].any()
    assert run.megabytes < 400
    for path in [slide, *tmp_path.rglob("*.h5")]:
        path.unlink()
