"""A selector's view of a random sample: its normalised values and its embedding."""

from typing import Any, NamedTuple

import numpy as np

from ufs_scale._progress import quietly
from ufs_scale.blocked.kernels import Block
from ufs_scale.blocked.workspace import Workspace
from ufs_scale.io.matrix import LazyMatrix
from ufs_scale.selectors.base import Selector
from ufs_scale.stages.inputs import checked_given
from ufs_scale.stages.problem import Request
from ufs_scale.stages.run import Run
from ufs_scale.stages.samples import usable_samples
from ufs_scale.stages.structure import embedding_of, given_points, pilot_points


class Pilot(NamedTuple):
    rows: np.ndarray
    values: Block
    points: np.ndarray
    batch: np.ndarray
    n_signals: int


def embedded_pilot(selector: Selector, matrix: LazyMatrix, request: Request, *beside: Any) -> Pilot:
    """Take the batch, the embedding and the graph as `fit` does."""
    with quietly(warnings_too=True):
        given = checked_given(matrix, request.excluded, *beside)
    reading = selector._reading(matrix)._replace(drops_copies=False)
    engine = selector._engine(matrix, request, given, reading)
    with (
        quietly(warnings_too=True),
        Workspace(selector.work_dir, engine.client, matrix._source.fingerprint) as workspace,
    ):
        samples = usable_samples(Run(matrix._source.engine(workspace, engine)), matrix, given, reading)
        rows, projection, points = samples.scan.pilot_rows, embedding_of(samples)[0], given_points(samples.given)
        return Pilot(
            rows if samples.census is None else np.flatnonzero(samples.census.reasons == 0)[rows],
            engine.local().gather(samples.normalised_pilot()),
            pilot_points(samples, projection) if points is None else points[rows],
            samples.pilot_batch,
            projection.n_signals,
        )
