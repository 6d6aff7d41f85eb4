"""What a solver is given: the candidate features as a centred matrix, and the geometry of the samples."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ufs_scale.blocked import tall
from ufs_scale.blocked.centred import Centred
from ufs_scale.blocked.passes import Engine
from ufs_scale.blocked.tall import Tall
from ufs_scale.graph.geometry import Geometry
from ufs_scale.graph.neighbors import Neighbors
from ufs_scale.graph.search import NeighborSearch
from ufs_scale.io.matrix import LazyMatrix
from ufs_scale.preprocess.candidates import Request, best_candidates, varying_features
from ufs_scale.preprocess.census import warn_of
from ufs_scale.preprocess.run import Run
from ufs_scale.preprocess.samples import Given, Reading, Samples, usable_samples
from ufs_scale.preprocess.screen import Screen
from ufs_scale.solvers.structure import USUAL_WIDTH, Structure, plain_structure, widened
from ufs_scale.solvers.working_set import Layout, WorkingSet, working_set

_TINY_ENTRIES = 500_000
"""A working set this small is held in float64, which costs nothing and steadies near-singular systems."""
_OF_A_PROGRAMME, _MARKS_A_POPULATION = 0.06, 4.0
"""A rare population's markers move together in the groups that hold its strays, and are still no programme."""


class Needs(NamedTuple):
    """What a method wants prepared."""

    layout: Layout = "input order"
    is_widened: bool = False
    """Whether the solver takes as many components as there are populations."""
    finds_populations: bool = False
    """Whether they are searched for in any case."""


class _FirstSearch(NamedTuple):
    indices: Tall
    squared_distances: Tall
    recalls: np.ndarray


