import dask.array as da
import numpy as np
import pytest
from helpers import centred, configured, disagreement, planted, shared
from hypothesis import given
from hypothesis import strategies as st
from numpy.linalg import norm
from numpy.testing import assert_allclose, assert_array_equal

from ufs_scale import ConcaveRSR
from ufs_scale.blocked import zarr_blocks
from ufs_scale.solvers import concave_rsr, concave_rsr_zero
from ufs_scale.solvers.grams import gram_of

ALL_P = [0, 0.4, 0.6, 0.8, 1]


def rounds(p, lam, count):
    return concave_rsr.Settings(p, lam, 1e-6, 1, count, 0, most_steps=3)


@pytest.mark.parametrize("p", ALL_P)
@pytest.mark.parametrize("shape", [(150, 40), (40, 120)])
@pytest.mark.parametrize("n_components", ["auto", None])
def test_twins_agree(p, shape, n_components, small_blocks):
    X, settings = planted(*shape), {"p": p, "n_components": n_components, "n_features_to_select": 15}
    exact, scalable = (
        ConcaveRSR(solver="exact", **settings).fit(X),
        ConcaveRSR(**settings).fit(da.from_array(X, chunks=17)),
    )
    assert disagreement(exact.raw_scores_, scalable.raw_scores_) < 1e-6
    assert_array_equal(exact.get_support(), scalable.get_support())
    assert_allclose(scalable.objective_, exact.objective_, rtol=1e-6)


def test_twins_agree_on_the_papers_threshold():
    exact, scalable = (ConcaveRSR(p=0, keep_rows="threshold", solver=s).fit(planted()) for s in ("exact", "scalable"))
    assert disagreement(exact.raw_scores_, scalable.raw_scores_) < 1e-6


@pytest.mark.parametrize("shape", [(60, 15), (15, 40)])
def test_a_basis_of_the_row_space_gives_the_row_norms_of_the_papers_model(shape):
    X, settings = centred(planted(*shape)), rounds(0.7, 2.0, 3)
    basis = np.linalg.svd(X.to_dense(), full_matrices=False)[2][: min(shape[0] - 1, shape[1])].T
    literal, reduced = (
        concave_rsr.solve(X, gram_of(X), R, None, settings).raw_scores for R in (np.eye(shape[1]), basis)
    )
    assert_allclose(reduced, literal, atol=1e-6)


@given(st.integers(0, 10**6), st.sampled_from(ALL_P), st.sampled_from([(60, 20), (20, 60)]), st.sampled_from([3, None]))
def test_the_objective_never_rises(seed, p, shape, n_components):
    selector = ConcaveRSR(p=p, n_components=n_components, sparsity=10.0 ** -(1 + seed % 3), max_iter=8, tol=0)
    objective = selector.fit(planted(*shape, seed=seed)).objective_
    assert (np.diff(objective) <= 1e-7 * objective[:-1]).all()


def convex_optimum(X, T, lam):
    """Chambolle and Pock's primal-dual method, which has nothing in common with reweighting."""
    W, dual, step = np.zeros((X.shape[1], T.shape[1])), np.zeros_like(T), 0.99 / norm(X, 2)
    ahead = W
    for _ in range(20_000):
        dual += step * (X @ ahead - T)
        dual /= np.maximum(1, norm(dual, axis=1, keepdims=True))
        moved = W - step * X.T @ dual
        moved *= 1 - step * lam / np.maximum(norm(moved, axis=1, keepdims=True), step * lam)
        W, ahead = moved, 2 * moved - W
    return norm(T - X @ W, axis=1).sum() + lam * norm(W, axis=1).sum()


@pytest.mark.parametrize("shape", [(50, 20), (20, 40)])
def test_p_1_reaches_the_convex_optimum(shape, rng):
    X, R = centred(planted(*shape), 10**6), rng.normal(size=(shape[1], 3))
    lam = 0.4 * concave_rsr.largest_penalty(X, R)
    solution = concave_rsr.solve(X, gram_of(X), R, None, rounds(1.0, lam, 400))
    assert 0 < np.count_nonzero(solution.raw_scores) < shape[1]
    assert solution.objective[-1] == pytest.approx(convex_optimum(X.to_dense(), X.matmul(R), lam), rel=1e-5)


def test_sparsity_is_a_fraction_of_what_zeroes_W():
    below, above = (ConcaveRSR(p=1, sparsity=s, max_iter=10, tol=0).fit(planted()) for s in (0.9, 1.1))
    assert below.raw_scores_.max() > 1e-3
    assert not above.raw_scores_.any()


@pytest.mark.parametrize("budgets", [(20, 12, 8, 5), None])
def test_the_lagrangian_meets_its_constraints_and_recovers_planted_rows(budgets, rng):
    R = 1e-3 * rng.normal(size=(30, 3))
    R[[2, 9, 11, 20, 27]] = rng.choice([-1, 1], (5, 3))
    settings = concave_rsr_zero.Settings(lam=20.0, mu=1.0, growth=1.2, row_budgets=budgets, max_iter=80, tol=0)
    assert settings.growth**settings.max_iter > 1e6
    X = centred(rng.normal(size=(100, 30)))
    solution = concave_rsr_zero.solve(X, gram_of(X), R, None, settings)
    assert solution.gaps[-1].max() < 1e-3
    assert np.flatnonzero(solution.raw_scores > 0.1).tolist() == [2, 9, 11, 20, 27]
    assert budgets is None or np.count_nonzero(solution.raw_scores) == 5


