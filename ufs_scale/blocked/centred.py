"""The matrix that solvers see: centred and scaled without ever being formed, so sparse data stays sparse.

X = (values - means[batch]) diag(scale)
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

import numpy as np

from ufs_scale.blocked import kernels, tall
from ufs_scale.blocked.kernels import Block
from ufs_scale.blocked.passes import Engine
from ufs_scale.blocked.tall import Kernel, Tall

_SLAB_ENTRIES = 2_000_000
_WIDE, _FILLED = 200, 0.04
"""Against this many columns, a block with this share of non-zeros is multiplied faster as dense slabs."""
_PANEL_BLOCKS = 8
"""A panel of whole columns has as many cells, zeros included, as this many blocks have stored values."""
_HELD_PANEL_ENTRIES, _FEWEST_HELD_COLUMNS = 8_000_000, 32


class Operator(Protocol):
    def __matmul__(self, values: Tall, /) -> Tall: ...


class CentredBlock:
    """Some rows of X. Products are in the block's own precision, and sums over rows come back as float64."""

    def __init__(self, values: Block, batch: np.ndarray, means: np.ndarray, scale: np.ndarray) -> None:
        self.values, self._batch, self._means, self._scale = values, batch, means.astype(values.dtype), scale
        self.shape, self.dtype = values.shape, values.dtype

    def matmul(self, right: np.ndarray) -> np.ndarray:
        """Return X @ right."""
        right = np.ascontiguousarray(self._scale[:, None] * right, dtype=self.dtype)
        if isinstance(self.values, np.ndarray):
            # Subtracting first keeps the digits of dense data that lies far from zero.
            return self._unscaled(slice(None)) @ right
        product = self.values @ right
        product -= (self._means @ right)[self._batch]
        return product

    def rmatmul(self, left: np.ndarray) -> np.ndarray:
        """Return X' @ left."""
        left = left.astype(self.dtype, copy=False)
        if isinstance(self.values, np.ndarray):
            return self._scale[:, None] * (self._unscaled(slice(None)).T @ left)
        if left.shape[1] >= _WIDE and self.values.nnz > _FILLED * self.shape[0] * self.shape[1]:
            return self._scale[:, None] * sum(slab.T @ left[span] for span, slab in self._slabs())
        batch_sums = kernels.indicator(self._batch, len(self._means)).T @ left
        return self._scale[:, None] * (self.values.T @ left - self._means.T @ batch_sums)

    def minima(self) -> np.ndarray:
        return np.min([slab.min(axis=0) for _, slab in self._slabs()], axis=0) * self._scale

    def gram(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Return X' diag(weights) X. Dense slabs beat a sparse product many times over."""
        total = np.zeros((self.shape[1], self.shape[1]))
        for span, slab in self._slabs():
            if weights is not None:
                slab *= np.sqrt(weights[span, None]).astype(self.dtype)
            total += slab.T @ slab
        total *= self._scale
        total *= self._scale[:, None]
        return total

    def columns(self, columns: np.ndarray) -> "CentredBlock":
        if len(columns) == self.shape[1] and (np.diff(columns) > 0).all():
            return self
        values = kernels.take_columns(self.values, columns)
        return CentredBlock(values, self._batch, self._means[:, columns], self._scale[columns])

    def to_dense(self) -> np.ndarray:
        dense = self._unscaled(slice(None))
        dense *= self._scale.astype(self.dtype)
        return dense

    def _slabs(self) -> Iterator[tuple[slice, np.ndarray]]:
        height = max(256, _SLAB_ENTRIES // max(1, self.shape[1]))
        for start in range(0, self.shape[0], height):
            yield (span := slice(start, start + height)), self._unscaled(span)

    def _unscaled(self, span: slice) -> np.ndarray:
        dense = kernels.to_dense(self.values[span])
        dense -= self._means if len(self._means) == 1 else self._means[self._batch[span]]
        return dense


@dataclass(frozen=True)
class Centred:
    """X over row blocks. Each product is one pass; `sum` and `write` fuse several into one."""

    values: Tall
    batch: Tall
    means: np.ndarray
    scale: np.ndarray
    engine: Engine

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    def scaled(self, factors: float | np.ndarray) -> "Centred":
        return replace(self, scale=self.scale * factors)

    def columns(self, columns: np.ndarray) -> "Centred":
        values = tall.columns(self.values, columns)
        return replace(self, values=values, means=self.means[:, columns], scale=self.scale[columns])

    def sum(self, kernel: Kernel, *arrays: Tall) -> Any:
        """As the engine's, for a kernel whose first argument is a `CentredBlock`."""
        return self.engine.sum(*self._bind(kernel), *arrays)

    def write(self, kernel: Kernel, *arrays: Tall) -> tuple[Any, ...]:
        return self.engine.write(*self._bind(kernel), *arrays)

    def times(self, right: np.ndarray) -> Tall:
        """Return X @ right, in X's blocks."""
        return self.write(partial(_times, right))[0]

    def rmatmul(self, left: Tall) -> np.ndarray:
        return self.sum(CentredBlock.rmatmul, left)

    def gram(self) -> np.ndarray:
        return self.sum(CentredBlock.gram)

    # The rest bring a row a sample to the driver.

    def matmul(self, right: np.ndarray) -> np.ndarray:
        return np.concatenate(self.engine.map(*self._bind(partial(CentredBlock.matmul, right=right))))

    def to_dense(self) -> np.ndarray:
        return kernels.stack(self.engine.map(*self._bind(CentredBlock.to_dense)))

    def gram_through(self, M: Operator) -> np.ndarray:
        """Return X'MX. M mixes rows of different blocks, so this takes two passes for each panel of columns."""
        return np.hstack([self.rmatmul(M @ panel) for panel in self.column_panels()])

    def column_panels(self) -> Iterator[np.ndarray]:
        """Yield dense runs of whole columns, at one pass each."""
        n, d = self.shape
        width = max(_FEWEST_HELD_COLUMNS, _HELD_PANEL_ENTRIES // n)
        return (self.columns(run).to_dense() for run in np.array_split(np.arange(d), -(-d // width)))

    def map_columns(self, kernel: Kernel) -> np.ndarray:
        """Join what the kernel gives for dense runs of whole columns, which it may change."""
        (n, d), results = self.shape, []
        batch = self.engine.uncounted().gather(self.batch)
        for group in np.array_split(np.arange(d), min(d, -(-n * d // (_PANEL_BLOCKS * self.engine.block_entries)))):
            values = kernels.stack(self.engine.map(partial(kernels.take_columns, columns=group), self.values))
            panel = CentredBlock(values, batch, self.means[:, group], self.scale[group])
            runs = np.array_split(np.arange(len(group)), -(-len(group) // max(8, _SLAB_ENTRIES // n)))
            results += self.engine.on_threads(partial(_on_columns, kernel, panel), runs)
        return np.concatenate(results)

    def _bind(self, kernel: Kernel) -> tuple[Kernel, Tall, Tall]:
        return partial(_on_centred, kernel, self.means, self.scale), self.values, self.batch


def _on_centred(
    kernel: Kernel, means: np.ndarray, scale: np.ndarray, values: Block, batch: np.ndarray, *others: Any
) -> Any:
    return kernel(CentredBlock(values, batch, means, scale), *others)


def _times(right: np.ndarray, X: CentredBlock) -> tuple[np.ndarray, int]:
    return X.matmul(right), 0


def _on_columns(kernel: Kernel, panel: CentredBlock, columns: np.ndarray) -> np.ndarray:
    return kernel(panel.columns(columns).to_dense())
