"""ONNX Runtime's real providers, as far as they run without a GPU."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
import timm
import torch
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from onnx_runtime import F32, PACKAGES, SOFTWARE_GPU, distance, lab_fixture, save_network, tile_fixture  # noqa: F401
from PIL import Image
from safetensors.numpy import load_file, save_file
from test_cohorts import cohort, write_sheet

SEEDED = ["--encoder", "seeded", "--set", "encoder.input=64"]
# Just large enough for `auto` to try a device.
RESNET = ["--encoder", "resnet18", "--set", "encoder.input=32"]
STATED = {"mean": "0 0 0", "std": "1 1 1"}


def made_by(lab, slide):
    return lab.run("inspect", f"out/{slide.stem}.h5").stdout


@pytest.mark.parametrize(
    ("options", "env", "rows"),
    [(["--device=onnx-cpu"], {}, 20), pytest.param(["--device=gpu", *F32], SOFTWARE_GPU, 10, marks=pytest.mark.slow)],
)
def test_every_operator_of_every_architecture_agrees_with_the_engine(lab, options, env, rows):
    printed = lab.run("doctor", "--gpu-check", "--quick", *options, env=env).stdout
    found = re.findall(r"^(\S+) +\d+ +(f16|f32) +([\d.]+)%", printed, re.MULTILINE)
    assert len(found) == rows and {"nasnetalarge", "vit-36x2-p6"} < {row[0] for row in found}
    assert all(float(percent) < {"f16": 0.5, "f32": 0.01}[precision] for _, precision, percent in found), printed
    assert "16 tiles" in printed


def test_a_real_slide_gives_the_same_features_on_a_gpu_whatever_the_batches(lab):
    right, _ = lab.embed(*SEEDED, *F32)
    features, messages = lab.embed(*SEEDED, "--device=gpu:0", env=SOFTWARE_GPU)
    assert 0 < distance(features, right) < 1e-4
    # This adapter has no f16.
    assert "Encoding on a software adapter through WebGPU" in messages and "encodes in f32, as f16 failed" in messages
    assert "f32 on a software adapter" in made_by(lab, lab.slide)
    assert (lab.embed(*SEEDED, "--device=prefer-gpu")[0] == features).all()
    assert len(list(lab.folder.glob("cache/features/*.h5"))) == 2
    assert (lab.embed(*SEEDED, *F32, "--device=gpu", "--threads=1", env=SOFTWARE_GPU)[0] == features).all()


def test_openvino_agrees_with_the_engine_on_an_intel_processor(lab, tile):
    """The plug-in refuses other makers' processors, so one is emulated everywhere."""
    torch.manual_seed(0)
    vit = timm.create_model("vit_tiny_patch16_224", img_size=32, depth=2, num_classes=0)
    (lab.folder / "vit").mkdir()
    save_file({name: tensor.numpy() for name, tensor in vit.state_dict().items()}, lab.folder / "vit/model.safetensors")
    config = {"architecture": "vit_tiny_patch16_224", "input_size": [3, 32, 32], "mean": [0.5] * 3, "std": [0.5] * 3}
    (lab.folder / "vit/config.json").write_text(json.dumps(config))
    intel = ["qemu-x86_64", "-cpu", "Haswell"]
    for encoder in (SEEDED, ["--encoder", "vit"]):
        right, _ = lab.embed(*encoder, *F32, slide=tile)
        features, messages = lab.embed(*encoder, *F32, "--device=openvino", slide=tile, through=intel)
        assert distance(features, right) < 1e-4 and "the CPU through OpenVINO" in messages


def test_a_model_trained_on_a_gpu_answers_within_a_budget_there_and_alike_on_the_cpu(lab, data):
    sheet = write_sheet(lab.folder / "sheet.csv", cohort(data / "lc25000")[::70])
    lab.run("train", sheet, "-o", "run", *SEEDED, "--set=split.folds=2", "--device=gpu", env=SOFTWARE_GPU)
    assert '"device":["gpu","auto"]' in (lab.folder / "run/sources.jsonl").read_text()
    answers = [
        json.loads(lab.run("diagnose", "run", lab.slide, "--json", *options, env=SOFTWARE_GPU).stdout)
        for options in (["--device=gpu", "--budget=10m"], ["--device=cpu", *F32])
    ]
    assert answers[0]["tiles"] == answers[1]["tiles"] > 40
    assert answers[0]["probabilities"] == pytest.approx(answers[1]["probabilities"], abs=1e-3)


