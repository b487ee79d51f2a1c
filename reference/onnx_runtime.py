"""Runs the binary with this environment's ONNX Runtime, and makes small networks for it."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import h5py
import numpy as np
import onnx
import pytest
from conftest import RELEASE
from onnx import helper, numpy_helper
from PIL import Image

PACKAGES = Path(sysconfig.get_path("purelib"))
F32 = ["--precision", "f32"]
INSTALLED = {"LUNGSCOPE_ONNXRUNTIME": sys.prefix}
SOFTWARE_GPU = {
    "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1",
    "VK_ICD_FILENAMES": "/usr/lib/chromium/vk_swiftshader_icd.json",
}


class Lab:
    """A folder with a cache of its own."""

    def __init__(self, folder, slide):
        self.folder = folder
        self.slide = slide

    def run(self, *arguments, status=0, env=None, through=()):
        command = [*through, RELEASE / "lungscope", *map(str, arguments), "--cache", "cache"]
        env = os.environ | INSTALLED | (env or {})
        done = subprocess.run(command, capture_output=True, text=True, env=env, cwd=self.folder, timeout=900)
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def embed(self, *options, slide=None, **settings):
        """The slide's features, and the messages."""
        slide = slide or self.slide
        done = self.run("embed", slide, "-o", "out", *options, **settings)
        with h5py.File(self.folder / "out" / f"{slide.stem}.h5") as file:
            return file["features"][:], done.stderr

    def refusal(self, *options, status=2, **settings):
        return self.run("embed", self.slide, "-o", "refused", *options, status=status, **settings).stderr


@pytest.fixture(name="lab")
def lab_fixture(tmp_path, data):
    return Lab(tmp_path, data / "slides" / "cmu-1-small-region.svs")


@pytest.fixture(name="tile")
def tile_fixture(data, tmp_path):
    """A real image, as large as the recipe's tiles."""
    path = tmp_path / "tile.png"
    Image.open(min((data / "lc25000" / "images").iterdir())).resize((256, 256)).save(path)
    return path


def distance(ours, right):
    """The relative L2 distance on the worst tile."""
    assert ours.shape == right.shape
    return (np.linalg.norm(ours - right, axis=1) / np.linalg.norm(right, axis=1)).max()


def save_network(path, nodes, shape=("batch", 3, 32, 32), constants=None, metadata=None, element="FLOAT"):
    """A network from `x` to `y`, whose nodes are each an operator, its inputs, its output and its attributes."""
    graph = helper.make_graph(
        [helper.make_node(operator, inputs, [output], **attributes) for operator, inputs, output, attributes in nodes],
        "network",
        [helper.make_tensor_value_info("x", getattr(onnx.TensorProto, element), shape)],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9)
    helper.set_model_props(model, metadata or {})
    onnx.save(model, path)
    return path
