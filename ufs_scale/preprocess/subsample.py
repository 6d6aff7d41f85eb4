"""A random sample of the rows in memory, for work that is done on a sample by design."""

from ufs_scale.blocked import tall
from ufs_scale.blocked.cluster import active_client
from ufs_scale.blocked.kernels import float_type
from ufs_scale.blocked.workspace import Workspace
from ufs_scale.io.matrix import LazyMatrix
from ufs_scale.preprocess.normalization import Normalization, choose_normalization
from ufs_scale.preprocess.samples import recovered
from ufs_scale.preprocess.scan import Scan, scan


def draw_sample(matrix: LazyMatrix, size: int, seed: int) -> Scan:
    """One pass. The values are the input's own."""
    with Workspace(client=active_client(), check_input=matrix._source.fingerprint) as workspace:
        engine = matrix._source.engine(workspace)
        values = tall.astype(matrix._source.array(engine), float_type(matrix.dtype))
        return scan(values, size, seed, matrix.feature_names, engine)


def draw_recovered(matrix: LazyMatrix, size: int, seed: int, normalize: str | None) -> tuple[Scan, Normalization]:
    """The values are what the normalisation starts from."""
    sample = draw_sample(matrix, size, seed)
    normalization = choose_normalization(normalize, sample, matrix, seed)
    return recovered(sample, normalization), normalization
