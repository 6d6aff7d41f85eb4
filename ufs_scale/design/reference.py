"""The cells on which a panel is judged: a sample in memory that holds the rare types whole."""

import warnings
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ufs_scale._errors import InputError
from ufs_scale._progress import log, quietly
from ufs_scale.blocked import kernels
from ufs_scale.blocked.kernels import Block
from ufs_scale.io.matrix import OWN_POPULATION, OWN_WEIGHT, LazyMatrix
from ufs_scale.io.subsets import sample_subset
from ufs_scale.preprocess.inputs import Types, type_codes
from ufs_scale.preprocess.normalization import Normalization
from ufs_scale.preprocess.subsample import draw_recovered
from ufs_scale.selectors.panel import SpectralPanel

MOST_SAMPLES = 20_000
MOST_GENES = 6_000
"""A panel's covariance is held whole."""


@dataclass(frozen=True)
class Reference:
    rows: np.ndarray
    values: Block
    """As the normalisation takes them."""
    codes: np.ndarray
    names: np.ndarray
    n_cells: np.ndarray
    """Of each type, in the whole input."""
    normalization: Normalization

    @property
    def has_counts(self) -> bool:
        return self.normalization.counting is not None

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.names))

    @property
    def weights(self) -> np.ndarray:
        """Return how many cells of the input each one stands for."""
        return (self.n_cells / self.sizes)[self.codes]

    def normalised(self, genes: np.ndarray) -> Block:
        return self.normalization.normalised(self.values, genes)

    def by_type(self, values: Block) -> np.ndarray:
        """Return each type's mean of each column."""
        return kernels.group_sums(values, self.codes, len(self.names), np.zeros(values.shape[1])) / self.sizes[:, None]

    def levels(self, genes: np.ndarray) -> np.ndarray:
        """Return types x genes, in counts per 10,000, or NaN if these are no counts."""
        if not self.has_counts:
            return np.full((len(self.names), len(genes)), np.nan)
        return self.by_type(self.normalization.per_ten_thousand(self.values, genes))

    def as_assayed(self, genes: np.ndarray, thinning: float, seed: int) -> np.ndarray:
        """Return what an assay of these genes alone would give: it cannot know a cell's depth in the others."""
        if len(genes := np.sort(genes)) > MOST_GENES:
            raise InputError(
                f"A panel of {len(genes):,} genes is too large to score by type: the most is {MOST_GENES:,}."
            )
        if (counting := self.normalization.counting) is None:
            if thinning < 1:
                raise InputError("Thinning needs counts, or their log1p, and these values are neither. Leave it out.")
            return kernels.to_dense(self.normalised(genes)).astype(np.float64)
        counts = kernels.to_sparse(kernels.take_columns(counting.counts(self.values), genes))
        if thinning < 1:
            kept = np.random.default_rng(seed).binomial(np.rint(counts.data).astype(np.int64), thinning)
            counts = kernels.with_values(counts, kept)
        counts = counts.toarray().astype(np.float32)
        totals = counts.sum(axis=1, keepdims=True)
        counts *= (np.median(totals[totals > 0]) if totals.any() else 1) / np.where(totals > 0, totals, np.inf)
        return np.log1p(counts, out=counts)


def draw_reference(
    matrix: LazyMatrix, types: Types, normalize: str | None, size: int = MOST_SAMPLES, seed: int = 0
) -> Reference:
    """One pass. Only the largest types are cut, all to the same number of cells."""
    codes, names = types
    n_cells = kernels.group_sizes(codes.astype(np.int32) + 1, len(names) + 1)[1:]
    cap = max(1, bisect_right(range(1, size + 1), size, key=lambda most: np.minimum(n_cells, most).sum()))
    rng, is_drawn = np.random.default_rng(seed), codes >= 0
    for large in np.flatnonzero(n_cells > cap):
        members = np.flatnonzero(codes == large)
        is_drawn[members] = False
        is_drawn[rng.choice(members, cap, replace=False)] = True
    drawn, rows = matrix if is_drawn.all() else sample_subset(matrix, is_drawn), np.flatnonzero(is_drawn)
    with quietly(warnings_too=True):
        sample, normalization = draw_recovered(drawn, drawn.shape[0], seed, normalize)
    present, is_present = Types(codes[rows], names).present(), n_cells > 0
    if OWN_WEIGHT in matrix._obs:
        n_cells = np.rint(np.bincount(codes + 1, matrix.obs(OWN_WEIGHT), len(names) + 1)[1:]).astype(int)
    return Reference(rows, sample.pilot, present.codes, present.names, n_cells[is_present], normalization)


def types_for(matrix: LazyMatrix, labels: Any, fitted: Any, normalize: str | None, seed: int, *beside: Any) -> Types:
    """Return the user's types, or else the populations: those of a fitted selector if it has any."""
    if labels is not None:
        return type_codes(matrix, labels)
    if OWN_POPULATION not in matrix._obs and not hasattr(fitted, "populations_"):
        log.info("There are no labels, so the types are the populations that the default method finds.")
        with as_a_step():
            fitted = SpectralPanel(n_features_to_select=1, normalize=normalize, random_state=seed)
            fitted.fit(matrix, None, *beside)
    if OWN_POPULATION not in matrix._obs and len(fitted.populations_) != matrix.shape[0]:
        raise InputError("The selector was fitted to other samples, so its populations do not apply. Give labels.")
    if (labels := population_labels(fitted, matrix)) is None:
        raise InputError("The cells form one population, so there are no types to tell apart. Give labels.")
    return Types(labels.codes.astype(np.int32), labels.categories.to_numpy(object))


def population_labels(selector: Any, matrix: LazyMatrix) -> pd.Categorical | None:
    """Return the populations without the doublets, if there are at least two."""
    if OWN_POPULATION in matrix._obs:
        labels = pd.Categorical(matrix.obs(OWN_POPULATION))
        return labels if len(labels.categories) > 1 else None
    if not hasattr(selector, "populations_") or selector.populations_.max() < 1:
        return None
    codes = np.where(np.asarray(selector.sample_notes_ == "doublet"), -1, selector.populations_)
    return pd.Categorical.from_codes(codes, np.arange(selector.populations_.max() + 1).astype(str))


@contextmanager
def as_a_step() -> Iterator[None]:
    """For a fit that the user did not ask for by itself: its warnings would repeat those of their own."""
    with quietly(warnings_too=True), warnings.catch_warnings(action="ignore", category=UserWarning):
        yield
