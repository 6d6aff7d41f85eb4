"""Sums over groups of cells, and the means and variances that follow from them."""

from typing import Any, NamedTuple

import numpy as np

from ufs_scale.blocked import kernels
from ufs_scale.blocked.kernels import Block
from ufs_scale.preprocess.moments import Moments
from ufs_scale.preprocess.normalization import Normalization

MOST_ROWS = 800
"""The sums are kept by group and batch. Beyond this many such pairs, batches are pooled into sets."""
CONFOUNDED = 0.02
"""A ridge, which gives to the batches what could belong to either them or the groups."""


class GroupSums(NamedTuple):
    """The first group is that of the cells which are in none. Each has a row for each set of batches."""

    sums: Block
    squares: Block
    """These two are of the normalised values, less their origin."""
    levels: Block
    """Of counts per 10,000, if the values are counts."""
    make_up: np.ndarray
    """Groups x batches, in cells."""

    def of_groups(self, columns: np.ndarray) -> np.ndarray:
        """Return the three sums in some of their columns, with the sets of batches added up."""
        shape = len(self.make_up), self.sums.shape[0] // len(self.make_up), len(columns)
        return np.array(
            [kernels.to_dense(part[:, columns]).reshape(shape).sum(axis=1, dtype=float) for part in self[:3]]
        )


class GroupMoments(NamedTuple):
    means: np.ndarray
    """Groups x features, free of the batches' means."""
    variances: np.ndarray
    levels: np.ndarray
    make_up: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        return self.make_up.sum(axis=1)


def group_sums(
    block: Block,
    groups: np.ndarray,
    batch: np.ndarray,
    shape: tuple[int, int],
    columns: np.ndarray,
    origin: np.ndarray,
    normalization: Normalization,
) -> GroupSums:
    """Take recovered values, groups from -1, and the numbers of groups and of batches."""
    n_groups, n_batches = shape[0] + 1, shape[1]
    n_sets = int(np.clip(MOST_ROWS // n_groups, 1, n_batches))
    rows = (groups + 1) * n_sets + batch % n_sets, n_groups * n_sets

    def summed(values: Block, *where: Any) -> Block:
        return kernels.cast(kernels.compact_group_sums(values, *where), values.dtype)

    linear, origin = normalization.counting and normalization.per_ten_thousand(block, columns), origin[columns]
    levels = None if linear is None else summed(linear, *rows, 0 * origin)
    values = (
        kernels.logged(linear)
        if normalization.is_log and linear is not None
        else normalization.normalised(block, columns)
    )
    sums, squares = summed(values, *rows, origin), kernels.group_squares(values, *rows, origin, summed)
    make_up = kernels.cross_table(groups + 1, n_groups, batch, n_batches)
    return GroupSums(sums, squares, 0 * sums if levels is None else levels, make_up)


def group_moments(totals: np.ndarray, make_up: np.ndarray, overall: Moments, columns: np.ndarray) -> GroupMoments:
    """Take what `of_groups` returns for these columns of the matrix."""
    sums, squares, levels = totals
    sizes = np.maximum(make_up.sum(axis=1, keepdims=True), 1)
    variances = np.maximum(squares / sizes - np.square(sums / sizes), 0)
    # Least squares for group + batch, with the batches eliminated: a batch's plain mean holds its make-up too.
    normal = np.diag((1 + CONFOUNDED) * sizes[:, 0]) - (make_up / np.maximum(overall.batch_sizes, 1)) @ make_up.T
    means = np.linalg.solve(normal, sums - overall.of_batches_alone(make_up, columns)) * (1 + CONFOUNDED)
    return GroupMoments(means[1:], variances[1:], (levels / sizes)[1:], make_up[1:])
