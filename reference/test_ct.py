"""CT through the command, on real scans and a real table of features."""

import csv
import json

import h5py
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from PIL import Image
from scipy.stats import kruskal
from sklearn.decomposition import PCA
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler


def rows(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def write(path, table):
    with open(path, "w", newline="") as file:
        out = csv.DictWriter(file, list(table[0]))
        out.writeheader()
        out.writerows(table)
    return path


def seed_of(row):
    return np.array([float(row[f"seed_{axis}"]) for axis in "xyz"])


def axial_crop(path, seed):
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(path) if path.is_dir() else path)
    origin = seed - [24.5, 24.5, 0]
    identity = np.eye(3).ravel()
    crop = sitk.Resample(
        image, [50, 50, 1], sitk.Transform(), sitk.sitkLinear, origin, [1, 1, 1], identity, -1000, sitk.sitkFloat32
    )
    return sitk.GetArrayFromImage(crop)[0]


def test_the_published_crop_is_simpleitks(data, lungscope, tmp_path):
    for row in rows(data / "ct/cohort.csv"):
        scan = data / "ct" / row["path"]
        out = tmp_path / row["path"]
        point = ",".join(map(str, seed_of(row)))
        lungscope("tile", scan, "--recipe", "ct-vgg16", "--seed-point", point, "--images", "-o", out)
        [picture] = out.glob("*/*.png")
        [stored] = out.glob("*.h5")
        expected = axial_crop(scan, seed_of(row))
        with h5py.File(stored) as file:
            assert np.abs(file["hu"][0] - expected).max() < 1
        grey = (expected.clip(-1000, 400) + 1000) / 1400 * 255
        assert np.abs(np.asarray(Image.open(picture)) - grey).max() < 0.51


def test_the_default_views_are_steadier_than_one_crop_when_the_seed_moves(data, lungscope, tmp_path):
    tumours = [row for row in rows(data / "ct/cohort.csv") if row["path"] != "LUNG1-002"]
    moves = np.random.default_rng(0).normal(size=(6, 3))
    moves = np.vstack([np.zeros(3), 2 * moves / np.linalg.norm(moves, axis=1, keepdims=True)])
    sheet = [
        {"path": data / "ct" / row["path"]}
        | dict(zip(["seed_x", "seed_y", "seed_z"], seed_of(row) + move, strict=True))
        for row in tumours
        for move in moves
    ]
    done = lungscope("embed", write(tmp_path / "moved.csv", sheet), "--recipe", "ct", "-o", tmp_path / "features")
    views = np.array([h5py.File(line.split(": ")[0])["features"][:] for line in done.stdout.splitlines()])
    views = views.reshape(len(tumours), len(moves), 15, -1)

    def drift(chosen):
        """How far a moved seed takes the features, as a share of the distance between two tumours."""
        features = views[:, :, chosen].mean(axis=2)
        moved = np.linalg.norm(features[:, 1:] - features[:, :1], axis=2).mean()
        apart = np.linalg.norm(features[:, None, 0] - features[None, :, 0], axis=2)
        return moved / apart[apart > 0].mean()

    # The views come in threes, from the seed outwards.
    drifts = [drift(slice(count)) for count in [1, 3, 9, 15]]
    print("one crop, and one, three and five slices in three planes:", np.round(drifts, 3))
    assert drifts == sorted(drifts, reverse=True) and drifts[-1] < 0.7 * drifts[0]


@pytest.fixture(scope="module")
def radiomics(data, lungscope, tmp_path_factory):
    folder = tmp_path_factory.mktemp("radiomics")
    table = data / "tables/lung1-radiomics.csv"
    clinical = data / "tables/lung1-clinical.csv"
    drop = ["--set", "classes.drop=Other"]
    lungscope("train", table, "--recipe", "ct-radiomics", *drop, "--clinical", clinical, "-o", folder / "run")
    partitions = {row["case"]: row["fold"] for row in rows(folder / "run/splits.csv")}
    return folder, [row | {"partition": partitions.get(row["roi"])} for row in rows(table)], clinical


def test_the_aucs_of_knn_on_a_table_and_of_age_alone_equal_scikit_learns(radiomics):
    folder, table, clinical = radiomics
    table = [row for row in table if row["partition"]]
    features = np.array([[float(row[name]) for name in row if name.startswith("original")] for row in table])
    is_scc = np.array([row["histology"].startswith("squamous") for row in table])
    train = np.array([row["partition"] == "train" for row in table])
    scaled = StandardScaler().fit(features[train]).transform(features)
    components = PCA(0.95).fit(scaled[train]).transform(scaled)
    kept = components[:, Lasso(0.01).fit(components[train], is_scc[train]).coef_ != 0]
    votes = KNeighborsClassifier().fit(kept[train], is_scc[train]).predict_proba(kept[~train])[:, 1]
    ages = {row["PatientID"]: float(row["age"] or "nan") for row in rows(clinical)}
    age = np.array([[ages.get(row["patient_id"], np.nan)] for row in table])
    known = ~np.isnan(age[:, 0])
    by_age = LogisticRegression().fit(age[train & known], is_scc[train & known]).predict_proba(age[~train & known])

    candidates = json.loads((folder / "run/metrics.json").read_text())["contests"][0]["contenders"]
    aucs = {entry["name"]: entry["auc"]["value"] for entry in candidates}
    assert len(aucs) == 6
    assert candidates[0]["auc"]["value"] == pytest.approx(roc_auc_score(is_scc[~train], votes))
    assert aucs["age"] == pytest.approx(roc_auc_score(is_scc[~train & known], by_age[:, 1]))


