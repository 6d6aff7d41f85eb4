"""DHLFS: a row-sparse projection that is smooth on a hypergraph, which is rebuilt in that projection.

    min tr(S'X'LXS) + alpha ||w||^2 + beta ||S||_21    subject to  S'X'XS = I,  w on the simplex

X is centred. docs/methods/dhlfs.md derives the steps.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ufs_scale._progress import announce
from ufs_scale.blocked import tall
from ufs_scale.blocked.centred import Centred
from ufs_scale.blocked.passes import Engine
from ufs_scale.blocked.tall import Tall
from ufs_scale.graph.geometry import Geometry
from ufs_scale.graph.hypergraph import Hypergraph, HypergraphLaplacian, hypergraph, mean_distances, neighbor_hyperedges
from ufs_scale.solvers.pencils import IteratedPencil, Pencil, TallPencil, WidePencil, direct_pencil
from ufs_scale.solvers.problem import Problem
from ufs_scale.solvers.schedule import pilot_then_all
from ufs_scale.solvers.steps import Solution, floored_freedom, has_settled, positive, row_norms


@dataclass(frozen=True)
class Settings:
    n_components: int
    beta: float
    kept_edges: float
    weight_floor: float
    radius: float | None
    inner_iter: int
    max_iter: int
    tol: float


@dataclass(frozen=True, kw_only=True)
class Result(Solution):
    S: np.ndarray
    weights: Tall
    singletons: float
    """The share of hyperedges that hold their own sample only."""
    inner_objective: np.ndarray


def fit(problem: Problem, matrix: Callable[[Problem], Centred], k: int, settings: Settings, n_steps: int) -> Result:
    """Over all samples, each S step is `n_steps` Davidson steps, which the pilot's matrices precondition."""

    def begin(part: Problem) -> tuple[Result, TallPencil | WidePencil]:
        pencil = direct_pencil(X := matrix(part))
        return solve(X, pencil, part.geometry(k), np.ones(X.shape[1]), settings), pencil

    def go_on(pilot: Result, direct: TallPencil | WidePencil) -> Result:
        pencil = IteratedPencil(X := matrix(problem), pilot.S, direct.preconditioner, n_steps)
        return solve(X, pencil, problem.geometry(k), floored_freedom(pilot.raw_scores), replace(settings, inner_iter=1))

    return pilot_then_all(problem, begin, go_on)


def solve(X: Centred, pencil: Pencil, geometry: Geometry, freedom: np.ndarray, settings: Settings) -> Result:
    """Start with equal hyperedge weights, and with P as the inverse of `freedom`."""
    n, engine = X.shape[0], geometry.engine
    graph = hypergraph(geometry.hyperedges(_radii(geometry.points, settings, engine)), engine)
    weights, alpha = _even_weights(graph), 0.0
    norms, inner_objective = np.zeros(len(freedom)), []
    objective: list[float] = []
    while True:
        announce(f"solve: round {len(objective) + 1}")
        pencil.use(HypergraphLaplacian(graph, weights))
        previous = norms
        for _ in range(settings.inner_iter):
            S, roughness = pencil.lowest(freedom, settings.beta, settings.n_components)
            norms = row_norms(S)
            freedom = floored_freedom(norms)
            inner_objective.append(roughness + settings.beta * norms.sum())
        objective.append(inner_objective[-1] + alpha * engine.sum(np.vdot, weights, weights))
        converged = len(objective) > 1 and has_settled(previous, norms, settings.tol)
        if converged or len(objective) == settings.max_iter:
            break
        Z = X.times(S)
        members = neighbor_hyperedges(geometry.search(Z, geometry.n_neighbors), _radii(Z, settings, engine))
        graph = hypergraph(members, engine)
        weights, alpha = update_weights(graph, Z, settings)
        if len(objective) == 1:  # the first round had no alpha to price its equal weights by
            objective[0] += alpha / n
    return Result(
        raw_scores=norms,
        objective=np.array(objective),
        converged=converged,
        S=S,
        weights=weights,
        singletons=engine.sum(np.count_nonzero, graph.sizes == 1) / n,
        inner_objective=np.reshape(inner_objective, (len(objective), -1)),
    )


def update_weights(graph: Hypergraph, Z: Tall, settings: Settings) -> tuple[Tall, float]:
    """Minimise alpha ||w||^2 - w'q with the degrees held, for the alpha at which m hyperedges keep weight.

    The minimum is (q - t)+ / (2 alpha), where t is the largest q without weight. Return it and alpha.
    The degrees are those of equal weights. Under the last round's, a hyperedge that lost weight would lower its
    samples' degrees, look more coherent for it, and win the weight back: the rounds would oscillate.
    """
    engine, n = graph.engine, Z.shape[0]
    q = engine.stored(HypergraphLaplacian(graph, _even_weights(graph)).coherence(Z))
    cut = n - 1 - min(max(1, round(settings.kept_edges * n)), n - 1)
    threshold, highest = np.partition(engine.gather(q), [cut, -1])[[cut, -1]].tolist()
    margins = tall.mapped(partial(_margins, threshold, highest), q, like=np.empty(0))
    if (alpha := float(engine.sum(np.sum, margins)) / 2) <= 1e-9 * highest:  # all tie
        return _even_weights(graph), 0.0
    return engine.stored((1 - settings.weight_floor) * margins / (2 * alpha) + settings.weight_floor / n), alpha


def _even_weights(graph: Hypergraph) -> Tall:
    return 0 * graph.sizes + 1 / graph.sizes.shape[0]


def _margins(threshold: float, highest: float, q: np.ndarray) -> np.ndarray:
    margins = positive(q.astype(np.float64) - threshold)
    # Dividing by the degrees would turn a weight of mere rounding error into a full one.
    return np.where(margins < 1e-9 * (highest - threshold), 0, margins)


def _radii(points: Tall, settings: Settings, engine: Engine) -> Tall:
    return None if settings.radius is None else settings.radius * mean_distances(points, engine)
