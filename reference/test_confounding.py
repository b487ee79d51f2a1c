"""The within-site statistics and the tests of confounders, against scikit-learn, SciPy and statsmodels."""

import csv
import json

import numpy as np
import pytest
from PIL import Image
from scipy import special, stats
from sklearn.metrics import roc_auc_score
from statsmodels.stats import multitest


def write(path, /, **columns):
    path.parent.mkdir(exist_ok=True)
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return path


def read(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def score(lungscope, folder, *options, **columns):
    lungscope("score", write(folder / "table.csv", **columns), "-o", folder / "scores", *options)
    return json.loads((folder / "scores" / "metrics.json").read_text())


def mixed_strata(positive, strata):
    masks = (strata == stratum for stratum in np.unique(strata))
    return [mask for mask in masks if 0 < positive[mask].sum() < mask.sum()]


def stratified_auc(positive, scores, strata):
    masks = mixed_strata(positive, strata)
    aucs = [roc_auc_score(positive[mask], scores[mask]) for mask in masks]
    return np.average(aucs, weights=[positive[mask].sum() * (~positive[mask]).sum() for mask in masks])


def confounded(rng, patients, skill, shares=(0.2, 0.7, 0.5, 0.0)):
    """Sites that differ in their share of positives, and scores with ties that follow both the site and the label."""
    site = rng.integers(len(shares), size=patients)
    share = np.array(shares)[site]
    positive = rng.random(patients) < share
    return site, positive, special.expit(3 * share - 1.5 + skill * positive + rng.normal(size=patients)).round(2)


def test_each_class_has_the_mean_of_its_sites_aucs_weighted_by_their_pairs(lungscope, tmp_path):
    rng = np.random.default_rng(0)
    site = rng.integers(4, size=400)
    label = np.where(rng.random(400) < 0.4, site % 3, rng.integers(3, size=400))
    probabilities = special.softmax(rng.normal(size=(400, 3)) + np.eye(3)[label] + np.eye(3)[site % 3], axis=1)
    columns = {f"p_{index}": probabilities[:, index] for index in range(3)}
    sites = score(lungscope, tmp_path, label=label, site=site, **columns)["sites"]

    expected = [stratified_auc(label == index, probabilities[:, index], site) for index in range(3)]
    assert sites["within"]["macro_auc"]["value"] == pytest.approx(np.mean(expected), abs=1e-12)
    for reported, auc in zip(sites["within"]["classes"], expected, strict=True):
        assert reported["auc"]["value"] == pytest.approx(auc, abs=1e-12)
        fpr, tpr = np.array([[point["fpr"], point["tpr"]] for point in reported["roc"]]).T
        assert np.trapezoid(tpr, fpr) == pytest.approx(auc, abs=0.003)
    for index, reported in enumerate(sites["by_site"]):
        auc = roc_auc_score(label[site == index], probabilities[site == index], multi_class="ovr")
        assert reported["macro_auc"]["value"] == pytest.approx(auc, abs=1e-12)


@pytest.mark.parametrize("skill", [0.0, 1.0])
def test_the_within_site_interval_holds_the_true_auc(lungscope, tmp_path, skill):
    rng = np.random.default_rng(1)
    truth = stats.norm.cdf(skill / np.sqrt(2))
    held = 0
    for _ in range(200):
        site, positive, scores = confounded(rng, 100, skill)
        reported = score(lungscope, tmp_path, label=positive.astype(int), site=site, p_1=scores)
        auc = reported["sites"]["within"]["macro_auc"]
        held += auc["low"] <= truth <= auc["high"]
    print(f"{held} of 200 intervals hold the true AUC")
    assert 184 <= held <= 198


def test_the_paired_test_within_sites_is_the_jackknife_over_patients(lungscope, tmp_path):
    rng = np.random.default_rng(2)
    site, positive, first = confounded(rng, 150, 1.5)
    second = np.clip(first + rng.normal(scale=0.3, size=150), 0, 1).round(2)
    # Some patients have several cases, and some of those have both labels.
    patient = np.unique(1000 * site + rng.integers(30, size=150), return_inverse=True)[1]
    for name, scores in [("first", first), ("second", second)]:
        columns = dict(case=range(150), patient=patient, site=site)
        score(lungscope, tmp_path / name, label=positive.astype(int), p_1=scores, **columns)
        write(tmp_path / name / "scores" / "splits.csv", fold=1 + patient % 5, **columns)
    lungscope("compare", tmp_path / "first" / "scores", tmp_path / "second" / "scores", "-o", tmp_path / "both")
    comparison = json.loads((tmp_path / "both" / "comparison.json").read_text())["within_sites"]["comparison"]
    reported = comparison["pairs"][0]["macro_auc"]

    def difference(kept):
        aucs = [stratified_auc(positive[kept], scores[kept], site[kept]) for scores in (first, second)]
        return aucs[0] - aucs[1]

    without = [difference(patient != left_out) for left_out in np.unique(patient)]
    # Nadeau and Bengio's factor for five folds.
    error = np.sqrt((len(without) - 1) * np.var(without) * (1 + 5 / 4))
    sides = [
        [len(set(patient[mask & side])) for side in (positive, ~positive)] for mask in mixed_strata(positive, site)
    ]
    value = difference(patient >= 0)
    assert reported["difference"]["value"] == pytest.approx(value, abs=1e-9)
    assert reported["p_value"] == pytest.approx(2 * stats.t.sf(abs(value) / error, sum(map(min, sides)) - 1), rel=1e-6)


def test_confounders_are_tested_as_scipy_does_and_corrected_as_statsmodels_does(lungscope, tmp_path):
    rng = np.random.default_rng(3)
    stain, positive, scores = confounded(rng, 300, 0.5, shares=(0.3, 0.6, 0.5))
    age = (60 + 4 * positive + rng.normal(scale=10, size=300)).round(1)
    sex = rng.choice(["F", "M"], 300)
    reported = score(lungscope, tmp_path, label=positive.astype(int), p_1=scores, stain=stain, age=age, sex=sex)
    found = {confounder["name"]: confounder for confounder in reported["confounders"]}

    tables = {
        name: stats.contingency.crosstab(values, positive).count for name, values in [("stain", stain), ("sex", sex)]
    }
    expected = {name: stats.chi2_contingency(table).pvalue for name, table in tables.items()}
    expected["age"] = stats.mannwhitneyu(age[positive], age[~positive]).pvalue
    corrected = multitest.multipletests(list(expected.values()), method="holm")[1]
    for (name, p_value), holm in zip(expected.items(), corrected, strict=True):
        assert [found[name]["p_value"], found[name]["holm_p_value"]] == pytest.approx([p_value, holm], rel=1e-6)
    assert found["stain"]["cramers_v"] == pytest.approx(stats.contingency.association(tables["stain"]))
    quintile = (5 * (stats.rankdata(age) - 0.5) / 300).astype(int)
    for name, strata in [("stain", stain), ("age", quintile)]:
        assert found[name]["auc_within"]["value"] == pytest.approx(stratified_auc(positive, scores, strata), abs=1e-12)


def test_many_unrelated_columns_seldom_give_a_caution(lungscope, tmp_path):
    rng = np.random.default_rng(4)
    alarms = 0
    for _ in range(100):
        patient = np.repeat(np.arange(60), rng.integers(1, 6, size=60))
        columns = {f"measure{index}": rng.normal(size=60)[patient].round(2) for index in range(10)}
        columns |= {f"group{index}": rng.choice(list("abcd"), 60)[patient] for index in range(10)}
        label = (patient < 30).astype(int)
        reported = score(lungscope, tmp_path, label=label, prediction=label, patient=patient, **columns)
        assert len(reported["confounders"]) == 20
        alarms += any(confounder["is_associated"] for confounder in reported["confounders"])
    print(f"{alarms} of 100 cohorts have a false alarm")
    assert alarms <= 9


def test_better_than_chance_is_the_stratified_rank_sum_test(lungscope, tmp_path):
    rng = np.random.default_rng(5)
    site, positive, scores = confounded(rng, 240, 0.6)
    label = np.where(positive, "SCC", "ADC")
    features = {f"noise{index}": rng.normal(size=240) for index in range(3)}
    sheet = write(tmp_path / "features.csv", patient=range(240), label=label, site=site, signal=scores, **features)
    lungscope("train", sheet, "--recipe", "ct-radiomics", "--set", "split.folds=5", "-o", tmp_path / "run")
    [contest] = json.loads((tmp_path / "run" / "metrics.json").read_text())["contests"]
    predicted = {int(row["patient"]): float(row["p_SCC"]) for row in read(tmp_path / "run" / "predictions.csv")}
    scores = np.array([predicted[patient] for patient in range(240)])

    statistic = variance = 0
    for mask in mixed_strata(positive, site):
        pairs = positive[mask].sum() * (~positive[mask]).sum()
        statistic += stats.mannwhitneyu(scores[mask & positive], scores[mask & ~positive]).statistic - pairs / 2
        variance += pairs * (mask.sum() + 1) / 12 * stats.tiecorrect(stats.rankdata(scores[mask]))
    z = (abs(statistic) - 0.5) / np.sqrt(variance * (1 + 5 / 4))
    model = contest["contenders"][0]
    assert contest["scope"] == "within_site"
    assert model["auc"]["value"] == pytest.approx(stratified_auc(positive, scores, site), abs=1e-9)
    assert model["p_value"] == pytest.approx(2 * stats.norm.sf(z), rel=1e-6)


def test_a_label_that_follows_the_format_of_real_images_gives_a_caution(lungscope, data, tmp_path):
    images = [row for row in read(data / "lc25000" / "cohort.csv") if row["label"] == "ADC"]
    photographs = list({row["patient"]: row["path"] for row in images}.values())[:24]
    paths = [tmp_path / f"{index}.{['png', 'jpg'][index % 2]}" for index in range(24)]
    for photograph, path in zip(photographs, paths, strict=True):
        Image.open(data / "lc25000" / photograph).save(path)
    sheet = write(tmp_path / "sheet.csv", path=paths, label=["ADC", "SCC"] * 12, patient=range(24))
    printed = lungscope("train", sheet, "--set", "head.kind=mean", "-o", tmp_path / "run").stdout
    assert "The file format predicts the label: alone it is correct for 100% of patients" in printed
