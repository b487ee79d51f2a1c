"""Runs lungscope and its peers in turn, and prints the tables of docs/benchmarks.md."""

import argparse
import csv
import itertools
import os
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import budget
import h5py
import training
from measure import Run, example, lungscope, peer
from measure import run as process
from slides import compose

CORES = os.cpu_count() or 1
VERSUS = ["| Job | lungscope | Peer | Its rate | Ratio |", "|---|--:|---|--:|--:|"]


def versus(job: str, ours: float, name: str, theirs: float) -> str:
    return f"| {job} | {ours:,.0f} | {name} | {theirs:,.0f} | {ours / theirs:.2f}× |"


@dataclass
class Bench:
    sheet: Path
    bags: Path
    series: Path
    work: Path

    @cached_property
    def images(self) -> list[Path]:
        with open(self.sheet, newline="") as file:
            return [self.sheet.parent / row["path"] for row in csv.DictReader(file)]

    def slide(self, columns: int, rows: int, mpp: float = 0.5, coding: str = "YCbCr") -> Path:
        """A slide of that many tiles, all tissue."""
        side = round(256 * 0.5 / mpp)
        path = self.work / f"{columns}x{rows}-{side}-{coding}.svs"
        return (
            path if path.exists() else compose(path, self.images, (columns * side, rows * side), mpp, coding == "RGB")
        )

    def coordinates(self, slide: Path) -> Path:
        lungscope("tile", slide, "-o", self.work / "tiles")
        return self.work / "tiles" / f"{slide.stem}.h5"

    def embed(self, slide: Path, *options: object) -> tuple[float, Run]:
        """Tiles a second for the whole process, with the encoder's weights cached and no features."""
        cache = self.work / "cache"
        lungscope("embed", self.slide(2, 2), "-o", self.work / "features", "--cache", cache, *options)
        shutil.rmtree(cache / "features")
        run = lungscope("embed", slide, "-o", self.work / "features", "--cache", cache, *options)
        with h5py.File(self.work / "features" / f"{slide.stem}.h5") as file:
            return len(file["features"]) / run.seconds, run

    @cached_property
    def usual(self) -> tuple[float, Run]:
        return self.embed(self.slide(50, 40))

    def encoding(self) -> Iterator[str]:
        slide = self.slide(50, 40)
        tiles = self.coordinates(slide)
        peer("openvino_convert", slide, tiles, self.work)
        auto = self.usual[0]
        f32 = self.embed(slide, "--precision", "f32")[0]
        default_job = "`embed`, 2,000 tiles"
        f32_job = "`embed --precision f32`"

        def pytorch(settings: str) -> float:
            run = peer("pytorch_embed", slide, tiles, self.work / "peer.h5", settings)
            return float(run.json() / run.seconds)

        yield from VERSUS
        defaults = pytorch("defaults")
        yield versus(default_job, auto, "OpenSlide + PyTorch, defaults", defaults)
        yield versus(default_job, auto, "OpenSlide + PyTorch, fused, channels-last, bf16", pytorch("fast"))
        yield versus(f32_job, f32, "OpenSlide + PyTorch, defaults", defaults)
        for job, ours, model, precision in [
            (default_job, auto, "float", "default precision"),
            (default_job, auto, "int8", "int8"),
            (f32_job, f32, "float", "f32"),
        ]:
            for settings, hint in [("defaults", ""), ("fast", ", throughput hint")]:
                theirs = peer("openvino_network", self.work / f"{model}.xml", precision, settings).json()
                yield versus(job, ours, f"OpenVINO, network alone, {precision}{hint}", theirs)

    def reading(self) -> Iterator[str]:
        yield from VERSUS
        for (scale, mpp), coding in itertools.product([("20×", 0.5), ("40×", 0.25)], ["YCbCr", "RGB"]):
            job = f"Tiles at 20× from a {scale} slide, {coding}"
            slide = self.slide(40, 25, mpp, coding)
            tiles = self.coordinates(slide)
            ours = (example("read_tiles", slide, "threads=1").json()["tiles_per_second"] for _ in range(3))
            theirs = (peer("read", slide, tiles).json() for _ in range(3))
            yield versus(job, statistics.median(ours), "OpenSlide + Pillow", statistics.median(theirs))

    def attention(self) -> Iterator[str]:
        yield from VERSUS
        ours = example("head_speed", self.bags, CORES).json()["bags_per_second"]
        for settings, name in [("defaults", "PyTorch, defaults"), ("fast", "PyTorch, fused AdamW, a fold a core")]:
            theirs = peer("pytorch_attention", self.bags, settings).json()
            yield versus("Attention training, bags", ours, name, theirs)

    def training(self) -> Iterator[str]:
        return training.table(self.images, self.work)

    def budget(self) -> Iterator[str]:
        return budget.table(self.sheet, self.work)

    def script(self, name: str, *arguments: object) -> list[str]:
        """The table that another of these programs prints."""
        return process(sys.executable, Path(__file__).with_name(f"{name}.py"), *arguments).output.splitlines()

    def transformers(self) -> list[str]:
        return self.script("transformer")

    def scanners(self) -> list[str]:
        return self.script("scanners", self.sheet.parent / "images")

    def formats(self) -> list[str]:
        return self.script("formats", self.sheet.parent / "images")

    def selection(self) -> list[str]:
        return self.script("selection", self.sheet.parent.parent)

    def scans(self) -> list[str]:
        return self.script("ct", self.series)

    def classical(self) -> list[str]:
        return self.script("classical")

    def viewer(self) -> list[str]:
        return self.script("deep_zoom", "--sheet", self.sheet)

    def python(self) -> list[str]:
        return self.script("python", self.sheet, "--repeats", 3)

    def cohorts(self) -> list[str]:
        return self.script("scale")

    def one_image(self) -> Iterator[str]:
        cache = self.work / "cache"
        model = self.work / "images"
        lungscope("train", self.sheet, "-o", model, "--cache", cache, "--set", "train.epochs=1")
        shutil.rmtree(cache / "features")
        runs = [
            lungscope("diagnose", model, image, "-o", self.work / "report", "--cache", cache)
            for image in self.images[:9]
        ]
        yield f"`diagnose` on one new image, with its report: {statistics.median(run.seconds for run in runs):.2f} s"

    def peak(self) -> Iterator[str]:
        yield from [
            "| Precision | Instruction peak, G multiply-adds/s | Tiles/s | Share of peak |",
            "|---|--:|--:|--:|",
        ]
        for precision, found in example("engine_speed", CORES, 4).json()["precisions"].items():
            peak = found["peak_multiply_adds_per_second"] / 1e9
            yield f"| {precision} | {peak:,.0f} | {found['tiles_per_second']:.0f} | {found['share_of_peak']:.0%} |"

    def scaling(self) -> Iterator[str]:
        yield from ["| `embed` | Tiles/s | Seconds | Peak memory, MB |", "|---|--:|--:|--:|"]
        for job, (rate, run) in [
            ("200 tiles", self.embed(self.slide(20, 10))),
            ("2,000 tiles", self.usual),
            ("2,000 tiles, one thread", self.embed(self.slide(50, 40), "--threads", 1)),
            ("20,000 tiles", self.embed(self.slide(160, 125))),
        ]:
            yield f"| {job} | {rate:.0f} | {run.seconds:.1f} | {run.megabytes:.0f} |"


def main() -> None:
    parts = ["encoding", "reading", "attention", "peak", "scaling", "one_image", "training", "budget"]
    parts += ["transformers", "scanners", "scans", "classical", "viewer", "python", "cohorts", "formats", "selection"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sheet", type=Path, required=True, help="a CSV of labelled H&E images to build slides from")
    parser.add_argument("--bags", type=Path, required=True, help="a folder of float32 .npy feature bags")
    parser.add_argument("--series", type=Path, required=True, help="a folder with one uncompressed CT series")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts, help="run only these parts")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(arguments.sheet, arguments.bags, arguments.series, Path(work))
        for part in arguments.only:
            print(*getattr(bench, part)(), "", sep="\n", flush=True)


if __name__ == "__main__":
    main()
