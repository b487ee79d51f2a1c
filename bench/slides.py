"""Composes Aperio slides from H&E images, with a writer that is independent of lungscope."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image

Pixels = NDArray[np.uint8]

STORED_TILE = 240
# Stored tiles repeat with this period in each direction, so that a large slide is quick to write.
PERIOD = 16


def mosaic(paths: list[Path], image_side: int) -> Image.Image:
    """One period of the slide, made of images from all through the list."""
    side = PERIOD * STORED_TILE
    corners = [(x, y) for y in range(0, side, image_side) for x in range(0, side, image_side)]
    picture = Image.new("RGB", (side, side))
    for number, corner in enumerate(corners):
        image = Image.open(paths[number * len(paths) // len(corners)]).convert("RGB")
        picture.paste(image.resize((image_side, image_side), Image.Resampling.BICUBIC), corner)
    return picture


def jpeg(tile: Pixels, is_rgb: bool = False) -> bytes:
    """Older Aperio scanners code the three colours as they are, which gives twice the data of YCbCr."""
    colours: Any = {"outcolorspace": "RGB", "subsampling": "444"} if is_rgb else {"subsampling": "420"}
    return bytes(imagecodecs.jpeg8_encode(np.ascontiguousarray(tile), level=70, **colours))


def jpeg2000(tile: Pixels) -> bytes:
    """At a quality that gives about as many bytes as JPEG."""
    return bytes(imagecodecs.jpeg2k_encode(np.ascontiguousarray(tile), 42, codecformat="j2k"))


def stored_tiles(period: Image.Image, size: tuple[int, int], encode: Callable[[Pixels], bytes]) -> Iterator[bytes]:
    pixels = np.asarray(period)
    count = period.width // STORED_TILE
    tiles = pixels.reshape(count, STORED_TILE, count, STORED_TILE, 3).swapaxes(1, 2)
    encoded = [[encode(tile) for tile in row] for row in tiles]
    for row, column in itertools.product(*(range(-(-side // STORED_TILE)) for side in size[::-1])):
        yield encoded[row % count][column % count]


def compose(
    path: Path, images: list[Path], size: tuple[int, int], mpp: float, is_rgb: bool = False, is_jpeg2000: bool = False
) -> Path:
    """Writes a slide of `size` pixels that is all tissue, with three levels."""
    period = mosaic(images, round(256 * 0.5 / mpp))
    header = f"Aperio Image Library\n{size[0]}x{size[1]} JPEG/RGB Q=70|AppMag = {10 / mpp:.0f}|MPP = {mpp}"
    encode = jpeg2000 if is_jpeg2000 else partial(jpeg, is_rgb=is_rgb)
    coding: Any = {"compression": "jpeg", "photometric": "ycbcr", "subsampling": (2, 2)}
    if is_jpeg2000:
        coding = {"compression": "aperio_jp2000_rgb", "photometric": "rgb"}
    elif is_rgb:
        coding |= {"photometric": "rgb", "subsampling": (1, 1), "compressionargs": {"outcolorspace": "RGB"}}
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for factor in (1, 4, 16):
            width = size[0] // factor
            height = size[1] // factor
            file.write(
                stored_tiles(period.reduce(factor), (width, height), encode),
                shape=(height, width, 3),
                dtype="uint8",
                tile=(STORED_TILE, STORED_TILE),
                **coding,
                description=header,
                metadata=None,
            )
    return path
