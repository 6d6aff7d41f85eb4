"""The stages that find the samples' structure: populations, a balanced pilot, the embedding and the screen."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ufs_scale.blocked import kernels, tall
from ufs_scale.graph.affinity import inverse_root
from ufs_scale.graph.shards import mean_and_variance
from ufs_scale.graph.spectral import spectrum
from ufs_scale.stages.embed import N_DIMENSIONS, Projection, fit_projection, unit_rows
from ufs_scale.stages.populations.sampling import balanced_chances
from ufs_scale.stages.populations.search import Populations, find_populations
from ufs_scale.stages.populations.spaces import CountSpace, PointSpace
from ufs_scale.stages.samples import Given, Reading, Samples, with_pilot
from ufs_scale.stages.scan import Scan, redrawn
from ufs_scale.stages.screen import Screen, screen

USUAL_WIDTH = N_DIMENSIONS - 10

_MOST_WIDTH, _MOST_FACTOR_ENTRIES = 128, 25_000_000
_MOST_FOR_THOROUGH = 400_000
_SMALLEST_WIDE_PANEL = 50
"""A smaller panel cannot hold more components, and trying costs it the main ones."""
_WELL_SEEN = 100
"""A pilot with this many cells of each population needs no balancing."""


class Structure(NamedTuple):
    samples: Samples
    projection: Projection
    screen: Screen
    key: str
    width: int
    """The most clusters or components that a solver takes unasked. The embedding has ten more."""
    populations: Populations | None = None
    chances: np.ndarray | None = None
    """If the pilot is balanced over the populations: the chance of being in it, for a sample of each."""


def plain_structure(samples: Samples, width: int = USUAL_WIDTH, found: Populations | None = None) -> Structure:
    """Embed and screen. Given the populations of counts, the embedding is taken free of each cell's depth."""
    run, given, space = samples.run, samples.given, None if found is None else _log_space(samples)
    projection, key = embedding_of(samples, width, found)

    def compute() -> Screen:
        points = given_points(given)
        in_pilot = pilot_points(samples, projection, space) if points is None else points[samples.scan.pilot_rows]
        arrays = samples.normalised(), samples.batch, points
        return screen(*arrays, kernels.group_sizes(given.batch), projection, space, in_pilot, width, run.engine)

    key = run.key(key, given.embedding, given.graph if given.embedding is None else None)
    return Structure(samples, projection, run.stage("screen", key, Screen, compute), key, width, found)


def with_populations(samples: Samples, seed: int) -> Structure:
    """Find the populations: in the counts if there are any, and otherwise in the embedding."""
    if samples.count_space:
        return plain_structure(samples, found=_count_populations(samples, samples.count_space, seed, True))
    plain = plain_structure(samples)
    compute = partial(_point_populations, plain, seed)
    return plain._replace(populations=samples.run.stage("populations", plain.key, Populations, compute))


def widened(samples: Samples, reading: Reading, n_selected: int) -> Structure:
    """Give the solver as many components as there are populations, and a pilot that holds the rare ones."""
    if not (space := samples.count_space):
        return plain_structure(samples)
    plain = plain_structure(samples) if samples.pilot_is_everything else None
    if plain and plain.screen.n_signals <= USUAL_WIDTH:
        return plain
    # With few components, a solver could not hold the rarest populations even if they were found.
    run, n = samples.run, samples.shape[0]
    is_thorough = n <= _MOST_FOR_THOROUGH
    found = _count_populations(samples, space, reading.seed, is_thorough)
    sizes = kernels.group_sizes(found.labels)
    width = int(np.clip(len(sizes), USUAL_WIDTH, widest(n) if n_selected >= _SMALLEST_WIDE_PANEL else USUAL_WIDTH))
    if width == USUAL_WIDTH and (plain or sizes.min() * reading.pilot_size >= _WELL_SEEN * n):
        return plain or plain_structure(samples)
    chances = balanced_chances(sizes, reading.pilot_size).astype(np.float32)
    key, pilot = run.key(_populations_key(samples, space, is_thorough), "balanced", width), samples.scan
    if not plain:
        redraw = partial(redrawn, pilot, samples.values, chances, found.labels, reading.seed, run.engine)
        pilot = run.stage("balance", key, Scan, redraw)
    balanced = plain_structure(with_pilot(samples, pilot, key, reading.robust), width)
    return balanced._replace(populations=found, chances=chances)


