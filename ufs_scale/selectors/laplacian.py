"""The LaplacianScore and SPEC estimators, which judge each feature on its own."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ufs_scale.exact import laplacian as exact
from ufs_scale.selectors._shared.graph_based import KernelSelector
from ufs_scale.selectors._shared.parameters import COUNT, Rule
from ufs_scale.selectors._shared.twins import dense
from ufs_scale.solvers import laplacian
from ufs_scale.solvers.problem import Problem
from ufs_scale.solvers.steps import Solution

_ABOVE_ZERO = 1e-6
"""These methods drop no feature, so even the worst score has some merit."""


@dataclass(kw_only=True, repr=False, eq=False)
class _Filter(KernelSelector):
    def _auto_candidates(self, n_selected: int, is_count_like: bool) -> int:
        return max(3_000, n_selected)

    def _solver_bytes(self, n_samples: int, n_candidates: int) -> float:
        return self._search_bytes(n_samples) + 1_000.0 * n_samples


@dataclass(kw_only=True, repr=False, eq=False)
class LaplacianScore(_Filter):
    """Select the features that vary least between neighbouring samples, each judged on its own.

    The method of "Laplacian score for feature selection". The raw score is g'Lg / g'Dg, where low is good.
    `Selector` has the shared parameters and attributes.

    Examples
    --------
    >>> from ufs_scale import LaplacianScore
    >>> from ufs_scale.datasets import simulate_counts
    >>> data = simulate_counts(n_cells=400, n_genes=300)
    >>> selector = LaplacianScore(n_features_to_select=20, normalize="log").fit(data.counts)
    >>> bool(data.is_marker[selector.get_support()].all())
    True
    """

    def _solve(self, problem: Problem) -> Solution:
        X = problem.matrix("standard")
        if self.solver == "exact":
            return _ranked(exact.laplacian_scores(dense(X), self._dense_affinity(problem)), problem)
        return _ranked(laplacian.laplacian_scores(X, self._affinity(problem)), problem)


@dataclass(kw_only=True, repr=False, eq=False)
class SPEC(_Filter):
    """Select the features that agree with the spectrum of the samples' graph, each judged on its own.

    The method of "Spectral feature selection for supervised and unsupervised learning".
    `Selector` has the shared parameters and attributes.

    Parameters
    ----------
    criterion : 1, 2 or 3
        Which phi is the raw score. The first is f'Lf / f'Df for the uncentred feature f, and the second is the
        Laplacian score; low is good for both. The third is f's weighted share in the smoothest eigenvectors.
    n_clusters : int or "auto"
        k, for the third criterion, which uses k - 1 eigenvectors.

    Examples
    --------
    >>> from ufs_scale import SPEC
    >>> from ufs_scale.datasets import simulate_counts
    >>> data = simulate_counts(n_cells=400, n_genes=300)
    >>> selector = SPEC(n_features_to_select=20, criterion=3, normalize="log").fit(data.counts)
    >>> bool(data.is_marker[selector.get_support()].all())
    True
    """

    criterion: int = 2
    n_clusters: int | str = "auto"

    _rules: ClassVar[dict[str, Rule]] = {"criterion": Rule("1, 2 or 3", lambda v: COUNT.accepts(v) and v <= 3)}

    def _solve(self, problem: Problem) -> Solution:
        X = problem.matrix("standard")
        offsets = X.scale * np.average(X.means, axis=0, weights=np.bincount(problem.samples.given.batch))
        n_vectors = max(2, problem.auto_clusters(self.n_clusters, extra=1)) if self.criterion == 3 else 1
        spectrum = self._spectrum(problem, n_vectors)
        if self.solver == "exact":
            scores = exact.spec_scores(dense(X) + offsets, self._dense_affinity(problem), self.criterion, *spectrum)
        elif self.criterion == 1:
            scores = laplacian.uncentred_roughness(X, offsets, self._affinity(problem))
        elif self.criterion == 2:
            scores = laplacian.laplacian_scores(X, self._affinity(problem))
        else:
            scores = laplacian.spectral_alignment(X, offsets, self._affinity(problem), spectrum)
        return _ranked(scores, problem, is_low_good=self.criterion != 3)


def _ranked(scores: np.ndarray, problem: Problem, is_low_good: bool = True) -> Solution:
    """The objective of picking the best few is the sum of their scores."""
    merit = _ABOVE_ZERO + (laplacian.ROUGHEST - scores if is_low_good else scores)
    best = np.argsort(-merit)[: problem.request.n_selected]
    return Solution(raw_scores=scores, objective=scores[best].sum(keepdims=True), merit=merit)
