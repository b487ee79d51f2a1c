"""The whole job on real cohorts, against the baselines and scikit-learn."""

import csv
import json
import re
import shutil

import h5py
import numpy as np
import openpyxl
import pytest
import torch
from PIL import Image
from sklearn import metrics

# The baselines' results in five-fold cross-validation by patient, less a margin for noise.
TCGA_AUC = 0.963 - 0.01
LC25000_ACCURACY = 0.962 - 0.01
TMAD_AUC = 0.864 - 0.02
# The top of the baselines' range when whole sites are held out.
TCGA_UNSEEN_SITES_AUC = 0.72


def rows_of(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def write_sheet(path, rows):
    with open(path, "w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def cohort(folder):
    return [row | {"path": folder / row["path"]} for row in rows_of(folder / "cohort.csv")]


def read_metrics(run):
    return json.loads((run / "metrics.json").read_text())


def diagnose(lungscope, *arguments):
    return [json.loads(line) for line in lungscope("diagnose", *arguments, "--json").stdout.splitlines()]


@pytest.fixture(scope="module")
def tcga(lungscope, data, tmp_path_factory):
    run = tmp_path_factory.mktemp("tcga")
    lungscope("train", data / "tcga-lung" / "cohort.csv", "--recipe", "biopsy", "-o", run)
    return run


@pytest.fixture(scope="module")
def lc25000(lungscope, data, tmp_path_factory):
    run = tmp_path_factory.mktemp("lc25000")
    lungscope("train", data / "lc25000" / "cohort.csv", "--recipe", "biopsy", "-o", run)
    return run


def test_tcga_matches_the_baseline_and_beats_it_on_unseen_sites(tcga):
    reported = read_metrics(tcga)
    assert reported["cases"] == 626
    assert reported["macro_auc"]["value"] >= TCGA_AUC
    assert reported["sites"]["unseen"]["macro_auc"]["value"] > TCGA_UNSEEN_SITES_AUC
    assert reported["sites"]["test"]["p_value"] < 0.01


def test_lc25000_matches_the_baseline(lc25000):
    reported = read_metrics(lc25000)
    assert reported["cases"] == 2240
    assert reported["accuracy"]["value"] >= LC25000_ACCURACY


def test_lc25000_is_mostly_confident_and_then_right(lc25000):
    reported = read_metrics(lc25000)
    assert reported["statuses"]["confident"] >= 0.8 * reported["cases"]
    assert reported["confident_accuracy"]["value"] >= 0.97
    assert reported["statuses"]["out_of_scope"] + reported["statuses"]["inadequate"] <= 0.05 * reported["cases"]
    assert all(entry["covered"]["value"] >= 0.95 for entry in reported["coverage"]["classes"])


def test_lc25000s_copies_share_a_fold_under_ids_of_their_own_so_random_labels_give_chance(lungscope, data, tmp_path):
    """The photographs are the half that the method was not developed on."""
    rows = cohort(data / "lc25000")
    photographs = sorted({row["patient"] for row in rows})[1::2]
    labels = dict(zip(photographs, np.random.default_rng(0).choice(["ADC", "SCC"], len(photographs)), strict=True))
    rows = [row for row in rows if row["patient"] in labels]
    sheet = [{"path": row["path"], "label": labels[row["patient"]], "patient": row["path"].stem} for row in rows]
    done = lungscope("train", write_sheet(tmp_path / "random.csv", sheet), "-o", tmp_path / "run")
    # Two of these photographs show the same field, so a perfect result is one picture fewer.
    pictures = re.search(r"near-duplicates of (\d+) pictures", done.stderr)
    assert pictures and abs(int(pictures[1]) - len(photographs)) <= 2
    folds = {row["case"]: row["fold"] for row in rows_of(tmp_path / "run" / "splits.csv")}
    assert len({(row["patient"], folds[row["path"].stem]) for row in rows}) <= 1.01 * len(photographs)
    reported = read_metrics(tmp_path / "run")
    assert reported["macro_auc"]["value"] == pytest.approx(0.5, abs=0.08)


def test_tmad_has_no_near_duplicates_and_is_near_the_baseline(lungscope, data, tmp_path):
    done = lungscope("train", data / "tmad" / "cohort.csv", "--set", "head.kind=mean", "-o", tmp_path)
    assert "are near-duplicates" not in done.stderr
    reported = read_metrics(tmp_path)
    assert reported["patients"] == 190
    assert reported["macro_auc"]["value"] >= TMAD_AUC


def test_the_default_beats_the_baseline_on_tmad(lungscope, data, tmp_path):
    lungscope("train", data / "tmad" / "cohort.csv", "-o", tmp_path)
    assert read_metrics(tmp_path)["macro_auc"]["value"] >= 0.865


def draw_patients(rows, labels, count, seed):
    """The rows of so many patients of each label, and the others."""
    random = np.random.default_rng(seed)
    of_label = [sorted({row["patient"] for row in rows if row["label"] == label}) for label in labels]
    drawn = {patient for patients in of_label for patient in random.choice(patients, count, replace=False)}
    return [row for row in rows if row["patient"] in drawn], [row for row in rows if row["patient"] not in drawn]


def test_adapting_lc25000_to_tmad_brings_it_into_scope_and_changes_nothing_at_home(lungscope, lc25000, data, tmp_path):
    results = []
    for seed in range(4):
        local, others = draw_patients(cohort(data / "tmad"), ["ADC", "SCC"], 20, seed)
        adapted = tmp_path / f"adapted-{seed}"
        lungscope("adapt", lc25000, write_sheet(tmp_path / "local.csv", local), "-o", adapted)
        lungscope("evaluate", adapted, write_sheet(tmp_path / "others.csv", others), "-o", tmp_path / "test")
        results.append(read_metrics(tmp_path / "test"))
    assert all(result["statuses"]["out_of_scope"] <= 0.1 * result["cases"] for result in results)
    # Logistic regressions at home and on the local patients, averaged, give 0.81 and 0.73 on such draws.
    assert np.mean([result["macro_auc"]["value"] for result in results]) > 0.81
    assert np.mean([result["balanced_accuracy"]["value"] for result in results]) > 0.73
    covered = [[entry["covered"]["value"] for entry in result["coverage"]["classes"][1:]] for result in results]
    assert np.mean(covered, axis=0).min() >= 0.95

    home = write_sheet(tmp_path / "home.csv", cohort(data / "lc25000")[::8])
    before, after = ([case["probabilities"] for case in diagnose(lungscope, run, home)] for run in (lc25000, adapted))
    assert np.mean([first == second for first, second in zip(before, after, strict=True)]) >= 0.98
    (skin,) = diagnose(lungscope, adapted, data / "slides" / "cmu-1-small-region.svs")
    assert skin["call"] is None


def test_twelve_patients_a_class_give_calls_that_hold(lungscope, data, tmp_path):
    few, others = draw_patients(cohort(data / "lc25000"), ["benign", "ADC", "SCC"], 12, 0)
    lungscope("train", write_sheet(tmp_path / "few.csv", few), "-o", tmp_path / "run")
    lungscope("evaluate", tmp_path / "run", write_sheet(tmp_path / "others.csv", others), "-o", tmp_path / "test")
    calls = [row for row in rows_of(tmp_path / "test" / "predictions.csv") if row["call"]]
    holds = [row["call"] == row["label"] or (row["call"] == "malignant" and row["label"] != "benign") for row in calls]
    assert len(calls) >= 0.6 * len(others) and np.mean(holds) >= 0.95


def test_the_predominant_growth_pattern_is_learnt_from_case_labels(lungscope, data, tmp_path):
    lungscope("train", data / "tcga-lung" / "patterns.csv", "--recipe", "patterns-predominant", "-o", tmp_path)
    reported = read_metrics(tmp_path)
    assert reported["cases"] == 185
    assert reported["macro_auc"]["value"] > 0.7
    assert reported["kappa"]["value"] > 0.2


def test_a_runs_metrics_are_scikit_learns_for_its_table(lc25000):
    rows = rows_of(lc25000 / "predictions.csv")
    reported = read_metrics(lc25000)
    truth, predicted = ([row[column] for row in rows] for column in ("label", "prediction"))
    probabilities = [[float(row[f"p_{name}"]) for name in sorted(set(truth))] for row in rows]
    expected = {
        "accuracy": metrics.accuracy_score(truth, predicted),
        "macro_auc": metrics.roc_auc_score(truth, probabilities, multi_class="ovr"),
        "macro_f1": metrics.f1_score(truth, predicted, average="macro"),
        "weighted_f1": metrics.f1_score(truth, predicted, average="weighted"),
        "kappa": metrics.cohen_kappa_score(truth, predicted),
    }
    assert {name: reported[name]["value"] for name in expected} == pytest.approx(expected, abs=1e-12)


def test_a_lung_model_gives_no_call_on_other_organs_or_on_glass(lungscope, lc25000, data, tmp_path):
    Image.new("RGB", (900, 900), (244, 243, 245)).save(tmp_path / "glass.png")
    skin, glass = diagnose(lungscope, lc25000, data / "slides" / "cmu-1-small-region.svs", tmp_path / "glass.png")
    (neck,) = diagnose(lungscope, lc25000, data / "slides" / "tcga-jpeg2000-no-scale.svs", "--slide-mpp", 0.25)
    assert [(case["status"], case["call"]) for case in (skin, neck, glass)] == [
        ("out_of_scope", None),
        ("out_of_scope", None),
        ("inadequate", None),
    ]


def test_a_tile_model_learns_real_tissue_and_gives_no_call_on_other_organs(lungscope, data, tmp_path):
    """Small tiles and few epochs keep this quick; docs/validation.md has the recipe's full run."""
    # A fold calibrates on its own validation patients, and a confident call needs 19 of each class.
    settings = ["encoder.input=48", "train.batch=16", "train.epochs=15", "split.folds=3", "split.validation=0.2"]
    quick = [f"--set={setting}" for setting in settings]
    lungscope("train", data / "lc25000" / "cohort.csv", "--recipe", "biopsy-scratch-cnn", "-o", tmp_path, *quick)
    reported = read_metrics(tmp_path)
    assert reported["macro_auc"]["value"] > 0.96
    assert reported["confident_accuracy"]["value"] > 0.95
    (skin,) = diagnose(lungscope, tmp_path, data / "slides" / "cmu-1-small-region.svs")
    (neck,) = diagnose(lungscope, tmp_path, data / "slides" / "tcga-jpeg2000-no-scale.svs", "--slide-mpp", 0.25)
    assert [(case["status"], case["call"]) for case in (skin, neck)] == [("out_of_scope", None)] * 2


def test_lower_precision_costs_at_most_half_a_point_of_accuracy(lungscope, lc25000, data, tmp_path):
    """Trains at each precision on four folds, and tests each model at both on the fifth."""
    folds = {row["patient"]: row["fold"] for row in rows_of(lc25000 / "splits.csv")}
    rows = [row | {"split": "test" if folds[row["patient"]] == "0" else "train"} for row in cohort(data / "lc25000")]
    sheet = write_sheet(tmp_path / "all.csv", rows)
    test = write_sheet(tmp_path / "test.csv", [row for row in rows if row["split"] == "test"])
    accuracies = {}
    for trained in ("f32", "auto"):
        lungscope("train", sheet, "-o", tmp_path / trained, "--precision", trained)
        for run in ("f32", "auto"):
            lungscope("evaluate", tmp_path / trained, test, "-o", tmp_path / "test", "--precision", run)
            accuracies[trained, run] = read_metrics(tmp_path / "test")["accuracy"]["value"]
    assert all(accuracy >= accuracies["f32", "f32"] - 0.005 for accuracy in accuracies.values()), accuracies


def test_evaluate_names_the_models_own_patients(lungscope, tcga, data, tmp_path):
    done = lungscope("evaluate", tcga, data / "tcga-lung" / "cohort.csv", "-o", tmp_path, status=2)
    assert "563 patients" in done.stderr
    assert "TCGA-05-4244" in done.stderr
    assert b"TCGA-05" not in (tcga / "model.safetensors").read_bytes()


def test_every_kind_of_feature_file_gives_the_same_answer(lungscope, tcga, data, tmp_path):
    published = sorted((data / "tcga-lung" / "pt").glob("*.pt"))[0]
    shutil.copy(published, tmp_path)
    # Values that half precision holds exactly, so that every copy has the same numbers.
    bag = torch.load(published).half().float().numpy()
    same = tmp_path / "same"
    same.mkdir()
    for name, array in {
        "plain": bag,
        "double": bag.astype("f8"),
        "half": bag.astype("f2"),
        "columns": np.asfortranarray(bag),
        "batch": bag[None],
    }.items():
        np.save(same / f"{name}.npy", array)
        torch.save(torch.from_numpy(array), same / f"{name}-tensor.pt")
    torch.save(torch.from_numpy(np.concatenate([bag * 0, bag]))[len(bag) :], same / "view.pt")
    for name, dataset, options in [
        ("contiguous", "features", {}),
        ("trident", "features", {"chunks": (1, bag.shape[1]), "maxshape": (None, bag.shape[1])}),
        ("gzip", "features", {"compression": "gzip"}),
        ("stamp", "feats", {"dtype": "f2"}),
    ]:
        with h5py.File(same / f"{name}.h5", "w") as file:
            file.create_dataset(dataset, data=bag, **options)
    answers = diagnose(lungscope, tcga, same)
    assert len(answers) == 15
    assert all(answer["probabilities"] == answers[0]["probabilities"] for answer in answers)
    (original,) = diagnose(lungscope, tcga, tmp_path / published.name)
    assert original["probabilities"] == pytest.approx(answers[0]["probabilities"], abs=0.01)


def test_a_pickle_is_never_run(lungscope, tcga, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return shutil.os.mkdir, (str(tmp_path / "ran"),)

    torch.save([torch.zeros(2, 192), MakesAFolder()], tmp_path / "odd.pt")
    assert "not one whole tensor" in lungscope("diagnose", tcga, tmp_path / "odd.pt", status=1).stderr
    assert not (tmp_path / "ran").exists()


def test_a_workbook_reads_as_its_csv_does(lungscope, data, tmp_path):
    rows = [row | {"patient": number // 2} for number, row in enumerate(cohort(data / "tcga-lung")[::8])]
    book = openpyxl.Workbook()
    book.active.append(["Notes on this study"])
    sheet = book.create_sheet("Cases")
    for row in [["Our cohort"], [], ["Path", "Label", "Patient ID", "Site"]]:
        sheet.append(row)
    for row in rows:
        sheet.append([str(row["path"]), row["label"], float(row["patient"]), row["site"]])
    book.save(tmp_path / "cohort.xlsx")
    for path in (tmp_path / "cohort.xlsx", write_sheet(tmp_path / "cohort.csv", rows)):
        lungscope("train", path, "-o", tmp_path / path.suffix[1:], "--set", "train.epochs=1")
    assert rows_of(tmp_path / "xlsx" / "predictions.csv") == rows_of(tmp_path / "csv" / "predictions.csv")


def test_a_published_table_of_markers_reads_as_it_is(lungscope, data, tmp_path):
    table = data / "tables" / "cancerseek-markers.csv"
    rng = np.random.default_rng(0)
    rows = []
    # The table gives some controls the same id, "NL", so no case can be joined to them.
    for number, row in enumerate(row for row in rows_of(table) if row["patient_id"] != "NL"):
        np.save(tmp_path / f"{number}.npy", rng.standard_normal((1, 4), "f4"))
        label = "malignant" if row["tumor_type"] == "Lung" else "benign"
        rows.append({"path": f"{number}.npy", "label": label, "patient": row["patient_id"]})
    sheet = write_sheet(tmp_path / "cohort.csv", rows)
    quick = ["--set", "train.rate=0.003", "--set", "train.epochs=10", "--set", "split.folds=5"]
    lungscope("train", sheet, "--recipe", "rose-hmlcs", "--clinical", table, "-o", tmp_path / "run", *quick)
    # The features are noise, so all that is learnt comes from the markers.
    assert read_metrics(tmp_path / "run")["macro_auc"]["low"] > 0.6
