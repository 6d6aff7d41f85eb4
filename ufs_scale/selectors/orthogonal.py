"""The UDFS and SOGFS estimators, which look for an orthogonal projection with few rows."""

from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

import numpy as np

from ufs_scale.blocked.centred import Centred
from ufs_scale.exact import sogfs as exact_sogfs
from ufs_scale.exact import udfs as exact_udfs
from ufs_scale.preprocess.pca import principal_axes
from ufs_scale.selectors._shared import memory
from ufs_scale.selectors._shared.graph_based import NeighborSelector
from ufs_scale.selectors._shared.parameters import AUTO, COUNT, POSITIVE, Rule
from ufs_scale.selectors._shared.twins import dense, dense_geometry, from_exact
from ufs_scale.solvers import sogfs, udfs
from ufs_scale.solvers.orthogonal import Projection, merit
from ufs_scale.solvers.problem import Problem
from ufs_scale.solvers.schedule import pilot_then_all
from ufs_scale.solvers.steps import Coefficients, floored_freedom, row_norms


@dataclass(kw_only=True, repr=False, eq=False)
class Orthogonal(NeighborSelector):
    n_clusters: int | str = "auto"
    sparsity: float = 0.03
    max_iter: int = 100
    tol: float = 0.1

    def _auto_candidates(self, n_selected: int, is_count_like: bool) -> int:
        return max(1_000, n_selected + 500)

    def _expose(self, problem: Problem, solution: Coefficients) -> None:
        self.projection_ = self._for_all_features(problem, solution.W)

    def _solver_bytes(self, n_samples: int, n_candidates: int) -> float:
        per_sample = max(memory.spectrum_bytes(n_samples), 40.0 * n_samples * (self.n_neighbors + 1) ** 2)
        return self._search_bytes(n_samples) + per_sample + memory.gram_bytes(n_samples, n_candidates)


def _first_freedom(X: Centred, n_components: int) -> np.ndarray:
    """Reweight by the principal axes. With P = I, wide data has a null space, and any W in it would do."""
    return floored_freedom(row_norms(principal_axes(X, n_components)[1].astype(np.float64)))


@dataclass(kw_only=True, repr=False, eq=False)
class UDFS(Orthogonal):
    """Select the features of a projection that discriminates well within each sample's neighbourhood.

    The method of "l2,1-norm regularized discriminative feature selection for unsupervised learning":

        min tr(W'X'MXW) + gamma ||W||_21    subject to  W'W = I

    A feature's raw score is the length of its row of W. `Selector` has the shared parameters and attributes.

    Parameters
    ----------
    n_clusters : int or "auto"
        c, the columns of W.
    sparsity : float
        gamma, for an M with a mean diagonal of one.
    ridge : float
        lambda, which makes each neighbourhood's Gram matrix invertible, as a share of a sample's mean squared length.
    max_iter, tol
        An iteration is ten reweighted eigenproblems. Stop when twenty more at its pace would move the scores by
        less than `tol` of their length.

    Attributes
    ----------
    projection_ : features x components
        W, for columns of length one.

    Examples
    --------
    >>> from ufs_scale import UDFS
    >>> from ufs_scale.datasets import simulate_counts
    >>> data = simulate_counts(n_cells=400, n_genes=300)
    >>> selector = UDFS(n_features_to_select=20, normalize="log").fit(data.counts)
    >>> bool(data.is_marker[selector.get_support()].all())
    True
    """

    ridge: float = 0.1

    _rules: ClassVar[dict[str, Rule]] = {"sparsity": POSITIVE, "ridge": POSITIVE}
    _result = Projection

    def _solve(self, problem: Problem) -> Projection:
        X, (n, d) = problem.matrix("standard"), problem.shape
        c = min(problem.auto_clusters(self.n_clusters, extra=1), d)
        settings = udfs.Settings(c, self.sparsity, self.ridge * d / n, self.max_iter, self.tol)
        freedom = _first_freedom(X, c)
        if self.solver == "exact":
            options = {"k": self.n_neighbors, **asdict(settings)}
            found = from_exact(Projection, exact_udfs.solve(dense(X), *dense_geometry(problem), freedom, **options))
        else:
            found = udfs.solve(X, problem.geometry(self.n_neighbors, on_driver=True).hyperedges(), freedom, settings)
        return replace(found, merit=merit(found))


