"""Times `embed`, as a whole process, on the same pixels of a 40× slide in three formats.

python bench/formats.py FOLDER_OF_IMAGES [SIDE]
"""

import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import openslide_bin
import scanner_files
from measure import lungscope
from slides import compose, mosaic

MPP = 0.25
REPEATS = 3


def write_slides(images: list[Path], side: int, work: Path) -> dict[str, Path]:
    period = np.asarray(mosaic(images, round(256 * 0.5 / MPP)))
    pixels = np.pad(period, [(0, max(0, side - len(period)))] * 2 + [(0, 0)], "wrap")[:side, :side]
    return {
        "Aperio SVS, JPEG": compose(work / "jpeg.svs", images, (side, side), MPP),
        "Aperio SVS, JPEG 2000": compose(work / "jpeg2000.svs", images, (side, side), MPP, is_jpeg2000=True),
        "Hamamatsu NDPI": scanner_files.ndpi(work / "a.ndpi", pixels, MPP),
    }


def table(images: list[Path], side: int, work: Path) -> Iterator[str]:
    os.environ["LUNGSCOPE_OPENSLIDE"] = str(Path(openslide_bin.__file__).parent)
    slides = write_slides(images, side, work)
    seconds: dict[str, list[float]] = {name: [] for name in slides}
    # The first round prepares the encoder, and is not counted.
    for round_number in range(REPEATS + 1):
        for name, path in slides.items():
            shutil.rmtree(work / "cache" / "features", ignore_errors=True)
            run = lungscope("embed", path, "-o", work / f"features-{round_number}", "--cache", work / "cache")
            seconds[name].append(run.seconds)
    medians = {name: statistics.median(times[1:]) for name, times in seconds.items()}
    yield "| Format | File, MB | Tiles/s | Against JPEG |"
    yield "|---|--:|--:|--:|"
    for name, time in medians.items():
        ratio = medians["Aperio SVS, JPEG"] / time
        yield f"| {name} | {slides[name].stat().st_size / 1e6:.0f} | {(side // 512) ** 2 / time:.0f} | {ratio:.2f}× |"


def main(images: str, side: str = "15360") -> None:
    with tempfile.TemporaryDirectory() as work:
        print(*table(sorted(Path(images).iterdir()), int(side), Path(work)), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
