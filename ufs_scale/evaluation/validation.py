"""Check, on the user's own data, that the scalable solver gives the dense answer."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ufs_scale._errors import InputError
from ufs_scale._messages import listing
from ufs_scale.evaluation.trials import N_BLOCKS, Fit, Trials, as_large_input, compared
from ufs_scale.graph.neighbors import approximate_neighbors
from ufs_scale.graph.search import LEAST_RECALL
from ufs_scale.io.subsets import sample_subset
from ufs_scale.preprocess.inputs import batches_of, checked_given
from ufs_scale.preprocess.subsample import draw_recovered
from ufs_scale.selectors._shared.memory import EXACT_LIMIT
from ufs_scale.selectors._shared.parameters import check_parameters
from ufs_scale.selectors.base import Selector
from ufs_scale.selectors.names import make_selector
from ufs_scale.summary.cells import cells_of

APPROXIMATIONS = ("float32", "approximate neighbours", "screen", "sparse graph", "pilot")

_N_SEEDS = 20
_MOST_CANDIDATES = 3_000
_MOST_UNSCREENED = 20_000


@dataclass(frozen=True, eq=False)
class Validation:
    """What `validate` found. Print it for the table and the verdict.

    Attributes
    ----------
    passed : bool
        Whether the two solvers agree, and the approximate search finds nine in ten of the dense neighbours.
    table : DataFrame
        The row "solver" compares the scalable solver, on the path that large input takes, with the exact one.
        Each later row compares a fit that
        makes one approximation with the same fit without it. `seconds` and `memory_mb` are those of the
        scalable or approximating fit, and the `reference_` columns those of the fit that it is compared with.
    notes : what was sampled or skipped
    verdict : one sentence

    Examples
    --------
    >>> from ufs_scale.datasets import simulate_counts
    >>> result = validate(simulate_counts(n_cells=200, n_genes=150).counts, approximations=["float32"])
    >>> result.verdict[:4], list(result.table.index)
    ('PASS', ['solver', 'float32'])
    """

    passed: bool
    table: pd.DataFrame
    notes: tuple[str, ...]
    verdict: str

    def __str__(self) -> str:
        def pairs(name: str, form: str) -> list[str]:
            return [
                f"{a:{form}} / {b:{form}}"
                for a, b in zip(self.table[name], self.table[f"reference_{name}"], strict=True)
            ]

        columns = {
            "score_error": ".1e",
            "rank_correlation": ".3f",
            "top_overlap": ".0%",
            "objective_gap": ".1e",
            "recall": ".3f",
        }
        shown = {
            name.replace("_", " "): ["-" if np.isnan(value) else f"{value:{form}}" for value in self.table[name]]
            for name, form in columns.items()
        } | {"seconds": pairs("seconds", ".1f"), "memory MB": pairs("memory_mb", ".0f")}
        legend = "solver: the scalable one / the exact one."
        if len(self.table) > 1:
            legend += " Other rows: with / without that one approximation."
        table = pd.DataFrame(shown, self.table.index).to_string()
        return "\n\n".join(["\n".join(self.notes), table, legend, self.verdict])


def validate(
    X: Any,
    method: str | Selector = "panel",
    *,
    batch: Any = None,
    max_samples: int = 2_000,
    tolerance: float = 1e-5,
    approximations: Collection[str] = APPROXIMATIONS,
    random_state: int = 0,
    embedding: Any = None,
    graph: Any = None,
) -> Validation:
    """Fit a method with both its solvers, on a sample that the exact one can hold, and compare the results.

    Parameters
    ----------
    X : anything that a selector takes
    method : a name, which normalises by "auto"; or a selector, which keeps its settings
    batch, embedding, graph : as in `fit`
    max_samples : above this many, a random sample is used. At most 6,000.
    tolerance : how far raw scores and objectives may differ, as max|a - b| / max|a|
    approximations : which to measure besides: "float32", "approximate neighbours", "screen", "sparse graph", "pilot"

    Examples
    --------
    >>> from ufs_scale.datasets import simulate_counts
    >>> counts = simulate_counts(n_cells=200, n_genes=150).counts
    >>> validate(counts, "concave-rsr", approximations=["float32"]).passed
    True
    """
    check_parameters({"max_samples": max_samples}, {})
    if unknown := set(approximations) - set(APPROXIMATIONS):
        raise InputError(f"There is no approximation called {listing(unknown)}. Choose from {listing(APPROXIMATIONS)}.")
    selector = make_selector(
        method, {"normalize": "auto"} if isinstance(method, str) else {}, {"random_state": random_state}
    )
    check_parameters(selector.get_params(), selector._rules)
    if getattr(selector, "as_printed", False):
        raise InputError("The model as printed has a dense solver only, so there is nothing to compare it with.")
    matrix = cells_of(X)
    given, size = checked_given(matrix, np.empty(0, int), batch, embedding, graph), min(max_samples, EXACT_LIMIT)
    if given.graph is None or matrix.shape[0] <= size:
        (sample, normalization), how = draw_recovered(matrix, size, random_state, selector.normalize), "at random"
    else:
        is_drawn = _neighborhoods(given.graph, size, random_state)
        sample, normalization = draw_recovered(sample_subset(matrix, is_drawn), size, random_state, selector.normalize)
        sample, how = sample._replace(pilot_rows=np.flatnonzero(is_drawn)), "as random neighbourhoods of the graph"
    (n, d), kept, notes = sample.pilot.shape, sample.pilot_rows, []
    if n < matrix.shape[0]:
        notes.append(f"Sampled {n:,} of the {matrix.shape[0]:,} samples {how}, so that the exact solver can hold them.")
    searches = _searches_approximately(selector)
    selector = _without_approximations(selector, normalization.is_log)
    if selector.n_candidates != "auto" and min(d, int(selector.n_candidates or d)) > EXACT_LIMIT:
        selector.n_candidates = _MOST_CANDIDATES
        notes.append(f"Screened the features down to {_MOST_CANDIDATES:,}, so that the exact solver can hold them.")
    beside = {
        "batch": batches_of(given, kept),
        "embedding": None if given.embedding is None else given.embedding[kept],
        "graph": None if given.graph is None else given.graph[kept][:, kept],
    }
    trials = Trials(selector, matrix, sample.pilot, beside)

    exact = trials.fit("the exact solver", solver="exact")
    with as_large_input(n):
        rows = {"solver": compared(exact, large := trials.fit("the scalable solver"))}
    recall = rows["solver"]["recall"] = trials.sharded_recall() if searches else np.nan
    notes.append(
        f"The scalable solver ran as on large input: in {N_BLOCKS} blocks, from zarr, and with any search in shards."
    )
    rows |= _costs(trials, exact, approximations)
    if skipped := [name for name in approximations if name not in rows]:
        notes.append(f"Not measured, since this fit has no such choice: {', '.join(skipped)}.")
    if "screen" in rows and d > _MOST_UNSCREENED:
        notes.append(f"The screen is compared with one that keeps {_MOST_UNSCREENED:,} features.")

    error, gap = rows["solver"]["score_error"], rows["solver"]["objective_gap"]
    same_features = np.array_equal(np.isnan(exact.selector.raw_scores_), np.isnan(large.selector.raw_scores_))
    passed = bool(same_features and error <= tolerance and gap <= tolerance and not recall < LEAST_RECALL)
    verdict = (
        f"{'PASS: the scalable solver agrees' if passed else 'FAIL: the scalable solver disagrees'} with the exact "
        f"one. Scores differ by {error:.1e} and objectives by {gap:.1e}; the tolerance is {tolerance:g}."
    )
    if searches:
        verdict += (
            f" pynndescent on shards finds {recall:.1%} of the dense neighbours; it must find {LEAST_RECALL:.0%}."
        )
    title = f"{type(selector).__name__} on {n:,} samples x {d:,} features, top {exact.selector.n_features_selected_:,}."
    return Validation(passed, pd.DataFrame.from_dict(rows, orient="index"), (title, *notes), verdict)


def _neighborhoods(graph: sp.csr_array, size: int, seed: int) -> np.ndarray:
    """Grow a sample from a few random rows. One of independent rows would have next to no edges."""
    rng, is_drawn, rows = np.random.default_rng(seed), np.zeros(graph.shape[0], bool), np.empty(0, int)
    while left := size - int(is_drawn.sum()):
        rows = np.unique(graph[rows].indices)
        if not (rows := rng.permutation(rows[~is_drawn[rows]])[:left]).size:
            rows = rng.choice(np.flatnonzero(~is_drawn), min(_N_SEEDS, -(-left // 10)), replace=False)
        is_drawn[rows] = True
    return is_drawn


def _searches_approximately(selector: Selector) -> bool:
    """Return whether the selector would on large input. One with no working store searches its pilot only."""
    method = getattr(selector, "neighbors", "exact")
    return method == "approximate" or (method == "auto" and selector._needs().layout != "unstored")


def _without_approximations(selector: Selector, is_log: bool) -> Selector:
    plain = {"solver": "scalable", "neighbors": "exact", "affinity": "knn", "normalize": "log" if is_log else None}
    plain |= dict.fromkeys(("pilot_size", "work_dir", "memory_limit"))
    return make_selector(selector, {name: value for name, value in plain.items() if hasattr(selector, name)})


def _costs(trials: Trials, exact: Fit, wanted: Collection[str]) -> dict[str, dict[str, float]]:
    """Switch each approximation on, or off, alone."""
    if not wanted:
        return {}
    rows, n, scalable = {}, trials.values.shape[0], trials.fit("the scalable solver in memory")
    if "float32" in wanted:
        rows["float32"] = compared(scalable, trials.fit("float32", np.float32))
    if "approximate neighbours" in wanted and hasattr(trials.selector, "neighbors"):
        approximate_neighbors(np.random.default_rng(0).random((100, 4)), 5, 0)  # compile outside the measurement
        approximate = trials.fit("approximate neighbours", neighbors="approximate")
        rows["approximate neighbours"] = compared(scalable, approximate)
    if "screen" in wanted:
        rows["screen"] = compared(trials.fit("no screen", n_candidates=_MOST_UNSCREENED), scalable, same_model=False)
    if "sparse graph" in wanted and hasattr(trials.selector, "affinity"):
        full = trials.fit("the full graph", solver="exact", affinity="full")
        rows["sparse graph"] = compared(full, exact, same_model=False)
    if "pilot" in wanted and n >= 40:
        rows["pilot"] = compared(scalable, trials.fit("half as the pilot", pilot_size=n // 2), same_model=False)
    return rows
