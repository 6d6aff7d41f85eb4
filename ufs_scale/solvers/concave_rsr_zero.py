"""Concave self-representation for p = 0, by an augmented Lagrangian.

    min ||E||_21 + lambda ||V||_20    subject to  E = XW - T,  V = W,  T = XR

E and its multiplier have a row a sample. They live in the working store, and one pass an iteration
finishes the last update of the multiplier, updates E, and adds up what the W step needs.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.linalg

from ufs_scale._progress import announce
from ufs_scale.blocked.centred import Centred, CentredBlock
from ufs_scale.solvers.concave_rsr import Result
from ufs_scale.solvers.grams import Gram
from ufs_scale.solvers.steps import row_norms


@dataclass(frozen=True)
class Settings:
    lam: float
    mu: float
    growth: float
    row_budgets: tuple[int, ...] | None
    """How many rows V may keep in each iteration, the last from then on. None thresholds as the paper does."""
    max_iter: int
    tol: float


MOST_MU = 1e12


def solve(X: Centred, K: Gram, R: np.ndarray, W: np.ndarray | None, settings: Settings) -> Result:
    """Start from W or, without one, from the ridge solution."""
    lam, mu, budgets = settings.lam, settings.mu, settings.row_budgets
    ridge_solve = _ridge_solver(K, lam)
    if W is None:
        W = R - lam * ridge_solve(R)
    P2, lateness = np.zeros_like(W), np.zeros(len(W))
    E, P1, (pull, _, _, size) = X.write(partial(_sample_step, W - R, R, mu, mu), None, None)
    objective: list[float] = []
    gaps, converged = [], False
    while len(objective) < settings.max_iter and not converged:
        iteration = len(objective)
        announce(f"solve: iteration {iteration + 1}")
        Z = W + P2 / mu
        lengths = row_norms(Z)
        is_kept = (
            np.square(lengths) >= 2 / mu
            if budgets is None
            else _longest(lengths, budgets[min(iteration, len(budgets) - 1)])
        )
        V = np.where(is_kept[:, None], Z, 0)
        lateness[is_kept] = iteration + 1 + lengths[is_kept] / (lengths.max() + 1)
        if iteration == 0:
            lateness[~is_kept] = lengths[~is_kept] / (lengths.max() + 1)

        # (X'X + lambda I) W = X'(XR + E - P1/mu) + lambda (V - P2/mu), written for W - R.
        W = R + ridge_solve(pull + lam * (V - P2 / mu - R))
        P2 += mu * (W - V)
        last_mu, mu = mu, min(mu * settings.growth, MOST_MU)
        E, P1, (pull, squared_gap, loss, _) = X.write(partial(_sample_step, W - R, V - R, last_mu, mu), E, P1)

        objective.append(float(loss + lam * is_kept.sum()))
        gaps.append([np.sqrt(squared_gap / size), np.linalg.norm(W - V) / np.linalg.norm(R)])
        converged = iteration + 1 >= len(budgets or ()) and bool(max(gaps[-1]) < settings.tol)
    return Result(
        raw_scores=row_norms(V),
        objective=np.array(objective),
        converged=converged,
        W=V,
        lateness=lateness,
        gaps=np.array(gaps),
    )


def _longest(lengths: np.ndarray, count: int) -> np.ndarray:
    is_kept = np.zeros(len(lengths), bool)
    is_kept[np.argsort(-lengths, kind="stable")[:count]] = True
    return is_kept


def _ridge_solver(K: Gram, lam: float) -> Callable[[np.ndarray], np.ndarray]:
    """Factorise once, and return the function that applies (X'X + lambda I)^-1."""
    if K.left is None:
        return partial(scipy.linalg.lu_solve, scipy.linalg.lu_factor(K.right + lam * np.eye(len(K.right))))
    dense = K.right
    factor = scipy.linalg.lu_factor(dense @ dense.T + lam * np.eye(len(dense)))
    return lambda right: (right - dense.T @ scipy.linalg.lu_solve(factor, dense @ right)) / lam  # Woodbury


def _sample_step(
    for_W: np.ndarray,
    for_V: np.ndarray,
    last_mu: float,
    mu: float,
    block: CentredBlock,
    E: np.ndarray | None,
    P1: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray, tuple]:
    """Take the block's E and P1 to the next iteration. Also return X'(E - P1/mu), the squared gap in the
    constraint on E, and the summed and summed squared lengths of the rows of X @ for_V."""
    residual, other = np.hsplit(block.matmul(np.hstack([for_W, for_V])), 2)
    gap = residual - (residual if E is None else E)
    P1 = gap if P1 is None else P1 + last_mu * gap
    Y = residual + P1 / mu
    E = Y * (1 - 1 / np.maximum(mu * row_norms(Y), 1))[:, None]
    lengths = row_norms(other).astype(np.float64)
    sums = block.rmatmul(E - P1 / mu), np.square(gap).sum(dtype=np.float64), lengths.sum(), lengths @ lengths
    return E, P1, sums
