"""Blocks in zarr, ordered by region and searched in shards, against the dense twin and against scipy."""

from dataclasses import asdict
from functools import partial

import dask.array as da
import numpy as np
import pytest
import scipy.sparse as sp
from helpers import configured, disagreement, log_normalised, planted, quick, uses_pynndescent
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import ConvergenceWarning
from sklearn.neighbors import kneighbors_graph

from ufs_scale import DHLFS, URLUFS, ConcaveRSR
from ufs_scale.blocked import parcels, tall
from ufs_scale.blocked.passes import Engine
from ufs_scale.blocked.workspace import DamagedStore, Workspace
from ufs_scale.datasets import simulate_counts
from ufs_scale.exact import dhlfs as dense_dhlfs
from ufs_scale.exact import urlufs as dense_urlufs
from ufs_scale.graph import products, search
from ufs_scale.graph.neighbors import exact_neighbors
from ufs_scale.graph.search import NeighborSearch
from ufs_scale.solvers import dhlfs, urlufs_start
from ufs_scale.solvers.problem import Problem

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


def test_other_blocks_reuse_the_graph_and_only_what_is_named_stays(tmp_path):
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


def in_input_order(problem, array):
    return problem.for_every_row(array).astype(np.float64)


def dense_inputs(problem, X):
    values = in_input_order(problem, X.times(np.eye(X.shape[1])))
    assert_allclose(
        in_input_order(problem, problem.rows.points), problem.engine.gather(problem.structure.screened.points)
    )
    return values, problem.engine.gather(problem.structure.screened.points), None


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("kind", [URLUFS, DHLFS])
def test_from_the_pilots_start_all_samples_follow_the_twin_unless_their_graph_is_wrong(kind, shuffled, monkeypatch):
    problems, gaps, first_search = [], [], Problem._first_search

    def searched(problem, k):
        problems.append(problem)
        found = first_search(problem, k)
        return found._replace(indices=(found.indices + 7) % 300) if shuffled and problem.shape[0] == 300 else found

    def beside_urlufs(X, geometry, start, model, solve=urlufs_start.solve):
        result = solve(X, geometry, start, model)
        if X.shape[0] == 300:
            start = start._replace(H=in_input_order(problems[-1], start.H))
            twin = dense_urlufs.solve(*dense_inputs(problems[-1], X), start, k=10, full_kernel=False, **asdict(model))
            gaps.extend(np.abs(result.objective / twin["objective"] - 1))
        return result

    def beside_dhlfs(X, pencil, geometry, freedom, model, solve=dhlfs.solve):
        result = solve(X, pencil, geometry, freedom, model)
        if X.shape[0] == 300:
            twin = dense_dhlfs.solve(*dense_inputs(problems[-1], X), freedom, k=10, **asdict(model))
            gaps.extend(np.abs(result.objective / twin["objective"] - 1))
        return result

    monkeypatch.setattr(Problem, "_first_search", searched)
    monkeypatch.setattr(urlufs_start, "solve", beside_urlufs)
    monkeypatch.setattr(dhlfs, "solve", beside_dhlfs)
    with configured(block_rows=110, shard_size=90):
        quick(kind, pilot_size=150, n_refinements=15, random_state=0).fit(planted(300, 30))
    assert len(gaps) == 3
    assert gaps[0] > 1e-2 if shuffled else max(gaps) < 1e-6


@pytest.mark.parametrize("kind", PER_SAMPLE)
def test_convergence_is_that_of_the_fit_over_all_samples(kind, monkeypatch):
    settled = kind(pilot_size=100, random_state=0).fit(planted())
    assert settled.converged_
    solver = {URLUFS: "urlufs", DHLFS: "dhlfs", ConcaveRSR: "concave_rsr"}[kind]
    on_pilot = Problem.geometry if kind is not ConcaveRSR else Problem.matrix

    def unsettling(problem, *arguments):
        monkeypatch.setattr(f"ufs_scale.solvers.{solver}.has_settled", lambda *_: problem.shape[0] == 100)
        return on_pilot(problem, *arguments)

    monkeypatch.setattr(Problem, on_pilot.__name__, unsettling)
    with pytest.warns(ConvergenceWarning):
        unsettled = kind(pilot_size=100, max_iter=14, random_state=0).fit(planted())
    assert (unsettled.converged_, unsettled.n_iter_) == (False, 14)


def test_urlufs_takes_two_graph_products_an_iteration(monkeypatch):
    calls, product = [], products.BlockedGraph.__matmul__
    monkeypatch.setattr(products.BlockedGraph, "__matmul__", lambda *given: calls.append(1) or product(*given))
    with configured(block_rows=120):
        quick(URLUFS, max_iter=5, rebuild_every=None).fit(planted())
    assert len(calls) == 2 + 2 * 5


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
        shares.append(sum(moved) / 4 / n)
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
def test_the_sharded_search_has_its_recall_whatever_the_threads_and_the_blocks(rng):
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
    assert recall > 0.9
    assert searches[0].recalls == [pytest.approx(recall, abs=0.02)]


@uses_pynndescent
def test_a_search_with_too_low_a_recall_is_repeated_more_thoroughly(rng, monkeypatch):
    monkeypatch.setattr(search, "_ATTEMPTS", ((0.0, 0.9), *search._ATTEMPTS[1:]))
    with configured(shard_size=200):
        (searcher := NeighborSearch("approximate", 0))(rng.normal(size=(2_000, 8)), 10, Engine())
    assert searcher.recalls[0] > 0.95


@pytest.mark.parametrize("damage", ["a byte", "the offsets", "cut short", "gone"])
def test_a_damaged_parcel_is_noticed(damage, tmp_path):
    engine, bounds = Engine(workspace=Workspace(tmp_path)), np.array([0, 5, 10])
    inbox = parcels.send(engine, lambda rows: (rows % 2, rows), tall.from_memory(np.arange(10), bounds), bounds=bounds)
    receive = partial(engine.map, lambda arrived: arrived[0].tolist(), inbox)
    assert receive() == [[0, 2, 4, 6, 8], [1, 3, 5, 7, 9]]
    content = bytearray((file := next(tmp_path.glob("*/parcels-*/1"))).read_bytes())
    content[{"a byte": -12, "the offsets": 8}.get(damage, 0)] ^= 8 * (damage in ("a byte", "the offsets"))
    file.unlink() if damage == "gone" else file.write_bytes(content[: -3 if damage == "cut short" else None])
    with pytest.raises(DamagedStore):
        receive()
