"""Which features a solver gets to see."""

from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from ufs_scale.preprocess.screen import Screen

_STANDS_OUT = 1.0


class Request(NamedTuple):
    """What the user asked for, in positions and counts."""

    n_selected: int
    included: np.ndarray
    excluded: np.ndarray


def varying_features(screen: Screen, request: Request) -> np.ndarray:
    return np.setdiff1d(np.flatnonzero(screen.moments.within_batches), request.excluded)


def best_candidates(screen: Screen, standing_out: np.ndarray | None, request: Request, count: int) -> np.ndarray:
    """The markers of a few cells explain next to none of the variance, so up to a third go by `standing_out`."""
    varying = varying_features(screen, request)
    places = rankdata(-screen.scores[varying], method="ordinal")
    if standing_out is not None:
        scores = standing_out[varying]
        places = np.where(scores > _STANDS_OUT, np.minimum(places, 2 * rankdata(-scores, method="ordinal")), places)
    return np.union1d(varying[np.argsort(places, kind="stable")[:count]], np.intersect1d(request.included, varying))
