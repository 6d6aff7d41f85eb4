"""The LRLMR estimator."""

from dataclasses import asdict, dataclass
from typing import ClassVar

from ufs_scale.exact import lrlmr as exact
from ufs_scale.selectors._shared import memory
from ufs_scale.selectors._shared.graph_based import KernelSelector
from ufs_scale.selectors._shared.parameters import AUTO, NON_NEGATIVE, POSITIVE, Rule
from ufs_scale.selectors._shared.twins import dense, from_exact
from ufs_scale.solvers import lrlmr
from ufs_scale.solvers.problem import Problem


@dataclass(kw_only=True, repr=False, eq=False)
class LRLMR(KernelSelector):
    """Select the features that predict a latent representation of the samples' affinities.

    The method of "Unsupervised feature selection via latent representation learning and manifold regularization":

        min ||C(XW - V)||^2 + alpha ||W||_21 + beta ||A - VV'||^2 + gamma tr(W'X'LXW),    V >= 0

    A feature's raw score is the length of its row of W. `Selector` has the shared parameters and attributes.

    Parameters
    ----------
    n_clusters : int or "auto"
        c, the columns of V.
    sparsity : float or "auto"
        alpha. "auto" is larger the fewer features are asked for.
    affinity_weight, smoothness : float
        beta and gamma.
    max_iter, tol
        Stop when an iteration moves the scores by less than `tol` of their length.

    Attributes
    ----------
    coef_ : features x clusters
        W, for columns of length one.
    memberships_ : samples x clusters
        V, a soft clustering.

    Examples
    --------
    >>> from ufs_scale import LRLMR
    >>> from ufs_scale.datasets import simulate_counts
    >>> data = simulate_counts(n_cells=400, n_genes=300)
    >>> selector = LRLMR(n_features_to_select=20, normalize="log").fit(data.counts)
    >>> bool(data.is_marker[selector.get_support()].all())
    True
    """

    n_clusters: int | str = "auto"
    sparsity: float | str = "auto"
    affinity_weight: float = 1.0
    smoothness: float = 0.3
    max_iter: int = 200
    tol: float = 0.02

    _rules: ClassVar[dict[str, Rule]] = {
        "sparsity": POSITIVE | AUTO,
        "affinity_weight": NON_NEGATIVE,
        "smoothness": NON_NEGATIVE,
    }
    _result = lrlmr.Result

    def _solve(self, problem: Problem) -> lrlmr.Result:
        alpha = min(0.3, 20 / problem.request.n_selected) if isinstance(self.sparsity, str) else self.sparsity
        settings = lrlmr.Settings(alpha, self.affinity_weight, self.smoothness, self.max_iter, self.tol)
        X, V = problem.matrix("standard"), self._spectral_start(problem, self.n_clusters)
        if self.solver == "exact":
            return from_exact(lrlmr.Result, exact.solve(dense(X), self._dense_affinity(problem), V, **asdict(settings)))
        return lrlmr.solve(X, self._affinity(problem), V, settings)

    def _expose(self, problem: Problem, solution: lrlmr.Result) -> None:
        self.coef_, self.memberships_ = self._for_all_features(problem, solution.W), problem.for_every_row(solution.V)

    def _solver_bytes(self, n_samples: int, n_candidates: int) -> float:
        return self._search_bytes(n_samples) + 1_200.0 * n_samples + memory.gram_bytes(n_samples, n_candidates)
