"""lungscope-stats against scikit-learn, SciPy and statsmodels."""

import json

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, special, stats
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.covariance import LedoitWolf
from statsmodels.stats import inter_rater, multitest

# scikit-learn warns about the undefined metrics that these tests set out to meet.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def ask(example):
    def run(**request):
        return json.loads(example("statistics", stdin=json.dumps(request, default=lambda a: a.ravel().tolist())))

    return run


def summarise(ask, truth, predicted, probabilities, patient, folds=0):
    classes = [str(index) for index in range(probabilities.shape[1])]
    cases = dict(truth=truth, predicted=predicted, probabilities=probabilities, patient=patient)
    return ask(summary=dict(cases, classes=classes, folds=folds))


def same(estimate, expected):
    return estimate["value"] == (None if np.isnan(expected) else pytest.approx(expected, abs=1e-12))


def fleiss(ratings):
    return inter_rater.fleiss_kappa(inter_rater.aggregate_raters(ratings)[0])


@pytest.mark.parametrize(
    "cases, classes, true_classes, predicted_classes, decimals",
    [
        pytest.param(300, 2, [0, 1], [0, 1], 9, id="two classes"),
        pytest.param(3000, 6, range(6), range(6), 9, id="six classes"),
        pytest.param(200, 3, range(3), range(3), 1, id="ties"),
        pytest.param(90, 4, range(4), [0, 1, 2], 2, id="never predicted"),
        pytest.param(90, 5, [0, 1, 3], [0, 1, 2, 3], 2, id="absent from the truth"),
        pytest.param(30, 3, [1], range(3), 2, id="one true class"),
        pytest.param(30, 3, range(3), [2], 0, id="one answer"),
    ],
)
def test_metrics_equal_scikit_learns(ask, cases, classes, true_classes, predicted_classes, decimals):
    random = np.random.default_rng(cases)
    truth = random.choice(true_classes, cases)
    logits = random.normal(size=(cases, classes)) + 1.5 * np.eye(classes)[truth]
    probabilities = special.softmax(logits, axis=1).round(decimals)
    predicted = np.array(predicted_classes)[logits[:, predicted_classes].argmax(axis=1)]
    ours = summarise(ask, truth, predicted, probabilities, np.arange(cases))

    assert ours["confusion"] == metrics.confusion_matrix(truth, predicted, labels=range(classes)).tolist()
    assert same(ours["accuracy"], metrics.accuracy_score(truth, predicted))
    assert same(ours["balanced_accuracy"], metrics.balanced_accuracy_score(truth, predicted))
    assert same(ours["kappa"], metrics.cohen_kappa_score(truth, predicted))
    assert same(ours["kappa_fleiss_form"], fleiss(np.c_[truth, predicted]))
    if len(true_classes) > 1 and len(predicted_classes) > 1:
        expected = inter_rater.cohens_kappa(np.array(ours["confusion"])).pvalue_two_sided
        assert ours["kappa"]["p_value"] == pytest.approx(expected, rel=1e-6, abs=1e-300)
    else:
        assert ours["kappa"]["p_value"] is None
    for average in ["macro", "weighted"]:
        means = metrics.precision_recall_fscore_support(truth, predicted, average=average)
        for name, expected in zip(["precision", "recall", "f1"], means[:3], strict=True):
            assert same(ours[f"{average}_{name}"], expected), (average, name)

    assert same(ours["brier_score"], metrics.brier_score_loss(truth, probabilities, labels=range(classes)))

    aucs = []
    average_precisions = []
    each = metrics.precision_recall_fscore_support(truth, predicted, labels=range(classes), zero_division=np.nan)
    for index, one in enumerate(ours["classes"]):
        precision, recall, f1, support = (column[index] for column in each)
        assert same(one["precision"], precision) and same(one["recall"], recall) and same(one["f1"], f1)
        assert one["support"] == support
        assert same(one["specificity"], metrics.recall_score(truth != index, predicted != index, zero_division=np.nan))
        assert same(one["npv"], metrics.precision_score(truth != index, predicted != index, zero_division=np.nan))
        assert same(one["brier_score"], metrics.brier_score_loss(truth == index, probabilities[:, index], pos_label=1))
        if 0 < support < cases:
            average_precisions.append(metrics.average_precision_score(truth == index, probabilities[:, index]))
            assert same(one["average_precision"], average_precisions[-1])
            check_precision_recall_curve(one["precision_recall"], truth == index, probabilities[:, index])
            aucs.append(metrics.roc_auc_score(truth == index, probabilities[:, index]))
            curve = np.c_[metrics.roc_curve(truth == index, probabilities[:, index], drop_intermediate=False)[:2]]
            assert same(one["auc"], aucs[-1])
            assert all(np.abs(curve - [point["fpr"], point["tpr"]]).sum(axis=1).min() < 1e-12 for point in one["roc"])
        else:
            undefined = [one["auc"], one["average_precision"], one["calibration"]["slope"]]
            assert all(estimate["value"] is None for estimate in [*undefined, one["calibration"]["intercept"]])
            assert one["precision_recall"] == one["decision_curve"] == []
    assert same(ours["macro_auc"], np.mean(aucs) if aucs else np.nan)
    assert same(ours["macro_average_precision"], np.mean(average_precisions) if aucs else np.nan)


