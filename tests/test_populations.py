"""The populations of the default method, and what they do for its panel."""

import pickle

import dask
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import simulations
from helpers import command, disagreement, log_normalised, planted, refusal, shared
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score, r2_score
from sklearn.metrics.cluster import contingency_matrix

from ufs_scale import InputError, SpectralPanel, select_genes
from ufs_scale.blocked.passes import Engine
from ufs_scale.datasets import simulate_counts
from ufs_scale.evaluation import explain
from ufs_scale.evaluation.metrics import neighbor_indices, neighbor_vote_f1
from ufs_scale.populations import sampling
from ufs_scale.populations.cells import CountSpace, PointSpace
from ufs_scale.populations.communities import split
from ufs_scale.populations.joining import doublet_parents, join_leaves
from ufs_scale.populations.profiles import Profiles
from ufs_scale.populations.sampling import balanced_chances, chances
from ufs_scale.populations.tree import grow
from ufs_scale.preprocess.counts import Counting


def fitted(X, batch=None, **settings):
    return SpectralPanel(**{"normalize": "auto", "random_state": 0} | settings).fit(X, batch=batch)


def n_found(types, populations):
    table = contingency_matrix(types, populations[: len(types)])
    return int(np.sum(np.max(2 * table / (table.sum(axis=0) + table.sum(axis=1)[:, None]), axis=1) > 0.7))


def f1(tissue, selector, size):
    counts, types = tissue.even_cells(20)
    return 100 * neighbor_vote_f1(log_normalised(counts)[:, selector.ranking_ <= size], types)


@pytest.fixture(scope="module")
def tissue():
    return simulations.Tissue.draw(10, n_genes=1_000, spread=0.5)


@pytest.fixture(scope="module")
def sample(tissue):
    return tissue.cells(1_500)


@pytest.fixture(scope="module")
def clean(sample):
    return fitted(sample[0])


def test_finds_each_type_once_though_all_go_through_a_cycle(sample, clean):
    assert clean.populations_.max() + 1 == 10
    assert adjusted_rand_score(sample[1], clean.populations_) > 0.97
    assert (np.diff(np.bincount(clean.populations_)) <= 0).all()


def test_finds_many_types_side_by_side_whose_markers_are_all_as_abundant():
    data = simulate_counts(n_cells=3_000, n_genes=1_500, n_types=80, markers_per_type=5)
    assert n_found(data.labels, fitted(data.counts).populations_) >= 72


def test_more_cells_than_the_pilot_give_more_types_and_a_better_panel():
    tissue = simulations.Tissue.draw(60, n_genes=1_000, spread=1.6)
    counts, types = tissue.cells(24_000)
    few, many = fitted(counts[:2_000], pilot_size=4_000), fitted(counts, pilot_size=4_000)
    assert n_found(types, many.populations_) >= max(45, n_found(types[:2_000], few.populations_) + 10)
    assert f1(tissue, many, 40) > f1(tissue, few, 40) + 3
    assert f1(tissue, many, 40) > f1(tissue, fitted(counts, pilot_size=4_000, structure="pilot"), 40) + 4


@pytest.mark.parametrize("scattered", [False, True], ids=["of one type", "of every type"])
def test_a_population_that_the_pilot_lacks_gets_a_marker(scattered):
    data = simulate_counts(n_cells=30_000, n_genes=600, n_types=8, reads_per_cell=400)
    outside = np.setdiff1d(np.arange(30_000), np.random.default_rng(0).choice(30_000, 2_000, replace=False))
    rare = (outside if scattered else outside[data.labels[outside] == 3])[-30:]
    own = np.zeros((30_000, 3), np.float32)
    own[rare] = np.random.default_rng(1).poisson(3, (30, 3))
    counts = sp.hstack([data.counts, sp.csr_array(own)], format="csr")
    selector = fitted(counts, pilot_size=2_000, n_features_to_select=70)  # the common types have 80 markers
    assert selector.get_support()[-3:].any()
    assert (
        n_found(np.isin(np.arange(30_000), rare), selector.populations_ == np.median(selector.populations_[rare])) == 2
    )
    assert not fitted(counts, pilot_size=2_000, n_features_to_select=70, structure="pilot").get_support()[-3:].any()


