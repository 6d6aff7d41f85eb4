"""Hypergraphs with one hyperedge a sample."""

from functools import partial

import numpy as np
import scipy.sparse as sp
from scipy.spatial.distance import cdist

from ufs_scale.blocked import tall
from ufs_scale.blocked.passes import IN_MEMORY, Engine
from ufs_scale.blocked.tall import Tall
from ufs_scale.graph.affinity import degrees, diagonal, edges, inverse_root, scaled_rows
from ufs_scale.graph.neighbors import Neighbors
from ufs_scale.graph.products import transposed

MEAN_DISTANCE_SAMPLE = 6_000
"""The radius rule averages over all samples up to this many, and over this many evenly spaced ones beyond."""


def neighbor_hyperedges(neighbors: Neighbors, radii: Tall = None) -> Tall:
    """Return H': row e marks sample e and its neighbours, or those of them within its radius."""
    indices, distances = neighbors
    return graph_hyperedges(edges(indices, distances <= (np.inf if radii is None else np.square(radii)[:, None])))


def graph_hyperedges(graph: Tall) -> Tall:
    """Return H': row e marks sample e and every sample that it has an edge to."""
    return tall.mapped(_with_own_sample, graph, tall.row_numbers(graph), like=tall.no_rows(graph, dtype=np.float32))


def mean_distances(points: Tall, engine: Engine = IN_MEMORY) -> Tall:
    """Return each point's mean distance to the others."""
    n = points.shape[0]
    others = engine.take(points, np.linspace(0, n - 1, min(n, MEAN_DISTANCE_SAMPLE)).round().astype(int))
    return engine.write(partial(_mean_distances, others), points)[0] * (n / (n - 1))


def edge_sums(members: Tall, weights: Tall, engine: Engine = IN_MEMORY) -> Tall:
    """Take H' and w. Return M' for M = (w / De)^1/2 H' Dv^-1/2, so that L = I - M'M."""
    members = engine.stored(members)
    vertex_factors = tall.mapped(inverse_root, degrees(transposed(scaled_rows(members, weights), engine)))
    weighted = scaled_rows(members, tall.mapped(_root_of_share, weights, degrees(members)))
    return engine.stored(scaled_rows(transposed(weighted, engine), vertex_factors))


def _with_own_sample(rows: sp.csr_array, numbers: np.ndarray) -> sp.csr_array:
    return ((rows != 0) + diagonal(np.ones(len(numbers), bool), numbers, rows.shape[1])).astype(np.float32)


def _mean_distances(others: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, int]:
    return np.concatenate(
        [cdist(run, others).mean(axis=1) for run in np.array_split(points, 1 + len(points) // 500)]
    ), 0


def _root_of_share(weights: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return np.sqrt(weights / sizes)