@pytest.mark.parametrize("shape", [(120, 30), (40, 90)])
def test_at_p_0_no_other_fit_of_the_same_rows_has_a_lower_loss(shape):
    values = planted(*shape)
    selector = ConcaveRSR(p=0, n_features_to_select=8, n_components=None, scaling=None, robust=False).fit(values)
    X = (values - values.mean(axis=0)) / np.sqrt(values.var(axis=0).mean())
    lam = norm(X.T @ (X / norm(X, axis=1, keepdims=True)), axis=1).max()
    assert selector.converged_
    assert selector.objective_[-1] - 8 * lam == pytest.approx(
        convex_optimum(X[:, selector.get_support()], X, 0), rel=1e-4
    )


def test_the_lagrangians_state_lives_in_the_store_one_iteration_at_a_time(tmp_path, monkeypatch):
    widths, folders, write = [], [], zarr_blocks.write_block

    def watched(block, url):
        widths.append(block.shape[1:])
        folders.append(len(list(tmp_path.glob("*/blocks-*"))))
        return write(block, url)

    monkeypatch.setattr(zarr_blocks, "write_block", watched)
    settings = {"p": 0, "n_components": None, "n_features_to_select": 10}
    with configured(block_entries=12_000, block_rows=50):
        stored = ConcaveRSR(work_dir=tmp_path, **settings).fit(planted(100, 30))
    assert widths.count((30,)) >= 2 * 2 * (len(stored.constraint_residuals_) + 1)
    assert max(folders) <= 5
    assert_allclose(stored.raw_scores_, ConcaveRSR(**settings).fit(planted(100, 30)).raw_scores_)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("p", [0, 0.8])
def test_gross_outliers_change_nothing_and_get_the_lowest_weights(seed, p):
    X, rng = planted(300, 100, seed=seed), np.random.default_rng(seed)
    outliers, spoiled = rng.choice(300, 15, replace=False), X.copy()
    spoiled[outliers] = 10.0 ** (1 + seed) * rng.normal(size=(15, 100))
    clean, robust = (ConcaveRSR(p=p, n_features_to_select=12).fit(values) for values in (X, spoiled))
    assert shared(clean, robust) >= 11
    assert set(np.argsort(robust.sample_weights_)[:15]) == set(outliers)


def test_a_smaller_p_leaves_no_more_rows_along_a_path(cells):
    selector = ConcaveRSR(normalize="log", sparsity=0.02, warm_start=True)
    rows = [np.sum(selector.set_params(p=p).fit(cells.counts).raw_scores_ > 0) for p in (1, 0.8, 0.6, 0.4)]
    assert rows == sorted(rows, reverse=True)
    assert 0 < rows[-1] < rows[0]


def test_dropped_rows_rank_by_how_long_they_lasted():
    selector = ConcaveRSR(p=0.4, sparsity=0.9, n_features_to_select=12).fit(planted())
    assert not selector.raw_scores_.any()
    assert selector.get_support()[:12].all()


@pytest.mark.parametrize("n_shifted", [24, 72])
def test_a_distant_batch_is_no_group_of_outliers(n_shifted):
    X, batch = planted(), np.arange(240) < n_shifted
    plain, shifted = (ConcaveRSR().fit(values, batch=batch) for values in (X, X + 5 * batch[:, None]))
    assert shifted.sample_weights_[batch].min() > plain.sample_weights_.min() / 2


def test_the_papers_threshold_keeps_its_rows_after_the_pilot():
    selector = ConcaveRSR(p=0, keep_rows="threshold", pilot_size=200, n_features_to_select=12, random_state=0)
    assert selector.fit(planted()).raw_scores_[:12].all()


def test_a_warm_start_is_not_used_on_the_way_to_a_denser_solution():
    selector = ConcaveRSR(warm_start=True, sparsity=5).fit(planted()).set_params(sparsity=0.01).fit(planted())
    assert_allclose(selector.raw_scores_, ConcaveRSR(sparsity=0.01).fit(planted()).raw_scores_)


@pytest.mark.parametrize("p", [0.6, 1.0])
def test_a_zero_row_returns_if_it_lowers_the_objective(p):
    X = centred(planted(n_informative=4))
    R, dense = np.eye(80, 4), X.to_dense()
    settings = rounds(p, 0.2 * concave_rsr.largest_penalty(X, R), 10)
    without = concave_rsr.solve(X, gram_of(X), R, R * (np.arange(80) != 2)[:, None], settings).W
    revived = concave_rsr.revived(X, gram_of(X), R, without, settings)
    assert np.flatnonzero(revived.any(axis=1) & ~without.any(axis=1)).tolist() == [2]
    before, after = (
        norm(dense @ (R - W), axis=1).sum() + settings.lam * np.sum(norm(W, axis=1) ** p) for W in (without, revived)
    )
    assert after < before