@dataclass(frozen=True)
class Problem:
    structure: Structure
    request: Request
    candidates: np.ndarray
    rows: WorkingSet
    engine: Engine
    search: NeighborSearch
    key: str | None
    """Names the rows. The pilot's have no name, and nothing of theirs is kept."""

    @property
    def samples(self) -> Samples:
        return self.structure.samples

    @property
    def screen(self) -> Screen:
        return self.structure.screened.screen

    @property
    def run(self) -> Run:
        return self.samples.run

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.values.shape

    def on_pilot(self) -> "Problem":
        """Return the same problem for the pilot sample, in the driver's memory and in the input's order."""
        samples, local, aside = self.samples, self.engine.local(), self.engine.uncounted()
        if self.key is None or (samples.pilot_is_everything and not any(map(tall.is_chunked, self.rows))):
            return self
        points, clusters = (aside.take(a, samples.scan.pilot_rows) for a in self.structure.screened[:2])
        values = samples.normalised_pilot(self.candidates)
        rows = WorkingSet(local.gather(values), samples.pilot_batch, points, clusters)
        return replace(self, rows=rows, engine=local, key=None)

    def matrix(self, scaling: str | None, panel_size: int = 0) -> Centred:
        """Return the candidates, scaled to a mean squared column norm of one."""
        (n, d), scale = self.shape, self._scale(scaling, panel_size)
        scale = scale / np.sqrt(n * np.mean(self.screen.moments.within_batches[self.candidates] * scale**2))
        values = tall.astype(self.rows.values, np.float64) if n * d <= _TINY_ENTRIES else self.rows.values
        return Centred(values, self.rows.batch, self.screen.moments.batch_means(self.candidates), scale, self.engine)

    def geometry(self, n_neighbors: int, on_driver: bool = False) -> Geometry:
        """Search the embedding, unless the user gave a graph of these samples."""
        engine, points, graph = self.engine.uncounted(), self.rows.points, self.samples.given.graph
        if graph is None or graph.shape[0] != self.shape[0]:
            links = self._first_search(n_neighbors + 1)
            links = Neighbors(*(engine.gather(part) if on_driver else engine.beside(part, points) for part in links))
        else:
            order = engine.gather(self.rows.input_rows)
            links = graph if on_driver else engine.beside(graph if order is None else graph[order][:, order], points)
        return Geometry(engine.gather(points) if on_driver else points, links, n_neighbors, self._search, engine)

    def auto_clusters(self, setting: int | str, extra: int = 0) -> int:
        """Resolve "auto" to the number of principal components above noise, at most the width (dense data: 10)."""
        if not isinstance(setting, str):
            return int(setting)
        width = self.structure.width
        most = width if self.screen.is_count_like or width > USUAL_WIDTH else 10
        return int(np.clip(self.screen.n_signals + extra, 2, most))

    def in_blocks(self, values: np.ndarray) -> Tall:
        """Take a row a sample in the input's order, and put them in the working set's order and blocks."""
        order = self.engine.uncounted().gather(self.rows.input_rows)
        return self.engine.uncounted().beside(values if order is None else values[order], self.rows.values)

    def for_every_row(self, array: Tall, fill: float = 0) -> np.ndarray:
        """Gather a result with a row a sample, in the input's order and with the rows that were left out."""
        values, order = map(self.engine.uncounted().gather, (array, self.rows.input_rows))
        if order is not None and tall.is_chunked(array):
            values[order] = values.copy()
        return self.samples.for_every_row(values, fill)

    def _scale(self, scaling: str | None, panel_size: int) -> np.ndarray:
        variance, share = self.screen.moments.within_batches[self.candidates], self.screen.scores[self.candidates]
        if scaling != "signal":
            return np.ones(len(variance)) if scaling is None else 1 / np.sqrt(variance)
        if found := self.structure.populations:
            # What varies inside many populations tells none of them apart.
            is_programme = found.is_programme & (found.standing_out <= _MARKS_A_POPULATION)
            share = share * np.where(is_programme[self.candidates], _OF_A_PROGRAMME, 1)
        # From 30 genes to 300, a gene's noise comes to matter more to a panel than its signal does.
        crowding = np.log10(np.clip(panel_size / 30, 1, 10)) if self.screen.is_count_like else 0
        return np.maximum(share, 1e-4) ** (0.5 + crowding / 2) / variance ** (0.25 + crowding / 2)

    def _first_search(self, k: int) -> Neighbors:
        if self.key is None:
            return self._neighbors(self.search, self.rows.points, k)
        search = NeighborSearch(self.search.method, self.search.seed)

        def compute() -> _FirstSearch:
            return _FirstSearch(*self._neighbors(search, self.rows.points, k), np.array(search.recalls))

        key = self.run.key(self.key, k, ("shards", search.seed) if search.is_approximate(self.shape[0]) else None)
        found = self.run.stage("graph", key, _FirstSearch, compute)
        self.search.recalls.extend(found.recalls)
        return Neighbors(found.indices, found.squared_distances)

    def _search(self, points: Tall, k: int) -> Neighbors:
        with nullcontext() if self.key is None else self.run.timed("rebuild", quiet=True):
            return self._neighbors(self.search, points, k)

    def _neighbors(self, search: NeighborSearch, points: Tall, k: int) -> Neighbors:
        engine = self.engine.uncounted()
        if self.rows.input_rows is None or search.is_approximate(self.shape[0]):
            return search(points, k, engine)
        # Among equally distant samples, an exact search takes the first in the input.
        places = np.argsort(engine.gather(self.rows.input_rows)).astype(np.int32)
        indices, distances = search(engine.gather(points)[places], k, engine)
        return Neighbors(self.in_blocks(places[indices]), self.in_blocks(distances))


def prepare(
    run: Run,
    matrix: LazyMatrix,
    given: Given,
    reading: Reading,
    request: Request,
    needs: Needs,
    n_candidates: Callable[[int, bool], int],
    search: NeighborSearch,
) -> Problem:
    """Run every stage before the solver. `n_candidates` takes how many features vary, and whether they are counts."""
    samples = usable_samples(run, matrix, given, reading)
    warn_of(samples.census)
    structure = widened(samples, reading, request.n_selected) if needs.is_widened else plain_structure(samples)
    del samples  # a balanced pilot replaces the first
    screen, found = structure.screened.screen, structure.populations
    count = n_candidates(len(varying_features(screen, request)), screen.is_count_like)
    candidates = best_candidates(screen, found.standing_out if found else None, request, count)
    rows, key = working_set(structure, candidates, needs.layout if candidates.size else "unstored")
    return Problem(structure, request, candidates, rows, run.engine, search, key)
