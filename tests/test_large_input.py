"""The path that large input takes, reached here with a small pilot and a low threshold for the store."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from dask.callbacks import Callback
from helpers import configured, shared, uses_pynndescent
from numpy.testing import assert_array_equal

from ufs_scale import DHLFS, SOGFS, URLUFS, ConcaveRSR
from ufs_scale.blocked import tall, zarr_blocks
from ufs_scale.blocked.passes import Engine
from ufs_scale.datasets import simulate_counts
from ufs_scale.graph import neighbors

SETTINGS = {"n_features_to_select": 30, "normalize": "log", "random_state": 0}


@pytest.mark.parametrize("kind", [URLUFS, DHLFS])
@pytest.mark.parametrize("pilot_size", [400, None])
@uses_pynndescent
def test_graphs_cover_all_samples_come_from_pynndescent_and_are_built_in_the_subspace(
    kind, pilot_size, sparse_cells, monkeypatch
):
    import pynndescent

    searched, real = [], pynndescent.NNDescent
    monkeypatch.setattr(
        pynndescent, "NNDescent", lambda data, **options: searched.append(data) or real(data, **options)
    )
    monkeypatch.setattr(neighbors, "exact_neighbors", lambda *_: pytest.fail("fell back to exact search"))
    selector = kind(neighbors="approximate", pilot_size=pilot_size, **SETTINGS).fit(sparse_cells.counts)
    (subspace,) = searched
    factor = selector.modules_ if kind is URLUFS else selector.projection_
    assert subspace.shape == (1_500, factor.shape[1])
    assert selector.neighbor_recall_ > 0.9
    assert selector.neighbor_edge_length_ < 1.01
    assert sparse_cells.is_marker[selector.get_support()].sum() >= 27


@pytest.mark.parametrize("selector", [URLUFS(), DHLFS(), ConcaveRSR(), ConcaveRSR(p=0)], ids=repr)
def test_every_product_is_a_dask_pass_over_zarr_blocks(selector, sparse_cells, monkeypatch):
    reads, computations, read = [], [], zarr_blocks.read_block

    def watched(folder, number, like, lease):
        reads.extend([number] * sp.issparse(like) * (like.shape[1:] <= (200,)))
        return read(folder, number, like, lease)

    monkeypatch.setattr(zarr_blocks, "read_block", watched)
    with Callback(start=computations.append), configured(in_memory_entries=0, block_entries=400_000, block_rows=500):
        selector.set_params(pilot_size=600, n_candidates=200, **SETTINGS).fit(sparse_cells.counts)
    passes = selector.stages_["solve"]["passes"]
    assert len(computations) >= selector.n_passes_ > passes > 1
    assert selector.converged_
    assert len(set(reads)) > 2
    assert len(reads) >= passes * len(set(reads))
    assert sparse_cells.is_marker[selector.get_support()].sum() >= 28


def test_starting_from_a_pilot_gives_nearly_the_same_selection(seeker, sparse_cells):
    piloted, again, whole = (
        seeker(pilot_size=size, n_candidates=300, **SETTINGS).fit(sparse_cells.counts) for size in (500, 500, None)
    )
    assert shared(piloted, whole) >= (22 if seeker is SOGFS else 27)  # its graph's components change by jumps
    assert_array_equal(piloted.scores_, again.scores_)


def test_a_sample_outside_the_pilot_reaches_the_result(kind, cells):
    in_pilot = np.random.default_rng(0).choice(600, 200, replace=False)
    X = cells.counts.toarray()
    changed = X.copy()
    changed[np.setdiff1d(np.arange(600), in_pilot)[-1], cells.is_marker] += 5
    before, after = (kind(pilot_size=200, **SETTINGS).fit(values).raw_scores_ for values in (X, changed))
    assert np.nanmax(np.abs(before - after)) > 1e-6 * np.nanmax(before)


def test_no_n_by_n_array_is_made(kind):
    n = 16_000
    X = simulate_counts(n_cells=n, n_genes=120, reads_per_cell=200).counts
    tracemalloc.start()
    try:
        kind(**SETTINGS | ({"max_iter": 3, "tol": 0} if hasattr(kind, "tol") else {})).fit(X)
        assert tracemalloc.get_traced_memory()[1] < n * n / 2
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("selector", [ConcaveRSR(), ConcaveRSR(p=0), ConcaveRSR(n_components=None), DHLFS()], ids=repr)
def test_wide_input_makes_no_d_by_d_array(selector, rng):
    d = 16_000
    tracemalloc.start()
    try:
        selector.set_params(n_candidates=None).fit(rng.normal(size=(30, d)))
        assert tracemalloc.get_traced_memory()[1] < d * d / 2
    finally:
        tracemalloc.stop()


def test_a_sum_over_many_blocks_holds_few_partial_sums():
    rows = tall.in_blocks(np.ones((256, 1)), 1)
    tracemalloc.start()
    try:
        total = Engine(n_threads=1).sum(lambda block: np.full(500_000, block.sum()), rows)
        assert tracemalloc.get_traced_memory()[1] < 5.5 * total.nbytes
    finally:
        tracemalloc.stop()
    assert rows.npartitions == total[0] == 256


@pytest.mark.parametrize("selector", [URLUFS(), DHLFS(), ConcaveRSR(), ConcaveRSR(p=0)], ids=repr)
def test_the_papers_methods_keep_the_markers_of_a_population_that_the_pilot_barely_holds(selector):
    data = simulate_counts(n_cells=12_000, n_genes=500, reads_per_cell=800, rare_fraction=0.003)
    selector.set_params(**SETTINGS | {"n_features_to_select": 60, "pilot_size": 1_000}).fit(data.counts)
    assert selector.get_support()[data.marker_of == 5].sum() >= 8


@pytest.mark.parametrize(("kind", "factor"), [(URLUFS, "modules_"), (DHLFS, "projection_"), (ConcaveRSR, "coef_")])
def test_the_papers_methods_take_as_many_components_as_there_are_types(kind, factor):
    data = simulate_counts(n_cells=1_800, n_genes=700, n_types=36, markers_per_type=8)
    selector = kind(**SETTINGS | {"n_features_to_select": 150, "n_candidates": 350}).fit(data.counts)
    assert 35 <= getattr(selector, factor).shape[1] <= 37
    assert len(set(data.marker_of[selector.get_support()]) - {-1}) >= 35
