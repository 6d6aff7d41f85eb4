"""What the papers' and the comparison methods start from: an embedding, metacells, and their sums over all samples."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ufs_scale.blocked import tall
from ufs_scale.blocked.kernels import Block
from ufs_scale.blocked.tall import Tall
from ufs_scale.populations import search
from ufs_scale.populations.cells import CountSpace
from ufs_scale.populations.views import View
from ufs_scale.preprocess.embed import N_DIMENSIONS, scale_of_values
from ufs_scale.preprocess.geometry import given_points
from ufs_scale.preprocess.pilot_embedding import embedding_of, pilot_points
from ufs_scale.preprocess.samples import Samples
from ufs_scale.preprocess.screen import (
    USUAL_METACELLS,
    Reader,
    Screened,
    metacell_centres,
    screen_block,
    screen_from,
    screen_sums,
)
from ufs_scale.summary.placing import count_space, embedded_counts, placed

USUAL_WIDTH = N_DIMENSIONS - 10
_MOST_WIDTH, _MOST_FACTOR_ENTRIES = 128, 25_000_000
_SMALLEST_WIDE_PANEL = 50
"""A smaller panel cannot hold more components, and trying costs it the main ones."""
_COARSE = 0.5
"""The resolution of the search. Finer populations would widen the solvers beyond what helps them."""
_METACELLS_A_CLUSTER = 3


class Structure(NamedTuple):
    samples: Samples
    screened: Screened
    key: str
    width: int = USUAL_WIDTH
    """The most clusters or components that a solver takes unasked."""
    standing_out: np.ndarray | None = None
    """How far each feature does in some population."""
    most_signal: np.ndarray | None = None
    """A limit on each feature's screen score."""


class _Learned(NamedTuple):
    """What a sample that holds the rare cells says."""

    view: View
    centres: np.ndarray
    n_signals: int
    width: int
    standing_out: np.ndarray
    most_signal: np.ndarray


def plain_structure(samples: Samples, n_clusters: int = 0) -> Structure:
    """Go by the pilot's principal components, or by what the user gave."""
    run, given = samples.run, samples.given
    projection, key = embedding_of(samples)

    def compute() -> Screened:
        points = given_points(given.embedding, given.graph)
        centres = metacell_centres(pilot_points(samples, projection, points), fewest=_METACELLS_A_CLUSTER * n_clusters)
        reader = Reader(tall.unchanged, projection.place, projection.origin, len(projection.batch_means))
        known = projection.mean_square_count, projection.n_signals
        return _screened(samples, samples.normalised(), points, reader, centres, *known)

    key = run.key(key, given.embedding, given.graph if given.embedding is None else None, n_clusters)
    return Structure(samples, run.stage("screen", key, Screened, compute), key)


def widened(samples: Samples, seed: int, n_selected: int, n_clusters: int) -> Structure:
    """Find metacells as a summary does, and give the solver as many components as there are populations.

    The search for those stops once it has enough, and no cell is sorted into them.
    """
    space = None if samples.fence else count_space(samples)  # the search would see outliers as they are
    if space is None:
        return plain_structure(samples, n_clusters)
    run, given, n_batches = samples.run, samples.given, int(samples.given.batch.max()) + 1
    key = run.key(samples.scan_key, given.batch, given.allowed, n_clusters)
    learned = run.stage("populations", key, _Learned, partial(_learned, samples, space, n_clusters, seed))

    def compute() -> Screened:
        origin, mean_square = scale_of_values(samples.normalised_pilot(), samples.scan.lowest < 0, run.engine.local())
        reader = Reader(samples.normalization.normalised, partial(_placed, learned.view, space), origin, n_batches)
        return _screened(samples, samples.values, None, reader, learned.centres, mean_square, learned.n_signals)

    width = learned.width if n_selected >= _SMALLEST_WIDE_PANEL else USUAL_WIDTH
    return Structure(
        samples, run.stage("screen", key, Screened, compute), key, width, learned.standing_out, learned.most_signal
    )


def widest(n_samples: int) -> int:
    """Return the most clusters that "auto" may give. Each of a solver's passes costs samples x clusters."""
    return int(np.clip(min(_MOST_FACTOR_ENTRIES // n_samples, n_samples // 20), USUAL_WIDTH, _MOST_WIDTH))


def most_metacells(width: int) -> int:
    return max(USUAL_METACELLS, 4 * width)


def _learned(samples: Samples, space: CountSpace, n_clusters: int, seed: int) -> _Learned:
    """One pass, unless the pilot is every cell."""
    pilot, n_batches = space.cells(samples.scan.pilot, samples.pilot_batch), int(samples.given.batch.max()) + 1
    arrays, engine, most_width = (samples.values, samples.batch), samples.run.engine, widest(samples.shape[0])
    cells, leaves, _, found = search.search(pilot, *arrays, space, n_batches, _COARSE, seed, engine, 2 * most_width)
    width = int(np.clip(found.of_leaves.max() + 1, USUAL_WIDTH, most_width))
    view, points, n_signals = embedded_counts(cells, space, n_batches, samples.given.allowed, width + 10)
    fewest = _METACELLS_A_CLUSTER * (n_clusters or min(width, n_signals))
    centres, most_signal = metacell_centres(points, most_metacells(width), fewest), np.ones(samples.shape[1])
    if found.of_leaves.max() >= USUAL_WIDTH and (genes := np.flatnonzero(found.is_programme)).size:
        # Among many types, metacells also follow programmes such as the cell cycle, which tell none of them apart.
        values = space.features(cells.narrowed(genes, np.arange(len(leaves))))
        most_signal[genes] = _share_between(values, found.of_leaves[leaves])
    return _Learned(view, centres, n_signals, width, found.standing_out, most_signal)


def _share_between(values: Block, groups: np.ndarray) -> np.ndarray:
    origin, one_batch = np.zeros(values.shape[1]), np.zeros_like(groups)
    return screen_from(screen_sums(values, groups, groups.max() + 1, one_batch, 1, origin), origin, 0, 0).scores


def _screened(
    samples: Samples,
    values: Tall,
    points: np.ndarray | None,
    reader: Reader,
    centres: np.ndarray,
    mean_square_count: float,
    n_signals: int,
) -> Screened:
    """One pass, which also writes every sample's point and metacell."""
    engine = samples.run.engine
    *written, sums = engine.write(partial(screen_block, reader, centres), values, samples.batch, points)
    every_point, metacells = map(engine.uncounted().gather, written) if samples.pilot_is_everything else written
    return Screened(every_point, metacells, screen_from(sums, reader.origin, mean_square_count, n_signals))


def _placed(view: View, space: CountSpace, block: Block, batch: np.ndarray) -> np.ndarray:
    return placed(view, space.cells(block, batch), space)
