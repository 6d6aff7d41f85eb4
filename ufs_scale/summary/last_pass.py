"""The last pass: give every cell its population and its metacell, add up their values, and draw the sample."""

from typing import NamedTuple

import numpy as np

from ufs_scale.blocked import kernels
from ufs_scale.blocked.kernels import Block
from ufs_scale.graph.centres import nearest_centre
from ufs_scale.populations.cells import Space
from ufs_scale.populations.routing import Routes
from ufs_scale.populations.sampling import lots_of
from ufs_scale.populations.views import View
from ufs_scale.preprocess.normalization import Normalization
from ufs_scale.preprocess.screen import ScreenSums, screen_sums
from ufs_scale.summary.placing import placed
from ufs_scale.summary.sums import GroupSums, group_sums


class Listed(NamedTuple):
    leaves: np.ndarray
    """Of all cells. The rest is of those that were drawn."""
    rows: np.ndarray
    points: np.ndarray
    metacells: np.ndarray
    values: Block | None


class Summed(NamedTuple):
    screen: ScreenSums
    populations: GroupSums | None
    labels: GroupSums | None


class LastPass(NamedTuple):
    normalization: Normalization
    origin: np.ndarray
    n_batches: int
    space: Space
    routes: Routes | None
    view: View | None
    centres: np.ndarray
    groups: np.ndarray
    """Each leaf's population, or -1."""
    n_labels: int
    columns: np.ndarray
    """Those in which the populations are summed."""
    chances: np.ndarray | None
    """For a cell of each leaf, of being drawn. None if the driver holds every cell, and needs no sums of groups."""
    seed: int

    def run(
        self,
        block: Block,
        batch: np.ndarray,
        numbers: np.ndarray,
        points: np.ndarray | None,
        leaves: np.ndarray | None,
        labels: np.ndarray | None,
    ) -> tuple[Listed, Summed]:
        """The points and the leaves are found here, unless they are given."""
        cells = self.space.cells(block if points is None else points, batch)
        if leaves is None:
            assert self.routes is not None
            leaves = self.routes.leaves(cells, self.space)
        if points is None:
            assert self.view is not None
            points = placed(self.view, cells, self.space)
        metacells, values = nearest_centre(points, self.centres), self.normalization.normalised(block)
        screen = screen_sums(values, metacells, len(self.centres), batch, self.n_batches, self.origin)
        if self.chances is None:
            return Listed(leaves, numbers, points, metacells, None), Summed(screen, None, None)
        del values

        def summed(groups: np.ndarray, n_groups: int, columns: np.ndarray) -> GroupSums:
            return group_sums(
                block, groups, batch, (n_groups, self.n_batches), columns, self.origin, self.normalization
            )

        by_population = summed(self.groups[leaves], int(self.groups.max()) + 1, self.columns)
        by_label = None if labels is None else summed(labels, self.n_labels, np.arange(block.shape[1]))
        rows = np.flatnonzero(lots_of(numbers, self.seed) < self.chances[leaves])
        drawn = numbers[rows], points[rows], metacells[rows], kernels.compact(block[rows])
        return Listed(leaves.astype(np.int16), *drawn), Summed(screen, by_population, by_label)
