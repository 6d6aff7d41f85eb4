"""DHLFS: a row-sparse projection that is smooth on a hypergraph, which is rebuilt in that projection.

    min tr(S'X'LXS) + alpha ||w||^2 + beta sum_j sqrt(||s_j||^2 + delta^2)    subject to  S'X'XS = I,  w on the simplex

X is centred. docs/methods/dhlfs.md derives the steps.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ufs_scale._progress import announce
from ufs_scale.blocked import tall
from ufs_scale.blocked.centred import Centred, Operator
from ufs_scale.blocked.passes import Engine
from ufs_scale.blocked.tall import Tall
from ufs_scale.graph.affinity import degrees
from ufs_scale.graph.geometry import Built, Geometry
from ufs_scale.graph.hypergraph import edge_sums, mean_distances
from ufs_scale.graph.products import transposed
from ufs_scale.solvers.grams import Gram, gram_of, gram_through
from ufs_scale.solvers.pencils import pencil_of
from ufs_scale.solvers.problem import Metacells, Narrow
from ufs_scale.solvers.settling import Schedule, Settled, softened, spread
from ufs_scale.solvers.steps import floored_freedom, positive, row_norms

STEPS_AT_THE_START = 3


@dataclass(frozen=True, kw_only=True)
class Settings(Schedule):
    n_components: int
    beta: float
    kept_edges: float
    weight_floor: float
    radius: float | None
    inner_iter: int


@dataclass(frozen=True, kw_only=True)
class Result(Settled):
    S: np.ndarray
    weights: Tall
    singletons: float
    """The share of hyperedges that hold their own sample only."""
    inner_objective: np.ndarray


class Hypergraph(NamedTuple):
    M: Operator
    """L = I - M'M."""
    weights: Tall
    penalty: float
    """alpha ||w||^2."""
    singletons: float


def solve(X: Centred, metacells: Metacells, narrow: Narrow, settings: Settings) -> Result:
    """The metacells are the first hyperedges."""
    K, d, c, beta = gram_of(X), X.shape[1], settings.n_components, settings.beta
    pencil = pencil_of(K, Gram(metacells.between, metacells.between), X.dtype)
    S = pencil.lowest(np.ones(d), beta, c)[0]
    delta = settings.delta(S)
    for _ in range(STEPS_AT_THE_START - 1):
        S = pencil.lowest(floored_freedom(softened(S, delta)), beta, c)[0]
    path = [_scores(S, K, settings)]

    kept = settings.finalists(path[-1])
    K, S = K.columns(kept), S[kept]
    X, Z, _, input_rows, first, search = narrow(X.columns(kept), S)
    objective, inner_objective = list[float](), []
    while not (converged := settings.is_over(path, len(objective))) and len(objective) < settings.max_iter:
        announce(f"solve: round {len(objective) + 1}")
        if (is_rebuilt := len(objective) in settings.rebuild_at) or not objective:
            Z = X.times(S) if objective else Z
            graph = weighted_hypergraph(search(Z) if is_rebuilt else first(), Z, settings)
            pencil = pencil_of(K, gram_through(graph.M, X, is_squared=True), X.dtype)
        for _ in range(settings.inner_iter):
            S, roughness = pencil.lowest(floored_freedom(softened(S, delta)), beta, c)
            inner_objective.append(roughness + beta * softened(S, delta).sum())
        objective.append(inner_objective[-1] + graph.penalty)
        path.append(spread(_scores(S, K, settings), kept, d))
    return Result(
        raw_scores=path[-1],
        path=np.array(path),
        objective=np.array(objective),
        converged=converged,
        S=spread(S, kept, d),
        weights=graph.weights,
        input_rows=input_rows,
        singletons=graph.singletons,
        inner_objective=np.reshape(inner_objective, (len(objective), -1)),
    )


def weighted_hypergraph(geometry: Geometry, Z: Tall, settings: Settings) -> Hypergraph:
    """The weights are chosen under the degrees that equal ones give.

    Under the last weights' degrees, a hyperedge that lost weight would lower its samples' degrees, look farther from
    the centre for it, and win the weight back: with repeated rebuilds the rounds would oscillate.
    """
    engine, n = geometry.engine, Z.shape[0]
    radii = None if settings.radius is None else settings.radius * mean_distances(geometry.points, engine)
    build = partial(_edge_sums, Z.dtype)
    M, n_singletons = geometry.operator(build, _even_weights(Z), radii)
    weights, alpha = best_weights(engine.write(partial(_remoteness, n), M @ Z)[0], settings, engine)
    penalty = alpha * engine.sum(np.vdot, weights, weights)
    return Hypergraph(geometry.operator(build, weights, radii)[0], weights, penalty, n_singletons / n)


def best_weights(q: Tall, settings: Settings, engine: Engine) -> tuple[Tall, float]:
    """Minimise alpha ||w||^2 - w'q, for the alpha at which m hyperedges keep weight.

    The minimum is (q - t)+ / (2 alpha), where t is the largest q without weight. Return it and alpha.
    """
    n = q.shape[0]
    cut = n - 1 - min(max(1, round(settings.kept_edges * n)), n - 1)
    threshold, highest = np.partition(engine.gather(q), [cut, -1])[[cut, -1]].tolist()
    margins = tall.mapped(partial(_margins, threshold, highest), q, like=np.empty(0))
    if (alpha := float(engine.sum(np.sum, margins)) / 2) <= 1e-9 * highest:  # all tie
        return _even_weights(q), 0.0
    return tall.mapped(partial(_floored, settings.weight_floor, n, alpha), margins), alpha


def _scores(S: np.ndarray, K: Gram, settings: Settings) -> np.ndarray:
    return row_norms(S) * (np.sqrt(K.diagonal()) if settings.is_by_contribution else 1)


def _edge_sums(dtype: np.dtype, geometry: Geometry, weights: Tall, radii: Tall) -> Built:
    """Its total is the number of singletons."""
    members, engine = geometry.hyperedges(radii), geometry.engine
    transpose = edge_sums(tall.astype(members, dtype), weights, engine)
    return Built(transposed(transpose, engine), engine.sum(np.count_nonzero, degrees(members) == 1), transpose)


def _remoteness(n: int, sums: np.ndarray) -> tuple[np.ndarray, int]:
    """Take MZ at equal weights. Return q: how far each hyperedge lies from the centre, so that w'q = ||MZ||^2."""
    return n * np.einsum("ij,ij->i", sums, sums), 0


def _even_weights(like: Tall) -> Tall:
    return tall.mapped(
        partial(np.full_like, fill_value=1 / like.shape[0], dtype=float), tall.row_numbers(like), like=np.empty(0)
    )


def _margins(threshold: float, highest: float, q: np.ndarray) -> np.ndarray:
    margins = positive(q.astype(np.float64) - threshold)
    # Dividing by the degrees would turn a weight of mere rounding error into a full one.
    return np.where(margins < 1e-9 * (highest - threshold), 0, margins)


def _floored(floor: float, n: int, alpha: float, margins: np.ndarray) -> np.ndarray:
    return (1 - floor) * margins / (2 * alpha) + floor / n
