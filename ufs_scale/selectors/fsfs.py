"""The FSFS estimator."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from ufs_scale.exact import fsfs as exact
from ufs_scale.selectors._shared.parameters import COUNT, NONE, Rule
from ufs_scale.selectors._shared.twins import dense, from_exact
from ufs_scale.selectors.base import Selector
from ufs_scale.solvers import fsfs
from ufs_scale.solvers.problem import Problem


@dataclass(kw_only=True, repr=False, eq=False)
class FSFS(Selector):
    """Discard the features that are most like one that is kept.

    The method of "Unsupervised feature selection using feature similarity". It removes redundancy and looks for
    no structure, so pure noise is kept. The distance between two features is the smaller eigenvalue of their
    covariance matrix. A raw score is the distance to the feature that replaced this one or, if it is kept, to the
    nearest kept one. `Selector` has the shared parameters and attributes.

    Parameters
    ----------
    n_similar : int or None
        k, the most features that one step discards. None is the paper's choice: all that have to go.
    scaling : "signal", "standard" or None
        How the columns are weighted against one another. The paper has None.

    Examples
    --------
    >>> import numpy as np
    >>> from ufs_scale import FSFS
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> FSFS(n_features_to_select=3).fit(X[:, [0, 0, 1, 2, 2]]).get_support(indices=True).tolist()
    [0, 2, 3]
    """

    n_similar: int | None = 1
    scaling: str | None = "standard"

    _rules: ClassVar[dict[str, Rule]] = {"n_similar": COUNT | NONE}
    _result = fsfs.Result

    def _solve(self, problem: Problem) -> fsfs.Result:
        X, d = problem.matrix(self.scaling), problem.shape[1]
        n_kept = min(problem.request.n_selected, d)
        k = max(1, min(self.n_similar or d, d - n_kept))
        solution = (
            from_exact(fsfs.Result, exact.solve(dense(X), n_kept, k))
            if self.solver == "exact"
            else fsfs.solve(X.gram(), n_kept, k)
        )
        # The later a feature was discarded, the better.
        merit, order = solution.raw_scores + fsfs.TIE_TOLERANCE, solution.order
        merit[order] = np.arange(-len(order), 0)
        return replace(solution, merit=merit)

    def _auto_candidates(self, n_selected: int, is_count_like: bool) -> int:
        return max(1_000, n_selected + 500)

    def _solver_bytes(self, n_samples: int, n_candidates: int) -> float:
        return 8.0 * 6 * n_candidates**2
