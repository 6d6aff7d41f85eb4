"""Tall arrays, which have a row a sample: a dask array of row blocks or, for few samples, the one block itself.

Nothing here computes on a dask array. Its blocks are numpy or CSR arrays, which dask's own products and reductions
cannot take, so work is done by mapping kernels over them. A kernel gets the same rows of each array.
"""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, TypeAlias

import dask.array as da
import numpy as np
import scipy.sparse as sp
from dask.blockwise import BlockwiseDepDict, blockwise
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias

from ufs_scale.blocked import kernels
from ufs_scale.blocked.kernels import Block

Tall: TypeAlias = Any
Kernel: TypeAlias = Callable[..., Any]

ROW_COST = 200
"""Kernels keep about this many numbers for each row, however few values the row has."""

_ANYTHING = np.empty(0, object)
_RESULTS = np.empty((0, 1), object)
"""With one axis, dask would take a pass for a reduction along the rows, and would not fuse it with the reading."""


def is_chunked(array: Tall) -> bool:
    return isinstance(array, da.Array)


def row_bounds(array: Tall) -> np.ndarray:
    """Return where each block starts, and the end."""
    return np.cumsum([0, *(array.chunks[0] if is_chunked(array) else array.shape[:1])])


def even_bounds(n_rows: int, height: int) -> np.ndarray:
    return np.append(np.arange(0, n_rows, height), n_rows)


