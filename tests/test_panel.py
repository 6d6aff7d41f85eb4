"""SpectralPanel and LaplacianScore."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import disagreement, planted
from numpy.testing import assert_allclose, assert_array_equal

from ufs_scale import LaplacianScore, SpectralPanel
from ufs_scale.datasets import simulate_counts


def test_the_ranking_does_not_depend_on_the_size_asked_for(cells):
    small, large = (SpectralPanel(n_features_to_select=n, normalize="log").fit(cells.counts) for n in (5, 200))
    assert_array_equal(small.ranking_, large.ranking_)
    assert (np.diff(large.objective_) <= 0).all()
    assert 0 < large.objective_[-1] < 0.5


def test_covers_the_types_before_repeating_one(cells):
    selector = SpectralPanel(n_features_to_select=4, normalize="log").fit(cells.counts)
    assert len(set(cells.marker_of[selector.get_support()]) - {-1}) == 4


def test_adds_to_the_included_genes(cells):
    included = np.flatnonzero(np.isin(cells.marker_of, [0, 1]))
    selector = SpectralPanel(n_features_to_select=23, include=included, normalize="log").fit(cells.counts)
    assert set(cells.marker_of[np.argsort(selector.ranking_)[20:23]]) == {2, 3, 4}
    exact = SpectralPanel(include=included, normalize="log", solver="exact").fit(cells.counts)
    assert disagreement(exact.raw_scores_, selector.raw_scores_) < 1e-4


@pytest.mark.parametrize("structure", ["all", "pilot"])
def test_covers_more_types_than_its_default_number_of_eigenvectors(structure):
    data = simulate_counts(n_cells=2_400, n_genes=1_500, n_types=40, markers_per_type=10)
    selector = SpectralPanel(n_features_to_select=60, normalize="log", structure=structure).fit(data.counts)
    assert len(set(data.marker_of[selector.get_support()]) - {-1}) >= 39


@pytest.mark.parametrize(("place", "structure", "n_passes"), [("first", "all", 3), ("last", "pilot", 1)])
def test_finds_one_cell_in_a_thousand_wherever_it_lies(place, structure, n_passes):
    data = simulate_counts(n_cells=100_000, n_genes=3_000, n_types=12, reads_per_cell=400, rare_fraction=0.001)
    order = np.argsort(data.labels if place == "last" else -data.labels, kind="stable")
    selector = SpectralPanel(normalize="log", random_state=0, structure=structure).fit(data.counts[order])
    assert selector.get_support()[data.marker_of == 12].any()
    assert selector.n_passes_ == n_passes


@pytest.mark.parametrize("shape", [(200, 60), (50, 150)])
def test_the_pilot_only_fit_agrees_with_its_twin_and_keeps_no_populations(shape, small_blocks):
    scalable = SpectralPanel().fit(planted(*shape)).set_params(structure="pilot").fit(planted(*shape))
    exact = SpectralPanel(structure="pilot", solver="exact").fit(planted(*shape))
    assert disagreement(exact.raw_scores_, scalable.raw_scores_) < 1e-6
    assert not hasattr(scalable, "populations_")


def test_the_laplacian_score_of_an_eigenvector_is_its_eigenvalue():
    n, frequencies = 40, np.array([3, 1, 7])
    ring = sp.csr_array((np.ones(n), (np.arange(n), (np.arange(n) + 1) % n)))
    waves = 5 + np.cos(2 * np.pi * np.outer(np.arange(n), frequencies) / n)
    selector = LaplacianScore().fit(waves, graph=ring)
    assert_allclose(selector.raw_scores_, 1 - np.cos(2 * np.pi * frequencies / n))
    assert selector.ranking_.tolist() == [2, 1, 3]


def test_the_laplacian_score_takes_the_papers_kernel():
    exact, scalable = (LaplacianScore(kernel_width=3.0, solver=s).fit(planted()) for s in ("exact", "scalable"))
    assert disagreement(exact.raw_scores_, scalable.raw_scores_) < 1e-9
