"""The points that a user's own embedding or graph gives."""

import numpy as np
import scipy.sparse as sp

from ufs_scale.graph.affinity import inverse_root
from ufs_scale.graph.spectral import spectrum
from ufs_scale.preprocess.embed import N_DIMENSIONS, unit_rows


def given_points(embedding: np.ndarray | None, graph: sp.csr_array | None) -> np.ndarray | None:
    if embedding is not None or graph is None:
        return embedding
    values, vectors = spectrum(graph, N_DIMENSIONS + 1, tol=1e-4)
    faded = vectors * inverse_root(graph.sum(axis=1))[:, None] * np.sqrt(values[-1] - values + 1e-12)
    return unit_rows(faded[:, 1:] / np.median(np.linalg.norm(faded, axis=1)).clip(1e-300)).astype(np.float32)
