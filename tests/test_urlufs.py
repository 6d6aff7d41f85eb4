from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import centred, disagreement, planted, shared
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import norm
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from ufs_scale import URLUFS, InputError
from ufs_scale.graph.affinity import degree_normalised, heat_kernel, laplacian
from ufs_scale.graph.neighbors import exact_neighbors
from ufs_scale.solvers import urlufs
from ufs_scale.solvers.grams import gram_of, gram_through
from ufs_scale.solvers.urlufs_modules import Modules, ModuleTerms

weights = st.sampled_from([0.0, 1e-4, 0.3, 1.0, 100.0])


@given(st.integers(0, 10**6), weights, weights, weights, weights, weights, st.sampled_from(["spectral", "random"]))
def test_the_objective_never_rises_and_no_factor_goes_negative(seed, alpha, beta, lam, gamma, mu, init):
    selector = URLUFS(
        affinity_weight=alpha,
        smoothness=beta,
        sparsity=lam,
        orthogonality=gamma,
        anchoring=mu,
        softening=seed % 2,
        init=init,
        n_clusters=4,
        n_modules=3 + seed % 3,
        max_iter=5,
        tol=0,
        random_state=seed,
    ).fit(planted(50, 25, seed=seed))
    assert (np.diff(selector.objective_) <= 1e-10 * selector.objective_[0]).all()
    assert min(selector.modules_.min(), selector.module_weights_.min(), selector.memberships_.min()) >= 0


@pytest.fixture
def small_model(rng):
    """X, A and L, the starts of V and H, and the objective from its formula."""
    values = planted(20, 6, 4) / 6
    X, W = centred(values), heat_kernel(exact_neighbors(values, 4))
    A, L, V0, H0 = degree_normalised(W), laplacian(W), rng.random((6, 3)), rng.random((20, 2)) / 2

    def objective(V, G, H):
        Z = X.to_dense() @ V
        misfit = norm(Z @ G - H + H.mean(axis=0)) ** 2 + 0.7 * norm(A - H @ H.T) ** 2 + 0.3 * np.vdot(Z, L @ Z)
        penalties = 0.2 * np.hypot(norm(V, axis=1), 0.1).sum() + 0.9 * norm(V.T @ V - np.eye(3)) ** 2
        return misfit + penalties + 0.4 * (norm(V - V0) ** 2 + norm(H - H0) ** 2)

    return X, A, L, V0, H0, objective


def numerical_gradient(function, at):
    return approx_fprime(at.ravel(), lambda flat: function(flat.reshape(at.shape))).reshape(at.shape)


def test_the_steps_on_V_and_G_end_where_the_numerical_gradient_allows_no_move(small_model):
    X, _, L, V0, H, objective = small_model
    terms = ModuleTerms(gram_of(X), gram_through(L, X), X.rmatmul(H), V0, 0.4, 0.3, 0.2, 0.9, 0.1)
    V, G = terms.descend(Modules(V0, np.ones((3, 2))), 1_000)
    assert G.any()
    assert np.abs(np.minimum(V, numerical_gradient(lambda V: objective(V, G, H), V))).max() < 1e-4
    assert np.abs(np.minimum(G, numerical_gradient(lambda G: objective(V, G, H), G))).max() < 1e-4


def test_the_step_on_H_follows_the_numerical_gradient(small_model, rng):
    X, A, _, V, H0, objective = small_model
    G, given = rng.random((3, 2)), (X, A, H0, np.arange(20), SimpleNamespace(alpha=0.7, mu=0.4))
    last = urlufs.next_memberships(*given, urlufs.next_memberships(*given, None, V @ G, 0), V @ G, 0.02)
    moved, gradient = (
        urlufs.next_memberships(*given, last, V @ G, 0.01),
        numerical_gradient(partial(objective, V, G), last.H),
    )
    assert_allclose(moved.H, np.maximum(last.H - 0.01 * gradient / 2, 0), atol=1e-7)
    change = moved.own_terms - last.own_terms - 2 * np.vdot(moved.XH - last.XH, V @ G)
    assert change == pytest.approx(objective(V, G, moved.H) - objective(V, G, last.H))


def test_a_random_start_keeps_its_rows_and_finds_the_markers(cells):
    selector = URLUFS(n_features_to_select=30, init="random", normalize="log", random_state=0).fit(cells.counts)
    assert np.sum(selector.raw_scores_ > 1e-4 * np.nanmax(selector.raw_scores_)) > 100
    assert cells.is_marker[selector.get_support()].sum() >= 27


def test_one_search_for_both_graphs_changes_few_features(sparse_cells):
    one, two = (URLUFS(normalize="log", share_search=s).fit(sparse_cells.counts) for s in (True, False))
    assert "graph" in two.stages_
    assert "graph" not in one.stages_
    assert shared(one, two) >= 95


@pytest.mark.parametrize(
    "settings",
    [
        {"n_modules": 7, "n_clusters": 3},
        {"rebuild_every": 1, "neighbor_spread": 0.01, "kernel_width": 1.0, "init": "random", "scaling": None},
        {"share_search": False, "n_finalists": 30, "rank_by": "length"},
        {"rebuild_every": None, "softening": 0, "anchoring": 0},
        {"smoothness": 0, "affinity_weight": 0},
    ],
)
def test_twins_agree_away_from_the_defaults(settings, small_blocks):
    exact, scalable = (
        URLUFS(solver=s, max_iter=4, tol=0, random_state=0, **settings).fit(planted()) for s in ("exact", "scalable")
    )
    assert disagreement(exact.raw_scores_, scalable.raw_scores_) < 1e-6
    assert_allclose(scalable.objective_, exact.objective_, rtol=1e-6)


def test_modules_and_memberships_are_the_planted_ones(cells):
    selector = URLUFS(normalize="log").fit(cells.counts)
    assert adjusted_rand_score(cells.labels, selector.memberships_.argmax(axis=1)) > 0.9
    assert (
        adjusted_rand_score(cells.marker_of[cells.is_marker], selector.modules_[cells.is_marker].argmax(axis=1)) > 0.9
    )


def test_the_full_kernel_belongs_to_the_exact_solver():
    full, sparse = (URLUFS(n_features_to_select=12, solver="exact", affinity=a).fit(planted()) for a in ("full", "knn"))
    assert full.get_support()[:12].all()
    assert full.objective_[-1] < sparse.objective_[-1] / 2
    with pytest.raises(InputError, match="solver='exact'"):
        URLUFS(affinity="full").fit(planted())


def test_warns_when_stopped_early():
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        assert URLUFS(max_iter=3, tol=1e-9).fit(planted()).n_iter_ == 3
