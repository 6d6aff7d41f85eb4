"""Split a sample again and again, each part in its own genes."""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from ufs_scale._progress import announce
from ufs_scale.blocked.heap import release_freed_memory
from ufs_scale.blocked.passes import Engine
from ufs_scale.populations import settings
from ufs_scale.populations.cells import Cells, CountSpace, Space
from ufs_scale.populations.communities import Split, split
from ufs_scale.populations.programmes import programme_genes
from ufs_scale.populations.routing import Routes, routes_of
from ufs_scale.populations.signatures import find_signatures
from ufs_scale.populations.views import View


class Tree(NamedTuple):
    routes: Routes
    leaves: np.ndarray
    """Of the sample's cells."""
    is_programme: np.ndarray


@dataclass
class _Node:
    rows: np.ndarray
    planes: View | None = None
    children: list["_Node"] = field(default_factory=list)

    def cut(self, found: Split | None) -> None:
        self.planes = found and found.planes
        self.children = (
            [] if found is None else [_Node(self.rows[found.parts == part]) for part in range(found.parts.max() + 1)]
        )


def grow(cells: Cells, space: Space, n_batches: int, resolution: float, most_leaves: int, engine: Engine) -> Tree:
    """The largest groups are split first, in case the leaves run out."""

    def attempt(allowed: np.ndarray, node: _Node) -> Split | None:
        if len(node.rows) < settings.SMALLEST_SPLIT:
            return None
        genes = space.telling_genes(cells, node.rows, allowed)
        return split(cells.narrowed(genes, node.rows), genes, space, n_batches, resolution) if len(genes) else None

    root, is_programme = _Node(cells.by_content()), np.zeros(cells.values.shape[1], bool)
    root.cut(attempt(~is_programme, root))
    if isinstance(space, CountSpace):
        is_programme = programme_genes(cells, [child.rows for child in root.children], space, n_batches)
    if is_programme.any():
        root.cut(attempt(~is_programme, root))

    nodes, waiting, n_leaves = [root, *root.children], list(root.children), max(len(root.children), 1)
    while waiting and n_leaves < most_leaves:
        announce(f"populations: {n_leaves:,} so far")
        waiting.sort(key=lambda node: -len(node.rows))
        taken = waiting[: 1 + (most_leaves - n_leaves) // 8]
        del waiting[: len(taken)]
        for node, found in zip(taken, engine.on_threads(partial(attempt, ~is_programme), taken), strict=True):
            node.cut(found)
            n_leaves += max(len(node.children) - 1, 0)
            waiting += node.children
            nodes += node.children

    release_freed_memory()
    # Cells that share a signature and nothing else are scattered by now, so their split goes above all others.
    if isinstance(space, CountSpace) and (
        found := find_signatures(cells, _flattened(root, n_batches)[1], space, n_batches)
    ):
        (top := _Node(np.arange(len(cells.totals)))).cut(found)
        for node in nodes:
            node.rows = node.rows[found.parts[node.rows] == 0]
        top.children[0], root = root, top
    return Tree(*_flattened(root, n_batches), is_programme)


def _flattened(root: _Node, n_batches: int) -> tuple[Routes, np.ndarray]:
    nodes = [root]
    for node in nodes:
        nodes.extend(node.children)
    leaves = np.zeros(len(root.rows), np.int32)
    for number, node in enumerate(node for node in nodes if not node.children):
        leaves[node.rows] = number
    return routes_of([node.planes for node in nodes], n_batches), leaves
