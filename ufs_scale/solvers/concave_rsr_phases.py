"""The phases of a concave RSR fit, which either solver runs.

For p > 0: equal weights for the samples before their own, and convex before concave. For p = 0: the augmented
Lagrangian chooses the rows, and those are fitted again.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ufs_scale.blocked.centred import Centred
from ufs_scale.solvers import concave_rsr, concave_rsr_zero
from ufs_scale.solvers.concave_rsr import Result, Settings
from ufs_scale.solvers.grams import Gram, gram_of
from ufs_scale.solvers.problem import Metacells, Problem

_CONVEX_ROUNDS = 2
_MOST_START_ROUNDS, _START_TOL = 40, 0.01
"""The start is the same whatever `tol` is. Each row that it drops speeds up the passes."""
_SHRINKING_ITERATIONS = 20
_FIRST_MU, _MU_GROWTH = 1.0, 1.2


@dataclass(frozen=True)
class Model:
    p: float
    sparsity: float
    n_components: int | None
    n_rows: int | None
    """For p = 0, how many rows to keep. None is the paper's threshold."""
    scaling: str | None
    max_iter: int
    tol: float
    n_refinements: int


class Solver(NamedTuple):
    target_axes: Callable[[Centred, Gram, Metacells, int | None], np.ndarray]
    largest_penalty: Callable[[Centred, np.ndarray], float]
    reweighted: Callable[..., Result]
    lagrangian: Callable[..., Result]


SCALABLE = Solver(concave_rsr.target_axes, concave_rsr.largest_penalty, concave_rsr.solve, concave_rsr_zero.solve)


def fit(problem: Problem, model: Model, solver: Solver, warm: np.ndarray | None) -> Result:
    """`warm` is an earlier W, which is the start if it has as many columns as the targets."""
    # At a mean variance of one, W and lambda / n do not depend on n.
    X = problem.matrix(model.scaling, problem.request.n_selected).scaled(np.sqrt(n := problem.shape[0]))
    K = gram_of(X)
    R = solver.target_axes(X, K, problem.metacells(X), model.n_components)
    lam, floor = (
        model.sparsity * solver.largest_penalty(X, R),
        concave_rsr.RESIDUAL_FLOOR * np.sqrt(np.vdot(R, K @ R) / n),
    )
    settings = Settings(model.p, lam, floor, min(model.n_refinements, model.max_iter), model.max_iter, model.tol)
    W = warm if warm is not None and warm.shape == R.shape else None
    if model.p == 0:
        chosen = solver.lagrangian(X, K, R, W, _zero_settings(lam, len(R), model))
        result = solver.reweighted(X, K, R, chosen.W, settings)
        result = replace(
            result, lateness=chosen.lateness, gaps=chosen.gaps, converged=chosen.converged and result.converged
        )
    elif W is None:
        start = _start(X, K, R, settings, solver)
        result = _following(
            start, solver.reweighted(X, K, R, concave_rsr.revived(X, K, R, start.W, settings), settings)
        )
    else:
        result = solver.reweighted(X, K, R, W, settings)

    weights = result.weights
    if (pulled_in := problem.samples.outlier_factors()) is not None:
        weights = weights * problem.engine.beside(problem.engine.stored(pulled_in), weights) ** 2
    merit = np.where(result.raw_scores > 0, result.raw_scores, result.lateness - result.lateness.max() - 1)
    return replace(result, weights=weights, merit=merit)


def _start(X: Centred, K: Gram, R: np.ndarray, settings: Settings, solver: Solver) -> Result:
    even = replace(settings, evenly=True, most_steps=5, min_iter=1, max_iter=_MOST_START_ROUNDS, tol=_START_TOL)
    convex = solver.reweighted(X, K, R, None, replace(even, p=1.0, max_iter=_CONVEX_ROUNDS, tol=0))
    return _following(convex, solver.reweighted(X, K, R, convex.W, even))


def _zero_settings(lam: float, n_rows: int, model: Model) -> concave_rsr_zero.Settings:
    budgets = None
    if model.n_rows is not None:
        steps = np.geomspace(max(n_rows, model.n_rows), model.n_rows, min(_SHRINKING_ITERATIONS, model.max_iter) + 1)
        budgets = tuple(steps[1:].round().astype(int).tolist())
    return concave_rsr_zero.Settings(lam, _FIRST_MU, _MU_GROWTH, budgets, model.max_iter, model.tol**2)


def _following(earlier: Result, later: Result) -> Result:
    """Rank the rows that an earlier phase dropped below those that lasted into the later one."""
    before, after = earlier.lateness, later.lateness
    return replace(later, lateness=np.where((earlier.raw_scores > 0) | (after >= 1), before.max() + 1 + after, before))
