"""The papers' experiment: methods by sizes, scored by repeated k-means against known classes."""

import time
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from numbers import Integral
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning

from ufs_scale._errors import InputError
from ufs_scale._messages import listing
from ufs_scale._progress import log, quietly
from ufs_scale.blocked import kernels
from ufs_scale.blocked.cluster import active_client
from ufs_scale.blocked.kernels import Block
from ufs_scale.evaluation.labels import labelled_sample
from ufs_scale.evaluation.metrics import clustering_accuracy, clustering_nmi
from ufs_scale.evaluation.tuning import checked_points, spelled
from ufs_scale.io.matrix import LazyMatrix
from ufs_scale.io.objects import as_matrix
from ufs_scale.preprocess.inputs import CheckedBatches, batch_codes
from ufs_scale.selectors._shared.parameters import check_parameters
from ufs_scale.selectors.base import Selector
from ufs_scale.selectors.names import make_selector, method_name

ALL, RANDOM = "all features", "random"
PAPERS_METHODS = ("urlufs", "concave-rsr", "dhlfs")

_MOST_GRID_PARAMETERS = 2
_MOST_ENTRIES, _N_COMPONENTS = 10_000_000, 100
"""k-means on more values than this runs on that many principal components."""


@dataclass(frozen=True, eq=False)
class Experiment:
    """What `compare` found. Scores are in percent.

    Attributes
    ----------
    table : DataFrame
        A row for each method, size and point of the grid: `acc` and `nmi` as `_mean` and `_sd` over the k-means runs,
        the fit's `seconds`, and whether it `converged`. `parameters` spells the point out, and is empty for the
        method as it was given. The last rows are random features of each size, drawn anew for each run, and all.
    grid : DataFrame with the same rows, and a column for each parameter of the grid
    features : the selected positions, for each row
    convergence : DataFrame with a column for each iterative method: its objective by iteration, at the largest size

    Examples
    --------
    >>> from ufs_scale.datasets import simulate_counts
    >>> data = simulate_counts(n_cells=200, n_genes=150)
    >>> list(compare(data.counts, data.labels, methods=["dhlfs"], sizes=[20], n_runs=2).table["method"])
    ['dhlfs', 'random', 'all features']
    """

    table: pd.DataFrame
    grid: pd.DataFrame
    features: pd.Series
    convergence: pd.DataFrame


class _Trial(NamedTuple):
    name: str
    point: dict[str, Any]
    selector: Selector


def compare(
    X: Any,
    labels: Any,
    *,
    methods: Iterable[str | Selector] | Mapping[str, str | Selector] = PAPERS_METHODS,
    sizes: Sequence[int] = (20, 50, 100, 200),
    grid: Mapping[str, Iterable[Any]] | None = None,
    n_runs: int = 20,
    refit: bool = True,
    baselines: bool = True,
    batch: Any = None,
    normalize: str | None = "auto",
    max_samples: int = 5_000,
    random_state: int = 0,
) -> Experiment:
    """Select features with each method, without the labels, and score k-means on those features against them.

    Parameters
    ----------
    X : anything that a selector takes
    labels : one class a sample, an `obs` key, or a file. Samples without one are selected on, but not scored.
    methods : names or selectors, or a dict from your own names to those
    sizes : how many features to select
    grid : values for one or two parameters. Each method that has any of them is also fitted at every point.
    n_runs : how often k-means is run, with as many clusters as there are classes
    refit : fit for each size, since a method may adapt to it. Otherwise the smallest size's ranking serves all.
    baselines : add random features, and all
    batch : as in `fit`
    normalize : for the scoring, and for each method whose own is None
    max_samples : above this many, a random sample is scored. The fits have all.

    Examples
    --------
    >>> from ufs_scale.datasets import simulate_counts
    >>> data = simulate_counts(n_cells=200, n_genes=150)
    >>> found = compare(data.counts, data.labels, methods=["mrsf"], sizes=[20], grid={"n_clusters": [2, 5]}, n_runs=2)
    >>> list(found.table["parameters"][:3])
    ['', 'n_clusters=2', 'n_clusters=5']
    """
    check_parameters({"normalize": normalize, "max_samples": max_samples, "n_runs": n_runs}, {})
    matrix = as_matrix(X)
    sizes = _checked_sizes(sizes, matrix.shape[1])
    trials = _trials(_named(methods, {"normalize": normalize, "random_state": random_state}), grid or {})
    for _, _, selector in trials:
        for size in (sizes[0], sizes[-1]):  # too few for `include`, or too many for `exclude`
            with _quiet_fit(says_warnings=False):
                copy(selector).set_params(n_features_to_select=size)._request(matrix)
    values, classes = labelled_sample(matrix, labels, normalize, max_samples, random_state)
    batch = None if batch is None else np.array(batch_codes(matrix, batch)).view(CheckedBatches)

    rows, points, histories = [], [], {}
    with TemporaryDirectory(prefix="ufs-scale-") as folder:
        for number, (name, point, selector) in enumerate(trials):
            # A grid's fits share their stages through a work directory. A cluster may not see a temporary one.
            shared = folder if point and not active_client() else None
            selector = copy(selector).set_params(work_dir=selector.work_dir or shared)
            for size, fitted, seconds in _fits(selector, matrix, batch, sizes, refit, is_first=number == 0):
                chosen = np.sort(np.argsort(fitted.ranking_)[:size])
                scores = kmeans_scores(values, classes, [chosen] * n_runs)
                fit = {"seconds": seconds, "converged": fitted.converged_, "features": chosen}
                rows.append({"method": name, "parameters": spelled(point), "size": size, **scores, **fit})
                points.append(point)
                log.info("%s, %d features: ACC %.1f.", f"{name} {spelled(point)}".strip(), size, scores["acc_mean"])
            if not point and hasattr(selector, "tol"):
                histories[name] = pd.Series(fitted.objective_, range(1, fitted.n_iter_ + 1))
    rows += _baselines(values, classes, sizes, n_runs, random_state) if baselines else []

    table = pd.DataFrame(rows).astype({"converged": "boolean"})
    grid_table = pd.DataFrame(points, dtype=object).reindex(table.index)
    return Experiment(table, grid_table, table.pop("features"), pd.DataFrame(histories).rename_axis("iteration"))


