"""Feature selection and the classifiers beside scikit-learn: milliseconds to fit, and to predict a quarter."""

import json
import subprocess
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from measure import RELEASE
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

# On the large table, LIBSVM's linear solver would run for many minutes.
SVM_STEPS = 100_000
PEERS = {
    "knn": KNeighborsClassifier(),
    "linear-svm": SVC(kernel="linear", probability=True, max_iter=SVM_STEPS),
    "rbf-svm": SVC(probability=True),
    "forest": RandomForestClassifier(n_jobs=-1),
    "logistic": LogisticRegression(),
}


def milliseconds(job: Callable[[], object]) -> float:
    start = time.perf_counter()
    job()
    return 1000 * (time.perf_counter() - start)


def select(rows: Any, labels: Any) -> Any:
    scores = make_pipeline(StandardScaler(), PCA(0.95)).fit(rows[: len(labels)]).transform(rows)
    return scores[:, Lasso(0.01).fit(scores[: len(labels)], labels).coef_ != 0]


def learn(peer: Any, rows: Any, labels: Any) -> Any:
    return peer.fit(rows[: len(labels)], labels).predict_proba(rows[len(labels) :])


def table(trained: int, width: int) -> Iterator[str]:
    """The features are 80 hidden factors and a little noise, so about as many components are kept as from CT."""
    random = np.random.default_rng(0)
    factors = random.normal(size=(trained * 4 // 3, 80))
    rows = (factors @ random.normal(size=(80, width)) + random.normal(size=(len(factors), width))).round(3)
    labels = (factors[:trained].sum(axis=1) + random.normal(0, 3, trained) > 0).astype(int)
    fits: list[object] = [(classifier, {}) for classifier in PEERS]
    request = json.dumps(dict(rows=rows.tolist(), labels=labels.tolist(), classes=2, selection={}, fits=fits))
    ours = json.loads(subprocess.check_output([RELEASE / "examples" / "classical"], input=request, text=True))
    jobs = {"PCA and LASSO": partial(select, rows, labels)}
    jobs |= {name: partial(learn, peer, np.array(ours["selected"]), labels) for name, peer in PEERS.items()}
    for (name, job), fit in zip(jobs.items(), [ours, *ours["fits"]], strict=True):
        our_time = 1000 * fit["seconds"]
        their_time = milliseconds(job)
        over = "over " if name == "linear-svm" and np.max(PEERS[name].n_iter_) >= SVM_STEPS else ""
        times = f"{our_time:,.1f} | {over}{their_time:,.1f} | {over}{their_time / our_time:.1f}×"
        yield f"| {trained:,} × {width:,} | {name} | {times} |"


def main() -> None:
    warnings.simplefilter("ignore")
    print("| Table | Step | lungscope, ms | scikit-learn, ms | Ratio |", "|---|---|--:|--:|--:|", sep="\n")
    for size in [(300, 4096), (10_000, 1024)]:
        for line in table(*size):
            print(line, flush=True)


if __name__ == "__main__":
    main()
