"""The second pass: place every sample in a micro-cluster, and see how much of each feature's variance lies
between the clusters."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ufs_scale.blocked import kernels
from ufs_scale.blocked.kernels import Block
from ufs_scale.blocked.passes import Engine
from ufs_scale.blocked.tall import Tall
from ufs_scale.graph.microclusters import micro_centres, nearest_centre
from ufs_scale.stages.embed import FEWEST_DETECTIONS, Projection
from ufs_scale.stages.moments import Moments, moments
from ufs_scale.stages.populations.spaces import CountSpace

SAMPLES_PER_CLUSTER = 25


class Screen(NamedTuple):
    embedding: Tall
    clusters: Tall
    between: np.ndarray
    """Clusters x varying features: between' between is the covariance of the cluster means, free of batch means."""
    batch_sums: Block
    batch_sizes: np.ndarray
    origin: np.ndarray
    variance: np.ndarray
    within_batches: np.ndarray
    scores: np.ndarray
    is_count_like: bool
    n_signals: int

    @property
    def moments(self) -> Moments:
        return Moments(self.batch_sums, self.batch_sizes, self.origin, self.variance, self.within_batches)

    def between_for(self, features: np.ndarray) -> np.ndarray:
        return self.between[:, np.searchsorted(np.flatnonzero(self.within_batches), features)]


def most_clusters(width: int) -> int:
    return max(200, 4 * width)


def screen(
    values: Tall,
    batch: Tall,
    given_points: np.ndarray | None,
    batch_sizes: np.ndarray,
    projection: Projection,
    space: CountSpace | None,
    pilot_points: np.ndarray,
    width: int,
    engine: Engine,
) -> Screen:
    n, n_pilot = values.shape[0], len(pilot_points)
    wanted = min(most_clusters(width), max(n_pilot // SAMPLES_PER_CLUSTER, round(np.sqrt(n_pilot)), 2))
    centres = micro_centres(pilot_points, wanted)
    kernel = partial(
        _screen_block, partial(projection.place, space=space), centres, projection.origin, len(batch_sizes)
    )
    embedding, clusters, (cluster_sums, batch_sums, squares, make_up) = engine.write(
        kernel, values, batch, given_points
    )
    if n_pilot == n:
        embedding, clusters = map(engine.uncounted().gather, (embedding, clusters))

    stats = moments(projection.origin, batch_sizes, batch_sums, squares)
    varying = np.flatnonzero(stats.within_batches)
    between = kernels.to_dense(cluster_sums[:, varying])
    del cluster_sums
    between -= stats.of_batches_alone(make_up, varying)
    between /= np.sqrt(n * np.maximum(make_up.sum(axis=1), 1))[:, None]
    # Two counts that share a cluster by chance must not look like a marker.
    floor = FEWEST_DETECTIONS * projection.mean_square_nonzero / n if projection.is_count_like else 0
    # Differences between batches stay in the denominator, where they count against a feature.
    scores = np.zeros(len(stats.variance))
    scores[varying] = np.einsum("ij,ij->j", between, between) / (stats.variance[varying] + floor)
    return Screen(embedding, clusters, between, *stats, scores, projection.is_count_like, projection.n_signals)


def _screen_block(
    place: Callable[[Block, np.ndarray], np.ndarray],
    centres: np.ndarray,
    origin: np.ndarray,
    n_batches: int,
    block: Block,
    batch: np.ndarray,
    points: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray, tuple[np.ndarray, ...]]:
    points = place(block, batch) if points is None else points
    clusters = nearest_centre(points, centres)
    cluster_sums = kernels.compact_group_sums(block, clusters, len(centres), origin)
    if n_batches == 1:
        batch_sums = cluster_sums.sum(axis=0)[None]
    else:
        batch_sums = kernels.compact_group_sums(block, batch, n_batches, origin)
    make_up = kernels.cross_table(clusters, len(centres), batch, n_batches)
    return points, clusters, (cluster_sums, batch_sums, kernels.square_sums(block, origin), make_up)
