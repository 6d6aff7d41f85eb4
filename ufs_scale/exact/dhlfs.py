"""DHLFS with the incidence matrix, the Laplacian and the d x d pencil written out."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.linalg import norm
from scipy.linalg import eigh
from scipy.spatial.distance import cdist

from ufs_scale.exact import graphs, steps


def solve(
    X: np.ndarray,
    points: np.ndarray,
    graph: np.ndarray | None,
    metacells: np.ndarray,
    *,
    k: int,
    n_components: int,
    beta: float,
    kept_edges: float,
    weight_floor: float,
    radius: float | None,
    inner_iter: int,
    n_finalists: int,
    softening: float,
    is_by_contribution: bool,
    rebuild_at: Collection[int],
    min_iter: int,
    max_iter: int,
    tol: float,
) -> dict[str, Any]:
    n, d = X.shape

    def lowest(P: np.ndarray) -> np.ndarray:
        """Take the highest of the reversed pencil, since the covariance may be singular."""
        wanted = max(0, len(P) - n_components), len(P) - 1
        theta, S = eigh(X.T @ X, XLX + beta * np.diag(P), subset_by_index=wanted)
        within_rank = theta > 1e-12 * theta.max()
        return (S[:, within_rank] / np.sqrt(theta[within_rank]))[:, ::-1]

    def softened(S: np.ndarray) -> np.ndarray:
        return np.column_stack([S, np.full(len(S), delta)])

    def scores() -> np.ndarray:
        return norm(S, axis=1) * (norm(X, axis=0) if is_by_contribution else 1)

    H = (metacells[:, None] == np.unique(metacells)).astype(float)
    XLX = X.T @ laplacian(H, np.ones(H.shape[1])) @ X
    S = lowest(np.ones(d))
    delta = softening * norm(S) / np.sqrt(d)
    for _ in range(2):
        S = lowest(steps.reweighting(softened(S)))
    path = [scores()]
    chosen = np.eye(d)[:, np.sort(np.argsort(-path[0], kind="stable")[:n_finalists])]
    X, S = X @ chosen, chosen.T @ S

    history: list[float] = []
    inner, converged = [], False
    while len(history) < max_iter and not converged:
        if len(history) in rebuild_at:
            H = incidence(X @ S, k, radius)
        elif not history:
            H = incidence(points, k, radius) if graph is None else (graph != 0) + np.eye(n)
        if len(history) in rebuild_at or not history:
            w, alpha = best_weights(H, X @ S, kept_edges, weight_floor)
            XLX = X.T @ laplacian(H, w) @ X
        for _ in range(inner_iter):
            S = lowest(steps.reweighting(softened(S)))
            inner.append(np.trace(S.T @ XLX @ S) + beta * norm(softened(S), axis=1).sum())
        history.append(inner[-1] + alpha * norm(w) ** 2)
        path.append(chosen @ scores())
        converged = len(history) >= min_iter and steps.is_at_rest(path, tol)
    fitted = {
        "S": chosen @ S,
        "path": np.array(path),
        "weights": w,
        "singletons": np.mean(H.sum(axis=0) == 1),
        "inner_objective": np.reshape(inner, (-1, inner_iter)),
    }
    return {"scores": path[-1], "objective": history, "converged": converged} | fitted


def laplacian(H: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Equation (6)."""
    spread = graphs.inverse_root(H @ w)[:, None] * H
    return np.eye(len(H)) - spread * (w / H.sum(axis=0)) @ spread.T


def best_weights(H: np.ndarray, Z: np.ndarray, kept_edges: float, floor: float) -> tuple[np.ndarray, float]:
    """Return w, under the degrees of equal weights, and alpha."""
    n = len(H)
    q = norm(H.T @ (graphs.inverse_root(H.mean(axis=1))[:, None] * Z), axis=1) ** 2 / H.sum(axis=0)
    m, ordered = min(max(1, round(kept_edges * n)), n - 1), np.sort(q)[::-1]
    alpha = (ordered[:m].sum() - m * ordered[m]) / 2
    if alpha <= 1e-9 * q.max():
        return np.full(n, 1 / n), 0.0
    w = graphs.simplex_projection(q / (2 * alpha))
    return (1 - floor) * w * (w >= 1e-9 * w.max()) + floor / n, alpha


def incidence(points: np.ndarray, k: int, radius: float | None) -> np.ndarray:
    """Return H: column e marks sample e and its k nearest neighbours, or those of them within the radius."""
    n = len(points)
    members = graphs.nearest(graphs.squared_distances(points), k)
    if radius is not None:
        distances = cdist(points, points)
        members &= distances <= radius * distances.sum(axis=1, keepdims=True) / (n - 1)
    return members.T + np.eye(n)
