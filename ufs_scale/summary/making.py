"""Read a matrix into a summary: scan it, search for its populations, and go over all cells once more."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ufs_scale._errors import InputError
from ufs_scale._progress import log
from ufs_scale.blocked import kernels, tall
from ufs_scale.blocked.heap import release_freed_memory
from ufs_scale.io.matrix import LazyMatrix
from ufs_scale.populations import search
from ufs_scale.populations.cells import CountSpace
from ufs_scale.populations.lineage import lineage
from ufs_scale.populations.sampling import balanced_chances
from ufs_scale.populations.search import Found
from ufs_scale.preprocess.census import warn_of
from ufs_scale.preprocess.embed import scale_of_values
from ufs_scale.preprocess.inputs import Types
from ufs_scale.preprocess.run import Run
from ufs_scale.preprocess.samples import Given, Reading, Samples, only_the_pilot, usable_samples
from ufs_scale.preprocess.scan import redrawn
from ufs_scale.preprocess.screen import metacell_centres, screen_from
from ufs_scale.summary.last_pass import LastPass, Listed
from ufs_scale.summary.placing import Placing, count_embedding, placed, placing_of
from ufs_scale.summary.sums import GroupSums
from ufs_scale.summary.value import NOTES, Contents, Grouping, Rows, Sample

MOST_SUMMED_GENES = 5_000
"""The populations are summed over all cells in the genes that set them apart most. In others, the sample will do."""

_FEWEST_FOR_STRUCTURE = 100


class Recipe(NamedTuple):
    resolution: float
    labels: Types | None
    clusters: Types | None
    """The user's own, in place of the search."""
    is_of_pilot: bool
    """Whether to look at the pilot alone, and for no populations."""


def contents_of(run: Run, matrix: LazyMatrix, given: Given, reading: Reading, recipe: Recipe) -> Contents:
    labelled = [types.codes >= 0 for types in (recipe.labels, recipe.clusters) if types]
    samples = usable_samples(
        run, matrix, given._replace(is_labelled=np.any(labelled, 0) if labelled else None), reading
    )
    warn_of(samples.census)
    key = run.key(samples.scan_key, samples.given, recipe, not samples.pilot_is_everything and reading.seed)
    contents = run.stage("summary", key, Contents, partial(_contents, samples, recipe, reading.seed))
    if not contents.screen.n_signals and not contents.has_own_geometry and samples.shape[0] >= _FEWEST_FOR_STRUCTURE:
        log.warning("No structure was found: the features vary no more together than noise would make them.")
    return contents


def _contents(samples: Samples, recipe: Recipe, seed: int) -> Contents:
    samples = only_the_pilot(samples) if recipe.is_of_pilot else samples
    run, n_batches, is_whole = samples.run, int(samples.given.batch.max()) + 1, samples.pilot_is_everything
    placing = placing_of(samples, in_counts=not recipe.is_of_pilot)
    labels, clusters = (types and _of_usable_rows(types, samples) for types in (recipe.labels, recipe.clusters))
    with run.timed("populations", quiet=recipe.is_of_pilot):
        found, leaves = _populations(samples, placing, clusters, recipe, seed)
    populations, view, points, n_signals = found.populations, None, placing.pilot_points, placing.n_signals

    with run.timed("metacells"):
        if isinstance(placing.space, CountSpace):
            view, n_signals = count_embedding(found.cells, placing.space, n_batches)
            points = np.concatenate(
                [placed(view, some, placing.space) for _, some in found.cells.runs(found.cells.by_content())]
            )
        centres = metacell_centres(np.asarray(points))
    origin, mean_square_count = scale_of_values(samples.normalised_pilot(), samples.scan.lowest < 0, run.engine.local())
    is_outside = populations.is_doublet.copy()
    is_outside[-1] |= bool(clusters and (clusters.codes < 0).any())
    columns = np.arange(len(origin))
    if populations.standing_out.size:
        columns = np.sort(np.argsort(-populations.standing_out, kind="stable")[:MOST_SUMMED_GENES])
    chances = None if is_whole else _chances(populations, len(samples.scan.pilot_rows))
    groups, n_labels = np.where(is_outside, -1, populations.of_leaves), len(labels.names) if labels else 0
    settled = samples.normalization, origin, n_batches, placing.space, found.routes, view, centres, groups, n_labels
    last_pass = LastPass(*settled, columns, chances, seed + 2)
    del found

    with run.timed("sums"):
        arrays = samples.batch, tall.row_numbers(samples.values), placing.points, leaves, labels and labels.codes
        pieces, summed = run.engine.map_and_sum(last_pass.run, samples.values, *arrays)
        release_freed_memory()
        listed = Listed._make(None if part[0] is None else kernels.stack(part) for part in zip(*pieces, strict=True))
    del pieces
    screen = screen_from(summed.screen, origin, mean_square_count, n_signals)
    standing_out = populations.standing_out if populations.standing_out.size else np.zeros(len(origin))
    has_own_geometry = samples.given.embedding is not None or samples.given.graph is not None
    by_label = labels and Grouping(
        labels.names.astype(str), labels.codes[listed.rows], np.arange(0 if is_whole else len(origin)), summed.labels
    )
    common = samples.normalization, screen, samples.as_given, standing_out, _sample(samples, listed, groups)
    if recipe.is_of_pilot:
        return Contents(*common, None, None, None, None, has_own_geometry)

    # Only now are the populations' sizes known, by which they are numbered.
    n_populations = int(groups.max()) + 1
    sizes = np.bincount(populations.of_leaves, kernels.group_sizes(listed.leaves, len(groups)))[:n_populations]
    order = np.argsort(-sizes, kind="stable")
    numbers = np.append(np.argsort(order), -1).astype(np.int32)
    rows = _rows(
        samples,
        numbers[populations.of_leaves],
        is_outside * NOTES.index("no cluster" if clusters else "doublet"),
        listed.leaves,
    )
    names = (clusters.names[order] if clusters else np.arange(n_populations)).astype(str)
    totals = summed.populations and _reordered(summed.populations, order)
    by_population = Grouping(
        names, numbers[groups][listed.leaves[listed.rows]], columns[: 0 if is_whole else None], totals
    )
    profiles = populations.profiles._replace(
        sums=populations.profiles.sums[order], sizes=populations.profiles.sizes[order]
    )
    return Contents(*common, rows, by_population, lineage(profiles), by_label, has_own_geometry)


