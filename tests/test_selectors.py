"""What every selector promises."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers import as_anndata, disagreement, log_normalised, planted, quick, shared
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import kneighbors_graph
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from ufs_scale import InputError, SpectralPanel


def assert_well_formed(selector, n_selected):
    assert np.isfinite(selector.scores_).all()
    assert_array_equal(np.argsort(selector.ranking_), np.argsort(-selector.scores_, kind="stable"))
    assert selector.get_support().sum() == n_selected


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_passes_scikit_learns_checks(kind):
    check_estimator(kind())


@pytest.mark.parametrize("shape", [(240, 80), (150, 300), (300, 20)])
def test_finds_planted_features(seeker, shape):
    assert seeker(n_features_to_select=12).fit(planted(*shape)).get_support()[:12].sum() >= 11


def test_finds_planted_markers(seeker, sparse_cells):
    selector = seeker(n_features_to_select=30, normalize="auto").fit(sparse_cells.counts)
    assert sparse_cells.is_marker[selector.get_support()].sum() >= 27


@pytest.mark.parametrize("shape", [(200, 60), (50, 150)])
@pytest.mark.parametrize("chunks", [(1_000, 1_000), (7, 25)])
def test_agrees_with_its_exact_twin_under_any_chunking(kind, shape, chunks, small_blocks):
    X = planted(*shape)
    exact, scalable = kind(solver="exact").fit(X), kind().fit(da.from_array(X, chunks=chunks))
    assert disagreement(exact.raw_scores_, scalable.raw_scores_) < 1e-6
    assert_allclose(scalable.objective_, exact.objective_, rtol=1e-6)


def test_agrees_with_its_twin_on_duplicates_batches_and_a_given_graph(kind, cells, small_blocks):
    X = cells.counts[np.r_[0:200, 0:30]].astype(np.float64)
    for beside in ({}, {"batch": np.arange(230) % 3}, {"graph": kneighbors_graph(log_normalised(X), 8)}):
        exact, scalable = (
            quick(kind, solver=solver, normalize="log").fit(X, **beside) for solver in ("exact", "scalable")
        )
        assert disagreement(exact.raw_scores_, scalable.raw_scores_) < 1e-6


AWKWARD = {
    "duplicates": lambda X: np.repeat(X[:8], 15, axis=0),
    "two distinct samples": lambda X: np.repeat(X[:2], 20, axis=0),
    "empty samples": lambda X: np.vstack([X, np.zeros((30, X.shape[1]))]),
    "two samples": lambda X: X[:2],
    "three samples": lambda X: X[:3],
    "eight samples": lambda X: X[:8],
    "copied features": lambda X: np.tile(X[:, :2], 6),
    "all constant": lambda X: np.ones_like(X),
    "all zero, sparse": lambda X: sp.csr_array(X.shape),
    "bool": lambda X: X > 0,
    "huge": lambda X: X * np.float32(1e25),
    "tiny": lambda X: X * np.float32(1e-25),
}
TYPES = {"uint8": lambda X: X.astype(np.uint8), "float16": lambda X: X.astype(np.float16)}


@pytest.mark.parametrize("case", AWKWARD)
def test_every_solver_takes_awkward_input(kind, cells, case):
    assert_well_formed(kind(n_features_to_select=7).fit(AWKWARD[case](cells.counts[:90, :40].toarray())), 7)


@pytest.mark.parametrize("case", AWKWARD | TYPES)
@pytest.mark.parametrize("normalize", [None, "log", "auto"])
def test_awkward_input_is_read_and_normalised(reader, cells, case, normalize):
    X = (AWKWARD | TYPES)[case](cells.counts[:120, :110].toarray())
    assert_well_formed(reader(n_features_to_select=7, normalize=normalize).fit(X), 7)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@given(seed=st.integers(0, 10**6), n=st.integers(2, 25), d=st.integers(1, 12))
def test_any_small_matrix_gets_a_full_ranking_with_constants_last(kind, seed, n, d):
    X = np.random.default_rng(seed).poisson(0.3, (n, d))
    selector, is_constant = kind(n_features_to_select=(d + 1) // 2).fit(X), np.ptp(X, axis=0) == 0
    assert_well_formed(selector, (d + 1) // 2)
    assert_array_equal(selector.ranking_ > d - is_constant.sum(), is_constant)


@pytest.mark.parametrize("as_stored", [np.asarray, sp.csr_array])
def test_tiers(kind, as_stored):
    X = planted().astype(np.float32)
    X[:, 70], X[:, 71] = 0.1, 0
    selector = kind(n_features_to_select=10, n_candidates=30, include=[60, 50], exclude=[0]).fit(as_stored(X))
    order = np.argsort(selector.ranking_)
    assert order[:2].tolist() == [60, 50]
    assert order[-3:].tolist() == [70, 71, 0]
    n_seen = np.sum(~np.isnan(selector.raw_scores_))
    assert 30 <= n_seen <= 32
    assert np.isnan(selector.raw_scores_[order[n_seen:]]).all()
    assert (np.diff(selector.screen_scores_[order[n_seen:-3]]) <= 0).all()


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("as_stored", [np.asarray, sp.csr_array, da.from_array])
def test_says_where_a_value_is_not_finite(reader, value, word, as_stored, small_blocks):
    X = planted()
    X[201, 17] = value
    with pytest.raises(InputError, match=rf"{word}, first at row \(sample\) 201, column \(feature\) 17"):
        reader().fit(as_stored(X))


def test_never_changes_its_input(reader, cells):
    counts = cells.counts.copy()
    unsorted = sp.csr_array((counts.data, 299 - counts.indices, counts.indptr), shape=counts.shape)
    values = cells.counts.toarray()[:, ::-1]
    for array in (values, unsorted.data, unsorted.indices, unsorted.indptr):
        array.flags.writeable = False
    from_dense, from_sparse = (reader(n_features_to_select=20, normalize="log").fit(X) for X in (values, unsorted))
    assert_array_equal(from_dense.get_support(), from_sparse.get_support())


def test_small_input_does_not_depend_on_the_seed(kind, cells):
    first, second = (kind(normalize="log", random_state=seed).fit(cells.counts) for seed in (0, 1))
    assert_array_equal(first.scores_, second.scores_)


def test_works_in_a_pipeline_with_names(reader):
    frame, labels = pd.DataFrame(planted()).add_prefix("f"), np.arange(240) % 4
    pipeline = make_pipeline(reader(n_features_to_select=0.15), LogisticRegression()).set_output(transform="pandas")
    assert pipeline.fit(frame, labels).score(frame, labels) > 0.95
    assert list(pipeline[0].transform(frame).columns) == list(pipeline[0].get_feature_names_out())
    with pytest.raises(InputError, match="same order"):
        pipeline[0].transform(frame[frame.columns[::-1]])


def test_a_fitted_selector_holds_no_data(kind, cells, tmp_path):
    as_anndata(cells.counts).write_h5ad(tmp_path / "x.h5ad")
    pickled = pickle.dumps(kind().fit(tmp_path / "x.h5ad"))
    assert not any(
        word in pickled for word in (b"ufs_scale.blocked", b"ufs_scale.io", b"x.h5ad", b"dask", b"scipy.sparse")
    )


def test_selects_within_batches(seeker, rng):
    X, batch = planted(), rng.permutation(np.r_[np.arange(239) % 3, 3])
    X[:, 40:70] += 6 * rng.normal(size=(4, 30))[batch]
    assert seeker(n_features_to_select=12).fit(X).get_support()[40:70].sum() > 3
    assert seeker(n_features_to_select=12).fit(X, batch=batch).get_support()[:12].sum() >= 11


def test_passes_do_not_grow_with_the_batches(kind, cells):
    def passes(n_batches):
        selector = kind(normalize="log")
        selector.set_params(**({"max_iter": 4, "tol": 0} if hasattr(selector, "tol") else {}))
        return selector.fit(cells.counts, batch=np.arange(600) % n_batches).n_passes_

    assert passes(2) == passes(99)


@pytest.mark.parametrize("given_as", ["embedding", "graph"])
def test_follows_the_users_embedding_or_graph(seeker, given_as, rng):
    X, other = planted(), rng.permutation(240)
    X[:, 40:52] = planted(seed=1)[other, :12]
    points = X[:, 40:52]
    given = points if given_as == "embedding" else kneighbors_graph(points, 10)
    assert seeker(n_features_to_select=8).fit(X, **{given_as: given}).get_support()[40:52].sum() >= 7


def test_the_exact_solver_refuses_at_once_with_the_memory_needed(reader):
    unreadable = da.zeros((50_000, 4_000), chunks=(1_000, -1)).map_blocks(
        lambda block: pytest.fail("read") if block.size else block, dtype=float, meta=np.empty((0, 0))
    )
    with pytest.raises(InputError, match=r"at most 6,000 samples .* 1\d\d\.\d GB"):
        reader(solver="exact").fit(unreadable)


@pytest.mark.parametrize(
    ("parameters", "beside", "message"),
    [
        ({"n_features_to_select": 81}, {}, "Cannot select 81"),
        ({"n_features_to_select": 0}, {}, "n_features_to_select must be"),
        ({"solver": "dense"}, {}, "'scalable' or 'exact'"),
        ({"normalize": "log"}, {}, "non-negative"),
        ({"memory_limit": "lots"}, {}, "not a size"),
        ({"include": [1], "exclude": [1]}, {}, "both included and excluded"),
        ({"include": [1, 2], "n_features_to_select": 1}, {}, "more than the 1"),
        ({}, {"batch": [0, 1]}, "each of 240 samples"),
        ({}, {"batch": [None] + [1] * 239}, "missing for 1"),
        ({}, {"batch": np.arange(240)}, "batch of its own"),
        ({}, {"embedding": np.full((240, 2), np.nan)}, "finite"),
        ({}, {"graph": -np.ones((240, 240))}, "not negative"),
    ],
)
def test_refuses_bad_settings_with_the_cause(reader, parameters, beside, message):
    with pytest.raises(InputError, match=message):
        reader(**parameters).fit(planted(), **beside)


def test_counts_cpm_and_log_values_select_alike(reader, sparse_cells):
    counts = sparse_cells.counts[:500].toarray()
    forms = {
        "counts": counts,
        "CPM": 1e6 * counts / counts.sum(axis=1, keepdims=True),
        "already log": log_normalised(counts),
    }
    fits = {
        name: reader(n_features_to_select=50, n_candidates=200, normalize="auto").fit(X) for name, X in forms.items()
    }
    for name, selector in fits.items():
        assert name in selector.normalization_
        assert shared(selector, fits["counts"]) >= (50 if reader is SpectralPanel else 49)
