"""Real patients with random labels must give chance."""

import csv
import json
import random

import numpy as np
from scipy import stats

RUNS = 50
# At the promised 8 in 100.
MOST_EXCLUSIONS = 4
MEAN_POOLING = ["--set=head.kind=mean", "--set=split.by_site=false"]


def randomly_labelled(data, path, seed):
    """Writes a sheet of 100 TCGA patients, half of each label at random."""
    with open(data / "tcga-lung" / "cohort.csv", newline="") as file:
        rows = list(csv.DictReader(file))
    patients = random.Random(seed).sample(sorted({row["patient"] for row in rows}), 100)
    labels = dict(zip(patients, ["LUAD", "LUSC"] * 50, strict=True))
    chosen = [row for row in rows if row["patient"] in labels]
    lines = [f"{data / 'tcga-lung' / row['path']},{labels[row['patient']]},{row['patient']}" for row in chosen]
    path.write_text("\n".join(["path,label,patient", *lines]))
    return path


def metrics_of(lungscope, sheet, folder, *options):
    lungscope("train", sheet, "-o", folder, "--overwrite", *MEAN_POOLING, *options)
    return json.loads((folder / "metrics.json").read_text())


def test_a_cross_validated_interval_seldom_excludes_chance(lungscope, data, tmp_path):
    exclusions = 0
    for seed in range(RUNS):
        sheet = randomly_labelled(data, tmp_path / "sheet.csv", seed)
        auc = metrics_of(lungscope, sheet, tmp_path / "run")["macro_auc"]
        exclusions += not auc["low"] <= 0.5 <= auc["high"]
    assert exclusions <= MOST_EXCLUSIONS


def test_permuted_aucs_centre_on_chance_and_give_scipys_p_value(lungscope, data, tmp_path):
    sheet = randomly_labelled(data, tmp_path / "sheet.csv", 0)
    metrics = metrics_of(lungscope, sheet, tmp_path / "run", "--set=trust.permutations=40")
    test = metrics["retraining"]["permutation_test"]
    assert abs(test["observed"] - metrics["macro_auc"]["value"]) < 1e-9
    assert abs(np.mean(test["permuted"]) - 0.5) < 0.05
    reference = stats.monte_carlo_test(
        [test["observed"]],
        rvs=lambda size: np.reshape(test["permuted"], size),
        statistic=np.mean,
        n_resamples=40,
        alternative="greater",
    )
    assert abs(test["p_value"] - reference.pvalue) < 1e-12
