"""What `converged_` promises in the papers' methods."""

import numpy as np
import pytest
from helpers import planted, shared
from numpy.testing import assert_array_equal
from sklearn.exceptions import ConvergenceWarning

from ufs_scale import DHLFS, URLUFS, ConcaveRSR
from ufs_scale.solvers.settling import Schedule, merit_of

papers = pytest.mark.parametrize("kind", [URLUFS, ConcaveRSR, DHLFS])
SETTINGS = {"normalize": "log", "n_candidates": 400, "random_state": 0}


@papers
def test_neither_a_longer_run_nor_a_smaller_pilot_changes_a_converged_ranking(kind, sparse_cells):
    usual = kind(**SETTINGS).fit(sparse_cells.counts)
    longer = kind(tol=usual.tol / 30, max_iter=300, **SETTINGS).fit(sparse_cells.counts)
    assert usual.converged_
    assert longer.n_iter_ >= usual.n_iter_
    assert (np.diff(longer.objective_) <= 1e-6 * longer.objective_[0]).all()
    assert shared(usual, longer) >= 90
    assert shared(usual, kind(pilot_size=1_499, **SETTINGS).fit(sparse_cells.counts)) >= 90


@papers
def test_n_refinements_is_the_fewest_rounds_and_max_iter_the_most(kind):
    assert kind(n_refinements=7, tol=1).fit(planted()).n_iter_ == 7
    with pytest.warns(ConvergenceWarning):
        unsettled = kind(max_iter=2, tol=1e-14).fit(planted())
    assert (unsettled.converged_, unsettled.n_iter_) == (False, 2)


def test_vanished_rows_rank_by_when_they_vanished_and_then_by_their_last_score():
    path = np.array([[1, 9, 2, 3, 1, 0], [1, 0, 2, 3, 1, 0], [1, 0, 1e-9, 0, 2, 0]])
    merit = merit_of(path, None)
    assert_array_equal(np.argsort(-merit), [4, 0, 3, 2, 1, 5])
    assert_array_equal(merit > 0, [1, 0, 0, 0, 1, 0])


def test_a_clean_marker_that_others_made_needless_follows_the_first_hundred():
    scores, signal = np.r_[np.linspace(10, 1, 300), 0, 0], np.r_[np.zeros(300), 0.999, 0.2]
    order = np.argsort(-merit_of(scores[None], signal))
    assert_array_equal(order[:101], [*range(100), 300])
    assert order[-1] == 301


@pytest.mark.parametrize("kind", [URLUFS, DHLFS])
def test_candidates_that_are_no_finalists_rank_as_dropped(kind):
    selector = kind(n_features_to_select=12, n_finalists=20).fit(planted())
    assert selector.get_support()[:12].all()
    assert np.count_nonzero(selector.raw_scores_) == np.sum(selector.scores_ > 0) <= 20


def test_a_slow_drift_or_a_move_among_small_scores_is_no_rest():
    schedule = Schedule(
        n_finalists=9, softening=0, is_by_contribution=False, rebuild_at=set(), min_iter=2, max_iter=9, tol=0.05
    )
    assert schedule.is_over([np.full(3, score) for score in (0.9, 0.98, 1)], 2)
    assert not schedule.is_over([np.full(3, score) for score in (0.96, 0.98, 1)], 2)
    assert not schedule.is_over([np.array([100, score]) for score in (3, 1.2, 1)], 2)


def test_a_rebuild_that_was_asked_for_happens_and_every_selected_feature_is_a_finalist():
    selector = DHLFS(n_features_to_select=12, n_finalists=3, rebuild_every=9, tol=1).fit(planted())
    assert (selector.n_iter_, np.count_nonzero(selector.raw_scores_)) == (10, 12)


def test_the_papers_score_is_the_length_of_a_row():
    selector = URLUFS(rank_by="length").fit(planted())
    assert_array_equal(selector.raw_scores_.round(12), np.linalg.norm(selector.modules_, axis=1).round(12))
