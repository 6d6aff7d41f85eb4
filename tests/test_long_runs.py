"""The work directory, interruptions and temporary files."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import dask.array as da
import h5py
import numpy as np
import pytest
import zarr
from helpers import command, configured, quick, refusal, uses_pynndescent
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from ufs_scale import DHLFS, URLUFS, ConcaveRSR, InputError, SpectralPanel, read
from ufs_scale.blocked import budget, keys, zarr_blocks
from ufs_scale.blocked.budget import plan_engine
from ufs_scale.blocked.passes import Engine
from ufs_scale.blocked.workspace import Workspace
from ufs_scale.solvers import urlufs

SETTINGS = {"n_features_to_select": 20, "normalize": "log", "random_state": 0, "pilot_size": 400}


@pytest.fixture
def counts(cells, tmp_path):
    cells.to_anndata().write_h5ad(tmp_path / "counts.h5ad")
    return tmp_path / "counts.h5ad"


@pytest.fixture
def temporary(tmp_path, monkeypatch, on_disk):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    with configured(block_entries=100_000, block_rows=300):
        yield folder


def reused(selector):
    return {name for name, cost in selector.stages_.items() if cost["reused"]}


def test_a_second_run_reads_nothing_and_gives_the_same_result(kind, counts, tmp_path):
    plain = kind(**SETTINGS).fit(counts)
    first, second = (kind(work_dir=tmp_path / "work", **SETTINGS).fit(counts) for _ in range(2))
    assert (first.n_passes_ > 0, second.n_passes_) == (True, 0)
    assert vars(second).keys() == vars(plain).keys()
    assert_array_equal(second.scores_, plain.scores_)
    assert [path.name for path in (tmp_path / "work").iterdir()] == [f"ufs-scale-{keys.code_version()}"]


def test_other_methods_and_sizes_reuse_what_they_share(counts, tmp_path):
    URLUFS(work_dir=tmp_path, **SETTINGS).fit(counts)
    assert {"scan", "populations", "screen", "store"} <= reused(DHLFS(work_dir=tmp_path, **SETTINGS).fit(counts))
    assert {"scan", "screen", "store"} <= reused(ConcaveRSR(work_dir=tmp_path, **SETTINGS).fit(counts))
    resized = URLUFS(work_dir=tmp_path, **SETTINGS | {"n_features_to_select": 90}).fit(counts)
    assert "screen" in reused(resized)
    assert "solve" not in reused(resized)


@pytest.mark.parametrize(
    ("change", "beside"),
    [
        ({"normalize": None}, {}),
        ({"random_state": 1}, {}),
        ({"pilot_size": 300}, {}),
        ({"exclude": "type0*"}, {}),
        ({"include": ["gene7"]}, {}),
        ({"n_candidates": 50}, {}),
        ({"n_neighbors": 4}, {}),
        ({"smoothness": 2.0}, {}),
        ({}, {"batch": np.arange(600) % 2}),
        ({}, {"embedding": np.random.default_rng(0).random((600, 3))}),
    ],
)
def test_a_changed_setting_never_reuses_a_stale_stage(change, beside, counts, tmp_path):
    URLUFS(work_dir=tmp_path, **SETTINGS).fit(counts)
    kept, fresh = (URLUFS(work_dir=folder, **SETTINGS | change).fit(counts, **beside) for folder in (tmp_path, None))
    assert_array_equal(kept.scores_, fresh.scores_)


def test_changed_input_is_noticed_though_its_size_and_date_are_the_same(counts, cells, tmp_path):
    array = zarr.create_array(tmp_path / "x.zarr", data=(in_memory := cells.counts.toarray()), chunks=(100, 300))
    inputs, stamp = [counts, tmp_path / "x.zarr", da.from_zarr(array), in_memory], counts.stat()
    for X in inputs:
        SpectralPanel(work_dir=tmp_path / "work", **SETTINGS).fit(X)
    array[-1, -1] = in_memory[-1, -1] = 99
    with h5py.File(counts, "r+") as file:
        file["X/data"][-1] = 99
    os.utime(counts, ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert [reused(SpectralPanel(work_dir=tmp_path / "work", **SETTINGS).fit(X)) for X in inputs] == [set()] * 4


def test_a_damaged_stage_runs_again(counts, tmp_path):
    first = SpectralPanel(work_dir=tmp_path, **SETTINGS).fit(counts)
    os.truncate(next(tmp_path.glob("*/summary-*.npz")), 500)
    assert_array_equal(SpectralPanel(work_dir=tmp_path, **SETTINGS).fit(counts).scores_, first.scores_)


def test_no_flipped_byte_of_a_stage_goes_unnoticed(tmp_path):
    arrays = {"first": np.arange(3), "second": np.ones((2, 2))}
    with Workspace(tmp_path) as workspace:
        workspace.save("stage", arrays)
        sound = (path := next(tmp_path.glob("*/stage.npz"))).read_bytes()
        for at, bit in product(range(len(sound)), (1, 64)):
            path.write_bytes(sound[:at] + bytes([sound[at] ^ bit]) + sound[at + 1 :])
            if (found := workspace.load("stage")) is not None:
                np.testing.assert_equal(found, arrays)


def test_other_code_uses_none_of_the_stages_and_leaves_them(counts, tmp_path):
    def version_with(edit):
        shutil.copytree(Path(keys.__file__).parents[1], tmp_path / "code/ufs_scale", dirs_exist_ok=True)
        with (tmp_path / "code/ufs_scale/blocked/kernels.py").open("a") as file:
            file.write(edit)
        script = "from ufs_scale.blocked import keys; print(keys.code_version())"
        return subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path / "code", text=True).strip()

    same, other = version_with(""), version_with("LIBRARY_SIZE = 1")
    assert same == keys.code_version() != other
    SpectralPanel(work_dir=tmp_path / "work", **SETTINGS).fit(counts)
    kept = sorted(next((tmp_path / "work").iterdir()).rename(tmp_path / f"work/ufs-scale-{other}").iterdir())
    assert not reused(SpectralPanel(work_dir=tmp_path / "work", **SETTINGS).fit(counts))
    assert all(path.exists() for path in kept)


def test_a_key_sees_the_middle_of_an_array_inside_a_list():
    assert keys.digest([np.zeros(5_000)]) != keys.digest([np.eye(1, 5_000, 2_500)[0]])


DAMAGE = {
    "a flipped byte": lambda chunk: chunk.write_bytes(
        bytes(byte ^ (at == 40) for at, byte in enumerate(chunk.read_bytes()))
    ),
    "cut short": lambda chunk: os.truncate(chunk, 30),
    "gone": lambda chunk: chunk.unlink(),
    "no metadata": lambda chunk: chunk.with_name("zarr.json").write_text("{"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_chunk_is_noticed_and_built_again(damage, counts, tmp_path, caplog):
    with configured(block_entries=100_000, block_rows=300):
        quick(ConcaveRSR, work_dir=tmp_path, **SETTINGS).fit(counts)
        (chunk,) = [path.parent.with_name("values") / "c.0" for path in tmp_path.glob("*/blocks-*/0/1/indptr/c.0")]
        DAMAGE[damage](chunk)
        again, fresh = (
            quick(ConcaveRSR, work_dir=folder, p=0.6, **SETTINGS).fit(counts) for folder in (tmp_path, None)
        )
    assert_array_equal(again.scores_, fresh.scores_)
    assert "built again" in caplog.text
    assert {"scan", "screen"} <= reused(again)
    assert "store" not in reused(again)


def test_a_file_url_is_a_work_directory(counts, tmp_path):
    with configured(block_entries=100_000, block_rows=300):
        first, again = (
            quick(DHLFS, work_dir=folder, **SETTINGS).fit(counts)
            for folder in ((tmp_path / "w").as_uri(), tmp_path / "w")
        )
    assert "solve" in reused(again)
    assert_array_equal(again.hyperedge_weights_, first.hyperedge_weights_)


@uses_pynndescent
def test_the_command_gathers_no_rows_of_numbers_for_each_cell(counts, monkeypatch):
    gathered, gather = [], Engine.gather
    monkeypatch.setattr(Engine, "gather", lambda engine, array: gathered.append(array) or gather(engine, array))
    with configured(block_entries=100_000, block_rows=300, shard_size=150):
        flags = "--set=pilot_size=200", "--set=max_iter=2", "--set=tol=0", "--set=neighbors=approximate"
        for method in ("urlufs", "dhlfs"):
            assert command("select", counts, "--method", method, *flags).exit_code == 0
    assert gathered
    assert not [array for array in gathered if isinstance(array, da.Array) and array.ndim > 1 and len(array) == 600]


def test_two_runs_share_a_directory(counts, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        both = list(pool.map(lambda _: URLUFS(work_dir=tmp_path, **SETTINGS).fit(counts), range(2)))
    later = DHLFS(work_dir=tmp_path, **SETTINGS).fit(counts)
    assert_array_equal(both[0].scores_, both[1].scores_)
    assert_array_equal(later.scores_, DHLFS(**SETTINGS).fit(counts).scores_)


def endless(counts, *flags, **options):
    arguments = ["select", counts, "--method=urlufs", "--set=pilot_size=400", "--normalize=log", "-n", 20, *flags]
    sizes = {"ufs-scale.in-memory-entries": 0, "ufs-scale.block-entries": 100_000, "ufs-scale.block-rows": 300}
    script = f"import dask; from ufs_scale import cli; dask.config.set({sizes}); cli.main()"
    command = [sys.executable, "-c", script, *map(str, arguments), "--set=n_refinements=99999", "--set=max_iter=99999"]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options)
    assert any(line.startswith("store") for line in process.stderr)
    time.sleep(0.2)
    return process


def test_a_killed_run_resumes(counts, tmp_path, temporary):
    with endless(counts, "--work-dir", tmp_path / "work") as process:
        process.kill()
    resumed = quick(URLUFS, work_dir=tmp_path / "work", **SETTINGS).fit(counts)
    assert reused(resumed) == {"scan", "populations", "screen", "store"}
    assert_array_equal(resumed.scores_, quick(URLUFS, **SETTINGS).fit(counts).scores_)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_run_leaves_nothing(ending, counts, temporary, tmp_path):
    options = {
        "env": os.environ | {"TMPDIR": str(temporary)},
        "preexec_fn": lambda: signal.signal(ending, signal.SIG_DFL),
    }
    with endless(counts, "-o", tmp_path / "genes.tsv", **options) as process:
        assert list(temporary.iterdir())
        process.send_signal(ending)
        assert "Traceback" not in process.stderr.read()
    assert process.returncode
    assert not [*temporary.iterdir(), *tmp_path.glob("genes*")]


def test_temporary_files_go_after_success_and_after_an_error(counts, temporary, monkeypatch):
    (temporary / "mine").touch()
    quick(URLUFS, **SETTINGS).fit(counts)
    monkeypatch.setattr(urlufs, "next_memberships", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        URLUFS(**SETTINGS | {"pilot_size": None}).fit(counts)
    assert [path.name for path in temporary.iterdir()] == ["mine"]


def test_a_full_disk_is_named_and_the_old_output_stays(counts, temporary, tmp_path, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    (output := tmp_path / "genes.tsv").write_text("before")
    monkeypatch.setattr(zarr_blocks, "write_array", full)
    assert "disk is full" in refusal("select", counts, "--method=urlufs", "-o", output)
    monkeypatch.setattr("fsspec.implementations.local.LocalFileOpener.write", full)
    assert "disk is full" in refusal("select", counts, "-o", output)
    assert output.read_text() == "before"
    assert not [*temporary.iterdir(), *tmp_path.glob("*.partial")]


def test_a_gzip_file_is_decompressed_once(cells, tmp_path, monkeypatch):
    cells.to_anndata().write_h5ad(tmp_path / "x.h5ad", compression="gzip")
    matrix, sizes, real = read(tmp_path / "x.h5ad"), [], h5py.Dataset.__getitem__
    monkeypatch.setattr(h5py.Dataset, "__getitem__", lambda *args: sizes.append(len(real(*args))) or real(*args))
    URLUFS(**SETTINGS).fit(matrix)
    assert sum(sizes) == 2 * cells.counts.nnz + 601  # and indptr


def test_the_memory_limit_sets_blocks_and_threads():
    roomy, tight = (plan_engine(limit, held=500e6, held_per_thread=20e6) for limit in ("4GB", "550MB"))
    assert tight.n_threads == 1
    assert tight.block_entries < roomy.block_entries / 4
    with pytest.raises(InputError, match=r"needs about 5\d\d MB"):
        plan_engine("510MB", held=500e6, held_per_thread=20e6)


def test_the_plan_keeps_to_a_containers_or_a_batch_systems_limit(tmp_path, monkeypatch):
    (job := tmp_path / "sys/fs/cgroup/slurm/job_1/step_0").mkdir(parents=True)
    (job / "memory.max").write_text("max\n")
    (job.parent / "memory.max").write_text("700000000\n")
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text("0::/slurm/job_1/step_0\n")
    assert budget._limits_of_own_cgroups(tmp_path) == [700_000_000]
    monkeypatch.setattr("distributed.system.memory_limit", lambda: 400_000_000)
    with pytest.raises(InputError, match="may use 400 MB"):
        plan_engine(None, held=500e6, held_per_thread=20e6)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce it")
def test_the_plan_keeps_to_a_ulimit():
    script = "import resource as r; from ufs_scale.blocked import budget; r.setrlimit(r.RLIMIT_AS, (2**32, 2**32))"
    allowed = subprocess.check_output([sys.executable, "-c", f"{script}; print(budget.available_memory())"])
    assert 2**30 < int(allowed) < 2**32


def test_blas_gets_no_more_threads_than_the_user_allows():
    def threads(_):
        return max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")

    with threadpool_limits(1):
        assert Engine(n_threads=8).on_threads(threads, [0]) == [1]


def test_compiling_needs_no_writable_install_or_home(tmp_path):
    (source := tmp_path / "loop.py").write_text("def double(x):\n    return 2 * x\n")
    (tmp_path / "__pycache__").touch()  # a file in a folder's place stops even root
    script = "import loop; from ufs_scale.blocked.loops import compiled; print(compiled(loop.double)(4))"
    homeless = os.environ | dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(source)) | {"NUMBA_CACHE_DIR": ""}
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=homeless).strip() == b"8"
