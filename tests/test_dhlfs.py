import numpy as np
import pytest
from helpers import disagreement, planted
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from ufs_scale import DHLFS


@given(
    st.integers(0, 10**6),
    st.sampled_from([(80, 20), (20, 80)]),
    st.sampled_from([0.01, 0.5, 10]),
    st.sampled_from([0, 0.5]),
)
def test_keeps_its_constraints_and_descends(seed, shape, beta, floor):
    X = planted(*shape, seed=seed)
    selector = DHLFS(n_clusters=4, sparsity=beta, weight_floor=floor, inner_iter=5, max_iter=3, tol=0).fit(X)
    Z = (X - X.mean(axis=0)) @ selector.projection_
    w = selector.hyperedge_weights_
    inner = selector.inner_objective_
    assert_allclose(Z.T @ Z, np.eye(4), atol=1e-8)
    assert w.min() >= 0
    assert w.sum() == pytest.approx(1)
    assert (np.diff(inner.ravel()) <= 1e-8 * inner.max()).all()
    assert (np.diff(selector.objective_) <= 1e-8 * inner.max()).all()


def test_alpha_leaves_weight_on_the_stated_share_of_hyperedges():
    weights = DHLFS(kept_edges=0.25, weight_floor=0, n_neighbors=3, max_iter=2, tol=0).fit(planted()).hyperedge_weights_
    assert 57 <= np.sum(weights > 1e-12) <= 60  # hyperedges with the same members tie


@pytest.mark.parametrize(
    "settings",
    [
        {"radius": 0.8, "n_neighbors": 40},
        {"weight_floor": 0, "kept_edges": 0.5, "inner_iter": 3},
        {"rebuild_every": 1, "n_finalists": 30},
        {"rebuild_every": None, "softening": 0, "rank_by": "length"},
    ],
)
def test_twins_agree_away_from_the_defaults(settings):
    exact, scalable = (DHLFS(solver=s, max_iter=3, tol=0, **settings).fit(planted()) for s in ("exact", "scalable"))
    assert disagreement(exact.raw_scores_, scalable.raw_scores_) < 1e-6
    assert_allclose(scalable.hyperedge_weights_, exact.hyperedge_weights_, atol=1e-9)


def test_the_papers_radius_warns_when_it_degenerates():
    with pytest.warns(UserWarning, match="singletons"):
        DHLFS(radius=0.1, rebuild_every=None, max_iter=1, tol=0).fit(planted())


def test_the_projection_is_no_wider_than_the_rank():
    assert DHLFS(n_clusters=20).fit(planted(6, 40)).projection_.shape == (40, 5)


@pytest.mark.parametrize("kept_edges", [0.5, 0.9])
def test_with_repeated_rebuilds_the_objective_does_not_oscillate(kept_edges, sparse_cells):
    selector = DHLFS(normalize="log", n_candidates=300, kept_edges=kept_edges, rebuild_every=1, max_iter=8, tol=0)
    objective = selector.fit(sparse_cells.counts[:600]).objective_
    assert (np.diff(objective) < 0.01 * objective[1:]).all()


def test_many_candidates_give_the_same_projection_by_lanczos(sparse_cells, monkeypatch):
    X, settings = sparse_cells.counts[:250].astype(np.float64), {"n_candidates": 400, "normalize": "log"}
    wide = DHLFS(n_clusters=5, **settings).fit(X)
    monkeypatch.setattr("ufs_scale.solvers.pencils.MOST_FOR_DENSE", 100)
    monkeypatch.setattr("ufs_scale.solvers.grams.MOST_FOR_DENSE", 100)
    assert_allclose(DHLFS(n_clusters=5, **settings).fit(X).raw_scores_, wide.raw_scores_, atol=1e-8)
