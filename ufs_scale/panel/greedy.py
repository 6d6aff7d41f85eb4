"""Forward selection of the features that predict the graph's smoothest eigenvectors and tell the
populations apart.

The features' covariance is taken to be M'M + diag(noise): what lies between the metacells,
and independent noise inside them. Conditioning on a feature then changes a metacells x metacells matrix
only, and no further pass over X is needed. docs/methods/panel.md has the derivation.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ufs_scale.panel.confusion import Confusion
from ufs_scale.panel.constraints import Constraints, Order

ONE_BY_ONE, LONGEST_ROUND = 200, 10
_MOST, _LITTLE = 0.75, 0.15


@dataclass(frozen=True)
class Settings:
    ridge: float
    crowding: float
    first: Sequence[int]
    one_by_one: int = ONE_BY_ONE
    """After this many features, each step adds a twentieth more at once."""
    longest_round: int = 0
    """If this many features explain most of the targets and no other adds much, the rest is replicate noise. The
    selection then starts afresh among the other features, and goes on in such rounds."""


def solve(
    between: np.ndarray,
    variance: np.ndarray,
    targets: np.ndarray,
    settings: Settings,
    priors: np.ndarray | float = 1.0,
    confusions: Sequence[Confusion] = (),
    constraints: Constraints | None = None,
) -> Order:
    """A feature's raw score is the share of the targets' variance that it adds to those before it, plus the
    confusion between populations that it removes."""
    (n_metacells, d), between = between.shape, np.ascontiguousarray(between)
    all_shared = np.square(between).sum(axis=0)
    noise, typical = np.maximum(variance - all_shared, 1e-9 * variance), typical_variance(all_shared, variance)
    all_covariance = between.T @ (targets / (np.linalg.norm(targets) or 1.0))
    shared, covariance, unexplained, parts = all_shared, all_covariance.copy(), np.eye(n_metacells), list[float]()
    order: list[int] = []
    gains, is_free, objective = np.zeros(d), np.ones(d, bool), list[float]()
    for confusion in confusions:
        confusion.reset()
    while (size := len(order)) < d:
        penalised = noise + settings.ridge * typical + settings.crowding * size * np.square(noise) / typical
        gain = np.einsum("ij,ij->i", covariance, covariance) / (shared + penalised)
        is_short = 0 < len(parts) <= settings.longest_round
        is_done = is_short and sum(parts) > _MOST and gain[is_free].max() < _LITTLE * max(parts)
        if is_done or size > len(parts) >= max(settings.longest_round, 1):
            shared, covariance, unexplained, parts = all_shared, all_covariance.copy(), np.eye(n_metacells), []
            continue
        signal, harm = sum((np.array(confusion.gains()) for confusion in confusions), np.zeros((2, 1)))
        gain = priors * (gain + signal) - harm
        if size < len(settings.first):
            chosen = np.array([settings.first[size]])
        else:
            offers = constraints.admit(gain, is_free) if constraints else np.where(is_free, gain, -np.inf)
            chosen = _best(offers, min(1 if size < settings.one_by_one else size // 20, np.isfinite(offers).sum()))
        order.extend(chosen)
        gains[chosen], is_free[chosen] = gain[chosen], False
        for confusion in confusions:
            confusion.add(chosen)

        # One block step of a Cholesky factorisation, carried out in the space of the metacells.
        new = unexplained @ between[:, chosen]
        root = np.linalg.cholesky(between[:, chosen].T @ new + np.diag(penalised[chosen]))
        # Not scipy's triangular solve: it has a BLAS of its own, and the two sets of threads wait on each other.
        directions, explained = np.linalg.solve(root, new.T), np.linalg.solve(root, covariance[chosen])
        overlap = directions @ between
        unexplained -= directions.T @ directions
        covariance -= overlap.T @ explained
        shared = np.maximum(shared - np.square(overlap).sum(axis=0), 0)
        parts.extend(np.square(explained).sum(axis=1))
        objective.extend(1 - np.cumsum(parts)[-len(chosen) :])
    return Order(gains, np.minimum.accumulate(objective), gain_to_come(gains, np.array(order)))


def typical_variance(shared: np.ndarray, variance: np.ndarray) -> float:
    """Return the mean variance of the features, each weighted by the share of it that is structure."""
    weights = np.square(shared / variance) + 1e-12
    return float(np.exp(weights @ np.log(variance) / weights.sum()))


def gain_to_come(gains: np.ndarray, order: np.ndarray) -> np.ndarray:
    """Return each feature's gain plus that of all later ones, which falls strictly along the order."""
    merit = np.empty(len(gains))
    merit[order[::-1]] = np.cumsum(np.maximum(gains[order[::-1]], 1e-13))
    return merit


def _best(gain: np.ndarray, count: int) -> np.ndarray:
    # Rounded, so that copies of a feature tie and the first is taken.
    rounded = np.rint(gain / (abs(gain.max()) or 1.0) * 1e9)
    return np.array([rounded.argmax()]) if count == 1 else np.argsort(-rounded, kind="stable")[:count]
