"""A real scheduler and workers, and a mock S3 server, all on loopback."""

import subprocess
import sys
from contextlib import contextmanager
from itertools import count

import cloudpickle
import dask
import numpy as np
import psutil
import pytest
from distributed import Client, worker_client
from helpers import as_anndata, command, configured, free_port, planted, quick, refusal, shared, write_zarr
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from ufs_scale import URLUFS, InputError, LaplacianScore, SpectralPanel
from ufs_scale.blocked import workspace
from ufs_scale.blocked.passes import Engine
from ufs_scale.blocked.workspace import Workspace
from ufs_scale.cli.cluster import cluster
from ufs_scale.graph import shards
from ufs_scale.io import stored_arrays
from ufs_scale.io.sources import InMemory
from ufs_scale.solvers import urlufs

SETTINGS = {"normalize": "log", "random_state": 0, "pilot_size": 700, "n_candidates": 300}
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")


@pytest.fixture(scope="module")
def scheduler(s3, tmp_path_factory):
    """Yields the address, and a function that tops the cluster up to two workers and returns them."""
    port, processes, folder = free_port(), [], tmp_path_factory.mktemp("cluster")
    address = f"tcp://127.0.0.1:{port}"

    def start(*arguments):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        processes.append(subprocess.Popen([sys.executable, "-m", "dask", *arguments, *LOOPBACK], cwd=folder, **quiet))

    def workers():
        while len(alive := [process for process in processes[1:] if process.poll() is None]) < 2:
            start("worker", address, "--nthreads", "1", "--no-nanny", "--local-directory", str(folder))
        with Client(address, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=60)
        return alive

    try:
        start("scheduler", "--port", str(port))
        workers()
        yield address, workers
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def counts(sparse_cells, tmp_path_factory):
    return write_zarr(sparse_cells.to_anndata(), tmp_path_factory.mktemp("input") / "counts.zarr")


@pytest.fixture
def several_blocks():
    with dask.config.set({"ufs-scale.block-entries": 500_000, "ufs-scale.block-rows": 750}):
        yield


@contextmanager
def during_pass(number, action, monkeypatch):
    """Do something once the cluster's pass with this number has been handed out."""
    real, calls = Client.gather, []

    def gather(self, futures):
        calls.append(futures)
        if len(calls) == number:
            action()
        return real(self, futures)

    monkeypatch.setattr(Client, "gather", gather)
    yield
    assert len(calls) >= number


def test_a_fit_survives_a_killed_worker_and_the_driver_reads_no_block(
    kind, scheduler, counts, several_blocks, monkeypatch
):
    threaded, (address, workers) = quick(kind, max_iter=2, **SETTINGS).fit(counts), scheduler
    victim = workers()[0]
    monkeypatch.setattr(stored_arrays._CSRRows, "__call__", lambda _: pytest.fail("the driver read a block"))
    with Client(address), during_pass(min(threaded.n_passes_, 5), lambda: (victim.kill(), victim.wait()), monkeypatch):
        assert shared(quick(kind, max_iter=2, **SETTINGS).fit(counts), threaded) >= 99


@pytest.mark.parametrize("activity", ["searching", "solve: round 2"])
def test_a_worker_killed_in_the_search_or_in_an_update_changes_nothing(activity, scheduler, counts, monkeypatch):
    (address, workers), selector = scheduler, quick(URLUFS, max_iter=2, **SETTINGS)
    victim, search, said, gather = workers()[0], shards.sharded_neighbors, [], Client.gather

    def searched(*arguments):
        said.append("searching")
        return search(*arguments)

    def gather_unless_killed(client, futures):
        if activity in said and victim.poll() is None:
            victim.kill()
            victim.wait()
        return gather(client, futures)

    with configured(block_entries=500_000, block_rows=750, shard_size=450):
        expected = clone(selector).fit(counts)
        monkeypatch.setattr(
            shards,
            "sharded_neighbors",
            lambda points, *rest: (searched if points.shape[0] == 1_500 else search)(points, *rest),
        )
        monkeypatch.setattr(urlufs, "announce", lambda text: said.append(text) if "searching" in said else None)
        monkeypatch.setattr(Client, "gather", gather_unless_killed)
        with Client(address):
            assert_allclose(selector.fit(counts).scores_, expected.scores_, atol=1e-5)
    assert victim.poll() is not None


def test_a_worker_killed_after_a_csc_matrix_was_rearranged(
    scheduler, sparse_cells, tmp_path, several_blocks, monkeypatch
):
    as_anndata(sparse_cells.counts.tocsc()).write_h5ad(path := tmp_path / "csc.h5ad")
    expected, (address, workers) = SpectralPanel(**SETTINGS).fit(path), scheduler
    victim = workers()[0]
    with Client(address), during_pass(4, lambda: (victim.kill(), victim.wait()), monkeypatch):
        assert shared(SpectralPanel(**SETTINGS).fit(path), expected) >= 99


def test_fits_inside_tasks_do_not_take_every_thread(on_cluster):
    pipeline = make_pipeline(LaplacianScore(n_features_to_select=12), LogisticRegression())
    X, labels = planted(), np.arange(240) % 4

    def score(fold):
        with worker_client(separate_thread=False), dask.config.set({"ufs-scale.block-entries": 20_000}):
            selector = clone(pipeline).fit(X[fold * 120 :][:120], labels[:120])
            return selector.score(X, labels)

    assert min(future.result(timeout=60) for future in on_cluster.map(score, [0, 1, 0, 1], pure=False)) > 0.9


