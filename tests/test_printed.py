"""The papers' models as printed, against their equations with every matrix written out."""

import numpy as np
import pandas as pd
import pytest
from helpers import as_anndata, command, planted, refusal
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import inv, norm
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize
from scipy.spatial.distance import cdist

from ufs_scale import DHLFS, URLUFS, ConcaveRSR, InputError
from ufs_scale.exact.printed import dhlfs, urlufs

pytestmark = pytest.mark.filterwarnings("ignore:.*as printed breaks down")
papers = pytest.mark.parametrize("paper", [URLUFS, ConcaveRSR, DHLFS])
shapes = pytest.mark.parametrize("shape", [(24, 9), (9, 24)])


def fitted(paper, X, **settings):
    return paper(as_printed=True, random_state=0, tol=0, **settings).fit(X)


def on_the_simplex(objective, size):
    constraint, options = {"type": "eq", "fun": lambda s: s.sum() - 1}, {"ftol": 1e-14, "maxiter": 500}
    return minimize(objective, np.ones(size) / size, bounds=[(0, 1)] * size, constraints=constraint, options=options).x


@shapes
def test_urlufs_is_equations_8_to_12(shape, rng):
    (n, d), X = shape, rng.random(shape)
    alpha, beta, lam, gamma, eps, sigma = weights = 2.0, 0.7, 0.4, 1.3, 5.0, 1.5
    names = "affinity_weight", "smoothness", "sparsity", "orthogonality", "neighbor_spread", "kernel_width"
    selector = fitted(URLUFS, X, n_clusters=3, n_modules=2, max_iter=2, **dict(zip(names, weights, strict=True)))

    V, G, H = map(np.random.default_rng(0).random, ((d, 2), (2, 3), (n, 3)))
    C, A = np.eye(n) - 1 / n, np.exp(-np.square(X[:, None] - X).sum(axis=2) / (2 * sigma**2))
    S = urlufs.update_S(X @ V, urlufs.Weights(*weights[:5]))
    for recorded in selector.objective_:
        OV, D, Z = V / (2 * norm(V, axis=1))[:, None], np.diag(S.sum(axis=1)), C @ X @ V @ G @ G.T
        up = X.T @ C @ H @ G.T + gamma * V + beta * X.T @ S @ X @ V
        V = V * up / (X.T @ Z + lam * OV + gamma * V @ V.T @ V + beta * X.T @ D @ X @ V)
        G = G * (V.T @ X.T @ C @ H) / (V.T @ X.T @ C @ X @ V @ G)
        H = H * (C @ X @ V @ G + alpha * A @ H) / (C @ H + alpha * H @ H.T @ H)
        S = urlufs.update_S(X @ V, urlufs.Weights(*weights[:5]))
        L = np.diag(S.sum(axis=1)) - S
        fit = norm(C @ (X @ V @ G - H)) ** 2 + alpha * norm(A - H @ H.T) ** 2 + beta * np.trace(V.T @ X.T @ L @ X @ V)
        assert recorded == pytest.approx(fit + eps * norm(S) ** 2 + lam * norm(V, axis=1).sum())
    assert selector.n_iter_ == 2
    for found, expected in ((selector.modules_, V), (selector.module_weights_, G), (selector.memberships_, H)):
        assert_allclose(found, expected, rtol=1e-7)


def test_the_graph_of_urlufs_minimises_each_row(rng):
    Z = rng.normal(size=(12, 2))
    S, gaps = urlufs.update_S(Z, urlufs.Weights(1, 0.7, 1, 1, 2.0)), cdist(Z, Z, "sqeuclidean")
    assert_allclose(S[3], on_the_simplex(lambda s: 0.7 * gaps[3] @ s + 2.0 * s @ s, 12), atol=1e-6)