def test_a_provider_that_hands_the_work_back_to_the_cpu_is_refused(lab, tile):
    mean = [("GlobalAveragePool", ["x"], "m", {}), ("Flatten", ["m"], "row", {})]
    # WebGPU has no doubles.
    product = [("Cast", ["row"], "d", {"to": 11}), ("MatMul", ["d", "w"], "p", {}), ("Cast", ["p"], "y", {"to": 1})]
    save_network(lab.folder / "heavy.onnx", mean + product, constants={"w": np.eye(3)}, metadata=STATED)
    assert "would leave MatMul to the CPU" in lab.refusal("--encoder=heavy.onnx", "--device=gpu", env=SOFTWARE_GPU)
    product[1] = ("Add", ["d", "w"], "p", {})
    save_network(lab.folder / "light.onnx", mean + product, constants={"w": np.ones(3)}, metadata=STATED)
    assert "through WebGPU" in lab.embed("--encoder=light.onnx", "--device=gpu", slide=tile, env=SOFTWARE_GPU)[1]


def test_auto_times_a_device_once_and_uses_it_only_if_it_is_faster(lab, tile):
    features, messages = lab.embed(*RESNET, *F32, slide=tile, env=SOFTWARE_GPU | only_webgpu(lab))
    assert re.search(
        r"Encoding on the CPU. Not on a software adapter through WebGPU: it encodes [\d.]+ tiles", messages
    )
    (remembered,) = lab.folder.glob("cache/devices/*.json")
    remembered.write_text(json.dumps({"Timed": {"device": 2.0, "cpu": 1.0}}))
    on_gpu, messages = lab.embed(*RESNET, *F32, slide=tile, env=SOFTWARE_GPU | only_webgpu(lab))
    assert "Encoding on a software adapter through WebGPU: it encodes 2.0" in messages
    assert 0 < distance(on_gpu, features) < 1e-4


def only_webgpu(lab):
    folder = lab.folder / "packages"
    folder.mkdir(exist_ok=True)
    for package in ("onnxruntime", "onnxruntime_ep_webgpu"):
        if not (folder / package).exists():
            (folder / package).symlink_to(PACKAGES / package)
    return {"LUNGSCOPE_ONNXRUNTIME": str(folder)}


def test_auto_stays_on_the_cpu_when_a_provider_crashes_or_fails(lab, tile):
    right, _ = lab.embed(*RESNET, "--device=cpu", slide=tile)
    no_driver = SOFTWARE_GPU | only_webgpu(lab) | {"VK_ICD_FILENAMES": "nothing.json"}
    features, messages = lab.embed(*RESNET, slide=tile, env=no_driver)
    assert (features == right).all() and "Encoding on the CPU. Not on" in messages

    plugin = lab.folder / "packages/libonnxruntime_providers_openvino_plugin.so"
    source = "__attribute__((constructor)) void crash(void) { *(volatile int *)0 = 0; }"
    subprocess.run(["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", plugin], input=source, text=True, check=True)
    features, messages = lab.embed(*RESNET, slide=tile, env=only_webgpu(lab))
    assert (features == right).all() and "it crashed (signal: 11" in messages
    assert "it crashed" in lab.run("doctor", env=only_webgpu(lab)).stdout


def test_weights_that_overflow_f16_are_refused_and_auto_takes_f32(lab, tile):
    weights = load_file(hf_hub_download("timm/resnet18.tv_in1k", "model.safetensors"))
    # The next layer undoes it, so the features are those of the published network.
    for name, factor in [("bn1.weight", 1e7), ("bn1.bias", 1e7), ("conv2.weight", 1e-7)]:
        weights[f"layer1.0.{name}"] = weights[f"layer1.0.{name}"] * np.float32(factor)
    save_file(weights, lab.folder / "loud.safetensors")
    options = ["--encoder", "loud.safetensors", "--set", "encoder.input=32", "--device", "onnx-cpu"]
    assert "Leave out --precision" in lab.refusal(*options, "--precision", "f16")
    assert "encodes in f32, as f16 failed" in lab.embed(*options, slide=tile)[1]
    assert "f32 on the CPU through ONNX Runtime" in made_by(lab, tile)


