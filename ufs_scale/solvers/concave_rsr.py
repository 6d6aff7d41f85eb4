"""Concave self-representation for 0 < p <= 1, by iteratively reweighted least squares.

    min ||T - XW||_21 + lambda sum_j ||w_j||^p,    T = XR

The residual is X(R - W), so neither it nor T is ever held. In a round, one pass reweights the samples and adds up the
normal equations of the rows that are left, and the rows are then reweighted several times from those sums.
docs/methods/concave-rsr.md has the derivation.
"""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.linalg

from ufs_scale._progress import announce
from ufs_scale.blocked.centred import Centred, CentredBlock
from ufs_scale.blocked.kernels import Block
from ufs_scale.blocked.tall import Tall
from ufs_scale.preprocess.pca import leading_eigenpairs
from ufs_scale.solvers.grams import Gram
from ufs_scale.solvers.problem import Metacells
from ufs_scale.solvers.steps import Coefficients, has_settled, row_freedom, row_norms

RESIDUAL_FLOOR = 1e-6
"""As a share of the root mean square of ||t_i||. Below it the loss is quadratic, so the weights stay finite."""

DROP_BELOW = 1e-6
"""A row shorter than this share of the longest is set to zero for good."""

_PRECISION_OF_A_ROUND = 10
_FREEDOM_OF_A_REFIT = 1e3
"""Its steps stay this loosely near the last W, so that they are defined even if the rows depend on one another."""


@dataclass(frozen=True)
class Settings:
    p: float
    """At 0, the rows that W has are fitted again without a penalty."""
    lam: float
    floor: float
    min_iter: int
    max_iter: int
    tol: float
    most_steps: int = 50
    """On the rows, in one round. They end sooner once they move the scores by a tenth of `tol`."""
    evenly: bool = False
    """Whether all samples get one weight. The loss is then sqrt(n) ||T - XW||, which X'X gives without a pass."""


@dataclass(frozen=True, kw_only=True)
class Result(Coefficients):
    lateness: np.ndarray
    """Among zero rows: first the step at which they dropped, then how near they came to staying."""
    weights: Tall = None
    gaps: np.ndarray = field(default_factory=lambda: np.empty((0, 2)))


def target_axes(X: Centred, K: Gram, metacells: Metacells, n_components: int | None) -> np.ndarray:
    """Return R: an orthonormal basis of X's row space, or the metacells' leading axes scaled to give T unit variance.

    With too few metacells for that, the axes are those of X.
    """
    if n_components is None:
        return _leading_axes(K, None, X.dtype)
    axes = _leading_axes(Gram(metacells.between, metacells.between), n_components, X.dtype)
    axes = axes if axes.shape[1] == n_components else _leading_axes(K, n_components, X.dtype)
    strengths = np.einsum("ij,ij->j", axes, K @ axes)
    # Halfway to whitened: the first components would otherwise drown the rest.
    return axes * strengths**-0.25 * np.sqrt(X.shape[0] / np.sqrt(strengths).sum())


def largest_penalty(X: Centred, R: np.ndarray) -> float:
    """Return the lambda at which W = 0 becomes optimal for p = 1."""
    return float(row_norms(X.sum(partial(_pull_at_zero, R))).max())


