"""Concave self-representation with T, the residuals and the d x d systems written out."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import norm, solve, svd


def target_axes(X: np.ndarray, metacells: np.ndarray, n_components: int | None) -> np.ndarray:
    """Return R, for T = XR: X's row space, or the leading axes of the metacells, half whitened and of unit variance."""
    if n_components is None:
        return row_space(X)
    members = metacells == np.unique(metacells)[:, None]
    axes = row_space(members @ X / np.sqrt(members.sum(axis=1, keepdims=True)))
    axes = (axes if axes.shape[1] >= n_components else row_space(X))[:, :n_components]
    R = axes / np.sqrt(norm(X @ axes, axis=0))
    return R * np.sqrt(len(X)) / norm(X @ R)


def row_space(X: np.ndarray) -> np.ndarray:
    _, lengths, axes = svd(X, full_matrices=False)
    return axes[lengths > 1e-6 * lengths[0]].T


def largest_penalty(X: np.ndarray, R: np.ndarray) -> float:
    """W = 0 is optimal at p = 1 once lambda is above the longest row of the loss's gradient there."""
    T = X @ R
    lengths = norm(T, axis=1, keepdims=True)
    return float(norm(X.T @ np.divide(T, lengths, out=np.zeros_like(T), where=lengths > 0), axis=1).max())


def reweighted(
    X: np.ndarray,
    R: np.ndarray,
    W: np.ndarray | None,
    *,
    p: float,
    lam: float,
    floor: float,
    min_iter: int,
    max_iter: int,
    tol: float,
    most_steps: int,
    evenly: bool,
) -> dict[str, Any]:
    """W = (X'BX + lambda Q^-1)^-1 X'BT, with several Q for each B. At p = 0, W's rows are fitted with no penalty."""
    T, (n, d) = X @ R, X.shape
    if W is None:
        W = solve(X.T @ X + lam * np.eye(d), X.T @ T)

    def residuals(W: np.ndarray) -> np.ndarray:
        return np.full(n, norm(T - X @ W) / np.sqrt(n)) if evenly else norm(T - X @ W, axis=1)

    history: list[float] = []
    lateness, converged = np.zeros(d), False
    while len(history) < max_iter and W.any() and not converged:
        scores, B = norm(W, axis=1), 1 / (2 * np.maximum(residuals(W), floor))
        XBX, XBT = X.T * B @ X, X.T * B @ T
        for step in range(most_steps * len(history), most_steps * (len(history) + 1)):
            alive = (last := norm(W, axis=1)) > 0
            # Multiplied through by Q^1/2 on both sides, so that short rows leave the system well scaled.
            Q = 2 / p * norm(W[alive], axis=1, keepdims=True) ** (2 - p) if p else np.full((alive.sum(), 1), 1e3)
            right = XBT[alive] + (0 if p else lam * W[alive] / Q)
            system = np.sqrt(Q) * XBX[alive][:, alive] * np.sqrt(Q).T + lam * np.eye(alive.sum())
            W = np.zeros_like(W)
            W[alive] = np.sqrt(Q) * solve(system, np.sqrt(Q) * right)

            bar = 1e-6 * max(norm(W, axis=1).max(), norm(R, axis=1).max())
            dropped = alive & (norm(W, axis=1) < bar) & (p > 0)
            lateness[dropped] = step + 1 + norm(W[dropped], axis=1) / bar
            W[dropped] = 0
            if norm(norm(W, axis=1) - last) < tol / 10 * norm(W):
                break

        r, lengths = residuals(W), norm(W, axis=1)
        history.append(
            np.sum(r + np.maximum(floor - r, 0) ** 2 / (2 * floor)) + lam * np.sum(lengths[lengths > 0] ** p)
        )
        converged = len(history) >= min_iter and bool(norm(lengths - scores) < tol * norm(W))
    result = {"scores": norm(W, axis=1), "objective": history, "converged": converged or not W.any()}
    return result | {"W": W, "weights": 1 / (2 * np.maximum(residuals(W), floor)), "lateness": lateness}


def augmented_lagrangian(
    X: np.ndarray,
    R: np.ndarray,
    W: np.ndarray | None,
    *,
    lam: float,
    mu: float,
    growth: float,
    row_budgets: Sequence[int] | None,
    max_iter: int,
    tol: float,
) -> dict[str, Any]:
    """p = 0, with E = XW - T and V = W."""
    T, d = X @ R, X.shape[1]
    inverse = np.linalg.inv(X.T @ X + lam * np.eye(d))
    if W is None:
        W = inverse @ (X.T @ T)
    P1, P2 = np.zeros_like(T), np.zeros_like(W)
    history: list[float] = []
    gaps, lateness, converged = [], np.zeros(d), False
    while len(history) < max_iter and not converged:
        Z = W + P2 / mu
        z = norm(Z, axis=1)
        if row_budgets is None:
            kept = z**2 >= 2 / mu
        else:
            places = np.argsort(np.argsort(-z, kind="stable"))
            kept = places < row_budgets[min(len(history), len(row_budgets) - 1)]
        V = Z * kept[:, None]
        lateness = np.where(kept | (not history), kept * (len(history) + 1) + z / (z.max() + 1), lateness)

        Y = X @ W - T + P1 / mu
        E = np.maximum(0, 1 - 1 / (mu * norm(Y, axis=1, keepdims=True) + 1e-300)) * Y
        W = inverse @ (X.T @ (T + E - P1 / mu) + lam * (V - P2 / mu))
        P1 = P1 + mu * (X @ W - T - E)
        P2 = P2 + mu * (W - V)
        mu = min(growth * mu, 1e12)

        history.append(norm(T - X @ V, axis=1).sum() + lam * kept.sum())
        gaps.append([norm(X @ W - T - E) / norm(T), norm(W - V) / norm(R)])
        converged = len(history) >= len(row_budgets or ()) and bool(max(gaps[-1]) < tol)
    result = {"scores": norm(V, axis=1), "objective": history, "converged": converged}
    return result | {"W": V, "lateness": lateness, "gaps": np.array(gaps)}
