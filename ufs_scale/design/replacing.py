"""Replace genes that a vendor cannot make, and change nothing else."""

from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from ufs_scale._errors import InputError
from ufs_scale._messages import listing
from ufs_scale._progress import log, quietly
from ufs_scale.design.panels import ADD_ON, BASE, OUTSIDE, REPLACED, spare_genes
from ufs_scale.design.reference import Reference, draw_reference, population_labels, types_for
from ufs_scale.design.roles import MOST_IN_POOL, Losses
from ufs_scale.design.tables import gene_table
from ufs_scale.io.gene_lists import GeneList, as_gene_list, known_positions, positions_of
from ufs_scale.io.identifiers import FeatureIndex
from ufs_scale.panel.limits import Limits
from ufs_scale.preprocess.inputs import Types
from ufs_scale.selectors._shared.features import named_features, resolve
from ufs_scale.selectors._shared.tiers import CONSTANT, EXCLUDED
from ufs_scale.selectors.panel import SpectralPanel
from ufs_scale.summary.cells import cells_of, guide_or_stored

_OF_THE_PLACE = ("rank", "score", "selected", "source")
"""A substitute takes these over. The other columns describe the gene."""
_NUMBERS = {"rank": int, "index": int} | dict.fromkeys(("score", "raw_score", "mean", "detection_rate", "loss"), float)


def replace_genes(
    X: Any,
    panel: Any,
    genes: Any,
    *,
    exclude: Any = None,
    guide: Any = None,
    batch: Any = None,
    preset: str | None = None,
    min_expression: float | None = None,
    max_expression: float | None = None,
    count_budget: float | None = None,
    skip_unknown: bool = False,
    normalize: str | None = "auto",
    random_state: int = 0,
) -> pd.DataFrame:
    """Return the panel's table with each of these genes swapped for the one that best repairs its loss.

    Parameters
    ----------
    panel : a `gene_table`, names, or a file of either
        A table of all genes remembers what was excluded, outside the limits or replaced before, and no such gene
        comes in. With any other panel, give `exclude` and the limits again.
    genes : names, or a file of them
    guide : labels, as in `fit`. By default the loss is that between the populations found.

    The other parameters are those of `SpectralPanel`.

    Examples
    --------
    >>> from ufs_scale.datasets import simulate_counts
    >>> adata = simulate_counts(n_cells=400, n_genes=300).to_anndata()
    >>> table = replace_genes(adata, ["type0_marker0", "type1_marker0", "type2_marker0"], ["type1_marker0"])
    >>> [name.partition("_")[0] for name in table["feature"]], "type1_marker0" in set(table["feature"])
    (['type0', 'type1', 'type2'], False)
    """
    matrix = cells_of(X)
    index, guide = FeatureIndex.of(matrix), guide_or_stored(matrix, guide)
    listed = as_gene_list(panel, index)
    current = known_positions(listed.selected, index, panel, skip_unknown)
    places = positions_of(listed.entries, index)
    failed = _failed(genes, index, current)
    limits = SpectralPanel(
        preset=preset, min_expression=min_expression, max_expression=max_expression, count_budget=count_budget
    )._limits()
    excluded = np.setdiff1d(resolve(index, exclude=exclude)[1], current)
    selector = SpectralPanel(include=current, add=0, exclude=excluded, normalize=normalize, random_state=random_state)
    with quietly():
        selector.fit(matrix, batch=batch, guide=guide)
    has_types = guide is not None or population_labels(selector, matrix) is not None
    types = types_for(matrix, guide, selector, normalize, random_state) if has_types else _one_type(matrix.shape[0])
    reference, pool = draw_reference(matrix, types, normalize), spare_genes(selector, MOST_IN_POOL)
    pool = np.setdiff1d(pool, places[_is_ruled_out(listed)])

    fresh = gene_table(selector, matrix).set_index("index", drop=False)
    table = _typed(listed) if listed.table is not None else _from_names(listed, places, fresh)
    is_first = (places < 0) | ~pd.Series(places).duplicated().to_numpy()
    table, places = table[is_first].reset_index(drop=True), places[is_first]
    if "id" not in table:
        table["id"] = np.append(fresh["id"].sort_index(), "")[places]
    if listed.is_selected.all() and exclude is None:
        log.warning(
            "The panel lists only its own genes, so one that was excluded or replaced before, or is in a base that it "
            "does not list, may come in. Give the table of all genes, or name those with --exclude."
        )
    for gene in failed:
        at = int(np.flatnonzero(current == gene)[0])
        offers = Losses(reference, current, _within(limits, reference, current, at, pool)).substitutes()[at]
        if not offers.size:
            raise InputError(f"No gene is left to replace {index.names[gene]!r}. Widen the limits, or exclude fewer.")
        new, repair, correlation = int(offers[0, 0]), *offers[1:, 0]
        log.info(
            "%s replaces %s, and repairs about %.0f%% of its loss (correlation %.2f).",
            *index.names[[new, gene]],
            100 * repair,
            correlation,
        )
        _swap(table, places, gene, new, fresh)
        current[at], pool = new, pool[pool != new]
    return table


