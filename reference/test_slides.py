"""The slide reader against OpenSlide, Pillow, tifffile and timm."""

import json
import tempfile
from pathlib import Path

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
import timm
import torch
from conftest import ROOT
from PIL import Image

CMU = "slides/cmu-1-small-region.svs"
TCGA = "slides/tcga-jpeg2000-no-scale.svs"


@pytest.fixture
def tiles(example):
    """Our kept tiles by their coordinates, and the reader's report."""

    def read(path, mode="all", **options):
        with tempfile.TemporaryDirectory() as folder:
            options = [f"{key}={value}" for key, value in options.items()]
            report = json.loads(example("read_tiles", path, f"mode={mode}", f"save={folder}", *options))
            found = {}
            for file in Path(folder).glob("*.rgb"):
                pixels = np.fromfile(file, np.uint8)
                side = round((len(pixels) / 3) ** 0.5)
                found[tuple(map(int, file.stem.split("_")))] = pixels.reshape(side, side, 3)
        assert len(found) == report["tiles"]
        return dict(sorted(found.items())), report

    return read


@pytest.fixture(scope="module")
def lung(data):
    """Real lung H&E, 1,568 px a side."""
    files = sorted((data / "lc25000/images").iterdir())[::45][:49]
    images = [np.asarray(Image.open(file).convert("RGB")) for file in files]
    return np.vstack([np.hstack(images[row * 7 : row * 7 + 7]) for row in range(7)])


def write_aperio(path, pixels, mpp=0.5, tile=256, coding="4:2:0", quality=70, **options):
    sampling = {"rgb": (1, 1), "4:4:4": (1, 1), "4:2:2": (2, 1), "4:2:0": (2, 2)}[coding]
    arguments = {"level": quality, "outcolorspace": "rgb" if coding == "rgb" else "ycbcr"}
    options |= {"compression": "jpeg", "compressionargs": arguments, "subsampling": sampling, "photometric": "rgb"}
    tifffile.imwrite(path, pixels, tile=(tile, tile), description=f"Aperio\n|MPP = {mpp}", metadata=None, **options)
    return path


def from_openslide(path, side, output=None, level=0):
    slide = openslide.OpenSlide(path)

    def read(x, y):
        region = slide.read_region((x, y), level, (side, side)).convert("RGB")
        return np.asarray(region.resize((output or side,) * 2, Image.BILINEAR))

    return read


def from_array(pixels):
    return lambda x, y: pixels[y : y + 256, x : x + 256]


def max_difference(ours, theirs):
    assert ours
    return max(np.abs(tile.astype(int) - theirs(*at)).max() for at, tile in ours.items())


# JPEG 2000 decoders round their floating-point wavelets differently.
@pytest.mark.parametrize(("name", "tolerance"), [(CMU, 0), ("slides/cmu-1-wrong-scale.tiff", 0), (TCGA, 1)])
def test_real_slides_match_openslide(data, tiles, name, tolerance):
    ours, _ = tiles(data / name, slide_mpp=0.499)
    assert max_difference(ours, from_openslide(data / name, 256)) <= tolerance


@pytest.mark.parametrize("name", ["cmu-1-jpeg2000.tiff", "ome/jpeg2000.ome.tiff", "ome/lzw.ome.tiff"])
def test_real_slides_that_openslide_cannot_open_match_tifffile(data, tiles, name):
    ours, _ = tiles(data / "slides" / name, slide_mpp=0.5)
    assert max_difference(ours, from_array(tifffile.imread(data / "slides" / name, key=0))) <= 1


@pytest.mark.parametrize("coding", ["rgb", "4:4:4", "4:2:2", "4:2:0"])
@pytest.mark.parametrize(("tile", "quality", "bigtiff"), [(240, 30, False), (256, 100, True), (512, 80, True)])
def test_jpeg_codings_match_openslide_exactly(tmp_path, lung, tiles, coding, tile, quality, bigtiff):
    path = write_aperio(tmp_path / "a.svs", lung, 0.5, tile, coding, quality, bigtiff=bigtiff)
    assert max_difference(tiles(path)[0], from_openslide(path, 256)) == 0