@dataclass(kw_only=True, repr=False, eq=False)
class SOGFS(Orthogonal):
    """Select the features of a projection in which the samples' neighbour graph falls into c groups.

    The method of "Unsupervised feature selection with structured graph optimization":

        min tr(W'X'LXW) + alpha ||S||^2 + gamma ||W||_21    subject to  W'W = I,  S has c components

    A feature's raw score is the length of its row of W. `Selector` has the shared parameters and attributes.

    Parameters
    ----------
    n_clusters : int or "auto"
        c. It is lowered if c groups of more than `n_neighbors` samples do not fit.
    n_components : int or "auto"
        m, the columns of W. "auto" is `n_clusters`.
    sparsity : float
        gamma. alpha is chosen for each row of S, so that exactly `n_neighbors` have weight.
    max_iter, tol
        S is rebuilt until it has c components, or lambda has been halved four times, and is then held. A round is
        ten reweighted eigenproblems. Stop when twenty more at its pace would move the scores by less than `tol` of
        their length.
    n_refinements : int
        The rounds over all samples before S is held, when there are more than `pilot_size`.

    Attributes
    ----------
    projection_ : features x components
        W, for columns of length one.
    labels_ : one value a sample
        Its component in the last S.

    Examples
    --------
    >>> from ufs_scale import SOGFS
    >>> from ufs_scale.datasets import simulate_counts
    >>> data = simulate_counts(n_cells=400, n_genes=300)
    >>> selector = SOGFS(n_features_to_select=20, normalize="log").fit(data.counts)
    >>> bool(data.is_marker[selector.get_support()].all())
    True
    """

    n_components: int | str = "auto"
    n_refinements: int = 2

    _rules: ClassVar[dict[str, Rule]] = {"sparsity": POSITIVE, "n_components": COUNT | AUTO}
    _result = sogfs.Result

    def _solve(self, problem: Problem) -> sogfs.Result:
        def go_on(last: sogfs.Result, settings: sogfs.Settings) -> sogfs.Result:
            given = problem.matrix("standard"), *self._graphs(problem)
            settings, least = replace(settings, lam=last.lam), min(self.n_refinements, self.max_iter)
            found = sogfs.solve(*given, floored_freedom(last.raw_scores), settings, least)
            return replace(found, peaks=np.maximum(last.peaks, found.peaks))

        found = pilot_then_all(problem, self._begin, go_on)
        return replace(found, merit=merit(found))

    def _begin(self, problem: Problem) -> tuple[sogfs.Result, sogfs.Settings]:
        X, settings = problem.matrix("standard"), self._settings(problem)
        freedom = _first_freedom(X, settings.n_components)
        if self.solver == "scalable":
            return sogfs.solve(X, *self._graphs(problem), freedom, settings), settings
        options = {"k": self.n_neighbors, **asdict(settings)}
        return from_exact(
            sogfs.Result, exact_sogfs.solve(dense(X), *dense_geometry(problem), freedom, **options)
        ), settings

    def _settings(self, problem: Problem) -> sogfs.Settings:
        (n, d), c = problem.shape, problem.auto_clusters(self.n_clusters, extra=1)
        m = min(c if isinstance(self.n_components, str) else self.n_components, d)
        group_size = (self.n_neighbors + 1) * (2 if self.n_clusters == "auto" else 1)  # a guess leaves room to spare
        return sogfs.Settings(m, max(1, min(c, n // group_size)), self.sparsity, 1.0, self.max_iter, self.tol)

    def _expose(self, problem: Problem, solution: Any) -> None:
        super()._expose(problem, solution)
        self.labels_ = problem.for_every_row(solution.labels, -1)
