"""The candidates' normalised columns, which a solver reads in each of its passes, and what lies in the same blocks."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ufs_scale.blocked import kernels, tall
from ufs_scale.blocked.passes import setting
from ufs_scale.blocked.tall import Tall
from ufs_scale.solvers.structure import Structure


class WorkingSet(NamedTuple):
    values: Tall
    batch: Tall
    points: Tall
    metacells: Tall
    input_rows: Tall = None
    """Where each sample came from, if they are ordered by region."""


class _Values(NamedTuple):
    values: Tall


def working_set(structure: Structure, candidates: np.ndarray, is_stored: bool) -> WorkingSet:
    """What fits in one block stays in memory."""
    samples, run = structure.samples, structure.samples.run
    engine, is_one_block = run.engine.uncounted(), samples.shape[0] <= block_height(structure, candidates)
    beside = samples.batch, structure.screened.points, structure.screened.metacells
    if not is_stored:
        return WorkingSet(samples.normalised(candidates), *beside)

    def stored() -> _Values:
        return _Values((run.engine.gather if is_one_block else run.engine.stored)(samples.normalised(candidates)))

    values = run.stage("store", run.key(samples.values_key, candidates), _Values, stored).values
    values = engine.gather(values) if is_one_block else values
    return WorkingSet(values, *(engine.beside(array, values) for array in beside))


def block_height(structure: Structure, candidates: np.ndarray) -> int:
    """Twice an input block's size: nothing is normalised any more, and taller blocks have smaller halos."""
    samples, per_row = structure.samples, float(len(candidates))
    if sp.issparse(tall.no_rows(samples.values)):
        some = kernels.glimpse(samples.scan.pilot)
        per_row = kernels.count_nonzero(some)[candidates].sum() / some.shape[0]
    row_cost = per_row + tall.ROW_COST * max(1, structure.width / 25)
    return setting("block-rows", max(1, int(2 * samples.run.engine.block_entries / row_cost)))