def balanced_bounds(rows: np.ndarray, starts: np.ndarray, block_entries: int) -> np.ndarray:
    """Cut into blocks of about equal cost. `starts` says where each of `rows` begins among the stored values."""
    cost = starts + ROW_COST * rows.astype(np.int64)
    n_blocks = min(-(-int(cost[-1]) // block_entries), len(rows) - 1)
    return rows[np.unique(np.searchsorted(cost, np.linspace(0, cost[-1], n_blocks + 1)))]


def landmarks(n_rows: int) -> np.ndarray:
    """Return the rows at which a block may start, and the end: all of them, or about 100,000."""
    return even_bounds(n_rows, max(1, n_rows // 100_000))


def no_rows(like: Tall, width: int | None = None, dtype: Any = None) -> Block:
    """Return a block without rows, which says what kind, width and type an array's blocks have."""
    shape, dtype = (0, *(like.shape[1:] if width is None else [width])), like.dtype if dtype is None else dtype
    is_sparse = sp.issparse(like._meta if is_chunked(like) else like)
    return sp.csr_array(shape, dtype=dtype) if is_sparse else np.empty(shape, dtype)


def new_name(kind: str) -> str:
    return f"{kind}-{uuid.uuid4().hex[:12]}"


class _Loaders(BlockwiseDepDict):
    """Gives each task its own loader, so that reading a block fuses with the work on it."""

    def __init__(self, loaders: Sequence[Kernel]) -> None:
        super().__init__({(i,): loader for i, loader in enumerate(loaders)})
        self._name = new_name("loaders")

    def __dask_tokenize__(self) -> str:
        return self._name


def from_loaders(loaders: Sequence[Kernel], bounds: np.ndarray, like: Block = _ANYTHING, name: str = "") -> Tall:
    """Each loader returns one block, inside the task that uses it. It must pickle without open files."""
    return _blockwise(name or new_name("read"), _call, [_Loaders(loaders), "i"], [], np.diff(bounds), like)


def from_tasks(name: str, tasks: Mapping, inputs: Sequence[Tall], bounds: np.ndarray, like: Block = _ANYTHING) -> Tall:
    graph = HighLevelGraph.from_collections(name, dict(tasks), inputs)
    return da.Array(graph, name, _chunks(np.diff(bounds), like), meta=like)


def from_memory(values: Block, bounds: np.ndarray) -> Tall:
    return from_loaders([_Slice(values, *span) for span in pairwise(bounds.tolist())], bounds, no_rows(values))


def in_blocks(values: Block, block_entries: int) -> Tall:
    """Cut an array in memory into blocks, unless it is no more than one."""
    rows = landmarks(n := values.shape[0])
    starts = rows * (values.size // n) if isinstance(values, np.ndarray) else values.indptr[rows]
    bounds = balanced_bounds(rows, starts, block_entries)
    return kernels.as_block(values) if len(bounds) == 2 else from_memory(values, bounds)


def chunked(array: Tall) -> Tall:
    return array if is_chunked(array) else from_memory(array, row_bounds(array))


@dataclass
class _Slice:
    values: Block
    start: int
    stop: int

    def __call__(self) -> Block:
        if isinstance(self.values, np.ndarray):
            return np.asarray(self.values[self.start : self.stop])
        starts = self.values.indptr[self.start : self.stop + 1]
        span = slice(starts[0], starts[-1])
        arrays = (self.values.data[span], self.values.indices[span], starts - starts[0])
        return kernels.as_block(sp.csr_array(arrays, shape=(self.stop - self.start, self.values.shape[1])))

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker gets these rows, not the whole array.
        return _Slice, (self(), 0, self.stop - self.start)


def per_block(values: Sequence[Any], like: Tall) -> Any:
    """Return an argument that hands the kernel one of the values for each block of `like`."""
    if not is_chunked(like):
        return values[0]
    return from_loaders([partial(unchanged, value) for value in values], row_bounds(like))


def row_numbers(like: Tall) -> Tall:
    if not is_chunked(like):
        return np.arange(like.shape[0], dtype=np.int32)
    loaders = [partial(np.arange, *span, dtype=np.int32) for span in pairwise(row_bounds(like).tolist())]
    return from_loaders(loaders, row_bounds(like), np.empty(0, np.int32))


def rows_by_block(rows: np.ndarray, like: Tall) -> list[np.ndarray]:
    """Take ascending row numbers, and return each block's, counted from its first row."""
    bounds = row_bounds(like)
    runs = np.split(rows, np.searchsorted(rows, bounds[1:-1]))
    return [(run - first).astype(np.int32) for run, first in zip(runs, bounds, strict=False)]


def aligned(array: Tall, bounds: np.ndarray) -> Tall:
    """Return the array in blocks with these bounds. A dask array that has others must be dense."""
    if not is_chunked(array):
        return from_memory(array, bounds)
    return array if np.array_equal(row_bounds(array), bounds) else array.rechunk({0: tuple(np.diff(bounds).tolist())})


def mapped(kernel: Kernel, *arrays: Tall, like: Tall = None, heights: np.ndarray | None = None) -> Tall:
    """Apply a kernel block by block: at once in memory, and otherwise whenever a pass reads the result.

    The result's blocks are like those of `like`, or of the first array. An array that is None stays None.
    """
    if not any(map(is_chunked, arrays)):
        return kernel(*arrays)
    return each_block(kernel, arrays, no_rows(arrays[0] if like is None else like), heights)


def each_block(kernel: Any, arrays: Sequence[Tall], like: Block = _RESULTS, heights: Any = None) -> Tall:
    """Take a kernel, or a reference to the task that gives it. The first dask array sets the bounds."""
    bounds, arguments, inputs = row_bounds(next(filter(is_chunked, arrays))), [kernel, None], dict[str, Tall]()
    for array in arrays:
        if array is None:
            arguments += [None, None]
            continue
        array = aligned(array, bounds)
        inputs.setdefault(array.name, array)
        arguments += [array.name, "ij"[: array.ndim]]
    heights = np.diff(bounds) if heights is None else heights
    return _blockwise(new_name("map"), _apply, arguments, list(inputs.values()), heights, like)


def astype(array: Tall, dtype: Any) -> Tall:
    return mapped(partial(kernels.cast, dtype=dtype), array, like=no_rows(array, dtype=dtype))


def columns(array: Tall, which: np.ndarray) -> Tall:
    return mapped(partial(kernels.take_columns, columns=which), array, like=no_rows(array, len(which)))


def stacked(arrays: Sequence[Tall]) -> Tall:
    """Put dask arrays on top of one another, and drop the blocks that have no rows."""
    if len(arrays) == 1 and all(arrays[0].chunks[0]):
        return arrays[0]
    name, rest = new_name("stack"), (0,) * (arrays[0].ndim - 1)
    filled = [((each.name, i, *rest), rows) for each in arrays for i, rows in enumerate(each.chunks[0]) if rows]
    tasks = {(name, i, *rest): Alias((name, i, *rest), key) for i, (key, _) in enumerate(filled)}
    return from_tasks(name, tasks, arrays, np.cumsum([0, *(rows for _, rows in filled)]), no_rows(arrays[0]))


def unchanged(value: Any) -> Any:
    return value


def _blockwise(name: str, task: Kernel, arguments: list, inputs: list[Tall], heights: Any, like: Block) -> Tall:
    numblocks = {each.name: each.numblocks for each in inputs}
    new_axes = {"j": like.shape[1]} if like.ndim > max((each.ndim for each in inputs), default=1) else {}
    layer = blockwise(task, name, "ij"[: like.ndim], *arguments, numblocks=numblocks, new_axes=new_axes)
    return da.Array(HighLevelGraph.from_collections(name, layer, inputs), name, _chunks(heights, like), meta=like)


def _chunks(heights: np.ndarray, like: Block) -> tuple[tuple[int, ...], ...]:
    return tuple(map(int, heights)), *((width,) for width in like.shape[1:])


def _call(loader: Kernel) -> Any:
    return loader()


def _apply(kernel: Kernel, *arguments: Any) -> Any:
    # For a result with one axis, dask lists the blocks along the columns, of which there is one.
    return kernel(*(argument[0] if isinstance(argument, list) else argument for argument in arguments))
