"""Selection, the classifiers and the rank tests against scikit-learn and SciPy, on radiomic features."""

import csv
import itertools
import json

import numpy as np
import pytest
from scipy import special, stats
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from statsmodels.stats import multitest

TRAINING_ROWS = 100
# Skips PCA and LASSO, which leaves more columns than training rows.
EVERY_COLUMN = dict(variance=0, alpha=0)


@pytest.fixture(scope="module")
def table(data):
    """The features, and the histology as 0 to 3."""
    with open(data / "tables" / "lung1-radiomics.csv") as file:
        cases = [case for case in csv.DictReader(file) if case["histology"]]
    rows = np.array([[cell for name, cell in case.items() if "original_" in name] for case in cases], np.float32)
    return rows.astype(float), np.unique([case["histology"] for case in cases], return_inverse=True)[1]


@pytest.fixture(params=[2, 4], ids=["SCC against the rest", "four classes"])
def labels(table, request):
    return table[1] if request.param == 4 else (table[1] == 3).astype(int)


@pytest.fixture
def fit(example):
    def run(rows, labels, *fits, **selection):
        cells = np.where(np.isnan(rows), None, rows).tolist()
        request = dict(labels=labels[:TRAINING_ROWS].tolist(), classes=len(set(labels)), selection=selection, fits=fits)
        answer = json.loads(example("classical", stdin=json.dumps(request | dict(rows=cells))))
        return np.array(answer["selected"]), answer

    return run


def standardised(rows):
    return np.nan_to_num(StandardScaler().fit(rows[:TRAINING_ROWS]).transform(rows))


def lasso_selected(rows, labels, alpha):
    lasso = Lasso(alpha, tol=1e-10, max_iter=1_000_000, precompute=True)
    weights = [lasso.fit(rows[:TRAINING_ROWS], labels[:TRAINING_ROWS] == label).coef_.copy() for label in set(labels)]
    return rows[:, np.any(weights, axis=0)]


@pytest.mark.parametrize("columns", [slice(None), slice(40)], ids=["wide", "tall"])
@pytest.mark.parametrize("variance, alpha", [(0.95, 0.01), (0.999, 0.05), (0.8, 0)])
def test_components_and_their_choice_equal_scikit_learns(fit, table, labels, columns, variance, alpha):
    rows = table[0][:, columns].copy()
    rows[::7, 3] = np.nan
    ours, answer = fit(rows, labels, variance=variance, alpha=alpha)
    scores = PCA(variance, svd_solver="full").fit(standardised(rows)[:TRAINING_ROWS]).transform(standardised(rows))
    assert answer["components"] == scores.shape[1]
    np.testing.assert_allclose(ours, lasso_selected(scores, labels, alpha) if alpha else scores, atol=1e-5)


@pytest.mark.parametrize("alpha", [0.01, 0.05])
def test_lasso_on_correlated_columns_equals_scikit_learns(fit, table, labels, alpha):
    ours, _ = fit(table[0], labels, variance=0, alpha=alpha)
    np.testing.assert_allclose(ours, lasso_selected(standardised(table[0]), labels, alpha), atol=1e-9)


@pytest.mark.parametrize("neighbours", [1, 5])
def test_neighbours_equal_scikit_learns(fit, table, labels, neighbours):
    rows, answer = fit(table[0], labels, ("knn", dict(neighbours=neighbours)))
    theirs = KNeighborsClassifier(neighbours).fit(rows[:TRAINING_ROWS], labels[:TRAINING_ROWS])
    np.testing.assert_allclose(
        answer["fits"][0]["probabilities"], theirs.predict_proba(rows[TRAINING_ROWS:]), atol=1e-12
    )


