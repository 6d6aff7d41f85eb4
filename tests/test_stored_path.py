"""Blocks in zarr, ordered by region and searched in shards, against the dense twin and against scipy."""

from functools import partial
from unittest.mock import Mock

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from dask.callbacks import Callback
from helpers import configured, disagreement, log_normalised, planted, quick, uses_pynndescent
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.neighbors import kneighbors_graph

from ufs_scale import DHLFS, URLUFS, ConcaveRSR
from ufs_scale.blocked import parcels, tall
from ufs_scale.blocked.centred import Centred
from ufs_scale.blocked.passes import Engine
from ufs_scale.blocked.workspace import DamagedStore, Workspace
from ufs_scale.datasets import simulate_counts
from ufs_scale.exact import graphs as dense_graphs
from ufs_scale.graph import neighbors, products
from ufs_scale.graph.neighbors import exact_neighbors
from ufs_scale.graph.search import NeighborSearch
from ufs_scale.solvers import ordering

COUNTS = simulate_counts(n_cells=300, n_genes=120, reads_per_cell=300)
ORDERS = {
    "as drawn": np.arange(300),
    "by type": np.argsort(COUNTS.labels, kind="stable"),
    "reversed, with copies": np.r_[299:19:-1, 100:120],
}
LAYOUTS = [
    ("as drawn", {"block_entries": 50_000, "block_rows": 170, "shard_size": 90, "in_memory_entries": 0}),
    ("by type", {"block_entries": 9_000, "block_rows": 43, "shard_size": 60}),
    ("reversed, with copies", {"block_entries": 30_000, "block_rows": 299, "in_memory_entries": 0}),
]
PER_SAMPLE = {URLUFS: "memberships_", DHLFS: "hyperedge_weights_", ConcaveRSR: "sample_weights_"}


@pytest.mark.parametrize(("order", "sizes"), LAYOUTS, ids=[order for order, _ in LAYOUTS])
@pytest.mark.parametrize("kind", PER_SAMPLE)
def test_each_iterate_is_the_dense_twins(kind, order, sizes):
    X, batch = COUNTS.counts[ORDERS[order]].astype(np.float64), ORDERS[order] % 2
    model = {"normalize": "log", "n_features_to_select": 20, "max_iter": 4, "p": 1}
    twin = quick(kind, solver="exact", **model).fit(X, batch=batch)
    with configured(**sizes):
        stored = quick(kind, **model).fit(X, batch=batch)
    assert len(stored.objective_) == 4
    assert_allclose(stored.objective_, twin.objective_, rtol=1e-7)
    assert disagreement(twin.raw_scores_, stored.raw_scores_) < 1e-6
    assert disagreement(getattr(twin, PER_SAMPLE[kind]), getattr(stored, PER_SAMPLE[kind])) < 1e-6


@pytest.mark.parametrize("kind", [URLUFS, DHLFS])
def test_the_users_graph_follows_the_samples_into_their_order(kind):
    X = COUNTS.counts.astype(np.float64)
    graph = kneighbors_graph(log_normalised(X), 8)
    twin = quick(kind, solver="exact", normalize="log").fit(X, graph=graph)
    with configured(block_rows=70):
        assert disagreement(twin.raw_scores_, quick(kind, normalize="log").fit(X, graph=graph).raw_scores_) < 1e-6


def test_ties_go_to_the_first_sample_of_the_input_whatever_the_order():
    X, grid = planted(), np.column_stack(np.divmod(np.random.default_rng(0).permutation(240), 16)).astype(float)
    twin = quick(DHLFS, solver="exact").fit(X, embedding=grid)
    with configured(block_rows=100):
        assert disagreement(twin.raw_scores_, quick(DHLFS).fit(X, embedding=grid).raw_scores_) < 1e-6


def test_a_dask_array_whose_blocks_are_not_as_it_declares(tmp_path):
    X = COUNTS.counts.toarray()
    mixed = da.from_array(X, chunks=(100, -1)).map_blocks(
        lambda block, block_id=None: sp.csr_array(block, dtype=float) if block_id[0] else block, meta=X[:0]
    )
    with configured(block_rows=150):
        on_disk = quick(ConcaveRSR, pilot_size=100, work_dir=tmp_path, random_state=0).fit(mixed)
    assert (
        disagreement(quick(ConcaveRSR, pilot_size=100, random_state=0).fit(X).raw_scores_, on_disk.raw_scores_) < 1e-3
    )


def test_other_blocks_reuse_the_solution_and_only_what_is_named_stays(tmp_path):
    with configured(block_rows=130):
        first = quick(URLUFS, work_dir=tmp_path, random_state=0).fit(planted())
    with configured(block_rows=90):
        second = quick(URLUFS, work_dir=tmp_path, random_state=0).fit(planted())
    assert second.stages_["solve"]["reused"]
    assert_array_equal(second.memberships_, first.memberships_)
    records = [np.load(path) for path in tmp_path.glob("*/*.npz")]
    named = {tmp_path / str(record[key]) for record in records for key in record if key.endswith(".folder")}
    for record in records:
        record.close()
    assert named == set(tmp_path.glob("*/blocks-*/*"))


