"""The tissue rules on real H&E, and the reader on very large slides."""

import json
import subprocess
import sys

import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from conftest import RELEASE
from PIL import Image, ImageChops, ImageFilter

GLASS = (243, 243, 243)
INKS = {"green": (40, 160, 90), "blue": (40, 70, 200), "black": (50, 50, 55), "red": (225, 45, 60)}


@pytest.fixture
def tile_counts(example, tmp_path):
    """The counts of kept and dropped tiles for a picture saved as a JPEG slide."""

    def count(image, *settings):
        path = tmp_path / "a.svs"
        options = {"compression": "jpeg", "compressionargs": {"level": 75}, "description": "Aperio|MPP = 0.5"}
        tifffile.imwrite(path, np.asarray(image), tile=(240, 240), metadata=None, **options)
        report = json.loads(example("read_tiles", path, *settings))
        return {"kept": report["tiles"]} | report["dropped"]

    return count


@pytest.fixture(scope="module")
def tumour(data):
    """Sixteen tiles of solid carcinoma."""
    slide = openslide.OpenSlide(data / "slides/tcga-jpeg2000-no-scale.svs")
    return slide.read_region((1280, 1536), 0, (1024, 1024)).convert("RGB")


def test_no_lung_image_is_dropped(data, example):
    files = sorted((data / "lc25000/images").iterdir())
    assert len(files) > 2000
    lost = [file.name for file in files if json.loads(example("read_tiles", file, "threads=1"))["tiles"] != 1]
    assert not lost


def test_no_tile_is_dropped_from_a_slide_of_lung_images(data, tile_counts):
    files = sorted((data / "lc25000/images").iterdir())[::5]
    slide = Image.new("RGB", (224 * 16, 224 * 28))
    for index, file in enumerate(files):
        slide.paste(Image.open(file), (index % 16 * 224, index // 16 * 224))
    assert tile_counts(slide) == {"kept": 14 * 24}
    assert tile_counts(slide, "mode=smear") == {"kept": 14 * 24}
    # Stained twice as densely, they must not be taken for ink.
    assert tile_counts(slide.point(lambda value: value**2 / 255)) == {"kept": 14 * 24}


def test_pale_dark_and_slightly_soft_tissue_is_kept(tumour, tile_counts):
    assert tile_counts(tumour, "mode=smear") == {"kept": 16}
    assert tile_counts(Image.blend(Image.new("RGB", tumour.size, GLASS), tumour, 0.15)) == {"kept": 16}
    assert tile_counts(tumour.point(lambda value: 255 * (value / 255) ** 3)) == {"kept": 16}
    assert tile_counts(tumour.filter(ImageFilter.GaussianBlur(2))) == {"kept": 16}


@pytest.mark.parametrize("sigma", [5, 10])
def test_blur_is_dropped(tumour, tile_counts, sigma):
    assert tile_counts(tumour.filter(ImageFilter.GaussianBlur(sigma))) == {"kept": 0, "blur": 16}


@pytest.mark.parametrize("ink", INKS)
def test_pen_is_dropped(tumour, tile_counts, ink):
    slide = Image.new("RGB", (1024, 1536), GLASS)
    stroke = Image.new("RGB", (1024, 1536), "white")
    slide.paste(tumour)
    # Red ink over tissue looks like blood, and is kept.
    stroke.paste(INKS[ink], (256, 1024 if ink == "red" else 0, 512, 1536))
    covered = 0 if ink == "red" else 4
    assert tile_counts(ImageChops.multiply(slide, stroke)) == {"kept": 16 - covered, "pen": 2 + covered, "glass": 6}


def test_a_real_smears_thick_clusters_are_kept_and_its_film_is_not_blood(data, example, tmp_path):
    smear = data / "slides/giemsa-smear.svs"
    report = json.loads(example("read_tiles", smear, "mode=smear", "size=224", f"save={tmp_path}"))
    clusters = [(x, y) for x in range(448, 1568, 224) for y in range(2016, 3136, 224)]
    assert all((tmp_path / f"{x}_{y}.rgb").exists() for x, y in clusters)
    assert "blood" not in report["dropped"]


@pytest.mark.parametrize(
    ("slide", "mode"),
    [("lung-scc-biopsy.svs", "section"), ("cmu-1-small-region.svs", "section"), ("giemsa-smear.svs", "smear")],
)
def test_a_real_slides_scatter_of_lost_tiles_is_below_the_limit(data, example, slide, mode):
    coverage = json.loads(example("read_tiles", data / "slides" / slide, f"mode={mode}"))["coverage"]
    assert coverage["largest_unread_mm2"] < 0.1 and sum(coverage["unread_mm2"].values()) < coverage["read_mm2"] / 10


@pytest.mark.parametrize("ink", ["green", "blue", "black"])
def test_real_tissue_is_seen_under_ink_and_bare_glass_is_not(tumour, example, tmp_path, ink):
    def unread(slide):
        stroke = Image.new("RGB", slide.size, "white")
        stroke.paste(INKS[ink], (1280, 0, 2304, 1024))
        path = tmp_path / "a.svs"
        options = {"compression": "jpeg", "description": "Aperio|MPP = 0.5"}
        tifffile.imwrite(path, np.asarray(ImageChops.multiply(slide, stroke)), tile=(256, 256), **options)
        return json.loads(example("read_tiles", path))["coverage"]["largest_unread_mm2"]

    slide = Image.new("RGB", (2560, 1280), GLASS)
    slide.paste(tumour)
    assert unread(slide) == 0
    slide.paste(tumour, (1280, 0))
    assert unread(slide) > 0.2


# A child's peak memory starts from its parent's, so a small process stands between the suite and the reader.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


@pytest.mark.parametrize(("side", "reductions"), [(100_096, [1]), (262_144, [1, 16])])
def test_memory_stays_under_150_mb_on_very_large_slides(tmp_path, tumour, side, reductions):
    path = tmp_path / "large.svs"
    stored = imagecodecs.jpeg8_encode(np.asarray(tumour)[:256, :256].copy(), level=30)
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for reduction in reductions:
            count = side // reduction // 256
            # A diagonal of tissue; the rest was not scanned.
            tiles = (stored if row == column else b"" for row in range(count) for column in range(count))
            layout = {"shape": (side // reduction,) * 2 + (3,), "dtype": "u1", "tile": (256, 256), "metadata": None}
            file.write(tiles, compression="jpeg", description="Aperio|MPP = 0.5", **layout)
    command = [sys.executable, "-c", MEASURE, RELEASE / "examples" / "read_tiles", path, "threads=4"]
    report, peak = subprocess.run(command, capture_output=True, check=True).stdout.splitlines()
    assert json.loads(report)["tiles"] == side // 256
    assert int(peak) < 150e6
