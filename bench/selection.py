"""What `tiles.select` costs in accuracy and saves in time. Prints tables of docs/benchmarks.md.

python bench/selection.py FOLDER_OF_DATA [PART...]
"""

import csv
import json
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tifffile
from measure import lungscope
from PIL import Image
from sklearn.metrics import roc_auc_score
from slides import compose, jpeg
from transformer import seeded_model

COUNTS = [16, 32, 64]
ENCODERS = {"facebook/dinov2-small": COUNTS, "google/vit-base-patch16-224": [32]}
LABELS = ["benign", "ADC", "SCC"]
# The side of a slide in tiles, and the numbers of tumour tiles in the test slides.
TRAINING_SIDE = 9
TEST_SIDE = 16
FOCI = [1, 3, 26]
SLIDES_PER_FOCUS = 6
BENIGN_SLIDES = 6
# Of each label: the photographs that the test slides share, and those of one training slide.
TEST_PHOTOGRAPHS = 40
OWN_PHOTOGRAPHS = {"benign": 3, "ADC": 12, "SCC": 12}


def read_rows(sheet: Path) -> list[dict[str, str]]:
    with sheet.open() as file:
        return list(csv.DictReader(file))


def stored_bags(data: Path, work: Path) -> Iterator[str]:
    """These have no screening features, so their own choose among them."""
    yield "| `tiles.select` | Macro AUC, seeds 0 and 1 | Change of their mean |"
    yield "|---|--:|--:|"
    means = []
    for count in [None, 8, *COUNTS]:
        aucs = []
        for seed in range(2):
            settings = [f"--set=train.seed={seed}", *([f"--set=tiles.select={count}"] if count else [])]
            lungscope("train", data / "tcga-lung/cohort.csv", "-o", work / "tcga", "--overwrite", *settings)
            aucs.append(json.loads((work / "tcga/metrics.json").read_text())["macro_auc"]["value"])
        means.append(np.mean(aucs))
        yield f"| {count or 'all'} | {aucs[0]:.3f}, {aucs[1]:.3f} | {means[-1] - means[0]:+.4f} |"


@dataclass
class Composed:
    """A square slide with one LC25000 image in each tile."""

    name: str
    label: str
    tumour_tiles: int
    images: list[Path]

    def write_slide(self, folder: Path) -> None:
        side = 256 * round(len(self.images) ** 0.5)
        tiles = (jpeg(np.asarray(Image.open(image).resize((256, 256)))) for image in self.images)
        coding: Any = {"compression": "jpeg", "photometric": "ycbcr", "subsampling": (2, 2), "tile": (256, 256)}
        scale: Any = {"resolution": (20_000, 20_000), "resolutionunit": 3}
        tifffile.imwrite(folder / f"{self.name}.tif", tiles, shape=(side, side, 3), dtype="u1", **coding, **scale)


def compose_cohorts(data: Path) -> tuple[list[Composed], list[Composed]]:
    """Training and test slides. Like a patient's tissue, a training slide's photographs are in no other slide."""
    random = np.random.default_rng(0)
    rows = read_rows(data / "lc25000/cohort.csv")
    photographs = random.permutation(sorted({row["patient"] for row in rows}))
    label_of = {row["patient"]: row["label"] for row in rows}
    by_label = {label: [name for name in photographs if label_of[name] == label] for label in LABELS}

    def slide(name: str, label: str, tumour_tiles: int, side: int, is_test: bool) -> Composed:
        def draw(label: str, count: int) -> list[Path]:
            unused = by_label[label]
            own = unused[:TEST_PHOTOGRAPHS] if is_test else [unused.pop() for _ in range(OWN_PHOTOGRAPHS[label])]
            pool = [row["path"] for row in rows if row["patient"] in own]
            return [data / "lc25000" / path for path in random.choice(pool, count)]

        tumour = draw(label, tumour_tiles) if tumour_tiles else []
        images = tumour + draw("benign", side * side - tumour_tiles)
        return Composed(name, label, tumour_tiles, [images[at] for at in random.permutation(len(images))])

    training = []
    for number, label in enumerate(["benign"] * 20 + ["ADC", "SCC"] * 10):
        tumour_tiles = 0 if label == "benign" else int(random.integers(25, TRAINING_SIDE**2))
        training.append(slide(f"train-{number}", label, tumour_tiles, TRAINING_SIDE, is_test=False))
    sizes = [0] * BENIGN_SLIDES + [size for size in FOCI for _ in range(SLIDES_PER_FOCUS)]
    labels = [LABELS[1 + number % 2] if size else "benign" for number, size in enumerate(sizes)]
    test = [slide(f"test-{at}", labels[at], size, TEST_SIDE, is_test=True) for at, size in enumerate(sizes)]
    return training, test


