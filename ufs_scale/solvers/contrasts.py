"""What a panel does for the populations: how well it tells each from its nearest others, and marks it.

    confusion = WEIGHT sum_a log(1 + sum_b o_ab exp(-D_ab / (TAU s))) + OWN sum_a exp(-D_a / TAU)

D_ab adds up the chosen features' d'^2 between a and b, D_a those between a and whichever other population is
highest, and s grows with the noise that the features bring. docs/methods/panel.md has the reasons.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ufs_scale.blocked import kernels
from ufs_scale.blocked.kernels import Block
from ufs_scale.blocked.passes import Engine
from ufs_scale.blocked.tall import Tall
from ufs_scale.stages.moments import Moments
from ufs_scale.stages.populations.merging import batches_shared
from ufs_scale.stages.populations.profiles import squared_gaps

TAU = 3.0
OWN, FAINT = 3e-3, 1.0
"""The weight of a population without a marker of its own, and the d'^2 below which a feature is none."""
WEIGHT, FEW = 1e-3, 30
"""One confused population weighs this share of the targets' variance, and more in proportion once there are more
than a few: the eigenvectors then cannot hold them."""
OF_LABELS, OWN_OF_LABELS = 30.0, 5.0
"""Factors on those two weights for the user's own types."""
DOUBT, HALF_WEIGHT = 4.0, 20
"""A small type would draw the genes that differ in it by chance. So its squared errors count this many times, and a
type of this many cells weighs half."""
N_NEAREST = 12
FLOOR = 0.3
"""Added to every variance, in typical variances: a feature that is silent in two populations tells little."""
NOISE_SCALE = 30.0
"""The noise, in squared typical variances, at which s is the root of two."""
COHERENCE = 10.0
"""Noise that features share with a programme adds up instead of cancelling, and counts this much more."""
CONFOUNDED = 0.02
"""A ridge, which gives to the batches what could belong to either them or the populations."""
STRONGEST = 30 * TAU

_PAIRS_AT_ONCE = 256


class GroupMoments(NamedTuple):
    means: np.ndarray
    """Populations x features, free of the batches' means."""
    variances: np.ndarray
    make_up: np.ndarray
    """Each population's samples in each batch."""


def group_moments(
    values: Tall, groups: np.ndarray, batch: Tall, overall: Moments, columns: np.ndarray, engine: Engine
) -> GroupMoments:
    """One pass. The values are those of these columns. Samples in the group -1 belong to no population."""
    kernel = partial(_group_sums, int(groups.max()) + 2, len(overall.batch_sizes), overall.origin[columns])
    sums, squares, make_up = engine.sum(kernel, values, groups, batch)
    sizes = np.maximum(make_up.sum(axis=1, keepdims=True), 1)
    variances = np.maximum(squares / sizes - np.square(sums / sizes), 0)
    # Least squares for population + batch, with the batches eliminated: a batch's plain mean holds its make-up too.
    normal = np.diag((1 + CONFOUNDED) * sizes[:, 0]) - (make_up / make_up.sum(axis=0)) @ make_up.T
    means = np.linalg.solve(normal, sums - overall.of_batches_alone(make_up, columns)) * (1 + CONFOUNDED)
    return GroupMoments(means[1:], variances[1:], make_up[1:])


def _group_sums(
    count: int, n_batches: int, origin: np.ndarray, block: Block, groups: np.ndarray, batch: np.ndarray
) -> tuple[np.ndarray, ...]:
    places = groups + 1
    sums, squares = (
        kernels.group_sums(block, places, count, origin),
        kernels.group_squares(block, places, count, origin),
    )
    return sums, squares, kernels.cross_table(places, count, batch, n_batches)