def test_ycbcr_jpeg_2000_matches_openslide(tmp_path, lung, tiles):
    ycbcr = np.asarray(Image.fromarray(lung[:512, :768]).convert("YCbCr"))
    squares = (from_array(ycbcr)(x, y) for y in (0, 256) for x in (0, 256, 512))
    stored = (imagecodecs.jpeg2k_encode(square.copy(), 45, codecformat="j2k", mct=False) for square in squares)
    path = tmp_path / "a.svs"
    layout = {"shape": ycbcr.shape, "dtype": "u1", "tile": (256, 256), "photometric": "rgb", "metadata": None}
    tifffile.imwrite(path, stored, compression=33003, description="Aperio\n|MPP = 0.5", **layout)
    ours, _ = tiles(path)
    assert max_difference(ours, from_openslide(path, 256)) <= 3
    assert max(np.abs(tile.astype(int) - from_array(lung)(*at)).mean() for at, tile in ours.items()) < 3


def test_subsampled_jpeg_2000_matches_openslide(tmp_path, tiles):
    stored = (ROOT / "crates/lungscope-slide/tests/fixtures/ramp_422.j2k").read_bytes()
    path = tmp_path / "a.svs"
    layout = {"shape": (256, 256, 3), "dtype": "u1", "tile": (64, 64), "photometric": "rgb", "metadata": None}
    tifffile.imwrite(path, iter([stored] * 16), compression=33003, description="Aperio\n|MPP = 0.5", **layout)
    assert max_difference(tiles(path)[0], from_openslide(path, 256)) <= 3


@pytest.mark.parametrize(
    ("channels", "options"),
    [
        (3, {"tile": (128, 256), "byteorder": ">"}),
        (3, {"tile": (240, 240), "compression": "lzw", "predictor": True, "bigtiff": True}),
        (4, {"tile": (256, 256), "compression": "deflate", "predictor": True}),
        (1, {"tile": (256, 256), "compression": "lzw"}),
        (3, {"compression": "lzw", "rowsperstrip": 7}),
        (4, {"compression": "packbits"}),
        (3, {"compression": "jpeg", "compressionargs": {"level": 90}, "rowsperstrip": 64}),
    ],
)
def test_generic_tiff_matches_pillow(tmp_path, lung, tiles, channels, options):
    pixels = np.dstack([lung, lung[::-1, :, 1]])[:512, :768, :channels].squeeze()
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, pixels, resolution=(20_000, 20_000), resolutionunit="centimeter", **options)
    image = Image.fromarray(tifffile.imread(path)).convert("RGBA")
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    ours, report = tiles(path)
    assert report["slide"]["stated_mpp"] == 0.5
    assert max_difference(ours, from_array(np.asarray(on_white))) <= (4 if options.get("compression") == "jpeg" else 1)


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.png", "P", {}),
        ("a.png", "LA", {}),
        ("a.jpg", "L", {}),
        ("a.jpg", "RGB", {"progressive": True}),
        ("a.jpg", "CMYK", {}),
    ],
)
def test_plain_images_match_pillow(tmp_path, lung, tiles, name, mode, options):
    Image.fromarray(lung[:530, :515]).convert(mode).save(tmp_path / name, dpi=(300, 300), **options)
    ours, report = tiles(tmp_path / name)
    assert report["slide"]["stated_mpp"] is None
    assert max_difference(ours, from_array(np.asarray(Image.open(tmp_path / name).convert("RGB")))) <= 2


