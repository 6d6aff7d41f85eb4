"""Each feature's mean in each batch, and its variance, from sums that add up over blocks."""

from typing import NamedTuple

import numpy as np

from ufs_scale.blocked import kernels
from ufs_scale.blocked.kernels import Block


class Moments(NamedTuple):
    batch_sums: Block
    """Of x - origin. With many batches of sparse data, it is sparse."""
    batch_sizes: np.ndarray
    origin: np.ndarray
    variance: np.ndarray
    within_batches: np.ndarray
    """The variance left once batch means are removed; exactly zero for a constant feature."""

    @property
    def mean(self) -> np.ndarray:
        return self.origin + self.batch_sums.sum(axis=0) / self.batch_sizes.sum()

    def batch_means(self, columns: np.ndarray) -> np.ndarray:
        """A batch without samples gets the overall mean."""
        sums = kernels.to_dense(self.batch_sums[:, columns])
        means = sums / np.maximum(self.batch_sizes, 1)[:, None]
        means[self.batch_sizes == 0] = sums.sum(axis=0) / self.batch_sizes.sum()
        return means + self.origin[columns]

    def of_batches_alone(self, make_up: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Take groups x batches. Return the sums of x - origin that the groups would have from their batches' means."""
        return (make_up / np.maximum(self.batch_sizes, 1)) @ self.batch_sums[:, columns]


def moment_sums(origin: np.ndarray, n_batches: int, block: Block, batch: np.ndarray) -> tuple[Block, np.ndarray]:
    return kernels.compact_group_sums(block, batch, n_batches, origin), kernels.square_sums(block, origin)


def moments(origin: np.ndarray, batch_sizes: np.ndarray, sums: Block, squares: np.ndarray) -> Moments:
    """Take the sums of x - origin."""
    n = batch_sizes.sum()
    variance = np.maximum(squares / n - np.square(sums.sum(axis=0) / n), 0)
    within = (squares - (1 / np.maximum(batch_sizes, 1)) @ (sums * sums)) / n
    rounding = 1e-11 * squares / n + np.square(1e-14 * origin)
    return Moments(sums, batch_sizes, origin, variance, np.where(within > rounding, within, 0))
