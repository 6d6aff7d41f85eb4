"""Without labels: how many features are enough, what each one marks, and what could replace it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ufs_scale._errors import InputError
from ufs_scale._progress import announce
from ufs_scale.blocked.kernels import Block
from ufs_scale.design.panels import spare_genes
from ufs_scale.design.reference import MOST_SAMPLES, draw_reference
from ufs_scale.design.roles import MOST_IN_POOL, gene_roles
from ufs_scale.evaluation.metrics import analysis_space, neighbor_indices
from ufs_scale.evaluation.pilot import embedded_pilot
from ufs_scale.graph.affinity import heat_kernel
from ufs_scale.graph.neighbors import exact_neighbors, neighbors_in_other_batches
from ufs_scale.graph.spectral import spectral_clusters, spectrum
from ufs_scale.preprocess.candidates import Request
from ufs_scale.preprocess.inputs import Types, type_codes
from ufs_scale.selectors._shared.results import feature_names
from ufs_scale.selectors._shared.tiers import CONSTANT, EXCLUDED
from ufs_scale.selectors.base import Selector
from ufs_scale.selectors.names import make_selector
from ufs_scale.summary.cells import cells_of

ENOUGH = 0.9
"""The suggested size is the first whose preservation reaches this share of the best."""

_SIZES = (2, 5, 10, 15, 20, 30, 40, 50, 75, 100, 150, 200, 300, 500, 1_000, 2_000)
_CURVE_SAMPLES = 4_000
_NEIGHBORS = 10
_MOST_GROUPS = 16


@dataclass(frozen=True, eq=False)
class Explanation:
    """What `explain` found.

    Attributes
    ----------
    size_curve : Series by number of features
        How well the first k features keep the samples' neighbourhoods: 1 if the neighbours that they find
        are, in the embedding of all features, as near as the true ones; 0 if no nearer than random samples.
    suggested_size : int
        The smallest size with nine tenths of the curve's best value.
    features : DataFrame with a row for each selected feature, best first
        `rank`, `feature`, `index`, `is_base`; the group that it `marks`, or "", and `is_own_marker` if it is far above
        each other group; `detected_inside` and `detected_outside`, the shares of samples above zero there and
        elsewhere; the `loss` without it, and the `loss_pair` that suffers most; its `substitutes`, with the shares
        of that loss that they repair (`repairs`) and their `correlations` with it. docs/methods/assay.md has the rules.
    group_means : DataFrame, selected features x groups
    groups : Series
        The group of each sample that was looked at, by its position in X.

    Examples
    --------
    >>> from ufs_scale import SpectralPanel
    >>> from ufs_scale.datasets import simulate_counts
    >>> counts = simulate_counts(n_cells=200, n_genes=150).counts
    >>> selector = SpectralPanel(n_features_to_select=10, normalize="log").fit(counts)
    >>> explain(selector, counts).features[["feature", "marks", "substitutes"]].shape
    (10, 3)
    """

    size_curve: pd.Series
    suggested_size: int
    features: pd.DataFrame
    group_means: pd.DataFrame
    groups: pd.Series


def explain(
    selector: Selector, X: Any, *, groups: Any = None, batch: Any = None, embedding: Any = None, graph: Any = None
) -> Explanation:
    """Explain a fitted selector's choice, on at most 20,000 samples of the X that it was fitted to.

    Parameters
    ----------
    groups : one label a sample, or an `obs` key
        The groups that features are said to mark. By default, spectral clusters, which span the batches.
        Samples without a label are left out.
    batch, embedding, graph
        As they were given to `fit`.

    Examples
    --------
    >>> from ufs_scale import SpectralPanel
    >>> from ufs_scale.datasets import simulate_counts
    >>> adata = simulate_counts(n_cells=400, n_genes=300).to_anndata()
    >>> selector = SpectralPanel(n_features_to_select=10, normalize="log").fit(adata)
    >>> best = explain(selector, adata, groups="label").features.iloc[0]
    >>> best["feature"].startswith(best["marks"]) and best["substitutes"][0].startswith(best["marks"])
    True
    """
    matrix = cells_of(X)
    selector._check_same_features(matrix)
    types = None if groups is None else type_codes(matrix, groups, "group", are_classes=False)
    request = Request(selector.n_features_selected_, np.empty(0, int), np.flatnonzero(selector.scores_ == EXCLUDED))
    sampler = make_selector(
        selector,
        {"solver": "scalable", "pilot_size": min(selector.pilot_size or MOST_SAMPLES, MOST_SAMPLES)},
        {"random_state": 0},
    )
    rows, values, points, batches, n_signals = embedded_pilot(sampler, matrix, request, batch, embedding, graph)

    announce("explaining the selection")
    order, names = np.argsort(selector.ranking_), feature_names(selector)
    order, chosen = order[selector.scores_[order] > CONSTANT], order[: selector.n_features_selected_]
    if not order.size:
        raise InputError("Every feature is constant, so there is nothing to explain.")
    curve = _size_curve(values, points, order, len(chosen))
    del values
    if types is None:
        clusters, codes = _clusters(points, batches, n_signals), np.full(matrix.shape[0], -1, np.int32)
        codes[rows], types = clusters.codes, Types(codes, np.asarray(clusters.categories, object))
    reference = draw_reference(matrix, types, selector.normalize)
    features = gene_roles(reference, chosen, spare_genes(selector, MOST_IN_POOL), names)
    features.insert(0, "rank", selector.ranking_[chosen])
    return Explanation(
        size_curve=curve,
        suggested_size=int(curve.index[np.argmax(curve >= min(ENOUGH * curve.max(), curve.max()))]),
        features=features.assign(is_base=selector.scores_[chosen] > 1),
        group_means=pd.DataFrame(reference.by_type(reference.normalised(chosen)).T, names[chosen], reference.names),
        groups=pd.Series(pd.Categorical.from_codes(reference.codes, reference.names), reference.rows),
    )


def _clusters(points: np.ndarray, batches: np.ndarray, n_signals: int) -> pd.Categorical:
    """Return spectral clusters, numbered from the largest."""
    graph = heat_kernel(exact_neighbors(points, min(_NEIGHBORS, len(points) - 1)))
    if np.ptp(batches):
        # Centring removes only a batch's common shift, so its cell types would still form groups of their own.
        graph += heat_kernel(neighbors_in_other_batches(points, batches, _NEIGHBORS // 2))
    found = spectral_clusters(spectrum(graph, int(np.clip(n_signals + 1, 2, _MOST_GROUPS)), 1e-4).vectors)
    sizes = np.bincount(found)
    places = np.argsort(np.argsort(-sizes, kind="stable"))
    return pd.Categorical.from_codes(places[found], [f"group {i + 1}" for i in range(np.count_nonzero(sizes))])


def _size_curve(values: Block, points: np.ndarray, order: np.ndarray, n_selected: int) -> pd.Series:
    sample = np.random.default_rng(0).permutation(len(points))[:_CURVE_SAMPLES]
    values, points = values[sample], points[sample].astype(np.float64)

    def reach(space: np.ndarray) -> float:
        neighbors = neighbor_indices(space, min(_NEIGHBORS, max(1, len(points) // 4)))
        return float(np.square(points[:, None] - points[neighbors]).sum(axis=2).mean())

    by_chance, at_best = 2 * points.var(axis=0, ddof=1).sum(), reach(points)
    sizes = sorted({min(size, len(order)) for size in (*_SIZES, n_selected)})
    kept = [(by_chance - reach(analysis_space(values, order[:size]))) / (by_chance - at_best or 1.0) for size in sizes]
    return pd.Series(kept, pd.Index(sizes, name="size"), name="preservation")
