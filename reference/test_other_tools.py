"""CLAM's, TRIDENT's and STAMP's layouts against h5py and PyTorch, and TCGA's barcodes against its own table."""

import csv
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest
import torch
from slides import compose

NAME = "cmu-1-small-region"
SEEDED = ["--encoder", "seeded", "--precision", "f32", "--set", "encoder.input=32"]


def read(path, features="features"):
    with h5py.File(path) as file:
        return file[features][:], file["coords"][:], dict(file["coords"].attrs) | dict(file.attrs)


@pytest.fixture(scope="module")
def slide(data):
    return data / "slides" / f"{NAME}.svs"


@pytest.fixture(scope="module")
def written(lungscope, slide, tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")
    for layout in ["trident", "clam", "stamp"]:
        lungscope("embed", slide, "-o", folder / layout, "--layout", layout, *SEEDED)
    return folder


def test_each_layout_opens_as_its_tool_opens_it(written):
    features, coords, stated = read(written / "trident" / f"{NAME}.h5")
    expected = dict(patch_size=256, patch_size_level0=256, level0_magnification=20, target_magnification=20, overlap=0)
    assert stated.items() >= (expected | dict(level0_width=2220, level0_height=2967, name=NAME)).items()
    assert (features.dtype, coords.dtype, len(features)) == (np.float32, np.int64, len(coords)) and len(coords) > 30

    same, corners, stated = read(written / "clam" / "h5_files" / f"{NAME}.h5")
    tensor = torch.load(written / "clam" / "pt_files" / f"{NAME}.pt", weights_only=True)
    assert np.array_equal(same, features) and np.array_equal(corners, coords)
    assert torch.equal(tensor, torch.from_numpy(features)) and (stated["patch_size"], stated["patch_level"]) == (256, 0)

    halved, microns, stated = read(written / "stamp" / f"{NAME}.h5", "feats")
    assert (halved.dtype, microns.dtype) == (np.float16, np.float32)
    assert np.array_equal(halved, features.astype(np.float16)) and np.allclose(microns, coords * 0.499)
    assert (stated["unit"], stated["feat_type"], stated["tile_size_um"]) == ("um", "tile", pytest.approx(256 * 0.499))


@pytest.mark.parametrize("tool", ["clam", "clam level 1", "clam features", "trident", "stamp"])
def test_each_tools_coordinates_give_those_tiles_in_their_order(lungscope, slide, written, tmp_path, tool):
    features, coords, _ = read(written / "trident" / f"{NAME}.h5")
    order = np.random.default_rng(0).permutation(len(coords))[:20]
    with h5py.File(tmp_path / f"{NAME}{'_patches' * (tool == 'trident')}.h5", "w") as file:
        if tool == "stamp":
            file["coords"] = (coords[order] * 0.499).astype(np.float32)
            file.attrs.update(unit="um", tile_size_um=256 * 0.499, tile_size_px=224)
        else:
            dataset = file.create_dataset(
                "coords", data=coords[order].astype(np.int32), chunks=(1, 2), maxshape=(None, 2)
            )
            stated = {
                "clam": dict(patch_size=256, patch_level=0),
                "clam level 1": dict(patch_size=64, patch_level=1, downsample=[4.0001, 4.0003]),
                "trident": dict(patch_size=256, patch_size_level0=256, level0_width=2220, level0_height=2967),
            }
            dataset.attrs.update(stated.get(tool, {}))
    lungscope("embed", slide, "-o", tmp_path / "out", "--coords", tmp_path, *SEEDED)
    found, corners, _ = read(tmp_path / "out" / f"{NAME}.h5")
    assert np.array_equal(corners, coords[order]) and np.array_equal(found, features[order])


def test_a_file_from_clam_is_followed_on_a_slide_of_its_size(lungscope, data, slide, tmp_path):
    theirs = data / "clam" / "coords.h5"
    large = compose(tmp_path / "s.svs", sorted((data / "lc25000").rglob("*.jpeg"))[:20], (39_839, 45_988), 0.2525)
    lungscope("embed", large, "-o", tmp_path, "--coords", theirs, *SEEDED)
    features, coords, stated = read(tmp_path / "s.h5")
    with h5py.File(theirs) as file:
        assert np.array_equal(coords, file["coords"]) and len(np.unique(features, axis=0)) > 100
    assert (stated["patch_size_level0"], stated["level0_magnification"], stated["target_magnification"]) == (
        512,
        40,
        20,
    )
    assert (
        "not made for this slide"
        in lungscope("embed", slide, "-o", tmp_path, "--coords", theirs, *SEEDED, status=1).stderr
    )
    large.unlink()


def test_barcodes_give_the_patients_and_sites_of_tcgas_table(lungscope, data, tmp_path):
    with open(data / "tcga-lung" / "cohort.csv") as file:
        cases = list(csv.DictReader(file))
    rows = [f"{case['path'].removeprefix('bags/').removesuffix('.npy')},{case['label']}" for case in cases]
    (tmp_path / "clam.csv").write_text("\n".join(["slide_id,label", *rows]))
    lungscope("sheet", data / "tcga-lung" / "bags", "--table", tmp_path / "clam.csv", "-o", tmp_path / "made.csv")
    with open(tmp_path / "made.csv") as file:
        for case, made in zip(cases, csv.DictReader(file), strict=True):
            assert (tmp_path / made.pop("path")).samefile(data / "tcga-lung" / case.pop("path"))
            assert made == case | dict(tissue="tumour", preparation="fixed")


def test_features_that_h5py_wrote_as_trident_and_stamp_do_are_kept_apart(lungscope, tmp_path):
    for name in ["a", "b"]:
        for number in range(5):
            with h5py.File(tmp_path / f"{name}{number}.h5", "w") as file:
                rows = np.random.default_rng([number, ord(name)]).normal(ord(name) % 2, size=(20, 8))
                file.create_dataset("features", data=rows, dtype="f4", chunks=(1, 8)).attrs["encoder"] = "uni_v1"
                file["coords"] = np.arange(40).reshape(20, 2)
                file["coords"].attrs.update(patch_size=256, target_magnification=20, patch_size_level0=512)
    rows = [f"{path.name},{path.name[0]},{path.stem}" for path in tmp_path.glob("*.h5")]
    (tmp_path / "a.csv").write_text(
        "\n".join(["path,label,patient", *rows]).replace(",a,", ",ADC,").replace(",b,", ",SCC,")
    )
    lungscope("train", tmp_path / "a.csv", "-o", tmp_path / "run", "--set", "train.epochs=1")
    with h5py.File(tmp_path / "stamp.h5", "w") as file:
        file["feats"] = np.ones((20, 8), np.float16)
        file.attrs.update(extractor="ctranspath", unit="um", tile_size_um=256.0, tile_size_px=224)
    refusal = lungscope("diagnose", tmp_path / "run", tmp_path / "stamp.h5", status=1).stderr
    assert "made by ctranspath on tiles of 256 µm, not uni_v1 on tiles of 128 µm" in refusal

    # Every plot of that report is also a well-formed file.
    plots = [ElementTree.parse(path) for path in (tmp_path / "run" / "plots").iterdir()]
    assert len(plots) == (tmp_path / "run" / "report.html").read_text().count('role="img"') > 3
