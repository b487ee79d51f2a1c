"""How often `diagnose --budget` agrees with the full answer, on slides of 150,000 tiles composed from labelled images.

Each tile of a slide is one image, and each image stands in it 100 times. Attention is a weighted mean, so the full
answer is exactly that for one copy of each, which spares hours of encoding.
"""

import csv
import io
import itertools
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tifffile
from measure import lungscope
from numpy.typing import NDArray
from PIL import Image
from slides import jpeg

TILE = 224
COLUMNS = 400
ROWS = 375
COPIES = 100
SHARES = [0.01, 0.05, 0.5]
# Seconds, and slides for each share of tumour.
BUDGETS = [(3, 16), (10, 6), (90, 2)]
TRAINING_SLIDES = 90
TRAINING_TILES = 600

ImageIndices = NDArray[np.int64]


@dataclass
class Palette:
    """The images as stored tiles, with their features, labels, and whether each is held out."""

    tiles: list[bytes]
    features: NDArray[np.float32]
    labels: NDArray[np.str_]
    is_held_out: NDArray[np.bool_]

    def draw(self, label: str, share: float, tiles: int, held_out: bool, rng: np.random.Generator) -> ImageIndices:
        """Draws tumour images and then benign ones. The former come from 16 adjacent rows, to mimic one patient."""
        tumour, benign = (
            np.flatnonzero((self.labels == wanted) & (self.is_held_out == held_out)) for wanted in (label, "benign")
        )
        count = round(share * tiles)
        neighbours = np.roll(tumour, rng.integers(len(tumour)))[:16]
        return np.concatenate([rng.choice(neighbours, count), rng.choice(benign, tiles - count)])


def write_slide(path: Path, tiles: list[bytes], grid: ImageIndices) -> Path:
    """An Aperio slide whose stored tiles point at the few distinct ones, with one level 16 times smaller."""
    small = np.stack([np.asarray(Image.open(io.BytesIO(tile)).reduce(16)) for tile in tiles])[grid]
    overview = small.swapaxes(1, 2).reshape(grid.shape[0] * small.shape[2], -1, 3)
    layout: Any = {
        "tile": (TILE, TILE),
        "compression": "jpeg",
        "photometric": "ycbcr",
        "subsampling": (2, 2),
        "metadata": None,
    }
    with tifffile.TiffWriter(path, bigtiff=True) as file:
        shape = (grid.shape[0] * TILE, grid.shape[1] * TILE, 3)
        header = "Aperio Image Library\ncomposed|AppMag = 20|MPP = 0.5"
        file.write(itertools.repeat(b"0", grid.size), shape=shape, dtype="uint8", description=header, **layout)
        file.write(overview, **layout | {"photometric": "rgb"})
    lengths = np.array([len(tile) for tile in tiles])
    offsets = path.stat().st_size + np.cumsum(lengths) - lengths
    with open(path, "ab") as raw:
        raw.writelines(tiles)
    with tifffile.TiffFile(path, mode="r+") as written:
        tags = written.pages.first.tags
        tags["TileOffsets"].overwrite(offsets[grid].ravel().tolist(), dtype="Q")
        tags["TileByteCounts"].overwrite(lengths[grid].ravel().tolist(), dtype="Q")
    return path


