"""Will this panel see my cells? Each type's F1, the confusion, the markers and the counts."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ufs_scale._errors import InputError
from ufs_scale._progress import announce, quietly
from ufs_scale.design import calling
from ufs_scale.design.panels import as_panel
from ufs_scale.design.reference import MOST_SAMPLES, Reference, as_a_step, draw_reference, types_for
from ufs_scale.design.roles import gene_roles
from ufs_scale.io.identifiers import FeatureIndex
from ufs_scale.io.labels import sample_labels
from ufs_scale.io.matrix import LazyMatrix
from ufs_scale.io.subsets import sample_subset
from ufs_scale.preprocess.inputs import batches_of, checked_given
from ufs_scale.selectors._shared.parameters import check_parameters
from ufs_scale.selectors._shared.tiers import EXCLUDED
from ufs_scale.selectors.base import Selector
from ufs_scale.selectors.names import make_selector
from ufs_scale.summary.cells import cells_of, guide_or_stored

_CELLS_ON_A_MAP = 2_400


class Views(NamedTuple):
    """What the report draws."""

    means: np.ndarray
    detected: np.ndarray
    """These two are types x the panel's genes."""
    codes: np.ndarray
    in_all_genes: np.ndarray
    in_panel: np.ndarray
    """These three have a row for each cell on the maps."""
    are_labels: bool
    thinning: float
    n_scored: int


@dataclass(frozen=True, eq=False)
class Assessment:
    """What `assess` found. Scores are in percent.

    Attributes
    ----------
    macro_f1, macro_f1_all_genes : float
        The mean F1 of the types with ten cells or more.
    coverage : DataFrame with a row a type
        `n_cells`, `f1`, `recall`, `precision`; the type that it is most often `mistaken_for`, and how often
        (`mistaken`); `f1_all_genes`; its `markers` in the panel, and the `own_markers` that no other type shares;
        `base_counts` and `added_counts`, per 10,000.
    confusion : DataFrame, true types x called types
    worst_pairs : DataFrame, the worst first
    genes : DataFrame with a row a gene
        What it `marks`, the `loss` without it, and the `loss_pair` that suffers most.
    shared_with_refits : float or None
        How many of the added genes were chosen again without the scored cells. None without a refit.

    Examples
    --------
    >>> from ufs_scale.datasets import simulate_counts
    >>> adata = simulate_counts(n_cells=400, n_genes=300).to_anndata()
    >>> assess(adata, ["type0_marker0", "type0_marker1", "gene7"], labels="label").coverage["f1"].idxmax()
    'type0'
    """

    macro_f1: float
    macro_f1_all_genes: float
    coverage: pd.DataFrame
    confusion: pd.DataFrame
    worst_pairs: pd.DataFrame
    genes: pd.DataFrame
    shared_with_refits: float | None
    _views: Views = field(repr=False)

    def __str__(self) -> str:
        mean = f"Mean F1 of the types: {self.macro_f1:.1f}, and {self.macro_f1_all_genes:.1f} with all genes."
        return f"{mean} {calling.pairs_text(self.worst_pairs)}"


