"""Populations too small for a principal component, known by seldom-seen genes that keep turning up together."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.csgraph import connected_components

from ufs_scale.blocked import kernels
from ufs_scale.populations import settings
from ufs_scale.populations.cells import Cells, CountSpace, overdispersion
from ufs_scale.populations.communities import Split, as_split
from ufs_scale.populations.views import View

_MOST_GENES = 2_000


def find_signatures(cells: Cells, leaves: np.ndarray, space: CountSpace, n_batches: int) -> Split | None:
    """Return a part for each signature that has no leaf yet, after the part of all other cells."""
    excess = overdispersion(cells, everything := np.arange(len(leaves)))
    genes = np.argsort(-excess, kind="stable")[:_MOST_GENES]
    genes = np.sort(genes[excess[genes] > settings.OVERDISPERSED])
    cells = cells.narrowed(genes, everything)
    is_on = _switched_on(cells.values)
    pairs = sp.triu(is_on.T @ is_on, 1).tocoo()
    sizes = is_on.sum(axis=0)
    is_linked = (pairs.data >= settings.SMALLEST_POPULATION) & (
        pairs.data > settings.TOGETHER * np.sqrt(sizes[pairs.row] * sizes[pairs.col])
    )
    if not is_linked.any():
        return None
    links = sp.coo_array((pairs.data[is_linked], (pairs.row[is_linked], pairs.col[is_linked])), pairs.shape)
    sets = connected_components(links, directed=False)[1]
    used = np.flatnonzero(np.bincount(sets)[sets] > 1)
    sets = np.unique(sets[used], return_inverse=True)[1]
    members = np.eye(count := sets.max() + 1, dtype=np.float32)[sets]

    view = View(genes[used], members, np.zeros(count, np.float32), np.zeros((n_batches, count), np.float32))
    is_seed = is_on[:, used] @ members >= np.maximum(2, members.sum(axis=0) / 4)
    sums = view.of(cells := cells.narrowed(used, everything), space)
    inside = (sums * is_seed).sum(axis=0) / np.maximum(is_seed.sum(axis=0), 1)
    outside = (sums * ~is_seed).sum(axis=0) / (~is_seed).sum(axis=0)
    gaps = np.maximum(inside - outside, 1e-3)
    is_beyond = sums > outside + gaps / 2
    # Most of the cells that the level takes must be those that showed the signature, and lie in leaves of others.
    kept = 2 * (is_beyond & is_seed).sum(axis=0) > is_beyond.sum(axis=0)
    by_leaf = kernels.indicator(leaves, leaves.max() + 1).T @ (is_beyond * cells.weights[:, None])
    is_theirs = by_leaf > 2 / 3 * np.bincount(leaves, cells.weights)[:, None]
    kept &= (by_leaf * is_theirs).sum(axis=0) < 2 / 3 * by_leaf.sum(axis=0)
    slopes, shifts = np.diag(1 / gaps)[:, kept], (-outside / gaps - 0.5)[kept]
    return as_split(view.then(np.c_[np.zeros(count), slopes], np.r_[0, shifts]), cells, space)


def _switched_on(counts: sp.csr_array) -> sp.csr_array:
    """A gene is on from the lowest count, up to three, that few of the cells reach."""
    (n, d), levels = counts.shape, np.full(counts.shape[1], np.inf)
    for level in (3, 2, 1):
        levels[np.bincount(counts.indices[counts.data >= level], minlength=d) <= settings.SELDOM * n] = level
    return kernels.without_zeros(
        kernels.with_values(counts, (counts.data >= levels[counts.indices]).astype(np.float32))
    )
