"""The URLUFS estimator."""

from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np

from ufs_scale.exact import urlufs as exact
from ufs_scale.exact.printed import urlufs as printed
from ufs_scale.selectors._shared import memory
from ufs_scale.selectors._shared.graph_based import KernelSelector
from ufs_scale.selectors._shared.parameters import AUTO, COUNT, NON_NEGATIVE, NONE, POSITIVE, Rule, one_of
from ufs_scale.selectors._shared.printed import Printable
from ufs_scale.selectors._shared.twins import dense, dense_geometry, from_exact
from ufs_scale.solvers import urlufs_start
from ufs_scale.solvers.problem import Problem
from ufs_scale.solvers.urlufs import Factors, Result, Settings


@dataclass(kw_only=True, repr=False, eq=False)
class URLUFS(Printable, KernelSelector):
    """Select the features that make up modules which predict a soft clustering of the samples.

    The method of "Joint uncorrelated regression and latent representation for unsupervised feature selection":

        min ||C(XVG - H)||^2 + alpha ||A - HH'||^2 + beta tr(V'X'LXV) + eps ||S||^2
            + lambda ||V||_21 + gamma ||V'V - I||^2

    A feature's raw score is the length of its row of V. `Selector` has the shared parameters and attributes.

    Parameters
    ----------
    n_clusters : int or "auto"
        c, the columns of H. "auto" is one more than the number of principal components above noise,
        up to 20 (10 for dense data), or up to the number of populations in counts that have more.
    n_modules : int or None
        l, the columns of V. None is `n_clusters`.
    affinity_weight, smoothness, orthogonality : float
        alpha, beta and gamma.
    sparsity : float or "auto"
        lambda. "auto" is larger the fewer features are asked for.
    neighbor_spread : float or None
        eps. None chooses it for each row of S, so that exactly `n_neighbors` have weight.
    n_neighbors, kernel_width
        k and sigma.
    rebuild_every : int or None
        Iterations between rebuilds of S in the learned subspace. None holds S fixed.
    init : "spectral" or "random"
    scaling : "signal", "standard" or None
        How the columns are weighted against one another.
    max_iter, tol
        Stop once S has been rebuilt and an iteration moves the scores by less than `tol` of their length.
    n_refinements : int
        The fewest iterations over all samples after the pilot's solution, when there are more than `pilot_size`.
    as_printed : bool
        Run the paper's own algorithm instead: dense, on all of X as it is given, and with no remedy. "auto" and None
        are then 1 for lambda, eps and sigma.

    Attributes
    ----------
    breakdowns_ : sentences
        What went wrong in the model as printed. A warning says it too.
    modules_ : features x modules
        V. Each column is a non-negative gene module.
    module_weights_ : modules x clusters
        G.
    memberships_ : samples x clusters
        H, a soft clustering.

    Examples
    --------
    >>> from ufs_scale import URLUFS
    >>> from ufs_scale.datasets import simulate_counts
    >>> data = simulate_counts(n_cells=400, n_genes=300)
    >>> selector = URLUFS(n_features_to_select=20, normalize="log").fit(data.counts)
    >>> bool(data.is_marker[selector.get_support()].all())
    True
    """

    n_clusters: int | str = "auto"
    n_modules: int | None = None
    affinity_weight: float = 1.0
    smoothness: float = 0.3
    orthogonality: float = 1.0
    sparsity: float | str = "auto"
    neighbor_spread: float | None = None
    rebuild_every: int | None = 10
    init: str = "spectral"
    scaling: str | None = "signal"
    max_iter: int = 100
    tol: float = 0.02
    n_refinements: int = 4
    as_printed: bool = False

    _rules: ClassVar[dict[str, Rule]] = {
        "n_modules": COUNT | NONE,
        "affinity_weight": NON_NEGATIVE,
        "smoothness": NON_NEGATIVE,
        "orthogonality": NON_NEGATIVE,
        "sparsity": NON_NEGATIVE | AUTO,
        "neighbor_spread": POSITIVE | NONE,
        "rebuild_every": COUNT | NONE,
        "init": one_of("spectral", "random"),
    }
    _result = Result
    _remedies = ("n_neighbors", "rebuild_every", "init", "scaling")

    def _solve_as_printed(self, problem: Problem, X: np.ndarray) -> dict[str, Any]:
        c, rng = problem.auto_clusters(self.n_clusters, extra=1), np.random.default_rng(problem.search.seed)
        start = tuple(map(rng.random, ((X.shape[1], self.n_modules or c), (self.n_modules or c, c), (len(X), c))))
        lam, eps = 1.0 if isinstance(self.sparsity, str) else self.sparsity, self.neighbor_spread or 1.0
        weights = printed.Weights(self.affinity_weight, self.smoothness, lam, self.orthogonality, eps)
        return printed.solve(X, start, weights, self.kernel_width or 1.0, self.max_iter, self.tol)

    def _solve_with_remedies(self, problem: Problem) -> Result:
        n_clusters = problem.auto_clusters(self.n_clusters, extra=1)
        course = urlufs_start.Course(
            scaling=self.scaling,
            n_neighbors=self.n_neighbors,
            n_clusters=n_clusters,
            n_modules=self.n_modules or n_clusters,
            is_random=self.init == "random",
            rebuild_every=self.rebuild_every,
            n_refinements=self.n_refinements,
        )
        settings = Settings(
            alpha=float(self.affinity_weight),
            beta=float(self.smoothness),
            lam=min(0.5, 15 / problem.request.n_selected) if isinstance(self.sparsity, str) else float(self.sparsity),
            gamma=float(self.orthogonality),
            eps=self.neighbor_spread,
            width=self.kernel_width,
            max_iter=self.max_iter,
            tol=self.tol,
        )
        return urlufs_start.fit(problem, course, settings, self._twin if self.solver == "exact" else None)

    def _twin(self, problem: Problem, start: Factors, settings: Settings) -> Result:
        options = {"k": self.n_neighbors, "full_kernel": self.affinity == "full", **asdict(settings)}
        start = start._replace(H=problem.engine.uncounted().gather(start.H))
        return from_exact(
            Result, exact.solve(dense(problem.matrix(self.scaling)), *dense_geometry(problem), start, **options)
        )

    def _expose(self, problem: Problem, solution: Result) -> None:
        self.modules_, self.module_weights_ = self._for_all_features(problem, solution.V), solution.G
        if self._gathers_samples:
            self.memberships_ = problem.for_every_row(solution.H)

    def _solver_bytes(self, n_samples: int, n_candidates: int) -> float:
        width, n_pilot = memory.factor_width(self.n_clusters, n_samples), self._pilot_rows(n_samples)
        factors = 4.0 * width * (30 * n_pilot + 2 * n_samples * self._gathers_samples)
        return self._search_bytes(n_samples, n_pilot) + memory.spectrum_bytes(n_pilot) + factors
