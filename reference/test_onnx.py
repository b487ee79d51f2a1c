"""ONNX files: ours under ONNX Runtime's Python package, and PyTorch's as our encoder."""

import json
import re
import shutil

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
from conftest import ROOT
from onnx_runtime import F32, distance, lab_fixture, save_network, tile_fixture  # noqa: F401
from PIL import Image
from test_cohorts import cohort, write_sheet

MEAN_COLOUR = [("GlobalAveragePool", ["x"], "y", {})]


@pytest.mark.parametrize("encoder", ["resnet50", "facebook/dinov2-small"])
def test_an_exported_encoder_is_valid_and_gives_the_engines_features_on_a_real_slide(lab, encoder):
    right, _ = lab.embed("--encoder", encoder, *F32)
    lab.run("export", encoder, "-o", "fused.onnx")
    lab.run("export", encoder, "-o", "portable.onnx", "--portable", "--precision", "f16")
    onnx.checker.check_model(lab.folder / "portable.onnx", full_check=True)
    assert distance(lab.embed("--encoder", "fused.onnx")[0], right) < 1e-4
    assert 1e-5 < distance(lab.embed("--encoder", "portable.onnx")[0], right) < 0.01
    operators = {node.op_type for node in onnx.load(lab.folder / "fused.onnx").graph.node}
    assert "dinov2" not in encoder or {"MultiHeadAttention", "LayerNormalization", "Gelu"} <= operators
    assert not {"Shape", "BatchNormalization", "Erf"} & operators


@pytest.mark.parametrize("name", ["swin_tiny_patch4_window7_224", "convnext_atto"])
def test_the_manuals_export_of_a_timm_model_gives_pytorchs_features(lab, tile, name, monkeypatch):
    script = re.search(r"```python\n(.*?)```", (ROOT / "docs/onnx.md").read_text(), re.DOTALL)[1]
    depths = "(2, 2, 1, 1)" if "swin" in name else "(1, 1, 1, 1), ls_init_value=0.5"
    script = re.sub(r'"swin\w+", pretrained=True', f'"{name}", depths={depths}', script)
    monkeypatch.chdir(lab.folder)
    torch.manual_seed(0)
    exec(script, made := {})
    with torch.no_grad():
        right = made["model"](timm.data.create_transform(**made["config"])(Image.open(tile))[None]).numpy()
    assert distance(lab.embed("--encoder", "encoder.onnx", slide=tile)[0], right) < 1e-4
    (lab.folder / "encoder.onnx.data").unlink()
    assert "keeps its weights in encoder.onnx.data" in lab.refusal("--encoder", "encoder.onnx")


