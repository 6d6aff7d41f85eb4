"""The MCFS estimator."""

from dataclasses import dataclass

import numpy as np

from ufs_scale.exact import mcfs as exact
from ufs_scale.graph.affinity import inverse_root
from ufs_scale.selectors._shared import memory
from ufs_scale.selectors._shared.graph_based import KernelSelector
from ufs_scale.selectors._shared.twins import dense, from_exact
from ufs_scale.solvers import mcfs
from ufs_scale.solvers.problem import Problem
from ufs_scale.solvers.steps import Coefficients


@dataclass(kw_only=True, repr=False, eq=False)
class MCFS(KernelSelector):
    """Select the features that a sparse regression needs for any one of the graph's smoothest eigenvectors.

    The method of "Unsupervised feature selection for multi-cluster data". Each regression has as many
    coefficients as features are asked for, and at most half as many as there are samples. A feature's raw score
    is its largest absolute coefficient. `Selector` has the shared parameters and attributes.

    Parameters
    ----------
    n_clusters : int or "auto"
        K, the number of eigenvectors, without the constant one.

    Attributes
    ----------
    coef_ : features x eigenvectors
        The a_k, for columns and eigenvectors of length one.

    Examples
    --------
    >>> from ufs_scale import MCFS
    >>> from ufs_scale.datasets import simulate_counts
    >>> data = simulate_counts(n_cells=400, n_genes=300)
    >>> selector = MCFS(n_features_to_select=20, normalize="log").fit(data.counts)
    >>> bool(data.is_marker[selector.get_support()].all())
    True
    """

    n_clusters: int | str = "auto"

    _result = Coefficients

    def _solve(self, problem: Problem) -> Coefficients:
        X, Y = problem.matrix("standard"), self._targets(problem)
        # Between copies of a feature, rounding error would choose. The first stands for all.
        distinct = np.sort(np.unique(np.abs(X.rmatmul(Y)).round(10), axis=0, return_index=True)[1])
        n_nonzero, X = min(problem.request.n_selected, len(distinct), len(Y) // 2), X.columns(distinct)
        if self.solver == "exact":
            solution = from_exact(mcfs.Result, exact.solve(dense(X), Y, n_nonzero))
        else:
            solution = mcfs.solve(X, Y, n_nonzero)
        coefficients, nearness = np.zeros((problem.shape[1], Y.shape[1])), np.zeros(problem.shape[1])
        coefficients[distinct], nearness[distinct] = solution.coefficients, solution.nearness
        scores = np.abs(coefficients).max(axis=1)
        # Features in no regression rank by their correlation with a residual, which is at most one.
        merit = np.where(scores > 0, scores, nearness - 2)
        return Coefficients(raw_scores=scores, objective=solution.objective, merit=merit, W=coefficients)

    def _targets(self, problem: Problem) -> np.ndarray:
        """Return the solutions of Ly = lambda Dy, centred and at length one."""
        vectors = self._spectrum(problem, problem.auto_clusters(self.n_clusters) + 1).vectors
        Y = vectors[:, 1:] * inverse_root(np.square(vectors[:, 0]))[:, None]  # the first is D^1/2 1
        Y -= Y.mean(axis=0)
        return Y * inverse_root(np.square(Y).sum(axis=0))

    def _expose(self, problem: Problem, solution: Coefficients) -> None:
        self.coef_ = self._for_all_features(problem, solution.W)

    def _solver_bytes(self, n_samples: int, n_candidates: int) -> float:
        return (
            self._search_bytes(n_samples)
            + memory.spectrum_bytes(n_samples)
            + memory.gram_bytes(n_samples, n_candidates)
        )
