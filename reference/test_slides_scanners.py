"""OME-TIFF, DICOM and the formats that OpenSlide reads, against OpenSlide and tifffile."""

import os
import shutil
import subprocess
from pathlib import Path

import h5py
import imagecodecs
import numpy as np
import openslide
import openslide_bin
import pytest
import scanner_files as write
import tifffile
from conftest import RELEASE
from PIL import Image
from pydicom import uid
from test_slides import CMU, from_array, from_openslide, lung, max_difference, tiles  # noqa: F401

# ruff: noqa: F811


@pytest.fixture(autouse=True)
def library(monkeypatch):
    monkeypatch.setenv("LUNGSCOPE_OPENSLIDE", str(Path(openslide_bin.__file__).parent))


@pytest.fixture(scope="module")
def pixels(lung):
    return lung[:1024, :1024]


def refusal(path, *options):
    done = subprocess.run([RELEASE / "examples/read_tiles", path, *options], capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    return done.stderr


def jpeg2000(**options):
    return lambda tile: imagecodecs.jpeg2k_encode(tile, 40, codecformat="j2k", **options)


def test_the_real_dicom_slide_is_the_slide_that_it_was_made_from(data, tiles):
    folder = data / "slides/cmu-1-dicom"
    label = min(folder.iterdir())
    ours, report = tiles(folder, mpp=0.499, size=240)
    assert report["slide"] == tiles(label, mode="section")[1]["slide"]
    assert report["slide"]["stated_mpp"] == pytest.approx(0.499)
    # Its tags say YCbCr, and its frames rightly say RGB.
    assert max_difference(ours, from_openslide(data / CMU, 240)) == 0


@pytest.mark.parametrize(
    ("encode", "syntax", "colours", "table", "tolerance"),
    [
        (write.jpeg, uid.JPEGBaseline8Bit, "YBR_FULL_422", "basic", 0),
        (write.jpeg, uid.JPEGBaseline8Bit, "YBR_FULL_422", "extended", 0),
        (lambda tile: write.jpeg(tile, True), uid.JPEGBaseline8Bit, "RGB", "none", 0),
        (jpeg2000(mct=False), uid.JPEG2000, "RGB", "basic", 1),
        (jpeg2000(mct=True), uid.JPEG2000, "YBR_ICT", "none", 1),
        (lambda tile: tile.tobytes(), uid.ExplicitVRLittleEndian, "RGB", "none", 0),
    ],
)
def test_dicom_codings_match_openslide(tmp_path, lung, tiles, encode, syntax, colours, table, tolerance):
    folder = write.dicom(tmp_path / "a", write.pyramid(lung[:520, :600], encode, (1, 2)), syntax, colours, table)
    for level, mpp in enumerate([0.5, 1]):
        assert (
            max_difference(tiles(folder, mpp=mpp)[0], from_openslide(folder / "level-0.dcm", 256, level=level))
            <= tolerance
        )


def on_background(path, level=0, colour="white"):
    """Tiles counted from the corner of the bounds, as QuPath does."""
    slide = openslide.OpenSlide(path)
    left, top = (int(slide.properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")

    def read(x, y):
        region = slide.read_region((left + x, top + y), level, (256, 256))
        return np.asarray(Image.alpha_composite(Image.new("RGBA", region.size, colour), region).convert("RGB"))

    return read


def test_sparse_dicom_matches_openslide(tmp_path, pixels, tiles):
    levels = write.pyramid(pixels, factors=[1])
    levels[0].tiles[1] = levels[0].tiles[6] = None
    folder = write.dicom(tmp_path / "a", levels)
    assert max_difference(tiles(folder)[0], on_background(folder / "level-0.dcm")) == 0


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ("YXS", {"compression": "jpeg", "photometric": "rgb"}),
        ("SYX", {"compression": "jpeg", "photometric": "rgb", "planarconfig": "separate"}),
        ("SYX", {"compression": "deflate", "predictor": True, "photometric": "rgb", "planarconfig": "separate"}),
        ("CYX", {"compression": "jpeg2000", "compressionargs": {"level": 40}, "photometric": "minisblack"}),
        ("CZYX", {"photometric": "minisblack"}),
    ],
)
def test_ome_pyramids_match_tifffile(tmp_path, lung, tiles, axes, options):
    def laid_out(picture):
        planes = picture if axes == "YXS" else np.moveaxis(picture, 2, 0)
        return np.stack([planes, planes[:, ::-1]], 1) if "Z" in axes else planes

    def read_back(level):
        planes = tifffile.imread(path, series=1, level=level)
        return planes if axes == "YXS" else np.moveaxis(planes[:, 0] if "Z" in axes else planes, 0, 2)

    path = tmp_path / "a.ome.tif"
    options = options | {"tile": (128, 128)}
    scale = {"PhysicalSizeX": 500, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5, "PhysicalSizeYUnit": "µm"}
    with tifffile.TiffWriter(path, bigtiff=True, byteorder=">") as file:
        file.write(lung[-700:, -700:], photometric="rgb", metadata={"Name": "label"})
        file.write(laid_out(lung[:520, :600]), subifds=1, metadata={"axes": axes} | scale, **options)
        # The reduced level is another picture, to show which was read.
        file.write(laid_out(lung[-260:, -300:]), subfiletype=1, **options)
    for level, mpp in enumerate([0.5, 1]):
        ours, report = tiles(path, mpp=mpp)
        assert [report["slide"][key] for key in ("format", "stated_mpp", "stated_mpp_y")] == ["ome_tiff", 0.5, 0.5]
        assert max_difference(ours, from_array(read_back(level))) <= 1


@pytest.mark.parametrize("name", ["jpeg2000.ome.tiff", "lzw.ome.tiff"])
def test_real_ome_files_are_their_original(data, tiles, name):
    ours, report = tiles(data / "slides/ome" / name, slide_mpp=0.5)
    assert (report["slide"]["format"], report["slide"]["stated_mpp"]) == ("ome_tiff", None)
    assert (
        max_difference(ours, from_array(np.asarray(Image.open(data / "slides/ome/original.png").convert("RGB")))) <= 1
    )


def test_fluorescence_from_tifffile_is_refused(tmp_path, pixels):
    metadata = {"axes": "CYX", "Channel": {"Name": ["DAPI", "CK", "CD8"]}}
    planes = np.moveaxis(pixels, 2, 0)
    tifffile.imwrite(tmp_path / "a.ome.tif", planes, photometric="minisblack", tile=(256, 256), metadata=metadata)
    assert "fluorescence" in refusal(tmp_path / "a.ome.tif")


def test_an_aperio_description_is_read_beside_that_of_tifffile(tmp_path, pixels, tiles):
    tifffile.imwrite(tmp_path / "a.svs", pixels, tile=(256, 256), description="Aperio\n|MPP = 0.25")
    assert tiles(tmp_path / "a.svs")[1]["slide"]["stated_mpp"] == 0.25


VENDORS = {
    "a.ndpi": ("hamamatsu", write.ndpi),
    "a.vms": ("hamamatsu", write.vms),
    "a.mrxs": ("mirax", lambda path, pixels: write.mirax(path, write.pyramid(pixels))),
    "a.scn": ("leica", lambda path, pixels: write.leica(path, write.pyramid(pixels), (1000, 360))),
    "a.tiff": ("philips", lambda path, pixels: write.philips(path, write.pyramid(pixels))),
    "a.bif": ("ventana", lambda path, pixels: write.ventana(path, write.pyramid(pixels))),
}


@pytest.mark.parametrize("name", VENDORS)
def test_vendors_match_openslide_and_the_picture(tmp_path, pixels, tiles, name):
    vendor, writer = VENDORS[name]
    path = writer(tmp_path / name, pixels)
    ours, report = tiles(path)
    assert [report["slide"][key] for key in ("format", "width", "stated_mpp")] == [vendor, 1024, 0.5]
    assert report["slide"]["origin"] == ([1000, 360] if vendor == "leica" else [0, 0])
    assert len(ours) == 16 and max_difference(ours, on_background(path)) == 0
    assert max(np.abs(tile.astype(int) - from_array(pixels)(*at)).mean() for at, tile in ours.items()) < 8
    assert max_difference(tiles(path, mpp=1)[0], on_background(path, level=1)) == 0


def test_every_scan_of_a_leica_slide_is_read(tmp_path, pixels, tiles):
    [level] = write.pyramid(pixels, factors=[1])
    side = 500 * len(pixels)
    # OpenSlide opens several scans only beside a macro image, which spans the whole glass.
    views = [(side, side, 0, side), (side, side, 2 * side, side), (4 * side, 3 * side, 0, 0)]
    scans = "".join(
        f'<image><pixels><dimension sizeX="1024" sizeY="1024" r="0" ifd="{at}"/></pixels>'
        f'<view sizeX="{width}" sizeY="{height}" offsetX="{x}" offsetY="{y}"/><scanSettings>'
        "<objectiveSettings><objective>20</objective></objectiveSettings><illuminationSettings>"
        "<illuminationSource>brightfield</illuminationSource></illuminationSettings></scanSettings></image>"
        for at, (width, height, x, y) in enumerate(views)
    )
    description = (
        '<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
        f'<collection sizeX="{4 * side}" sizeY="{3 * side}">{scans}</collection></scn>'
    )
    with tifffile.TiffWriter(tmp_path / "a.scn", bigtiff=True) as file:
        for _ in views:
            write.add_level(file, level, description=description, resolution=(20_000, 20_000), resolutionunit=3)
    ours, report = tiles(tmp_path / "a.scn", mode="section")
    assert len(ours) == 32 and not report["coverage"]["unread_mm2"]


def test_every_scan_of_an_ome_tiff_is_read_as_it_is_alone(tmp_path, pixels, tiles):
    scans = [write.pyramid(pixels), write.pyramid(pixels[::-1, :768].copy())]
    with tifffile.TiffWriter(tmp_path / "both.ome.tif", ome=True) as file:
        for base, *reduced in scans:
            write.add_level(file, base, subifds=2, metadata={"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5})
            for level in reduced:
                write.add_level(file, level, subfiletype=1)
    ours, report = tiles(tmp_path / "both.ome.tif", mode="section")
    assert len(ours) == 16 + 12
    for scan, levels in zip(report["slide"]["scans"], scans, strict=True):
        alone, _ = tiles(write.ome(tmp_path / "one.ome.tif", levels))
        assert all(np.array_equal(ours[x + scan["x"], y], tile) for (x, y), tile in alone.items())


def test_mirax_is_cut_to_its_bounds_and_shows_its_background(tmp_path, pixels, tiles):
    levels = write.pyramid(pixels)
    for skipped in [0, 1, 2, 3, 4, 8, 12, 10]:
        levels[0].tiles[skipped] = None
    path = write.mirax(tmp_path / "a.mrxs", levels, background=0xF0F5FA)
    ours, report = tiles(path)
    assert [report["slide"][key] for key in ("origin", "width", "height")] == [[256, 256], 768, 768]
    assert (ours[256, 256] == (0xFA, 0xF5, 0xF0)).all()
    assert max_difference(ours, on_background(path, colour="#FAF5F0")) == 0


def test_a_bad_tile_does_not_disable_the_slide(tmp_path, pixels, tiles):
    levels = write.pyramid(pixels)
    good, _ = tiles(write.mirax(tmp_path / "good.mrxs", levels))
    levels[0].tiles[1] = levels[0].tiles[9] = bytes(500)
    ours, report = tiles(write.mirax(tmp_path / "bad.mrxs", levels), threads=4)
    assert (len(ours), report["dropped"]) == (14, {"unreadable": 2})
    assert max_difference(ours, lambda x, y: good[x, y]) == 0


def test_a_missing_library_or_data_folder_is_named(tmp_path, pixels, monkeypatch):
    path = write.mirax(tmp_path / "a.mrxs", write.pyramid(pixels))
    (tmp_path / "a").rename(tmp_path / "b")
    assert "any files beside it" in refusal(path)
    monkeypatch.setenv("LUNGSCOPE_OPENSLIDE", str(tmp_path))
    assert all(words in refusal(path) for words in ["MIRAX", "LUNGSCOPE_OPENSLIDE", "install openslide"])


def test_a_vendors_tiff_is_never_read_as_a_generic_one(tmp_path, pixels):
    tifffile.imwrite(tmp_path / "a.tif", pixels, tile=(256, 256), software="Philips DP v1.0")
    assert "scanner's header" in refusal(tmp_path / "a.tif", "slide_mpp=0.5")


def test_mirax_is_whole_only_with_all_its_data(tmp_path, pixels, tiles):
    levels = write.pyramid(pixels)
    path = write.mirax(tmp_path / "a.mrxs", levels)
    assert tiles(path)[1]["whole"]
    index = bytearray((tmp_path / "a/Index.dat").read_bytes())
    first_offset = 15 + 4 * len(levels) + 16 + 4
    index[first_offset : first_offset + 4] = (tmp_path / "a/Data0000.dat").stat().st_size.to_bytes(4, "little")
    (tmp_path / "a/Index.dat").write_bytes(index)
    assert not tiles(path)[1]["whole"]


def test_a_slide_of_many_files_is_one_case(tmp_path, pixels, lungscope):
    (slides := tmp_path / "slides").mkdir()
    series = write.dicom(slides / "series", write.pyramid(pixels))
    write.mirax(slides / "mirax.mrxs", write.pyramid(pixels))
    write.vms(slides / "vms.vms", pixels)
    for inputs, expected in [([slides], ["mirax", "series", "vms"]), (sorted(series.iterdir()), ["level-0"])]:
        lungscope("tile", *inputs, "-o", output := tmp_path / expected[0])
        assert sorted(file.stem for file in output.glob("*.h5")) == expected


def test_features_are_made_again_when_a_data_folder_changes(tmp_path, pixels, lungscope):
    def features(picture):
        shutil.rmtree(tmp_path / "a", ignore_errors=True)
        path = write.mirax(tmp_path / "a.mrxs", write.pyramid(picture, factors=[1]))
        os.utime(path, (0, 0))
        lungscope("embed", path, "-o", tmp_path / "features")
        with h5py.File(tmp_path / "features/a.h5") as file:
            return file["features"][:]

    assert not np.allclose(features(pixels[:256, :256]), features(pixels[-256:, -256:]))


def test_doctor_names_the_library(lungscope):
    assert openslide.__library_version__ in lungscope("doctor").stdout
