"""Limits, budgets, markers and labels in the selection."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import configured, disagreement, log_normalised, planted
from hypothesis import given
from hypothesis import strategies as st

from ufs_scale import URLUFS, InputError, SpectralPanel
from ufs_scale.panel.constraints import Constraints
from ufs_scale.summary.markers import Markers, find_markers

TYPES = np.arange(800) % 4
BRIGHT, MIDDLING, FAINT = np.arange(4), np.arange(4, 20), np.arange(20, 28)


@pytest.fixture(scope="module")
def counts():
    """Four types, each with a bright marker, four middling ones and two faint ones, at about 5,000 counts a cell."""
    rng = np.random.default_rng(0)
    rates = np.tile(np.r_[np.zeros(28), rng.uniform(1, 3, 72), np.full(40, 120)], (800, 1))
    for genes, level in ((BRIGHT, 150), (MIDDLING, 6), (FAINT, 1.2)):
        rates[:, genes] = level * (0.01 + (TYPES[:, None] == genes % 4))
    return sp.csr_array(rng.poisson(rates).astype(np.float32))


def levels(counts):
    return np.array([np.expm1(log_normalised(counts))[kind == TYPES].mean(axis=0) for kind in range(4)])


def fitted(X, size=12, guide=None, **settings):
    return SpectralPanel(n_features_to_select=size, **{"normalize": "auto"} | settings).fit(X, guide=guide)


def test_added_genes_stay_within_the_limits_on_any_scale(counts):
    assert fitted(counts).get_support()[BRIGHT].all()
    limits = {"min_expression": 5, "max_expression": 100, "include": [0]}
    selector = fitted(counts, **limits)
    best = levels(counts).max(axis=0)
    assert np.array_equal(selector.scores_[1:] > 0, ((best >= 5) & (best <= 100))[1:])
    assert set(selector.get_support(indices=True)) <= {0, *MIDDLING}
    logged = np.log1p(np.expm1(log_normalised(counts)) / 3)
    assert np.array_equal(fitted(logged, **limits).scores_ > 0, selector.scores_ > 0)


@pytest.mark.parametrize("budget", [15, 40, 400])
def test_the_budget_holds_in_every_type_and_is_spent_on_markers(counts, budget):
    chosen = fitted(counts, 8, count_budget=budget, include=[4]).get_support(indices=True)
    assert budget / 2 < levels(counts)[:, chosen].sum(axis=1).max() <= budget
    assert set(chosen[chosen < 28] % 4) == {0, 1, 2, 3}


def test_the_preset_gives_way_to_a_bright_base_and_says_so(counts):
    base = list(range(100, 106))
    with pytest.warns(UserWarning, match="leave too little of the preset's budget"):
        chosen = fitted(counts, 14, preset="imaging", include=base).get_support(indices=True)
    assert set(chosen) - set(base) <= {*MIDDLING, *FAINT}
    with pytest.raises(InputError, match=r"1,\d\d\d of them from the included genes"):
        fitted(counts, 14, preset="imaging", count_budget=1_000, include=base)


def test_each_type_gets_its_markers_and_a_lack_is_named(counts):
    many = [4, 8, 12, 16, 20, 24]
    chosen = fitted(counts, 15, min_markers=3, include=many).get_support(indices=True)
    assert np.bincount(chosen % 4).tolist() == [6, 3, 3, 3]
    with pytest.warns(UserWarning, match=r"fewer markers than 3 for.* label '1' \(1\)"):
        selector = fitted(counts, 12, TYPES, min_markers=3, exclude=[5, 9, 13, 17, 21, 25])
    assert selector.marker_counts_.loc["label", "markers"].clip(upper=3).tolist() == [3, 1, 3, 3]
    with pytest.warns(UserWarning, match="no room for 3 markers"):
        assert np.bincount(fitted(counts, 8, min_markers=3).get_support(indices=True) % 4).tolist() == [2] * 4


@given(st.integers(0, 2**32 - 1), st.floats(1, 3))
def test_any_greedy_path_through_the_filter_meets_a_feasible_budget(seed, slack):
    rng = np.random.default_rng(seed)
    costs, is_included = rng.lognormal(0, 2, (3, 30)), np.arange(30) < 2
    markers = Markers(rng.integers(-1, 3, 30), np.zeros(30, bool))
    loose = Constraints(9, is_included, np.arange(30) % 7 != 6, costs, np.full(3, 1e9), [markers], 2)
    budgets = slack * loose.least_spent()
    constraints, is_free = Constraints(**vars(loose) | {"budgets": budgets}), ~is_included
    feasible = (constraints.least_spent() <= budgets).all()
    for _ in range(7):
        is_free[constraints.admit(costs.sum(axis=0), is_free).argmax()] = False
    assert np.sum(~is_free & constraints.is_allowed) == 9
    assert not feasible or (costs @ ~is_free <= budgets * (1 + 1e-12)).all()


def test_what_marks_a_group():
    # In columns: equal everywhere; one group's own; shared by two; high in a group too small to be sure of.
    means = np.array([[0.1, 3, 3, 0], [0.1, 0, 2.9, 0], [0.12, 0, 0, 0], [0.1, 0, 0, 0], [0.1, 0, 0, 1]])
    found = find_markers(means, np.ones((5, 4)), np.array([500, 500, 500, 500, 4]))
    assert (found.marked.tolist(), found.is_own.tolist()) == ([-1, 0, 0, -1], [False, True, False, False])


@pytest.fixture(scope="module")
def hidden():
    """Each of two types has halves that differ in one gene of their own, which no search could find."""
    halves = np.where(TYPES < 2, np.arange(800) // 4 % 2, 0)
    X = planted(800, 300, 40)
    X[:, 298:] += 1.5 * halves[:, None] * (TYPES[:, None] == np.arange(2))
    return X, np.array([f"t{kind}{'ab'[half]}" for kind, half in zip(TYPES, halves, strict=True)], object)


def test_labels_for_some_cells_add_pairs_and_keep_the_rest(hidden):
    X, labels = hidden
    assert fitted(X, n_candidates=40).ranking_[298:].min() > 40
    assert np.array_equal(SpectralPanel().fit(X, labels).scores_, SpectralPanel().fit(X).scores_)
    guide = np.where(TYPES < 2, labels, np.where(TYPES == 2, None, " "))
    chosen = fitted(X, 30, guide, n_candidates=40).get_support(indices=True)
    assert {298, 299} <= set(chosen)
    assert set(chosen[chosen < 40] % 4) == {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("priority", "first"), [("t0a vs t0b", 298), ([("t1b", "t1a")], 299), ({"t0b": 30}, 298), (["t1b=30"], 299)]
)
def test_a_named_type_or_pair_comes_earlier(hidden, priority, first):
    usual, named = (fitted(hidden[0], 12, hidden[1], priority=each).ranking_ for each in (None, priority))
    assert named[first] < min(usual[first], named[597 - first])


def test_the_twin_chunks_and_a_work_directory_give_the_same_design(counts, tmp_path):
    guide = np.where(np.arange(800) < 600, TYPES, np.nan)
    design = {"count_budget": 60, "min_expression": 1, "min_markers": 2, "include": [4], "priority": ["1", "0 vs 2"]}
    X = counts.astype(np.float64)
    expected = fitted(X, 10, guide, solver="exact", **design)
    fitted(X, 10, guide[::-1], work_dir=tmp_path, **design | {"min_markers": 0})
    with configured(block_entries=9_000, in_memory_entries=0):
        results = [
            fitted(X, 10, guide, **design, random_state=0, work_dir=folder) for folder in (None, tmp_path, tmp_path)
        ]
    assert results[-1].stages_["summary"]["reused"]
    for selector in results:
        assert disagreement(expected.raw_scores_, selector.raw_scores_) < 1e-5
        assert selector.marker_counts_.equals(expected.marker_counts_)


def test_limits_and_labels_cover_the_cells_beyond_the_pilot_and_skip_copies(counts):
    X, guide = sp.vstack([counts, counts[:200]]).tocsr(), np.r_[TYPES, np.full(200, 9)]
    with configured(block_entries=9_000), warnings.catch_warnings(action="ignore"):
        selector = fitted(X, 8, guide, pilot_size=600, random_state=0, count_budget=40)
    assert selector.marker_counts_.loc["label"].index.tolist() == ["0", "1", "2", "3"]
    assert levels(counts)[:, selector.get_support()].sum(axis=1).max() <= 40


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preset": "xenium"}, "preset must be 'imaging'"),
        ({"min_expression": 9, "max_expression": 2}, "is above"),
        ({"min_expression": 280}, "within the limits on expression"),
        ({"count_budget": 1}, "even with the faintest genes"),
        ({"min_markers": 2, "structure": "pilot"}, "structure='all'"),
        ({"priority": "0"}, "give those too"),
        ({"priority": "0 vs 7", "guide": TYPES}, "names '7', which is no label"),
        ({"priority": "0 vs 0", "guide": TYPES}, "two different"),
        ({"priority": {"0": -1}, "guide": TYPES}, "a number from 0"),
        ({"guide": np.arange(800)}, "800 class"),
        ({"guide": TYPES[:9]}, "one value for each"),
    ],
)
def test_what_cannot_be_done_is_named(counts, settings, message):
    with pytest.raises(InputError, match=message):
        fitted(counts, **settings)


def test_limits_need_counts_and_labels_need_the_default_method():
    with pytest.raises(InputError, match="need counts"):
        fitted(planted(), preset="imaging")
    with pytest.raises(InputError, match="takes no labels"):
        URLUFS().fit(planted(), guide=np.arange(240) % 4)