def feature_means(structure: Structure) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's mean as given and its share of non-zeros, from the pilot."""
    scan, found = structure.samples.scan, structure.populations
    weights = np.ones(len(scan.pilot_rows))
    if found and structure.chances is not None and not structure.samples.pilot_is_everything:
        weights /= structure.chances[found.labels[scan.pilot_rows]]
    sums = np.zeros((2, scan.pilot.shape[1]))
    for rows in np.array_split(np.arange(len(weights)), min(1 + scan.pilot.size // 10**6, len(weights))):
        run = scan.pilot[rows[0] : rows[-1] + 1]
        sums += weights[rows] @ run, weights[rows] @ (run != 0)
    return tuple(sums / weights.sum())


def widest(n_samples: int) -> int:
    """Return the most clusters that "auto" may give. Each of a solver's passes costs samples x clusters."""
    return int(np.clip(min(_MOST_FACTOR_ENTRIES // n_samples, n_samples // 20), USUAL_WIDTH, _MOST_WIDTH))


def embedding_of(
    samples: Samples, width: int = USUAL_WIDTH, found: Populations | None = None
) -> tuple[Projection, str]:
    """Fit the projection to the pilot. Also return its key."""
    run, given = samples.run, samples.given

    def compute() -> Projection:
        return fit_projection(
            samples.normalised_pilot(),
            samples.pilot_batch,
            run.engine.local(),
            int(given.batch.max()) + 1,
            given.allowed,
            samples.scan.lowest < 0,
            width + 10,
            found and _log_space(samples),
            found and found._replace(labels=found.labels[samples.scan.pilot_rows]),
        )

    key = run.key(samples.scan_key, samples.values_key, given.allowed, given.batch, width, found)
    return run.stage("embed", key, Projection, compute), key


def pilot_points(samples: Samples, projection: Projection, space: CountSpace | None = None) -> np.ndarray:
    place = partial(projection.place, space=space)
    return np.concatenate(samples.run.engine.local().map(place, samples.normalised_pilot(), samples.pilot_batch))


def given_points(given: Given) -> np.ndarray | None:
    """Return the user's embedding, or one of the user's graph."""
    embedding, graph = given.embedding, given.graph
    return embedding if embedding is not None or graph is None else _spectral_embedding(graph)


def _spectral_embedding(graph: sp.csr_array) -> np.ndarray:
    values, vectors = spectrum(graph, N_DIMENSIONS + 1, tol=1e-4)
    faded = vectors * inverse_root(graph.sum(axis=1))[:, None] * np.sqrt(values[-1] - values + 1e-12)
    return unit_rows(faded[:, 1:] / np.median(np.linalg.norm(faded, axis=1)).clip(1e-300)).astype(np.float32)


def _log_space(samples: Samples) -> CountSpace | None:
    """Return how to read the normalised values as counts."""
    return samples.count_space and replace(samples.count_space, is_logged=samples.is_log_expression)


def _populations_key(samples: Samples, space: CountSpace, is_thorough: bool) -> str:
    return samples.run.key(samples.scan_key, samples.given.allowed, samples.given.batch, space.is_logged, is_thorough)


def _count_populations(samples: Samples, space: CountSpace, seed: int, is_thorough: bool) -> Populations:
    pilot = samples.scan.pilot, samples.pilot_batch, int(samples.given.batch.max()) + 1
    run = samples.run
    compute = partial(find_populations, samples.values, samples.batch, space, *pilot, seed, run.engine, is_thorough)
    return run.stage("populations", _populations_key(samples, space, is_thorough), Populations, compute)


def _point_populations(plain: Structure, seed: int) -> Populations:
    samples, points = plain.samples, plain.screen.embedding
    given, engine = samples.given, samples.run.engine.uncounted()
    if given.embedding is None and given.graph is None:
        points = tall.columns(points, np.arange(max(plain.screen.n_signals, 1)))
    mean, variance = mean_and_variance(points, engine)
    space = PointSpace(mean, float(np.sqrt(variance.mean())) or 1.0)
    pilot = engine.take(points, samples.scan.pilot_rows), samples.pilot_batch, int(given.batch.max()) + 1
    found = find_populations(points, engine.beside(samples.batch, points), space, *pilot, seed, engine)
    return found._replace(scores=np.zeros(len(given.allowed)), programme_shares=np.zeros(len(given.allowed)))
