"""Files as converters and cameras write them, against the picture that they were made from."""

import imagecodecs
import numpy as np
import pytest
import scanner_files as write
import tifffile
from PIL import Image, ImageCms
from pydicom import uid
from scipy.ndimage import gaussian_filter
from test_slides import from_array, lung, max_difference, tiles  # noqa: F401
from test_slides_scanners import refusal

# ruff: noqa: F811

SCALE = {"resolution": (20_000, 20_000), "resolutionunit": "centimeter"}
LAYOUTS = [{"tile": (256, 256)}, {"rowsperstrip": 48}]


@pytest.fixture(scope="module")
def pixels(lung):
    return lung[:512, :768].copy()


def mean_error(ours, pixels):
    assert len(ours) == 6
    return max(np.abs(tile.astype(int) - from_array(pixels)(*at)).mean() for at, tile in ours.items())


def ycbcr(rgb):
    return np.asarray(Image.fromarray(rgb).convert("YCbCr"))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"compression": "zstd", "predictor": True}, 0),
        ({"compression": "packbits"}, 0),
        ({"compression": "webp", "compressionargs": {"lossless": True}}, 0),
        ({"compression": "webp", "compressionargs": {"lossless": False, "level": 90}}, 5),
        ({"compression": "jpeg2000"}, 0),
    ],
)
def test_codecs_give_the_picture(tmp_path, pixels, tiles, layout, options, tolerance):
    tifffile.imwrite(tmp_path / "a.tif", pixels, **SCALE, **layout, **options)
    assert mean_error(tiles(tmp_path / "a.tif")[0], pixels) <= tolerance


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("byteorder", "<>")
def test_twelve_bits_in_sixteen_give_the_picture(tmp_path, pixels, tiles, layout, byteorder):
    options = {"compression": "deflate", "predictor": True, "byteorder": byteorder}
    tifffile.imwrite(tmp_path / "a.tif", pixels.astype(np.uint16) << 4, **SCALE, **layout, **options)
    assert max_difference(tiles(tmp_path / "a.tif")[0], from_array(pixels)) <= 1


@pytest.mark.parametrize("transform", [ycbcr, np.asarray])
def test_each_real_picture_shows_its_colour_space(tmp_path, lung, tiles, transform):
    """The tag says RGB and the JFIF marker YCbCr, so the pixels decide."""
    for top in range(0, 1344, 224):
        picture = lung[top : top + 256, top : top + 256].copy()
        stored = imagecodecs.jpeg8_encode(
            transform(picture), 95, colorspace="ycbcr", outcolorspace="ycbcr", subsampling="444"
        )
        assert b"JFIF" in stored[:12]
        layout = {"shape": picture.shape, "dtype": "u1", "tile": (256, 256), "photometric": "rgb"}
        tifffile.imwrite(path := tmp_path / "a.tif", iter([stored]), compression="jpeg", **SCALE, **layout)
        with tifffile.TiffFile(path, mode="r+b") as file:
            file.pages[0].tags["PhotometricInterpretation"].overwrite(2)
        assert np.abs(tiles(path)[0][0, 0].astype(int) - picture).mean() < 4


def htj2k(**options):
    return lambda tile: imagecodecs.htj2k_encode(tile, **options)


def padded_jp2(tile):
    """As Bio-Formats writes a frame of odd length."""
    file = imagecodecs.jpeg2k_encode(tile, codecformat="jp2")
    return file + b"\0" * (len(file) % 2)


def jpeg2000(transform, mct):
    return lambda tile: imagecodecs.jpeg2k_encode(transform(tile), codecformat="j2k", mct=mct)


