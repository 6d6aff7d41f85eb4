"""Where the samples lie, by the pilot's principal components or by what the user gave."""

import numpy as np

from ufs_scale.preprocess.embed import N_DIMENSIONS, Projection, fit_projection
from ufs_scale.preprocess.samples import Samples


def embedding_of(samples: Samples) -> tuple[Projection, str]:
    """Fit the projection to the pilot. Also return its key."""
    run, given = samples.run, samples.given

    def compute() -> Projection:
        pilot = samples.normalised_pilot(), samples.pilot_batch, run.engine.local()
        return fit_projection(*pilot, int(given.batch.max()) + 1, given.allowed, samples.scan.lowest < 0, N_DIMENSIONS)

    key = run.key(samples.scan_key, samples.values_key, given.allowed, given.batch)
    return run.stage("embed", key, Projection, compute), key


def pilot_points(samples: Samples, projection: Projection, given: np.ndarray | None) -> np.ndarray:
    if given is not None:
        return given[samples.scan.pilot_rows]
    local = samples.run.engine.local()
    return np.concatenate(local.map(projection.place, samples.normalised_pilot(), samples.pilot_batch))
