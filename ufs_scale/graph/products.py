"""Transpose a graph whose rows are in blocks, and multiply tall arrays by it.

A block's product needs its own rows of the other array, and the *halo*: the rows in other blocks that it has edges
to. Each block sends just those rows to just those blocks. A graph that was searched region by region has none.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp

from ufs_scale.blocked import kernels, parcels, tall
from ufs_scale.blocked.centred import Centred, Operator
from ufs_scale.blocked.kernels import Block
from ufs_scale.blocked.passes import IN_MEMORY, Engine
from ufs_scale.blocked.tall import Tall

MOST_DENSE_ENTRIES = 16_000_000
_SLAB_ROWS = 2_000


def transposed(graph: Tall, engine: Engine = IN_MEMORY) -> Tall:
    """One pass. Stored zeros stay stored."""
    if not tall.is_chunked(graph):
        return graph.T.tocsr()
    bounds, numbers = tall.row_bounds(graph), tall.row_numbers(graph)
    inbox = parcels.send(engine, partial(_edges_by_target, bounds), graph, numbers, bounds=bounds)
    return tall.mapped(partial(_rows_of_edges, graph.shape[0]), inbox, numbers, like=graph)


def operator(graph: Tall, engine: Engine, transpose: Tall = None) -> Operator:
    """Return what multiplies by the graph. One that is not symmetric needs its transpose."""
    if not tall.is_chunked(graph):
        return graph
    kernel = partial(_renumbered_and_wanted, tall.row_bounds(graph))
    rows, wanted, _ = engine.write(kernel, graph, transpose, tall.row_numbers(graph))
    return BlockedGraph(rows, wanted, engine)


@dataclass(frozen=True)
class BlockedGraph:
    rows: Tall
    """A block's columns count its own rows, and then its halo in ascending order."""
    wanted: Tall
    """Samples x blocks: whether the sample is in that block's halo. None if no edge leaves its block."""
    engine: Engine

    def __matmul__(self, values: Tall) -> Tall:
        """One pass sends the halos. The product is then taken by whichever pass reads it."""
        values = self.engine.stored(self.engine.beside(values, self.rows))
        like = tall.no_rows(values, dtype=np.result_type(values.dtype, self.rows.dtype))
        return tall.mapped(_product, self.rows, values, self.halos(self.engine, values), like=like)

    def halos(self, engine: Engine, *arrays: Tall) -> Tall:
        if self.wanted is None:
            return None
        return parcels.send(engine, _wanted_rows, self.wanted, *arrays, bounds=tall.row_bounds(self.rows))


def gram_with(M: Operator, X: Centred, is_squared: bool) -> np.ndarray:
    """Return X'MX, or (MX)'MX. One pass, and one more for any halos."""
    rows, halos = (M.rows, M.halos(X.engine, X.values, X.batch)) if isinstance(M, BlockedGraph) else (M, None)
    unscaled = X.engine.sum(partial(_gram_of_block, X.means, is_squared), rows, X.values, X.batch, halos)
    return (unscaled + unscaled.T) / 2 * X.scale * X.scale[:, None]


def _edges_by_target(bounds: np.ndarray, rows: sp.csr_array, numbers: np.ndarray) -> tuple[np.ndarray, ...]:
    targets = rows.indices.astype(np.int32, copy=False)
    return parcels.owners(bounds, targets), targets, np.repeat(numbers, np.diff(rows.indptr)), rows.data


def _rows_of_edges(n: int, edges: tuple[np.ndarray, ...], numbers: np.ndarray) -> sp.csr_array:
    targets, origins, weights = edges
    return sp.csr_array((weights, (targets - numbers[0], origins)), shape=(len(numbers), n))


def _renumbered_and_wanted(
    bounds: np.ndarray, rows: sp.csr_array, transpose: sp.csr_array | None, numbers: np.ndarray
) -> tuple[sp.csr_array, sp.csr_array, int]:
    columns, transpose = rows.indices - numbers[0], rows if transpose is None else transpose
    is_far = (columns < 0) | (columns >= len(numbers))
    columns[is_far] = len(numbers) + np.unique(columns[is_far], return_inverse=True)[1]
    readers = parcels.owners(bounds, transpose.indices).astype(np.int32)
    is_other = readers != parcels.owners(bounds, numbers[:1])
    wanted = sp.csr_array((is_other, readers, transpose.indptr.copy()), shape=(len(numbers), len(bounds) - 1))
    wanted.sum_duplicates()
    wanted.eliminate_zeros()
    return sp.csr_array((rows.data, columns, rows.indptr), shape=rows.shape), wanted, 0


def _wanted_rows(wanted: sp.csr_array, *arrays: Block) -> tuple:
    by_reader = wanted.tocsc()
    readers = np.repeat(np.arange(wanted.shape[1]), np.diff(by_reader.indptr))
    return readers, *(array[by_reader.indices] for array in arrays)


def _product(rows: sp.csr_array, own: np.ndarray, halo: tuple[np.ndarray] | None) -> np.ndarray:
    near = own if halo is None else np.concatenate([own, *halo])
    return _as_wide_as(rows, len(near)) @ near


def _gram_of_block(
    means: np.ndarray, is_squared: bool, rows: sp.csr_array, values: Block, batch: np.ndarray, halo: tuple | None
) -> np.ndarray:
    """Dense rows beat a sparse product. Where all would be too many, each run of the graph makes those it needs."""
    if halo is not None:
        values, batch = kernels.stack([values, halo[0]]), np.append(batch, halo[1])
    (n_near, d), n_own, means = values.shape, rows.shape[0], means.astype(values.dtype)
    rows, total = _as_wide_as(rows, n_near).astype(values.dtype), np.zeros((d, d))
    n_runs = 1 if n_near * d <= MOST_DENSE_ENTRIES else -(-(rows.nnz + n_own) * d // MOST_DENSE_ENTRIES)
    for run in np.array_split(np.arange(n_own), min(n_runs, n_own)):
        needed = np.arange(n_near) if n_runs == 1 else np.union1d(run, rows[run].indices)
        near = kernels.to_dense(kernels.rows_at(values, needed))
        near -= means if len(means) == 1 else means[batch[needed]]
        edges = rows if n_runs == 1 else rows[run][:, needed]
        own = near[np.searchsorted(needed, run[0]) :][: len(run)]
        for start in range(0, len(run), _SLAB_ROWS):
            mixed = edges[span := slice(start, start + _SLAB_ROWS)] @ near
            total += (mixed if is_squared else own[span]).T @ mixed
    return total


def _as_wide_as(rows: sp.csr_array, n_near: int) -> sp.csr_array:
    # scipy does not check, and would read outside the array.
    if max(rows.indices.max(initial=0) + 1, rows.shape[0]) != n_near:
        raise RuntimeError("A block of the graph got another halo than it has edges to.")
    return sp.csr_array((rows.data, rows.indices, rows.indptr), shape=(rows.shape[0], n_near))
