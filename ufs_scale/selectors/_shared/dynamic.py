"""What URLUFS and DHLFS have in common: a graph in the learned subspace, and one schedule."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, ClassVar, TypeVar

from ufs_scale.graph.products import MOST_DENSE_ENTRIES
from ufs_scale.graph.search import MOST_POINTS_FOR_EXACT
from ufs_scale.selectors._shared import memory
from ufs_scale.selectors._shared.printed import Printable
from ufs_scale.solvers.problem import Needs, Problem
from ufs_scale.solvers.settling import Settled, merit_of, rebuild_rounds

Result = TypeVar("Result", bound=Settled)


@dataclass(kw_only=True, repr=False, eq=False)
class Dynamic(Printable):
    n_finalists: int | str | None = "auto"
    rebuild_every: int | str | None = "once"
    rank_by: str = "auto"

    _remedies: ClassVar[tuple[str, ...]] = ("n_finalists", "rebuild_every", "rank_by", "softening", "scaling")

    def _needs_with_remedies(self) -> Needs:
        return Needs(
            has_regions=True, is_widened=True, n_clusters=0 if isinstance(self.n_clusters, str) else self.n_clusters
        )

    def _schedule(self, problem: Problem) -> dict[str, Any]:
        """Return the fields of a `Schedule`."""
        second_rebuild = self.rebuild_every if isinstance(self.rebuild_every, Integral) else 0
        return {
            "n_finalists": problem.n_finalists(self.n_finalists),
            "softening": float(self.softening),
            "is_by_contribution": self._is_by_contribution(problem),
            "rebuild_at": rebuild_rounds(self.rebuild_every, self.max_iter),
            "min_iter": min(max(self.n_refinements, second_rebuild + 1), self.max_iter),
            "max_iter": self.max_iter,
            "tol": self.tol,
        }

    def _is_by_contribution(self, problem: Problem) -> bool:
        return self.rank_by == "contribution" or (self.rank_by == "auto" and problem.screen.is_count_like)

    def _graph_bytes(self, n_samples: int, n_candidates: int) -> float:
        """Estimate the search, the Gram matrices, and the dense rows that go through a graph."""
        n_held = min(n_samples, MOST_POINTS_FOR_EXACT)
        dense_rows = 8.0 * min(n_held * n_candidates, MOST_DENSE_ENTRIES)
        return self._search_bytes(n_samples, n_held) + memory.gram_bytes(2 * n_samples, n_candidates) + dense_rows

    def _ranked(self, problem: Problem, solution: Result) -> Result:
        assert solution.path is not None
        has_spares = self._is_by_contribution(problem) and problem.screen.is_count_like
        signal = problem.screen.scores[problem.candidates] if has_spares else None
        return replace(solution, merit=merit_of(solution.path, signal), path=None)
