"""The candidates' normalised columns, which a solver reads in each of its passes, and what lies in the same blocks."""

from functools import partial
from typing import Literal, NamedTuple

import numpy as np
import scipy.sparse as sp

from ufs_scale.blocked import kernels, parcels, tall
from ufs_scale.blocked.kernels import Block
from ufs_scale.blocked.keys import digest
from ufs_scale.blocked.passes import Engine, setting
from ufs_scale.blocked.tall import Tall
from ufs_scale.graph.centres import nearest_centre
from ufs_scale.graph.shards import regions
from ufs_scale.solvers.structure import Structure

Layout = Literal["unstored", "input order", "by region"]

_REGION_SIZE, _MOST_REGIONS = 5_000, 4_096


class WorkingSet(NamedTuple):
    values: Tall
    batch: Tall
    points: Tall
    metacells: Tall
    input_rows: Tall = None
    """Where each sample came from, if they are ordered by region."""
    order_key: str = ""


class _Values(NamedTuple):
    values: Tall


def working_set(structure: Structure, candidates: np.ndarray, layout: Layout) -> tuple[WorkingSet, str]:
    """Also return a key that names the samples and their order. What fits in one block stays in memory."""
    samples, run = structure.samples, structure.samples.run
    engine, height = run.engine.uncounted(), _height(structure, candidates)
    beside = samples.batch, structure.screened.points, structure.screened.metacells
    key, is_one_block = run.key(samples.values_key, candidates), samples.shape[0] <= height

    def stored() -> _Values:
        return _Values((run.engine.gather if is_one_block else run.engine.stored)(samples.normalised(candidates)))

    def ordered() -> WorkingSet:
        return _by_region(WorkingSet(samples.normalised(candidates), *beside), height, run.engine)

    if layout == "unstored":
        return WorkingSet(samples.normalised(candidates), *beside), structure.key
    if layout == "by region" and not is_one_block:
        rows = run.stage("store", run.key(key, structure.key, height), WorkingSet, ordered)
        return rows, run.key(structure.key, rows.order_key)
    values = run.stage("store", key, _Values, stored).values
    values = engine.gather(values) if is_one_block else values
    return WorkingSet(values, *(engine.beside(array, values) for array in beside)), structure.key


def _height(structure: Structure, candidates: np.ndarray) -> int:
    """Twice an input block's size: nothing is normalised any more, and taller blocks have smaller halos."""
    samples, per_row = structure.samples, float(len(candidates))
    if sp.issparse(tall.no_rows(samples.values)):
        some = kernels.glimpse(samples.scan.pilot)
        per_row = kernels.count_nonzero(some)[candidates].sum() / some.shape[0]
    row_cost = per_row + tall.ROW_COST * max(1, structure.width / 25)
    return setting("block-rows", max(1, int(2 * samples.run.engine.block_entries / row_cost)))


def _by_region(given: WorkingSet, height: int, engine: Engine) -> WorkingSet:
    """One pass over the matrix sends each row to its new block. The order does not depend on the blocks' height."""
    values, aside = tall.chunked(given.values), engine.uncounted()
    n, points = values.shape[0], aside.beside(given.points, values)
    centres = regions(points, int(np.clip(n // _REGION_SIZE, 16, _MOST_REGIONS)), aside)
    places = _places(aside.map(partial(_regions, centres), points), len(centres))
    order_key, places = digest(places), aside.beside(places, values)
    kernel, bounds = partial(_addressed, height, tall.no_rows(values)), tall.even_bounds(n, height)
    arrays = values, given.batch, points, given.metacells, tall.row_numbers(values)
    inbox = parcels.send(engine, kernel, *arrays, places, bounds=bounds)
    return WorkingSet(*aside.write(_in_order, inbox)[:-1])._replace(order_key=order_key)


def _regions(centres: np.ndarray, points: np.ndarray) -> np.ndarray:
    return nearest_centre(points, centres).astype(np.uint16)


def _places(runs: list[np.ndarray], n_regions: int) -> np.ndarray:
    """Return each row's place in a stable sort by region, without the 16 bytes a row that sorting takes."""
    sizes = sum(np.bincount(run, minlength=n_regions) for run in runs)
    free, places, first = np.cumsum(sizes) - sizes, np.empty(np.sum(sizes), np.int32), 0
    for run in runs:
        order, counts = np.argsort(run, kind="stable"), np.bincount(run, minlength=n_regions)
        places[first + order] = np.arange(len(run)) + np.repeat(free - np.cumsum(counts) + counts, counts)
        free, first = free + counts, first + len(run)
    return places


def _addressed(height: int, like: Block, values: Block, *others: np.ndarray) -> tuple:
    return others[-1] // height, kernels.like(values, like), *others


def _in_order(arrived: tuple[Block, ...]) -> tuple:
    *arrays, places = arrived
    order = np.argsort(places)
    return *(array[order] for array in arrays), 0
