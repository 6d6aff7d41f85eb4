"""Choose a panel from a summary: the candidates, what they should predict and tell apart, and the greedy order."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ufs_scale.blocked import kernels
from ufs_scale.exact import panel as exact
from ufs_scale.exact.graphs import heat_kernel as dense_heat_kernel
from ufs_scale.graph.affinity import heat_kernel
from ufs_scale.graph.search import NeighborSearch
from ufs_scale.panel import greedy
from ufs_scale.panel.confusion import Confusion
from ufs_scale.panel.constraints import Constraints, Order, within_budget
from ufs_scale.panel.groups import Groups, groups_of, with_telling_genes
from ufs_scale.panel.limits import Limits, constraints_of
from ufs_scale.panel.targets import MOST_TARGETS, metacell_targets
from ufs_scale.panel.trust import relative_means, trust
from ufs_scale.preprocess.candidates import Request, best_candidates
from ufs_scale.summary.value import Contents, Grouping

_USUAL_TARGETS = 28
_MANY_POPULATIONS = 100
"""This many stand for the graph's separate groups, whose eigenvectors would take seconds."""
OF_LABELS = 10.0
"""How much more the user's own types count than the populations."""

_Solver = Callable[[Constraints | None], Order]


class Choice(NamedTuple):
    candidates: np.ndarray
    order: Order
    groups: list[Groups]
    """The populations, then the labels."""


def choose(
    contents: Contents,
    request: Request,
    n_candidates: int,
    labels: Grouping | None,
    priorities: np.ndarray | None,
    limits: Limits,
    model: Any,
    search: NeighborSearch,
) -> Choice:
    """`model` has the parameters of `SpectralPanel`."""
    candidates = best_candidates(contents.screen, contents.standing_out, request, n_candidates)
    if not candidates.size:
        return Choice(candidates, Order(*np.empty((3, 0))), [])
    groups = []
    if labels is not None and priorities is not None:
        candidates = with_telling_genes(contents, labels, priorities, candidates, request)
        groups = [groups_of(contents, "label", labels, candidates, OF_LABELS * model.guide_weight, priorities)]
    if contents.populations is not None:
        groups.insert(0, groups_of(contents, "population", contents.populations, candidates, model.population_weight))
    constraints = constraints_of(contents, groups, candidates, request, limits, model.min_markers)

    first = np.searchsorted(candidates, request.included[np.isin(request.included, candidates)]).tolist()
    one_by_one = max(len(first) + greedy.ONE_BY_ONE, constraints.size if constraints else 0)
    settings = greedy.Settings(
        model.ridge, model.crowding, first, one_by_one, greedy.LONGEST_ROUND * _has_counts(contents)
    )
    told_apart = [each for each in groups if len(each.names) > 1]
    make_solver = _exact_solver if model.solver == "exact" else partial(_scalable_solver, search=search)
    solve = make_solver(contents, candidates, told_apart, settings, model)
    if constraints is None:
        return Choice(candidates, solve(None), groups)
    order = within_budget(solve, constraints)
    merit = np.where(constraints.is_allowed, order.merit, order.merit - order.merit.max() - 1)
    return Choice(candidates, order._replace(merit=merit), groups)


def _scalable_solver(
    contents: Contents,
    candidates: np.ndarray,
    groups: list[Groups],
    settings: greedy.Settings,
    model: Any,
    search: NeighborSearch,
) -> _Solver:
    sample, screen = contents.sample, contents.screen
    between, variance = _in_the_samples_shares(contents, candidates)
    # The graph only says which metacells belong together, and the sample is enough for that.
    graph = (
        heat_kernel(search(sample.points, model.n_neighbors), model.kernel_width)
        if sample.graph is None
        else sample.graph
    )
    targets = metacell_targets(graph, sample.metacells, len(between), *_target_counts(contents, model))
    priors = np.ones(len(candidates))
    if _has_counts(contents):
        counts, totals = _counts(contents, candidates)
        relative = relative_means(counts, totals, sample.metacells, len(between))
        targets, priors = trust(targets, between / np.sqrt(variance), relative, int(screen.sizes.sum()))
    is_log = contents.normalization.is_log_expression and _has_counts(contents)
    unit = 1.0 if is_log else greedy.typical_variance(np.square(between).sum(axis=0), variance)
    confusions = [Confusion(each.moments, unit, each.weight, each.priorities) for each in groups]
    return partial(greedy.solve, between, variance, targets, settings, priors, confusions)


