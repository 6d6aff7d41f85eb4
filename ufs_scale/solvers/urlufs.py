"""URLUFS: one step on H in each round over all samples, and many on V and G from that round's sums.

    min ||C(XVG - H)||^2 + alpha ||A - HH'||^2 + beta tr(V'X'LXV) + sum_i eps_i ||s_i||^2 + gamma ||V'V - I||^2
        + lambda sum_j sqrt(||v_j||^2 + delta^2) + mu (||H - H0||^2 + ||V - V0||^2)

over V, G, H >= 0 and rows of S on the simplex. X is centred. docs/methods/urlufs.md derives the steps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ufs_scale._progress import announce
from ufs_scale.blocked import tall
from ufs_scale.blocked.centred import Centred, CentredBlock, Operator
from ufs_scale.blocked.tall import Tall
from ufs_scale.graph.affinity import degree_normalised, laplacian
from ufs_scale.graph.geometry import Built, Geometry
from ufs_scale.solvers.grams import gram_of, gram_through
from ufs_scale.solvers.problem import Metacells, Narrow
from ufs_scale.solvers.settling import Schedule, Settled, spread
from ufs_scale.solvers.steps import cross, inner, positive, row_norms
from ufs_scale.solvers.urlufs_modules import Modules, ModuleTerms
from ufs_scale.solvers.urlufs_start import Start

N_STEPS = 200
"""On V and G, at the start and in each round."""


@dataclass(frozen=True, kw_only=True)
class Settings(Schedule):
    alpha: float
    beta: float
    lam: float
    gamma: float
    mu: float
    eps: float | None
    width: float | None
    shares_search: bool
    """Whether A, like S, links the neighbours in the learned subspace."""

    @property
    def ridge(self) -> float | None:
        return None if self.eps is None or self.beta == 0 else self.eps / self.beta


@dataclass(frozen=True, kw_only=True)
class Result(Settled):
    V: np.ndarray
    G: np.ndarray
    H: Tall


class Memberships(NamedTuple):
    """H, and all that reaches the driver of it."""

    H: Tall
    AH: Tall
    XH: np.ndarray
    mean: np.ndarray
    gram: np.ndarray
    own_terms: float
    """The part of the objective that holds H alone, without the constant alpha ||A||^2."""


def solve(X: Centred, metacells: Metacells, narrow: Narrow, start: Start, settings: Settings) -> Result:
    K, d, delta = gram_of(X), X.shape[1], settings.delta(start.V)
    XH = metacells.between.T @ (np.sqrt(metacells.sizes)[:, None] * start.H)
    terms = ModuleTerms(K, None, XH, start.V, settings.mu, 0.0, settings.lam, settings.gamma, delta)
    modules = terms.descend(Modules(start.V, start.G), N_STEPS)
    path = [_scores(each, terms, settings) for each in (Modules(start.V, start.G), modules)]

    kept = settings.finalists(path[-1])
    modules = modules._replace(V=modules.V[kept])
    X, Z, of_samples, input_rows, first, search = narrow(X.columns(kept), modules.V)
    terms = terms._replace(K=K.columns(kept), XH=XH[kept], V0=start.V[kept], beta=settings.beta)
    geometry = search(Z) if settings.shares_search else first()
    A, squared_A = geometry.operator(partial(_affinity, settings.width, X.dtype))
    step_H = partial(next_memberships, X, A, start.H.astype(X.dtype), of_samples, settings)
    memberships, length = step_H(None, np.zeros_like(terms.XH), 0.0), 1.5 / (1 + settings.mu + 5 * settings.alpha)

    objective: list[float] = []
    while not (converged := settings.is_over(path, len(objective))) and len(objective) < settings.max_iter:
        announce(f"solve: round {len(objective) + 1}")
        if not objective or len(objective) in settings.rebuild_at:
            if not settings.rebuild_at:
                geometry = geometry.stretched(float(np.vdot(modules.V, terms.K @ modules.V)))
            elif objective or not settings.shares_search:
                geometry = search(X.times(modules.V) if objective else Z)
            L, graph_penalty = geometry.operator(partial(_laplacian, settings.ridge, X.dtype))
            terms = terms._replace(rough=gram_through(L, X))
        memberships, length = _lowered(step_H, memberships, modules.V @ modules.G, length)
        terms = terms._replace(XH=memberships.XH)
        modules = terms.descend(modules, N_STEPS)
        constants = settings.alpha * squared_A + settings.beta * graph_penalty
        objective.append(terms.value(modules) + memberships.own_terms + constants)
        path.append(spread(_scores(modules, terms, settings), kept, d))
    return Result(
        raw_scores=path[-1],
        path=np.array(path),
        objective=np.array(objective),
        converged=converged,
        V=spread(modules.V, kept, d),
        G=modules.G,
        H=memberships.H,
        input_rows=input_rows,
    )


def next_memberships(
    X: Centred,
    A: Operator,
    anchors: np.ndarray,
    metacells: Tall,
    settings: Settings,
    last: Memberships | None,
    VG: np.ndarray,
    length: float,
) -> Memberships:
    """Take a projected gradient step or, from nothing, the anchors. One pass, and one product with A."""
    if last is None:
        H, sums = X.write(partial(_first_H, anchors), metacells)
    else:
        step = partial(_next_H, anchors, VG, last.mean, last.gram, settings.alpha, settings.mu, length)
        H, sums = X.write(step, metacells, last.H, last.AH)
    (XH, total, gram, strayed), n = sums, X.shape[0]
    AH, agreement = X.engine.uncounted().write(_with_inner, A @ H, H)
    scatter, misfit = np.trace(gram) - total @ total / n, np.square(gram).sum() - 2 * agreement
    return Memberships(H, AH, XH, total / n, gram, float(scatter + settings.alpha * misfit + settings.mu * strayed))


def _lowered(
    step_H: Callable[..., Memberships], last: Memberships, VG: np.ndarray, length: float
) -> tuple[Memberships, float]:
    """Halve the step until the objective does not rise by more than rounding. Also return that length."""
    slack = 100 * np.finfo(last.H.dtype).eps * (abs(last.own_terms) + np.trace(last.gram))
    while True:
        moved = step_H(last, VG, length)
        if not moved.own_terms - last.own_terms - 2 * np.vdot(moved.XH - last.XH, VG) > slack:
            return moved, length
        length /= 2


def _scores(modules: Modules, terms: ModuleTerms, settings: Settings) -> np.ndarray:
    if not settings.is_by_contribution:
        return row_norms(modules.V)
    return row_norms(modules.V @ modules.G) * np.sqrt(terms.K.diagonal())


def _first_H(anchors: np.ndarray, X: CentredBlock, metacells: np.ndarray) -> tuple[np.ndarray, tuple]:
    return _with_sums(X, anchors[metacells], anchors[metacells])


def _next_H(
    anchors: np.ndarray,
    VG: np.ndarray,
    mean: np.ndarray,
    gram: np.ndarray,
    alpha: float,
    mu: float,
    length: float,
    X: CentredBlock,
    metacells: np.ndarray,
    H: np.ndarray,
    AH: np.ndarray,
) -> tuple[np.ndarray, tuple]:
    own = anchors[metacells]
    half_gradient = H @ ((1 + mu) * np.eye(len(gram)) + 2 * alpha * gram).astype(H.dtype)
    half_gradient -= X.matmul(VG) + mean.astype(H.dtype) + 2 * alpha * AH + mu * own
    return _with_sums(X, positive(H - length * half_gradient), own)


def _with_sums(X: CentredBlock, H: np.ndarray, anchors: np.ndarray) -> tuple[np.ndarray, tuple]:
    return H, (X.rmatmul(H), H.sum(axis=0, dtype=np.float64), cross(H, H), inner(gap := H - anchors, gap))


def _with_inner(product: np.ndarray, factor: np.ndarray) -> tuple[np.ndarray, float]:
    return product, inner(factor, product)


def _affinity(width: float | None, dtype: np.dtype, geometry: Geometry) -> Built:
    """Its total is ||A||^2."""
    A = tall.astype(degree_normalised(geometry.affinity(width), geometry.engine), dtype)
    return Built(A, geometry.engine.sum(_squared_norm, A))


def _laplacian(ridge: float | None, dtype: np.dtype, geometry: Geometry) -> Built:
    """Its total is the penalty on S."""
    S, penalty = geometry.adaptive(ridge)
    return Built(laplacian(tall.astype(S, dtype), geometry.engine), penalty)


def _squared_norm(rows: Tall) -> float:
    return float(np.square(rows.data).sum(dtype=np.float64))
