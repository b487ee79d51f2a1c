"""The GPU code with no GPU: NVIDIA's real NVRTC, headers and descriptors, and a stand-in for the rest (see cuda/)."""

import csv
import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import h5py
import numpy as np
import pytest
from conftest import RELEASE, ROOT
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file, save_file

# PyTorch brings these wheels.
NVIDIA = Path(sysconfig.get_path("purelib")) / "nvidia"
SEEDED = ["--encoder", "seeded", "--set", "encoder.input=64"]


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    """The folders `driver`, with libcuda.so, and `products`, with libcudnn.so and libcublasLt.so."""
    root = tmp_path_factory.mktemp("stand-in")
    real = [NVIDIA / "cudnn/lib/libcudnn.so.9", NVIDIA / "cu13/lib/libcublasLt.so.13"]
    headers = [NVIDIA / "cu13/include", NVIDIA / "cudnn/include", ROOT / "crates/lungscope-nn/src/cuda"]
    flags = ["-O2", "-march=native", "-fopenmp-simd", "-shared", "-fPIC", "-w", *(f"-I{path}" for path in headers)]
    links = [root / "driver/libcuda.so", *real, *(f"-Wl,-rpath,{path.parent}" for path in real)]
    for name, library, rest in [("driver", "libcuda.so", []), ("products", "libcudnn.so", links)]:
        (root / name).mkdir()
        source = ROOT / "reference/cuda" / f"{name}.cpp"
        subprocess.run(["c++", "-std=c++17", *flags, source, *rest, "-o", root / name / library], check=True)
    (root / "products/libcublasLt.so").symlink_to("libcudnn.so")
    return root


@pytest.fixture
def run(stand_in, tmp_path):
    """Runs the binary with some of the stand-in's folders and its settings, and the wheels of this environment."""

    def run(*arguments, status=0, folders=("driver", "products"), wheels=sys.prefix, **settings):
        env = {name: value for name, value in os.environ.items() if not re.search("CUDA|CONDA", name)}
        env |= {f"STAND_IN_{name.upper()}": str(value) for name, value in settings.items()}
        env |= {"LD_LIBRARY_PATH": ":".join(str(stand_in / name) for name in folders), "VIRTUAL_ENV": wheels}
        # Large pages halve the time that VGG's weights take.
        env["GLIBC_TUNABLES"] = "glibc.malloc.hugetlb=1"
        command = [RELEASE / "lungscope", *map(str, arguments), "--cache", "cache"]
        done = subprocess.run(command, capture_output=True, text=True, env=env, cwd=tmp_path, timeout=300)
        assert done.returncode == status, done.stdout + done.stderr
        assert not re.search(r"[1-9]\d* allocations left", done.stderr)
        return done

    return run


@pytest.fixture
def slide(data):
    return data / "slides/cmu-1-small-region.svs"


@pytest.fixture
def embed(run, slide, tmp_path):
    """Gives the slide's features and coordinates, and the messages."""

    def embed(*options, **settings):
        done = run("embed", slide, "-o", "out", *options, **settings)
        with h5py.File(tmp_path / "out" / f"{slide.stem}.h5") as file:
            return file["features"][:], file["coords"][:], done.stderr

    return embed


def distance(ours, exact):
    return (np.linalg.norm(ours - exact, axis=1) / np.linalg.norm(exact, axis=1)).max()


def batches(messages):
    return [int(count) for count in re.findall(r"ran (\d+) batches", messages)]


def test_every_operator_of_every_architecture_agrees_with_the_cpu(run):
    printed = run("doctor", "--gpu-check", "--quick").stdout
    rows = re.findall(r"^(\S+) +\d+ +(f16|f32) +([\d.]+)% +(\d+)", printed, re.MULTILINE)
    assert len(rows) == 22 and {"nasnetalarge", "vit-36x2-p6"} < {row[0] for row in rows}
    for name, precision, percent, batch in rows:
        assert float(percent) < {"f16": 0.5, "f32": 0.002}[precision], (name, precision)
        assert batch == "2", "the batch should have halved until it fitted"
    assert "in f16: 16 tiles" in printed


def test_published_weights_give_the_cpus_features_for_a_real_slide_and_the_cache_keeps_them_apart(embed, tmp_path):
    small = ["--set", "encoder.input=32"]
    exact, corners, _ = embed(*small, "--precision", "f32")
    for precision, least, most in [("f32", 0, 1e-5), ("f16", 1e-5, 0.01)]:
        features, gpu_corners, messages = embed(*small, "--device", "cuda", "--precision", precision)
        assert least < distance(features, exact) < most and (gpu_corners == corners).all()
        assert "Grad-CAM run on the CPU" in messages
    assert len(list(tmp_path.glob("cache/features/*.h5"))) == 3


