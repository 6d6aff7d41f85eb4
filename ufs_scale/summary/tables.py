"""A summary's populations, as users get them."""

import numpy as np
import pandas as pd

from ufs_scale.blocked.kernels import group_sizes
from ufs_scale.summary.value import NOTES, Contents, Rows


def sample_notes(rows: Rows) -> pd.Categorical:
    return pd.Categorical.from_codes(rows.notes, NOTES[: max(4, rows.notes.max() + 1)])


def tree_table(contents: Contents, names: np.ndarray | None) -> pd.DataFrame:
    tree, rows, populations = contents.lineage, contents.rows, contents.populations
    assert tree and rows and populations
    sizes = group_sizes(rows.populations + 1, len(tree.parents) + 1)[1:]
    for node, parent in enumerate(tree.parents[:-1]):
        sizes[parent] += sizes[node]
    markers = [
        ", ".join(f"x{at}" if names is None else names[at] for at in genes[genes >= 0]) for genes in tree.markers
    ]
    columns = {"parent": tree.parents, "n_samples": sizes, "height": tree.heights, "markers": markers}
    if (populations.names != np.arange(len(populations.names)).astype(str)).any():
        columns["cluster"] = [*populations.names.tolist(), *[""] * (len(sizes) - len(populations.names))]
    return pd.DataFrame(columns).rename_axis("node")
