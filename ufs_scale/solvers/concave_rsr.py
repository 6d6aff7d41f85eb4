"""Concave self-representation for 0 < p <= 1, by iteratively reweighted least squares.

    min ||T - XW||_21 + lambda sum_j ||w_j||^p,    T = XR

The residual is X(R - W), so neither it nor T is ever held: one pass reweights the samples and adds up the
normal equations of the rows that are left. docs/methods/concave-rsr.md has the derivation.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
import scipy.linalg

from ufs_scale._progress import announce
from ufs_scale.blocked.centred import Centred, CentredBlock
from ufs_scale.blocked.tall import Tall
from ufs_scale.preprocess.pca import principal_axes
from ufs_scale.solvers.steps import Coefficients, has_settled, row_freedom, row_norms

RESIDUAL_FLOOR = 1e-6
"""As a share of the mean ||t_i||. Below it the loss is quadratic, which keeps the sample weights finite."""

DROP_BELOW = 1e-6
"""A row shorter than this share of the longest is set to zero for good."""


@dataclass(frozen=True)
class Settings:
    p: float
    lam: float
    max_iter: int
    tol: float


@dataclass(frozen=True, kw_only=True)
class Result(Coefficients):
    lateness: np.ndarray
    """Among zero rows: first the iteration at which they dropped, then how near they came to staying."""
    weights: Tall = None
    gaps: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))


def target_axes(X: Centred, n_components: int | None) -> np.ndarray:
    """Return R: an orthonormal basis of X's row space, or its leading axes scaled to give T unit variance."""
    strengths, axes = principal_axes(X, n_components)
    if n_components is None:
        return axes.astype(np.float64)
    # Halfway to whitened: the first components would otherwise drown the rest.
    return axes * strengths**-0.25 * np.sqrt(X.shape[0] / np.sqrt(strengths).sum())


def sample_weights(X: Centred, R: np.ndarray, W: np.ndarray) -> Tall:
    return X.write(partial(_weights_and_loss, R - W, _floor(X, R), False))[0]


def largest_penalty(X: Centred, R: np.ndarray) -> float:
    """Return the lambda at which W = 0 becomes optimal for p = 1."""
    return float(row_norms(X.sum(partial(_pull_at_zero, R))).max())


def solve(X: Centred, R: np.ndarray, W: np.ndarray | None, settings: Settings, min_iter: int = 1) -> Result:
    """Start from W or, without one, from the ridge solution that B = Q = I gives."""
    p, lam = settings.p, settings.lam
    floor = _floor(X, R)
    system = _System(X, R, floor)
    if W is None:
        system.reweigh(np.zeros_like(R), np.arange(len(R)), evenly=True)
        W = system.minimiser(np.ones(len(R)), lam)
    norms = row_norms(W)
    active = np.flatnonzero(norms > 0)
    system.reweigh(W, active)
    lateness = np.zeros(len(W))
    objective: list[float] = []
    converged = False
    while len(objective) < settings.max_iter and active.size and not converged:
        announce(f"solve: iteration {len(objective) + 1}, {len(active):,} features left")
        previous, W = norms, system.minimiser(row_freedom(norms[active], p), lam)
        norms = row_norms(W)
        # Against the last iterate too, so that a W which is all on its way to zero gets there.
        bar = DROP_BELOW * max(norms.max(), row_norms(R).max())
        dropped, active = active[norms[active] < bar], active[norms[active] >= bar]
        lateness[dropped] = len(objective) + 1 + norms[dropped] / bar
        W[dropped], norms[dropped] = 0, 0
        objective.append(float(system.reweigh(W, active) + lam * np.sum(norms**p)))
        converged = len(objective) >= min_iter and has_settled(previous, norms, settings.tol)
    return Result(
        raw_scores=norms,
        objective=np.array(objective),
        converged=converged or not active.size,
        W=W,
        lateness=lateness,
        weights=system.weights,
    )


def revived(X: Centred, R: np.ndarray, W: np.ndarray, settings: Settings) -> np.ndarray:
    """Give each zero row the value that it would take alone, where that lowers the objective's upper bound.

    Reweighting never moves a zero row, so this is how other samples overrule the pilot's verdict.
    """
    pull, curvature = X.sum(partial(_pull_and_curvature, R - W, _floor(X, R)))
    alone = pull / curvature[:, None]
    lengths = row_norms(alone) + 1e-300
    # Shortened by the slope of the penalty, which at p = 1 gives the exact minimum.
    steps = np.maximum(lengths - settings.lam * settings.p * lengths ** (settings.p - 1) / (2 * curvature), 0)
    pays = curvature * steps * (2 * lengths - steps) > settings.lam * steps**settings.p
    return np.where((pays & ~W.any(axis=1))[:, None], alone * (steps / lengths)[:, None], W)


