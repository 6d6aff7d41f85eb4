"""Genes that vary together inside most groups, as those of the cell cycle do. Communities would follow them."""

import numpy as np

from ufs_scale.populations import settings
from ufs_scale.populations.cells import Cells, CountSpace
from ufs_scale.populations.views import components

_MOST_GROUPS, _GENES = 20, 1_500


def programme_genes(cells: Cells, groups: list[np.ndarray], space: CountSpace, n_batches: int) -> np.ndarray:
    """Take each group's rows, and return a mask of the genes."""
    is_marked = np.zeros(cells.values.shape[1], bool)
    large = sorted((rows for rows in groups if len(rows) >= settings.CELLS_A_GROUP), key=len)[-_MOST_GROUPS:]
    if len(large) < settings.FEWEST_GROUPS or space.is_binary:
        return is_marked
    genes = space.telling_genes(cells, np.concatenate(groups), ~is_marked, _GENES)

    def axes(rows: np.ndarray) -> np.ndarray:
        some = cells.narrowed(genes, rows[:: -(-len(rows) // (4 * settings.CELLS_A_GROUP))])
        return components(some, genes, space, n_batches, settings.AXES_A_GROUP, scaling=0).view.loadings.T

    _, lengths, directions = np.linalg.svd(np.vstack(list(map(axes, large))), full_matrices=False)
    recurring = directions[np.square(lengths) > len(large) / 2]
    # With three times their even share of those directions.
    is_marked[genes] = np.square(recurring).sum(axis=0) > 3 * len(recurring) / len(genes)
    return is_marked