@pytest.mark.parametrize(("depth", "pilot_size"), [(300, None), (1_500, 1_000), (20_000, None)])
def test_depth_and_counting_noise_make_one_population(depth, pilot_size, rng):
    shares = rng.lognormal(0, 1.8, 800)
    depths = depth * rng.lognormal(0, 0.4, 4_000) * rng.choice([1, 4], 4_000)
    selector = fitted(rng.poisson(np.outer(depths, shares / shares.sum())), pilot_size=pilot_size)
    assert not selector.populations_.any()
    assert selector.population_tree_[["parent", "n_samples"]].to_numpy().tolist() == [[-1, 4_000]]


def test_two_types_that_differ_in_size_are_not_regressed_away(rng):
    shares, is_large = np.tile(rng.lognormal(0, 1, 400), (600, 1)), np.arange(600) % 2 == 1
    shares[is_large, :15] *= 8
    depths = np.where(is_large, 3_000, 1_000) * rng.lognormal(0, 0.2, 600)
    selector = fitted(rng.poisson(shares / shares.sum(axis=1, keepdims=True) * depths[:, None]), n_features_to_select=8)
    assert adjusted_rand_score(is_large, selector.populations_) == 1
    assert selector.get_support()[:15].sum() == 8


@pytest.mark.parametrize("pilot_size", [None, 2_000])
def test_copies_and_empty_droplets_are_set_aside(sample, clean, pilot_size, rng, caplog):
    dirty = simulations.with_empty_droplets(simulations.with_copies(sample[0], 100, 12, rng), 6_000, 8, rng)
    selector = fitted(dirty, pilot_size=pilot_size)
    assert_array_equal(selector.ranking_, clean.ranking_)
    assert_array_equal(selector.populations_[:1_500], clean.populations_)
    assert list(selector.sample_notes_[1_500:]) == ["copy"] * 1_100 + ["near-empty"] * 6_000
    assert (selector.populations_[1_500:] < 0).tolist() == [False] * 1_100 + [True] * 6_000
    assert "6,000 of the 8,600 rows are nearly empty" in caplog.text
    assert "1,100 of the 8,600 rows repeat" in caplog.text


def test_ambient_droplets_go_but_shallow_cells_stay(sample, rng):
    deep = sample[0]
    ambient = fitted(simulations.with_empty_droplets(deep, 3_000, 75, rng))
    assert np.mean(ambient.sample_notes_[1_500:] == "near-empty") > 0.95
    assert n_found(sample[1], ambient.populations_) == 10
    shallow = fitted(sp.vstack([deep, simulations.thinned(deep, 85 / deep.sum(axis=1), rng)], format="csr"))
    assert np.mean(shallow.sample_notes_ == "near-empty") < 0.05


def test_one_small_cell_does_not_save_thousands_of_droplets(sample, rng):
    small = sp.csr_array(rng.poisson(np.where(sample[0][[0]].toarray() > 5, 4.0, 0.0)) * 1.0)
    selector = fitted(simulations.with_empty_droplets(sp.vstack([sample[0], small], format="csr"), 3_000, 75, rng))
    assert np.mean(selector.sample_notes_[1_501:] == "near-empty") > 0.95


def test_cells_with_few_genes_but_many_counts_stay(sample, rng):
    own = rng.poisson(np.where(np.arange(1_000) < 10, 80, 0.02), (100, 1_000))
    selector = fitted(sp.vstack([sample[0], sp.csr_array(own)], format="csr"))
    assert n_found(np.r_[sample[1], [10] * 100], selector.populations_) == 11


def test_equal_points_of_an_embedding_are_no_copies(sample):
    selector = SpectralPanel(pilot_size=300, random_state=0).fit(sample[0], embedding=np.eye(4)[sample[1] % 4])
    assert adjusted_rand_score(sample[1] % 4, selector.populations_) == 1


def test_a_graph_between_copies_only_is_refused(sample):
    with pytest.raises(InputError, match="repeated or near-empty"):
        SpectralPanel().fit(sp.vstack([sample[0][:100]] * 2), graph=sp.eye_array(200, k=100))