@uses_pynndescent
def test_regions_too_small_for_the_neighbours_make_one_shard(rng):
    points = 100 * np.eye(5)[np.arange(50) % 5] + rng.normal(size=(50, 5))
    with configured(shard_size=10):
        assert_array_equal(
            NeighborSearch("approximate", 0)(points, 10, Engine()).indices, exact_neighbors(points, 10).indices
        )


@pytest.mark.parametrize(
    "selector", [URLUFS(), URLUFS(share_search=False), URLUFS(rebuild_every=None), DHLFS(), DHLFS(radius=0.8)], ids=repr
)
def test_graphs_inside_regions_give_the_twins_answer_on_the_same_edges(selector, monkeypatch):
    X, blocks, in_order, every_pair = planted(300, 30), [], ordering._in_order, dense_graphs.squared_distances
    monkeypatch.setattr(ordering, "_in_order", lambda got: blocks.append(got[5]) or in_order(got))
    monkeypatch.setattr(neighbors, "approximate_neighbors", lambda points, k, *_, **__: exact_neighbors(points, k))
    monkeypatch.setattr(products.parcels, "send", counted := Mock(wraps=parcels.send))
    with configured(shard_size=70, in_memory_entries=0):
        stored = clone(selector).set_params(neighbors="approximate", max_iter=3, tol=0).fit(X)
    assert counted.call_count == 1 < 3 <= len(blocks)

    region = np.repeat(np.arange(len(blocks)), list(map(len, blocks)))[np.argsort(np.concatenate(blocks))]
    is_far = region[:, None] != region
    monkeypatch.setattr(dense_graphs, "squared_distances", lambda points: np.where(is_far, 1e9, every_pair(points)))
    twin = clone(selector).set_params(solver="exact", max_iter=3, tol=0).fit(X)
    assert_allclose(stored.objective_, twin.objective_, rtol=1e-7)
    assert disagreement(twin.raw_scores_, stored.raw_scores_) < 1e-6
    assert stored.neighbor_recall_ < 1 < stored.neighbor_edge_length_


@given(st.lists(st.integers(0, 400), min_size=1, max_size=12).filter(any))
def test_no_block_of_regions_is_tiny_or_too_tall(sizes):
    bounds = ordering._bounds(np.array(sizes), 100)
    assert (bounds[0], bounds[-1]) == (0, sum(sizes))
    assert min(25, sum(sizes)) <= np.diff(bounds).min() <= np.diff(bounds).max() <= 150


@pytest.mark.parametrize("kind", [URLUFS, DHLFS])
def test_rounds_after_the_first_need_no_graph_but_one_product_with_A(kind, monkeypatch):
    calls, halos, counts = [], products.BlockedGraph.halos, []
    monkeypatch.setattr(products.BlockedGraph, "halos", lambda *given: calls.append(1) or halos(*given))
    for n_rounds in (2, 5):
        with configured(block_rows=120):
            counts.append((quick(kind, max_iter=n_rounds).fit(planted()).n_passes_, len(calls)))
        calls.clear()
    assert np.subtract(*counts[::-1]).tolist() == [3 * (kind is URLUFS)] * 2


@pytest.mark.parametrize("is_squared", [False, True])
@pytest.mark.parametrize("most_dense", [300, 10**6])
def test_a_gram_matrix_through_a_graph_in_blocks_is_the_dense_one(is_squared, most_dense, rng, monkeypatch):
    monkeypatch.setattr(products, "MOST_DENSE_ENTRIES", most_dense)
    values, batch = sp.csr_array(rng.poisson(0.4, (60, 7)).astype(float)), np.arange(60) % 2
    means, scale, bounds = rng.random((2, 7)), rng.random(7), tall.even_bounds(60, 25)
    M = (M := sp.random_array((60, 60), density=0.05, format="csr", rng=rng)) + M.T
    X = Centred(tall.from_memory(values, bounds), tall.from_memory(batch, bounds), means, scale, Engine())
    found = products.gram_with(products.operator(tall.from_memory(M, bounds), Engine()), X, is_squared)
    whole = (values.toarray() - means[batch]) * scale
    assert_allclose(found, (M @ whole if is_squared else whole).T @ (M @ whole), atol=1e-12)


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.integers(7, 60), st.booleans())
def test_blocked_products_and_transposes_are_scipys(seed, height, on_disk):
    rng = np.random.default_rng(seed)
    graph, values = (
        sp.random_array((60, 60), density=rng.choice([0.005, 0.1]), format="csr", rng=rng),
        rng.random((60, 3)),
    )
    with Workspace() as workspace:
        engine = Engine(workspace=workspace if on_disk and height > 20 else None)
        rows = tall.from_memory(graph, tall.even_bounds(60, height))
        transpose = products.transposed(rows, engine)
        assert_array_equal(engine.gather(transpose).toarray(), graph.T.toarray())
        assert_allclose(engine.gather(products.operator(rows, engine, transpose) @ values), graph @ values)