def _one_type(n_samples: int) -> Types:
    """Nothing is lost between types then, so the likest gene is the substitute."""
    return Types(np.zeros(n_samples, np.int32), np.array(["0"], object))


def _failed(genes: Any, index: FeatureIndex, current: np.ndarray) -> np.ndarray:
    asked = named_features(index, genes, "The list to replace")
    if absent := set(index.names[asked]) - set(index.names[np.intersect1d(asked, current)]):
        raise InputError(f"The panel does not have {listing(sorted(absent))}, so there is nothing to replace.")
    if not asked.size:
        raise InputError("Name at least one gene to replace.")
    return asked[np.isin(asked, current)]


def _is_ruled_out(listed: GeneList) -> np.ndarray:
    """If there were limits, a gene that the screen dropped was never checked against them."""
    table = pd.DataFrame(listed.table, range(len(listed.entries))).reindex(columns=["score", "source"])
    scores = pd.to_numeric(table["score"].astype(str).str.replace(",", "."), errors="coerce")
    is_out = scores < 0 if (table["source"] == OUTSIDE).any() else scores.isin([CONSTANT, EXCLUDED])
    return np.asarray(is_out | (table["source"] == REPLACED))


def _within(limits: Limits, reference: Reference, current: np.ndarray, at: int, pool: np.ndarray) -> np.ndarray:
    """A substitute may bring as many counts as the gene took away, or as many as the budget leaves."""
    if limits == Limits():
        return pool
    if not reference.has_counts:
        raise InputError("Limits on expression need counts, or their log1p, and these values are neither.")
    levels, held = reference.levels(pool), reference.levels(current)
    room = held[:, at] + np.maximum((limits.count_budget or np.inf) - held.sum(axis=1), limits.least_room or 0)
    return pool[limits.admit(levels) & (levels <= room[:, None]).all(axis=0)]


def _typed(listed: GeneList) -> pd.DataFrame:
    """Numbers that a spreadsheet has rewritten stay as they are."""
    table = pd.DataFrame(listed.table).assign(selected=listed.is_selected)
    for name in table.columns.intersection(list(_NUMBERS)):
        with suppress(ValueError):
            table[name] = [_NUMBERS[name](cell or "nan") for cell in table[name]]
    return table


def _from_names(listed: GeneList, places: np.ndarray, fresh: pd.DataFrame) -> pd.DataFrame:
    """A gene that the data lacks keeps its row."""
    table = fresh.reindex(places).reset_index(drop=True)
    table.loc[places < 0, "feature"] = [str(np.ravel(listed.entries[row])[0]) for row in np.flatnonzero(places < 0)]
    ranks = np.arange(1, len(table) + 1)
    return table.assign(rank=ranks, index=places, score=1 - (ranks - 1) / len(ranks), selected=True, source=ADD_ON)


def _swap(table: pd.DataFrame, places: np.ndarray, old: int, new: int, fresh: pd.DataFrame) -> None:
    """Two rows trade genes. If the table does not list the new one, the old one just goes."""
    columns, row = table.columns.difference(_OF_THE_PLACE), int(np.flatnonzero(places == old)[0])
    if (other := np.flatnonzero(places == new)).size:
        table.loc[[row, other[0]], columns] = table.loc[[other[0], row], columns].set_axis([row, other[0]])
        table.loc[other[0], "source"], places[other[0]] = REPLACED, old
    else:
        for name in columns:
            blank = "" if table[name].dtype.kind not in "if" else np.nan
            table.loc[row, name] = fresh.loc[new, name] if name in fresh else blank
    if "source" in table and table.loc[row, "source"] == BASE:
        table.loc[row, "source"] = ADD_ON
    places[row] = new
