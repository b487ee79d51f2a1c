"""Mutations, numbers and survival on the TCGA bags, against the baselines, lifelines and scikit-survival."""

import numpy as np
import pandas as pd
import pytest
from lifelines import KaplanMeierFitter
from lifelines.statistics import logrank_test
from lifelines.utils import concordance_index
from scipy.stats import spearmanr
from sklearn.metrics import mean_absolute_error, r2_score
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.metrics import cumulative_dynamic_auc
from sksurv.util import Surv
from statsmodels.duration.hazard_regression import PHReg
from test_cohorts import cohort, read_metrics, write_sheet

MEAN = "--set=head.kind=mean"
# The baselines in five folds by patient, less the margin that they must be matched within.
SURVIVAL_C_INDEX = 0.58 - 0.02
TP53_AUC = 0.70 - 0.02


@pytest.fixture(scope="module")
def clinical(data):
    return data / "tcga-lung" / "patients.csv"


@pytest.fixture(scope="module")
def tested(lungscope, data, clinical, tmp_path_factory):
    """The results at half of the sites, of a model from the others."""
    folder = tmp_path_factory.mktemp("targets")
    rows = cohort(data / "tcga-lung")
    held_out = sorted({row["site"] for row in rows})[::2]
    train = write_sheet(folder / "train.csv", [row for row in rows if row["site"] not in held_out])
    test = write_sheet(folder / "test.csv", [row for row in rows if row["site"] in held_out])
    targets = ["--survival=days,died", "--value=age", "--set=clinical.baselines=sex"]
    lungscope("train", train, "--clinical", clinical, "-o", folder / "run", MEAN, *targets)
    lungscope("evaluate", folder / "run", test, "--clinical", clinical, "-o", folder / "test")
    return folder / "test"


def test_survival_statistics_match_lifelines_and_scikit_survival(tested, clinical):
    ours = read_metrics(tested / "survival-days")
    cases = pd.read_csv(tested / "survival-days" / "predictions.csv", float_precision="round_trip")
    patients = cases.groupby("patient")[["time", "event", "estimate"]].mean()
    assert ours["c_index"]["value"] == pytest.approx(
        concordance_index(patients.time, -patients.estimate, patients.event)
    )

    outcomes = Surv.from_arrays(patients.event == 1, patients.time)
    times = [point["time"] for point in ours["time_dependent_auc"]]
    aucs, _ = cumulative_dynamic_auc(outcomes, outcomes, patients.estimate, times)
    assert [point["auc"]["value"] for point in ours["time_dependent_auc"]] == pytest.approx(aucs)

    groups = ours["risk_groups"]
    is_high = patients.estimate > 0
    low, high = patients[~is_high], patients[is_high]
    assert groups["log_rank_p_value"] == pytest.approx(logrank_test(low.time, high.time, low.event, high.event).p_value)
    for curve, group in zip(groups["curves"], [low, high], strict=True):
        times, survival = np.transpose(curve["steps"])
        assert survival == pytest.approx(KaplanMeierFitter().fit(group.time, group.event).predict(times).values)

    is_male = pd.read_csv(clinical, index_col="patient").sex.reindex(patients.index).map({"MALE": 1, "FEMALE": 0})
    cox = CoxPHSurvivalAnalysis().fit(np.column_stack([is_high, is_male.fillna(is_male.mean())]), outcomes)
    assert groups["adjusted_hazard_ratio"]["value"] == pytest.approx(np.exp(cox.coef_[0]), rel=1e-4)


def test_the_interval_of_a_hazard_ratio_matches_statsmodels(tested):
    ratio = read_metrics(tested / "survival-days")["risk_groups"]["hazard_ratio"]
    cases = pd.read_csv(tested / "survival-days" / "predictions.csv")
    patients = cases.groupby("patient")[["time", "event", "estimate"]].mean()
    fit = PHReg(patients.time, (patients[["estimate"]] > 0).astype(float), patients.event).fit()
    assert [ratio["low"], ratio["high"]] == pytest.approx(np.exp(fit.conf_int()[0]), rel=1e-3)


def test_the_metrics_of_a_number_match_scikit_learn(tested):
    ours = read_metrics(tested / "age")
    cases = pd.read_csv(tested / "age" / "predictions.csv")
    assert ours["mae"]["value"] == pytest.approx(mean_absolute_error(cases.value, cases.estimate))
    assert ours["r2"]["value"] == pytest.approx(r2_score(cases.value, cases.estimate))
    assert ours["spearman"]["value"] == pytest.approx(spearmanr(cases.value, cases.estimate).statistic)
    assert ours["interval_coverage"]["value"] == pytest.approx(cases.value.between(cases.low, cases.high).mean())


def test_survival_and_tp53_match_their_baselines(lungscope, data, clinical, tmp_path):
    sheet = data / "tcga-lung" / "cohort.csv"
    lungscope("train", sheet, "--clinical", clinical, "--survival=days,died", "-o", tmp_path / "survival", MEAN)
    survival = read_metrics(tmp_path / "survival")
    assert survival["c_index"]["value"] >= SURVIVAL_C_INDEX
    assert survival["baselines"][0]["name"] == "stage alone"
    assert survival["baselines"][0]["c_index"]["value"] == pytest.approx(0.60, abs=0.02)

    luad = write_sheet(tmp_path / "luad.csv", [row for row in cohort(data / "tcga-lung") if row["label"] == "LUAD"])
    lungscope(
        "train", luad, "--clinical", clinical, "--label=TP53", "-o", tmp_path / "tp53", "--set=split.by_site=false"
    )
    assert read_metrics(tmp_path / "tp53")["macro_auc"]["value"] >= TP53_AUC


def test_shuffled_targets_give_chance_through_python(package, data, clinical, tmp_path):
    table = pd.read_csv(clinical)
    table["patient"] = np.random.default_rng(0).permutation(table.patient)
    table.to_csv(tmp_path / "shuffled.csv", index=False)
    recipe = package.Recipe("biopsy", {"head.kind": "mean", "split.by_site": False})
    targets = {"label": "TP53", "value": "age", "survival": ("days", "died")}
    sheet = data / "tcga-lung" / "cohort.csv"
    run = package.train(sheet, tmp_path / "run", recipe, clinical=tmp_path / "shuffled.csv", **targets)
    assert all(row["holm_p_value"] > 0.05 for row in run.metrics["targets"])
    c_index = run.targets["survival (days, died)"].metrics["c_index"]
    assert c_index["low"] < 0.5 < c_index["high"]


def test_python_makes_a_sheet_and_scores_and_compares_runs(package, data, tmp_path):
    made = package.sheet(data / "tcga-lung/bags", tmp_path / "sheet.csv", table=data / "tcga-lung/cohort.csv")
    assert sum(made.labels.values()) == 626
    recipe = package.Recipe("biopsy", {"head.kind": "mean", "split.by_site": False, "train.epochs": 2})
    run = package.train(made, tmp_path / "run", recipe)
    scored = package.score(run.folder / "predictions.csv", tmp_path / "scored")
    assert scored.metrics["macro_auc"]["value"] == run.metrics["macro_auc"]["value"]
    assert package.compare([run, scored], tmp_path / "both").report.exists()
