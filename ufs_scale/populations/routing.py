"""Send any cell down the splits that were learned on a sample."""

from typing import NamedTuple

import numpy as np

from ufs_scale.blocked.loops import compiled
from ufs_scale.populations.cells import Cells, Space
from ufs_scale.populations.views import View


class Routes(NamedTuple):
    """Node 0 is the root. Node i's planes are `planes[i]` to `planes[i + 1]`, and likewise its genes and loadings.

    Plane j leads to node j + 1.
    """

    planes: np.ndarray
    gene_starts: np.ndarray
    loading_starts: np.ndarray
    genes: np.ndarray
    loadings: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray
    leaf: np.ndarray
    """Each node's number among the leaves, or -1."""

    @property
    def n_leaves(self) -> int:
        return int(self.leaf.max()) + 1

    def leaves(self, cells: Cells, space: Space) -> np.ndarray:
        if self.n_leaves == 1:
            return np.zeros(len(cells.totals), np.int32)
        values = space.features(cells)
        arrays = values.data, values.indices, values.indptr, space.depths(cells), np.array(cells.batch, np.int32)
        return compiled(_descend)(*arrays, values.shape[1], *self)


def routes_of(planes: list[View | None], n_batches: int) -> Routes:
    """Take each node's planes, or None for a leaf, level by level from the root."""
    nothing = View(np.empty(0, int), *(np.empty(shape, np.float32) for shape in (0, 0, (n_batches, 0))))
    views, is_leaf = [own or nothing for own in planes], np.array([own is None for own in planes])
    sizes = [(len(view.slopes), len(view.genes), view.loadings.size) for view in views]
    starts = np.ascontiguousarray(np.cumsum([(0, 0, 0), *sizes], axis=0).T)
    genes, loadings, slopes = (np.concatenate([view[part].ravel() for view in views]) for part in range(3))
    offsets = np.hstack([view.offsets for view in views])
    return Routes(
        starts[0], starts[1], starts[2], genes, loadings, slopes, offsets, np.where(is_leaf, np.cumsum(is_leaf) - 1, -1)
    )


def _descend(
    data: np.ndarray,
    indices: np.ndarray,
    indptr: np.ndarray,
    depths: np.ndarray,
    batch: np.ndarray,
    n_genes: int,
    planes: np.ndarray,
    gene_starts: np.ndarray,
    loading_starts: np.ndarray,
    genes: np.ndarray,
    loadings: np.ndarray,
    slopes: np.ndarray,
    offsets: np.ndarray,
    leaf: np.ndarray,
) -> np.ndarray:
    """Compiled, because slicing a block for each of hundreds of nodes takes ten times as long."""
    leaves = np.empty(len(depths), np.int32)
    cell, heights = np.zeros(n_genes, np.float32), np.empty(len(slopes), np.float32)
    values, places = np.empty(n_genes + 1, np.float32), np.empty(n_genes + 1, np.uint64)
    for row in range(len(depths)):
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            cell[np.uint32(indices[at])] = data[at]
        node = 0
        while leaf[node] < 0:
            first, count = planes[node], planes[node + 1] - planes[node]
            for plane in range(count):
                heights[plane] = depths[row] * slopes[first + plane] + offsets[batch[row], first + plane]
            # Always write, and move on only past a gene that is seen: a branch here would be mispredicted.
            start, n_seen = np.uint64(loading_starts[node]), np.uint64(0)
            for at in range(np.uint64(gene_starts[node]), np.uint64(gene_starts[node + 1])):
                values[n_seen], places[n_seen] = cell[np.uint32(genes[at])], start
                n_seen += np.uint64(values[n_seen] != 0)
                start += np.uint64(count)
            for seen in range(np.uint64(0), n_seen):
                value, place = values[seen], places[seen]
                for plane in range(np.uint64(0), np.uint64(count)):
                    heights[plane] += value * loadings[place + plane]
            node = 1 + first + heights[:count].argmax()
        leaves[row] = leaf[node]
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            cell[np.uint32(indices[at])] = 0
    return leaves