@pytest.mark.parametrize("cost, weights", [(1, None), (0.1, "balanced"), (100, None)])
def test_logistic_regression_equals_scikit_learns(fit, table, labels, cost, weights):
    rows, answer = fit(table[0], labels, ("logistic", dict(cost=cost, weigh_classes=bool(weights))))
    theirs = LogisticRegression(C=cost, class_weight=weights, solver="newton-cholesky", tol=1e-10)
    theirs.fit(rows[:TRAINING_ROWS], labels[:TRAINING_ROWS])
    np.testing.assert_allclose(
        answer["fits"][0]["probabilities"], theirs.predict_proba(rows[TRAINING_ROWS:]), atol=1e-5
    )


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("cost, weights, selection", [(1, None, {}), (3, "balanced", {}), (1, None, EVERY_COLUMN)])
def test_svm_decisions_equal_scikit_learns(fit, table, labels, kernel, cost, weights, selection):
    rows, answer = fit(table[0], labels, (f"{kernel}-svm", dict(cost=cost, weigh_classes=bool(weights))), **selection)
    theirs = SVC(C=cost, kernel=kernel, class_weight=weights, tol=1e-6, decision_function_shape="ovo")
    decisions = theirs.fit(rows[:TRAINING_ROWS], labels[:TRAINING_ROWS]).decision_function(rows[TRAINING_ROWS:])
    svm = answer["fits"][0]["stored"]["fitted"]["svm"]
    inputs = rows[TRAINING_ROWS:]
    if basis := svm["basis"]:
        inputs = np.exp(-basis["gamma"] * ((inputs[:, None] - basis["vectors"]) ** 2).sum(axis=2))
    ours = np.transpose([inputs @ machine["weights"] + machine["bias"] for machine in svm["machines"]])
    # LIBSVM's solver stops at a tolerance of 0.001 on the training rows. With two classes scikit-learn turns the sign.
    np.testing.assert_allclose(ours, decisions if decisions.ndim == 2 else -decisions[:, None], atol=0.02, rtol=0.01)
    if decisions.ndim == 1:
        logits = special.logit(answer["fits"][0]["probabilities"])[:, 1]
        assert stats.pearsonr(logits, -ours[:, 0]).statistic == pytest.approx(1)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_svm_probabilities_are_within_the_noise_of_the_folds(fit, table, kernel):
    # Histology is too faint in these features to calibrate on, so the classes are thirds of a noisy size.
    size = stats.rankdata(table[0][:, 3]) + np.random.default_rng(0).normal(0, 15, len(table[0]))
    labels = np.digitize(size, np.quantile(size, [1 / 3, 2 / 3]))
    rows, answer = fit(table[0], labels, *[(f"{kernel}-svm", dict(seed=seed)) for seed in range(10)])
    machines = [SVC(kernel=kernel, probability=True, random_state=seed) for seed in range(10)]
    theirs = [
        svm.fit(rows[:TRAINING_ROWS], labels[:TRAINING_ROWS]).predict_proba(rows[TRAINING_ROWS:]) for svm in machines
    ]
    ours = [one["probabilities"] for one in answer["fits"]]
    assert np.abs(np.mean(ours, axis=0) - np.mean(theirs, axis=0)).mean() < np.std(theirs, axis=0).mean()


def test_the_forest_is_within_scikit_learns_noise(fit, table, labels):
    seeds = range(10)
    truth = labels[TRAINING_ROWS:] == labels.max()
    rows, answer = fit(table[0], labels, *[("forest", dict(seed=seed)) for seed in seeds])
    forests = [
        RandomForestClassifier(random_state=seed).fit(rows[:TRAINING_ROWS], labels[:TRAINING_ROWS]) for seed in seeds
    ]
    theirs = np.array([forest.predict_proba(rows[TRAINING_ROWS:]) for forest in forests])
    ours = np.array([one["probabilities"] for one in answer["fits"]])
    aucs = [[roc_auc_score(truth, one[:, -1]) for one in runs] for runs in (ours, theirs)]
    assert abs(np.mean(aucs[0]) - np.mean(aucs[1])) < 1.5 * np.std(aucs[1])
    assert np.abs(ours.mean(axis=0) - theirs.mean(axis=0)).mean() < 0.5 * theirs.std(axis=0).mean()


@pytest.mark.parametrize("column", [0, 10, 15, 60])
def test_rank_tests_equal_scipys(example, table, column):
    def ask(**request):
        return json.loads(example("statistics", stdin=json.dumps(request, default=np.ndarray.tolist)))

    values = table[0][:, column]
    labels = table[1]
    groups = [values[labels == label] for label in range(4)]
    ours = ask(kruskal_wallis=groups)
    pairs = list(itertools.combinations(groups, 2))
    tests = [stats.mannwhitneyu(*pair) for pair in pairs]
    corrected = multitest.multipletests([test.pvalue for test in tests], method="holm")[1]
    assert ours["p_value"] == pytest.approx(stats.kruskal(*groups).pvalue)
    for one, (first, second), test, holm in zip(ours["pairs"], pairs, tests, corrected, strict=True):
        expected = [test.statistic / len(first) / len(second), test.pvalue, holm]
        assert [one["auc"], one["p_value"], one["holm_p_value"]] == pytest.approx(expected)

    positive = labels == 3
    ours = ask(discrimination=dict(scores=values, positive=positive, patients=np.arange(len(values))))
    auc = roc_auc_score(positive, values)
    p_value = stats.mannwhitneyu(values[positive], values[~positive]).pvalue
    assert [ours["auc"]["value"], ours["p_value"]] == pytest.approx([auc, p_value])
    assert ours["auc"]["low"] < auc < ours["auc"]["high"] and ours["predictive"] == (auc > 0.6 and p_value < 0.05)
