"""The EGCFS estimator."""

from dataclasses import asdict, dataclass
from typing import ClassVar

import numpy as np

from ufs_scale.exact import egcfs as exact
from ufs_scale.preprocess.pca import principal_axes
from ufs_scale.selectors._shared.parameters import AUTO, COUNT, POSITIVE, Rule
from ufs_scale.selectors._shared.twins import dense, dense_geometry, from_exact
from ufs_scale.selectors.base import Selector
from ufs_scale.selectors.orthogonal import Orthogonal
from ufs_scale.solvers import egcfs
from ufs_scale.solvers.problem import Problem
from ufs_scale.solvers.schedule import pilot_then_all
from ufs_scale.solvers.steps import Coefficients


@dataclass(kw_only=True, repr=False, eq=False)
class EGCFS(Orthogonal):
    """Select the features of a projection that keeps neighbours together and spreads clusters apart.

    The method of "Unsupervised feature selection via adaptive graph learning and constraint":

        min tr(W'X'LXW) + gamma ||S||^2 - lambda ||U'XW||^2 + alpha ||W||_21    subject to  W'W = I,  U'U = I

    A feature's raw score is the length of its row of W. `Selector` has the shared parameters and attributes.

    Parameters
    ----------
    n_clusters : int or "auto"
        c, the columns of U.
    n_components : int or "auto"
        m, the columns of W, up to the rank of X. "auto" is twice `n_clusters`: with no more
        columns than clusters, U spans all of XW, and the third term is its mere variance.
    sparsity : float
        alpha. gamma is chosen for each row of S, so that exactly `n_neighbors` have weight.
    separation : float
        lambda.
    max_iter, tol
        Stop when a round, on a rebuilt graph, moves the scores by less than `tol` of their length.

    Attributes
    ----------
    projection_ : features x components
        W, for columns of length one.

    Examples
    --------
    >>> from ufs_scale import EGCFS
    >>> from ufs_scale.datasets import simulate_counts
    >>> data = simulate_counts(n_cells=400, n_genes=300)
    >>> selector = EGCFS(n_features_to_select=20, normalize="log").fit(data.counts)
    >>> bool(data.is_marker[selector.get_support()].all())
    True
    """

    sparsity: float = 0.15
    tol: float = 0.03
    n_components: int | str = "auto"
    separation: float = 0.5

    _rules: ClassVar[dict[str, Rule]] = {"sparsity": POSITIVE, "separation": POSITIVE, "n_components": COUNT | AUTO}
    _result = Coefficients

    def _auto_candidates(self, n_selected: int, is_count_like: bool) -> int:
        return Selector._auto_candidates(self, n_selected, is_count_like)

    def _solve(self, problem: Problem) -> Coefficients:
        c = problem.auto_clusters(self.n_clusters)
        settings = egcfs.Settings(c, self.sparsity, self.separation, self.max_iter, self.tol)

        def rounds(part: Problem, W: np.ndarray) -> Coefficients:
            X = part.matrix("standard")
            if self.solver == "scalable":
                return egcfs.solve(X, *self._graphs(part), W, settings)
            options = {"k": self.n_neighbors, **asdict(settings)}
            return from_exact(Coefficients, exact.solve(dense(X), *dense_geometry(part), W, **options))

        def begin(part: Problem) -> tuple[Coefficients, None]:
            m = 2 * c if isinstance(self.n_components, str) else self.n_components
            return rounds(part, principal_axes(part.matrix("standard"), m)[1].astype(np.float64)), None

        return pilot_then_all(problem, begin, lambda pilot, _: rounds(problem, pilot.W))
