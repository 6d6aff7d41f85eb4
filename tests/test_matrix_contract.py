"""Every kind of storage behaves as the same numpy array, on threads and on a cluster."""

import pickle
from functools import partial

import anndata
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import zarr
from helpers import as_anndata, centred, dense, log_normalised, write_zarr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from ufs_scale import LaplacianScore, read
from ufs_scale.blocked import kernels, loops, tall, zarr_blocks
from ufs_scale.blocked.centred import Centred
from ufs_scale.blocked.cluster import active_client
from ufs_scale.blocked.kernels import log_normalise
from ufs_scale.blocked.passes import Engine
from ufs_scale.blocked.workspace import Workspace
from ufs_scale.io.objects import as_matrix

VALUES = np.random.default_rng(0).poisson(0.6, (57, 13)).astype(np.float64)
VALUES[5] = VALUES[:, 3] = 0


def h5ad(values, folder):
    as_anndata(values).write_h5ad(path := folder / "x.h5ad", compression="gzip")
    return path


def zarr_array(values, folder):
    return zarr.create_array(folder / "array.zarr", data=values, chunks=(10, 5))


def repeated_entries(values):
    half = sp.csr_array(values / 2)
    return sp.csr_array((np.repeat(half.data, 2), np.repeat(half.indices, 2), 2 * half.indptr), shape=values.shape)


STORAGE = {
    "numpy": lambda v, _: v,
    "fortran": lambda v, _: np.asfortranarray(v),
    "csr_array": lambda v, _: sp.csr_array(v),
    "csc_matrix": lambda v, _: sp.csc_matrix(v),
    "coo": lambda v, _: sp.coo_array(v),
    "repeated entries": lambda v, _: repeated_entries(v),
    "frame": lambda v, _: pd.DataFrame(v),
    "sparse frame": lambda v, _: pd.DataFrame(v).astype(pd.SparseDtype(float, 0)),
    "dask": lambda v, _: da.from_array(v, chunks=((20, 0, 37), (6, 7))),
    "dask sparse": lambda v, _: da.from_array(v, chunks=(9, 7)).map_blocks(sp.csr_matrix),
    "dask unknown chunks": lambda v, _: da.from_array(v, chunks=(20, 13))[da.ones(57, chunks=20, dtype=bool)],
    "zarr array": zarr_array,
    "anndata": lambda v, _: as_anndata(sp.csr_matrix(v)),
    "anndata view": lambda v, _: as_anndata(sp.csr_matrix(np.vstack([v, v])))[: len(v)],
    "backed csr": lambda v, folder: anndata.read_h5ad(h5ad(sp.csr_matrix(v), folder), backed="r"),
    "backed dense, writable": lambda v, folder: anndata.read_h5ad(h5ad(v, folder), backed="r+"),
    "h5ad csr": lambda v, folder: h5ad(sp.csr_matrix(v), folder),
    "h5ad csc": lambda v, folder: str(h5ad(sp.csc_matrix(v), folder)),
    "h5ad dense": lambda v, folder: read(h5ad(v, folder)),
    "zarr v2 csr": lambda v, folder: write_zarr(as_anndata(sp.csr_matrix(v)), folder / "x.zarr", 2),
    "zarr v3 csr": lambda v, folder: write_zarr(as_anndata(sp.csr_matrix(v)), folder / "x.zarr"),
    "zarr v3 csc": lambda v, folder: write_zarr(as_anndata(sp.csc_matrix(v)), folder / "x.zarr"),
    "zarr v3 dense": lambda v, folder: write_zarr(as_anndata(v), folder / "x.zarr"),
}


@pytest.fixture(params=STORAGE)
def stored(request, tmp_path):
    return STORAGE[request.param](VALUES, tmp_path)


@pytest.mark.parametrize("place", ["threads", "on_cluster"])
def test_products_equal_numpys(stored, place, request, rng):
    client = None if place == "threads" else request.getfixturevalue(place)
    assert active_client() is client
    engine = Engine(block_entries=3_000, client=client)
    columns = np.array([0, 2, 3, 7, 12])
    batch = np.arange(57) % 3
    expected = log_normalised(VALUES)[:, columns]
    means, scale = np.array([expected[batch == b].mean(axis=0) for b in range(3)]), rng.random(5)
    expected = (expected - means[batch]) * scale
    right, left = rng.normal(size=(5, 2)), rng.normal(size=(57, 2))

    with Workspace(client=client) as workspace:
        source = as_matrix(stored)._source
        values = source.array(engine := source.engine(workspace, engine))
        X, before = (
            Centred(
                tall.mapped(
                    partial(log_normalise, columns=columns), values, like=log_normalise(tall.no_rows(values), columns)
                ),
                batch,
                means,
                scale,
                engine,
            ),
            engine.n_passes,
        )
        assert values.npartitions > 1
        assert_allclose(X.matmul(right), expected @ right, atol=1e-12)
        assert_allclose(X.rmatmul(left), expected.T @ left, atol=1e-12)
        assert_allclose(X.gram(), expected.T @ expected, atol=1e-11)
        assert_allclose(X.map_columns(np.transpose), expected.T, atol=1e-12)
        assert engine.n_passes == before + 4