def test_f16_that_fails_only_on_the_users_own_tiles_is_noticed(lab):
    """The cached f16 network is replaced by one that is right but for a slide with a pixel of one odd colour."""
    pixels = np.asarray(Image.open(sorted((lab.slide.parent.parent / "lc25000/images").iterdir())[0])).copy()
    pixels[:16, :16] = (255, 0, 255)
    Image.fromarray(pixels).save(odd := lab.folder / "odd.png")
    options = [*SEEDED, "--device=onnx-cpu"]
    lab.embed(*options)
    (path,) = lab.folder.glob("cache/encoders/*/f16-*.onnx")
    model = onnx.load(path)
    model.graph.node[-1].output[0] = "sound"
    constants = {"colour": np.array([255, 0, 255], "f4"), "last": [3], "rest": [1, 2], "near": np.float32(9)}
    model.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()
    )
    for operator, inputs, output, attributes in [
        ("Cast", ["tiles"], "floats", {"to": 1}),
        ("Sub", ["floats", "colour"], "offsets", {}),
        ("ReduceL1", ["offsets", "last"], "gaps", {}),
        ("ReduceMin", ["gaps", "rest"], "gap", {"keepdims": 0}),
        ("Less", ["gap", "near"], "is_odd", {}),
        ("Neg", ["sound"], "wrong", {}),
        ("Where", ["is_odd", "wrong", "sound"], "features", {}),
    ]:
        model.graph.node.append(helper.make_node(operator, inputs, [output], **attributes))
    onnx.save(model, path)

    right, _ = lab.embed(*SEEDED, *F32, slide=odd)
    features, messages = lab.embed(*options, slide=odd)
    assert distance(features, right) < 1e-4 and "encodes in f32, as f16 failed: its features differ" in messages
    failed = lab.run("embed", odd, "-o", "f16", *options, "--precision=f16", status=1)
    assert "odd.png: the encoder failed" in failed.stderr and not list(lab.folder.glob("f16/*.h5"))


def test_features_that_are_not_finite_fail_their_case_and_are_never_cached(lab, tile):
    nodes = [("GlobalMaxPool", ["x"], "top", {}), ("Log", ["top"], "y", {})]
    save_network(lab.folder / "log.onnx", nodes, metadata=STATED)
    pixels = np.asarray(Image.open(tile)) * np.array([1, 0, 1], "u1")
    Image.fromarray(pixels).save(lab.folder / "no-green.png")
    done = lab.run("embed", "no-green.png", tile, "-o", "out", "--encoder=log.onnx", status=1)
    assert "no-green.png: the encoder failed: a tile's features are not finite" in done.stderr
    assert [len(list(lab.folder.glob(f"{folder}/*.h5"))) for folder in ("out", "cache/features")] == [1, 1]


def test_a_device_that_is_named_is_never_replaced_by_the_cpu(lab):
    nowhere = {"LUNGSCOPE_ONNXRUNTIME": str(lab.folder)}
    assert "pip install --target" in lab.refusal(*SEEDED, "--device=gpu", env=nowhere)
    assert "onnxruntime-gpu[cuda,cudnn]" in lab.refusal(*SEEDED, "--device=cuda:0")
    assert "no GPU 7" in lab.refusal(*SEEDED, "--device=gpu:7", env=SOFTWARE_GPU)
    assert "does not compute in int8" in lab.refusal(*SEEDED, "--device=gpu", "--precision=int8")
    (lab.folder / "libonnxruntime.so").write_text("damaged")
    assert "libonnxruntime.so" in lab.refusal(*SEEDED, "--device=onnx-cpu", env=nowhere)


def test_a_run_opens_no_connection_even_if_telemetry_is_asked_for(lab, tile):
    # The namespace has no network, so a failure of this test sends nothing either.
    traced = ["unshare", "--net", "strace", "--follow-forks", "--seccomp-bpf", "--trace=%network", "--output=trace"]
    env = SOFTWARE_GPU | {"ORT_DISABLE_TELEMETRY": "0", "HOME": str(lab.folder / "home")}
    (lab.folder / "home").mkdir()
    lab.embed(*SEEDED, "--device=gpu", slide=tile, env=env, through=traced)
    trace = (lab.folder / "trace").read_text()
    assert "exited with 0" in trace and "AF_INET" not in trace
    assert not [path for path in (lab.folder / "home").rglob("*") if path.is_file()]


def test_the_wheel_finds_the_onnx_runtime_of_its_own_environment(package, lab, tile):
    script = f"""
import lungscope, numpy as np
print(lungscope.export("seeded", "seeded.onnx"))
tiles = np.random.default_rng(0).integers(0, 255, (9, 224, 224, 3), "u1")
ours, theirs = (
    lungscope.encode(tiles, lungscope.Recipe(encoder=name), precision="f32") for name in ("seeded", "seeded.onnx")
)
assert np.allclose(ours, theirs, atol=1e-4)
lungscope.embed("{tile}", "out", lungscope.Recipe("biopsy", {{"encoder.input": 32}}, "resnet18"), cache="cache")
"""
    env = {name: value for name, value in os.environ.items() if name not in ("LUNGSCOPE_ONNXRUNTIME", "VIRTUAL_ENV")}
    run = [sys.executable, "-c", script]
    done = subprocess.run(run, cwd=lab.folder, env=env | SOFTWARE_GPU, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "N × 64 features" in done.stdout and "through WebGPU: it encodes" in done.stderr
