"""Get counts back from values that were scaled, logged, shared between genes or smoothed."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.utils.extmath import randomized_svd

from ufs_scale.blocked import kernels
from ufs_scale.blocked.kernels import Block

HIGHEST_LOG = 30
"""Not even log2 of a deep bulk library reaches this."""
LOG_BASES = {"": np.e, "2": 2.0, "10": 10.0}
REDRAWN_DEPTH = 2_500

_RUN_ENTRIES = 1_000_000
_FEWEST_FOR_IMPUTED, _SMOOTH_RANK, _SMOOTH = 200, 30, 0.9
"""With this many cells and genes, so few components explain so much of a typical gene only if the noise was removed."""


class Counting(NamedTuple):
    """How to read values as counts."""

    log_base: float = 0.0
    """0 if they are linear."""
    unit: float = 1.0
    """The value of one count, or 0 if that is each row's smallest."""
    is_rounded: bool = False
    seed: int = -1
    """From 0, the values are smooth rates, and counts are drawn from them: genes are chosen for an assay with noise."""

    def counts(self, block: Block) -> sp.csr_array:
        if isinstance(block, np.ndarray) and len(block) > (height := 1 + _RUN_ENTRIES // block.shape[1]):
            # Making a dense block sparse takes seven times its size for a moment.
            runs = [self.counts(block[at : at + height]) for at in range(0, len(block), height)]
            return kernels.to_sparse(kernels.stack(runs))
        values = kernels.without_zeros(block)
        if self == Counting():
            return values
        data = values.data.astype(np.float64)
        if self.log_base:
            data = np.expm1(data * np.log(self.log_base))
        if self.seed >= 0:
            return self._drawn(kernels.with_values(values, np.maximum(data, 0)), block.dtype)
        data /= self.unit or np.repeat(kernels.row_minima(kernels.with_values(values, data)), np.diff(values.indptr))
        data = np.rint(data) if self.is_rounded else data
        return kernels.without_zeros(kernels.with_values(values, data.astype(block.dtype)))

    def _drawn(self, rates: sp.csr_array, dtype: np.dtype) -> sp.csr_array:
        """Each row's draws follow from its own values, so neither the order nor the blocks matter."""
        drawn, totals = np.empty(rates.nnz, dtype), np.maximum(kernels.row_totals(rates), 1e-300)
        for row, key in enumerate(kernels.row_hashes(rates, 0).tolist()):
            own = slice(*rates.indptr[row : row + 2])
            drawn[own] = np.random.default_rng([self.seed, key]).poisson(
                rates.data[own] * (REDRAWN_DEPTH / totals[row])
            )
        return kernels.without_zeros(kernels.with_values(rates, drawn))


def exact_counting(rows: Block, may_be_logged: bool) -> Counting | None:
    """Take some non-negative rows. If they were counts, return the way back."""
    values = kernels.without_zeros(kernels.cast(rows, np.dtype(float)))
    if not values.nnz:
        return None
    if (is_whole := values.data == np.rint(values.data)).all():
        return Counting()
    # A count of one is a whole number in log2 too, so the logarithms come first.
    for base in (*(LOG_BASES.values() if may_be_logged else ()), 0.0):
        linear = Counting(base).counts(values)
        few = linear.data[linear.data < 20]
        if few.size > 50 and np.mean(np.abs(few - np.rint(few)) < 0.01 * (few + 1)) > 0.95 and (few > 0.5).all():
            return Counting(base, 1.0, True)
        if (base or is_whole.mean() <= 0.5) and np.median(share_of_multiples(linear)) > 0.9:
            return Counting(base, 0.0, True)
    # A few are shared between genes by EM counting, or cut by ambient correction.
    return Counting(is_rounded=True) if is_whole.mean() > 0.5 else None


def rough_counting(rows: Block, is_logged: bool) -> Counting:
    """For values such as TPM, whose lowest are taken for one count."""
    base = np.e if is_logged else 0.0
    linear = Counting(base).counts(rows).data
    return Counting(base, float(np.quantile(linear, 0.1)) if linear.size else 1.0)


def share_of_multiples(rows: sp.csr_array) -> np.ndarray:
    """Of each row's values that are a few times its smallest, return how many are whole multiples of it."""
    ratios = rows.data / np.repeat(kernels.row_minima(rows), np.diff(rows.indptr))
    is_telling = (ratios > 1.001) & (ratios < 20)
    is_multiple = is_telling & (np.abs(ratios - np.rint(ratios)) < 0.02)
    return share_by_row(rows, is_multiple) / np.maximum(share_by_row(rows, is_telling), 1e-9)


def share_by_row(rows: sp.csr_array, mask: np.ndarray) -> np.ndarray:
    return kernels.row_totals(kernels.with_values(rows, mask.astype(np.float32))) / np.maximum(np.diff(rows.indptr), 1)


def is_imputed(rows: Block) -> bool:
    """Return whether these are genes' values without their noise, as from MAGIC or scVI."""
    if min(rows.shape) < _FEWEST_FOR_IMPUTED or np.count_nonzero(kernels.stored_values(rows)) < np.prod(rows.shape) / 2:
        return False
    values = kernels.to_dense(rows[:, :: -(-rows.shape[1] // 1_000)]).astype(np.float32)
    means = values.mean(axis=0)
    # Most genes are nearly silent, as pixels and an array's probes are not.
    if not 0 < np.median(means) < np.quantile(means, 0.99) / 10:
        return False
    values = (values - means) / (values.std(axis=0) + 1e-30)
    _, lengths, axes = randomized_svd(values, _SMOOTH_RANK, random_state=0)
    return bool(np.median(np.square(lengths) @ np.square(axes)) > _SMOOTH * len(values))
