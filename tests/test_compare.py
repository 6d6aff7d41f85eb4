import base64
import re

import numpy as np
import pandas as pd
import pytest
from helpers import as_anndata, command, planted, refusal
from sklearn.cluster import KMeans

from ufs_scale import DHLFS, InputError, LaplacianScore
from ufs_scale.evaluation import clustering_accuracy, clustering_nmi, compare, experiment
from ufs_scale.report import plot_sensitivity, write_comparison

CLASSES = np.arange(240) % 4


def test_each_row_is_the_mean_and_sd_of_k_means_on_that_methods_features():
    X = planted()
    found = compare(X, CLASSES, methods=["dhlfs", "laplacian"], sizes=[12, 2], n_runs=4, normalize=None)
    table = found.table.set_index(["method", "size"])
    chosen = LaplacianScore(n_features_to_select=2).fit(X).transform(X)
    runs = [KMeans(4, n_init=1, random_state=seed).fit_predict(chosen) for seed in range(4)]
    for name, measure in (("acc", clustering_accuracy), ("nmi", clustering_nmi)):
        scores = [100 * measure(CLASSES, run) for run in runs]
        assert table.loc[("laplacian", 2), f"{name}_mean"] == pytest.approx(np.mean(scores))
        assert table.loc[("laplacian", 2), f"{name}_sd"] == pytest.approx(np.std(scores, ddof=1))
    assert table.loc[("dhlfs", 12), "acc_mean"] > 99 > table.loc[("random", 12), "acc_mean"]
    assert found.features[1].tolist() == list(range(12))
    assert list(found.convergence) == ["dhlfs"]
    assert found.convergence["dhlfs"].is_monotonic_decreasing


def test_a_grid_reaches_the_methods_that_have_its_parameters_and_its_plot_has_each_point():
    grid = {"sparsity": [0.1, "auto"], "n_neighbors": [5, 7, 9]}
    found = compare(planted(), CLASSES, methods=["dhlfs", "laplacian", "fsfs"], sizes=[3], grid=grid, n_runs=2)
    counts = found.table["method"].value_counts()
    assert (counts["dhlfs"], counts["laplacian"], counts["fsfs"]) == (7, 4, 1)
    row = found.table.query("method == 'dhlfs' and parameters == 'sparsity=auto n_neighbors=7'")
    own = DHLFS(n_features_to_select=3, n_neighbors=7, normalize="auto").fit(planted())
    assert found.features[row.index[0]].tolist() == own.get_support(indices=True).tolist()
    assert plot_sensitivity(found, "dhlfs").images[0].get_array()[1, 1] == row["acc_mean"].item()
    assert plot_sensitivity(found, "laplacian").images[0].get_array().shape == (1, 3)


def test_samples_without_a_label_are_not_scored_and_many_values_are_reduced_first(monkeypatch):
    monkeypatch.setattr(experiment, "_MOST_ENTRIES", 1_000)
    labels = pd.Series(CLASSES).where(np.arange(240) >= 40)
    found = compare(planted(240, 150), labels, methods=["laplacian"], sizes=[12, 999], n_runs=3)
    assert found.table["size"].tolist() == [12, 150, 12, 150, 150]
    assert found.table["acc_mean"].iloc[[0, -1]].min() > 85


def test_the_command_writes_the_table_and_the_page_and_may_write_them_again(tmp_path):
    as_anndata(planted(), obs={"label": CLASSES}).write_h5ad(source := tmp_path / "x.h5ad")
    flags = "--labels=label", "--method=dhlfs, laplacian", "--sizes=4,12", "--grid=sparsity=0.1,1", "--runs=2"
    outputs = "-o", tmp_path / "t.tsv", "--report", tmp_path / "r.html"
    for _ in range(2):
        assert command("compare", source, *flags, "--set=inner_iter=2", *outputs).exit_code == 0
    table = pd.read_csv(tmp_path / "t.tsv", sep="\t")
    assert table["method"].tolist() == ["dhlfs"] * 6 + ["laplacian"] * 2 + ["random"] * 2 + ["all features"]
    assert table["acc_mean"][1] > 99
    assert (tmp_path / "r.html").read_text().count("<img") == 4


def test_a_methods_name_stays_text_on_the_page(tmp_path):
    name = "_<b>$a^$"
    found = compare(planted(), CLASSES, methods={name: "dhlfs"}, sizes=[4], grid={"sparsity": [1]}, n_runs=1)
    write_comparison(tmp_path / "r.html", found)
    page = (tmp_path / "r.html").read_text()
    assert name not in page
    assert all(b"_&lt;b&gt;$a^$" in base64.b64decode(plot) for plot in re.findall(r'base64,([^"]+)', page))


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("--method=dhlfs,nope", "no method called 'nope'"),
        ("--sizes=ten", "whole numbers"),
        ("--grid=sparsity", "NAME=A,B"),
        ("--grid=sparsty=1,2", "sparsty"),
        ("--grid=sparsity=1,-1", "sparsity must be"),
        ("--set=nope=1", "nope"),
        ("--labels=nope", "nope"),
    ],
)
def test_a_mistake_is_named_before_any_fit(flag, said, tmp_path, monkeypatch):
    as_anndata(planted(), obs={"label": CLASSES}).write_h5ad(source := tmp_path / "x.h5ad")
    monkeypatch.setattr(experiment, "_fits", lambda *_, **__: pytest.fail("fitted"))
    assert said in refusal("compare", source, "--labels=label", flag)


def test_a_size_that_would_take_excluded_features_is_refused():
    with pytest.raises(InputError, match="4 are not excluded"):
        compare(planted(240, 12), CLASSES, methods=[DHLFS(exclude=range(8))], sizes=[2, 8], refit=False)


def test_a_grid_of_three_parameters_is_refused():
    with pytest.raises(InputError, match="one or two"):
        compare(planted(), CLASSES, grid={"sparsity": [1], "tol": [1], "max_iter": [1]})
