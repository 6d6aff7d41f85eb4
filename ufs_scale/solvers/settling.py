"""The schedule of URLUFS and DHLFS: start on the metacells, keep the finalists, and go on over all samples.

Either twin lists its scores after every stage. The ranking follows from that list.
"""

from dataclasses import dataclass

import numpy as np

from ufs_scale.blocked.tall import Tall
from ufs_scale.solvers.steps import Solution, row_norms

VANISHED = 1e-6
"""A score below this share of the highest counts as zero."""

_LEADING, _SLIGHT, _SLOWEST = 100, 1e-3, 0.9
_A_SPARE = 0.5
"""A feature with more than this share of signal is worth a place after the leading ones."""


@dataclass(frozen=True, kw_only=True)
class Settled(Solution):
    path: np.ndarray | None = None
    """The raw scores after each stage of the fit, by which those that vanished are ranked."""
    input_rows: Tall = None
    """Where the rows of a result with a row a sample came from, if they are ordered by region."""


@dataclass(frozen=True, kw_only=True)
class Schedule:
    n_finalists: int
    softening: float
    is_by_contribution: bool
    rebuild_at: frozenset[int]
    """The rounds, from 0, that begin with a search in the learned subspace."""
    min_iter: int
    max_iter: int
    tol: float

    def is_over(self, path: list[np.ndarray], n_rounds: int) -> bool:
        """Return whether the scores moved by less than `tol` in the last round, and would in all later ones together.

        Those are taken to shrink as the last did, or a slow drift would pass for rest. Each score's move counts
        against its own size, or the few largest would hide what happens around the hundredth.
        """
        if n_rounds < self.min_iter:
            return False
        leading = np.sort(path[-1])[-_LEADING:]
        sizes = np.maximum(path[-1], max(leading[0], _SLIGHT * leading[-1], 1e-100))
        moves = np.diff([path[max(0, len(path) - 3)], *path[-2:]], axis=0) / sizes
        before, moved = np.linalg.norm(moves, axis=1) / np.sqrt(len(leading))
        rate = min(moved / before, _SLOWEST) if before else 0.0
        return bool(moved * max(1, rate / (1 - rate)) < self.tol)

    def finalists(self, scores: np.ndarray) -> np.ndarray:
        return np.sort(np.argsort(-scores, kind="stable")[: self.n_finalists])

    def delta(self, first: np.ndarray) -> float:
        """Take the first factor. Rows much shorter than this are penalised by their square, so they do not vanish."""
        return self.softening * float(np.sqrt(np.square(first).sum() / len(first)))


def rebuild_rounds(every: int | str | None, max_iter: int) -> frozenset[int]:
    if every is None:
        return frozenset()
    return frozenset({0} if isinstance(every, str) else range(0, max_iter, every))


def softened(factor: np.ndarray, delta: float) -> np.ndarray:
    """Return sqrt(||row||^2 + delta^2), which takes the place of a row's length in the penalty."""
    return np.hypot(row_norms(factor), delta)


def spread(values: np.ndarray, finalists: np.ndarray, n_candidates: int) -> np.ndarray:
    """Return the finalists' rows among zeros for the other candidates."""
    every = np.zeros((n_candidates, *values.shape[1:]))
    every[finalists] = values
    return every


def merit_of(path: np.ndarray, signal: np.ndarray | None) -> np.ndarray:
    """Rank the features that have vanished below the others: by when they did, and then by their last score.

    A sparse model keeps one of twenty like markers, or gives each a twentieth, but a large panel has room for them.
    So each feature gets at least its share of `signal` times the hundredth score, which leaves the first 100 alone.
    """
    shares = path / np.maximum(path.max(axis=1, keepdims=True), 1e-300)
    stages = np.arange(1, len(path) + 1)[:, None]
    lateness = np.where(shares > VANISHED, stages + shares / 2, 0).max(axis=0)
    merit = np.where(shares[-1] > VANISHED, path[-1], lateness - len(path) - 1)
    if signal is None or len(merit) <= _LEADING or (bar := np.sort(merit)[-_LEADING]) <= 0:
        return merit
    return np.where(signal > _A_SPARE, np.maximum(merit, bar * np.minimum(signal, 1 - VANISHED)), merit)