@pytest.mark.parametrize(
    ("encode", "syntax", "colours", "tolerance"),
    [
        (htj2k(reversible=True), uid.HTJ2KLossless, "YBR_RCT", 0),
        (htj2k(reversible=True, rgb=False), uid.HTJ2KLosslessRPCL, "RGB", 0),
        (htj2k(reversible=False), uid.HTJ2K, "YBR_ICT", 2),
        # The tag names a transform that these codestreams lack, or omits one that they have.
        (jpeg2000(ycbcr, False), uid.JPEG2000, "YBR_ICT", 2),
        (jpeg2000(np.asarray, False), uid.JPEG2000, "YBR_ICT", 0),
        (jpeg2000(np.asarray, True), uid.JPEG2000, "YBR_FULL", 0),
        (padded_jp2, uid.JPEG2000, "RGB", 0),
        (write.jpeg, uid.JPEGBaseline8Bit, "RGB", 8),
    ],
)
def test_dicom_codings_give_the_picture(tmp_path, pixels, tiles, encode, syntax, colours, tolerance):
    folder = write.dicom(tmp_path / "a", write.pyramid(pixels, encode, [1]), syntax, colours)
    assert mean_error(tiles(folder)[0], pixels) <= tolerance
    halved = np.asarray(Image.fromarray(pixels[:, :512]).reduce(2), int)
    assert np.abs(tiles(folder, mpp=1)[0][0, 0] - halved).mean() < 12


@pytest.mark.parametrize("transform", [ycbcr, np.asarray])
@pytest.mark.parametrize(("compression", "mct"), [(33003, False), (33004, True)])
def test_jpeg_2000_under_a_shared_number_gives_the_picture(tmp_path, pixels, tiles, transform, compression, mct):
    [level] = write.pyramid(pixels, jpeg2000(transform, mct), [1])
    layout = {"shape": pixels.shape, "dtype": "u1", "tile": (256, 256), "photometric": "rgb"}
    tifffile.imwrite(tmp_path / "a.tif", iter(level.tiles), compression=compression, **SCALE, **layout)
    assert mean_error(tiles(tmp_path / "a.tif")[0], pixels) <= 2


@pytest.mark.parametrize(("transform", "levels"), [(np.asarray, 2), (ycbcr, 1)])
def test_a_reduction_that_was_converted_to_ycbcr_twice_is_not_used(tmp_path, pixels, tiles, transform, levels):
    halved = np.asarray(Image.fromarray(pixels[:, :512]).reduce(2))
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for picture in (pixels[:, :512], transform(halved)):
            [level] = write.pyramid(picture, jpeg2000(ycbcr, True), [1])
            layout = {"shape": picture.shape, "dtype": "u1", "tile": (256, 256), "photometric": "rgb"}
            file.write(iter(level.tiles), compression=33004, **layout)
    ours, report = tiles(tmp_path / "a.tif", slide_mpp=0.25)
    assert len(report["slide"]["levels"]) == levels and np.abs(ours[0, 0].astype(int) - halved).mean() < 12


def test_a_broken_htj2k_tile_is_unreadable(tmp_path, pixels, tiles):
    [level] = write.pyramid(pixels, htj2k(reversible=True), [1])
    level.tiles[1] = level.tiles[1][:5000] + b"\xff\xd9"
    folder = write.dicom(tmp_path / "a", [level], uid.HTJ2KLossless, "YBR_RCT")
    assert tiles(folder)[1]["dropped"] == {"unreadable": 1}


def test_jpeg_ls_is_refused_by_name(tmp_path, pixels):
    levels = write.pyramid(pixels, imagecodecs.jpegls_encode, [1])
    assert "JPEG-LS compression cannot be read" in refusal(
        write.dicom(tmp_path / "a", levels, uid.JPEGLSLossless, "RGB")
    )


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("kind", ["ome", "imagej"])
def test_the_sharpest_plane_of_a_stack_is_read(tmp_path, pixels, tiles, kind, layout):
    stack = np.stack([gaussian_filter(pixels, (sigma, sigma, 0)) for sigma in (8, 0, 1)])
    tifffile.imwrite(tmp_path / "a.tif", stack, photometric="rgb", metadata={"axes": "ZYXS"}, **{kind: True}, **layout)
    ours, report = tiles(tmp_path / "a.tif", slide_mpp=0.5)
    assert mean_error(ours, pixels) == 0 and report["slide"]["unread_scans"] == 0


def test_an_icc_profile_changes_no_pixel(tmp_path, pixels, tiles):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    tifffile.imwrite(tmp_path / "a.tif", pixels, tile=(256, 256), iccprofile=swapped, **SCALE)
    Image.fromarray(pixels).save(tmp_path / "a.png", icc_profile=swapped)
    assert all(mean_error(tiles(tmp_path / name)[0], pixels) == 0 for name in ("a.tif", "a.png"))
