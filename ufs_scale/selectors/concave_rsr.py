"""The ConcaveRSR estimator."""

from dataclasses import asdict, dataclass
from numbers import Integral
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ufs_scale.blocked.keys import digest
from ufs_scale.exact import concave_rsr as exact
from ufs_scale.exact.printed import concave_rsr as printed
from ufs_scale.selectors._shared import memory
from ufs_scale.selectors._shared.parameters import AUTO, COUNT, FLAG, NONE, POSITIVE, UNIT_INTERVAL, Rule, one_of
from ufs_scale.selectors._shared.printed import Printable
from ufs_scale.selectors._shared.twins import dense, from_exact
from ufs_scale.solvers import concave_rsr_phases as phases
from ufs_scale.solvers.concave_rsr import Result
from ufs_scale.solvers.problem import Needs, Problem

_EXACT = phases.Solver(
    lambda X, _, metacells, count: exact.target_axes(
        dense(X), X.engine.uncounted().gather(metacells.of_samples), count
    ),
    lambda X, R: exact.largest_penalty(dense(X), R),
    lambda X, _, R, W, settings: from_exact(Result, exact.reweighted(dense(X), R, W, **asdict(settings))),
    lambda X, _, R, W, settings: from_exact(Result, exact.augmented_lagrangian(dense(X), R, W, **asdict(settings))),
)


class _Fit(NamedTuple):
    p: float
    sparsity: float
    data: str


@dataclass(kw_only=True, repr=False, eq=False)
class ConcaveRSR(Printable):
    """Select the few features from which the rest of the data can be rebuilt.

    The method of "面向高維數據的凹型自表示特征選擇方法" (concave self-representation):

        min ||T - XW||_21 + lambda sum_j ||w_j||^p

    A feature's raw score is the length of its row of W. `Selector` has the shared parameters and attributes.

    Parameters
    ----------
    p : float from 0 to 1
        p. 1 is plain RSR; 0 uses the augmented Lagrangian solver.
    sparsity : float or "auto"
        lambda, as a fraction of the value that makes W zero at p = 1. "auto" is 0.1. At p = 0 it is 1,
        or 0.01 with `keep_rows="threshold"`.
    n_components : int, "auto" or None
        T is X along this many leading axes of the metacells; "auto" takes those above noise, up to 20
        (10 for dense data), or up to the number of populations in counts that have more. None is the paper's T = X.
    robust : bool
        Pull gross outliers in towards the medians, before the screen and the components see them.
    keep_rows : "count" or "threshold"
        For p = 0: keep as many rows as are asked for or, as the paper does, those longer than sqrt(2 / mu).
    warm_start : bool
        Start from the last fit's W, if the data and the size are the same, p no larger and sparsity no smaller.
        Otherwise a p below 1 starts from p = 1.
    scaling : "signal", "standard" or None
        How the columns are weighted against one another.
    max_iter, tol
        Stop when a round moves the scores by less than `tol` of their length. For p = 0, the rounds fit the rows
        that the augmented Lagrangian kept, once both of its relative residuals were below `tol` squared.
    n_refinements : int
        The fewest rounds over all samples.
    as_printed : bool
        Run the paper's own algorithm instead: dense, on all of X as it is given, and with no remedy. `sparsity` is then
        lambda itself, with 1 for "auto", and all `max_iter` iterations are run.

    Attributes
    ----------
    breakdowns_ : sentences
        What went wrong in the model as printed. A warning says it too.
    coef_ : features x components
        W, for the scaled columns. For T = X, in an orthonormal basis of X's row space.
    sample_weights_ : one value a sample
        The weights B, with a median of 1. Outliers have the lowest.
    constraint_residuals_ : iterations x 2
        For p = 0: ||XW - T - E|| / ||T|| and ||W - V|| / ||R||.

    Examples
    --------
    >>> from ufs_scale import ConcaveRSR
    >>> from ufs_scale.datasets import simulate_counts
    >>> data = simulate_counts(n_cells=400, n_genes=300)
    >>> selector = ConcaveRSR(n_features_to_select=20, normalize="log").fit(data.counts)
    >>> bool(data.is_marker[selector.get_support()].all())
    True
    """

    p: float = 0.8
    sparsity: float | str = "auto"
    n_components: int | str | None = "auto"
    robust: bool = True
    keep_rows: str = "count"
    warm_start: bool = False
    scaling: str | None = "signal"
    max_iter: int = 200
    tol: float = 0.02
    n_refinements: int = 3
    as_printed: bool = False

    _result = Result
    _rules: ClassVar[dict[str, Rule]] = {
        "p": UNIT_INTERVAL,
        "sparsity": POSITIVE | AUTO,
        "n_components": COUNT | AUTO | NONE,
        "robust": FLAG,
        "keep_rows": one_of("count", "threshold"),
        "warm_start": FLAG,
    }
    _remedies = ("n_components", "keep_rows", "warm_start", "scaling")

    def _solve_as_printed(self, problem: Problem, X: np.ndarray) -> dict[str, Any]:
        lam = 1.0 if isinstance(self.sparsity, str) else self.sparsity
        return printed.solve(X, self.p, lam, self.max_iter, self.tol)

    def _needs_with_remedies(self) -> Needs:
        return Needs(is_widened=True, n_clusters=self.n_components if isinstance(self.n_components, Integral) else 0)

    def _solve_with_remedies(self, problem: Problem) -> Result:
        model = phases.Model(
            p=float(self.p),
            sparsity=self._sparsity(),
            n_components=None if self.n_components is None else problem.auto_clusters(self.n_components),
            n_rows=problem.request.n_selected if self.keep_rows == "count" else None,
            scaling=self.scaling,
            max_iter=self.max_iter,
            tol=self.tol,
            n_refinements=self.n_refinements,
        )
        return phases.fit(
            problem, model, _EXACT if self.solver == "exact" else phases.SCALABLE, self._warm_start(problem)
        )

    def _sparsity(self) -> float:
        if not isinstance(self.sparsity, str):
            return self.sparsity
        if self.p > 0:
            return 0.1
        # With a count of rows, lambda only sets how firmly W is tied to V.
        return 1.0 if self.keep_rows == "count" else 0.01

    def _carried_over(self) -> tuple[np.ndarray, ...]:
        return (self.coef_,) if self.warm_start and hasattr(self, "coef_") else ()

    def _warm_start(self, problem: Problem) -> np.ndarray | None:
        """A dropped row never returns, so the last W is a start only on the way to a sparser one."""
        last, now = getattr(self, "_last_fit", None), self._this_fit(problem)
        if last is None or now.p > last.p or now.sparsity < last.sparsity or now.data != last.data:
            return None
        return next((W[problem.candidates] for W in self._carried_over()), None)

    def _this_fit(self, problem: Problem) -> _Fit:
        # Each solver chooses the signs of the components for itself.
        solver = ["printed"] if self.as_printed else ["exact"] * (self.solver == "exact")
        data = digest(problem.screen.scores, problem.candidates, problem.request.n_selected, *solver)
        return _Fit(self.p, self._sparsity(), data)

    def _expose(self, problem: Problem, solution: Result) -> None:
        self.coef_, self.constraint_residuals_ = self._for_all_features(problem, solution.W), solution.gaps
        self._last_fit = self._this_fit(problem)
        if self._gathers_samples:
            weights = problem.engine.uncounted().gather(solution.weights)
            self.sample_weights_ = problem.for_every_row(weights / np.median(weights))

    def _solver_bytes(self, n_samples: int, n_candidates: int) -> float:
        return 24.0 * n_samples * self._gathers_samples + memory.gram_bytes(n_samples, n_candidates)