def solve(X: Centred, K: Gram, R: np.ndarray, W: np.ndarray | None, settings: Settings) -> Result:
    """Start from W or, without one, from the ridge solution that B = Q = I gives."""
    p, lam, everything = settings.p, settings.lam, np.arange(len(R))
    unweighted = _Weighted(everything, K, K @ R if K.left is None else K.right @ R)
    if W is None:
        W = unweighted.minimiser(everything, np.ones(len(R)), lam, np.zeros_like(R))

    live = None if settings.evenly or K.left is not None else _live_part(X, R, W)

    def reweighted(W: np.ndarray) -> tuple[_Weighted, float, Tall]:
        if not settings.evenly:
            return (
                _reweighted_wide(K, R, W, settings.floor)
                if live is None
                else _reweighted_sums(live, R, W, settings.floor)
            )
        typical = np.sqrt(max(np.vdot(R - W, K @ (R - W)), 0) / X.shape[0])
        weights, loss = _weights_and_loss_of(np.array([typical]), settings.floor)
        return unweighted._replace(factor=float(weights[0])), X.shape[0] * loss, None

    (system, _, weights), lateness, converged = reweighted(W), np.zeros(len(W)), False
    objective: list[float] = []
    while len(objective) < settings.max_iter and W.any() and not converged:
        previous = row_norms(W)
        announce(f"solve: round {len(objective) + 1}, {np.count_nonzero(previous):,} features left")
        for step in range(settings.most_steps):
            last, (W, nearness) = row_norms(W), _row_step(system, R, W, settings)
            lateness = np.where(nearness > 0, settings.most_steps * len(objective) + step + 1 + nearness, lateness)
            if has_settled(last, row_norms(W), settings.tol / _PRECISION_OF_A_ROUND):
                break
        (system, loss, weights), norms = reweighted(W), row_norms(W)
        objective.append(float(loss + lam * np.sum(norms[norms > 0] ** p)))
        converged = len(objective) >= settings.min_iter and has_settled(previous, norms, settings.tol)
    return Result(
        raw_scores=row_norms(W),
        objective=np.array(objective),
        converged=converged or not W.any(),
        W=W,
        lateness=lateness,
        weights=weights,
    )


def revived(X: Centred, K: Gram, R: np.ndarray, W: np.ndarray, settings: Settings) -> np.ndarray:
    """Give each zero row the value that it would take alone, where that looks like lowering the objective.

    Reweighting never moves a zero row, so this is how the samples' own weights overrule the start.
    """
    pull, total_weight = X.sum(partial(_pull_and_weight, R - W, settings.floor))
    curvature = total_weight / X.shape[0] * K.diagonal()
    alone = pull / curvature[:, None]
    lengths = row_norms(alone) + 1e-300
    # Shortened by the slope of the penalty, which at p = 1 gives the exact minimum.
    steps = np.maximum(lengths - settings.lam * settings.p * lengths ** (settings.p - 1) / (2 * curvature), 0)
    pays = curvature * steps * (2 * lengths - steps) > settings.lam * steps**settings.p
    return np.where((pays & ~W.any(axis=1))[:, None], alone * (steps / lengths)[:, None], W)


class _Weighted(NamedTuple):
    """The weighted least-squares problem of one round, in some columns of X."""

    columns: np.ndarray
    gram: Gram
    """X'BX."""
    target: np.ndarray
    """X'BT or, if the Gram matrix is in factors, B^1/2 T."""
    factor: float = 1.0
    """On B."""

    def minimiser(self, rows: np.ndarray, freedom: np.ndarray, lam: float, centre: np.ndarray) -> np.ndarray:
        """Return these rows of W, under the penalty lam ||w_j - centre_j||^2 / freedom_j."""
        places, root, lam = np.searchsorted(self.columns, rows), np.sqrt(freedom)[:, None], lam / self.factor
        if self.gram.left is None:
            gram = self.gram.columns(places).right
            pull = self.target[places] - gram @ centre
            return centre + root * _solved(root * gram * root.T, lam, root * pull)
        scaled = self.gram.right[:, places]
        left_over, scaled = self.target - scaled @ centre, scaled * root.T
        if len(rows) <= len(scaled):
            return centre + root * _solved(scaled.T @ scaled, lam, scaled.T @ left_over)
        return centre + root * (scaled.T @ _solved(scaled @ scaled.T, lam, left_over))