def test_a_report_needs_no_group_for_rows_that_are_set_aside(sample, rng, caplog):
    dirty = simulations.with_empty_droplets(sample[0][:300], 200, 8, rng)[::-1]
    explanation = explain(fitted(dirty), dirty, groups=[None] * 200 + list(sample[1][:300][::-1]))
    assert explanation.groups.astype(float).to_dict() == dict(enumerate(sample[1][:300][::-1], 200))
    assert caplog.text.count("nearly empty") == 1


def test_every_method_sets_empty_droplets_aside(kind, sample, rng):
    counts, settings = sample[0][:300], {"normalize": "log", "n_candidates": 150}
    dirty = kind(**settings).fit(simulations.with_empty_droplets(counts, 2_000, 8, rng))
    assert shared(dirty, kind(**settings).fit(counts)) == 100
    for name in ("memberships_", "sample_weights_", "hyperedge_weights_", "labels_"):
        if (values := getattr(dirty, name, None)) is not None:
            assert (len(values), values[:300].any(), (values[300:] > 0).any()) == (2_300, True, False)


def test_doublets_are_named_and_make_no_population(rng):
    data = simulate_counts(n_cells=2_000, n_genes=600, n_types=3, markers_per_type=20)
    selector = fitted(simulations.with_doublets(data.counts, 0.15, rng))
    is_doublet = selector.sample_notes_ == "doublet"
    assert selector.populations_.max() + 1 == 3
    assert is_doublet[:2_000].mean() < 0.01
    assert is_doublet[2_000:].mean() > 0.5  # a third join two cells of one type


def test_batches_make_no_populations_once_they_are_named(tissue, sample, rng):
    batch, effects = rng.integers(3, size=1_500), rng.lognormal(0, 0.6, (3, 1_000))
    shares = tissue.profiles[sample[1]] * effects[batch]
    counts = rng.poisson(1_500 * shares / shares.sum(axis=1, keepdims=True))
    assert fitted(counts).populations_.max() + 1 > 20
    selector = fitted(counts, batch)
    assert selector.populations_.max() + 1 == n_found(sample[1], selector.populations_) == 10
    assert f1(tissue, selector, 20) > 90


def test_a_trajectory_keeps_its_time():
    counts, times = simulations.branching_trajectory(1_500, n_genes=1_000)
    near = neighbor_indices(log_normalised(counts)[:, fitted(counts, n_features_to_select=40).get_support()], 10)
    assert r2_score(times, times[near].mean(axis=1)) > 0.85


def test_plates_do_not_take_up_the_panel_of_graded_mixtures(rng):
    lines = np.tile(rng.gamma(0.5, 1, 1_500) + 0.05, (3, 1))
    lines[:, :150] *= np.where(np.arange(150) % 3 == np.arange(3)[:, None], 12, 1)
    counts = simulations.graded_mixtures(lines, 10_000)[0]
    assert fitted(counts).get_support()[:150].sum() >= 95
    assert fitted(counts, structure="pilot").get_support()[:150].sum() < 80


def test_counts_scaled_and_log_values_give_the_same_populations(sample, clean):
    for values in (log_normalised(sample[0]), np.expm1(log_normalised(sample[0]))):
        assert_array_equal(fitted(values).populations_, clean.populations_)


def test_other_data_and_a_given_embedding_have_populations_too(sample, rng):
    assert adjusted_rand_score(np.arange(240) % 4, fitted(planted()).populations_) > 0.9
    sides = rng.integers(2, size=1_500)
    selector = SpectralPanel().fit(sample[0], embedding=rng.normal(size=(1_500, 3)) + 12 * sides[:, None])
    assert adjusted_rand_score(sides, selector.populations_) > 0.99


def test_the_twin_agrees_on_many_populations_in_uneven_batches(sample, rng, small_blocks):
    counts = simulations.with_doublets(sample[0][:900], 0.1, rng).astype(np.float64)
    batch = np.where(rng.random(990) < 0.3, sample[1][:990] % 3, rng.integers(3, size=990))
    exact, scalable = (fitted(counts, batch, solver=solver, n_candidates=250) for solver in ("exact", "scalable"))
    assert scalable.populations_.max() >= 7
    assert disagreement(exact.raw_scores_, scalable.raw_scores_) < 1e-6
    assert (
        disagreement(exact.raw_scores_, fitted(counts, batch, n_candidates=250, population_weight=0).raw_scores_) > 0.01
    )