def test_a_pyramid_in_subifds_is_used(tmp_path, lung, tiles):
    # The reduced level is another picture, to show which was read.
    reduced = lung[::-2, ::2]
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(lung, tile=(256, 256), subifds=1)
        file.write(reduced, tile=(256, 256), subfiletype=1)
    ours, _ = tiles(tmp_path / "a.tif", slide_mpp=0.25)
    assert max_difference(ours, lambda x, y: from_array(reduced)(x // 2, y // 2)) == 0


@pytest.mark.parametrize(
    ("slide_mpp", "output", "side"),
    [(0.499, 224, 256), (0.35, 256, 366), (0.8, 224, 160), (0.25, 256, 512), (0.25, 224, 512)],
)
def test_resampling_matches_pillow(data, tiles, slide_mpp, output, side):
    ours, report = tiles(data / CMU, slide_mpp=slide_mpp, output_size=output)
    assert report["side_level0"] == side
    assert max_difference(ours, from_openslide(data / CMU, side, output)) <= 2


def test_openslide_reads_the_slides_that_we_write(tmp_path, lung, example, tiles):
    Image.fromarray(lung).save(tmp_path / "a.png", compress_level=1)
    path = tmp_path / "a.svs"
    example("write_slide", tmp_path / "a.png", path, 4500, 2100, 0.5)
    slide = openslide.OpenSlide(path)
    assert slide.properties["openslide.vendor"] == "aperio"
    assert float(slide.properties["openslide.mpp-x"]) == 0.5
    assert slide.level_dimensions == ((4500, 2100), (1125, 525), (281, 131))
    for level, side in enumerate([1568, 392, 98]):
        # Subsampled colour is too coarse to compare at the small levels.
        expected = np.asarray(Image.fromarray(lung).convert("L").resize((side, side), Image.BOX), float)
        assert np.abs(slide.read_region((0, 0), level, (side, side)).convert("L") - expected).mean() < 5
    assert max_difference(tiles(path, mpp=2)[0], from_openslide(path, 256, level=1)) == 0


@pytest.fixture(scope="module")
def encode():
    network = timm.create_model("resnet50.tv_in1k", pretrained=True, features_only=True, out_indices=(3,)).eval()
    mean, deviation = (torch.tensor(network.pretrained_cfg[key]) for key in ("mean", "std"))

    def features(images):
        with torch.no_grad():
            batch = (torch.from_numpy(np.stack(images)) / 255 - mean) / deviation
            return network(batch.permute(0, 3, 1, 2))[0].mean((2, 3))

    return features


@pytest.mark.parametrize(
    ("source", "slide_mpp", "output"),
    [(TCGA, 0.25, 256), (TCGA, 0.25, 224), (TCGA, 0.2275, 256), (CMU, 0.125, 112), ("4:2:0", 0.125, 64)],
)
def test_decoding_at_reduced_size_passes_the_one_pixel_test(
    data, tmp_path, lung, tiles, encode, source, slide_mpp, output
):
    path = data / source if "/" in source else write_aperio(tmp_path / "a.svs", lung, coding=source)
    if source == TCGA:
        # Without its half-size level, the reader must halve by itself.
        with tifffile.TiffFile(path) as file:
            page = file.pages[0]
            stored = (
                tile for tile, _ in file.filehandle.read_segments(page.dataoffsets, page.databytecounts, sort=False)
            )
            layout = {"shape": page.shape, "dtype": "u1", "tile": page.tile, "photometric": "rgb", "metadata": None}
            tifffile.imwrite(path := tmp_path / "a.svs", stored, compression=33005, description="Aperio", **layout)
    ours, report = tiles(path, slide_mpp=slide_mpp, output_size=output)
    darkest = sorted(ours, key=lambda at: ours[at].mean())[:3]
    theirs = from_openslide(path, report["side_level0"], output)
    pixel = round(report["side_level0"] / output)
    expected = encode([theirs(x, y) for x, y in darkest])

    def change(images):
        return ((encode(images) - expected).norm(dim=1) / expected.norm(dim=1)).mean().item()

    short_cut = change([ours[at] for at in darkest])
    shift = change([theirs(x + pixel, y) for x, y in darkest])
    print(f"short cut {short_cut:.1%}, one pixel {shift:.1%}")
    assert short_cut < shift
