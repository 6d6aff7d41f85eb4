"""What the papers' and the comparison methods start from: an embedding and the screen, as wide as the data needs."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ufs_scale.blocked import kernels
from ufs_scale.blocked.kernels import Block
from ufs_scale.populations import search
from ufs_scale.populations.cells import CountSpace
from ufs_scale.populations.routing import Routes
from ufs_scale.populations.sampling import balanced_chances
from ufs_scale.preprocess.embed import N_DIMENSIONS
from ufs_scale.preprocess.geometry import given_points
from ufs_scale.preprocess.pilot_embedding import embedding_of, pilot_points
from ufs_scale.preprocess.samples import Reading, Samples, with_pilot
from ufs_scale.preprocess.scan import Scan, redrawn
from ufs_scale.preprocess.screen import USUAL_METACELLS, Screened, metacell_centres, screen

USUAL_WIDTH = N_DIMENSIONS - 10

_MOST_WIDTH, _MOST_FACTOR_ENTRIES = 128, 25_000_000
_SMALLEST_WIDE_PANEL = 50
"""A smaller panel cannot hold more components, and trying costs it the main ones."""
_WELL_SEEN = 100
"""A pilot with this many cells of each population needs no balancing."""
_COARSE = 0.5
"""The resolution of the search. Finer populations would widen the solvers beyond what helps them."""


class Labelled(NamedTuple):
    labels: np.ndarray
    """Each sample's population."""
    standing_out: np.ndarray
    is_programme: np.ndarray


class Structure(NamedTuple):
    samples: Samples
    screened: Screened
    key: str
    width: int
    """The most clusters or components that a solver takes unasked. The embedding has ten more."""
    populations: Labelled | None = None
    chances: np.ndarray | None = None
    """If the pilot is balanced over the populations: the chance of being in it, for a sample of each."""


def plain_structure(samples: Samples, width: int = USUAL_WIDTH) -> Structure:
    run, given = samples.run, samples.given
    projection, key = embedding_of(samples, width + 10)

    def compute() -> Screened:
        points = given_points(given.embedding, given.graph)
        centres = metacell_centres(pilot_points(samples, projection, points), most_metacells(width))
        found = screen(samples.normalised(), samples.batch, points, projection, centres, run.engine)
        if not samples.pilot_is_everything:
            return found
        gather = run.engine.uncounted().gather
        return Screened(gather(found.points), gather(found.metacells), found.screen)

    key = run.key(key, given.embedding, given.graph if given.embedding is None else None)
    return Structure(samples, run.stage("screen", key, Screened, compute), key, width)


def widened(samples: Samples, reading: Reading, n_selected: int) -> Structure:
    """Give the solver as many components as there are populations, and a pilot that holds the rare ones."""
    if samples.counting is None:
        return plain_structure(samples)
    plain = plain_structure(samples) if samples.pilot_is_everything else None
    if plain and plain.screened.screen.n_signals <= USUAL_WIDTH:
        return plain
    run, n = samples.run, samples.shape[0]
    key = run.key(samples.scan_key, samples.given.batch)
    found = run.stage("populations", key, Labelled, partial(_labelled, samples, reading.seed))
    sizes = kernels.group_sizes(found.labels)
    width = int(np.clip(len(sizes), USUAL_WIDTH, widest(n) if n_selected >= _SMALLEST_WIDE_PANEL else USUAL_WIDTH))
    if width == USUAL_WIDTH and (plain or sizes.min() * reading.pilot_size >= _WELL_SEEN * n):
        return plain or plain_structure(samples)
    chances = balanced_chances(sizes, reading.pilot_size).astype(np.float32)
    key, pilot = run.key(key, "balanced"), samples.scan
    if not plain:
        redraw = partial(redrawn, pilot, samples.values, chances, found.labels, reading.seed, run.engine)
        pilot = run.stage("balance", key, Scan, redraw)
    balanced = plain_structure(with_pilot(samples, pilot, key, reading.robust), width)
    return balanced._replace(populations=found, chances=chances)


def widest(n_samples: int) -> int:
    """Return the most clusters that "auto" may give. Each of a solver's passes costs samples x clusters."""
    return int(np.clip(min(_MOST_FACTOR_ENTRIES // n_samples, n_samples // 20), USUAL_WIDTH, _MOST_WIDTH))


def most_metacells(width: int) -> int:
    return max(USUAL_METACELLS, 4 * width)


def _labelled(samples: Samples, seed: int) -> Labelled:
    """Two passes, unless the pilot is every cell."""
    assert samples.counting is not None
    space, engine = CountSpace.fitted(samples.counting, samples.scan.pilot), samples.run.engine
    pilot, n_batches = space.cells(samples.scan.pilot, samples.pilot_batch), int(samples.given.batch.max()) + 1
    _, leaves, routes, found = search.search(
        pilot, samples.values, samples.batch, space, n_batches, _COARSE, seed, engine
    )
    if routes is not None and not samples.pilot_is_everything:
        leaves = np.concatenate(engine.map(partial(_leaves, space, routes), samples.values, samples.batch))
    return Labelled(found.of_leaves.astype(np.int16)[leaves], found.standing_out, found.is_programme)


def _leaves(space: CountSpace, routes: Routes, block: Block, batch: np.ndarray) -> np.ndarray:
    return routes.leaves(space.cells(block, batch), space).astype(np.int16)
