"""`embed` through the Python package beside the command, as whole processes, each on an empty feature cache.

Run it with the wheel installed: python bench/python.py SHEET, where the sheet lists the images to compose a slide of.
"""

import argparse
import csv
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from measure import Run, lungscope, run
from slides import compose

SCRIPT = "import sys, lungscope; lungscope.embed(sys.argv[1], sys.argv[2], cache=sys.argv[3])"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sheet", type=Path)
    parser.add_argument("--side", type=int, default=64, help="the slide's side in tiles")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    runs: dict[str, list[Run]] = {"Command": [], "Python": []}
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "features")
        cache = Path(folder, "cache")
        with open(arguments.sheet, newline="") as file:
            images = [arguments.sheet.parent / row["path"] for row in csv.DictReader(file)]
        slide = compose(Path(folder, "slide.svs"), images, (256 * arguments.side, 256 * arguments.side), 0.5)
        # The first run also fetches and prepares the encoder, and is not counted.
        lungscope("embed", slide, "-o", output, "--cache", cache)
        for _ in range(arguments.repeats):
            shutil.rmtree(cache / "features")
            runs["Command"].append(lungscope("embed", slide, "-o", output, "--cache", cache))
            shutil.rmtree(cache / "features")
            runs["Python"].append(run(sys.executable, "-c", SCRIPT, slide, output, cache))
    medians = {name: statistics.median(one.seconds for one in repeats) for name, repeats in runs.items()}
    print("| `embed` through | Median time | Against the command | Peak memory |\n|---|--:|--:|--:|")
    for name, seconds in medians.items():
        memory = max(one.megabytes for one in runs[name])
        print(f"| {name} | {seconds:.2f} s | {seconds / medians['Command'] - 1:+.1%} | {memory:.0f} MB |")


if __name__ == "__main__":
    main()
