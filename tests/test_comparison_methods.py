"""The methods that the papers compare with, against oracles and their own constraints."""

import numpy as np
import pytest
from helpers import centred, disagreement, planted, shared
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime
from scipy.spatial.distance import cdist
from sklearn.linear_model import Lasso, MultiTaskLasso
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

from ufs_scale import CDLFS, CNAFS, EGCFS, FSFS, LRLMR, MCFS, MRSF, SOGFS, SPEC, UDFS, LaplacianScore
from ufs_scale.graph import softmax
from ufs_scale.solvers import cdlfs, cnafs, fsfs, mcfs, mrsf
from ufs_scale.solvers.quadratic import Quadratic

SHAPES = [(120, 30), (40, 70)]


def regression(shape, rng):
    X = planted(*shape)
    X -= X.mean(axis=0)
    return X, X[:, :3] + rng.normal(size=(len(X), 3))


@pytest.mark.parametrize("criterion", [1, 2, 3])
def test_spec_is_the_papers_sum_over_all_eigenvectors(criterion):
    X = planted(90, 15) + 1
    graph = kneighbors_graph(X, 8).toarray()
    graph = np.maximum(graph, graph.T)
    root = np.sqrt(graph.sum(axis=1))
    values, vectors = np.linalg.eigh(np.eye(90) - graph / np.outer(root, root))
    shares = np.square(vectors.T @ (root[:, None] * X))
    shares /= shares.sum(axis=0)
    expected = {1: values @ shares, 2: values @ shares / (1 - shares[0]), 3: (2 - values[1:4]) @ shares[1:4]}
    for solver in ("scalable", "exact"):
        selector = SPEC(n_features_to_select=12, criterion=criterion, n_clusters=4, solver=solver).fit(X, graph=graph)
        assert_allclose(selector.raw_scores_, expected[criterion], rtol=1e-7)
        assert selector.get_support()[:12].sum() >= 11


def test_specs_second_score_is_the_laplacian_score():
    assert_allclose(SPEC().fit(planted()).raw_scores_, LaplacianScore().fit(planted()).raw_scores_)


@pytest.mark.parametrize("shape", SHAPES)
def test_each_mcfs_regression_is_a_lasso_with_the_asked_coefficients(shape, rng):
    X, Y = regression(shape, rng)
    for a, y in zip(mcfs.solve(centred(X), Y, 9).coefficients.T, Y.T, strict=True):
        lasso = Lasso(np.abs(X.T @ (y - X @ a)).max() / len(X), fit_intercept=False, tol=1e-14, max_iter=10**5)
        assert np.count_nonzero(a) == 9
        assert_allclose(a, lasso.fit(X, y).coef_, atol=1e-8)


def test_mcfs_does_not_depend_on_a_features_sign(rng):
    X, settings = planted(), {"n_features_to_select": 12}
    flipped = MCFS(**settings).fit(X * rng.choice([-1, 1], 80))
    assert_allclose(flipped.raw_scores_, MCFS(**settings).fit(X).raw_scores_, atol=1e-8)


@pytest.mark.parametrize("shape", SHAPES)
def test_mrsf_reaches_the_multi_task_lasso(shape, rng):
    X, Y = regression(shape, rng)
    alpha = 0.2 * np.linalg.norm(X.T @ Y, axis=1).max() / len(X)
    expected = MultiTaskLasso(alpha, fit_intercept=False, tol=1e-14, max_iter=10**5).fit(X, Y).coef_.T
    assert_allclose(mrsf.solve(centred(X), Y, mrsf.Settings(0.2, 3_000, 0)).W, expected, atol=1e-5)


@pytest.mark.parametrize("kind", [MRSF, LRLMR, UDFS, CDLFS, CNAFS])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_objective_never_rises(kind, shape):
    objective = kind(max_iter=30, tol=0).fit(planted(*shape)).objective_
    assert (np.diff(objective) <= 1e-7 * objective[0]).all()
    assert objective[-1] < objective[0]


