"""Where URLUFS starts, and when its graph is rebuilt. Either solver gets the same."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ufs_scale.blocked.centred import Centred
from ufs_scale.graph.geometry import Geometry
from ufs_scale.graph.spectral import spectrum
from ufs_scale.solvers.latent import LIFT, extended, lifted, memberships
from ufs_scale.solvers.problem import Problem
from ufs_scale.solvers.schedule import pilot_then_all
from ufs_scale.solvers.steps import positive
from ufs_scale.solvers.urlufs import Factors, Result, Settings, solve

_PILOT_PRECISION = 5
"""The pilot's iterations are cheap, so it goes this much nearer to the limit than `tol` asks."""


@dataclass(frozen=True)
class Course:
    scaling: str | None
    n_neighbors: int
    n_clusters: int
    n_modules: int
    is_random: bool
    rebuild_every: int | None
    n_refinements: int


Solver = Callable[[Problem, Factors, Settings], Result]


def fit(problem: Problem, course: Course, settings: Settings, twin: Solver | None = None) -> Result:
    def scalable(part: Problem, start: Factors, settings: Settings) -> Result:
        return solve(part.matrix(course.scaling), part.geometry(course.n_neighbors), start, settings)

    def begin(part: Problem) -> tuple[Result, np.ndarray]:
        whole, (n, d) = part.on_pilot(), part.shape
        X, geometry = whole.matrix(course.scaling), whole.geometry(course.n_neighbors)
        sizes = min(course.n_clusters, n), min(course.n_modules, n, d)
        start = (
            random_start(X.shape, *sizes, part.search.seed) if course.is_random else spectral_start(X, geometry, *sizes)
        )
        timed = _with_rebuilds(settings, course.rebuild_every, settings.max_iter, 1)
        if part is not problem:
            timed = replace(timed, tol=settings.tol / _PILOT_PRECISION)
        if whole is part and not twin:
            return solve(X, geometry, start, timed), part.rows.metacells
        return (twin or scalable)(part, start._replace(H=part.in_blocks(start.H)), timed), part.rows.metacells

    def go_on(last: Result, pilot_clusters: np.ndarray) -> Result:
        H = extended(last.H, pilot_clusters, problem.rows.metacells, len(problem.screen.between))
        least = min(course.n_refinements, settings.max_iter)
        timed = _with_rebuilds(settings, course.rebuild_every, least, least)
        return (twin or scalable)(problem, Factors(last.V, last.G, H), timed)

    return pilot_then_all(problem, begin, go_on)


def _with_rebuilds(settings: Settings, every: int | None, span: int, least: int) -> Settings:
    """However short the run, the graph is rebuilt within the first half of `span`, and two iterations follow."""
    if not every:
        return replace(settings, min_iter=least)
    first, most = min(every, (span + 1) // 2), settings.max_iter
    at = range(min(first, most - 1), most, every if span < most else first)
    return replace(settings, rebuild_at=frozenset(at), min_iter=min(max(first + 2, least), most))


def spectral_start(X: Centred, geometry: Geometry, n_clusters: int, n_modules: int) -> Factors:
    """H is a spectral clustering, and each column of V holds the features that are high in one cluster."""
    vectors = spectrum(geometry.affinity(), max(n_clusters, n_modules)).vectors
    H = memberships(vectors[:, :n_clusters])
    by_module = H if n_modules == n_clusters else memberships(vectors[:, :n_modules])
    V = lifted(positive(X.rmatmul(by_module - by_module.mean(axis=0))))
    return Factors(V / np.linalg.norm(V, axis=0), by_module.T @ H + LIFT, lifted(H))


def random_start(shape: tuple[int, int], n_clusters: int, n_modules: int, seed: int) -> Factors:
    rng = np.random.default_rng(seed)
    V, G, H = (rng.random(size) for size in ((shape[1], n_modules), (n_modules, n_clusters), (shape[0], n_clusters)))
    return Factors(V / np.linalg.norm(V, axis=0), G, H / np.linalg.norm(H, axis=0))
