"""The CDLFS estimator."""

from dataclasses import asdict, dataclass
from typing import ClassVar

import numpy as np

from ufs_scale.exact import cdlfs as exact
from ufs_scale.preprocess.pca import principal_axes
from ufs_scale.selectors._shared import memory
from ufs_scale.selectors._shared.parameters import AUTO, FRACTION, POSITIVE, Rule
from ufs_scale.selectors._shared.twins import dense, from_exact
from ufs_scale.selectors.base import Selector
from ufs_scale.solvers import cdlfs
from ufs_scale.solvers.problem import Problem


@dataclass(kw_only=True, repr=False, eq=False)
class CDLFS(Selector):
    """Select the features from which an analysis dictionary computes codes that a synthesis dictionary decodes.

    The method of "Coupled dictionary learning for unsupervised feature selection":

        min ||X - BU'||^2 + mu ||B - XV||^2 + tau sum_j ||v_j||^p    subject to  ||u_k|| <= 1

    A feature's raw score is the length of its row of V. `Selector` has the shared parameters and attributes.

    Parameters
    ----------
    n_clusters : int or "auto"
        The atoms of each dictionary.
    sparsity : float or "auto"
        tau, as a fraction of the value that makes the first V zero at p = 1. "auto" is larger the fewer features
        are asked for.
    p : float above 0 and up to 1
    coupling : float
        mu.
    scaling : "signal", "standard" or None
        How the columns are weighted against one another.
    max_iter, tol
        Stop when an iteration moves the scores by less than `tol` of their length.

    Attributes
    ----------
    coef_, dictionary_ : features x atoms
        V and U, for the scaled columns.

    Examples
    --------
    >>> from ufs_scale import CDLFS
    >>> from ufs_scale.datasets import simulate_counts
    >>> data = simulate_counts(n_cells=400, n_genes=300)
    >>> selector = CDLFS(n_features_to_select=20, normalize="log").fit(data.counts)
    >>> bool(data.is_marker[selector.get_support()].all())
    True
    """

    n_clusters: int | str = "auto"
    sparsity: float | str = "auto"
    p: float = 1.0
    coupling: float = 1.0
    scaling: str | None = "signal"
    max_iter: int = 200
    tol: float = 0.02

    _rules: ClassVar[dict[str, Rule]] = {"sparsity": POSITIVE | AUTO, "p": FRACTION, "coupling": POSITIVE}
    _result = cdlfs.Result

    def _solve(self, problem: Problem) -> cdlfs.Result:
        X = problem.matrix(self.scaling)
        axes = principal_axes(X, problem.auto_clusters(self.n_clusters))[1].astype(np.float64)
        sparsity = min(0.02, 0.5 / problem.request.n_selected) if isinstance(self.sparsity, str) else self.sparsity
        settings = cdlfs.Settings(float(self.coupling), sparsity, float(self.p), self.max_iter, self.tol)
        if self.solver == "exact":
            return from_exact(cdlfs.Result, exact.solve(dense(X), axes, **asdict(settings)))
        return cdlfs.solve(X, axes, settings)

    def _expose(self, problem: Problem, solution: cdlfs.Result) -> None:
        self.coef_, self.dictionary_ = (self._for_all_features(problem, part) for part in (solution.V, solution.U))

    def _solver_bytes(self, n_samples: int, n_candidates: int) -> float:
        return memory.gram_bytes(n_samples, n_candidates)