def test_transform_gives_the_inputs_own_values(stored):
    selector = LaplacianScore(n_features_to_select=4, normalize="log").fit(stored)
    reference = LaplacianScore(n_features_to_select=4, normalize="log").fit(VALUES)
    assert_array_equal(selector.ranking_, reference.ranking_)

    result, source = pickle.loads(pickle.dumps(selector)).transform(stored), as_matrix(stored)._source
    assert isinstance(result, da.Array) == source.is_lazy
    assert sp.issparse(result.compute() if source.is_lazy else result) == source.is_sparse
    assert_array_equal(dense(result), VALUES[:, selector.get_support()])


@pytest.mark.parametrize("as_stored", [np.asarray, sp.csr_array])
def test_a_stored_array_is_in_zarr_and_is_removed(as_stored):
    with Workspace() as workspace:
        engine = Engine(workspace=workspace)
        values = engine.stored(tall.in_blocks(as_stored(VALUES), 3_000))
        assert isinstance(zarr.open(f"{zarr_blocks.folder_of(values)}/3/values", mode="r"), zarr.Array)
        assert_array_equal(dense(engine.gather(values)), VALUES)
    with pytest.raises(ValueError, match="working store"):
        engine.gather(values)


@given(st.integers(0, 10**6), st.sampled_from([np.asarray, sp.csr_array]))
def test_distances_and_moves_towards_a_point(seed, as_stored):
    rng = np.random.default_rng(seed)
    values, point, factors = rng.poisson(0.5, (20, 6)).astype(float), rng.poisson(1, 6) / 2, rng.random(20)
    assert_allclose(kernels.squared_distances(as_stored(values), point), np.square(values - point).sum(axis=1))
    moved = kernels.pull_towards(as_stored(values), point, factors)
    assert_allclose(dense(moved), point + factors[:, None] * (values - point), atol=1e-12)


@given(st.integers(0, 10**6), st.sampled_from([np.asarray, sp.csr_array]))
def test_group_and_square_sums(seed, as_stored):
    rng = np.random.default_rng(seed)
    values = rng.poisson(0.4, (15, 7)).astype(np.float32)
    groups = rng.integers(0, 5, 15)
    origin = rng.integers(0, 2, 7) * 1.5
    assert_allclose(kernels.group_sums(as_stored(values), groups, 5, origin), np.eye(5)[groups].T @ (values - origin))
    assert_allclose(kernels.square_sums(as_stored(values), origin), np.square(values - origin).sum(axis=0))
    assert_allclose(kernels.row_totals(as_stored(values)), values.sum(axis=1))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_compiled_loops_give_the_same_bits(dtype, rng, monkeypatch):
    block = sp.random_array((300, 40), density=0.2, format="csr", dtype=dtype, rng=rng)
    groups, origin = rng.integers(0, 7, 300), rng.random(40)

    def results(threshold):
        monkeypatch.setattr(loops, "COMPILE_AFTER_ENTRIES", threshold)
        taken = kernels.take_columns(block, np.arange(1, 40, 3)).toarray()
        return taken, kernels.group_sums(block, groups, 8, origin), kernels.square_sums(block, origin)

    for plain, compiled in zip(results(np.inf), results(0), strict=True):
        assert_array_equal(plain, compiled)


def test_dense_float32_far_from_zero_keeps_its_digits(rng):
    values = (1e4 + rng.normal(size=(400, 5))).astype(np.float32)
    X = centred(values)
    exact = values - X.means.astype(np.float32).astype(np.float64)
    assert_allclose(X.gram(), exact.T @ exact, rtol=1e-4, atol=1e-3)


@given(st.integers(0, 10**6), st.sampled_from([np.asarray, sp.csr_array]))
def test_squares_by_group(seed, as_stored):
    rng = np.random.default_rng(seed)
    values = rng.poisson(0.5, (20, 6)).astype(float)
    groups, origin = np.arange(20) % 3, rng.poisson(1, 6) / 2
    squares = [np.square(values[groups == group] - origin).sum(axis=0) for group in range(3)]
    assert_allclose(kernels.group_squares(as_stored(values), groups, 3, origin), squares, atol=1e-12)


@given(st.integers(0, 10**6))
def test_rows_have_the_same_hash_only_if_they_are_equal(seed):
    values = np.random.default_rng(seed).poisson(0.4, (300, 5)).astype(np.float32)
    hashes = np.concatenate([kernels.row_hashes(part, fewest=0) for part in np.split(values, [70])])
    assert_array_equal(hashes[:, None] == hashes, (values[:, None] == values).all(axis=2))


def test_the_quick_log1p_keeps_the_digits_of_tiny_and_huge_values():
    values = np.r_[0, np.geomspace(1e-30, 1e30, 70_000)].astype(np.float32)
    np.testing.assert_allclose(kernels.log1p(values.copy()), np.log1p(values.astype(np.float64)), rtol=5e-7)