def test_the_populations_do_not_depend_on_the_chunks():
    counts = simulate_counts(n_cells=9_000, n_genes=200, reads_per_cell=800).counts
    whole = fitted(counts, pilot_size=400)
    with dask.config.set({"ufs-scale.block-entries": 70_000}):
        assert_array_equal(fitted(counts, pilot_size=400).populations_, whole.populations_)
    assert whole.stages_["populations"]["passes"] == 1
    assert whole.n_passes_ == 3


def as_cells(counts, batch=None):
    space = CountSpace.fitted(Counting(), counts)
    return space.cells(counts, np.zeros(counts.shape[0], np.int32) if batch is None else batch), space


def test_the_compiled_descent_gives_the_samples_own_leaves(sample, rng):
    cells, space = as_cells(sample[0], rng.integers(2, size=1_500).astype(np.int32))
    routes, leaves, _ = grow(cells, space, 2, 1.0, 100, Engine())
    assert routes.n_leaves >= 10
    assert_array_equal(routes.leaves(cells, space), leaves)


@given(seed=st.integers(0, 10**6), n=st.integers(200, 1_000), d=st.integers(1, 8))
def test_one_mode_is_never_split_and_two_far_apart_always_are(seed, n, d):
    def parts(points):
        space = PointSpace.fitted(points, d)
        found = split(space.cells(points, np.zeros(n, np.int32)), np.arange(d), space, 1, 1.0)
        return np.zeros(n) if found is None else found.parts

    rng = np.random.default_rng(seed)
    assert not parts(rng.normal(size=(n, d))).any()
    is_apart = np.arange(n) < rng.integers(20, n // 2)
    assert adjusted_rand_score(is_apart, parts(rng.normal(size=(n, d)) + 12 * is_apart[:, None] * np.eye(d)[0])) > 0.95


def drawn_from(counts, size):
    pilot, space = as_cells(counts[:1_000])
    tree = grow(pilot, space, 1, 1.0, 100, Engine())
    plan = sampling.planned(pilot._replace(weights=np.full(1_000, counts.shape[0] / 1_000)), tree, space, size, 0)
    return sampling.drawn(plan, counts, np.zeros(counts.shape[0], np.int32), space, Engine())


def test_the_weights_of_a_drawn_sample_give_back_the_whole(tissue):
    """The types follow the stream of the plain seed that the draw is given."""
    counts = tissue.cells(12_000, seed=0)[0]
    cells = drawn_from(counts, 3_000)
    assert len(cells.weights) == pytest.approx(3_000, rel=0.15)
    assert cells.weights.min() == 1
    assert cells.weights.sum() == pytest.approx(12_000, rel=0.1)
    is_common = counts.sum(axis=0) > 10_000
    assert_allclose((cells.weights @ cells.values)[is_common], counts.sum(axis=0)[is_common], rtol=0.25)


def test_copies_that_the_pilot_missed_do_not_fill_the_sample(sample, rng):
    odd = sp.csr_array(rng.poisson(np.full((1, 1_000), 2.0)).astype(np.float32))
    cells = drawn_from(sp.vstack([sample[0], *[odd] * 40], format="csr"), 1_200)
    assert np.sum(cells.values @ odd.T.toarray() == odd.power(2).sum()) == 1


def profiles_of(means, n_cells):
    sizes = np.array(n_cells, np.float32)
    return Profiles(np.arange(len(means[0])), np.array(means, np.float32) * sizes[:, None], sizes, True)


def test_one_type_in_two_batches_is_joined_and_two_types_in_one_are_not(rng):
    first, other = rng.gamma(2, 2, (2, 200))
    profiles = profiles_of([first, first * rng.lognormal(0, 0.5, 200), other], [300] * 3)
    assert join_leaves(profiles, np.array([[300, 0], [0, 300], [150, 150.0]])).tolist() == [0, 0, 1]
    assert join_leaves(profiles, np.full((3, 2), 150.0)).tolist() == [0, 1, 2]


def test_a_mixture_is_a_doublet_unless_it_has_a_gene_of_its_own(rng):
    first, second = rng.gamma(2, 2, (2, 200)) * (np.arange(200) > 0)
    mixture, n_cells = 0.6 * first + 0.4 * second, np.array([1_000, 1_000, 100])
    assert doublet_parents(profiles_of([first, second, mixture], n_cells), n_cells).tolist() == [0, 1, 0]
    mixture[0] = 3
    assert doublet_parents(profiles_of([first, second, mixture], n_cells), n_cells).tolist() == [0, 1, 2]


def test_the_resolution_sets_how_slight_a_difference_makes_a_population():
    counts = simulations.branching_trajectory(1_500, n_genes=600)[0]
    coarse, usual, fine = (fitted(counts, resolution=value).populations_.max() for value in (0.2, 1, 5))
    assert coarse < usual < fine


@given(seed=st.integers(0, 10**6), size=st.integers(20, 5_000))
def test_samples_have_the_size_asked_for_and_favour_the_rare(seed, size):
    histogram = np.random.default_rng(seed).geometric(0.02, (6, 40)) - 1
    by_level, by_population = chances(histogram, size), balanced_chances(sizes := np.sort(histogram[0] + 1) ** 2, size)
    assert_allclose([np.sum(histogram * by_level), sizes @ by_population], size)
    assert (np.diff(by_level) >= 0).all()
    assert (np.diff(by_population) <= 0).all()


def test_the_tree_joins_siblings_and_names_their_markers(rng):
    shares, types = np.tile(rng.uniform(1, 2, 300), (4, 1)), np.arange(1_200) % 4
    shares[:2, :30] *= 10
    shares[np.arange(4)[:, None], 100 + np.arange(20).reshape(4, 5)] *= 10
    selector = fitted(rng.poisson(shares[types]))
    tree, of_type = selector.population_tree_, selector.populations_[:4]
    parents = tree["parent"].to_numpy()[of_type]
    assert parents[0] == parents[1] != parents[2] == parents[3]
    assert tree.iloc[-1][["parent", "n_samples"]].tolist() == [-1, 1_200]
    assert (tree["height"].to_numpy()[tree["parent"][:-1]] > tree["height"][:-1]).all()
    for kind, node in enumerate(of_type):
        assert {(int(name[1:]) - 100) // 5 for name in tree["markers"][node].split(", ")} == {kind}
    assert all(int(name[1:]) < 30 for name in tree["markers"][parents[0]].split(", "))
    assert pickle.loads(pickle.dumps(selector)).population_tree_.equals(tree)


def test_the_command_and_select_genes_write_the_populations(cells):
    (adata := cells.to_anndata()).write_h5ad("counts.h5ad")
    assert command("select", "counts.h5ad", "--populations=cells.tsv", "--population-tree=tree.tsv").exit_code == 0
    table, tree = pd.read_csv("cells.tsv", sep="\t"), pd.read_csv("tree.tsv", sep="\t", index_col="node")
    assert table["cell"].tolist() == list(adata.obs_names)
    assert adjusted_rand_score(cells.labels, table["population"]) > 0.95
    for population, lineage in table[["population", "lineage"]].drop_duplicates().to_numpy():
        nodes = [int(node) for node in lineage.split(" > ")]
        assert [*tree["parent"][nodes], population] == [-1, *nodes]

    select_genes(adata, populations="population", mask_obs=np.arange(600) >= 50)
    assert adata.obs["population"].isna().tolist() == [True] * 50 + [False] * 550
    assert adjusted_rand_score(cells.labels[50:], adata.obs["population"][50:]) > 0.95
    adata.write_h5ad("again.h5ad")
    with pytest.raises(InputError, match="in place"):
        select_genes("counts.h5ad", populations="population")
    for flag in ("--method=urlufs", "--set=structure=pilot"):
        assert "structure='all'" in refusal("select", "counts.h5ad", "--populations=other.tsv", flag)
    assert "would overwrite" in refusal("select", "counts.h5ad", "--populations=counts.h5ad")