@shapes
@pytest.mark.parametrize("p", [1, 0.5])
def test_concave_rsr_is_algorithm_1_with_a_square_w(shape, p, rng):
    X = 1 + rng.normal(size=shape)
    selector, W = fitted(ConcaveRSR, X, p=p, sparsity=4, max_iter=5), inv(X.T @ X + 4 * np.eye(shape[1])) @ X.T @ X
    for recorded in selector.objective_:
        B, Q = np.diag(1 / (2 * norm(X - X @ W, axis=1))), np.diag(p / 2 * norm(W, axis=1) ** (p - 2))
        W = inv(X.T @ B @ X + 4 * Q) @ X.T @ B @ X
        assert recorded == pytest.approx(norm(X - X @ W, axis=1).sum() + 4 * np.sum(norm(W, axis=1) ** p), rel=1e-6)
    assert_allclose(selector.raw_scores_, norm(W, axis=1), atol=1e-6)
    assert (np.diff(selector.objective_) < 0).tolist() == [True] * 4


@shapes
def test_concave_rsr_is_algorithm_2_with_a_square_w(shape, rng):
    X, mu = 1 + rng.normal(size=shape), 1.0
    W, P1, P2 = np.zeros((shape[1],) * 2), np.zeros(shape), 0
    for _ in range(15):
        Z, Y = W + P2 / mu, X @ W - X + P1 / mu
        V = np.array([z if z @ z >= 2 / mu else 0 * z for z in Z])
        E = np.array([max(0, 1 - 1 / (mu * norm(y))) * y for y in Y])
        W = inv(X.T @ X + 3 * np.eye(len(W))) @ (X.T @ (X + E - P1 / mu) + 3 * (V - P2 / mu))
        P1, P2, mu = P1 + mu * (X @ W - X - E), P2 + mu * (W - V), 1.2 * mu
    assert V.any()
    assert_allclose(fitted(ConcaveRSR, X, p=0, sparsity=3, max_iter=15).raw_scores_, norm(V, axis=1), atol=1e-8)


@shapes
def test_the_projection_of_dhlfs_is_equation_14(shape, rng):
    X, penalties = 1 + rng.normal(size=shape), rng.uniform(0.1, 3, shape[1])
    H, w = dhlfs.incidence(X, 0.9), rng.dirichlet(np.ones(len(X)))
    gaps = cdist(X, X)
    assert_array_equal(H[:, 2], gaps[2] <= 0.9 * np.delete(gaps[2], 2).mean())
    root = np.diag((H @ w) ** -0.5)
    L = np.eye(len(X)) - root @ H @ np.diag(w) @ inv(np.diag(H.sum(axis=0))) @ H.T @ root
    assert_allclose(dhlfs.laplacian(H, w), L, atol=1e-12)
    values, vectors = np.linalg.eig(inv(X.T @ X + 1e-7 * np.eye(shape[1])) @ (X.T @ L @ X + np.diag(penalties)))
    expected, S = vectors[:, np.argsort(values.real)[:3]].real, dhlfs.lowest_of_pencil(X, L, penalties, 3)
    assert_allclose(abs(S), abs(expected) / norm(X @ expected, axis=0), atol=1e-5)
    assert_allclose(S.T @ X.T @ X @ S, np.eye(3), atol=1e-9)


@pytest.mark.filterwarnings("ignore:.* as printed breaks down")
@pytest.mark.parametrize(("settings", "count"), [({}, 10), ({"n_neighbors": 4}, 4), ({"kept_edges": 0.5}, 30)])
def test_dhlfs_as_printed_keeps_weight_on_k_hyperedges(settings, count):
    selector = DHLFS(as_printed=True, radius=0.001, max_iter=1, tol=0, random_state=0, **settings).fit(planted(60, 20))
    assert np.count_nonzero(selector.hyperedge_weights_) == count


def test_the_weights_of_dhlfs_minimise_equation_17_under_the_last_degrees(rng):
    Z, last = rng.normal(size=(10, 2)), rng.dirichlet(np.ones(10))
    H = dhlfs.incidence(Z, 0.8)
    w, alpha = dhlfs.update_weights(H, last, Z, 6)
    spread = np.diag((H @ last) ** -0.5) @ H

    def objective(w):
        return np.trace(Z.T @ (np.eye(10) - spread @ np.diag(w / H.sum(axis=0)) @ spread.T) @ Z) / alpha + w @ w

    assert_allclose(w, on_the_simplex(objective, 10), atol=1e-6)
    assert np.count_nonzero(w) <= 6


