from types import SimpleNamespace

import numpy as np
import pytest
from helpers import log_normalised, planted
from numpy.testing import assert_allclose

from ufs_scale import SpectralPanel
from ufs_scale.blocked.passes import Engine
from ufs_scale.datasets import simulate_counts
from ufs_scale.io.objects import as_matrix
from ufs_scale.preprocess.inputs import checked_given
from ufs_scale.preprocess.run import Run
from ufs_scale.preprocess.samples import usable_samples
from ufs_scale.solvers.structure import plain_structure


def surveyed(X, batch=None, **parameters):
    selector, matrix = SpectralPanel(random_state=0, **parameters), as_matrix(X)
    given = checked_given(matrix, selector._request(matrix).excluded, batch, None, None)
    samples = usable_samples(Run(engine := Engine()), matrix, given, selector._reading(matrix))
    screened = plain_structure(samples).screened
    return SimpleNamespace(**screened.screen._asdict(), metacells=engine.gather(screened.metacells))


@pytest.mark.parametrize("n_batches", [1, 4])
def test_the_screen_is_the_share_of_variance_between_metacells(cells, n_batches, small_blocks):
    batch, X = np.arange(600) % n_batches, log_normalised(cells.counts)
    screen = surveyed(cells.counts.astype(np.float64), batch, normalize="log", pilot_size=200, exclude=range(100))
    within = X - np.array([X[batch == b].mean(axis=0) for b in range(n_batches)])[batch]
    smooth = np.array([within[screen.metacells == c].mean(axis=0) for c in screen.metacells])
    assert_allclose(
        np.square(screen.between).sum(axis=0), smooth.var(axis=0)[screen.moments.within_batches > 0], atol=1e-12
    )
    assert_allclose(screen.moments.variance, X.var(axis=0), atol=1e-12)
    assert_allclose(screen.moments.within_batches, within.var(axis=0), atol=1e-12)
    assert_allclose(
        screen.scores[cells.is_marker], (smooth.var(axis=0) / (X.var(axis=0) + 1e-30))[cells.is_marker], rtol=0.05
    )


def test_the_screen_keeps_the_markers_of_a_rare_population():
    data = simulate_counts(
        n_cells=30_000, n_genes=6_000, markers_per_type=20, reads_per_cell=1_200, rare_fraction=0.001
    )
    best = np.argsort(-surveyed(data.counts, normalize="log").scores)[:300]
    assert np.sum(data.marker_of[best] == 5) == 20


def test_counts_the_components_above_noise(rng):
    assert surveyed(planted(600, 200)).n_signals == 3
    assert surveyed(rng.normal(size=(600, 200)) * rng.uniform(1, 3, 200)).n_signals == 0


FORMS = {
    "counts": (lambda X, rng: X, True),
    "CPM or TPM": (lambda X, rng: X / X.sum(axis=1, keepdims=True), True),
    "TPM or FPKM": (lambda X, rng: X * rng.uniform(0.2, 5, X.shape[1]), True),
    "already log": (lambda X, rng: np.log2(1 + X * rng.uniform(0.2, 5, X.shape[1])), False),
    "log-normalised": (
        lambda X, rng: rng.permuted(np.tile(rng.uniform(2, 13, X.shape[1]), (len(X), 1)), axis=1),
        False,
    ),
    "scaled": (lambda X, rng: X - X.mean(axis=0), False),
    "binary": (lambda X, rng: X > 0, False),
    "levels": (lambda X, rng: rng.integers(0, 256, X.shape), False),
    "not skewed": (lambda X, rng: rng.normal(100, 5, X.shape), False),
}


@pytest.mark.parametrize("form", FORMS)
def test_auto_says_what_it_took_the_values_for(cells, form, rng):
    make, is_normalised = FORMS[form]
    said = SpectralPanel(normalize="auto").fit(make(cells.counts.toarray(), rng)).normalization_
    assert form in said
    assert ("log1p" in said) == is_normalised


def test_scaled_data_gives_the_markers(cells):
    X = log_normalised(cells.counts)
    selector = SpectralPanel(n_features_to_select=30, normalize="auto").fit(
        (X - X.mean(axis=0)) / (X.std(axis=0) + 1e-9)
    )
    assert cells.is_marker[selector.get_support()].all()
