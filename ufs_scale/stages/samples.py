"""The scanned input: its rows, a pilot sample of them, and how to normalise both. Nothing here is computed late."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ufs_scale._errors import InputError
from ufs_scale.blocked import kernels, records, tall
from ufs_scale.blocked.keys import digest
from ufs_scale.blocked.tall import Tall
from ufs_scale.io.matrix import LazyMatrix
from ufs_scale.stages.census import Census, fewest_in_a_cell, take_census
from ufs_scale.stages.normalization import Normalization, choose_normalization, logged_counts
from ufs_scale.stages.outliers import Fence, fit_fence
from ufs_scale.stages.populations.spaces import CountSpace
from ufs_scale.stages.run import Run
from ufs_scale.stages.scan import Scan, scan


class Given(NamedTuple):
    """What the user handed over beside the matrix, checked."""

    allowed: np.ndarray
    batch: np.ndarray
    embedding: np.ndarray | None
    graph: sp.csr_array | None


class Reading(NamedTuple):
    """How the input is read."""

    normalize: str | None
    pilot_size: int
    seed: int
    robust: bool
    drops_copies: bool
    keeps_every_row: bool = False


@dataclass(frozen=True)
class Samples:
    run: Run
    values: Tall
    """As given, in floats."""
    batch: Tall
    """In the blocks of `values`."""
    given: Given
    scan: Scan
    normalization: Normalization
    count_space: CountSpace | None
    """How to read the input as counts. None if it is no expression data, or if the user gave a geometry."""
    fence: Fence | None
    census: Census | None
    """Which rows of the input are left out, if any."""
    input_key: str
    scan_key: str

    @property
    def shape(self) -> tuple[int, int]:
        return self.values.shape

    @property
    def pilot_is_everything(self) -> bool:
        return len(self.scan.pilot_rows) == self.shape[0]

    @property
    def pilot_batch(self) -> np.ndarray:
        return self.given.batch[self.scan.pilot_rows]

    @property
    def is_log_expression(self) -> bool:
        return self.count_space is not None and (self.count_space.is_logged or self.normalization.is_log)

    @property
    def values_key(self) -> str:
        """Name the values that every later stage sees."""
        return self.run.key(self.input_key, self.normalization.is_log, *(self.fence or ()))

    def normalised(self, columns: np.ndarray | None = None) -> Tall:
        return self._prepared(self.values, columns)

    def normalised_pilot(self, columns: np.ndarray | None = None) -> Tall:
        """The driver holds the pilot, so pass over this with a local engine."""
        return self._prepared(tall.in_blocks(self.scan.pilot, self.run.engine.block_entries), columns)

    def outlier_factors(self) -> Tall:
        """Return by how much each sample is pulled in, or None if none is."""
        if self.fence is None:
            return None
        return tall.mapped(self.fence.factors, replace(self, fence=None).normalised(), like=np.empty(0))

    def for_every_row(self, values: np.ndarray, fill: float = 0) -> np.ndarray:
        """Spread values over the input's rows: a copy gets its original's, and a near-empty barcode the fill."""
        if self.census is None:
            return values
        spread = values[self.census.stand_ins]
        spread[self.census.stand_ins < 0] = fill
        return spread

    def _prepared(self, values: Tall, columns: np.ndarray | None) -> Tall:
        if not 1e-15 < max(self.scan.highest, -self.scan.lowest) < 1e15:
            values = tall.astype(values, np.float64)  # squares would leave float32's range
        if self.normalization.is_log and self.fence is None:
            return tall.log_normalised(values, columns)
        values = tall.log_normalised(values) if self.normalization.is_log else values
        values = values if self.fence is None else tall.mapped(self.fence.pull_in, values)
        return values if columns is None else tall.columns(values, columns)


def usable_samples(run: Run, matrix: LazyMatrix, given: Given, reading: Reading) -> Samples:
    """Scan the input. If the pilot has near-empty barcodes or unwanted copies, find them all and scan the rest."""
    source, engine = matrix._source, run.engine
    if source.is_slow and reading.pilot_size < source.shape[0]:
        with run.timed("unpack"):
            values = records.copy_of(engine, source.fingerprint(), partial(source.array, engine))
    else:
        values = source.array(engine)
    key = (source.fingerprint() or digest(engine.map(digest, values))) if run.is_kept else ""
    samples = _scanned(run, matrix, tall.astype(values, kernels.float_type(source.dtype)), given, reading, key, None)
    if reading.keeps_every_row or (census := _census(samples, reading.drops_copies)) is None:
        return samples
    is_kept, values = census.reasons == 0, samples.values
    del samples
    given, key = _of_some_rows(given, is_kept), run.key(key, is_kept)
    return _scanned(run, matrix, engine.masked(values, is_kept), given, reading, key, census, is_kept)


def with_pilot(samples: Samples, found: Scan, key: str, robust: bool) -> Samples:
    """Return the samples with all that is fitted to a pilot fitted to this one."""
    given, space = samples.given, None
    if given.embedding is None and given.graph is None:
        is_logged = logged_counts(found, samples.normalization)
        space = None if is_logged is None else CountSpace(given.allowed, is_logged).fitted(found.pilot)
    samples = replace(samples, scan=found, scan_key=key, count_space=space, fence=None)
    if not robust:
        return samples
    return replace(
        samples, fence=fit_fence(samples.normalised_pilot(), samples.pilot_batch, samples.run.engine.local())
    )


def _scanned(
    run: Run,
    matrix: LazyMatrix,
    values: Tall,
    given: Given,
    reading: Reading,
    input_key: str,
    census: Census | None,
    is_kept: np.ndarray | None = None,
) -> Samples:
    engine, is_whole = run.engine, reading.pilot_size >= values.shape[0]
    key = run.key(input_key, None if is_whole else (reading.pilot_size, reading.seed))
    found = run.stage(
        "scan", key, Scan, partial(scan, values, reading.pilot_size, reading.seed, matrix.feature_names, engine)
    )
    if is_whole and not engine.client:
        values = tall.in_blocks(found.pilot, engine.block_entries)
    normalization = choose_normalization(reading.normalize, found, matrix, is_kept)
    batch = engine.beside(given.batch, values)
    samples = Samples(run, values, batch, given, found, normalization, None, None, census, input_key, key)
    return with_pilot(samples, found, key, reading.robust)


def _census(samples: Samples, with_copies: bool) -> Census | None:
    run, pilot, space = samples.run, samples.scan.pilot, samples.count_space
    kinds = fewest_in_a_cell(pilot, space) if samples.scan.lowest >= 0 else 0, with_copies
    census = take_census(tall.in_blocks(pilot, run.engine.block_entries), space, *kinds, run.engine.local())
    if census.reasons.any() and not samples.pilot_is_everything:
        key = run.key(samples.input_key, kinds, space and space.is_logged)
        census = run.stage("census", key, Census, partial(take_census, samples.values, space, *kinds, run.engine))
    return census if census.reasons.any() else None


def _of_some_rows(given: Given, is_kept: np.ndarray) -> Given:
    graph = None if given.graph is None else given.graph[is_kept][:, is_kept]
    if graph is not None and not graph.nnz:
        raise InputError("Every edge of the graph leads to a repeated or near-empty row. Build it without those rows.")
    batch = given.batch[is_kept]
    batch = (np.cumsum(kernels.group_sizes(batch) > 0, dtype=np.int32) - 1)[batch]
    return Given(given.allowed, batch, None if given.embedding is None else given.embedding[is_kept], graph)
