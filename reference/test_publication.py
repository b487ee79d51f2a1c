"""The parts for a paper, against statsmodels, SciPy, scikit-learn and timm."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import timm
from PIL import Image
from scipy import stats
from sklearn.metrics import confusion_matrix
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.descriptivestats import sign_test
from statsmodels.stats.multitest import multipletests

CLASSES = ["ADC", "SCC", "SCLC"]


def write_table(path, columns):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path


def metrics_in(folder):
    return json.loads((folder / "metrics.json").read_text())


@pytest.mark.parametrize("patients", [150, 40])
def test_readers_against_the_model(lungscope, tmp_path, patients):
    random = np.random.default_rng(patients)
    truth = random.choice(CLASSES, 150)
    patient = np.arange(150) % patients

    def answers(accuracy):
        return np.where(random.random(150) < accuracy, truth, random.choice(CLASSES, 150))

    model = answers(0.7)
    readers = {f"reader_{name}": answers(accuracy) for name, accuracy in zip("abc", [0.4, 0.7, 0.95], strict=True)}
    readers["reader_a"][::5] = ""
    readers["reader_twin"] = model
    table = write_table(tmp_path / "read.csv", {"patient": patient, "label": truth, "prediction": model, **readers})
    lungscope("score", table, "-o", tmp_path / "out")
    found = metrics_in(tmp_path / "out")["readers"]

    expected = []
    for ratings, reader in zip(readers.values(), found, strict=True):
        rated = ratings != ""
        names = [entry["name"] for entry in reader["classes"]]
        assert reader["confusion"] == confusion_matrix(truth[rated], ratings[rated], labels=names).tolist()
        reader_right = (ratings == truth)[rated]
        model_right = (model == truth)[rated]
        assert reader["against_model"]["model_accuracy"] == pytest.approx(model_right.mean())
        differences = np.bincount(patient[rated], reader_right.astype(int) - model_right)
        if patients == 150:
            expected.append(mcnemar(confusion_matrix(reader_right, model_right), exact=True).pvalue)
        else:
            expected.append(sign_test(differences)[1] if differences.any() else 1.0)
    tests = [reader["against_model"] for reader in found]
    assert [test["p_value"] for test in tests] == pytest.approx(expected)
    assert [test["holm_p_value"] for test in tests] == pytest.approx(multipletests(expected, method="holm")[1])


def cohort(folder, name, labels, mean_age):
    """A sheet of feature files, one for each patient, and its columns."""
    random = np.random.default_rng(mean_age)
    paths = [f"{name}-{patient}.npy" for patient in range(len(labels))]
    for path, label in zip(paths, labels, strict=True):
        np.save(folder / path, random.normal(0.3 * CLASSES.index(label), 1, (12, 8)).astype(np.float32))
    columns = {
        "path": paths,
        "patient": [Path(path).stem for path in paths],
        "label": np.array(labels),
        "age": random.normal(mean_age, 8, len(labels)).round(),
        "NSE": random.lognormal(mean_age / 20, 1, len(labels)).round(2),
    }
    return write_table(folder / f"{name}.csv", columns), columns


def standardised_difference(first, second, ddof):
    return (second.mean() - first.mean()) / np.sqrt((first.var(ddof=ddof) + second.var(ddof=ddof)) / 2)


def test_table_one_and_probability_by_label(lungscope, tmp_path):
    development_sheet, development = cohort(tmp_path, "development", ["ADC", "ADC", "SCC"] * 15, 60)
    external_sheet, external = cohort(tmp_path, "external", CLASSES * 10, 70)
    settings = ["--recipe", "rose", "--set", "head.kind=mean", "--set", "clinical.columns=age"]
    lungscope("train", development_sheet, "-o", tmp_path / "run", *settings)
    lungscope("evaluate", tmp_path / "run", external_sheet, "-o", tmp_path / "test")
    publication = metrics_in(tmp_path / "test")["publication"]

    def row(variable, category=""):
        rows = publication["table_one"]["rows"]
        [found] = (row for row in rows if row["variable"].startswith(variable) and row["category"] == category)
        return found

    for name, scale in [("age", np.asarray), ("NSE", np.log)]:
        expected = standardised_difference(scale(development[name]), scale(external[name]), ddof=1)
        assert row(name)["standardised_difference"] == pytest.approx(expected)
        for cell, columns in zip(row(name)["cells"], [development, external], strict=True):
            quartiles = [cell["quartiles"][key] for key in ["lower", "median", "upper"]]
            assert quartiles == pytest.approx(np.percentile(columns[name], [25, 50, 75]))
    expected = standardised_difference(development["label"] == "ADC", external["label"] == "ADC", ddof=0)
    assert row("Label", "LUAD")["standardised_difference"] == pytest.approx(expected)

    [spread] = publication["probability_by_label"]
    with (tmp_path / "test" / "predictions.csv").open() as file:
        predictions = list(csv.DictReader(file))
    column = f"p_{spread['class']}"
    groups = [[float(case[column]) for case in predictions if case["label"] == label] for label, _ in spread["labels"]]
    medians = [quartiles["median"] for _, quartiles in spread["labels"]]
    assert medians == pytest.approx([np.median(group) for group in groups], abs=1e-4)
    assert spread["test"]["p_value"] == pytest.approx(stats.kruskal(*groups).pvalue, rel=1e-3)


@pytest.mark.parametrize(("encoder", "name"), [("resnet18", "resnet18"), ("xception", "legacy_xception")])
def test_the_layer_table_counts_the_parameters_that_timm_has(lungscope, tmp_path, encoder, name):
    random = np.random.default_rng(0)
    paths = [f"{patient}.png" for patient in range(12)]
    for path in paths:
        Image.fromarray(random.integers(60, 200, (64, 64, 3), dtype=np.uint8)).save(tmp_path / path)
    sheet = write_table(tmp_path / "sheet.csv", {"path": paths, "patient": paths, "label": CLASSES[:2] * 6})
    settings = ["head.kind=linear", "encoder.pretrained=false", "encoder.input=64", "split.folds=1", "train.epochs=1"]
    options = [word for setting in settings for word in ["--set", setting]]
    lungscope("train", sheet, "-o", tmp_path / "run", "--encoder", encoder, "--precision", "f32", *options)
    [network] = metrics_in(tmp_path / "run")["publication"]["networks"]
    expected = sum(parameter.numel() for parameter in timm.create_model(name, num_classes=2).parameters())
    assert sum(layer["parameters"] for layer in network["layers"]) == expected
