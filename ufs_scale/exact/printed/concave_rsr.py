"""Concave self-representation by its paper's Algorithms 1 and 2, which run for a fixed number of iterations.

W is d x d, but its columns lie in X's row space. So it is held in an orthonormal basis R of that space, where its
rows and the residuals have the same lengths.
"""

from typing import Any

import numpy as np
from numpy.linalg import norm

from ufs_scale.exact.concave_rsr import row_space
from ufs_scale.exact.printed import has_converged

EPS = 1e-8
"""The paper's floor on the lengths that it divides by."""
FIRST_MU, MU_GROWTH, MOST_MU = 1.0, 1.2, 1e12


def solve(X: np.ndarray, p: float, lam: float, max_iter: int, tol: float) -> dict[str, Any]:
    T = X @ row_space(X)
    W, history, gaps = reweighted(X, T, p, lam, max_iter) if p > 0 else augmented_lagrangian(X, T, lam, max_iter)
    scores, residuals, breakdowns = norm(W, axis=1), norm(T - X @ W, axis=1), []
    if scores.max() < 1e-6:
        breakdowns.append("W is zero, so nothing is ranked. Lower sparsity.")
    elif np.median(residuals) < 1e-3 * np.median(norm(T, axis=1)):
        breakdowns.append(
            "X represents itself exactly, noise included, so the scores favour features that no others explain. "
            "Raise sparsity."
        )
    result = {"scores": scores, "objective": history, "converged": has_converged(history, tol), "W": W, "gaps": gaps}
    weights = 1 / (2 * np.maximum(residuals, EPS))
    return result | {"weights": weights, "lateness": np.zeros(len(W)), "breakdowns": breakdowns}


def reweighted(X: np.ndarray, T: np.ndarray, p: float, lam: float, n_iter: int) -> tuple[np.ndarray, list, np.ndarray]:
    """The paper does not say where W starts. Here it is where equal weights put it."""
    (n, d), history = X.shape, []
    W = _ridge(X, np.ones(n), np.ones(d), lam, T)
    residuals = norm(T - X @ W, axis=1)
    for _ in range(n_iter):
        B, Q = 1 / (2 * np.maximum(residuals, EPS)), 2 / p * np.maximum(norm(W, axis=1), EPS) ** (2 - p)
        W = _ridge(X, B, Q, lam, T)
        residuals = norm(T - X @ W, axis=1)
        history.append(residuals.sum() + lam * np.sum(norm(W, axis=1) ** p))
    return W, history, np.empty((0, 2))


def augmented_lagrangian(X: np.ndarray, T: np.ndarray, lam: float, n_iter: int) -> tuple[np.ndarray, list, np.ndarray]:
    """W and the multipliers start at zero. Return V."""
    _, lengths, axes = np.linalg.svd(X, full_matrices=False)
    shrinking = (np.square(lengths) / (np.square(lengths) + lam))[:, None]
    W, P1, mu, history, gaps = np.zeros((X.shape[1], T.shape[1])), np.zeros_like(T), FIRST_MU, [], []
    P2 = np.zeros_like(W)
    for _ in range(n_iter):
        Z = W + P2 / mu
        V = Z * (norm(Z, axis=1, keepdims=True) ** 2 >= 2 / mu)
        Y = X @ W - T + P1 / mu
        E = Y * (1 - 1 / np.maximum(mu * norm(Y, axis=1, keepdims=True), 1))
        right = X.T @ (T + E - P1 / mu) + lam * (V - P2 / mu)
        W = (right - axes.T @ (shrinking * (axes @ right))) / lam  # (X'X + lambda I)^-1, from X's singular values
        gap = X @ W - T - E
        P1, P2, mu = P1 + mu * gap, P2 + mu * (W - V), min(MU_GROWTH * mu, MOST_MU)
        history.append(norm(T - X @ V, axis=1).sum() + lam * V.any(axis=1).sum())
        gaps.append([norm(gap) / norm(T), norm(W - V) / np.sqrt(T.shape[1])])
    return V, history, np.array(gaps)


def _ridge(X: np.ndarray, B: np.ndarray, Q: np.ndarray, lam: float, T: np.ndarray) -> np.ndarray:
    """Return (X'BX + lambda Q^-1)^-1 X'BT for diagonal B and Q, from the smaller of its two systems."""
    left, right = np.sqrt(B)[:, None], np.sqrt(Q)[:, None]
    M = left * X * right.T
    if len(Q) <= len(B):
        return right * np.linalg.solve(M.T @ M + lam * np.eye(len(Q)), M.T @ (left * T))
    return right * (M.T @ np.linalg.solve(M @ M.T + lam * np.eye(len(B)), left * T))
