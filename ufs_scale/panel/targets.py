"""What a panel should predict: the smoothest eigenvectors of the cells' graph."""

import numpy as np
import scipy.sparse as sp

from ufs_scale.blocked.kernels import indicator
from ufs_scale.graph.affinity import inverse_root
from ufs_scale.graph.spectral import spectrum

SEPARATE_BELOW = 0.02
"""An eigenvalue under this means a group that is all but cut off, which the targets must not leave out."""
MOST_TARGETS = 128

_MOST_FOR_PRECISE = 6_000
"""No exact solver takes more samples, and each further digit of the eigenvectors takes seconds."""


def metacell_targets(
    graph: sp.csr_array, metacells: np.ndarray, n_metacells: int, n_targets: int, most: int
) -> np.ndarray:
    """Return the weighted eigenvectors, summed in each metacell and divided by the root of its size."""
    while True:
        values, vectors = spectrum(graph, n_targets + 2, None if len(metacells) <= _MOST_FOR_PRECISE else 1e-4)
        if values[-1] >= SEPARATE_BELOW or n_targets >= min(most, len(metacells) - 2):
            break
        n_targets = min(2 * n_targets, most)
    # The weight depends on the eigenvalue alone, and is zero at the cut: rotating equal vectors changes nothing.
    weights = np.sqrt(np.maximum(1 - (values / max(values[-1], SEPARATE_BELOW)) ** 2, 0))
    degrees = graph.sum(axis=1)
    targets = (vectors * weights)[:, 1:] * inverse_root(degrees / degrees.mean())[:, None]
    members = indicator(metacells, n_metacells).T
    return members @ (targets - targets.mean(axis=0)) * inverse_root(members.sum(axis=1))[:, None]
