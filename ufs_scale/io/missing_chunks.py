"""Tell lost data from sound data. zarr reads a missing chunk as its fill value, and does not store a chunk that holds
nothing else, so the absence alone says nothing. A lost part of an HDF5 file reads as zeros."""

from itertools import product
from typing import Any

import numpy as np
import zarr

from ufs_scale._errors import InputError

_WINDOW = 256
_NEAR_THE_EDGE, _MANY_RUNS = 10, 20


def absent_chunks(array: Any, values: np.ndarray, first_row: int = 0) -> np.ndarray:
    """Take some rows of an array, and return a mask of the values in whole chunks that may be absent."""
    is_absent = np.zeros(values.shape, bool)
    if not isinstance(array, zarr.Array) or not values.size or values.dtype.names:
        return is_absent
    fill = array.fill_value if array.fill_value is not None else np.zeros((), values.dtype)[()]
    is_fill = np.asarray(values != values if fill != fill else values == fill)
    if values.dtype.kind in "OTU":
        is_fill = is_fill | (values == "") | (values == str(fill))
    if is_fill.any():
        shifts = (first_row % array.chunks[0], *[0] * (values.ndim - 1))
        starts = (range(-shift, n, size) for shift, n, size in zip(shifts, values.shape, array.chunks, strict=True))
        for corner in product(*starts):
            chunk = tuple(slice(max(at, 0), at + size) for at, size in zip(corner, array.chunks, strict=True))
            is_absent[chunk] = is_fill[chunk].all()
    return is_absent & (is_absent.any() and array.nchunks_initialized < array.nchunks)


def refuse_lost_chunks(origin: object, element: Any, is_full: bool) -> None:
    """Take an annotation of an AnnData. `is_full` says that no value can be blank."""
    if not isinstance(element, zarr.Array | zarr.Group):
        return
    parts = {"values": element} if isinstance(element, zarr.Array) else dict(element.arrays())
    for name in parts.keys() & {"values", "codes", "categories", "data", "indices"}:
        is_absent = absent_chunks(parts[name], values := parts[name][...])
        if is_full or name == "categories":
            is_lost = is_absent.any() and (values.size > 1 or is_full)
        else:
            n_categories = parts["categories"].size if name == "codes" else 0
            is_lost = values.ndim == 1 and _is_lost_from_column(values, is_absent, n_categories)
        if is_lost:
            raise lost(origin, parts[name].path)


def _is_lost_from_column(values: np.ndarray, is_absent: np.ndarray, n_categories: int = 0) -> bool:
    """Sorted samples give long runs of one value, but these do not end just where the chunks do. Nor would a
    category be left without a sample."""
    if not is_absent.any():
        return False
    if n_categories and len(np.unique(values[values >= 0])) < n_categories:
        return True
    stored = values[~is_absent]
    is_mixed = np.count_nonzero(stored[1:] != stored[:-1]) > _MANY_RUNS * max(1, len(stored) / is_absent.sum())
    is_near = np.convolve(is_absent, np.ones(2 * _NEAR_THE_EDGE + 1), "full")[_NEAR_THE_EDGE:][: len(values)] > 0
    return bool(is_mixed and np.mean(values[is_near & ~is_absent] == values[is_absent][0]) < 0.9)


def zeroed_run(values: np.ndarray, row_starts: np.ndarray, are_indices: bool) -> int | None:
    """Return where a sparse matrix stores a long run of zeros that cannot be meant.

    Setting whole rows to zero leaves such runs too, but they start and end with rows.
    """
    windows = values[: len(values) // _WINDOW * _WINDOW].reshape(-1, _WINDOW)
    suspects = np.flatnonzero(windows[:, 0] == 0)
    if not (blank := suspects[~windows[suspects].any(axis=1)]).size:
        return None
    is_zero = values == 0
    if blank.size < len(windows) and np.delete(windows, blank, axis=0).astype(bool).mean() < 0.3:
        return None  # thinning leaves zeros everywhere
    runs = np.flatnonzero(np.diff(is_zero, prepend=False, append=False)).reshape(-1, 2)
    runs, edges = runs[np.diff(runs).ravel() >= _WINDOW], row_starts - row_starts[0]
    # Column 0 may be the only entry of many rows running, but cannot be in one row twice.
    is_doubled = np.diff(np.searchsorted(edges, runs)).ravel() < np.diff(runs).ravel() - 1
    is_wrong = np.asarray(is_doubled if are_indices else ~np.isin(runs, edges).all(axis=1))
    return int(runs[is_wrong][0, 0] + row_starts[0]) if is_wrong.any() else None


def lost(origin: object, path: str) -> InputError:
    return InputError(f"{origin}: a chunk of {path or 'the array'} is missing. Copy or export the store again.")
