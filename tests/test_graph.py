import numpy as np
import pytest
import scipy.sparse as sp
from helpers import uses_pynndescent
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from ufs_scale.blocked.passes import Engine
from ufs_scale.exact import dhlfs as dense_dhlfs
from ufs_scale.exact import graphs as exact
from ufs_scale.graph.affinity import adaptive_graph, degree_normalised, heat_kernel, laplacian, project_on_simplex
from ufs_scale.graph.centres import fine_centres, nearest_centre
from ufs_scale.graph.hypergraph import edge_sums, neighbor_hyperedges
from ufs_scale.graph.neighbors import exact_neighbors
from ufs_scale.graph.recall import checked
from ufs_scale.graph.regions import regions
from ufs_scale.graph.search import NeighborSearch
from ufs_scale.graph.spectral import spectral_clusters, spectrum

seeds = st.integers(0, 10**6)


def with_duplicates(seed, n=40):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(12, 3))[rng.integers(0, 12, n) % rng.integers(1, 13)]


def blobs(rng, sizes, spread=30):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return spread * rng.normal(size=(len(sizes), 5))[labels] + rng.normal(size=(len(labels), 5)), labels


@given(seeds, st.integers(1, 12))
def test_sparse_graphs_equal_the_dense_ones_even_among_duplicates(seed, k):
    points = with_duplicates(seed)
    assert_allclose(heat_kernel(exact_neighbors(points, k)).toarray(), exact.heat_kernel(points, k), atol=1e-9)
    for ridge, found in ((None, k + 1), (0.3, k)):
        S, penalty = adaptive_graph(exact_neighbors(points, found), ridge)
        dense_S, dense_penalty = exact.adaptive_graph(exact.squared_distances(points), k, ridge)
        assert_allclose(S.toarray(), dense_S, atol=1e-9)
        assert_allclose(S.sum(axis=1), 1)
        assert penalty == pytest.approx(dense_penalty)


@given(seeds)
def test_simplex_projection_meets_its_optimality_conditions(seed):
    v = np.random.default_rng(seed).normal(size=9) * 10.0 ** (seed % 5 - 2)
    s = project_on_simplex(v)
    shift = (v - s)[s > 0]
    assert s.sum() == pytest.approx(1)
    assert_allclose(shift, shift[0], atol=1e-9)
    assert (v[s == 0] <= shift[0] + 1e-9).all()


def test_laplacian_gives_the_weighted_sum_of_squared_differences(rng):
    S, z = adaptive_graph(exact_neighbors(rng.normal(size=(30, 2)), 5)).weights, rng.normal(size=(30, 1))
    assert np.vdot(z, laplacian(S) @ z) == pytest.approx(np.sum(S.toarray() * np.square(z - z.T)) / 2)


def test_the_hyperedges_sums_give_the_dense_laplacian_and_its_null_vector(rng):
    members, w = neighbor_hyperedges(exact_neighbors(rng.normal(size=(30, 2)), 4)).astype(float), rng.random(30)
    M = edge_sums(members, w).T.toarray()
    L = np.eye(30) - M.T @ M
    assert_array_equal(members.sum(axis=1), 5)
    assert_allclose(L, dense_dhlfs.laplacian(members.T.toarray(), w), atol=1e-12)
    assert_allclose(L @ np.sqrt(members.T @ w), 0, atol=1e-12)


@pytest.mark.parametrize("sizes", [[90], [30, 30, 30, 30], [12] * 9])
def test_spectrum_finds_repeated_eigenvalues_and_puts_the_trivial_vector_first(sizes, rng):
    W = heat_kernel(exact_neighbors(blobs(rng, sizes)[0], 6))
    L, (values, vectors) = np.eye(sum(sizes)) - exact.normalised(W.toarray()), spectrum(W, 7)
    assert_allclose(values, np.linalg.eigvalsh(L)[:7], atol=1e-9)
    assert_allclose(L @ vectors, vectors * values, atol=1e-8)
    assert_allclose(vectors.T @ vectors, np.eye(7), atol=1e-9)
    assert_allclose(vectors[:, 0], np.sqrt(W.sum(axis=1) / W.sum()))


