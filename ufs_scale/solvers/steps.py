"""What several solvers share: their result, the stopping rule and the reweighting of row norms."""

from dataclasses import dataclass

import numpy as np

from ufs_scale.graph.recall import Check

_ROWS_A_SUM = 16_384
_NORM_FLOOR = 1e-8


@dataclass(frozen=True, kw_only=True)
class Solution:
    """A solver's verdict on each candidate. A method adds its own results in a subclass."""

    raw_scores: np.ndarray
    objective: np.ndarray
    converged: bool = True
    merit: np.ndarray | None = None
    """What to rank by, if not the raw scores. Higher is better, and what counts as dropped is not positive."""
    check: Check | None = None
    """The worst of the fit's approximate searches."""
    breakdowns: np.ndarray | None = None
    """Sentences on what went wrong in a model that was run as printed."""


@dataclass(frozen=True, kw_only=True)
class Coefficients(Solution):
    W: np.ndarray


def has_settled(previous: np.ndarray, scores: np.ndarray, tol: float) -> bool:
    """The stopping rule: the scores moved by less than `tol` of their length."""
    return bool(np.linalg.norm(scores - previous) < tol * np.linalg.norm(scores))


def row_norms(matrix: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", matrix, matrix))


def row_freedom(norms: np.ndarray, p: float = 1.0) -> np.ndarray:
    """Return q such that sum_j ||w_j||^2 / q_j, plus a constant, touches sum_j ||w_j||^p from above.

    It is the inverse of the usual reweighting diagonal, and stays finite as a row reaches zero.
    """
    return 2 / p * norms ** (2 - p)


def floored_freedom(norms: np.ndarray, p: float = 1.0) -> np.ndarray:
    """Return `row_freedom`, where no row counts as much shorter than the longest, so that each can come back."""
    return row_freedom(np.maximum(norms, _NORM_FLOOR * norms.max()), p)


def cross(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return left' right for tall factors: float32 within a run of rows, float64 across runs."""
    total = np.zeros((left.shape[1], right.shape[1]))
    for start in range(0, len(left), _ROWS_A_SUM):
        total += left[start : start + _ROWS_A_SUM].T @ right[start : start + _ROWS_A_SUM]
    return total


def inner(left: np.ndarray, right: np.ndarray) -> float:
    """Return tr(left' right)."""
    return float(np.einsum("ij,ij->i", left, right).sum(dtype=np.float64))


def positive(values: np.ndarray) -> np.ndarray:
    return np.maximum(values, 0)


def negative(values: np.ndarray) -> np.ndarray:
    return np.maximum(-values, 0)
