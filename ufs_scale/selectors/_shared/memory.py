"""How much memory a fit needs, estimated before it starts. `benchmarks/memory_limit.py` checks the constants."""

from typing import NamedTuple

from ufs_scale._errors import InputError
from ufs_scale.blocked.budget import LIBRARIES, NUMBA, PYNNDESCENT, size_text
from ufs_scale.blocked.kernels import float_type
from ufs_scale.blocked.loops import COMPILE_AFTER_ENTRIES
from ufs_scale.graph.regions import region_size
from ufs_scale.graph.search import MOST_POINTS_FOR_EXACT, NeighborSearch
from ufs_scale.io.matrix import LazyMatrix
from ufs_scale.populations.settings import MOST_SAMPLE_ENTRIES, SAMPLE_PILOTS
from ufs_scale.preprocess.embed import N_DIMENSIONS, N_FEATURES
from ufs_scale.preprocess.samples import Given
from ufs_scale.preprocess.screen import SAMPLES_PER_METACELL
from ufs_scale.solvers.problem import Needs
from ufs_scale.solvers.structure import USUAL_WIDTH, most_metacells, widest

EXACT_LIMIT = 6_000
"""The most samples, and the most candidate features, that an exact solver takes."""

_A_SAMPLE, _A_FEATURE = 16, 200
_A_REGIONS_POINT = 12_000
"""In a region of the largest size: its finalists, sparse and dense, and its search."""
_REPORT = 250e6


class Demand(NamedTuple):
    held: float
    """By the driver, whatever the size of a block."""
    per_thread: float
    """Beside the thread's block."""


def exact_bytes(n_samples: int, n_candidates: int) -> float:
    return 8.0 * (8 * n_samples**2 + 4 * n_samples * n_candidates + 5 * n_candidates**2)


def refuse_if_too_large_for_exact(n_samples: int, n_candidates: int) -> None:
    if max(n_samples, n_candidates) > EXACT_LIMIT:
        raise InputError(
            f"solver='exact' takes at most {EXACT_LIMIT:,} samples and {EXACT_LIMIT:,} candidate features. "
            f"{n_samples:,} x {n_candidates:,} would need about {size_text(exact_bytes(n_samples, n_candidates))} "
            "of memory. Use solver='scalable', and `validate` to compare the two on a sample."
        )


def fit_demand(
    matrix: LazyMatrix, given: Given, pilot_size: int, needs: Needs, solver_bytes: float, n_explained: int
) -> Demand:
    """The stages run one after another, so beside what is held throughout only the largest counts."""
    source, (n, d), n_batches = matrix._source, matrix.shape, int(given.batch.max()) + 1
    whole = source.n_entries * (float_type(source.dtype).itemsize + 4 * source.is_sparse)
    pilot, finds_populations = whole * pilot_size / n, needs.finds_populations or needs.is_widened
    width = widest(n) if needs.is_widened else USUAL_WIDTH
    n_clusters = min(most_metacells(width), max(pilot_size // SAMPLES_PER_METACELL, 20))
    clusters, embedded = 8.0 * min(d, source.n_entries) * n_clusters, min(d, N_FEATURES)
    batches = min(8.0 * d * n_batches, 12.0 * source.n_entries + 16.0 * embedded * n_batches)

    always = LIBRARIES + pilot + _A_SAMPLE * n + _A_FEATURE * d
    always += NUMBA * (finds_populations or (source.is_sparse and 10 * source.n_entries > COMPILE_AFTER_ENTRIES))
    always += 0 if given.embedding is None else given.embedding.nbytes
    always += 0 if given.graph is None else 36 * given.graph.nnz
    # A small file is loaded whole. An array that the caller holds is not ours to count.
    always += whole * (not source.is_lazy and "/" in matrix._origin)

    always += (2.2 * pilot + 50e6) * bool(n_explained)  # a report fits again while it holds its own sample

    cells = 8.0 * source.n_entries * pilot_size / n
    sample = max(cells / 2, min(SAMPLE_PILOTS * cells, 8.0 * MOST_SAMPLE_ENTRIES)) if pilot_size < n else cells
    copies = 2.4 if pilot_size < n else 1  # a sample is stacked from pieces, as the pilot is
    stages = [
        max(pilot, min(7 * pilot, 200e6)),  # the scan, and recognising the values
        (copies * sample + clusters + min(1.5 * cells, 180e6)) * finds_populations,
        pilot / 2 + 16.0 * embedded**2 + 2.8 * batches,
        2.8 * (clusters + batches),
        clusters + batches + solver_bytes,
        (2 * pilot + _REPORT + n_explained * (16.0 * pilot_size + 40 * n_explained + 1e5)) * bool(n_explained),
    ]
    region = _A_REGIONS_POINT * region_size() * (needs.has_regions and n > MOST_POINTS_FOR_EXACT)
    return Demand(always + max(stages), max(1.5 * (clusters + batches), region))


def factor_width(n_clusters: int | str, n_samples: int) -> int:
    return widest(n_samples) if isinstance(n_clusters, str) else n_clusters


def search_bytes(neighbors: str, n_samples: int, n_neighbors: int, n_held: int) -> float:
    """Take how many samples' neighbours and graphs the driver holds."""
    is_approximate = NeighborSearch(neighbors, 0).is_approximate(n_samples)
    return PYNNDESCENT * is_approximate + n_held * (60.0 * n_neighbors + 24 * N_DIMENSIONS)


def guide_bytes(n_labels: int, n_features: int, n_candidates: int) -> float:
    """Return the size of the labels' moments in all features, with their temporaries, and of their pairs."""
    return 8.0 * n_labels * (8 * n_features + 10 * n_candidates)


def gram_bytes(n_samples: int, n_candidates: int) -> float:
    """Return the size of the few matrices that a direct solve on the shorter side holds."""
    return 8.0 * 8 * n_candidates * min(n_samples, n_candidates)


def spectrum_bytes(n_samples: int) -> float:
    """Return the size of the graph in float64 and of the Lanczos vectors for 20 eigenvectors."""
    return 1_500.0 * n_samples
