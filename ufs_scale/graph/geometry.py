"""The graphs over the samples: from their neighbours in some space, or from the user's own graph."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ufs_scale.blocked import tall
from ufs_scale.blocked.centred import Operator
from ufs_scale.blocked.passes import IN_MEMORY, Engine
from ufs_scale.blocked.tall import Tall
from ufs_scale.graph.affinity import AdaptiveGraph, adaptive_graph, degrees, heat_kernel, scaled_rows
from ufs_scale.graph.hypergraph import graph_hyperedges, neighbor_hyperedges
from ufs_scale.graph.neighbors import Neighbors
from ufs_scale.graph.products import BlockedGraph, operator
from ufs_scale.graph.shards import mean_and_variance


class Built(NamedTuple):
    graph: Tall
    total: float
    """Any sum over the rows that was taken on the way."""
    transpose: Tall = None
    """Unless the graph is symmetric."""


@dataclass(frozen=True)
class Geometry:
    points: Tall
    links: Neighbors | Tall
    """The user's graph, or the points' neighbours. The adaptive graph needs one more than it connects."""
    n_neighbors: int
    engine: Engine
    is_regional: bool = False
    """Whether every neighbour is in its sample's block."""

    def affinity(self, width: float | None = None) -> Tall:
        return heat_kernel(self._nearest, width, self.engine) if isinstance(self.links, Neighbors) else self.links

    def stretched(self, spread: float) -> "Geometry":
        """Scale the distances as if the points had this total sum of squares."""
        if not isinstance(self.links, Neighbors):
            return self
        own_spread = self.points.shape[0] * mean_and_variance(self.points, self.engine)[1].sum()
        distances = self.links.squared_distances * float(spread / (own_spread or 1.0))
        return replace(self, links=Neighbors(self.links.indices, distances))

    def adaptive(self, ridge: float | None = None) -> AdaptiveGraph:
        if isinstance(self.links, Neighbors):
            return adaptive_graph(self.links if ridge is None else self._nearest, ridge, self.engine)
        sums = degrees(self.links)
        return AdaptiveGraph(scaled_rows(self.links, 1 / np.where(sums > 0, sums, 1)), 0.0)

    def hyperedges(self, radii: Tall = None) -> Tall:
        if isinstance(self.links, Neighbors):
            return neighbor_hyperedges(self._nearest, radii)
        return graph_hyperedges(self.links)

    def operator(self, build: Callable[..., Built], *beside: Tall) -> tuple[Operator, float]:
        """Return what multiplies by the graph that `build` makes of a geometry and those arrays, and its total.

        A region is a geometry of its own, in memory, so then all of `build` takes one pass.
        """
        if not self.is_regional:
            graph, total, transpose = build(self, *beside)
            return operator(graph, self.engine, transpose), total
        kernel = partial(_built_in_region, build, self.n_neighbors, self.points.shape[0])
        rows, total = self.engine.write(kernel, *self.links, tall.row_numbers(self.points), *beside)
        return BlockedGraph(rows, None, self.engine), total

    @property
    def _nearest(self) -> Neighbors:
        return Neighbors(*(part[:, : self.n_neighbors] for part in self.links))


Search = Callable[[Tall], Geometry]
"""Finds the samples' neighbours in a learned subspace."""


def _built_in_region(
    build: Callable[..., Built],
    n_neighbors: int,
    n_samples: int,
    indices: np.ndarray,
    distances: np.ndarray,
    numbers: np.ndarray,
    *beside: np.ndarray | None,
) -> tuple[sp.csr_array, float]:
    graph, total, _ = build(Geometry(None, Neighbors(indices - numbers[0], distances), n_neighbors, IN_MEMORY), *beside)
    return sp.csr_array((graph.data, graph.indices, graph.indptr), shape=(len(numbers), n_samples)), total