def test_a_product_moves_few_rows_once_the_samples_are_ordered_and_no_more_for_more_blocks(rng, monkeypatch):
    moved, wanted_rows = [], products._wanted_rows
    monkeypatch.setattr(products, "_wanted_rows", lambda *given: moved.append(given[0].nnz) or wanted_rows(*given))
    shares = []
    for n in (2_000, 6_000):
        angles = rng.uniform(0, 2 * np.pi, n)
        ring = np.column_stack([np.cos(angles), np.sin(angles)])
        with configured(block_rows=500):
            quick(URLUFS, max_iter=1, rebuild_every=None, pilot_size=300).fit(
                ring @ rng.normal(size=(2, 6)), embedding=ring
            )
        shares.append(sum(moved) / 3 / n)
        moved.clear()
    # In the input's order, each row would go to most of the other blocks.
    assert 0 < max(shares) < 1.5


@given(st.integers(0, 10**6), st.integers(1, 12))
@settings(max_examples=10)
def test_exact_search_in_shards_is_exact_search_even_among_duplicates(seed, k):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(40, 3))[rng.integers(0, 40, 90)]
    with configured(shard_size=int(rng.integers(15, 30))):
        found = NeighborSearch("exact", 0)(points, k, Engine())
    for sharded, whole in zip(found, exact_neighbors(points, k), strict=True):
        assert_allclose(sharded, whole, atol=1e-9)


@uses_pynndescent
def test_the_sharded_search_has_short_edges_whatever_the_threads_and_the_blocks(rng):
    points = (rng.normal(size=(6_000, 10)) + 3 * rng.normal(size=(5, 10))[np.arange(6_000) % 5]).astype(np.float32)
    searches, found = [NeighborSearch("approximate", 0) for _ in range(2)], []
    with configured(shard_size=500):
        for each, n_threads, height in zip(searches, (1, 2), (6_000, 1_100), strict=True):
            engine = Engine(n_threads=n_threads)
            found.append(
                [
                    engine.gather(part)
                    for part in each(tall.from_memory(points, tall.even_bounds(6_000, height)), 10, engine)
                ]
            )
    (indices, distances), truth = found[0], exact_neighbors(points, 10).indices
    assert_array_equal(indices, found[1][0])
    assert_allclose(distances, np.square(points[:, None] - points[indices]).sum(axis=2), rtol=1e-4)
    recall = np.mean((indices[:, :, None] == truth[:, None]).any(axis=2))
    length = np.sqrt(distances).sum() / np.sqrt(exact_neighbors(points, 10).squared_distances).sum()
    assert length < 1.02
    assert searches[0].checks == [pytest.approx((recall, length), abs=0.02)]


def test_relays_deliver_the_same_rows_with_a_bounded_number_of_requests_a_block(rng, tmp_path, monkeypatch):
    monkeypatch.setattr(parcels, "MOST_RECEIVERS", 4)
    requests, collected = [], parcels._collected
    monkeypatch.setattr(parcels, "_collected", lambda *given: requests.append(len(given[3])) or collected(*given))
    engine, per_block = Engine(workspace=Workspace(tmp_path)), []
    for n_blocks in (20, 64):
        to, bounds = rng.integers(n_blocks - 1, size=200 * n_blocks), tall.even_bounds(200 * n_blocks, 200)
        inbox = parcels.send(
            engine, lambda *given: given, tall.from_memory(to, bounds), np.arange(len(to)), bounds=bounds
        )
        for block, (rows,) in enumerate(engine.map(tall.unchanged, inbox)):
            assert_array_equal(rows, np.flatnonzero(to == block))
        per_block.append(sum(requests) / n_blocks)
        requests.clear()
    assert max(per_block) < 1.3 * 3 * 4  # three hops. Directly it would be 20 and 64


def test_a_task_takes_several_blocks_and_keeps_their_order():
    rows, tasks = tall.from_memory(np.arange(1_000), tall.even_bounds(1_000, 1)), []
    with Callback(pretask=lambda key, *_: tasks.append(key)):
        listed, total = Engine().map_and_sum(lambda block: (block[0], block[0]), rows)
    assert (listed, total) == (list(range(1_000)), 499_500)
    assert len(tasks) < 400


@pytest.mark.parametrize("damage", ["a byte", "a length", "cut short", "gone"])
def test_a_damaged_parcel_is_noticed(damage, tmp_path):
    engine, bounds = Engine(workspace=Workspace(tmp_path)), np.array([0, 5, 10])
    inbox = parcels.send(engine, lambda rows: (rows % 2, rows), tall.from_memory(np.arange(10), bounds), bounds=bounds)
    receive = partial(engine.map, lambda arrived: arrived[0].tolist(), inbox)
    assert receive() == [[0, 2, 4, 6, 8], [1, 3, 5, 7, 9]]
    content = bytearray((file := next(tmp_path.glob("*/parcels-*/1"))).read_bytes())
    content[{"a byte": -12, "a length": 0}.get(damage, 0)] ^= 8 * (damage in ("a byte", "a length"))
    file.unlink() if damage == "gone" else file.write_bytes(content[: -3 if damage == "cut short" else None])
    with pytest.raises(DamagedStore):
        receive()
