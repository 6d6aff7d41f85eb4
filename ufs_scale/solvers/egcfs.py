"""EGCFS: an orthogonal, row-sparse projection that keeps neighbours together and spreads clusters apart.

    min tr(W'X'LXW) + sum_i e_i ||s_i||^2 - lambda ||U'XW||^2 + alpha ||W||_21
    subject to  W'W = I,  U'U = I,  rows of S on the simplex;  L = D - (S + S') / 2

U is a relaxed cluster indicator, so the third term is the scatter between clusters.
"""

from dataclasses import dataclass

import numpy as np

from ufs_scale._progress import announce
from ufs_scale.blocked.centred import Centred
from ufs_scale.graph.affinity import laplacian
from ufs_scale.graph.geometry import Geometry, Search
from ufs_scale.solvers.quadratic import Quadratic
from ufs_scale.solvers.steps import Coefficients, floored_freedom, has_settled, row_norms

_NULL = 1e-4


@dataclass(frozen=True)
class Settings:
    n_clusters: int
    alpha: float
    lam: float
    max_iter: int
    tol: float


def solve(X: Centred, geometry: Geometry, search: Search, W: np.ndarray, settings: Settings) -> Coefficients:
    """Start from a W with orthonormal columns."""
    Z, norms = X.matmul(W), row_norms(W)
    S, graph_penalty = geometry.stretched(float(np.square(Z).sum(dtype=np.float64))).adaptive()
    objective: list[float] = []
    while True:
        announce(f"solve: round {len(objective) + 1}")
        U, lengths, _ = np.linalg.svd(Z, full_matrices=False)
        # Where a column of W lies in X's null space, as the difference of two copies does, rounding would choose U's.
        U = (U * (lengths > _NULL * lengths[0]))[:, : settings.n_clusters]
        quadratic, between = Quadratic(X, laplacian(S.astype(X.dtype))), np.sqrt(settings.lam) * X.rmatmul(U)
        W = quadratic.lowest_less(between, floored_freedom(norms), settings.alpha, W.shape[1])
        previous, norms = norms, row_norms(W)
        penalties = graph_penalty + settings.alpha * norms.sum()
        objective.append(quadratic.value(W) - np.square(between.T @ W).sum() + penalties)
        converged = len(objective) > 1 and has_settled(previous, norms, settings.tol)
        if converged or len(objective) == settings.max_iter:
            return Coefficients(raw_scores=norms, objective=np.array(objective), converged=converged, W=W)
        S, graph_penalty = search(Z := X.matmul(W)).adaptive()