def test_dhlfs_constrains_x_as_given_and_descends_in_its_inner_steps():
    X = 3 + planted(40, 60)
    selector = fitted(DHLFS, X, n_clusters=3, radius=0.9, max_iter=3)
    assert_allclose((X @ selector.projection_).T @ X @ selector.projection_, np.eye(3), atol=1e-8)
    assert (np.diff(selector.inner_objective_) < 1e-9).all()
    assert selector.hyperedge_weights_.sum() == pytest.approx(1)


@pytest.mark.parametrize(
    ("paper", "said"),
    [(URLUFS, "A says nothing.*went negative"), (ConcaveRSR, "represents itself"), (DHLFS, "no hyperedge with weight")],
)
def test_says_how_the_model_breaks_down_also_when_it_is_reused(paper, said):
    for is_reused in (False, True):
        selector = paper(as_printed=True, random_state=0, max_iter=20, work_dir="work")
        with pytest.warns(UserWarning, match=f"{paper.__name__} as printed breaks down on this data.*{said}"):
            selector.fit(3 * planted(40, 200))
        assert selector.breakdowns_
        assert selector.stages_["solve"]["reused"] == is_reused


@papers
def test_nothing_is_screened_or_set_aside(paper, rng):
    X = np.vstack([rng.poisson(0.5, (40, 3_100)), np.eye(4, 3_100)])
    selector = fitted(paper, X, normalize="log", max_iter=1)
    assert not np.isnan(selector.raw_scores_).any()
    assert not {"populations", "census"} & set(selector.stages_)
    assert fitted(paper, X[:40], normalize="log", max_iter=1).objective_ != pytest.approx(selector.objective_)


@papers
@given(seed=st.integers(0, 10**6), n=st.integers(2, 15), d=st.integers(1, 10), unit=st.sampled_from([1e-9, 1, 1e3]))
def test_any_small_matrix_gets_finite_scores(paper, seed, n, d, unit):
    X = unit * np.random.default_rng(seed).poisson(0.6, (n, d))
    assert np.isfinite(fitted(paper, X, max_iter=8).scores_).all()


@papers
@pytest.mark.parametrize(
    ("settings", "beside", "named"),
    [
        ({"scaling": None}, {}, "no 'scaling'"),
        ({"n_candidates": 30}, {}, "no 'n_candidates'"),
        ({}, {"batch": np.arange(240) % 2}, "no 'batch'"),
        ({}, {"embedding": planted()}, "no 'embedding'"),
    ],
)
def test_refuses_what_the_printed_model_lacks(paper, settings, beside, named):
    with pytest.raises(InputError, match=named):
        paper(as_printed=True, **settings).fit(planted(), **beside)


def test_says_when_the_values_are_too_large_for_the_penalty():
    with pytest.raises(InputError, match=r"up to 1e\+12, its penalty is lost in rounding"):
        fitted(ConcaveRSR, 1e12 * np.eye(6)[:, [0, 0, 1]])


@papers
def test_refuses_many_samples(paper):
    with pytest.raises(InputError, match="at most 6,000 samples, not 6,001"):
        paper(as_printed=True).fit(np.ones((6_001, 2)))


def test_the_flag():
    as_anndata(X := planted(40, 30)).write_h5ad("x.h5ad")
    result = command("select", "x.h5ad", "-n", 5, "--method", "dhlfs", "--as-printed", "-o", "genes.tsv")
    assert "Warning: DHLFS as printed breaks down" in result.stderr
    table, expected = pd.read_csv("genes.tsv", sep="\t"), DHLFS(as_printed=True, random_state=0).fit(X)
    assert_allclose(table.sort_values("index")["raw_score"], expected.raw_scores_, rtol=1e-4, atol=1e-9)
    assert "urlufs" in refusal("select", "x.h5ad", "--as-printed")
    assert "dense solver only" in refusal("validate", "x.h5ad", "--method", "dhlfs", "--set", "as_printed=True")
