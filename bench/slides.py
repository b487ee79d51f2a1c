"""Composes Aperio slides from a folder of H&E images, with a writer that is independent of lungscope."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image

Pixels = NDArray[np.uint8]

STORED_TILE = 240
GLASS = 243
# Stored tiles repeat with this period in each direction, so that a large slide is quick to write.
PERIOD = 16


def mosaic(folder: Path, image_side: int) -> Image.Image:
    """One period of the slide, made of images from all through the folder."""
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in {".png", ".jpg", ".jpeg"})
    if not paths:
        raise SystemExit(f"{folder} holds no PNG or JPEG images")
    side = PERIOD * STORED_TILE
    corners = list(itertools.product(range(0, side, image_side), repeat=2))
    picture = Image.new("RGB", (side, side))
    for number, corner in enumerate(corners):
        image = Image.open(paths[number * len(paths) // len(corners)]).convert("RGB")
        picture.paste(image.resize((image_side, image_side), Image.Resampling.BICUBIC), corner)
    return picture


def jpeg(tile: Pixels) -> bytes:
    return bytes(imagecodecs.jpeg8_encode(np.ascontiguousarray(tile), level=80, subsampling="420"))


def stored_tiles(period: Image.Image, size: tuple[int, int], tissue_rows: int) -> Iterator[bytes]:
    pixels = np.asarray(period)
    count = period.width // STORED_TILE
    tiles = pixels.reshape(count, STORED_TILE, count, STORED_TILE, 3).swapaxes(1, 2)
    encoded = [[jpeg(tile) for tile in row] for row in tiles]
    glass = jpeg(np.full_like(tiles[0, 0], GLASS))
    for row, column in itertools.product(*(range(-(-side // STORED_TILE)) for side in size[::-1])):
        yield encoded[row % count][column % count] if row * STORED_TILE < tissue_rows else glass


def compose(
    path: Path, images: Path, size: tuple[int, int], mpp: float, tissue_height: int | None = None, levels: int = 3
) -> Path:
    """Writes a slide of `size` pixels that is tissue from the top down to `tissue_height`, and glass below."""
    period = mosaic(images, round(256 * 0.5 / mpp))
    header = f"Aperio Image Library\n{size[0]}x{size[1]} JPEG/RGB Q=80|AppMag = {10 / mpp:.0f}|MPP = {mpp}"
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        for factor in (1, 4, 16)[:levels]:
            width, height = size[0] // factor, size[1] // factor
            file.write(
                stored_tiles(period.reduce(factor), (width, height), (tissue_height or size[1]) // factor),
                shape=(height, width, 3),
                dtype="uint8",
                tile=(STORED_TILE, STORED_TILE),
                compression="jpeg",
                photometric="ycbcr",
                subsampling=(2, 2),
                description=header,
                metadata=None,
            )
    return path
