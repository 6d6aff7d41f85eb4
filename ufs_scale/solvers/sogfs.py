"""SOGFS: an orthogonal, row-sparse projection, and a graph of its neighbours that is pushed to c components.

    min tr(W'X'LXW) + sum_i e_i ||s_i||^2 + gamma ||W||_21 + lambda tr(F'LF)
    subject to  W'W = I,  F'DF = I,  rows of S on the simplex;  L = D - (S + S') / 2

The last term is zero just when S has at least c components, and lambda is doubled or halved until it has c.
S is then held, and W converges on it. Left free, the neighbours and W keep moving each other.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from ufs_scale._progress import announce
from ufs_scale.blocked.centred import Centred
from ufs_scale.graph.affinity import inverse_root, laplacian, symmetrised
from ufs_scale.graph.geometry import Geometry, Search
from ufs_scale.graph.spectral import spectrum
from ufs_scale.solvers.orthogonal import SLOW_APPROACH, Projection, iteration
from ufs_scale.solvers.quadratic import Quadratic
from ufs_scale.solvers.steps import floored_freedom, has_settled, row_norms

MOST_HALVINGS = 4
"""The neighbours alone can leave more than c components, and then no lambda is small enough."""


@dataclass(frozen=True)
class Settings:
    n_components: int
    n_clusters: int
    gamma: float
    lam: float
    max_iter: int
    tol: float


@dataclass(frozen=True, kw_only=True)
class Result(Projection):
    labels: np.ndarray
    lam: float


def solve(
    X: Centred, geometry: Geometry, search: Search, freedom: np.ndarray, settings: Settings, min_iter: int = 0
) -> Result:
    """With `min_iter`, lambda comes from a pilot, and S is held after that many rounds."""
    c, lam, n_halvings = settings.n_clusters, settings.lam, 0
    S, graph_penalty = geometry.stretched(settings.n_components).adaptive()
    F, norms = np.zeros((X.shape[0], 0)), np.zeros(len(freedom))
    peaks, objective = np.zeros(len(freedom)), list[float]()
    is_held = False
    while True:
        announce(f"solve: round {len(objective) + 1}")
        if not is_held:
            quadratic = Quadratic(X, laplacian(S.astype(X.dtype)))
            n_found, labels = connected_components(S > 0, directed=False)
        W, longest = iteration(quadratic, freedom, settings.gamma, settings.n_components)
        previous, norms = norms, row_norms(W)
        freedom, peaks = floored_freedom(norms), np.maximum(peaks, longest)
        objective.append(quadratic.value(W) + graph_penalty + settings.gamma * norms.sum())
        is_structured = min_iter > 0 or n_found == c or n_halvings >= MOST_HALVINGS
        is_held = is_structured and len(objective) >= max(min_iter, 2)
        converged = is_held and has_settled(previous, norms, settings.tol / SLOW_APPROACH)
        if converged or len(objective) == settings.max_iter:
            break
        if is_held:
            continue

        if n_found > c:  # the null space is now wider than F, so the last F stays
            lam, n_halvings = lam / 2, n_halvings + 1
        else:
            graph = symmetrised(S)
            F = spectrum(graph, c).vectors * inverse_root(graph.sum(axis=1))[:, None]
            lam *= 2 if n_found < c else 1
        points = np.hstack([X.matmul(W), np.sqrt(lam) * F], dtype=X.dtype)
        S, graph_penalty = search(points).adaptive()
    return Result(
        raw_scores=norms,
        objective=np.array(objective),
        converged=converged,
        W=W,
        peaks=peaks,
        labels=labels,
        lam=lam,
    )