def test_spectral_clusters_depend_only_on_the_span(rng):
    points, labels = blobs(rng, [50, 20, 80, 35], spread=3)
    vectors = spectrum(heat_kernel(exact_neighbors(points, 8)), 4).vectors
    rotated = vectors @ np.linalg.qr(rng.normal(size=(4, 4)))[0]
    assert adjusted_rand_score(labels, spectral_clusters(vectors)) > 0.95
    assert_array_equal(spectral_clusters(vectors), spectral_clusters(rotated))


def test_spectrum_allows_samples_without_edges():
    W = sp.csr_array(([1.0, 1.0], ([0, 1], [1, 0])), shape=(4, 4))
    assert_allclose(spectrum(W, 4).values, [0, 1, 1, 2], atol=1e-9)


def test_a_rare_group_gets_a_metacell_of_its_own(rng):
    points, labels = blobs(rng, [2_000, 2_000, 6], spread=8)
    clusters = nearest_centre(points, fine_centres(points, 50))
    assert not np.isin(clusters[labels < 2], clusters[labels == 2]).any()


@uses_pynndescent
def test_approximate_search_has_a_high_recall_and_never_lists_a_point_itself(rng):
    points = np.vstack([rng.normal(size=(1_500, 10)), np.zeros((40, 10))])
    search = NeighborSearch("approximate", 0)
    found = search(points, 10)
    assert search.worst.recall > 0.95
    assert not (found.indices == np.arange(len(points))[:, None]).any()
    assert_allclose(found.squared_distances, np.square(points[:, None] - points[found.indices]).sum(axis=2), atol=1e-4)


@uses_pynndescent
def test_neighbours_that_pynndescent_misses_are_found_exactly(rng, monkeypatch):
    import pynndescent

    class GivesUp(pynndescent.NNDescent):
        @property
        def neighbor_graph(self):
            indices, distances = super().neighbor_graph
            indices[7, 2:] = -1
            return indices, distances

    monkeypatch.setattr(pynndescent, "NNDescent", GivesUp)
    points = rng.normal(size=(200, 4))
    assert_array_equal(NeighborSearch("approximate", 0)(points, 5).indices[7], exact_neighbors(points, 5).indices[7])


def test_the_check_counts_the_true_neighbours_and_measures_the_edges(rng):
    points = rng.normal(size=(100, 3))
    indices, distances = exact_neighbors(points, 12)
    for listed, recall in (([0, 1, 2, 11], 0.75), ([0, 0, 1, 1], 0.5)):
        length = np.sqrt(distances[:, listed]).sum() / np.sqrt(distances[:, :4]).sum()
        assert checked(points, indices[:, listed], 0, Engine()) == pytest.approx((recall, length))


def test_spectrum_of_a_graph_that_has_almost_fallen_to_pieces(rng):
    graph = sp.block_diag([rng.random((10, 10)) ** 8 for _ in range(40)], format="lil")
    graph[np.arange(9, 399, 10), np.arange(10, 400, 10)] = 10 ** rng.uniform(-9, -2, 39)
    graph = sp.csr_array(graph + graph.T)
    values, vectors = spectrum(graph, 3)
    assert_allclose(vectors.T @ vectors, np.eye(3), atol=1e-8)
    assert np.abs(values).max() < 1e-4
    assert_allclose(degree_normalised(graph) @ vectors, vectors, atol=1e-4)


@pytest.mark.parametrize("count", [20, 400])
def test_regions_have_similar_sizes_and_hold_near_points(count, rng):
    points = rng.random((100 * count, 2))
    found = regions(points, 100, Engine())
    first, second = found.two_nearest(points).T
    sizes = np.bincount(first, minlength=found.n_regions)
    assert bool(found.inside) == (count > 128)
    assert found.n_regions == pytest.approx(count, rel=0.1)
    assert 30 < np.quantile(sizes, 0.02) < sizes.max() < 250
    assert (first != second).all()
    assert np.mean(first[exact_neighbors(points[:8_000], 1).indices[:, 0]] == first[:8_000]) > 0.75


def test_copies_of_one_point_are_one_region():
    assert regions(np.ones((3_000, 2)), 10, Engine()).n_regions == 1
