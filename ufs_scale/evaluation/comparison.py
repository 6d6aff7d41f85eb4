"""Several gene lists side by side, with random genes and all genes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ufs_scale._errors import InputError
from ufs_scale._messages import listing
from ufs_scale._progress import announce
from ufs_scale.blocked import kernels
from ufs_scale.design import calling
from ufs_scale.design.panels import as_panel
from ufs_scale.design.reference import MOST_GENES, MOST_SAMPLES, Reference, draw_reference, types_for
from ufs_scale.evaluation.labels import label_scores
from ufs_scale.evaluation.metrics import analysis_space
from ufs_scale.io.identifiers import FeatureIndex
from ufs_scale.selectors._shared.parameters import check_parameters
from ufs_scale.summary.cells import cells_of, guide_or_stored

ALL_GENES = "all genes"
_FEWEST_DETECTIONS = 3


@dataclass(frozen=True, eq=False)
class Comparison:
    """What `compare_panels` found. Scores are in percent.

    Attributes
    ----------
    scores : DataFrame with a row a list
        `size`; `macro_f1`, `nmi` and `accuracy` as in `evaluate`; `assay_f1`, the `macro_f1` of `assess`, with its
        `worst_type` and `worst_f1`; and `peak_counts`, per 10,000 in the brightest type.
    overlap : DataFrame, lists x lists, in genes
    coverage : DataFrame with a row for each list and type, as in `Assessment`
    confusion : DataFrame with those rows, and a column for each type called

    Examples
    --------
    >>> from ufs_scale.datasets import simulate_counts
    >>> data = simulate_counts(n_cells=200, n_genes=150)
    >>> int(compare_panels(data.counts, {"a": [0, 1, 2], "b": [2, 3]}, labels=data.labels).overlap.loc["a", "b"])
    1
    """

    scores: pd.DataFrame
    overlap: pd.DataFrame
    coverage: pd.DataFrame
    confusion: pd.DataFrame


def compare_panels(
    X: Any,
    panels: Mapping[str, Any],
    *,
    labels: Any = None,
    thinning: float = 1.0,
    batch: Any = None,
    skip_unknown: bool = False,
    normalize: str | None = "auto",
    max_samples: int = MOST_SAMPLES,
    random_state: int = 0,
) -> Comparison:
    """Score each panel at its own size, beside random genes of that size and all genes.

    `panels` maps a name to a fitted selector, names, a table of results or a file. The rest is as in `assess`, but no
    panel is chosen again: for a fair score, give cells that none of them was chosen on.

    Examples
    --------
    >>> from ufs_scale.datasets import simulate_counts
    >>> data = simulate_counts(n_cells=200, n_genes=150)
    >>> list(compare_panels(data.counts, {"planted": data.is_marker.nonzero()[0]}).scores.index)
    ['planted', 'random 50', 'all genes']
    """
    check_parameters({"normalize": normalize, "max_samples": max_samples, "thinning": thinning}, {})
    if not isinstance(panels, Mapping) or not panels:
        raise InputError('panels must map a name to each list, as in {"ours": "genes.tsv", "theirs": ["CD4", "CD8A"]}.')
    index = FeatureIndex.of(matrix := cells_of(X))
    lists = {name: as_panel(panel, matrix, index, skip_unknown).genes for name, panel in panels.items()}
    if long := [name for name, genes in lists.items() if len(genes) > MOST_GENES]:
        raise InputError(f"{listing(long)}: a list of more than {MOST_GENES:,} genes is no panel. Keep its best ones.")
    overlap = [[np.isin(genes, other).sum() for other in lists.values()] for genes in lists.values()]
    types = types_for(matrix, guide_or_stored(matrix, labels), None, normalize, random_state, batch)
    reference = draw_reference(matrix, types, normalize, max_samples, random_state)
    folds = calling.folds_of(reference, random_state)
    entries = [*lists.items(), *_random_lists(reference, sorted(set(map(len, lists.values()))), random_state)]
    rows, coverages, confusions = [], [], []
    for name, genes in (*entries, (ALL_GENES, None)):
        announce(f"scoring {name}")
        if genes is None:
            points, table = calling.components(reference), calling.called_with_all_genes(reference, folds)
            seen, size, peak = analysis_space(points, np.arange(points.shape[1])), matrix.shape[1], np.nan
        else:
            table = calling.cross_validated(reference, reference.as_assayed(genes, thinning, random_state), folds)
            size = len(genes)
            seen = analysis_space(reference.normalised(np.sort(genes)), np.arange(size))
            peak = reference.levels(genes).sum(axis=1).max()
        coverages.append(calling.type_scores(reference, table))
        confusions.append(pd.DataFrame(calling.row_shares(table), coverages[-1].index, reference.names))
        f1 = calling.scored_types(coverages[-1])["f1"]
        assay = {"assay_f1": f1.mean(), "worst_type": f1.idxmin(), "worst_f1": f1.min(), "peak_counts": peak}
        rows.append({"size": size, **label_scores(seen, reference.codes), **assay})
    names = [*(name for name, _ in entries), ALL_GENES]
    return Comparison(
        pd.DataFrame(rows, pd.Index(names, name="list")),
        pd.DataFrame(overlap, list(lists), list(lists)),
        *(pd.concat(tables, keys=names, names=["list"]) for tables in (coverages, confusions)),
    )


def _random_lists(reference: Reference, sizes: list[int], seed: int) -> list[tuple[str, np.ndarray]]:
    """Silent genes come last: half of a genome's are, and no one would order them."""
    order = np.random.default_rng(seed).permutation(reference.values.shape[1])
    order = order[np.argsort(kernels.count_nonzero(reference.values)[order] < _FEWEST_DETECTIONS, kind="stable")]
    return [(f"random {size}", order[:size]) for size in sizes]
