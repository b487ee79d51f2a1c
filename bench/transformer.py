"""Vision transformers beside PyTorch and OpenVINO, the network alone. Prints a table of docs/benchmarks.md."""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from measure import example, peer, run
from peers import rate

MODELS = ["facebook/dinov2-small", "google/vit-base-patch16-224", "ViT-L/16"]
# The width, depth, heads and patch size of the models that get random weights.
SEEDED = {"ViT-L/16": (1024, 24, 16, 16), "ViT-H/14": (1280, 32, 16, 14)}
SIDE = 224
BATCH = 8
TILES = 48
HEADER = [
    "| Model | int8 | f32 | PyTorch | Ratio | OpenVINO | Ratio | OpenVINO, int8 | Ratio |",
    "|---|" + "--:|" * 8,
]


def seeded_model(name: str, folder: Path) -> str:
    import torch
    from transformers import ViTConfig, ViTModel

    width, depth, heads, patch = SEEDED[name]
    sizes: Any = {"hidden_size": width, "intermediate_size": 4 * width, "patch_size": patch}
    torch.manual_seed(0)
    config = ViTConfig(num_hidden_layers=depth, num_attention_heads=heads, **sizes)
    ViTModel(config).save_pretrained(folder)
    preprocessing = {"size": SIDE, "image_mean": [0.5] * 3, "image_std": [0.5] * 3, "resample": 2}
    (folder / "preprocessor_config.json").write_text(json.dumps(preprocessing))
    return str(folder)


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
    """Also writes the int8 model beside `path`."""
    import nncf
    import openvino
    import torch

    pixels = torch.randn(1, 3, SIDE, SIDE)
    model = openvino.convert_model(torch.export.export(class_token(folder), (pixels,)), input=list(pixels.shape))
    openvino.save_model(model, path, compress_to_fp16=False)
    # Only its speed is measured, which neither the calibration data nor the corrections of accuracy change.
    plain = nncf.AdvancedQuantizationParameters(disable_bias_correction=True)
    options: Any = {"subset_size": 1, "model_type": nncf.ModelType.TRANSFORMER, "advanced_parameters": plain}
    quantised = nncf.quantize(model, nncf.Dataset([pixels.numpy()]), **options)
    openvino.save_model(quantised, Path(path).with_name("int8.xml"), compress_to_fp16=False)


def row(name: str, work: Path) -> str:
    from huggingface_hub import snapshot_download

    if name in SEEDED:
        folder = seeded_model(name, work / "seeded")
    else:
        folder = snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    # Ours are tiles as they are cut, so its time includes resizing them. The peers' does not.
    np.random.default_rng(0).integers(0, 256, (TILES // (3 if name in SEEDED else 1), 256, 256, 3), np.uint8).tofile(
        work / "tiles"
    )
    int8, f32 = (
        example("transformer", folder, precision, 256, work / "tiles", work / "features").json()
        for precision in ("int8", "f32")
    )
    run(sys.executable, __file__, "--convert", folder, work / "model.xml")
    theirs = [run(sys.executable, __file__, "--pytorch", folder).json()]
    theirs += [peer("openvino_network", work / file, "default", "fast").json() for file in ("model.xml", "int8.xml")]
    ours = int8["tiles_per_second"]
    cells = [f"`{name}`", f"{ours:.1f}", f"{f32['tiles_per_second']:.1f}"]
    cells += [f"{speed:.1f} | {ours / speed:.2f}×" for speed in theirs]
    return f"| {' | '.join(cells)} |"


def table(work: Path) -> Iterator[str]:
    yield from HEADER
    yield from (row(name, work) for name in MODELS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pytorch", metavar="FOLDER", help="only time PyTorch on this model")
    parser.add_argument("--convert", nargs=2, metavar=("FOLDER", "XML"), help="only convert this model for OpenVINO")
    arguments = parser.parse_args()
    # This switches off OpenVINO's and NNCF's usage reports.
    os.environ.update(CI="true", NNCF_CI="1")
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