def near_pairs(points: np.ndarray) -> np.ndarray:
    """Return a mask above the diagonal: one of the two is among the other's nearest."""
    nearest, is_near = np.argsort(squared_gaps(points), axis=1, kind="stable"), np.zeros((len(points),) * 2, bool)
    np.put_along_axis(is_near, nearest[:, : min(N_NEAREST, len(points) - 1)], True, axis=1)
    return np.triu(is_near | is_near.T, 1)


class Confusion:
    """The state of the sum above, as features are added."""

    def __init__(
        self,
        moments: GroupMoments,
        programme_shares: np.ndarray,
        unit: float,
        weight: float,
        priorities: np.ndarray | None,
    ) -> None:
        """`unit` is a typical variance, and `weight` a factor on the whole sum. Labels have `priorities`: a factor for
        each type on the diagonal, and above it the weight of a term for that pair alone."""
        means, variances = moments.means / np.sqrt(unit), moments.variances / unit
        sizes, overlap = moments.make_up.sum(axis=1), batches_shared(moments.make_up)
        count, usual = len(sizes), variances.mean(axis=0)
        self._weight, self._own_weight = weight * WEIGHT * max(1, count / FEW), weight * OWN
        errors = (variances + usual) / sizes[:, None]
        if priorities is None:
            priorities = np.eye(count)
        else:
            self._weight, self._own_weight = OF_LABELS * self._weight, OWN_OF_LABELS * self._own_weight
            errors, priorities = DOUBT * errors, priorities * np.minimum.outer(*[sizes / (sizes + HALF_WEIGHT)] * 2)
        self._first, self._second = np.nonzero(near_pairs(means / np.sqrt(usual + FLOOR)) | np.triu(priorities > 0, 1))
        self._of_groups, self._of_pairs = np.diag(priorities), priorities[self._first, self._second]
        self._overlap, self._count = overlap[self._first, self._second], count

        def left_over(a: Any, b: Any, least: float = 0) -> np.ndarray:
            signal = np.maximum(np.square(means[a] - means[b]) - errors[a] - errors[b], 0)
            separation = signal / ((variances[a] + variances[b]) / 2 + usual + FLOOR)
            return np.exp(-np.clip(separation - least, 0, STRONGEST) / TAU)

        self._pairs = np.empty((len(self._first), len(usual)))
        for start in range(0, len(self._first), _PAIRS_AT_ONCE):
            span = slice(start, start + _PAIRS_AT_ONCE)
            self._pairs[span] = left_over(self._first[span], self._second[span])
        each = np.arange(len(usual))
        runner_up, self._marked = np.argsort(means, axis=0, kind="stable")[-2:]
        self._marks = left_over((self._marked, each), (runner_up, each), FAINT) ** overlap[self._marked, runner_up]
        self._noise = np.square(usual) * (1 + COHERENCE * programme_shares) / NOISE_SCALE
        self.reset()

    def reset(self) -> None:
        self._distances, self._unmarked, self._total_noise = np.zeros(len(self._first)), self._of_groups.copy(), 1.0

    def gains(self) -> tuple[np.ndarray, np.ndarray]:
        """Return, to first order, what each feature's signal takes off the sum and what its noise adds."""
        stretch = np.sqrt(self._total_noise)
        terms = self._overlap * np.exp(-self._distances / stretch)
        rivals = np.bincount(self._first, terms, self._count) + np.bincount(self._second, terms, self._count)
        slopes = self._of_groups / (1 + rivals)
        weights = terms * (slopes[self._first] + slopes[self._second] + self._of_pairs / (1 + terms)) / stretch
        signal = self._weight * (weights.sum() - weights @ self._pairs)
        signal += self._own_weight * self._unmarked[self._marked] * (1 - self._marks)
        return signal, self._weight * (weights @ self._distances) / (2 * self._total_noise) * self._noise

    def add(self, features: np.ndarray) -> None:
        self._distances -= np.log(self._pairs[:, features]).sum(axis=1)
        self._total_noise += self._noise[features].sum()
        np.multiply.at(self._unmarked, self._marked[features], self._marks[features])
