"""The same cells give the same answer, however they are ordered, scaled or stored."""

import numpy as np
import pytest
import scipy.sparse as sp
import simulations
from helpers import log_normalised, shared
from numpy.testing import assert_array_equal
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_info, threadpool_limits

from ufs_scale import InputError, SpectralPanel
from ufs_scale.datasets import simulate_counts
from ufs_scale.populations import tree


def fitted(X, settings=(), **beside):
    return SpectralPanel(**{"normalize": "auto", "random_state": 0} | dict(settings)).fit(X, **beside)


@pytest.fixture(scope="module")
def counts():
    """A continuum has no right partition, so any chance in the search shows."""
    return simulations.branching_trajectory(1_200, n_genes=800)[0]


@pytest.fixture(scope="module")
def clean(counts):
    return fitted(counts)


def test_the_order_of_the_rows_changes_nothing(counts, clean, rng):
    order = rng.permutation(1_200)
    shuffled = fitted(counts[order], {"random_state": 5})
    assert clean.populations_.max() > 3
    assert adjusted_rand_score(clean.populations_[order], shuffled.populations_) == 1
    assert shared(clean, shuffled) >= 99


def test_the_search_never_shares_a_sum_between_threads(counts, monkeypatch):
    def watched(*arguments, right=tree.split):
        seen.update(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")
        return right(*arguments)

    seen = set()
    monkeypatch.setattr(tree, "split", watched)
    with threadpool_limits(2):
        fitted(counts)
    assert seen == {1}


FORMS = {
    "log2 of CPM": lambda X: np.log2(1 + 1e6 * X / X.sum(axis=1, keepdims=True)),
    "log2 of counts": lambda X: np.log2(1 + X),
    "log10 of counts per 10,000": lambda X: log_normalised(X) / np.log(10),
    "shares": lambda X: X / X.sum(axis=1, keepdims=True),
    "a few fractions": lambda X: X + 0.3 * (X > 0) * (np.arange(X.shape[1]) % 10 == 0),
}


@pytest.mark.parametrize("form", FORMS)
def test_counts_are_recovered(counts, clean, form):
    selector = fitted(FORMS[form](counts.toarray()).astype(np.float32))
    assert_array_equal(selector.populations_, clean.populations_)
    assert shared(clean, selector) >= 99


def test_one_negative_value_among_counts_is_named(counts):
    spoiled = counts.toarray()
    spoiled[7, 11] = -1
    with pytest.raises(InputError, match=r"-1 at row \(sample\) 7, column \(feature\) 11"):
        fitted(spoiled)


def test_small_cells_with_markers_of_their_own_stay(rng):
    data = simulate_counts(n_cells=1_500, n_genes=1_000, reads_per_cell=1_500)
    selector = fitted(simulations.thinned(data.counts, np.where(data.labels == 0, 0.04, 1), rng))
    assert np.mean(selector.sample_notes_[data.labels == 0] == "near-empty") < 0.1
    assert (data.marker_of[selector.ranking_ <= 50] == 0).any()


def test_a_shallow_batch_stays(rng):
    deep = simulate_counts(n_cells=1_000, n_genes=1_000, reads_per_cell=2_000).counts
    both = sp.vstack([deep[:500], simulations.thinned(deep[500:], 88 / deep[500:].sum(axis=1), rng)], format="csr")
    assert np.mean(fitted(both, batch=np.arange(1_000) // 500).sample_notes_ == "near-empty") < 0.02


def test_imputed_values_give_the_markers(rng):
    shares, types = np.tile(rng.lognormal(0, 2, 600), (5, 1)), np.arange(600) % 5
    shares[np.arange(50) % 5, np.arange(50)] = 20 * shares.mean()
    counts = rng.poisson(1_500 * shares[types] / shares[types].sum(axis=1, keepdims=True))
    weights = (types[:, None] == types) * np.exp(-np.square(np.subtract.outer(*[np.linspace(0, 2, 600)] * 2)))
    selector = fitted(
        weights @ (counts / counts.sum(axis=1, keepdims=True)) / weights.sum(axis=1)[:, None],
        {"n_features_to_select": 15},
    )
    assert "imputed" in selector.normalization_
    assert set(selector.get_support(indices=True)) < set(range(50))


def test_noise_is_called_noise(rng, caplog):
    fitted(rng.poisson(np.tile(rng.gamma(1, 0.1, 300), (1_000, 1))))
    assert "No structure was found" in caplog.text