def _populations(
    samples: Samples, placing: Placing, clusters: Types | None, recipe: Recipe, seed: int
) -> tuple[Found, np.ndarray | None]:
    """Also return every cell's leaf, if that is known. Cells without a cluster of the user's are the last leaf."""
    engine, n, n_batches = samples.run.engine, samples.shape[0], int(samples.given.batch.max()) + 1
    if clusters is None and not recipe.is_of_pilot:
        arrays = placing.searched, samples.batch
        found = search.search(placing.pilot, *arrays, placing.space, n_batches, recipe.resolution, seed, engine)
        return found, found.leaves if samples.pilot_is_everything else None
    leaves = np.zeros(n, np.int32) if clusters is None else clusters.codes % (len(clusters.names) + 1)
    sizes, cells, rows = kernels.group_sizes(leaves), placing.pilot, samples.scan.pilot_rows
    if not samples.pilot_is_everything:
        balanced = redrawn(samples.scan, placing.searched, balanced_chances(sizes, len(rows)), leaves, seed + 1, engine)
        cells, rows = placing.space.cells(balanced.pilot, samples.given.batch[balanced.pilot_rows]), balanced.pilot_rows
    return search.as_given(cells, leaves[rows], sizes, placing.space), leaves


def _of_usable_rows(types: Types, samples: Samples) -> Types:
    codes = types.codes if samples.census is None else types.codes[samples.census.reasons == 0]
    if len((usable := Types(codes, types.names).present()).names) < 2:
        raise InputError("Without the repeated and near-empty rows, fewer than two labels are left. Check the labels.")
    return usable


def _chances(populations: search.Populations, size: int) -> np.ndarray:
    sizes = np.bincount(populations.of_leaves, populations.leaf_sizes)
    return balanced_chances(sizes, size)[populations.of_leaves]


def _sample(samples: Samples, listed: Listed, groups: np.ndarray) -> Sample:
    """The weights make up each group's size exactly."""
    strata = groups[listed.leaves[listed.rows]] + 1
    sizes = np.bincount(groups + 1, kernels.group_sizes(listed.leaves, len(groups)))
    weights = sizes[strata] / np.bincount(strata)[strata]
    rows = listed.rows if samples.census is None else np.flatnonzero(samples.census.reasons == 0)[listed.rows]
    values, graph = (samples.scan.pilot, samples.given.graph) if listed.values is None else (listed.values, None)
    return Sample(
        rows, values, weights, np.array(samples.given.batch[listed.rows]), listed.points, listed.metacells, graph
    )


def _rows(samples: Samples, populations: np.ndarray, notes: np.ndarray, leaves: np.ndarray) -> Rows:
    """Take each leaf's population and note."""
    noted = samples.for_every_row(notes.astype(np.int8)[leaves])
    if samples.census is not None:
        noted = np.where(samples.census.reasons > 0, samples.census.reasons, noted)
    return Rows(samples.for_every_row(populations[leaves], -1), noted)


def _reordered(totals: GroupSums, order: np.ndarray) -> GroupSums:
    groups, n_sets = np.r_[0, order + 1], totals.sums.shape[0] // len(totals.make_up)
    rows = (groups[:, None] * n_sets + np.arange(n_sets)).ravel()
    return GroupSums(totals.sums[rows], totals.squares[rows], totals.levels[rows], totals.make_up[groups])
