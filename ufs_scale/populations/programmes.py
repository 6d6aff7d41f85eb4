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

    large = [rows[:: -(-len(rows) // (4 * settings.CELLS_A_GROUP))] for rows in large]
    found = [
        components(cells.narrowed(genes, rows), genes, space, n_batches, settings.AXES_A_GROUP, 0) for rows in large
    ]
    _, lengths, directions = np.linalg.svd(np.vstack([each.view.loadings.T for each in found]), full_matrices=False)
    recurring = directions[np.square(lengths) > settings.RECURS * len(large)]
    if not recurring.size:
        return is_marked
    scores = [each.residuals @ recurring.T for each in found]
    return _explained([cells.take(rows) for rows in large], scores, space) > settings.FOLLOWS


def _explained(groups: list[Cells], scores: list[np.ndarray], space: CountSpace) -> np.ndarray:
    """Return the share of each gene's variance inside the groups that the scores explain, less what chance gives."""
    products, squares, n = 0.0, 1e-9, sum(map(len, scores))
    for cells, own in zip(groups, scores, strict=True):
        values = space.features(cells)
        products += values.T @ own
        squares += values.power(2).sum(axis=0) - np.square(values.sum(axis=0)) / len(own)
    gram = np.vstack(scores).T @ np.vstack(scores)
    return (products @ np.linalg.pinv(gram) * products).sum(axis=1) / squares - (len(gram) + settings.CHANCE) / n