@pytest.mark.parametrize("kind", [UDFS, SOGFS, EGCFS])
@pytest.mark.parametrize("shape", [(240, 80), (100, 400)])
def test_the_projection_is_orthonormal(kind, shape):
    W = kind(n_clusters=4).fit(planted(*shape)).projection_
    assert_allclose(W.T @ W, np.eye(8 if kind is EGCFS else 4), atol=1e-8)


def test_sogfs_and_lrlmr_find_the_groups():
    groups = np.arange(240) % 4
    assert adjusted_rand_score(groups, SOGFS(n_clusters=4).fit(planted()).labels_) > 0.95
    memberships = LRLMR(n_clusters=4).fit(planted()).memberships_
    assert (memberships >= 0).all()
    assert adjusted_rand_score(groups, memberships.argmax(axis=1)) > 0.95


@pytest.mark.parametrize("n_similar", [1, 3])
@pytest.mark.parametrize("solver", ["scalable", "exact"])
def test_fsfs_keeps_one_of_each_set_of_copies(n_similar, solver, rng):
    originals = rng.permutation(np.arange(40) % 10)
    X = rng.normal(size=(200, 10))[:, originals] * rng.uniform(-3, 3, 40).round().clip(1)
    selector = FSFS(n_features_to_select=10, n_similar=n_similar, solver=solver)
    selector.fit(X + 0.01 * rng.normal(size=X.shape))
    assert_array_equal(np.sort(originals[selector.get_support()]), np.arange(10))


def test_the_compression_index_is_the_smaller_eigenvalue(rng):
    covariance = np.cov(rng.normal(size=(4, 4)) @ rng.normal(size=(4, 50)))
    expected = np.linalg.eigvalsh(covariance[np.ix_([0, 3], [0, 3])])[0]
    assert fsfs.compression_index(covariance)[0, 3] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("kind", [UDFS, SOGFS])
def test_the_default_stop_leaves_the_selection_of_a_long_run(kind, cells):
    usual, long = (
        kind(n_features_to_select=40, n_candidates=150, normalize="log", **stop).fit(cells.counts[:300])
        for stop in ({}, {"max_iter": 40, "tol": 0})
    )
    assert usual.n_iter_ < 30
    assert shared(usual, long) >= 38


@pytest.mark.parametrize("shape", [*SHAPES, (300, 260)])
def test_the_lowest_eigenvectors_of_an_indefinite_matrix(shape, rng):
    X, B = regression(shape, rng)[0], 0.7 * rng.normal(size=(shape[1], 3))
    freedom = rng.uniform(0.01, 1, shape[1])
    expected = np.linalg.eigh(X.T @ X + np.diag(0.3 / freedom) - B @ B.T)[1][:, :4]
    W = Quadratic(centred(X)).lowest_less(B, freedom, 0.3, 4)
    assert_allclose(W @ W.T, expected @ expected.T, atol=1e-7)


@pytest.mark.parametrize("p", [1, 0.6])
def test_cdlfs_ends_where_the_gradient_of_its_objective_vanishes(p, rng):
    X = regression((60, 14), rng)[0] / 8
    axes = np.linalg.svd(X)[2][:3].T
    found = cdlfs.solve(centred(X), axes, cdlfs.Settings(0.7, 0.02, p, 3_000, 0))
    tau, U, V = 0.02 * 1.4 * np.linalg.norm(X.T @ X @ axes, axis=1).max(), found.U, found.V

    def objective(U, V):
        _, misfit, *_ = np.linalg.lstsq(np.r_[U, 0.7**0.5 * np.eye(3)], np.r_[X.T, 0.7**0.5 * (X @ V).T])
        return misfit.sum() + tau * np.sum(np.linalg.norm(V, axis=1) ** p)

    assert found.objective[-1] == pytest.approx(objective(U, V))
    in_V = approx_fprime(V.ravel(), lambda v: objective(U, v.reshape(V.shape))).reshape(V.shape)
    assert np.abs(in_V[found.raw_scores > 1e-3]).max() < 1e-2
    assert_allclose(np.linalg.norm(U, axis=0), 1)
    assert approx_fprime(U.ravel(), lambda u: objective((u := u.reshape(U.shape)) / np.linalg.norm(u, axis=0), V)) == (
        pytest.approx(0, abs=1e-2)
    )