def check_precision_recall_curve(ours, positive, score):
    precision, recall, _ = metrics.precision_recall_curve(positive, score)
    for point in ours:
        # Of the thresholds with one recall, the highest has the best precision.
        assert point["precision"] == pytest.approx(precision[np.isclose(recall, point["recall"])].max())
    assert ours[-1]["recall"] == 1
    assert len(ours) == len(set(recall)) - 1 if positive.sum() <= 200 else len(ours) <= 200


def miscalibrated(patients, rows_a_patient, slope, intercept):
    """Labels, a model's probabilities of class 1, and patients, each of whose rows are much alike."""
    random = np.random.default_rng(patients)
    patient = np.repeat(np.arange(patients), rows_a_patient)
    risk = random.normal(-0.5, 1.5, patients)
    truth = (random.random(patients) < special.expit(risk)).astype(int)[patient]
    logit = (risk[patient] + 0.3 * random.normal(size=len(patient)) - intercept) / slope
    return truth, special.expit(logit), patient


@pytest.mark.parametrize(
    "patients, rows_a_patient, slope, intercept, decimals, folds",
    [
        pytest.param(300, 1, 1, 0, 15, 0, id="calibrated"),
        pytest.param(30, 1, 3, 0.5, 15, 0, id="few and timid"),
        pytest.param(200, 1, 0.1, 0, 15, 0, id="far too sure"),
        pytest.param(200, 1, -1, 4, 15, 0, id="reversed and shifted"),
        pytest.param(200, 1, 0.4, 0, 1, 0, id="probabilities of 0 and 1"),
        pytest.param(80, 25, 0.7, -1, 15, 0, id="tiles"),
        pytest.param(80, 3, 0.7, -1, 15, 5, id="cross-validated"),
    ],
)
def test_calibration_equals_statsmodels(ask, patients, rows_a_patient, slope, intercept, decimals, folds):
    truth, score, patient = miscalibrated(patients, rows_a_patient, slope, intercept)
    score = score.round(decimals)
    summary = summarise(ask, truth, (score > 0.5).astype(int), np.c_[1 - score, score], patient, folds)
    ours = summary["classes"][1]["calibration"]

    clipped = score.clip(1e-6, 1 - 1e-6)
    assert ours["clipped"] == (clipped != score).sum()
    logit = special.logit(clipped)
    t = stats.t.ppf(0.975, np.bincount(truth).min() // rows_a_patient - 1)
    inflation = 1 + folds / (folds - 1) if folds else 1
    models = dict(
        slope=sm.GLM(truth, sm.add_constant(logit), sm.families.Binomial()),
        intercept=sm.GLM(truth, np.ones(len(truth)), sm.families.Binomial(), offset=logit),
    )
    for name, model in models.items():
        fit = model.fit(tol=1e-13)
        clustered = model.fit(tol=1e-13, cov_type="cluster", cov_kwds=dict(groups=patient, use_correction=False))
        margin = t * np.sqrt(inflation * max(fit.bse[-1] ** 2, clustered.bse[-1] ** 2 * patients / (patients - 1)))
        expected = fit.params[-1] + np.array([0, -margin, margin])
        assert [ours[name][part] for part in ("value", "low", "high")] == pytest.approx(expected, abs=1e-5), name


def test_net_benefit_follows_from_scikit_learns_confusion_matrices(ask):
    truth, score, patient = miscalibrated(400, 1, 0.8, 0)
    # Rounding puts every probability on a threshold.
    score = score.round(2)
    curve = summarise(ask, truth, truth, np.c_[1 - score, score], patient)["classes"][1]["decision_curve"]
    assert [point["threshold"] for point in curve] == [step / 100 for step in range(1, 100)]
    for point in curve:
        threshold = point["threshold"]
        for name, treated in [("model", score >= threshold), ("treat_all", score >= 0)]:
            false_positives, true_positives = metrics.confusion_matrix(truth, treated, normalize="all")[:, 1]
            assert point[name] == pytest.approx(true_positives - false_positives * threshold / (1 - threshold))


@pytest.mark.parametrize("rows_a_patient", [2, 40])
def test_intervals_of_probabilities_are_close_to_scipys_bootstrap(ask, rows_a_patient):
    truth, score, patient = miscalibrated(300, rows_a_patient, 1, 0)
    predicted = (score > 0.5).astype(int)
    ours = summarise(ask, truth, predicted, np.c_[1 - score, score], patient)["classes"][1]
    assert same(ours["average_precision"], metrics.average_precision_score(truth, score))

    def statistic(*drawn):
        weight = np.bincount(np.concatenate(drawn), minlength=300)[patient]
        return [
            np.average(truth[predicted == 0] == 0, weights=weight[predicted == 0]),
            np.average((score - truth) ** 2, weights=weight),
            metrics.average_precision_score(truth, score, sample_weight=weight),
        ]

    strata = [np.unique(patient[truth == label]) for label in (0, 1)]
    interval = stats.bootstrap(strata, statistic, n_resamples=1500, method="percentile", rng=0).confidence_interval
    for name, low, high in zip(["npv", "brier_score", "average_precision"], *interval, strict=True):
        assert [ours[name]["low"], ours[name]["high"]] == pytest.approx([low, high], abs=0.1 * (high - low)), name


def test_intervals_are_close_to_scipys_bootstrap_of_patients_within_class(ask):
    random = np.random.default_rng(0)
    patient = np.repeat(np.arange(200), random.integers(1, 6, 200))
    truth = (patient >= 130).astype(int)
    score = special.expit(1.4 * truth - 0.7 + random.normal(size=200)[patient] + 0.5 * random.normal(size=len(patient)))
    predicted = (score > 0.5).astype(int)
    ours = summarise(ask, truth, predicted, np.c_[1 - score, score], patient)

    def statistic(*drawn):
        weight = np.bincount(np.concatenate(drawn), minlength=200)[patient]
        return [
            np.average(truth == predicted, weights=weight),
            metrics.roc_auc_score(truth, score, sample_weight=weight),
            metrics.cohen_kappa_score(truth, predicted, sample_weight=weight),
        ]

    strata = np.arange(130), np.arange(130, 200)
    interval = stats.bootstrap(strata, statistic, n_resamples=1500, method="percentile", rng=random).confidence_interval
    for name, low, high in zip(["accuracy", "macro_auc", "kappa"], *interval, strict=True):
        assert [ours[name]["low"], ours[name]["high"]] == pytest.approx([low, high], abs=0.1 * (high - low)), name


def test_seven_pathologists_agree_as_statsmodels_finds(ask, data):
    table = np.loadtxt(data / "tables" / "seven-pathologists.csv", delimiter=",", skiprows=1, dtype=int)
    ratings = table[:, 1:] - 1
    majority = stats.mode(ratings, axis=1).mode
    request = dict(
        classes=[str(index) for index in range(ratings.max() + 1)],
        readers=[(str(index), column) for index, column in enumerate(ratings.T)],
    )

    among = ask(readers=dict(request, truth=[None] * len(ratings)))["fleiss_kappa"]
    assert same(among, fleiss(ratings))
    assert among["band"] == "moderate" and among["p_value"] < 1e-10
    rows = (np.arange(len(ratings)),)
    bootstrap = stats.bootstrap(
        rows, lambda drawn: fleiss(ratings[drawn]), n_resamples=1500, method="percentile", rng=0
    )
    assert [among["low"], among["high"]] == pytest.approx(list(bootstrap.confidence_interval), abs=0.015)

    for reader, column in zip(ask(readers=dict(request, truth=majority))["readers"], ratings.T, strict=True):
        assert same(reader["accuracy"], metrics.accuracy_score(majority, column))
        assert same(reader["kappa"], metrics.cohen_kappa_score(majority, column))


def test_the_p_value_among_readers_is_that_of_shuffled_ratings(ask):
    random = np.random.default_rng(1)
    ratings = random.choice(3, (150, 4), p=[0.6, 0.3, 0.1])
    ratings[:8] = ratings[:8, :1]
    readers = [(str(index), column) for index, column in enumerate(ratings.T)]
    ours = ask(readers=dict(classes=list("abc"), truth=[None] * 150, readers=readers))["fleiss_kappa"]
    spread = np.std([fleiss(random.permuted(ratings, axis=0)) for _ in range(1500)])
    assert stats.norm.isf(ours["p_value"] / 2) == pytest.approx(abs(ours["value"]) / spread, rel=0.06)


@pytest.mark.parametrize("sites, classes", [(2, 2), (5, 3), (45, 2)])
def test_the_site_test_equals_scipys(ask, sites, classes):
    random = np.random.default_rng(sites)
    site = random.integers(sites, size=120)
    label = random.integers(classes, size=120)
    table = stats.contingency.crosstab(site, label).count
    ours = ask(sites=table.tolist())

    assert ours["cramers_v"] == pytest.approx(stats.contingency.association(table), abs=1e-9)
    shuffled = stats.chi2_contingency(table, correction=False, method=stats.PermutationMethod(n_resamples=3000, rng=0))
    assert ours["p_value"] == pytest.approx(shuffled.pvalue, abs=0.04)

    def right(patient):
        others = np.arange(120) != patient
        local = others & (site == site[patient])
        votes = np.bincount(label[local if local.any() else others], minlength=classes)
        return (votes[label[patient]] == votes.max()) / (votes == votes.max()).sum()

    assert ours["site_accuracy"] == pytest.approx(np.mean([right(patient) for patient in range(120)]))


def test_with_many_cases_the_temperature_maximises_the_likelihood(ask):
    random = np.random.default_rng(0)
    truth = random.integers(4, size=5000)
    weights = random.uniform(0.2, 3, 5000)
    logits = 4 * (random.normal(size=(5000, 4)) + 1.5 * np.eye(4)[truth])

    def loss(temperature):
        return metrics.log_loss(truth, special.softmax(logits / temperature, axis=1), sample_weight=weights)

    ours = ask(temperature=dict(logits=logits, classes=4, truth=truth, weights=weights))
    assert ours == pytest.approx(optimize.minimize_scalar(loss, bounds=(0.25, 20)).x, rel=0.005)


@pytest.mark.parametrize("count", [1, 2, 7, 100])
def test_quartiles_equal_numpys(ask, count):
    values = np.random.default_rng(count).lognormal(size=count)
    ours = ask(quartiles=values)
    assert [ours["lower"], ours["median"], ours["upper"]] == pytest.approx(np.percentile(values, [25, 50, 75]))


@pytest.mark.parametrize("count, width", [(12, 400), (1300, 96), (50, 1)])
def test_distances_equal_ledoit_wolfs(ask, count, width):
    random = np.random.default_rng(count)
    mixed = random.normal(size=(count + 20, 8)) @ random.normal(size=(8, width))
    rows = np.maximum(mixed + 0.3 * random.normal(size=mixed.shape), 0).astype(np.float32).astype(float)
    rows[:count, 1::10] = 0
    ours = ask(distances=dict(fitted=rows[:count], width=width, rows=rows))
    assert ours == pytest.approx(np.sqrt(LedoitWolf().fit(rows[:count]).mahalanobis(rows)), rel=1e-4)


def paired_runs(ask, classes, patients_a_class, rows_a_patient, runs):
    random = np.random.default_rng(classes)
    patient = np.repeat(random.permutation(classes * patients_a_class), rows_a_patient)
    truth = patient % classes
    shared = random.normal(size=(classes * patients_a_class, classes))[patient]
    scores = [
        (shared + random.normal(size=shared.shape) + np.eye(classes)[truth] * (1 + run / 4)).round(1)
        for run in range(runs)
    ]
    common = dict(classes=[str(index) for index in range(classes)], truth=truth, predicted=truth, patient=patient)
    return truth, patient, scores, ask(pairs=[common | dict(probabilities=score) for score in scores])


@pytest.mark.parametrize("rows_a_patient", [1, 7])
def test_paired_aucs_are_delongs_and_obuchowskis(ask, rows_a_patient):
    """With patients of one size and two classes, the test is Welch's on each patient's mean placement value."""
    truth, patient, scores, [pair] = paired_runs(ask, 2, 25, rows_a_patient, runs=2)
    first, second = (np.sign(score[truth == 1, 1, None] - score[truth == 0, 1]) / 2 for score in scores)
    gain = first - second
    placements = [gain.mean(axis=axis).reshape(25, rows_a_patient).mean(axis=1) for axis in (1, 0)]
    expected = stats.ttest_ind(placements[0], placements[1] - gain.mean(), equal_var=False)
    ours = pair["classes"][1]
    assert ours["p_value"] == pytest.approx(expected.pvalue, rel=1e-6)
    assert [ours["difference"][end] for end in ("low", "high")] == pytest.approx(
        expected.confidence_interval(), abs=1e-7
    )


def test_macro_differences_match_a_jackknife_and_holms_correction(ask):
    truth, patient, scores, pairs = paired_runs(ask, 3, 40, 3, runs=4)

    def lead(kept):
        aucs = [[metrics.roc_auc_score(truth[kept] == c, score[kept, c]) for c in range(3)] for score in scores[:2]]
        return np.subtract(*aucs).mean()

    ours = pairs[0]["macro_auc"]["difference"]
    assert same(ours, lead(patient >= 0))
    error = np.std([lead(patient != one) for one in range(120)]) * np.sqrt(119)
    assert ours["high"] - ours["value"] == pytest.approx(stats.t.ppf(0.975, 117) * error, rel=0.02)
    for family in [pair["macro_auc"] for pair in pairs], [test for pair in pairs for test in pair["classes"]]:
        expected = multitest.multipletests([test["p_value"] for test in family], method="holm")[1]
        assert [test["holm_p_value"] for test in family] == pytest.approx(expected)


@pytest.mark.parametrize("classes", [2, 6])
def test_reliability_bins_equal_scikit_learns(ask, classes):
    random = np.random.default_rng(classes)
    truth = random.integers(classes, size=2000)
    # Rounding puts many probabilities on the edge of a bin.
    probabilities = special.softmax(2 * random.normal(size=(2000, classes)) + np.eye(classes)[truth], axis=1).round(2)
    predicted = probabilities.argmax(axis=1)
    sure = probabilities.max(axis=1)
    cases = dict(truth=truth, predicted=predicted, probabilities=probabilities, patient=np.arange(2000))
    ours = ask(reliability=dict(cases, classes=list("abcdef")[:classes]))

    accuracy, mean = calibration_curve(truth == predicted, sure, n_bins=10)
    counts = np.unique(np.ceil((10 * sure).round(6)), return_counts=True)[1]
    found = [(one["cases"], one["probability"], one["accuracy"]["value"]) for one in ours["bins"]]
    assert np.array(found) == pytest.approx(np.c_[counts, mean, accuracy])
    assert ours["calibration_error"] == pytest.approx(np.average(abs(accuracy - mean), weights=counts))


@pytest.mark.parametrize("cases, error_rate", [(150, 0.03), (150, 0.137), (900, 0.052)])
def test_conformal_thresholds_are_numpys_weighted_quantiles(ask, cases, error_rate):
    random = np.random.default_rng(cases)
    truth = random.choice(3, cases, p=[0.7, 0.25, 0.05])
    patient = random.integers(cases // 3, size=cases)
    probabilities = random.dirichlet([1, 1, 1], cases)
    request = dict(classes=3, truth=truth, probabilities=probabilities, patient=patient, error_rate=error_rate)
    for index, ours in enumerate(ask(conformal=request)["classes"]):
        members = patient[truth == index]
        # The conformal guarantee counts the new patient too, in the worst case, which is a probability of zero.
        values = np.r_[0, probabilities[truth == index, index]]
        votes = np.r_[1, 1 / np.bincount(members)[members]]
        expected = -np.quantile(-values, 1 - error_rate, weights=votes, method="inverted_cdf")
        assert ours == dict(patients=len(set(members)), threshold=pytest.approx(expected))


@pytest.mark.parametrize("decimals", [0, 12])
@pytest.mark.parametrize("sizes", [(1, 1), (3, 5), (300, 8), (9, 9), (400, 120), (2, 3, 1), (60, 50, 40, 70, 55)])
def test_balance_of_numbers_equals_scipys(ask, sizes, decimals):
    random = np.random.default_rng(sum(sizes))
    groups = [random.normal(0.7 * index, 3, size).round(decimals) for index, size in enumerate(sizes)]
    test, name = (stats.mannwhitneyu, "mann_whitney") if len(sizes) == 2 else (stats.kruskal, "kruskal_wallis")
    assert ask(balance_of_values=groups) == dict(test=name, p_value=pytest.approx(test(*groups).pvalue, rel=1e-7))


@pytest.mark.parametrize("shape", [(2, 2), (2, 4), (5, 3)])
def test_balance_of_categories_equals_scipys(ask, shape):
    table = np.random.default_rng(shape).integers(15, 40, shape)
    expected = stats.chi2_contingency(table).pvalue
    assert ask(balance_of_counts=table.tolist()) == dict(test="chi_square", p_value=pytest.approx(expected, rel=1e-7))
