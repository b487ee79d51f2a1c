"""Deep Zoom tiles from `lungscope serve`, beside OpenSlide's generator. Prints a table of docs/benchmarks.md."""

import argparse
import csv
import http.client
import io
import itertools
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote, urlsplit

import openslide
from measure import RELEASE, lungscope
from openslide.deepzoom import DeepZoomGenerator
from slides import compose

Tile = tuple[int, tuple[int, int]]

SCREEN = (6, 4)
SCREENS = 12
ROUNDS = 3
QUALITY = 85


@contextmanager
def served(slide: Path, work: Path) -> Iterator[Callable[[Tile], bytes]]:
    """Starts a server on the slide alone, and gives a way to fetch its tiles over one connection."""
    (work / "table.csv").write_text(f"case,label,prediction\n{slide.stem},ADC,ADC\nother,SCC,SCC\n")
    lungscope("score", work / "table.csv", "-o", work / "listed")
    command = [RELEASE / "lungscope", "serve", work / "listed", "--slides", slide, "--threads", "1"]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            address = urlsplit(server.stdout.readline().strip())
            connection = http.client.HTTPConnection(address.netloc)

            def fetch(tile: Tile) -> bytes:
                level, (column, row) = tile
                connection.request(
                    "GET", f"{address.path}api/cases/{quote(slide.stem)}/slide_files/{level}/{column}_{row}.jpeg"
                )
                response = connection.getresponse()
                assert response.status == 200, response.read()
                return response.read()

            yield fetch
        finally:
            server.kill()


def peer(slide: Path) -> DeepZoomGenerator:
    """On our grid, which is that of the stored tiles and so the generator's quickest too."""
    opened = openslide.OpenSlide(slide)
    return DeepZoomGenerator(opened, int(opened.properties["openslide.level[0].tile-width"]), overlap=0)


def screens(generator: DeepZoomGenerator, halvings: int) -> list[Tile]:
    """The tiles of some screenfuls of one level, none twice."""
    level = generator.level_count - 1 - halvings
    places = itertools.product(
        *(range(0, tiles - side, side) for tiles, side in zip(generator.level_tiles[level], SCREEN, strict=True))
    )
    chosen = random.Random(halvings).sample(list(places), SCREENS)
    return [(level, (left + x, top + y)) for left, top in chosen for y in range(SCREEN[1]) for x in range(SCREEN[0])]


def seconds(make: Callable[[Tile], object], tiles: list[Tile]) -> float:
    start = time.perf_counter()
    for tile in tiles:
        make(tile)
    return time.perf_counter() - start


def one_round(slide: Path, halvings: list[int], work: Path) -> list[float]:
    """Tiles a second from us, from the generator with JPEG encoding, and from the generator alone; all start cold."""
    generator = peer(slide)
    bare = peer(slide)
    tiles = [tile for count in halvings for tile in screens(generator, count)]
    with served(slide, work) as fetch:
        ours = seconds(fetch, tiles)
    encoded = seconds(lambda tile: generator.get_tile(*tile).save(io.BytesIO(), "jpeg", quality=QUALITY), tiles)
    return [len(tiles) / time for time in (ours, encoded, seconds(lambda tile: bare.get_tile(*tile), tiles))]


def table(images: list[Path], work: Path) -> Iterator[str]:
    yield "| Tiles a second | lungscope, over HTTP | OpenSlide, to JPEG | Ratio | OpenSlide, pixels only | Ratio |"
    yield "|---|--:|--:|--:|--:|--:|"
    for coding in ["YCbCr", "RGB"]:
        slide = compose(work / f"{coding}.svs", images, (64_000, 44_000), 0.25, coding == "RGB")
        for name, halvings in [("40×, a stored level", [0]), ("20×, between levels", [1]), ("40× to 5×", [0, 1, 2, 3])]:
            rounds = [one_round(slide, halvings, work) for _ in range(ROUNDS)]
            ours, encoded, bare = map(statistics.median, zip(*rounds, strict=True))
            versus = " | ".join(f"{theirs:,.0f} | {ours / theirs:.1f}×" for theirs in (encoded, bare))
            yield f"| {coding}, {name} | {ours:,.0f} | {versus} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sheet", type=Path, required=True, help="a CSV of H&E images to build slides from")
    sheet = parser.parse_args().sheet
    with open(sheet, newline="") as file, tempfile.TemporaryDirectory() as work:
        print(*table([sheet.parent / row["path"] for row in csv.DictReader(file)], Path(work)), sep="\n")


if __name__ == "__main__":
    main()