@pytest.mark.parametrize(("length", "order"), [(0.002, 1), (0.015, 2), (0.5, None)])
def test_the_softmax_graph_is_the_one_written_out(length, order, rng):
    points, values = 7 + length * rng.normal(size=(300, 6)), rng.random((300, 3))
    S = np.exp(-cdist(points, points, "sqeuclidean"))
    S /= S.sum(axis=1, keepdims=True)
    graph = softmax.SoftmaxGraph(points)
    assert graph.order == order
    assert_allclose(graph @ values, (S + S.T) / 2 @ values, rtol=softmax.TOLERANCE)
    # Against the part that is not uniform, which the first line hardly sees.
    assert disagreement((S + S.T) / 2 @ values - values.mean(axis=0), graph @ values - values.mean(axis=0)) < 1e-2
    assert_allclose(graph.degrees[:, 0], (S + S.T).sum(axis=1) / 2, rtol=softmax.TOLERANCE)


def test_cnafs_agrees_with_its_twin_and_descends_where_its_graph_matters():
    settings = {"entropy": 0.005, "smoothness": 3, "max_iter": 15, "tol": 0}
    exact, scalable = (CNAFS(solver=solver, **settings).fit(planted()) for solver in ("exact", "scalable"))
    assert disagreement(exact.raw_scores_, scalable.raw_scores_) < 1e-9
    assert_allclose(scalable.objective_, exact.objective_, rtol=1e-9)
    assert (np.diff(exact.objective_) < 0).all()
    assert disagreement(exact.raw_scores_, CNAFS(**settings | {"entropy": 10}).fit(planted()).raw_scores_) > 0.01
    assert_allclose(scalable.pseudo_labels_.T @ scalable.pseudo_labels_, np.eye(len(scalable.coef_.T)), atol=1e-10)
    assert adjusted_rand_score(np.arange(240) % 4, scalable.memberships_.argmax(axis=1)) > 0.95


def test_cnafs_warns_where_its_low_rank_graph_is_not_the_models(monkeypatch):
    monkeypatch.setattr(softmax, "MOST_POINTS_FOR_ALL_PAIRS", 100)
    with pytest.warns(UserWarning, match="too far from uniform .* Raise entropy"):
        CNAFS(entropy=0.01).fit(planted())


def test_the_power_step_of_cnafs_reaches_a_stationary_point(rng):
    Z, F = rng.normal(size=(30, 3)), np.linalg.qr(rng.normal(size=(30, 3)))[0]
    S = softmax.SoftmaxGraph(rng.normal(size=(30, 2)))
    for _ in range(300):
        F = cnafs.update_F(F, Z, S, 0.5)
    gradient = F - F.mean(axis=0) - Z + S.degrees * F - S @ F
    assert_allclose(gradient, F @ (gradient.T @ F), atol=1e-8)


def test_egcfs_agrees_with_its_twin_where_the_projection_loses_rank():
    X = planted(120, 20)[:, np.r_[0:20, 19]]
    exact, scalable = (
        EGCFS(n_clusters=6, n_components=6, solver=solver, separation=0.1).fit(X) for solver in ("exact", "scalable")
    )
    assert np.linalg.matrix_rank((X - X.mean(axis=0)) / X.std(axis=0) @ exact.projection_, 1e-6) == 5
    assert disagreement(exact.raw_scores_, scalable.raw_scores_) < 1e-8
