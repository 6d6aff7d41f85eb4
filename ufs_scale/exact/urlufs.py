"""URLUFS with every n x n matrix written out."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.linalg import norm

from ufs_scale.exact import graphs, steps

TINY = 1e-12


def solve(
    X: np.ndarray,
    points: np.ndarray,
    graph: np.ndarray | None,
    start: tuple[np.ndarray, np.ndarray, np.ndarray],
    *,
    k: int,
    full_kernel: bool,
    alpha: float,
    beta: float,
    lam: float,
    gamma: float,
    mu: float,
    eps: float | None,
    width: float | None,
    shares_search: bool,
    n_finalists: int,
    softening: float,
    is_by_contribution: bool,
    rebuild_at: Collection[int],
    min_iter: int,
    max_iter: int,
    tol: float,
) -> dict[str, Any]:
    V, G, H0 = start
    (n, d), H, V0 = X.shape, H0, V
    C, delta = np.eye(n) - 1 / n, softening * norm(V) / np.sqrt(d)
    ridge = eps / beta if eps is not None and beta > 0 else None

    def scores() -> np.ndarray:
        every = np.zeros(d)
        every[kept] = norm(V @ G, axis=1) * norm(X, axis=0) if is_by_contribution else norm(V, axis=1)
        return every

    def terms_in_H(H: np.ndarray) -> float:
        return float(norm(C @ (X @ V @ G - H)) ** 2 + alpha * norm(A - H @ H.T) ** 2 + mu * norm(H - H0) ** 2)

    kept, weights = np.arange(d), (lam, gamma, mu, delta)
    path = [scores()]
    V, G = module_steps(X.T @ X, np.zeros((d, d)), X.T @ H, V, G, V0, weights)
    path.append(scores())
    kept = np.sort(np.argsort(-path[-1], kind="stable")[:n_finalists])
    X, V, V0 = X[:, kept], V[kept], V0[kept]
    kernel = graphs.heat_kernel(X @ V if shares_search else points, k, width, full_kernel) if graph is None else graph
    A = graphs.normalised(kernel)

    history: list[float] = []
    length, converged = 1.5 / (1 + mu + 5 * alpha), False
    while len(history) < max_iter and not converged:
        if len(history) in rebuild_at:  # equation (12)
            S, graph_penalty = graphs.adaptive_graph(graphs.squared_distances(X @ V), k, ridge)
        elif not history:
            S, graph_penalty = graphs.first_adaptive_graph(points, graph, float(norm(X @ V) ** 2), k, ridge)
        if len(history) in rebuild_at or not history:
            rough = beta * X.T @ graphs.laplacian(S) @ X

        half_gradient = C @ (H - X @ V @ G) + 2 * alpha * (H @ H.T - A) @ H + mu * (H - H0)
        ceiling = terms_in_H(H) * (1 + 1e-13) + TINY
        while terms_in_H(moved := np.maximum(H - length * half_gradient, 0)) > ceiling:
            length /= 2
        H = moved
        V, G = module_steps(X.T @ X, rough, X.T @ H, V, G, V0, weights)

        history.append(terms_in_H(H) + np.vdot(V, rough @ V) + beta * graph_penalty + penalties(V, V0, *weights))
        path.append(scores())
        converged = len(history) >= min_iter and steps.is_at_rest(path, tol)
    all_rows = np.eye(d)[:, kept] @ V
    fitted = {"V": all_rows, "G": G, "H": H, "path": np.array(path)}
    return {"scores": path[-1], "objective": history, "converged": converged} | fitted


def penalties(V: np.ndarray, V0: np.ndarray, lam: float, gamma: float, mu: float, delta: float) -> float:
    overlap = norm(V.T @ V - np.eye(V.shape[1])) ** 2
    return float(lam * np.hypot(norm(V, axis=1), delta).sum() + gamma * overlap + mu * norm(V - V0) ** 2)


def module_steps(
    XX: np.ndarray,
    rough: np.ndarray,
    XH: np.ndarray,
    V: np.ndarray,
    G: np.ndarray,
    V0: np.ndarray,
    weights: tuple[float, float, float, float],
) -> tuple[np.ndarray, np.ndarray]:
    """Lower the objective in V by projected gradient steps with momentum, and in G by exact steps on each row."""

    def objective(V: np.ndarray) -> float:
        return float(np.vdot(V @ G, XX @ V @ G - 2 * XH) + np.vdot(V, rough @ V) + penalties(V, V0, *weights))

    def best_G() -> np.ndarray:
        M, N, best = V.T @ (XX @ V), V.T @ XH, G.copy()
        for row in range(len(G)):
            if M[row, row] > TINY:
                best[row] = np.maximum(best[row] + (N[row] - M[row] @ best) / M[row, row], 0)
        return best

    (lam, gamma, mu, delta), G, last, age = weights, best_G(), V, 0
    curvature = 2 * (norm(G, 2) ** 2 * norm(V.T @ XX @ V, 2) + mu) + 8 * gamma + TINY
    for _ in range(200):
        Y = V + age / (age + 3) * (V - last)
        pull = lam / np.maximum(np.hypot(norm(Y, axis=1, keepdims=True), delta), TINY)
        gradient = (
            2 * ((XX @ Y @ G - XH) @ G.T + rough @ Y + mu * (Y - V0)) + pull * Y + 4 * gamma * (Y @ (Y.T @ Y) - Y)
        )
        tried = np.maximum(Y - gradient / (curvature + pull), 0)
        if objective(tried) < objective(V):
            V, last, age, curvature = tried, V, age + 1, 0.99 * curvature
        else:
            age, curvature = 0, 1.5 * curvature
        G = best_G()
    return V, G
