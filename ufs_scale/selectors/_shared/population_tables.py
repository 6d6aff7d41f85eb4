"""The populations of a fit, as users get them."""

import numpy as np
import pandas as pd

from ufs_scale.blocked.kernels import group_sizes
from ufs_scale.stages.census import COPY, NEAR_EMPTY
from ufs_scale.stages.populations.search import Populations
from ufs_scale.stages.samples import Samples

_NOTES = {0: "", NEAR_EMPTY: "near-empty", COPY: "copy", (_DOUBLET := 3): "doublet"}


def sample_notes(samples: Samples, found: Populations) -> pd.Categorical:
    codes = samples.for_every_row(np.int8(_DOUBLET) * found.is_doublet)
    if samples.census is not None:
        codes = np.where(samples.census.reasons > 0, samples.census.reasons, codes)
    return pd.Categorical.from_codes(codes, list(_NOTES.values()))


def tree_table(found: Populations, labels: np.ndarray, names: np.ndarray | None) -> pd.DataFrame:
    sizes = group_sizes(labels + 1, len(found.parents) + 1)[1:]
    for node, parent in enumerate(found.parents[:-1]):
        sizes[parent] += sizes[node]
    markers = [
        ", ".join(f"x{at}" if names is None else names[at] for at in genes[genes >= 0]) for genes in found.markers
    ]
    columns = {"parent": found.parents, "n_samples": sizes, "height": found.heights, "markers": markers}
    return pd.DataFrame(columns).rename_axis("node")
