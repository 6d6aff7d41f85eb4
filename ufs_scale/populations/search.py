"""The search over all cells: learn splits on the pilot, draw the cells that fit them worst, and learn again."""

from typing import NamedTuple

import numpy as np

from ufs_scale.blocked import kernels
from ufs_scale.blocked.heap import release_freed_memory
from ufs_scale.blocked.passes import Engine, one_blas_thread
from ufs_scale.blocked.tall import Tall
from ufs_scale.populations import settings
from ufs_scale.populations.cells import Cells, Space
from ufs_scale.populations.joining import doublet_parents, join_leaves
from ufs_scale.populations.profiles import Profiles, describe
from ufs_scale.populations.routing import Routes
from ufs_scale.populations.sampling import drawn, planned
from ufs_scale.populations.tree import Tree, grow


class Populations(NamedTuple):
    of_leaves: np.ndarray
    """Each leaf's population."""
    is_doublet: np.ndarray
    """Whether the leaf is a mixture of two populations. It then counts to the main one."""
    leaf_sizes: np.ndarray
    """In cells of the input, as the sample has it."""
    profiles: Profiles
    standing_out: np.ndarray
    """How far each gene does in some population."""
    is_programme: np.ndarray


class Found(NamedTuple):
    cells: Cells
    leaves: np.ndarray
    """Of those cells."""
    routes: Routes | None
    populations: Populations


@one_blas_thread()
def search(
    pilot: Cells,
    values: Tall,
    batch: Tall,
    space: Space,
    n_batches: int,
    resolution: float,
    seed: int,
    engine: Engine,
    most_leaves: int | None = None,
) -> Found:
    """One pass, unless the pilot is every cell."""
    cells, n_pilot, most_leaves = pilot, len(pilot.totals), most_leaves or settings.MOST_POPULATIONS
    if n_pilot < values.shape[0]:
        size = int(
            n_pilot * np.clip(settings.MOST_SAMPLE_ENTRIES / max(pilot.values.nnz, 1), 0.5, settings.SAMPLE_PILOTS)
        )
        first = grow(pilot, space, n_batches, 1.0, min(settings.FIRST_LEAVES, most_leaves), engine)
        weighted = pilot._replace(weights=np.full(n_pilot, values.shape[0] / n_pilot))
        plan = planned(weighted, first, space, size, seed + 1)
        release_freed_memory()
        cells = drawn(plan, values, batch, space, engine)
        release_freed_memory()
    tree = grow(cells, space, n_batches, resolution, most_leaves, engine)
    return Found(cells, tree.leaves, tree.routes, _from_leaves(cells, tree, space, n_batches))


def as_given(cells: Cells, clusters: np.ndarray, sizes: np.ndarray, space: Space) -> Found:
    """Take the user's clusters for the populations. Each is a leaf."""
    profiles, scores = describe(cells, clusters, len(sizes), space)
    is_doublet, is_programme = np.zeros(len(sizes), bool), np.zeros(cells.values.shape[1], bool)
    populations = Populations(np.arange(len(sizes)), is_doublet, sizes, profiles, scores, is_programme)
    return Found(cells, clusters, None, populations)


def _from_leaves(cells: Cells, tree: Tree, space: Space, n_batches: int) -> Populations:
    n_leaves = tree.routes.n_leaves
    by_leaf, scores = describe(cells, tree.leaves, n_leaves, space)
    sizes = np.bincount(tree.leaves, cells.weights, n_leaves)
    make_up = kernels.cross_table(tree.leaves, n_leaves, cells.batch, n_batches)
    joined = join_leaves(by_leaf, make_up)
    parents = doublet_parents(by_leaf.joined(joined), np.bincount(joined, sizes))[joined]
    is_pure, numbers = parents == joined, np.unique(parents, return_inverse=True)[1]
    pure = by_leaf._replace(sums=by_leaf.sums[is_pure], sizes=by_leaf.sizes[is_pure]).joined(numbers[is_pure])
    return Populations(numbers, ~is_pure, sizes, pure, scores, tree.is_programme)
