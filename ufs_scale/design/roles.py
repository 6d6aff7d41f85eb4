"""What each gene of a panel does: the type that it marks, what its loss costs, and which genes would repair that.

With the covariance S inside the types, a panel sets two types D^2 = (m_a - m_b)' S^-1 (m_a - m_b) apart. Whatever
their distributions, at most 1 / (1 + D^2 / 4) of a type's cells then fall on the other's side (Cantelli's inequality).
A gene's loss is the rise in that bound, summed over each type's near pairs and averaged over the types.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ufs_scale.blocked import kernels
from ufs_scale.blocked.kernels import Block
from ufs_scale.design.reference import MOST_GENES, Reference
from ufs_scale.panel.confusion import near_pairs
from ufs_scale.summary.markers import FEWEST_SAMPLES, find_markers

MOST_IN_POOL = 4_000

_N_SUBSTITUTES = 3
_MOST_CALLS = 3
"""No gene is the first substitute of more than this many: probes seldom fail alone."""
_FULL_WEIGHT = 200
_PAIRS_A_GENE = 24
"""A repair is worked out on the pairs that lose most."""
_REPAIR_STEP = 0.1
"""Repairs are ranked in steps of this size, since smaller differences are noise. Within one, the likest gene leads."""


class _Moments(NamedTuple):
    means: np.ndarray
    variances: np.ndarray


def gene_roles(reference: Reference, panel: np.ndarray, pool: np.ndarray, names: np.ndarray) -> pd.DataFrame:
    """Return a row for each gene of the panel. `pool` holds the genes that may replace one."""
    values = kernels.to_dense(reference.normalised(panel))
    moments, sizes = _moments(reference, values), reference.sizes
    markers = find_markers(*moments, sizes)
    detected = reference.by_type(values > 0) * reference.n_cells[:, None]
    best = np.where(markers.marked >= 0, markers.marked, moments.means.argmax(axis=0))
    inside, n_inside = detected[best, np.arange(len(panel))], reference.n_cells[best]
    roles: dict[str, Any] = {
        "feature": names[panel],
        "index": panel,
        "marks": np.append(reference.names, "")[markers.marked],
        "is_own_marker": markers.is_own,
        "detected_inside": inside / n_inside,
        "detected_outside": (detected.sum(axis=0) - inside) / np.maximum(reference.n_cells.sum() - n_inside, 1),
    }
    losses = Losses(reference, panel[:MOST_GENES], pool)
    offers = losses.substitutes() + [np.empty((3, 0))] * len(panel[MOST_GENES:])
    roles["substitutes"] = [tuple(names[genes.astype(int)]) for genes, _, _ in offers]
    for column, row in (("correlations", 2), ("repairs", 1)):
        roles[column] = [tuple(round(float(value), 2) for value in offer[row]) for offer in offers]
    return pd.DataFrame(roles).join(pd.DataFrame({"loss": losses.points(), "loss_pair": losses.worst_pairs()}))


class Losses:
    def __init__(self, reference: Reference, panel: np.ndarray, pool: np.ndarray) -> None:
        self._names, self._pool, sizes = reference.names, np.sort(pool), reference.sizes
        values, others = kernels.to_dense(reference.normalised(panel)), reference.normalised(self._pool)
        own, of_pool = _moments(reference, values), _moments(reference, others)
        weights = (np.minimum(sizes, _FULL_WEIGHT) / sizes)[reference.codes]
        weights /= weights.sum()
        shares = np.bincount(reference.codes, weights)
        # Few cells make a poor covariance, and a gene that is silent in most types is not free of noise in its own.
        kept = 1 - np.clip(2 * len(panel) * np.square(weights).sum(), 0.1, 0.9)
        floor = (1e-6 if not reference.has_counts else 0.1) * np.mean(shares @ own.variances) + 1e-30
        self._correlations = _correlations(values, others, reference.weights)

        values -= own.means[reference.codes].astype(values.dtype)
        weighted = values * weights[:, None].astype(values.dtype)
        covariance, across = kept * (values.T @ weighted).astype(float), kept * (others.T @ weighted).astype(float)
        np.fill_diagonal(covariance, shares @ own.variances + floor)
        precision = np.linalg.inv(covariance)
        self._diagonal, self._slopes = np.diag(precision), across @ precision
        self._unexplained = shares @ of_pool.variances + floor - np.einsum("ij,ij->i", self._slopes, across)
        self._new_means = of_pool.means - own.means @ self._slopes.T

        types = np.flatnonzero(sizes >= min(FEWEST_SAMPLES, sizes.max()))
        self._n_types = len(types)
        self._pairs = types[np.array(np.nonzero(near_pairs(own.means[types] * np.sqrt(self._diagonal))))]
        gaps, self._errors = np.subtract(*own.means[self._pairs]), (1 / sizes[self._pairs]).sum(axis=0)[:, None]
        self._pulls = gaps @ precision
        drops = self._surely(np.square(self._pulls) / self._diagonal, slice(None))
        distances = np.einsum("ij,ij->i", gaps, self._pulls)[:, None] - kept * len(panel) * self._errors
        self._without = np.maximum(distances - drops, 0)
        self._lost = _bound(self._without) - _bound(self._without + drops)

    def points(self) -> np.ndarray:
        return 200 * self._lost.sum(axis=0) / self._n_types

    def worst_pairs(self) -> list[str]:
        if not self._lost.size:
            return [""] * len(self._diagonal)
        return [" vs ".join(self._names[pair]) for pair in self._pairs.T[self._lost.argmax(axis=0)]]

    def substitutes(self) -> list[np.ndarray]:
        """Return three rows for each gene, best first: substitutes, the shares of its loss that they repair, and
        their correlations with it. The genes that would be missed most have the first call on a substitute."""
        offers, calls = {}, np.zeros(len(self._pool), int)
        for j in np.argsort(-self.points(), kind="stable"):
            repairs, correlations = self._repairs(j), self._correlations[:, j]
            order = np.lexsort((-correlations, -repairs))
            for is_fit in (correlations > 0, calls < _MOST_CALLS):
                order = order[is_fit[order]] if is_fit[order].any() else order
            calls[order[:1]] += 1
            offers[j] = np.array([self._pool, repairs, correlations])[:, order[:_N_SUBSTITUTES]]
        return [offers[j] for j in range(len(offers))]

    def _repairs(self, j: int) -> np.ndarray:
        """What a gene does for other pairs, or beyond the loss, does not count."""
        pairs = np.argsort(-self._lost[:, j], kind="stable")[:_PAIRS_A_GENE]
        lost, without = self._lost[pairs, j, None], self._without[pairs, j, None]
        gaps = np.subtract(*self._new_means[self._pairs[:, pairs]])
        gaps += np.outer(self._pulls[pairs, j] / self._diagonal[j], self._slopes[:, j])
        gains = np.square(gaps) / (self._unexplained + np.square(self._slopes[:, j]) / self._diagonal[j])
        restored = np.minimum(_bound(without) - _bound(without + self._surely(gains, pairs)), lost)
        return np.rint(restored.sum(axis=0) / (lost.sum() or 1.0) / _REPAIR_STEP) * _REPAIR_STEP

    def _surely(self, gains: np.ndarray, pairs: np.ndarray | slice) -> np.ndarray:
        """Take off what the error of the means would give by itself, but stay above zero."""
        return np.square(gains) / (gains + self._errors[pairs])


def _bound(squared_distances: np.ndarray) -> np.ndarray:
    return 1 / (1 + squared_distances / 4)


def _moments(reference: Reference, values: Block) -> _Moments:
    means = reference.by_type(values)
    origin = means[0] if isinstance(values, np.ndarray) else np.zeros(values.shape[1])
    squares = kernels.group_squares(values, reference.codes, len(means), origin) / reference.sizes[:, None]
    return _Moments(means, np.maximum(squares - np.square(means - origin), 0))


def _correlations(panel: np.ndarray, others: Block, weights: np.ndarray) -> np.ndarray:
    """Return others x panel, over the cells of the whole input."""
    weights = weights / weights.sum()
    centred = panel - (weights @ panel).astype(panel.dtype)
    weighted = centred * weights[:, None].astype(panel.dtype)
    variances = np.maximum(weights @ (others * others) - np.square(weights @ others), 0)
    products = np.outer(variances, np.einsum("ij,ij->j", weighted, centred))
    return np.clip((others.T @ weighted) / np.sqrt(np.where(products > 0, products, np.inf)), -1, 1)