def test_features_depend_neither_on_the_batch_nor_on_the_gpu_that_took_them(embed, tmp_path):
    alone, corners, _ = embed(*SEEDED, "--device", "cuda", "--threads", 1, batch=1)
    next(tmp_path.glob("cache/features/*.h5")).unlink()
    # The encoder now comes from the cache.
    shared, gpu_corners, messages = embed(*SEEDED, "--device", "cuda", batch=4, cards="Stand-in,Other,Stand-in")
    assert (shared == alone).all() and (gpu_corners == corners).all() and len(np.unique(alone, axis=0)) == len(alone)
    first, other, third = batches(messages)
    assert other == 0 and min(first, third) >= 2 and first + third >= 4 + len(alone) / 4
    assert batches(embed(*SEEDED, "--device", "cuda:1", cards="Stand-in,Other")[2])[0] == 0


def test_a_gpu_that_disagrees_is_refused_even_with_an_encoder_from_the_cache(run, embed, slide):
    options = ["--encoder", "resnet18", "--set", "encoder.input=32", "--device", "cuda", "--precision", "f16"]
    embed(*options)
    assert "differ from the CPU's" in run("embed", slide, "-o", "wrong", *options, status=2, fault="bias").stderr


def test_weights_that_overflow_f16_are_refused_and_auto_takes_f32(run, embed, slide, tmp_path):
    weights = load_file(hf_hub_download("timm/resnet18.tv_in1k", "model.safetensors"))
    # The next layer undoes it, so the features are those of the published network.
    for name, factor in [("bn1.weight", 1e5), ("bn1.bias", 1e5), ("conv2.weight", 1e-5)]:
        weights[f"layer1.0.{name}"] = weights[f"layer1.0.{name}"] * np.float32(factor)
    save_file(weights, tmp_path / "loud.safetensors")
    options = ["--encoder", "loud.safetensors", "--set", "encoder.input=32", "--device", "cuda"]
    assert "largest f16" in run("embed", slide, "-o", "out", *options, "--precision", "f16", status=2).stderr
    embed(*options)
    assert "f32 on Stand-in" in run("inspect", f"out/{slide.stem}.h5").stdout


def test_a_gpu_that_fails_midway_fails_the_slide_and_leaves_no_features(run, slide, tmp_path):
    done = run("embed", slide, "-o", "out", *SEEDED, "--device", "cuda", "--precision", "f16", status=1, fault=7)
    assert slide.name in done.stderr and "CUDA_ERROR_LAUNCH_FAILED" in done.stderr
    assert not list(tmp_path.rglob("*.h5"))


def test_a_model_trained_with_one_device_runs_on_the_other(run, data, tmp_path):
    sheet = tmp_path / "sheet.csv"
    quickly = ["--set", "train.epochs=3", "--set", "split.folds=2"]
    header, *rows = (data / "lc25000/cohort.csv").read_text().splitlines()
    sheet.write_text("\n".join([header, *(f"{data}/lc25000/{row}" for row in rows[::70])]))
    run("train", sheet, "-o", "run", *SEEDED, *quickly, "--device", "cuda")
    tables = []
    for device in ["cpu --precision f32", "cuda"]:
        run("diagnose", "run", sheet, "-o", "reports", "--device", *device.split())
        with open(tmp_path / "reports/predictions.csv", encoding="utf-8-sig") as file:
            tables.append([[float(row[key]) for key in row if key.startswith("p_")] for row in csv.DictReader(file)])
    assert 0 < np.abs(np.subtract(*tables)).max() < 0.02


def test_auto_stays_on_the_cpu_and_says_so(embed):
    messages = embed(*SEEDED)[2]
    assert "Using the CPU, not cuda:0 (Stand-in" in messages and batches(messages) == [0]


@pytest.mark.parametrize("capability", [75, 120])
def test_the_kernels_compile_for_the_oldest_and_the_newest_gpus(embed, capability):
    messages = embed(*SEEDED, "--device", "cuda", capability=capability)[2]
    assert f"compute capability {capability / 10}" in messages and batches(messages)[0] > 8


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"cards": ""}, "shows no GPU (cuInit gave CUDA_ERROR_NO_DEVICE)"),
        ({"version": 12080}, "too old (for CUDA 12.8"),
        ({"capability": 70}, "is too old"),
        ({"batch": 0}, "too little free memory"),
        ({"folders": ["driver"], "wheels": ""}, "NVRTC is not installed; run `pip install"),
        # The real cuDNN, which finds no real GPU.
        ({"folders": ["driver"]}, "cudnnCreate gave CUDNN_STATUS"),
    ],
)
def test_without_a_usable_gpu_nothing_starts(run, slide, settings, words):
    assert words in run("embed", slide, "-o", "out", *SEEDED, "--device", "cuda", status=2, **settings).stderr


def test_doctor_finds_every_function_in_nvidias_wheels_and_names_one_that_is_missing(run, stand_in):
    printed = run("doctor", folders=["driver"]).stdout
    assert re.search(r"cuda:0 \(Stand-in.*CUDA 13\.0.*NVRTC 13\.\d.*cuBLASLt 13\.\d.*cuDNN 9\.\d", printed, re.DOTALL)
    (stand_in / "hollow").mkdir()
    (stand_in / "hollow/libcudnn.so").symlink_to(stand_in / "driver/libcuda.so")
    assert "cuDNN is without the function cudnnGetVersion" in run("doctor", folders=["driver", "hollow"]).stdout
