"""The phases of a concave RSR fit: convex before concave, and the pilot before all samples. Either solver runs them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ufs_scale.blocked.centred import Centred
from ufs_scale.blocked.tall import Tall
from ufs_scale.solvers import concave_rsr, concave_rsr_zero
from ufs_scale.solvers.concave_rsr import Result
from ufs_scale.solvers.problem import Problem
from ufs_scale.solvers.schedule import pilot_then_all

_CONVEX_ITERATIONS = 10
_SHRINKING_ITERATIONS = 20
_FIRST_MU, _MU_GROWTH = 1.0, 1.2
_PILOT_PRECISION = 10
"""The pilot goes this much nearer to the limit than `tol` asks. Each row that it drops speeds up the later passes."""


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
    target_axes: Callable[[Centred, int | None], np.ndarray]
    largest_penalty: Callable[[Centred, np.ndarray], float]
    reweighted: Callable[..., Result]
    lagrangian: Callable[..., Result]


SCALABLE = Solver(concave_rsr.target_axes, concave_rsr.largest_penalty, concave_rsr.solve, concave_rsr_zero.solve)


def fit(problem: Problem, model: Model, solver: Solver, warm: np.ndarray | None) -> Result:
    """`warm` is an earlier W, which is the start if it has as many columns as the targets."""

    def begin(part: Problem) -> tuple[Result, tuple[np.ndarray, float]]:
        X = _per_sample(part, model)
        R = solver.target_axes(X, model.n_components)
        lam, W = (
            model.sparsity * solver.largest_penalty(X, R),
            warm if warm is not None and warm.shape == R.shape else None,
        )
        own = model if part is problem or model.p == 0 else replace(model, tol=model.tol / _PILOT_PRECISION)
        return _weighed(X, R, _from_start(X, R, W, lam, own, solver)), (R, lam / X.shape[0])

    def go_on(pilot: Result, targets: tuple[np.ndarray, float]) -> Result:
        X = replace(_per_sample(problem, model), weights=_balance(problem))
        return _weighed(X, targets[0], _refined(X, *targets, pilot, model))

    result = pilot_then_all(problem, begin, go_on)
    if (pulled_in := problem.samples.outlier_factors()) is not None:
        pulled_in = problem.engine.beside(problem.engine.stored(pulled_in), result.weights)
        result = replace(result, weights=result.weights * pulled_in**2)
    merit = np.where(result.raw_scores > 0, result.raw_scores, result.lateness - result.lateness.max() - 1)
    return replace(result, merit=merit)


def _per_sample(problem: Problem, model: Model) -> Centred:
    """Scale to a mean variance of one, so that W and lambda / n do not depend on n."""
    return problem.matrix(model.scaling, problem.request.n_selected).scaled(np.sqrt(problem.shape[0]))


def _balance(problem: Problem) -> Tall:
    """Let each sample count as it did in the balanced pilot. Unweighted, a rare population is an outlier."""
    if (chances := problem.structure.chances) is None or not (found := problem.structure.populations):
        return None
    weights = chances[found.labels]
    weights /= weights.mean()
    return problem.in_blocks(weights)


def _weighed(X: Centred, R: np.ndarray, result: Result) -> Result:
    weights = concave_rsr.sample_weights(X, R, result.W) if result.weights is None else result.weights
    return replace(result, weights=weights if X.weights is None else weights * X.weights)


def _from_start(X: Centred, R: np.ndarray, W: np.ndarray | None, lam: float, model: Model, solver: Solver) -> Result:
    if model.p == 0:
        return solver.lagrangian(X, R, W, _zero_settings(lam, len(R), model))
    settings = concave_rsr.Settings(model.p, lam, model.max_iter, model.tol)
    if W is not None or model.p == 1:
        return solver.reweighted(X, R, W, settings)
    convex = solver.reweighted(X, R, None, replace(settings, p=1.0, max_iter=_CONVEX_ITERATIONS, tol=0))
    return _following(convex, solver.reweighted(X, R, convex.W, settings))


def _refined(X: Centred, R: np.ndarray, lam_a_sample: float, pilot: Result, model: Model) -> Result:
    lam, least = lam_a_sample * X.shape[0], min(model.n_refinements, model.max_iter)
    if model.p > 0:
        settings = concave_rsr.Settings(model.p, lam, model.max_iter, model.tol)
        return _following(pilot, concave_rsr.solve(X, R, concave_rsr.revived(X, R, pilot.W, settings), settings, least))
    budgets, mu = model.n_rows and (model.n_rows,), _FIRST_MU
    if model.n_rows is None:  # at the first mu the threshold would zero every row
        mu = min(_FIRST_MU * _MU_GROWTH ** len(pilot.objective), concave_rsr_zero.MOST_MU)
    zero = concave_rsr_zero.Settings(lam, mu, _MU_GROWTH, budgets or None, model.max_iter, model.tol**2)
    return _following(pilot, concave_rsr_zero.solve(X, R, pilot.W, zero, least))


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
