"""Choose how neighbours are searched, and check an approximate search."""

from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ufs_scale._progress import announce, log
from ufs_scale.blocked import tall
from ufs_scale.blocked.passes import IN_MEMORY, Engine
from ufs_scale.blocked.tall import Tall
from ufs_scale.graph import neighbors, shards
from ufs_scale.graph.neighbors import Neighbors
from ufs_scale.graph.recall import Check, checked
from ufs_scale.graph.regions import are_many, region_size

MOST_POINTS_FOR_EXACT = 30_000
"""Below this, brute force is done before pynndescent has been imported."""


@dataclass
class NeighborSearch:
    """Finds neighbours one way throughout a fit, and remembers how well each approximate search did."""

    method: str
    seed: int
    checks: list[Check] = field(default_factory=list)

    def is_approximate(self, n_points: int) -> bool:
        return self.method == "approximate" or (self.method == "auto" and n_points > MOST_POINTS_FOR_EXACT)

    def stays_in_regions(self, points: Tall, k: int) -> bool:
        """Take points whose blocks are regions. Return whether each is searched alone."""
        n = points.shape[0]
        return self.is_approximate(n) and are_many(n) and tall.is_chunked(points) and min(points.chunks[0]) > k

    def __call__(self, points: Tall, k: int, engine: Engine = IN_MEMORY) -> Neighbors:
        """The result is in the points' blocks, or in memory if they are."""
        n, given = points.shape[0], points
        if not are_many(n):
            points = engine.gather(points)
        elif not tall.is_chunked(points):
            points = engine.spread(points, tall.even_bounds(n, 3 * region_size()))
        found = (self._approximate if self.is_approximate(n) else _exact)(points, min(k, n - 1), engine)
        return Neighbors(*(engine.beside(part, given) for part in found))

    def in_regions(self, points: Tall, k: int, engine: Engine) -> Neighbors:
        """One pass, in which no row leaves its block."""
        self._announce()
        indices, distances, _ = engine.write(partial(_in_region, k, self.seed), points, tall.row_numbers(points))
        return self._checked(points, Neighbors(indices, distances), engine)

    @property
    def worst(self) -> Check | None:
        if not self.checks:
            return None
        return Check(min(check.recall for check in self.checks), max(check.edge_length for check in self.checks))

    def _approximate(self, points: Tall, k: int, engine: Engine) -> Neighbors:
        self._announce()
        search = partial(neighbors.approximate_neighbors, k=k, seed=self.seed, is_thorough=not tall.is_chunked(points))
        if not tall.is_chunked(points):
            return self._checked(points, search(points), engine)
        layout = shards.overlapping_shards(points, k, engine)
        return self._checked(points, shards.sharded_neighbors(points, layout, search, engine), engine)

    def _announce(self) -> None:
        announce("searching neighbours")
        if not self.checks:
            log.info("Searching neighbours with pynndescent. Its first use after installing compiles for a minute.")

    def _checked(self, points: Tall, found: Neighbors, engine: Engine) -> Neighbors:
        self.checks.append(checked(points, found.indices, self.seed, engine))
        return found


def _in_region(k: int, seed: int, points: np.ndarray, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    indices, distances = neighbors.approximate_neighbors(points, k, seed, is_thorough=False)
    return numbers[indices], distances, 0


def _exact(points: Tall, k: int, engine: Engine) -> Neighbors:
    if not tall.is_chunked(points):
        return neighbors.exact_neighbors(points, k)
    quantum = neighbors.TIE_TOLERANCE * float(shards.mean_and_variance(points, engine)[1].sum()) or 1.0
    search = partial(neighbors.exact_neighbors, k=k, quantum=quantum)
    return shards.sharded_neighbors(points, shards.paired_shards(points.shape[0], k), search, engine)