def test_normalisation_comes_from_the_file_or_the_recipe_and_is_never_guessed(lab, tile):
    colour = np.asarray(Image.open(tile)).mean(axis=(0, 1)) / 255
    shape = (1, 3, 256, 256)
    save_network(lab.folder / "bare.onnx", MEAN_COLOUR, shape)
    stated = {"Mean": "[0.1, 0.2, 0.3]", "std": "0.5 0.5 0.25"}
    save_network(lab.folder / "stated.ONNX", MEAN_COLOUR, shape, metadata=stated)
    assert "does not say how pixels are normalised" in lab.refusal("--encoder", "bare.onnx")
    for file, setting, mean, std in [
        ("bare.onnx", "ImageNet", [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ("bare.onnx", "clip", timm.data.OPENAI_CLIP_MEAN, timm.data.OPENAI_CLIP_STD),
        ("bare.onnx", "0,0,0,1,1,0.5", 0, [1, 1, 0.5]),
        ("stated.ONNX", None, [0.1, 0.2, 0.3], [0.5, 0.5, 0.25]),
        ("stated.ONNX", "half", 0.5, 0.5),
    ]:
        options = [f"--set=encoder.normalisation={setting}"] if setting else []
        assert lab.embed("--encoder", file, *options, slide=tile)[0][0] == pytest.approx(
            (colour - mean) / std, abs=1e-3
        )
    bytes_scale = "--set=encoder.normalisation=124,116,104,58,57,57"
    assert "must be from 0 to 1" in lab.refusal("--encoder", "bare.onnx", bytes_scale)
    assert "is for an ONNX file" in lab.refusal("--encoder", "seeded", "--set=encoder.normalisation=half")


def test_a_file_that_cannot_be_an_encoder_is_refused_with_its_cause(lab):
    across_batch = [
        ("ReduceMean", ["x"], "m", {"axes": [0]}),
        ("Sub", ["x", "m"], "d", {}),
        ("Add", ["x", "d"], "s", {}),
    ]
    for nodes, shape, cause in [
        (MEAN_COLOUR, ("batch", 1, 32, 32), "not that of square RGB tiles"),
        (MEAN_COLOUR, ("batch", 3, "height", "width"), "as encoder.side"),
        ([("ReduceMean", ["x"], "y", {"axes": [3]})], ("batch", 3, 32, 32), "not one row for each tile"),
        ([*across_batch, ("GlobalAveragePool", ["s"], "y", {})], ("batch", 3, 32, 32), "evaluation mode"),
    ]:
        save_network(lab.folder / "bad.onnx", nodes, shape, metadata={"mean": "0 0 0", "std": "1 1 1"})
        assert cause in lab.refusal("--encoder", "bad.onnx")
    nowhere = {"LUNGSCOPE_ONNXRUNTIME": str(lab.folder)}
    save_network(lab.folder / "good.onnx", MEAN_COLOUR)
    assert "pip install --target" in lab.refusal("--encoder", "good.onnx", env=nowhere)
    (lab.folder / "bad.onnx").write_bytes((lab.folder / "good.onnx").read_bytes()[:40])
    assert "bad.onnx: is not a whole ONNX file" in lab.refusal("--encoder", "bad.onnx")


@pytest.fixture
def sheet(data, tmp_path):
    random = np.random.default_rng(0)
    rows = cohort(data / "lc25000")[::16]
    return write_sheet(tmp_path / "sheet.csv", [row | {"CEA": random.lognormal(), "NSE": "12"} for row in rows])


def probabilities(lab, *arguments):
    return json.loads(lab.run("diagnose", *arguments, "--json", *F32).stdout)["probabilities"]


@pytest.mark.parametrize(
    "head", [[], ["--recipe=biopsy-tiles", "--set=encoder.frozen=1"], ["--set=head.kind=classical"]]
)
def test_each_frozen_head_trains_on_a_file_and_needs_only_that_file_elsewhere(lab, sheet, tile, head):
    lab.run("export", "seeded", "-o", "seeded.onnx")
    lab.run("train", sheet, "-o", "run", "--encoder", "seeded.onnx", "--set=split.folds=2", *head)
    here = probabilities(lab, "run", tile, "-o", "reports")
    shutil.rmtree(lab.folder / "cache")
    assert "--encoder FILE.onnx" in lab.run("diagnose", "run", tile, status=2).stderr
    assert probabilities(lab, "run", tile, "--encoder", "seeded.onnx") == here
    trained = lab.run("train", sheet, "-o", "x", "--recipe=biopsy-tiles", "--encoder=seeded.onnx", status=2)
    assert "only be used frozen" in trained.stderr


@pytest.mark.parametrize(
    "method",
    [
        "--set=train.epochs=5",
        "--set=train.epochs=5 --set=clinical.columns=CEA --set=head.projection=0",
        "--set=head.kind=mean --recipe=rose-hmlcs --set=tiles.tissue.mode=section",
        "--recipe=biopsy-tiles --set=train.epochs=3 --set=train.rate=0.01",
    ],
)
def test_an_exported_model_gives_the_probabilities_of_diagnose_and_says_what_it_lacks(lab, data, sheet, method):
    small = ["--set=tiles.size=64", "--set=tiles.mpp=0.5", "--set=encoder.input=64", "--set=split.folds=2"]
    lab.run("train", sheet, "-o", "run", "--encoder=seeded", *small, *method.split(), *F32)
    assert "without its safeguards" in lab.run("export", "run", "-o", "model.onnx").stderr
    onnx.checker.check_model(lab.folder / "model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(lab.folder / "model.onnx")
    described = session.get_modelmeta()
    assert "without its safeguards" in described.description
    classes = json.loads(described.custom_metadata_map["classes"])
    markers = [marker["name"] for marker in json.loads(described.custom_metadata_map.get("markers", "[]"))]
    assert ("CEA" in markers) == ("CEA" in method or "rose" in method)

    images = {row["label"]: Image.open(row["path"]).crop((0, 0, 192, 192)) for row in cohort(data / "lc25000")[5::400]}
    for number, labels in enumerate([["benign"], ["benign", "SCC"], ["ADC", "SCC", "benign"]]):
        Image.fromarray(np.hstack([images[label] for label in labels])).save(lab.folder / f"{number}.png")
        lab.run("tile", f"{number}.png", "-o", "tiles", "--images", "--recipe", "run/recipe.toml")
        tiles = np.stack([Image.open(path) for path in (lab.folder / "tiles" / str(number)).rglob("*.png")])
        given = {"CEA": 7.5} if markers and number else {}
        feed = {"markers": np.array([given.get(name, np.nan) for name in markers], "f4")} if markers else {}
        (exported,) = session.run(["probabilities"], feed | {"tiles": tiles})
        right = probabilities(lab, "run", f"{number}.png", *(f"--marker={name}={given[name]}" for name in given))
        assert dict(zip(classes, exported, strict=True)) == pytest.approx(right, abs=1e-4)
