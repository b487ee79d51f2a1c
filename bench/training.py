"""Training speed and memory, beside PyTorch."""

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from measure import RELEASE, example, lungscope, peer

HEADER = [
    "| Network, batch | lungscope | PyTorch f32 | Ratio | PyTorch bf16 | Ratio | Memory, MB | PyTorch's least |",
    "|---|--:|--:|--:|--:|--:|--:|--:|",
]
# The network, the batch size and the number of images in an epoch.
WHOLE_COMMAND = [("scratch-cnn", 200, 1600), ("resnet18", 32, 320)]
# At half the recipes' batch, so that PyTorch's runs stay short.
NETWORK_ALONE = [("resnet152", 224), ("vgg19", 224), ("inception_v3", 299), ("xception", 299), ("nasnetalarge", 331)]
SMALL_BATCH = 10


def row(name: str, side: int, batch: int, ours: float, megabytes: float) -> str:
    runs = [peer("pytorch_training", name, side, batch, precision) for precision in ("f32", "bf16")]
    rates = " | ".join(f"{run.json():.1f} | {ours / run.json():.2f}×" for run in runs)
    least = min(run.megabytes for run in runs)
    return f"| {name}, {batch} | {ours:.1f} | {rates} | {megabytes:,.0f} | {least:,.0f} |"


def whole_command(name: str, batch: int, count: int, images: list[Path], work: Path) -> tuple[float, float]:
    """Images a second between the first epoch's end and the last's, with loading, augmenting and checkpoints."""
    partitions = ["train"] * count + ["validation"] * 4 + ["test"] * 4
    rows = [f"{images[at].resolve()},{('ADC', 'SCC')[at % 2]},{at},{part}" for at, part in enumerate(partitions)]
    (work / "sheet.csv").write_text("\n".join(["path,label,patient,split", *rows]))
    settings = ["encoder.pretrained=false", f"train.batch={batch}", "train.patience=0", "train.optimiser=nadam"]
    command = ["train", work / "sheet.csv", "-o", work / "run", "--overwrite", "--cache", work / "cache"]
    command += ["--recipe", "biopsy-tiles", "--encoder", name, *(f"--set={setting}" for setting in settings)]
    megabytes = lungscope(*command, "--set=train.epochs=1").megabytes
    arguments = [str(argument) for argument in [RELEASE / "lungscope", *command, "--set=train.epochs=4"]]
    with subprocess.Popen(arguments, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        ends = [time.perf_counter() for line in process.stderr or [] if ": epoch " in line]
    return count * (len(ends) - 1) / (ends[-1] - ends[0]), megabytes


def table(images: list[Path], work: Path) -> Iterator[str]:
    yield from HEADER
    for name, batch, count in WHOLE_COMMAND:
        yield row(name, 224, batch, *whole_command(name, batch, count, images, work))
    for name, side in NETWORK_ALONE:
        run = example("train_speed", name, SMALL_BATCH, "auto", 2)
        yield row(name, side, SMALL_BATCH, run.json()["images_per_second"], run.megabytes)