def test_nothing_large_travels_in_a_task_graph(on_cluster, rng):
    X, seen = planted(30_000, 60), []
    engine = Engine(client=on_cluster, block_entries=2_000_000)
    with Workspace(client=on_cluster) as workspace, pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            Client,
            "get",
            lambda client, graph, *keys, get=Client.get, **how: (
                seen.append(len(cloudpickle.dumps(graph))) or get(client, graph, *keys, **how)
            ),
        )
        engine = engine.storing_in(workspace, X.size)
        values, constant = InMemory(X).array(engine), rng.random((60, 5_000))
        total = engine.sum(lambda block, other: (block.T @ other).sum() + constant.sum() * 0, values, X)
    assert total == pytest.approx((X.T @ X).sum())
    assert 0 < max(seen) < 50_000


def test_the_command_joins_a_cluster_even_for_small_input(scheduler, counts):
    address, workers = scheduler
    workers()
    with Client(address, set_as_default=False) as client:
        before = sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
        assert command("select", counts, "--scheduler", address).stdout == command("select", counts).stdout
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > before


def test_validate_runs_the_scalable_solver_on_the_workers(scheduler, counts):
    address, workers = scheduler
    workers()
    with Client(address, set_as_default=False) as client:
        before = sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
        flags = (
            "--method",
            "dhlfs",
            "--max-samples",
            150,
            "--set=neighbors=exact",
            "--set=max_iter=2",
            "--set=tol=0",
            "--solver-only",
            "--scheduler",
            address,
        )
        assert "PASS" in command("validate", counts, *flags).stdout
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) > before + 30


def test_input_and_work_directory_on_s3(scheduler, s3, counts, sparse_cells, tmp_path, several_blocks):
    (address, workers), settings = scheduler, SETTINGS | {"max_iter": 2, "tol": 0}
    workers()
    sparse_cells.to_anndata().write_h5ad(tmp_path / "counts.h5ad")
    s3.put(str(counts), "bucket/counts.zarr", recursive=True)
    s3.put(str(tmp_path / "counts.h5ad"), "bucket/counts.h5ad")
    expected = URLUFS(**settings).fit(counts)
    assert_array_equal(URLUFS(**settings).fit("s3://bucket/counts.h5ad").ranking_, expected.ranking_)
    with Client(address):
        first, again = (
            URLUFS(work_dir="s3://bucket/work", **settings).fit("s3://bucket/counts.zarr") for _ in range(2)
        )
    assert shared(first, expected) >= 99
    assert again.n_passes_ == 0
    assert any(name.endswith("values/zarr.json") for name in s3.find("bucket/work"))


def test_workers_that_cannot_see_the_drivers_files(scheduler, counts, monkeypatch, several_blocks):
    address, workers = scheduler
    workers()
    expected = quick(URLUFS, max_iter=2, **SETTINGS).fit(counts)
    with Client(address):
        with pytest.raises(InputError, match="cannot see the work directory"):
            URLUFS(work_dir="memory://only-here", **SETTINGS).fit(counts)
        monkeypatch.setattr(workspace.Workspace, "is_shared", lambda _: False)
        assert shared(quick(URLUFS, max_iter=2, **SETTINGS).fit(counts), expected) >= 99


def test_a_local_cluster_listens_on_loopback_only_and_goes_away():
    before = set(psutil.Process().children(recursive=True))
    with cluster(None, 2):
        started = set(psutil.Process().children(recursive=True)) - before
        sockets = [link for process in (psutil.Process(), *started) for link in process.net_connections()]
        assert {link.laddr.ip for link in sockets if link.status == psutil.CONN_LISTEN} == {"127.0.0.1"}
        assert sum(bool(process.net_connections()) for process in started) == 2
    assert not any(process.is_running() and process.net_connections() for process in started)


def test_a_scheduler_that_is_not_there(counts, monkeypatch):
    monkeypatch.setattr("ufs_scale.cli.cluster._CONNECT_SECONDS", 0.3)
    assert "Cannot reach" in refusal("select", counts, "--scheduler", f"tcp://127.0.0.1:{free_port()}")


@pytest.mark.parametrize("joins", ["between passes", "during a pass"])
def test_a_late_worker_that_cannot_see_the_drivers_files(joins, scheduler, counts, several_blocks, monkeypatch, caplog):
    address, workers = scheduler
    workers()
    expected, nthreads, n_looks = quick(URLUFS, max_iter=2, **SETTINGS).fit(counts), Client.nthreads, count()

    def set_blind(is_blind):
        from ufs_scale.blocked import storage

        storage.seeing = getattr(storage, "seeing", storage.exists)
        storage.exists = (lambda url: "/marker-" not in url and storage.seeing(url)) if is_blind else storage.seeing

    with Client(address) as client:
        early, late = client.nthreads()

        def as_seen(self):
            """The late worker is really there from the fourth look on, but is listed only from the next."""
            if (look := next(n_looks)) == 4:
                self.run(set_blind, True, workers=[late])
            return nthreads(self) if look >= 4 + (joins == "during a pass") else {early: 1}

        monkeypatch.setattr(Client, "nthreads", as_seen)
        try:
            assert shared(quick(URLUFS, max_iter=2, **SETTINGS).fit(counts), expected) >= 99
        finally:
            client.run(set_blind, False)
    assert caplog.text.count("joined late") == 1
    assert "damaged" not in caplog.text