def _exact_solver(
    contents: Contents, candidates: np.ndarray, groups: list[Groups], settings: greedy.Settings, model: Any
) -> _Solver:
    """The sample is every cell."""
    sample, overall = contents.sample, contents.screen.moments
    values = kernels.to_dense(contents.normalization.normalised(sample.values, candidates)).astype(np.float64)
    linear = 0 * values
    if contents.normalization.counting is not None:
        linear += kernels.to_dense(contents.normalization.per_ten_thousand(sample.values, candidates))
    if sample.graph is None:
        W = dense_heat_kernel(
            sample.points.astype(np.float64), model.n_neighbors, model.kernel_width, model.affinity == "full"
        )
    else:
        W = sample.graph.toarray()
    is_log = contents.normalization.is_log_expression and _has_counts(contents)
    beside: dict[str, Any] = {
        "groupings": [
            exact.Groups(values, linear, each.in_sample, sample.batch, is_log, each.weight, each.priorities)
            for each in groups
        ]
    }
    if _has_counts(contents):
        counts, totals = _counts(contents, candidates)
        beside["counts"] = exact.Counts(kernels.to_dense(counts).astype(float), totals)
    X = values - overall.batch_means(candidates)[sample.batch]
    arguments = X, overall.variance[candidates], W, sample.metacells, *_target_counts(contents, model)
    beside |= vars(settings)

    def solve(constraints: Constraints | None) -> Order:
        found = exact.solve(*arguments, **beside, admit=constraints.admit if constraints else None)
        return Order(found["scores"], found["objective"], greedy.gain_to_come(found["scores"], found["order"]))

    return solve


def _in_the_samples_shares(contents: Contents, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return `between` and the variances, with each metacell as common as in the sample, which has the targets."""
    screen, metacells = contents.screen, contents.sample.metacells
    between, variance = screen.between_for(candidates), screen.moments.variance[candidates]
    if len(metacells) == screen.sizes.sum():
        return between, variance
    shares = np.bincount(metacells, minlength=len(between)) / len(metacells)
    means = between * np.sqrt(screen.sizes.sum() / np.maximum(screen.sizes, 1))[:, None]
    weighted = (means - shares @ means) * np.sqrt(shares)[:, None]
    noise = np.maximum(variance - np.square(between).sum(axis=0), 1e-9 * variance)
    return weighted, noise + np.square(weighted).sum(axis=0)


def _target_counts(contents: Contents, model: Any) -> tuple[int, int]:
    """Return how many eigenvectors to take, and to how many that may be raised."""
    auto = int(np.clip(1.5 * contents.screen.n_signals, 2, _USUAL_TARGETS))
    n_targets = auto if isinstance(model.n_clusters, str) else model.n_clusters
    has_many = contents.populations is not None and len(contents.populations.names) >= _MANY_POPULATIONS
    return n_targets, max(n_targets, _USUAL_TARGETS) if has_many else MOST_TARGETS


def _has_counts(contents: Contents) -> bool:
    """Return whether the structure was found in counts."""
    return contents.normalization.counting is not None and contents.rows is not None and not contents.has_own_geometry


def _counts(contents: Contents, columns: np.ndarray) -> tuple[kernels.Block, np.ndarray]:
    """Return the sample's counts in these columns, and its totals."""
    assert contents.normalization.counting is not None
    counts = contents.normalization.counting.counts(contents.sample.values)
    return kernels.take_columns(counts, columns), np.maximum(kernels.row_totals(counts), 1)