def assess(
    X: Any,
    panel: Any,
    *,
    labels: Any = None,
    thinning: float = 1.0,
    refit: bool = True,
    batch: Any = None,
    embedding: Any = None,
    graph: Any = None,
    guide: Any = None,
    skip_unknown: bool = False,
    normalize: str | None = "auto",
    max_samples: int = MOST_SAMPLES,
    random_state: int = 0,
) -> Assessment:
    """Call the cells' types from a panel's genes, normalised on those genes alone, as an assay would.

    Parameters
    ----------
    panel : a selector fitted to X; or names, a table of results, or a file of either
    labels : a type for some or all cells, an `obs` key, or a file. By default `guide`, or else the populations found.
    thinning : the share of the counts that the assay detects
    refit : choose a selector's panel again without the cells that are scored. Without this the scores are hopeful.
    batch, embedding, graph, guide : as they were given to `fit`
    normalize : as on a selector, whose own setting wins
    max_samples : above this many cells, the largest types are sampled down

    Examples
    --------
    >>> from ufs_scale import SpectralPanel
    >>> from ufs_scale.datasets import simulate_counts
    >>> counts = simulate_counts(n_cells=300, n_genes=200).counts
    >>> selector = SpectralPanel(n_features_to_select=15, normalize="log").fit(counts)
    >>> assess(counts, selector).macro_f1 > 95
    True
    """
    check_parameters({"normalize": normalize, "max_samples": max_samples, "thinning": thinning}, {})
    matrix, selector = cells_of(X), panel if isinstance(panel, Selector) else None
    index, beside = FeatureIndex.of(matrix), (batch, embedding, graph)
    guide = guide_or_stored(matrix, guide)
    genes, is_base = as_panel(panel, matrix, index, skip_unknown)
    if refit and guide is None and "label" in getattr(selector, "marker_counts_", pd.DataFrame()).index:
        raise InputError("The selector was fitted with a guide. Give the same one, so that it can be fitted again.")
    labels, normalize = guide if labels is None else labels, selector.normalize if selector else normalize
    types = types_for(matrix, labels, selector, normalize, random_state, *beside)
    reference = draw_reference(matrix, types, normalize, max_samples, random_state)
    folds, points = calling.folds_of(reference, random_state), reference.as_assayed(genes, thinning, random_state)

    # Each refit of a large input takes as long as the fit, and a third of a large sample is enough to score.
    is_refitted = refit and selector is not None
    held_out = folds[:1] if is_refitted and len(types[0]) > max_samples else folds
    table, shared = np.zeros((len(reference.names),) * 2), []
    for is_held_out in held_out:
        own_points = points
        if selector and is_refitted:
            again = _refitted(selector, matrix, reference.rows[is_held_out], guide, *beside)
            own_points = reference.as_assayed(again, thinning, random_state)
            shared.append(100 * np.isin(genes if is_base.all() else genes[~is_base], again).mean())
        table += calling.called(reference, own_points, is_held_out)

    announce("assessing the panel")
    everything, roles = calling.components(reference), gene_roles(reference, genes, genes[:0], index.names)
    at_best = calling.called_with_all_genes(reference, held_out)
    levels, marks = reference.levels(genes), roles["marks"].to_numpy() == reference.names[:, None]
    coverage = calling.type_scores(reference, table).assign(
        f1_all_genes=calling.type_scores(reference, at_best)["f1"],
        markers=marks.sum(axis=1),
        own_markers=(marks & roles["is_own_marker"].to_numpy()).sum(axis=1),
        base_counts=levels @ is_base,
        added_counts=levels @ ~is_base,
    )
    confusion = pd.DataFrame(calling.row_shares(table), coverage.index, coverage.index.rename("called"))
    scored, values, shown = calling.scored_types(coverage), reference.normalised(genes), _on_the_maps(reference)
    return Assessment(
        macro_f1=float(scored["f1"].mean()),
        macro_f1_all_genes=float(scored["f1_all_genes"].mean()),
        coverage=coverage,
        confusion=confusion,
        worst_pairs=calling.worst_pairs(confusion, scored.index),
        genes=roles.drop(columns=["substitutes", "correlations", "repairs"]).assign(is_base=is_base),
        shared_with_refits=float(np.mean(shared)) if shared else None,
        _views=Views(
            reference.by_type(values),
            reference.by_type((values > 0).astype(np.float32)),
            reference.codes[shown],
            everything[shown],
            points[shown],
            are_labels=labels is not None,
            thinning=thinning,
            n_scored=int(np.sum(held_out)),
        ),
    )


def _refitted(selector: Selector, matrix: LazyMatrix, held_out: np.ndarray, guide: Any, *beside: Any) -> np.ndarray:
    """Return the panel that the same settings give without these rows."""
    announce("choosing again, without the cells that will be scored")
    is_kept, excluded = np.ones(matrix.shape[0], bool), np.flatnonzero(selector.scores_ == EXCLUDED)
    is_kept[held_out] = False
    with quietly(warnings_too=True):
        given, order = checked_given(matrix, excluded, *beside), np.argsort(selector.ranking_)
    request = {"include": order[selector.scores_[order] > 1], "exclude": excluded, "add": None}
    twin = make_selector(selector, request | {"n_features_to_select": selector.n_features_selected_, "work_dir": None})
    twin._gathers_samples, twin._is_explained = False, True
    with as_a_step():
        twin.fit(
            sample_subset(matrix, is_kept),
            batch=batches_of(given, is_kept),
            embedding=None if given.embedding is None else given.embedding[is_kept],
            graph=None if given.graph is None else given.graph[is_kept][:, is_kept],
            guide=None if guide is None else pd.Series(sample_labels(matrix, guide)).iloc[is_kept],
        )
    return twin.get_support(indices=True)


def _on_the_maps(reference: Reference) -> np.ndarray:
    """Take cells from each type by the root of its size, so that the rare ones show."""
    chances = (np.sqrt(reference.n_cells) / reference.sizes)[reference.codes]
    return np.argsort(np.random.default_rng(0).exponential(1 / chances))[:_CELLS_ON_A_MAP]
