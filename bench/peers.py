"""The tools that lungscope is measured against. Each job runs in a process of its own and prints its rate.

Usage: peers.py JOB ARGUMENT...
"""

import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import openslide
from PIL import Image

CORES = os.cpu_count() or 1
MEAN, DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
# How long a job that can repeat its work is timed for.
SECONDS = 6


def rate(work: Callable[[], int]) -> float:
    """Items a second, after one call to warm up."""
    work()
    start = time.perf_counter()
    items = 0
    while time.perf_counter() - start < SECONDS:
        items += work()
    return items / (time.perf_counter() - start)


class Tiles:
    """The tiles that lungscope kept, read as CLAM reads them. Peers are spared the search for tissue."""

    def __init__(self, slide: str, coordinates: str, output_side: int) -> None:
        with h5py.File(coordinates) as file:
            self.corners = file["coords"][:]
            self.side = int(file["coords"].attrs["patch_size_level0"])
        self.slide = openslide.OpenSlide(slide)
        self.size = (output_side, output_side)

    def __len__(self) -> int:
        return len(self.corners)

    def pixels(self, index: int) -> Any:
        tile = self.slide.read_region(tuple(self.corners[index]), 0, (self.side, self.side)).convert("RGB")
        return np.asarray(tile.resize(self.size, Image.Resampling.BILINEAR))

    def __getitem__(self, index: int) -> Any:
        return ((self.pixels(index) / np.float32(255) - MEAN) / DEVIATION).transpose(2, 0, 1)


def resnet() -> Any:
    """ResNet-50 to layer3 and its mean, as CLAM builds it."""
    import timm
    import torch

    full: Any = timm.create_model("resnet50.tv_in1k", pretrained=True)
    layers = [full.conv1, full.bn1, full.act1, full.maxpool, full.layer1, full.layer2, full.layer3]
    return torch.nn.Sequential(*layers, torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()).eval()


def read(slide: str, coordinates: str) -> float:
    tiles = Tiles(slide, coordinates, 256)
    start = time.perf_counter()
    for index in range(len(tiles)):
        tiles.pixels(index)
    return len(tiles) / (time.perf_counter() - start)


def pytorch_embed(slide: str, coordinates: str, output: str, settings: str) -> float:
    """The caller times the whole process."""
    import torch

    fast = settings == "fast"
    layout = torch.channels_last if fast else torch.contiguous_format
    model = resnet()
    if fast:
        from torch.fx.experimental.optimization import fuse

        model = fuse(model).to(torch.bfloat16, memory_format=layout)  # type: ignore[call-overload]
    tiles: Any = Tiles(slide, coordinates, 224)
    # Small batches stay in the cache, which is the faster choice on a CPU.
    batches = torch.utils.data.DataLoader(tiles, batch_size=8 if fast else 32)
    with torch.inference_mode():
        kind = torch.bfloat16 if fast else torch.float32
        features = [model(batch.to(kind).contiguous(memory_format=layout)).float() for batch in batches]
    with h5py.File(output, "w") as file:
        file["features"] = torch.cat(features).numpy()
    return len(tiles)


def openvino_convert(slide: str, coordinates: str, folder: str) -> float:
    import nncf
    import openvino
    import torch

    tiles = Tiles(slide, coordinates, 224)
    exported = torch.export.export(resnet(), (torch.zeros(1, 3, 224, 224),))
    model = openvino.convert_model(exported, input=[1, 3, 224, 224])
    openvino.save_model(model, f"{folder}/float.xml", compress_to_fp16=False)
    sample = nncf.Dataset([tiles[index][None].copy() for index in range(32)])
    openvino.save_model(nncf.quantize(model, sample, subset_size=32), f"{folder}/int8.xml", compress_to_fp16=False)
    return 0


def openvino_network(model: str, precision: str, settings: str) -> float:
    """The network alone: no decoding, no start-up."""
    import openvino

    options = {"PERFORMANCE_HINT": "THROUGHPUT"} if settings == "fast" else {}
    if precision == "f32":
        options["INFERENCE_PRECISION_HINT"] = "f32"
    queue = openvino.AsyncInferQueue(openvino.Core().compile_model(model, "CPU", options))
    tile = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)

    def work() -> int:
        for _ in range(8 * len(queue)):
            queue.start_async(tile)
        queue.wait_all()
        return 8 * len(queue)

    return rate(work)


def train_attention(folder: str, threads: int | None) -> float:
    """CLAM's gated attention, one bag a step."""
    import torch
    from torch import nn

    if threads:
        torch.set_num_threads(threads)
        torch.set_flush_denormal(True)
    bags = [torch.from_numpy(np.load(path)).float() for path in sorted(Path(folder).glob("*.npy"))]
    project = nn.Sequential(nn.Linear(bags[0].shape[1], 512), nn.ReLU(), nn.Dropout(0.25))
    content = nn.Linear(512, 256)
    gate = nn.Linear(512, 256)
    score = nn.Linear(256, 1)
    classify = nn.Linear(512, 2)
    parameters = nn.ModuleList([project, content, gate, score, classify]).parameters()
    optimiser = torch.optim.AdamW(parameters, 2e-4, weight_decay=1e-5, fused=True if threads else None)

    def epoch() -> int:
        for number, bag in enumerate(bags):
            tiles = project(bag)
            attention = score(content(tiles).tanh() * gate(tiles).sigmoid()).softmax(0)
            loss: Any = nn.functional.cross_entropy(classify(attention.T @ tiles), torch.tensor([number % 2]))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
        return len(bags)

    return rate(epoch)


def pytorch_attention(folder: str, settings: str) -> float:
    if settings != "fast":
        return train_attention(folder, None)
    with ProcessPoolExecutor(CORES) as pool:
        return sum(pool.map(train_attention, [folder] * CORES, [1] * CORES))


def pytorch_training(name: str, side: str, batch: str, precision: str) -> float:
    """Channels-last, from images that are already decoded and in memory."""
    import timm
    import torch
    from torch import nn

    if name == "scratch-cnn":
        widths = pairwise([3, 16, 32, 64, 64])
        blocks = [layer for pair in widths for layer in (nn.Conv2d(*pair, 2), nn.ReLU(True), nn.MaxPool2d(2))]
        model: Any = nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, 5))
    else:
        model = timm.create_model(name.replace("xception", "legacy_xception"), num_classes=5)
    model = model.to(memory_format=torch.channels_last)
    optimiser = torch.optim.NAdam(model.parameters(), 1e-5)
    images = torch.randint(256, (int(batch), int(side), int(side), 3), dtype=torch.uint8)

    def step() -> int:
        optimiser.zero_grad()
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            logits = model(images.permute(0, 3, 1, 2) / 255)
        loss: Any = nn.functional.cross_entropy(logits.float(), torch.arange(len(images)) % 5)
        loss.backward()
        optimiser.step()
        return len(images)

    return rate(step)


JOBS: list[Callable[..., float]] = [
    read,
    pytorch_embed,
    openvino_convert,
    openvino_network,
    pytorch_attention,
    pytorch_training,
]

if __name__ == "__main__":
    # These switch off OpenVINO's and NNCF's usage reports.
    os.environ.update(CI="true", NNCF_CI="1")
    print({job.__name__: job for job in JOBS}[sys.argv[1]](*sys.argv[2:]))
