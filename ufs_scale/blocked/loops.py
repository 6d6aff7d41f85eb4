"""The three loops over a CSR block's entries that dominate a large fit, each with a compiled twin.

Compiling, or loading numba's cache, takes longer than a small job does. So the numpy forms run until a
process has been through enough entries for it to pay. Both forms give the same bits.
"""

import atexit
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse as sp

COMPILE_AFTER_ENTRIES = 150_000_000

_entries_seen = 0


def kept_entries(block: sp.csr_array, places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the CSR arrays of the entries whose column has a place, renumbered to it. -1 is no place."""
    if _is_worth_compiling(block):
        return compiled(_kept_entries)(block.data, block.indices, block.indptr, places)
    renumbered = places.take(block.indices)
    kept = np.flatnonzero(renumbered >= 0)
    return block.data.take(kept), renumbered.take(kept), np.searchsorted(kept, block.indptr).astype(np.int32)


def group_sums(block: sp.csr_array, groups: np.ndarray, n_groups: int) -> np.ndarray:
    """Sum the rows of each group, in float64."""
    d = block.shape[1]
    if _is_worth_compiling(block):
        sums, order = np.zeros((n_groups, d)), np.argsort(groups, kind="stable")
        compiled(_group_sums)(block.data, block.indices, block.indptr, groups, order, sums)
        return sums
    cells = np.repeat(groups.astype(np.int64) * d, np.diff(block.indptr)) + block.indices
    return np.bincount(cells, block.data, n_groups * d).astype(np.float64, copy=False).reshape(n_groups, d)


def square_sums(block: sp.csr_array, origin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's sum of (x - origin)^2 over its stored entries, and their number."""
    if _is_worth_compiling(block):
        return compiled(_square_sums)(block.data, block.indices, origin)
    squares = np.square(block.data - origin.take(block.indices))
    return np.bincount(block.indices, squares, len(origin)), np.bincount(block.indices, minlength=len(origin))


def _is_worth_compiling(block: sp.csr_array) -> bool:
    global _entries_seen
    _entries_seen += block.nnz
    return _entries_seen > COMPILE_AFTER_ENTRIES and block.dtype in (np.float32, np.float64)


@cache
def compiled(loop: Callable[..., Any]) -> Callable[..., Any]:
    import numba

    return with_numba_cache(lambda: numba.njit(cache=True, nogil=True)(loop))


def with_numba_cache(define: Callable[[], Any]) -> Any:
    """numba refuses to define a cached function if it can write neither beside the code nor in the home folder."""
    import numba

    try:
        return define()
    except RuntimeError as error:
        if "cannot cache" not in str(error):
            raise
    # The cache holds pickles, so no folder that another user could have filled will do.
    folder = tempfile.mkdtemp(prefix="ufs-scale-numba-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    os.environ["NUMBA_CACHE_DIR"] = numba.config.CACHE_DIR = folder  # type: ignore[attr-defined]
    return define()


# Unsigned positions spare numba its check for negative indices, which would double the time.


def _kept_entries(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, places: np.ndarray) -> tuple:
    values, columns = np.empty(len(data) + 1, data.dtype), np.empty(len(data) + 1, np.int32)
    starts, count = np.zeros(len(indptr), np.int32), np.uint64(0)
    for row in range(len(indptr) - 1):
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            # Always write, and move on only if the entry is kept: a branch here would be mispredicted.
            place = places[np.uint32(indices[at])]
            values[count], columns[count] = data[at], place
            count += np.uint64(place >= 0)
        starts[row + 1] = count
    return values[:count].copy(), columns[:count].copy(), starts


def _group_sums(
    data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, groups: np.ndarray, order: np.ndarray, sums: np.ndarray
) -> None:
    for row in order:  # group by group, so that the sums being added to stay in the cache
        own = sums[groups[row]]
        for at in range(np.uint64(indptr[row]), np.uint64(indptr[row + 1])):
            own[np.uint32(indices[at])] += data[at]


def _square_sums(data: np.ndarray, indices: np.ndarray, origin: np.ndarray) -> tuple:
    squares, counts = np.zeros(len(origin)), np.zeros(len(origin), np.int32)
    for at in range(len(data)):
        column = np.uint32(indices[at])
        squares[column] += (data[at] - origin[column]) ** 2
        counts[column] += 1
    return squares, counts
