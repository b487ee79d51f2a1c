"""Vision transformers beside PyTorch and OpenVINO, the network alone. Prints a table of docs/benchmarks.md."""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from measure import example, peer, run
from peers import rate

MODELS = ["facebook/dinov2-small", "google/vit-base-patch16-224"]
SIDE = 224
BATCH = 16
TILES = 96
HEADER = [
    "| Model | `auto` | bf16 | f32 | PyTorch | Ratio | OpenVINO | Ratio | With its throughput hint | Ratio |",
    "|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|",
]


def class_token(folder: str) -> Any:
    import torch
    from transformers import AutoModel

    class ClassToken(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = AutoModel.from_pretrained(folder)

        def forward(self, pixels: torch.Tensor) -> Any:
            return self.model(pixels).last_hidden_state[:, 0]

    return ClassToken().eval()


def pytorch(folder: str) -> float:
    import torch

    model = class_token(folder)
    pixels = torch.randn(BATCH, 3, SIDE, SIDE)
    with torch.inference_mode():
        return rate(lambda: len(model(pixels)))


def convert(folder: str, path: str) -> None:
    import openvino
    import torch

    pixels = torch.randn(1, 3, SIDE, SIDE)
    model = openvino.convert_model(torch.export.export(class_token(folder), (pixels,)), input=list(pixels.shape))
    openvino.save_model(model, path, compress_to_fp16=False)


def row(name: str, work: Path) -> str:
    from huggingface_hub import snapshot_download

    folder = snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    # Ours are tiles as they are cut, so its time includes resizing them. The peers' does not.
    np.random.default_rng(0).integers(0, 256, (TILES, 256, 256, 3), np.uint8).tofile(work / "tiles")
    has_bf16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    auto, bf16, f32 = (
        example("transformer", folder, precision, 256, work / "tiles", work / "features").json()
        for precision in ("auto", "bf16" if has_bf16 else "f32", "f32")
    )
    run(sys.executable, __file__, "--convert", folder, work / "model.xml")
    theirs = [run(sys.executable, __file__, "--pytorch", folder).json()]
    theirs += [peer("openvino_network", work / "model.xml", "default", hint).json() for hint in ("defaults", "fast")]
    ours = auto["tiles_per_second"]
    cells = [
        f"`{name}`",
        f"{ours:.1f} ({auto['precision']})",
        f"{bf16['tiles_per_second']:.1f}" if has_bf16 else "none",
    ]
    cells += [f"{f32['tiles_per_second']:.1f}", *(f"{speed:.1f} | {ours / speed:.2f}×" for speed in theirs)]
    return f"| {' | '.join(cells)} |"


def table(work: Path) -> Iterator[str]:
    yield from HEADER
    yield from (row(name, work) for name in MODELS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pytorch", metavar="FOLDER", help="only time PyTorch on this model")
    parser.add_argument("--convert", nargs=2, metavar=("FOLDER", "XML"), help="only convert this model for OpenVINO")
    arguments = parser.parse_args()
    # This switches off OpenVINO's usage reports.
    os.environ["CI"] = "true"
    if arguments.pytorch:
        print(pytorch(arguments.pytorch))
    elif arguments.convert:
        convert(*arguments.convert)
    else:
        with tempfile.TemporaryDirectory() as work:
            for line in table(Path(work)):
                print(line, flush=True)


if __name__ == "__main__":
    main()
