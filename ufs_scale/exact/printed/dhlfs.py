"""DHLFS by its paper's Algorithm 1. The constraint is that of the paper's own eigenproblem, S'X'XS = I."""

from typing import Any

import numpy as np
from numpy.linalg import norm
from scipy.linalg import eigh
from scipy.spatial.distance import cdist

from ufs_scale.exact import graphs, steps
from ufs_scale.exact.dhlfs import laplacian
from ufs_scale.exact.printed import has_converged

MOST_INNER_STEPS = 20


def solve(
    X: np.ndarray,
    S: np.ndarray,
    w: np.ndarray,
    *,
    beta: float,
    radius: float,
    n_kept: int,
    max_iter: int,
    tol: float,
) -> dict[str, Any]:
    """S and w are the start. The first hypergraph is that of X."""
    H, breakdowns, n_columns = incidence(X, radius), dict[str, str](), S.shape[1]
    history: list[float] = []
    inner: list[list[float]] = []
    while len(history) < max_iter and not has_converged(history, tol):
        L, own = laplacian(H, w), list[float]()
        while len(own) < MOST_INNER_STEPS and not has_converged(own, tol):
            S = lowest_of_pencil(X, L, beta * steps.reweighting(S), n_columns)
            own.append(np.vdot(X @ S, L @ (X @ S)) + beta * norm(S, axis=1).sum())
        inner.append(own + own[-1:] * (MOST_INNER_STEPS - len(own)))
        H = incidence(Z := X @ S, radius)
        w, alpha = update_weights(H, w, Z, n_kept)
        history.append(np.vdot(Z, laplacian(H, w) @ Z) + alpha * w @ w + beta * norm(S, axis=1).sum())
        if len(history) > 1 and history[-1] > history[-2] * (1 + 1e-9):
            breakdowns.setdefault("descent", f"The objective rose in round {len(history)}.")
    if (singletons := np.mean(H.sum(axis=0) == 1)) > 0.5:
        breakdowns["H"] = (
            f"With a radius of {radius:g}, {singletons:.0%} of the hyperedges hold one sample, so L says next to "
            "nothing of which samples are alike."
        )
    if n_loose := np.sum(H @ w == 0):
        breakdowns["w"] = f"{n_loose:,} samples are in no hyperedge with weight. Their Dv^-1/2 is taken as zero."
    result = {"scores": norm(S, axis=1), "objective": history, "converged": has_converged(history, tol)}
    result |= {"S": S, "weights": w, "singletons": singletons, "inner_objective": np.array(inner)}
    return result | {"breakdowns": list(breakdowns.values())}


def incidence(points: np.ndarray, radius: float) -> np.ndarray:
    """Equation (5): column e marks the samples within `radius` times sample e's mean distance to the others."""
    distances = cdist(points, points)
    return (distances <= radius * distances.sum(axis=0) / (len(points) - 1)).astype(float)


def lowest_of_pencil(X: np.ndarray, L: np.ndarray, penalties: np.ndarray, count: int) -> np.ndarray:
    """Equation (14): the lowest eigenvectors of (X'X + eps I)^-1 (X'LX + beta P), as eps goes to zero.

    With M = X (beta P)^-1/2 they lie in M's row space, so the problem has the size of X's shorter side.
    """
    M = X / np.sqrt(penalties)
    is_wide = X.shape[1] > len(X)
    values, vectors = eigh(M @ M.T if is_wide else M.T @ M, driver="evd")
    vectors, lengths = vectors[:, (is_real := values > 1e-13 * values[-1])], np.sqrt(values[is_real])
    left = vectors if is_wide else M @ vectors / lengths
    # XS = left @ mix is orthonormal. The reversed pencil keeps its digits where some lengths are tiny.
    scaled, size = left * lengths, len(lengths)
    wanted = max(0, size - count), size - 1
    theta, mix = eigh(np.diag(lengths**2), scaled.T @ L @ scaled + np.eye(size), subset_by_index=wanted)
    return (M.T @ (left / lengths @ (mix / np.sqrt(theta))) / np.sqrt(penalties)[:, None])[:, ::-1]


def update_weights(H: np.ndarray, w: np.ndarray, Z: np.ndarray, n_kept: int) -> tuple[np.ndarray, float]:
    """Equations (17) to (21), under the degrees that the last weights give, with the alpha of section 2.6."""
    q = norm(H.T @ (graphs.inverse_root(H @ w)[:, None] * Z), axis=1) ** 2 / H.sum(axis=0)
    m, ordered = min(n_kept, len(q) - 1), np.sort(q)[::-1]
    alpha = (ordered[:m].sum() - m * ordered[m]) / 2
    if alpha <= 1e-9 * q.max():  # all tie
        return np.full(len(q), 1 / len(q)), 0.0
    return np.maximum(q - ordered[m], 0) / (2 * alpha), alpha
