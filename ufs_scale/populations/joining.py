"""Turn the leaves of the splits into populations: join those that are one, and tell doublets from cell types."""

import numpy as np

from ufs_scale.blocked import kernels
from ufs_scale.populations import settings
from ufs_scale.populations.profiles import Profiles, squared_gaps

_NEAREST = 4


def batches_shared(make_up: np.ndarray) -> np.ndarray:
    """Take each group's cells in each batch. Return, for each pair, 1 if they meet in batches as chance would
    have them, falling to 0 where they never do."""
    sizes = make_up.sum(axis=1)
    by_chance = np.outer(sizes, sizes) * np.square(make_up.sum(axis=0) / sizes.sum()).sum()
    return np.minimum((make_up @ make_up.T + 1) / (0.3 * by_chance + 1), 1)


def join_leaves(profiles: Profiles, make_up: np.ndarray) -> np.ndarray:
    """Return each leaf's population. One type may have gone down two branches, by its batch."""
    groups = np.arange(len(make_up))
    while groups.max() > 0:
        own_make_up = kernels.indicator(groups, groups.max() + 1).T @ make_up
        gaps = squared_gaps(profiles.joined(groups).levels)
        nearest = np.argsort(gaps, axis=1, kind="stable")[:, : min(_NEAREST, len(gaps) - 1)]
        is_one = np.zeros(gaps.shape, bool)
        is_one[_one_type_in_two_batches(nearest, batches_shared(own_make_up))] = True
        is_tiny = own_make_up.sum(axis=1) < settings.SMALLEST_POPULATION  # it lost its cells to a signature
        is_one[is_tiny, nearest[is_tiny, 0]] = True
        if not is_one.any():
            break
        groups = np.unique(_paired(is_one, gaps)[groups], return_inverse=True)[1]
    return groups


def _one_type_in_two_batches(nearest: np.ndarray, shared: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the pairs that are near, never meet in a batch, and are each other's nearest such."""
    each, is_apart = np.arange(len(nearest)), np.take_along_axis(shared, nearest, axis=1) < 0.3
    partners = np.where(is_apart.any(axis=1), nearest[each, is_apart.argmax(axis=1)], each)
    firsts = np.flatnonzero((partners[partners] == each) & (partners != each))
    return firsts, partners[firsts]


def _paired(is_one: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Join the nearest pairs, each group at most once: a small leaf is near to several, and must not link them."""
    target, is_used = np.arange(len(gaps)), np.zeros(len(gaps), bool)
    firsts, seconds = np.nonzero(is_one)
    for at in np.argsort(gaps[firsts, seconds], kind="stable"):
        if not is_used[pair := [firsts[at], seconds[at]]].any():
            target[pair], is_used[pair] = min(pair), True
    return target


def doublet_parents(profiles: Profiles, n_cells: np.ndarray) -> np.ndarray:
    """Return each population's own number or, if it is a mixture of two larger ones, that of its main part."""
    levels, errors, parents = profiles.levels, 1 / profiles.sizes, np.arange(len(n_cells))
    if not profiles.is_counts:
        return parents
    means = np.square(levels).astype(np.float64)
    scaled = means / np.sqrt(means.mean(axis=0) + 1)
    products = scaled @ scaled.T
    for group in np.argsort(-n_cells, kind="stable"):
        larger = np.flatnonzero((n_cells > 2 * n_cells[group]) & (parents == np.arange(len(parents))))
        if len(larger) < 2:
            continue
        first, second, share = _best_mixture(products, group, larger)
        mixture = np.sqrt(share * means[first] + (1 - share) * means[second])
        error = errors[group] + max(errors[first], errors[second])
        missed, *alone = (profiles.excess(levels[group], other, error) for other in (mixture, *levels[[first, second]]))
        # A gene that neither parent has makes a cell type, however well the rest fits.
        novelty = missed[levels[group] > 1.5 * np.maximum(levels[first], levels[second])].sum()
        if novelty < settings.LEAST_SEPARATION and missed.sum() < settings.MIXED * min(part.sum() for part in alone):
            parents[group] = first if share >= 0.5 else second
    return parents


def _best_mixture(products: np.ndarray, group: int, others: np.ndarray) -> tuple[int, int, float]:
    """Return the two others whose segment passes nearest to the group, and the first one's share."""
    across = products[others, group]
    around = products[np.ix_(others, others)] - across[:, None] - across + products[group, group]
    own = np.diag(around)
    lengths = np.maximum(own[:, None] + own - 2 * around, 1e-12)
    shares = np.clip((own - around) / lengths, 0, 1)
    first, second = divmod(int(np.argmin(own - 2 * shares * (own - around) + shares**2 * lengths)), len(others))
    return int(others[first]), int(others[second]), float(shares[first, second])
