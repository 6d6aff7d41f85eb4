"""The groups that a panel must tell apart and mark: the populations found, and the user's types if given."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ufs_scale._errors import InputError
from ufs_scale.blocked import kernels
from ufs_scale.solvers.constraints import Constraints
from ufs_scale.solvers.contrasts import GroupMoments, group_moments
from ufs_scale.solvers.markers import Markers, find_markers, lower_bounds, standing_out
from ufs_scale.stages.guide import Guide
from ufs_scale.stages.populations.profiles import squared_gaps
from ufs_scale.stages.problem import Problem

_CANDIDATES_A_TYPE = 20


class Grouping(NamedTuple):
    kind: str
    codes: np.ndarray
    names: np.ndarray
    moments: GroupMoments
    """Of the candidates."""
    priorities: np.ndarray | None = None

    @property
    def sizes(self) -> np.ndarray:
        return self.moments.make_up.sum(axis=1)

    def markers(self) -> Markers:
        return find_markers(self.moments.means, self.moments.variances, self.sizes)

    def marks(self) -> np.ndarray:
        """Return the name of the group that each candidate marks, or ""."""
        return np.append(self.names, "")[self.markers().marked]


@dataclass(frozen=True)
class GroupedProblem(Problem):
    groupings: tuple[Grouping, ...] = ()
    """The populations, then the labels."""
    constraints: Constraints | None = None


def grouped(problem: Problem) -> GroupedProblem:
    """One pass for the populations, and one for labels."""
    found, guide, labelled = problem.structure.populations, problem.request.guide, []
    if found is None or not problem.candidates.size:
        return GroupedProblem(**vars(problem))
    if guide is not None:
        problem, by_label = _guided(problem, guide)
        labelled = [by_label]
    codes, names = found.without_doublets, np.arange(found.n_populations).astype(str).astype(object)
    by_population = Grouping("population", codes, names, _moments(problem, codes, problem.candidates))
    return GroupedProblem(**vars(problem), groupings=(by_population, *labelled))


def marker_counts(groupings: tuple[Grouping, ...], is_selected: np.ndarray, is_allowed: np.ndarray) -> pd.DataFrame:
    def of_one(grouping: Grouping) -> pd.DataFrame:
        markers, n_groups = grouping.markers(), len(grouping.names)
        counts = np.vstack([markers.counts(mask, n_groups) for mask in (is_selected, is_allowed)])
        table = pd.DataFrame(counts.T, columns=["markers", "own_markers", "available", "own_available"])
        return table.set_axis(pd.MultiIndex.from_product([[grouping.kind], grouping.names], names=["kind", "name"]))

    return pd.concat(map(of_one, groupings))


def _moments(problem: Problem, codes: np.ndarray, columns: np.ndarray) -> GroupMoments:
    samples, run = problem.samples, problem.run

    def compute() -> GroupMoments:
        # One group has nothing to be told from.
        if not codes.max():
            return GroupMoments(zeros := np.zeros((1, len(columns))), zeros, np.full((1, 1), np.sum(codes == 0)))
        return group_moments(
            samples.normalised(columns), codes, samples.batch, problem.screen.moments, columns, problem.engine
        )

    return run.stage("moments", run.key(problem.structure.key, codes, columns), GroupMoments, compute)


def _guided(problem: Problem, guide: Guide) -> tuple[Problem, Grouping]:
    """The screen may have dropped the markers of a type that the search did not find, so they are brought back."""
    samples, census = problem.samples, problem.samples.census
    codes = guide.codes if census is None else guide.codes[census.reasons == 0]
    is_present = kernels.group_sizes(codes + 1, len(guide.names) + 1)[1:] > 0
    if is_present.sum() < 2:
        raise InputError("Without the repeated and near-empty rows, fewer than two labels are left. Check the labels.")
    codes = np.append(np.cumsum(is_present) - 1, -1).astype(np.int32)[codes]
    priorities = guide.priorities[np.ix_(is_present, is_present)]
    varying = np.flatnonzero(samples.given.allowed & (problem.screen.within_batches > 0))
    moments = _moments(problem, codes, varying)
    candidates = np.union1d(problem.candidates, varying[_telling(moments, priorities)])
    kept = np.searchsorted(varying, candidates)
    moments = moments._replace(means=moments.means[:, kept], variances=moments.variances[:, kept])
    rows = problem.rows._replace(values=samples.normalised(candidates))
    by_label = Grouping("label", codes, guide.names[is_present], moments, priorities)
    return replace(problem, candidates=candidates, rows=rows), by_label


def _telling(moments: GroupMoments, priorities: np.ndarray) -> np.ndarray:
    """Return each type's best features against the others together, against its nearest, and in each named pair."""
    means, variances, sizes = moments.means, moments.variances, moments.make_up.sum(axis=1)
    spread, lower = np.sqrt(variances.mean(axis=0)) + 1e-100, lower_bounds(means, variances, sizes)
    named = np.triu(priorities, 1) > 0
    pairs = [*enumerate(squared_gaps(means / spread).argmin(axis=1)), *np.argwhere(named | named.T)]
    scores = (*standing_out(means, variances, sizes), *((lower[a] - means[b]) / spread for a, b in pairs))
    return np.unique([np.argsort(-row, kind="stable")[:_CANDIDATES_A_TYPE] for row in scores])