def _row_step(system: _Weighted, R: np.ndarray, W: np.ndarray, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """Also return, for the rows that it drops, how near they came to staying."""
    rows, moved = np.flatnonzero(norms := row_norms(W)), np.zeros_like(W)
    if settings.p == 0:
        moved[rows] = system.minimiser(rows, np.full(len(rows), _FREEDOM_OF_A_REFIT), settings.lam, W[rows])
        return moved, np.zeros(len(W))
    if rows.size:
        moved[rows] = system.minimiser(rows, row_freedom(norms[rows], settings.p), settings.lam, moved[rows])
    # Against R too, so that a W which is all on its way to zero gets there.
    shares = row_norms(moved) / (DROP_BELOW * max(row_norms(moved).max(), row_norms(R).max()))
    return np.where(shares[:, None] < 1, 0, moved), np.where((norms > 0) & (shares < 1), shares + 1e-300, 0)


class _LivePart(NamedTuple):
    """The columns of X whose rows of W are not zero, and the residual that the others leave for good."""

    rows: np.ndarray
    X: Centred
    rest: Tall


def _live_part(X: Centred, R: np.ndarray, W: np.ndarray) -> _LivePart:
    """One pass, which makes the later ones several times shorter."""
    is_live = row_norms(W) > 0
    values, rest, _ = X.write(partial(_live_and_rest, rows := np.flatnonzero(is_live), R * ~is_live[:, None]))
    return _LivePart(rows, replace(X.columns(rows), values=values), rest)


def _reweighted_sums(live: _LivePart, R: np.ndarray, W: np.ndarray, floor: float) -> tuple[_Weighted, float, Tall]:
    """Set the samples' weights from W's residuals. Also return the loss, and the weights. One pass."""
    places = np.flatnonzero(W[live.rows].any(axis=1))
    weights, (loss, gram, pull) = live.X.write(partial(_normal_equations, (R - W)[live.rows], floor, places), live.rest)
    # From the residuals, so that each round corrects the rounding of the last.
    return _Weighted(rows := live.rows[places], Gram(None, gram), pull + gram @ W[rows]), loss, weights


def _reweighted_wide(K: Gram, R: np.ndarray, W: np.ndarray, floor: float) -> tuple[_Weighted, float, Tall]:
    weights, loss = _weights_and_loss_of(row_norms(K.right @ (R - W)), floor)
    scaled = np.sqrt(weights)[:, None] * K.right
    return _Weighted(np.arange(len(R)), Gram(scaled, scaled), scaled @ R), loss, weights


def _live_and_rest(rows: np.ndarray, others: np.ndarray, block: CentredBlock) -> tuple[Block, np.ndarray, int]:
    return block.columns(rows).values, block.matmul(others), 0


def _leading_axes(gram: Gram, count: int | None, precision: np.dtype) -> np.ndarray:
    if gram.left is None:
        return leading_eigenpairs(gram.right, count, precision)[1]
    values, left = leading_eigenpairs(gram.right @ gram.right.T, count, precision)
    return gram.right.T @ (left / np.sqrt(values))


def _solved(system: np.ndarray, shift: float, right: np.ndarray) -> np.ndarray:
    """Overwrite a symmetric matrix, and solve with it plus a multiple of the identity."""
    system[np.diag_indices(len(system))] += shift
    # LU, because float32 rounding can leave a near-singular Gram matrix a little indefinite. Its transpose is in the
    # order that LAPACK needs no copy of.
    return scipy.linalg.lu_solve(scipy.linalg.lu_factor(system.T, overwrite_a=True), right, check_finite=False)


def _weights_and_loss_of(norms: np.ndarray, floor: float) -> tuple[np.ndarray, float]:
    """Take the lengths of some residuals."""
    floored = np.maximum(norms.astype(np.float64), floor)
    return 1 / (2 * floored), float(np.sum(np.square(norms, dtype=np.float64) / floored + floored) / 2)


def _normal_equations(
    difference: np.ndarray, floor: float, rows: np.ndarray, block: CentredBlock, rest: np.ndarray
) -> tuple[np.ndarray, tuple]:
    residual, left = rest + block.matmul(difference), block.columns(rows)
    weights, loss = _weights_and_loss_of(row_norms(residual), floor)
    return weights, (loss, left.gram(weights), left.rmatmul(weights[:, None] * residual))


def _pull_and_weight(difference: np.ndarray, floor: float, block: CentredBlock) -> tuple[np.ndarray, float]:
    weights, _ = _weights_and_loss_of(row_norms(residual := block.matmul(difference)), floor)
    return block.rmatmul(weights[:, None] * residual), float(weights.sum())


def _pull_at_zero(R: np.ndarray, block: CentredBlock) -> np.ndarray:
    T = block.matmul(R)
    norms = row_norms(T)[:, None]
    return block.rmatmul(T / np.where(norms > 0, norms, 1))