class _System:
    """The weighted ridge problem of one iteration, in whichever of its two forms is smaller."""

    def __init__(self, X: Centred, R: np.ndarray, floor: float) -> None:
        self._X, self._R, self._floor = X, R, floor
        self._wide: tuple[np.ndarray, np.ndarray] | None = None

    def reweigh(self, W: np.ndarray, active: np.ndarray, evenly: bool = False) -> float:
        """Set the sample weights from W's residuals, and return the loss. One pass."""
        self._W, self._active, given = W, active, (self._R - W, self._floor, evenly)
        if len(active) <= self._X.shape[0]:
            self.weights, (loss, self._gram, self._pull) = self._X.write(partial(_normal_equations, *given, active))
        else:
            self.weights, loss = self._X.write(partial(_weights_and_loss, *given))
        return loss

    def minimiser(self, freedom: np.ndarray, lam: float) -> np.ndarray:
        active, root = self._active, np.sqrt(freedom)[:, None]
        W = np.zeros_like(self._R)
        if len(active) <= self._X.shape[0]:
            # Solving for the change in W lets each iteration correct the rounding of the last.
            system = root * self._gram
            system *= root.T
            W[active] = self._W[active] + root * _solved(system, lam, root * self._pull - lam * self._W[active] / root)
        else:
            if self._wide is None:
                self._wide = self._X.to_dense().astype(np.float64), self._X.matmul(self._R)
            dense, T = self._wide
            left, right = np.sqrt(self._X.engine.uncounted().gather(self.weights))[:, None], root.T
            scaled = left * dense[:, active] * right
            W[active] = root * (scaled.T @ _solved(scaled @ scaled.T, lam, left * T))
        return W


def _floor(X: Centred, R: np.ndarray) -> float:
    return RESIDUAL_FLOOR * X.sum(partial(_summed_lengths, R)) / X.shape[0]


def _solved(system: np.ndarray, shift: float, right: np.ndarray) -> np.ndarray:
    """Overwrite a symmetric matrix, and solve with it plus a multiple of the identity."""
    system[np.diag_indices(len(system))] += shift
    # LU, because float32 rounding can leave a near-singular Gram matrix a little indefinite. Its transpose is in the
    # order that LAPACK needs no copy of.
    return scipy.linalg.lu_solve(scipy.linalg.lu_factor(system.T, overwrite_a=True), right, check_finite=False)


def _reweighted(residual: np.ndarray, floor: float, evenly: bool = False) -> tuple[np.ndarray, float]:
    """Return the weights of these rows, and their loss."""
    norms = row_norms(residual).astype(np.float64)
    floored = np.maximum(norms, floor)
    return np.ones(len(norms)) if evenly else 1 / (2 * floored), float(np.sum(np.square(norms) / floored + floored) / 2)


def _summed_lengths(R: np.ndarray, block: CentredBlock) -> float:
    return float(row_norms(block.matmul(R)).sum(dtype=np.float64))


def _weights_and_loss(difference: np.ndarray, floor: float, evenly: bool, block: CentredBlock) -> tuple:
    return _reweighted(block.matmul(difference), floor, evenly)


def _normal_equations(
    difference: np.ndarray, floor: float, evenly: bool, active: np.ndarray, block: CentredBlock
) -> tuple[np.ndarray, tuple]:
    residual, left = block.matmul(difference), block.columns(active)
    weights, loss = _reweighted(residual, floor, evenly)
    return weights, (loss, left.gram(weights), left.rmatmul(weights[:, None] * residual))


def _pull_and_curvature(difference: np.ndarray, floor: float, block: CentredBlock) -> tuple[np.ndarray, np.ndarray]:
    weights, _ = _reweighted(residual := block.matmul(difference), floor)
    return block.rmatmul(weights[:, None] * residual), block.squares(weights)


def _pull_at_zero(R: np.ndarray, block: CentredBlock) -> np.ndarray:
    T = block.matmul(R)
    norms = row_norms(T)[:, None]
    return block.rmatmul(T / np.where(norms > 0, norms, 1))
