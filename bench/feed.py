"""Times how fast a device is fed, with a network that does next to nothing, beside the reader by itself.

python bench/feed.py FOLDER_OF_IMAGES
"""

import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np
import onnx
from measure import example, lungscope
from onnx import helper, numpy_helper
from slides import compose

REPEATS = 5
SIDE = 224
FEATURES = 1024


def write_trivial_network(path: Path) -> None:
    """Its features are a tile's first bytes, as many as the default encoder gives."""
    constants = {"flat": [0, -1], "start": [0], "end": [FEATURES], "axis": [1]}
    nodes = [
        helper.make_node("Reshape", ["tiles", "flat"], ["rows"]),
        helper.make_node("Slice", ["rows", "start", "end", "axis"], ["bytes"]),
        helper.make_node("Cast", ["bytes"], ["features"], to=onnx.TensorProto.FLOAT),
    ]
    tiles = helper.make_tensor_value_info("tiles", onnx.TensorProto.UINT8, ["batch", SIDE, SIDE, 3])
    features = helper.make_tensor_value_info("features", onnx.TensorProto.FLOAT, ["batch", FEATURES])
    initializers = [numpy_helper.from_array(np.array(value), name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "trivial", [tiles], [features], initializers)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), path)


def rates(slides: Path, work: Path) -> list[float]:
    """Tiles a second of the whole `embed` process, and of the reader, which keeps nothing and is timed from within."""
    seconds = []
    for _ in range(REPEATS):
        for folder in ("cache/features", "features"):
            shutil.rmtree(work / folder, ignore_errors=True)
        trivial = ["--encoder", work / "trivial.onnx", "--device", "onnx-cpu"]
        fed = lungscope("embed", slides, "-o", work / "features", *trivial)
        reads = [example("read_tiles", slide, f"output_size={SIDE}").json() for slide in slides.iterdir()]
        seconds.append((fed.seconds, sum(read["seconds"] for read in reads)))
    tiles = sum(len(h5py.File(path)["features"]) for path in (work / "features").glob("*.h5"))
    return [tiles / statistics.median(times) for times in zip(*seconds, strict=True)]


def main(images: str) -> None:
    paths = sorted(Path(images).iterdir())
    print("| Slides | `embed`, tiles/s | The reader, tiles/s | Share |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        os.environ |= {"LUNGSCOPE_ONNXRUNTIME": sys.prefix, "LUNGSCOPE_CACHE": str(work / "cache")}
        write_trivial_network(work / "trivial.onnx")
        for count, across, mpp in [(1, 140, 0.5), (1, 100, 0.25), (12, 40, 0.5)]:
            slides = work / f"{count}-{across}"
            slides.mkdir()
            side = round(across * 256 * 0.5 / mpp)
            for number in range(count):
                compose(slides / f"{number}.svs", paths[number:], (side, side), mpp, False)
            fed, read = rates(slides, work)
            print(f"| {count} of {across**2:,} tiles, at {mpp} µm/px | {fed:,.0f} | {read:,.0f} | {fed / read:.0%} |")
            shutil.rmtree(slides)


if __name__ == "__main__":
    main(*sys.argv[1:])
