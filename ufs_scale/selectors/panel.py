"""The SpectralPanel estimator."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from ufs_scale.blocked.centred import Centred
from ufs_scale.exact import panel as exact
from ufs_scale.io.matrix import LazyMatrix
from ufs_scale.selectors._shared import memory
from ufs_scale.selectors._shared.assay import PRESETS, Limits, constrained, limits_of, warn_of_few_markers
from ufs_scale.selectors._shared.graph_based import KernelSelector
from ufs_scale.selectors._shared.groupings import GroupedProblem, Grouping, grouped, marker_counts
from ufs_scale.selectors._shared.parameters import NON_NEGATIVE, NONE, POSITIVE, Rule, instance, one_of, whole
from ufs_scale.selectors._shared.population_tables import sample_notes, tree_table
from ufs_scale.selectors._shared.results import require_populations
from ufs_scale.selectors._shared.twins import dense, from_exact
from ufs_scale.solvers import panel
from ufs_scale.solvers.constraints import Constraints, within_budget
from ufs_scale.solvers.contrasts import Confusion
from ufs_scale.solvers.fold_changes import relative_means, trust
from ufs_scale.solvers.steps import Solution
from ufs_scale.stages.guide import Guide, checked_guide
from ufs_scale.stages.populations.search import Populations
from ufs_scale.stages.problem import Needs, Problem

_MOST_TARGETS = 28
_MANY_POPULATIONS = 100
"""This many stand for the graph's separate groups, whose eigenvectors would take seconds."""
_OF_POPULATIONS = ("populations_", "population_tree_", "sample_notes_", "marker_counts_", "_marks")

_Solver = Callable[[Constraints | None], Solution]


