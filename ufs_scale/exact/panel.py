"""SpectralPanel with a dense eigendecomposition, the d x d covariance, and a direct solve in every step."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg import norm
from scipy.linalg import orth

from ufs_scale.exact import graphs
from ufs_scale.exact.confusion import Confusion


class Counts(NamedTuple):
    values: np.ndarray
    totals: np.ndarray


class Groups(NamedTuple):
    values: np.ndarray
    """X before it was centred."""
    linear: np.ndarray
    labels: np.ndarray
    batch: np.ndarray
    is_log_expression: bool
    weight: float
    priorities: np.ndarray


def solve(
    X: np.ndarray,
    variance: np.ndarray,
    W: np.ndarray,
    clusters: np.ndarray,
    n_targets: int,
    most_targets: int,
    *,
    ridge: float,
    crowding: float,
    first: Sequence[int],
    one_by_one: int,
    longest_round: int,
    counts: Counts | None = None,
    groupings: Sequence[Groups] = (),
    admit: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> dict[str, Any]:
    """X is centred within batches, and `variance` is that of its columns before that.

    `admit` takes the gains and which features are free, and returns the gains by which the next is chosen.
    """
    n, d = X.shape
    same_cluster = clusters[:, None] == clusters
    averaging = same_cluster / same_cluster.sum(axis=1)
    smooth_X, Y = averaging @ X / np.sqrt(n), averaging @ targets(W, n_targets, most_targets)
    priors = np.ones(d)
    if counts is not None:
        rates = averaging @ counts.values / (averaging @ counts.totals)[:, None]
        relative = (rates - rates.mean(axis=0)) / np.maximum(rates.mean(axis=0), 1e-300) / np.sqrt(n)
        Y, priors = trusted(Y, smooth_X / np.sqrt(variance), relative)
    shared, B = smooth_X.T @ smooth_X, smooth_X.T @ Y / (norm(Y) or 1.0)
    noise = np.maximum(variance - np.diag(shared), 1e-9 * variance)
    typical = np.exp(np.average(np.log(variance), weights=(np.diag(shared) / variance) ** 2 + 1e-12))
    confusions = [
        (g.weight, Confusion(X, *g[:4], 1.0 if g.is_log_expression else typical, g.priorities)) for g in groupings
    ]

    order: list[int] = []
    gains, penalised, starts = np.zeros(d), np.zeros(d), [0]

    def left(chosen: list[int]) -> np.ndarray:
        """Return the share of the targets that is unexplained after each of these features."""
        root = np.linalg.cholesky(shared[chosen][:, chosen] + np.diag(penalised[chosen]))
        return 1 - np.cumsum(norm(np.linalg.solve(root, B[chosen]), axis=1) ** 2)

    while len(order) < d:
        free = np.setdiff1d(np.arange(d), order)
        penalised[free] = (noise + ridge * typical + crowding * len(order) * noise**2 / typical)[free]
        given = order[starts[-1] :]
        among, across = shared[given][:, given] + np.diag(penalised[given]), shared[given][:, free]
        regression = np.linalg.solve(among, across)
        left_of_feature = np.diag(shared)[free] + penalised[free] - np.sum(across * regression, axis=0)
        gains[free] = norm(B[free] - regression.T @ B[given], axis=1) ** 2 / left_of_feature
        parts = -np.diff(left(given), prepend=1) if 0 < len(given) <= longest_round else np.zeros(1)
        is_done = parts.sum() > 0.75 and gains[free].max() < 0.15 * parts.max()
        if is_done or (len(starts) > 1 and len(given) >= longest_round):
            starts.append(len(order))
            continue
        signal, harm = sum((weight * np.array(each.gains(order)) for weight, each in confusions), np.zeros((2, d)))
        gains[free] = (priors * (gains + signal) - harm)[free]
        if len(order) < len(first):
            order.append(first[len(order)])
        else:
            offers = admit(gains, np.isin(np.arange(d), free)) if admit else gains
            free = free[np.isfinite(offers[free])]
            rounded = np.round(1e9 * offers[free] / (abs(offers[free].max()) or 1.0))
            order.extend(
                free[np.argsort(-rounded, kind="stable")][: 1 if len(order) < one_by_one else len(order) // 20]
            )
    objective = np.concatenate([left(order[start:stop]) for start, stop in pairwise([*starts, d])])
    return {"scores": gains, "objective": np.minimum.accumulate(objective), "order": np.array(order)}


def targets(W: np.ndarray, count: int, most: int) -> np.ndarray:
    """Return every eigenvector of the random-walk Laplacian, centred, with weights that reach zero at the cut."""
    n, degrees = len(W), W.sum(axis=1)
    values, vectors = np.linalg.eigh(np.eye(n) - graphs.normalised(W))
    while values[min(count + 1, n - 1)] < 0.02 and count < most:
        count = min(2 * count, most)
    weights = np.sqrt(np.maximum(1 - (values / max(values[min(count + 1, n - 1)], 0.02)) ** 2, 0))
    # The trivial eigenvector is constant here, so centring removes it wherever it is mixed in.
    Y = (graphs.inverse_root(degrees / degrees.mean())[:, None] * vectors * weights)[:, : count + 2]
    return Y - Y.mean(axis=0)


def trusted(Y: np.ndarray, standardised: np.ndarray, relative: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the targets with each direction weighted by the genes that change much along it, and the genes' priors."""

    def step(changes: np.ndarray, middle: float) -> np.ndarray:
        return (changes + 1e-3) ** 3 / ((changes + 1e-3) ** 3 + middle**3)

    span = orth(Y, rcond=1e-6)
    U = span @ np.linalg.svd(span.T @ standardised)[0]
    changes, explained = (relative.T @ U) ** 2, (standardised.T @ U) ** 2
    evidence = 1e-3 + np.sum(np.maximum(explained - 6 / len(Y), 0) * step(changes, 0.15), axis=0)
    weights = evidence / (evidence + 0.35)
    kept = U @ np.diag(np.sqrt(weights / weights.max(initial=1e-9))) @ U.T @ Y
    return kept, step(changes.sum(axis=1), 1.5 * (1 - (norm(kept) / (norm(Y) or 1.0)) ** 2) ** 3)