def read_palette(sheet: Path, work: Path) -> Palette:
    with open(sheet, newline="") as file:
        rows = list(csv.DictReader(file))
    images = (Image.open(sheet.parent / row["path"]).convert("RGB").resize((TILE, TILE)) for row in rows)
    tiles = [jpeg(np.asarray(image)) for image in images]
    grid = np.resize(np.arange(len(tiles)), (-(-len(tiles) // 50), 50))
    lungscope("embed", write_slide(work / "palette.svs", tiles, grid), "--recipe", "rose", "-o", work, "--cache", work)
    features = np.zeros((len(tiles), 1024), np.float32)
    with h5py.File(work / "palette.h5") as embedded:
        columns, places = (embedded["coords"][:] // TILE).T
        features[grid[places, columns]] = embedded["features"][:]
    # An image that is not kept as tissue takes no part.
    labels = np.where(features.any(1), [row["label"] for row in rows], "")
    return Palette(tiles, features, labels, np.array([zlib.crc32(row["patient"].encode()) % 3 == 0 for row in rows]))


def train(palette: Palette, tumours: list[str], work: Path, rng: np.random.Generator) -> Path:
    rows = ["path,label,patient"]
    for slide, label in zip(range(TRAINING_SLIDES), itertools.cycle(["benign", *tumours]), strict=False):
        share = 0 if label == "benign" else np.exp(rng.uniform(np.log(0.01), np.log(0.5)))
        np.save(work / f"{slide}.npy", palette.features[palette.draw(label, share, TRAINING_TILES, False, rng)])
        rows.append(f"{slide}.npy,{label},{slide}")
    (work / "smears.csv").write_text("\n".join(rows))
    settings = ["encoder.made_stored_features=true", "trust.ablations=false", "train.epochs=10", "train.tile_share=1"]
    options = [f"--set={setting}" for setting in settings]
    lungscope("train", work / "smears.csv", "--recipe", "rose", "-o", work / "model", "--cache", work, *options)
    return work / "model"


def lay_out(drawn: ImageIndices, share: float, is_focal: bool, rng: np.random.Generator) -> ImageIndices:
    """Scatters the tumour's tiles, or gathers them in one round focus."""
    tumour, benign = (rng.permutation(np.tile(part, COPIES)) for part in np.split(drawn, [round(share * len(drawn))]))
    rows, columns = np.indices((ROWS, COLUMNS))
    distance = np.hypot(rows - rng.integers(ROWS), columns - rng.integers(COLUMNS))
    grid = np.empty(ROWS * COLUMNS, np.int64)
    grid[np.argsort(distance if is_focal else rng.random(distance.shape), axis=None)] = np.concatenate([tumour, benign])
    return grid.reshape(ROWS, COLUMNS)


def table(sheet: Path, work: Path) -> Iterator[str]:
    rng = np.random.default_rng(0)
    palette = read_palette(sheet, work)
    tumours = sorted(set(map(str, palette.labels)) - {"benign", ""})
    model = train(palette, tumours, work, rng)
    yield "| Budget | Tumour | Slides | Read | Same prediction | Same call | Full answer right | Longest run |"
    yield "|--:|--:|--:|--:|--:|--:|--:|--:|"
    for (seconds, slides), share in itertools.product(BUDGETS, SHARES):
        results = []
        for number in range(slides):
            label = tumours[number % len(tumours)]
            drawn = palette.draw(label, share, ROWS * COLUMNS // COPIES, True, rng)
            np.save(work / "full.npy", palette.features[drawn])
            full = lungscope("diagnose", model, work / "full.npy", "--json", "--cache", work).json()
            slide = write_slide(
                work / "smear.svs", palette.tiles, lay_out(drawn, share, (number + 1) // 2 % 2 == 1, rng)
            )
            run = lungscope(
                "diagnose", model, slide, "--json", "--budget", seconds, "-o", work / "out", "--cache", work
            )
            part = run.json()
            truth = {"ADC": "LUAD", "SCC": "LUSC"}.get(label, label)
            same = [part[key] == full[key] for key in ("prediction", "call")]
            results.append([part["examined"], *same, full["prediction"] == truth, run.seconds])
        read, predictions, calls, right, _ = np.sum(results, axis=0)
        counts = " | ".join(f"{count:.0f}" for count in (predictions, calls, right))
        longest = max(result[-1] for result in results)
        yield f"| {seconds} s | {share:.0%} | {slides} | {read / slides:.1%} | {counts} | {longest:.1f} s |"