def kmeans_scores(values: Block, classes: np.ndarray, selections: Sequence[np.ndarray]) -> dict[str, float]:
    """Run k-means once on each selection. Return the mean and the standard deviation of ACC and NMI."""
    scores, last, n_classes = [], None, len(np.unique(classes))
    for seed, features in enumerate(selections):
        if features is not last:
            last, points = features, _points(kernels.take_columns(values, features))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)  # on a few features, most cells may be the same
            clusters = KMeans(n_classes, n_init=1, random_state=seed).fit_predict(points)
        scores.append([100 * clustering_accuracy(classes, clusters), 100 * clustering_nmi(classes, clusters)])
    acc, nmi = map(pd.Series, zip(*scores, strict=True))
    return {"acc_mean": acc.mean(), "acc_sd": acc.std(), "nmi_mean": nmi.mean(), "nmi_sd": nmi.std()}


def _points(values: Block) -> np.ndarray:
    if values.shape[0] * values.shape[1] <= _MOST_ENTRIES or min(values.shape) <= _N_COMPONENTS:
        return kernels.to_dense(values)
    return PCA(_N_COMPONENTS, random_state=0).fit_transform(values)


def _checked_sizes(sizes: Sequence[int], n_features: int) -> list[int]:
    if isinstance(sizes, str | Integral) or not len(sizes) or not all(isinstance(s, Integral) and s > 0 for s in sizes):
        raise InputError(f"sizes must be a list of whole numbers from 1, not {sizes!r}.")
    if max(sizes) > n_features:
        log.warning("The input has %s features, so larger sizes are cut to that.", f"{n_features:,}")
    return sorted({min(int(size), n_features) for size in sizes})


def _named(methods: Any, fallbacks: dict[str, Any]) -> dict[str, Selector]:
    if not isinstance(methods, Mapping):
        listed = [methods] if isinstance(methods, str | Selector) else list(methods)
        methods = {each if isinstance(each, str) else method_name(each): each for each in listed}
        if len(methods) < len(listed):
            raise InputError("A method is listed twice. In Python, a dict gives each of its variants a name.")
    if not methods or {ALL, RANDOM} & set(methods):
        raise InputError(f"Give at least one method. {RANDOM!r} and {ALL!r} are added for you.")
    return {str(name): make_selector(method, {}, fallbacks) for name, method in methods.items()}


def _trials(selectors: dict[str, Selector], grid: Mapping[str, Iterable[Any]]) -> list[_Trial]:
    """Check every point before any is fitted."""
    if len(grid) > _MOST_GRID_PARAMETERS:
        raise InputError(f"The grid takes one or two parameters, not {listing(grid)}. `tune` searches more.")
    if unknown := [name for name in grid if not any(name in each.get_params() for each in selectors.values())]:
        raise InputError(f"None of the methods has the parameter {listing(unknown)}. Check the grid.")
    trials, grid = [], {name: list(own) if isinstance(own, Iterator) else own for name, own in grid.items()}
    for name, selector in selectors.items():
        check_parameters(selector.get_params(), selector._rules)
        own = {key: values for key, values in grid.items() if key in selector.get_params()}
        points = checked_points(selector, own) if own else []
        trials += [_Trial(name, point, make_selector(selector, point)) for point in [{}, *points]]
    return trials


def _fits(
    selector: Selector, matrix: LazyMatrix, batch: Any, sizes: list[int], refit: bool, is_first: bool
) -> Iterator[tuple[int, Selector, float]]:
    for size in sizes:
        if size == sizes[0] or refit:
            started = time.perf_counter()
            with _quiet_fit(is_first and size == sizes[0]):
                selector._gathers_samples = False
                selector.set_params(n_features_to_select=size).fit(matrix, batch=batch)
            seconds = time.perf_counter() - started
        yield size, selector, seconds


@contextmanager
def _quiet_fit(says_warnings: bool) -> Iterator[None]:
    """The first fit says what is wrong with the data, and the table which fits did not converge."""
    with quietly(warnings_too=not says_warnings), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        yield


def _baselines(values: Block, classes: np.ndarray, sizes: list[int], n_runs: int, seed: int) -> list[dict[str, Any]]:
    """Random features are drawn from those that are not always zero, as far as they last."""
    rng, d, is_silent = np.random.default_rng(seed), values.shape[1], kernels.count_nonzero(values) == 0
    drawn = {size: [np.sort(np.argsort(rng.random(d) + is_silent)[:size]) for _ in range(n_runs)] for size in sizes}
    entries = [(RANDOM, size, selections) for size, selections in drawn.items()] + [(ALL, d, [np.arange(d)] * n_runs)]
    return [
        {"method": name, "parameters": "", "size": size, **kmeans_scores(values, classes, selections)}
        for name, size, selections in entries
    ]
