"""The MRSF estimator."""

from dataclasses import asdict, dataclass
from typing import ClassVar

import numpy as np

from ufs_scale.exact import mrsf as exact
from ufs_scale.selectors._shared import memory
from ufs_scale.selectors._shared.graph_based import KernelSelector
from ufs_scale.selectors._shared.parameters import AUTO, POSITIVE, Rule
from ufs_scale.selectors._shared.twins import dense, from_exact
from ufs_scale.solvers import mrsf
from ufs_scale.solvers.problem import Problem
from ufs_scale.solvers.steps import Coefficients


@dataclass(kw_only=True, repr=False, eq=False)
class MRSF(KernelSelector):
    """Select the features that together predict the samples' spectral embedding.

    The method of "Efficient spectral feature selection with minimum redundancy":

        min ||XW - Y||^2 + lambda ||W||_21

    A feature's raw score is the length of its row of W. `Selector` has the shared parameters and attributes.

    Parameters
    ----------
    n_clusters : int or "auto"
        The columns of Y: the normalised affinity's leading eigenvectors, without the first, each times the
        root of its eigenvalue.
    sparsity : float or "auto"
        lambda, as a fraction of the value that makes W zero. "auto" is larger the fewer features are asked for.
    max_iter, tol
        Stop when an iteration moves the scores by less than `tol` of their length.

    Attributes
    ----------
    coef_ : features x eigenvectors
        W, for columns of length one.

    Examples
    --------
    >>> from ufs_scale import MRSF
    >>> from ufs_scale.datasets import simulate_counts
    >>> data = simulate_counts(n_cells=400, n_genes=300)
    >>> selector = MRSF(n_features_to_select=20, normalize="log").fit(data.counts)
    >>> bool(data.is_marker[selector.get_support()].all())
    True
    """

    n_clusters: int | str = "auto"
    sparsity: float | str = "auto"
    max_iter: int = 200
    tol: float = 0.02

    _rules: ClassVar[dict[str, Rule]] = {"sparsity": POSITIVE | AUTO}
    _result = Coefficients

    def _solve(self, problem: Problem) -> Coefficients:
        values, vectors = self._spectrum(problem, problem.auto_clusters(self.n_clusters) + 1)
        X, Y = problem.matrix("standard"), vectors[:, 1:] * np.sqrt(np.maximum(1 - values[1:], 0))
        sparsity = min(0.2, 15 / problem.request.n_selected) if isinstance(self.sparsity, str) else self.sparsity
        settings = mrsf.Settings(sparsity, self.max_iter, self.tol)
        if self.solver == "exact":
            return from_exact(Coefficients, exact.solve(dense(X), Y, **asdict(settings)))
        return mrsf.solve(X, Y, settings)

    def _expose(self, problem: Problem, solution: Coefficients) -> None:
        self.coef_ = self._for_all_features(problem, solution.W)

    def _solver_bytes(self, n_samples: int, n_candidates: int) -> float:
        return (
            self._search_bytes(n_samples)
            + memory.spectrum_bytes(n_samples)
            + memory.gram_bytes(n_samples, n_candidates)
        )