def test_a_model_of_two_classes_is_tested_on_other_histologies_as_in_scipy(radiomics, lungscope):
    folder, table, _ = radiomics
    unseen = [{name: row[name] for name in row if name != "partition"} for row in table if row["partition"] != "train"]
    sheet = write(folder / "unseen.csv", [row for row in unseen if row["histology"] not in ("", "NA")])
    lungscope("evaluate", folder / "run", sheet, "-o", folder / "test")
    scores = {}
    for row in rows(folder / "test/predictions.csv"):
        scores.setdefault(row["label"], {}).setdefault(row["patient"], []).append(float(row["p_SCC"]))
    expected = kruskal(*([np.mean(cases) for cases in patients.values()] for patients in scores.values())).pvalue
    spread = json.loads((folder / "test/metrics.json").read_text())["label_spread"]
    assert len(scores) == 3 and spread["test"]["p_value"] == pytest.approx(expected, rel=1e-3)


def test_no_result_holds_a_dicom_identity(data, lungscope, tmp_path):
    (tmp_path / "scan").mkdir()
    for path in (data / "ct/LUNG1-002").iterdir():
        image = pydicom.dcmread(path)
        for name in ["PatientName", "PatientID", "AccessionNumber", "InstitutionName", "StudyDescription"]:
            setattr(image, name, "Secret")
        image.save_as(tmp_path / "scan" / path.name)
    lungscope("demo", "--recipe", "ct", "-o", tmp_path / "demo")
    case = [tmp_path / "scan", "--seed-point", "-74.47,16.36,-18.73", "-o"]
    printed = [
        lungscope("diagnose", tmp_path / "demo/model", *case, tmp_path / "out/report", "--json"),
        lungscope("tile", *case, tmp_path / "out/crops", "--images"),
        lungscope("inspect", tmp_path / "scan", "--json"),
    ]
    results = [path.read_bytes() for path in (tmp_path / "out").rglob("*") if path.is_file()]
    results += [(done.stdout + done.stderr).encode() for done in printed]
    assert len(results) > 20
    for identity in ["Secret", image.StudyInstanceUID, image.SeriesInstanceUID]:
        assert not any(identity.encode() in result for result in results)


def seed_notes(lungscope, sheet, folder):
    """What `tile` says of each misplaced seed."""
    messages = lungscope("tile", sheet, "--recipe", "ct-vgg16", "-o", folder).stderr
    return [line for line in messages.splitlines() if "the seed" in line]


def test_of_the_real_tumours_seeds_only_one_in_an_open_cyst_is_queried(data, lungscope, tmp_path):
    assert seed_notes(lungscope, data / "ct/cohort.csv", tmp_path / "whole") == []
    # This tumour's centre lies in a cyst that is open to the lung on one side.
    [note] = seed_notes(lungscope, data / "ct-two-sites/cohort.csv", tmp_path / "cubes")
    assert "owkin-072" in note and "in air or aerated lung" in note


def test_the_auc_within_hospitals_and_not_the_pooled_one_foretells_another_hospital(data, lungscope, tmp_path):
    folder = data / "ct-two-sites"
    recipe = ["--recipe", "ct", "--set", "tiles.ct.refuse_air=false"]
    lungscope("train", folder / "cohort.csv", *recipe, "-o", tmp_path / "both")
    both = json.loads((tmp_path / "both/metrics.json").read_text())
    table = [row | {"path": folder / row["path"]} for row in rows(folder / "cohort.csv")]
    sites = ["lung1", "radiogenomics"]
    sheets = [write(tmp_path / f"{site}.csv", [row for row in table if row["site"] == site]) for site in sites]
    for training, test in (sheets, sheets[::-1]):
        run, result = tmp_path / training.stem, tmp_path / f"at-{test.stem}"
        lungscope("train", training, *recipe, "-o", run)
        lungscope("evaluate", run, test, "-o", result)
        auc = json.loads((result / "metrics.json").read_text())["macro_auc"]["value"]
        within = both["sites"]["within"]["macro_auc"]
        assert within["low"] < auc < within["high"]
        assert auc < both["macro_auc"]["low"]


# Model-labelled places in the series A0001, in LPS millimetres.
OFF_LUNG = {
    "right deltoid, under the skin": (-205, 195, -169),
    "left deltoid": (165, 205, -169),
    "right axilla": (-150, 180, -189),
    "right trapezius, on the table": (-110, 248, -129),
    "left shoulder blade": (90, 240, -129),
    "back, in the midline": (-10, 255, -229),
    "neck, beside the airway": (8, 140, -124),
    "liver": (-80, 150, -439),
    "beside the stomach's gas": (30, 82, -439),
}


def test_seeds_elsewhere_in_a_real_patient_are_off_the_lung(data, lungscope, tmp_path):
    table = [{"path": data / "ct/A0001", "seed": ",".join(map(str, seed))} for seed in OFF_LUNG.values()]
    notes = seed_notes(lungscope, write(tmp_path / "seeds.csv", table), tmp_path / "out")
    for place, row in zip(OFF_LUNG, table, strict=True):
        [note] = [note for note in notes if f"the seed {row['seed']} lies" in note]
        assert "far from any lung" in note or "outside the lung" in note, place