@dataclass(kw_only=True, repr=False, eq=False)
class SpectralPanel(KernelSelector):
    """Select, one after another, the features that add most to what the panel says about the samples.

    It finds the populations of all samples, at as many levels as they have. Each feature is then chosen for how much
    it tells near populations apart, and for what it adds to a ridge regression onto the smoothest eigenvectors of
    the samples' graph, which hold the continuous structure. That gain is its raw score. The ranking does not depend
    on how many features are asked for, and `include` is where it starts. `Selector` has the shared parameters and
    attributes.

    Parameters
    ----------
    n_clusters : int or "auto"
        How many eigenvectors are predicted, about one a cell type. "auto" follows the number of principal
        components above noise, up to 28. Either is raised if the graph has more separate groups.
    ridge : float
        Noise added to every feature, in typical variances. It makes a second marker of a group worth having.
    crowding : float
        How much more a feature's own noise counts against it with each feature already chosen.
    structure : "all" or "pilot"
        "pilot" learns from the pilot sample's graph alone and finds no populations. It takes two passes over the
        data, and misses the groups that the pilot does not hold.
    population_weight : float
        A factor on what telling the populations apart counts for, against the eigenvectors.
    add : int
        Select this many on top of `include`, in place of `n_features_to_select`.
    skip_unknown : bool
        Make a name in `include` that matches no feature a warning, not an error.
    preset : "imaging" or None
        Values for the next three, wherever they are None. docs/panel-design.md has them.
    min_expression, max_expression : float
        Limits on an added gene's mean in its highest population, in counts per 10,000.
    count_budget : float
        The most that the whole panel may have in any population, in counts per 10,000.
    min_markers : int
        Select this many markers of each population, where they exist. With this or a budget, the ranking holds for
        the size asked for only.
    priority : labels and pairs of labels, or a dict from them to weights
        The types of `guide` that count more, by default ten times. A pair is a tuple, or "A vs B".
    guide_weight : float
        A factor on what telling the types of `guide` apart counts for.

    Attributes
    ----------
    populations_ : one number a sample
        Its population, from 0 for the largest. A near-empty barcode has -1.
    population_tree_ : DataFrame with a row a node, the populations first and the root last
        `parent` (-1 for the root), `n_samples`, `height`, and up to three `markers` against the node's siblings.
    sample_notes_ : one category a sample
        "doublet", "copy" or "near-empty" for a sample that did not shape its population, and otherwise "".
    marker_counts_ : DataFrame with a row for each population, and each label of `guide`
        Its `markers` in the panel, those among them that no other group shares (`own_markers`), and how many of
        each kind there were to choose from (`available`, `own_available`).

    Examples
    --------
    >>> from ufs_scale import SpectralPanel
    >>> from ufs_scale.datasets import simulate_counts
    >>> data = simulate_counts(n_cells=400, n_genes=300)
    >>> selector = SpectralPanel(n_features_to_select=20, normalize="log").fit(data.counts)
    >>> bool(data.is_marker[selector.get_support()].all())
    True
    >>> len(set(selector.populations_))
    5
    """

    n_clusters: int | str = "auto"
    ridge: float = 0.5
    crowding: float = 0.003
    structure: str = "all"
    population_weight: float = 1.0
    add: int | None = None
    skip_unknown: bool = False
    preset: str | None = None
    min_expression: float | None = None
    max_expression: float | None = None
    count_budget: float | None = None
    min_markers: int = 0
    priority: Any = None
    guide_weight: float = 1.0

    _rules: ClassVar[dict[str, Rule]] = {
        "ridge": NON_NEGATIVE,
        "crowding": NON_NEGATIVE,
        "structure": one_of("all", "pilot"),
        "population_weight": NON_NEGATIVE,
        "preset": one_of(*PRESETS, None),
        "min_expression": NON_NEGATIVE | NONE,
        "max_expression": POSITIVE | NONE,
        "count_budget": POSITIVE | NONE,
        "min_markers": whole(0),
        "priority": instance("labels or pairs of them", Iterable) | NONE,
        "guide_weight": NON_NEGATIVE,
    }

    def _needs(self) -> Needs:
        return Needs("unstored", "as a result" if self.structure == "all" else "none", drops_copies=True)

    def _guide(self, matrix: LazyMatrix, labels: Any) -> Guide | None:
        if limits_of(self) != Limits() or self.min_markers or labels is not None:
            require_populations(self)
        return checked_guide(matrix, labels, self.priority)

    def _completed(self, problem: Problem) -> Problem:
        return constrained(grouped(problem), limits_of(self), self.min_markers)

    def _solve(self, problem: Any) -> Solution:
        candidates, included, constraints = problem.candidates, problem.request.included, problem.constraints
        first = np.searchsorted(candidates, included[np.isin(included, candidates)]).tolist()
        one_by_one = max(len(first) + panel.ONE_BY_ONE, constraints.size if constraints else 0)
        settings = panel.Settings(
            self.ridge,
            self.crowding,
            first,
            one_by_one,
            panel.LONGEST_ROUND * bool(problem.groupings and problem.samples.count_space),
        )
        solve = (self._exact_solver if self.solver == "exact" else self._scalable_solver)(problem, settings)
        if constraints is None:
            return solve(None)
        solution = within_budget(solve, constraints)
        merit = np.asarray(solution.merit)
        return replace(solution, merit=np.where(constraints.is_allowed, merit, merit - merit.max() - 1))

    def _target_counts(self, problem: Problem) -> tuple[int, int]:
        """Return how many eigenvectors to take, and to how many that may be raised."""
        found, auto = problem.structure.populations, int(np.clip(1.5 * problem.screen.n_signals, 2, _MOST_TARGETS))
        n_targets = auto if isinstance(self.n_clusters, str) else self.n_clusters
        has_many = found and found.n_populations >= _MANY_POPULATIONS
        return n_targets, max(n_targets, _MOST_TARGETS) if has_many else panel.MOST_TARGETS

    def _weighted_groupings(self, problem: GroupedProblem) -> list[tuple[Grouping, float]]:
        pairs = zip(problem.groupings, (self.population_weight, self.guide_weight), strict=False)
        return [(grouping, weight) for grouping, weight in pairs if len(grouping.names) > 1]

    def _scalable_solver(self, problem: GroupedProblem, settings: panel.Settings) -> _Solver:
        samples, screen, candidates = problem.samples, problem.screen, problem.candidates
        between, variance = screen.between_for(candidates), screen.variance[candidates]
        # The graph only says which micro-clusters belong together, and the pilot is enough for that.
        is_whole = samples.pilot_is_everything or samples.given.graph is not None
        part = problem if is_whole else problem.on_pilot()
        clusters = problem.engine.uncounted().gather(part.rows.clusters)
        targets = panel.cluster_targets(self._affinity(part), clusters, len(between), *self._target_counts(problem))
        del part
        priors, unit = np.ones(len(variance)), panel.typical_variance(np.square(between).sum(axis=0), variance)
        if not (found := problem.structure.populations):
            return partial(panel.solve, between, variance, targets, settings, priors, ())
        if space := samples.count_space:
            relative = relative_means(
                space.cells(samples.scan.pilot, samples.pilot_batch, candidates), clusters, len(between)
            )
            targets, priors = trust(targets, between / np.sqrt(variance), relative, problem.shape[0])
        shares, unit = found.programme_shares[candidates], 1.0 if samples.is_log_expression else unit
        confusions = [
            Confusion(grouping.moments, shares, unit, weight, grouping.priorities)
            for grouping, weight in self._weighted_groupings(problem)
        ]
        return partial(panel.solve, between, variance, targets, settings, priors, confusions)

    def _exact_solver(self, problem: GroupedProblem, settings: panel.Settings) -> _Solver:
        X, W, screen = dense(_unscaled(problem)), self._dense_affinity(problem), problem.screen
        arguments = X, screen.variance[problem.candidates], W, screen.clusters, *self._target_counts(problem)
        found = problem.structure.populations
        beside = asdict(settings) | (self._dense_structure(problem, found) if found else {})

        def solve(constraints: Constraints | None) -> Solution:
            result = exact.solve(*arguments, **beside, admit=constraints.admit if constraints else None)
            merit = panel.gain_to_come(result["scores"], result.pop("order"))
            return from_exact(Solution, result | {"merit": merit})

        return solve

    def _dense_structure(self, problem: GroupedProblem, found: Populations) -> dict[str, Any]:
        samples, candidates, batch, counts = problem.samples, problem.candidates, problem.samples.given.batch, None
        if space := samples.count_space:
            cells = space.cells(samples.scan.pilot, batch, candidates)
            counts = exact.Counts(cells.values.toarray().astype(float), cells.totals.astype(float))
        X = _unscaled(problem)
        values, shares = dense(X) + X.means[batch], found.programme_shares[candidates]
        groupings = [
            exact.Groups(values, each.codes, batch, shares, samples.is_log_expression, weight, each.priorities)
            for each, weight in self._weighted_groupings(problem)
        ]
        return {"counts": counts, "groupings": groupings}

    def _store_results(self, problem: Any, solution: Solution, names: np.ndarray | None) -> None:
        super()._store_results(problem, solution, names)
        for name in _OF_POPULATIONS:
            self.__dict__.pop(name, None)
        if found := problem.structure.populations:
            self.populations_ = problem.samples.for_every_row(found.labels, -1)
            self.sample_notes_ = sample_notes(problem.samples, found)
            self.population_tree_ = tree_table(found, self.populations_, names)
        if problem.groupings:
            self._marks = np.full(self.n_features_in_, "", object)
            self._marks[problem.candidates] = problem.groupings[-1].marks()
            is_selected, is_allowed = (mask[problem.candidates] for mask in (self.get_support(), self.scores_ > 0))
            self.marker_counts_ = marker_counts(problem.groupings, is_selected, is_allowed)
            warn_of_few_markers(self.marker_counts_, self.min_markers)

    def _auto_candidates(self, n_selected: int, is_count_like: bool) -> int:
        # Limits rule candidates out, and hold for no feature beyond them.
        is_limited = limits_of(self) != Limits() or self.min_markers
        return max(4_000, 2 * n_selected * bool(is_limited))

    def _solver_bytes(self, n_samples: int, n_candidates: int) -> float:
        n_points = self._pilot_rows(n_samples)
        return self._search_bytes(n_points) + memory.spectrum_bytes(n_points)


def _unscaled(problem: Problem) -> Centred:
    X = problem.matrix(None)
    return X.scaled(1 / X.scale)
