"""The labelled data sets of the papers' experiments, and the jobs that score a selection on them."""

import time
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import scipy.io
from experiment import configured, counts_of, depends_on_size, fitted, subsets
from sklearn import datasets
from sklearn.preprocessing import scale

from ufs_scale.evaluation import classification_accuracy, compare, redundancy
from ufs_scale.evaluation.experiment import ALL, RANDOM, kmeans_scores

UCI_SETS = {"wine": datasets.load_wine, "breast cancer": datasets.load_breast_cancer, "digits": datasets.load_digits}
_MOST_FOR_REDUNDANCY = 300


@cache
def load(data: Path, name: str, standardised: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """The UCI sets come with scikit-learn. Their columns have different units, so they are always standardised."""
    if name in UCI_SETS:
        X, labels = UCI_SETS[name](return_X_y=True)
        return scale(X), labels
    stored = scipy.io.loadmat(data / "classic" / f"{name}.mat")
    X = stored["X"].astype(np.float64)
    return scale(X) if standardised else X, stored["Y"].ravel()


def kmeans_on_all(X: np.ndarray, labels: np.ndarray, n_runs: int) -> dict[str, float]:
    scores = kmeans_scores(X, labels, [np.arange(X.shape[1])] * n_runs)
    return {"ACC": scores["acc_mean"], "NMI": scores["nmi_mean"]}


def compared(
    X: np.ndarray, labels: np.ndarray, method: str, protocol: str, settings: dict, sizes: Sequence[float], n_runs: int
) -> list[tuple[np.ndarray, dict[str, float]]]:
    """Return the selected columns and their scores, for each size."""
    n_classes = len(set(labels))
    if method in (ALL, RANDOM):
        scored = cache(lambda columns: kmeans_on_all(X[:, columns], labels, n_runs))
        return [(own, scored(tuple(own))) for own in subsets(X, n_classes, method, protocol, settings, sizes)]
    found = compare(
        X,
        labels,
        methods=[configured(n_classes, method, protocol, settings)],
        sizes=counts_of(sizes, X.shape[1]),
        n_runs=n_runs,
        refit=depends_on_size(method, protocol, settings),
        baselines=False,
        normalize=None,
    )
    scores = found.table.rename(columns={"acc_mean": "ACC", "nmi_mean": "NMI"})[["ACC", "NMI"]]
    return list(zip(found.features, scores.to_dict("records"), strict=True))


def clustering(
    data: Path, name: str, entry: str, method: str, protocol: str, settings: dict, sizes: Sequence[float]
) -> list[dict]:
    """The protocol of the URLUFS and DHLFS papers: the mean of 20 k-means runs."""
    results = compared(*load(data, name), method, protocol, settings, sizes, 20)
    return [{"size": size} | scores for size, (_, scores) in zip(sizes, results, strict=True)]


def classification(
    data: Path, name: str, entry: str, method: str, protocol: str, settings: dict, sizes: Sequence[float]
) -> list[dict]:
    """The protocol of the concave self-representation paper: standardised columns and 10 k-means runs."""
    X, labels = load(data, name, standardised=True)
    results = compared(X, labels, method, protocol, settings, sizes, 10)
    return [
        {"size": size, "classification": 100 * classification_accuracy(X[:, columns], labels)}
        | {"redundancy": redundancy(X[:, columns]) if len(columns) <= _MOST_FOR_REDUNDANCY else np.nan}
        | scores
        for size, (columns, scores) in zip(sizes, results, strict=True)
    ]


def history(
    data: Path, name: str, entry: str, method: str, settings: dict, attribute: str = "objective_"
) -> list[dict]:
    X, labels = load(data, name)
    values = np.ravel(getattr(fitted(X, len(set(labels)), method, "grid", settings, min(30, X.shape[1])), attribute))
    return [{"iteration": i, "objective": value / values[0]} for i, value in enumerate(values.tolist(), 1)]


def seconds(data: Path, name: str, entry: str, method: str) -> list[dict]:
    X, labels = load(data, name)
    times = []
    for _ in range(2):  # the first also loads code
        started = time.perf_counter()
        fitted(X, len(set(labels)), method, "grid", {}, 100)
        times.append(time.perf_counter() - started)
    return [{"seconds": min(times)}]