def train_and_test(training: list[Composed], test: list[Composed], folder: Path, suffix: str, *options: str) -> str:
    lines = [f"{slide.name}{suffix},{slide.label},{slide.name}" for slide in training]
    (folder / "sheet.csv").write_text("\n".join(["path,label,patient", *lines]))
    cache = ["--cache", folder.parent / "cache"]
    # Ten slides of a subtype are too few to rule it out at the default error rate.
    error_rate = "--set=trust.error_rate=0.1"
    lungscope("train", folder / "sheet.csv", "-o", folder / "run", "--overwrite", error_rate, *options, *cache)
    paths = [folder / f"{slide.name}{suffix}" for slide in test]
    output = lungscope("diagnose", folder / "run", *paths, "--json", *cache).output
    by_name = {answer["case"]: answer for answer in map(json.loads, output.splitlines())}

    def answers(size: int) -> list[Any]:
        return [by_name[slide.name] for slide in test if slide.tumour_tiles == size]

    tumour = [1 - by_name[slide.name]["probabilities"]["benign"] for slide in test]
    cells = [f"{roc_auc_score([slide.tumour_tiles > 0 for slide in test], tumour):.3f}"]
    for size in [0, *FOCI]:
        found = sum(answer["suspicious_tiles"] > 0 for answer in answers(size))
        cells.append(f"{found}; {sum(answer['call'] == 'benign' for answer in answers(size))}")
    return " | ".join(cells)


def composed_slides(data: Path, work: Path) -> Iterator[str]:
    """To save time, the full pass takes each tile's features from those of its image."""
    training, test = compose_cohorts(data)
    for name in ("slides", "bags"):
        (work / name).mkdir()
    for slide in training + test:
        slide.write_slide(work / "slides")
    yield "| Encoder | `tiles.select` | AUC | No tumour | " + " | ".join(f"Focus of {n}" for n in FOCI) + " |"
    yield "|---|---|--:|--:|" + "--:|" * len(FOCI)
    sources = sorted({image for slide in training + test for image in slide.images})
    for number, (encoder, counts) in enumerate(ENCODERS.items()):
        images = work / f"images-{number}"
        lungscope("embed", *sources, "-o", images, "--encoder", encoder, "--cache", work / "cache")
        features = {path.stem: h5py.File(path)["features"][0] for path in images.glob("*.h5")}
        for slide in training + test:
            np.save(work / "bags" / f"{slide.name}.npy", [features[image.stem] for image in slide.images])
        yield f"| `{encoder}` | all | {train_and_test(training, test, work / 'bags', '.npy')} |"
        for count in counts:
            options = [f"--encoder={encoder}", f"--set=tiles.select={count}"]
            yield f"| | {count} | {train_and_test(training, test, work / 'slides', '.tif', *options)} |"


def real_biopsy(data: Path, work: Path) -> Iterator[str]:
    """How far the weighted mean of the selected features lies from the mean of all, beside a random sample's."""

    def embed(encoder: str, *options: str) -> Any:
        slide = data / "slides/lung-scc-biopsy.svs"
        lungscope("embed", slide, "-o", work / "biopsy", "--encoder", encoder, *options, "--cache", work / "cache")
        with h5py.File(work / "biopsy/lung-scc-biopsy.h5") as file:
            return {name: file[name][:] for name in file}

    yield "| Encoder | Tiles | " + " | ".join(f"{count} selected; random" for count in COUNTS) + " |"
    yield "|---|--:|" + "--:|" * len(COUNTS)
    random = np.random.default_rng(0)
    for encoder in ENCODERS:
        everything = embed(encoder)["features"]
        mean = everything.mean(0)
        spread = np.sqrt(everything.var(0).sum())
        cells = []
        for count in COUNTS:
            selected = embed(encoder, f"--set=tiles.select={count}")
            ours = np.linalg.norm(np.average(selected["features"], 0, selected["weights"]) - mean)
            samples = [random.choice(everything, count, replace=False).mean(0) for _ in range(200)]
            cells.append(f"{ours / spread:.2f}; {np.linalg.norm(samples - mean, axis=1).mean() / spread:.2f}")
        yield f"| `{encoder}` | {len(everything)} | {' | '.join(cells)} |"


def speed(data: Path, work: Path) -> Iterator[str]:
    """The full pass's rate is the difference between two small slides, so it has no start-up in it."""
    images = sorted((data / "lc25000/images").iterdir())
    encoder = seeded_model("ViT-H/14", work / "vit-h")

    def seconds(columns: int, rows: int, *options: str) -> float:
        slide = compose(work / f"{columns}x{rows}.svs", images, (256 * columns, 256 * rows), 0.5)
        arguments = ["-o", work / "features", "--encoder", encoder, "--cache", work / "cache", *options]
        # On seeded weights `auto` may take f32, which would flatter the ratio.
        return lungscope("embed", slide, *arguments, "--precision=int8").seconds

    # This prepares both encoders, which is done once.
    seconds(2, 2, "--set=tiles.select=2")
    full = 20_000 * (seconds(6, 6) - seconds(2, 4)) / (36 - 8)
    selected = seconds(160, 125, f"--set=tiles.select={COUNTS[-1]}")
    yield f"| 20,000 tiles through a ViT-H/14 | All tiles | `tiles.select={COUNTS[-1]}` | Ratio |"
    yield "|---|--:|--:|--:|"
    yield f"| `embed`, seconds | {full:,.0f} | {selected:.0f} | {full / selected:.0f}× |"


PARTS = {part.__name__: part for part in [stored_bags, composed_slides, real_biopsy, speed]}


def main(data: str, *parts: str) -> None:
    with tempfile.TemporaryDirectory() as work:
        for part in parts or PARTS:
            for line in PARTS[part](Path(data).resolve(), Path(work)):
                print(line, flush=True)
            print()


if __name__ == "__main__":
    main(*sys.argv[1:])
