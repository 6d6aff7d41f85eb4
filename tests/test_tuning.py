"""Searching a method's parameters without labels."""

import logging
import re

import numpy as np
import pandas as pd
import pytest
from helpers import as_anndata, command, planted, refusal
from numpy.testing import assert_array_equal
from sklearn.neighbors import kneighbors_graph

from ufs_scale import DHLFS, MRSF, URLUFS, InputError, Selector
from ufs_scale.evaluation import tune, tuning


def test_prefers_the_selection_that_holds_every_group():
    found = tune(planted(), MRSF(), 4, grid={"n_clusters": [1, 3]})
    assert found.parameters == {"n_clusters": 3}
    assert list(found.table["n_clusters"]) == [3, 1]
    assert_array_equal(found.selector.get_support(indices=True), found.table["features"][0])
    assert_array_equal(found.selector.scores_, MRSF(n_features_to_select=4, n_clusters=3).fit(planted()).scores_)


def test_the_criterion_runs_from_chance_to_neighbours_that_are_never_parted(rng):
    points = 100 * rng.normal(size=(20, 2))[np.arange(300) % 20] + 1e-3 * rng.normal(size=(300, 2))
    X = np.c_[points, rng.normal(size=(300, 2))]
    table = tune(X, MRSF(), 2, grid={"exclude": [[0, 1], [2, 3]]}, embedding=points).table
    assert list(table["neighbors_kept"]) == [pytest.approx(100), pytest.approx(0, abs=2)]


def test_every_method_has_a_grid_that_starts_at_its_defaults(kind):
    (grid,) = [grid for name, grid in tuning._GRIDS.items() if tuning.METHODS[name] is kind]
    assert tuning.usual_grid(kind()) == grid
    assert len(tuning.checked_points(kind(), grid)) > 1


def test_the_fits_share_their_stages_and_leave_nothing(monkeypatch, tmp_path):
    stages, fit, given = [], Selector.fit, DHLFS(n_clusters=4, scaling="standard")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(Selector, "fit", lambda self, *a, **k: stages.append(fit(self, *a, **k).stages_) or self)
    found = tune(planted(), given, 12)
    assert list(found.parameters) == ["sparsity"]
    assert [[own[name]["reused"] for name in ("embed", "screen", "store", "solve")] for own in stages[1:3]] == [
        [True, True, True, False]
    ] * 2
    assert (found.selector.work_dir, given.sparsity, list(tmp_path.iterdir())) == (None, "auto", [])


@pytest.mark.parametrize("given_as", ["batch", "embedding", "graph"])
def test_searches_a_sample_of_large_input_and_fits_all(given_as, caplog):
    X = planted(400)
    given = {"batch": np.arange(400) % 3, "embedding": X[:, :12], "graph": kneighbors_graph(X[:, :12], 10)}[given_as]
    with caplog.at_level(logging.INFO, "ufs_scale"):
        found = tune(X, URLUFS(), 12, grid={"n_clusters": [2, 4]}, max_samples=150, **{given_as: given})
    assert "Tuning on 150 of the 400 samples." in caplog.messages
    assert len(found.selector.memberships_) == 400
    assert found.selector.get_support()[:12].sum() >= 11


def test_tunes_a_model_as_printed_and_warns_of_the_winner_only():
    with pytest.warns(UserWarning, match="as printed breaks down") as said:
        found = tune(planted(40, 30), URLUFS(as_printed=True, max_iter=5), 5)
    assert (len(said), len(found.table)) == (1, 5)


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({}, "nothing to tune"),
        ({"sparsity": []}, "nothing to tune"),
        ({"sparsity": "auto"}, "a list of values"),
        ({"sparsity": [0.1, -1]}, "sparsity must be"),
        ({"sparsty": [0.1]}, "no parameter 'sparsty'"),
        ({"n_features_to_select": [5, 9]}, "cannot be tuned"),
    ],
)
def test_refuses_a_bad_grid_before_any_fit(grid, message, monkeypatch):
    monkeypatch.delattr(Selector, "fit")
    with pytest.raises(InputError, match=message):
        tune(planted(), "mrsf", grid=grid)


def test_the_flag_holds_what_is_set_and_says_how_to_repeat_it():
    as_anndata(planted()).write_h5ad("x.h5ad")
    select = "select", "x.h5ad", "--method", "cdlfs", "--include", "g70", "--add", 8, "--set", "n_clusters=auto"
    said = command(*select, "--tune", "-o", "tuned.tsv").stderr
    assert "Tuning 6 of 6: sparsity=0.03 scaling=None scores" in said
    command(*select, *re.search("without the search: (.*)", said)[1].split(), "-o", "again.tsv")
    pd.testing.assert_frame_equal(tuned := pd.read_csv("tuned.tsv", sep="\t"), pd.read_csv("again.tsv", sep="\t"))
    assert tuned["selected"].sum() == 9
    assert "nothing to tune" in refusal("select", "x.h5ad", "--method", "laplacian", "--set=n_neighbors=5", "--tune")
