"""What the papers' experiments share: resumable jobs, their grids, defaults and random subsets, and output."""

import argparse
import json
import sqlite3
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from matplotlib.figure import Figure
from measure import markdown
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ParameterGrid

from ufs_scale import Selector
from ufs_scale.evaluation.experiment import ALL, RANDOM
from ufs_scale.selectors.names import METHODS, make_selector

_AS_IN_THE_PAPERS = {"n_candidates": None, "n_neighbors": 5, "scaling": "standard", "robust": False}
_AS_IN_THE_PAPERS |= {"rank_by": "length"}


class Entry(NamedTuple):
    """A row of a paper's table. `fixed` holds in the grid and at the defaults alike."""

    name: str
    method: str
    grid: dict[str, Sequence[Any]]
    fixed: dict[str, Any] | None = None


class Experiment:
    """Parses DATA FOLDER [--full]. Each finished job is saved in FOLDER, and is not run again."""

    def __init__(self, description: str, most_points: int) -> None:
        parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
        parser.add_argument("data", type=Path)
        parser.add_argument("folder", type=Path)
        parser.add_argument("--full", action="store_true", help=f"whole grids, not {most_points} random points of each")
        arguments = parser.parse_args()
        self.data, self.folder = arguments.data, arguments.folder
        self._most_points = None if arguments.full else most_points
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / "tables.md").write_text("")
        self._saved = sqlite3.connect(self.folder / "jobs.sqlite", isolation_level=None)
        self._saved.execute("create table if not exists jobs (key primary key, rows)")

    def run(self, function: Callable[..., list[dict]], jobs: list[dict[str, Any]]) -> pd.DataFrame:
        """Return the rows of `function(data, **job)` for every job, each with the job's own fields."""
        keyed = {json.dumps([function.__name__, job]): job for job in jobs}
        saved = dict(self._saved.execute("select * from jobs"))
        missing = [key for key in keyed if key not in saved]
        results = Parallel(-1, return_as="generator", verbose=1)(
            delayed(function)(self.data, **keyed[key]) for key in missing
        )
        for key, rows in zip(missing, results, strict=True):
            saved[key] = json.dumps(rows)
            self._saved.execute("insert into jobs values (?, ?)", (key, saved[key]))
        return pd.DataFrame([job | row for key, job in keyed.items() for row in json.loads(saved[key])])

    def compare(
        self, score: Callable[..., list[dict]], sets: Sequence[str], entries: list[Entry], sizes: Sequence[float]
    ) -> pd.DataFrame:
        """Score each entry over its grid and at its defaults, beside all features and random subsets."""
        runs = [(ALL, "defaults", ALL, {})]
        for name, method, grid, fixed in entries:
            runs.append((name, "defaults", method, fixed or {}))
            runs += [(name, "grid", method, point | (fixed or {})) for point in self._points(grid)]
        most = max(len(self._points(entry.grid)) for entry in entries)
        runs += [(RANDOM, "grid", RANDOM, {"seed": seed}) for seed in range(most)]
        fields = ("entry", "protocol", "method", "settings")
        jobs = [dict(zip(fields, run, strict=True)) | {"name": name, "sizes": sizes} for name in sets for run in runs]
        return self.run(score, jobs)

    def table(self, title: str, table: pd.DataFrame, digits: int = 1) -> None:
        cells = table.map(lambda value: f"{value:.{digits}f}" if isinstance(value, float) else value).replace("nan", "")
        text = f"{title}\n\n{markdown(cells.reset_index().to_dict('records'))}\n\n"
        with (self.folder / "tables.md").open("a", encoding="utf-8") as file:
            file.write(text)
        print(text, end="", flush=True)

    def plot(self, name: str, panels: dict[str, pd.DataFrame], n_columns: int, **axes: Any) -> None:
        """Draw each table's columns as lines over its index."""
        n_rows = -(-len(panels) // n_columns)
        figure = Figure((2.6 * n_columns + 1.6, 2.4 * n_rows), layout="constrained")
        for place, (title, lines) in enumerate(panels.items(), 1):
            ax = figure.add_subplot(n_rows, n_columns, place, title=title, xlabel=lines.index.name, **axes)
            for label, line in lines.items():
                style = {ALL: "k:", RANDOM: "k--"}.get(label, ".-")
                ax.plot(line.dropna(), style, label=label, markersize=4, linewidth=1.2)
            ax.spines[["top", "right"]].set_visible(False)
        figure.legend(*ax.get_legend_handles_labels(), loc="outside right center", frameon=False)
        figure.savefig(self.folder / name, dpi=90)

    def _points(self, grid: dict[str, Sequence[Any]]) -> list[dict[str, Any]]:
        points = ParameterGrid(grid)
        return [points[i] for i in np.random.default_rng(0).permutation(len(points))[: self._most_points]]


def configured(n_classes: int, method: str, protocol: str, settings: dict) -> Selector:
    """On the grid, a method gets all columns, standardised, and the number of classes, as in the papers."""
    if protocol == "grid":
        known, papers = METHODS[method]().get_params(), _AS_IN_THE_PAPERS | {"n_clusters": n_classes}
        settings = {name: value for name, value in papers.items() if name in known} | settings
    return make_selector(method, {"random_state": 0} | settings)


def fitted(X: np.ndarray, n_classes: int, method: str, protocol: str, settings: dict, size: int) -> Selector:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the corners of a grid need not settle
        return configured(n_classes, method, protocol, settings).set_params(n_features_to_select=size).fit(X)


def counts_of(sizes: Sequence[float], n_features: int) -> list[int]:
    """A size is a count or a fraction."""
    return [round(size * n_features) if size < 1 else size for size in sizes]


def depends_on_size(method: str, protocol: str, settings: dict) -> bool:
    return protocol == "defaults" or method == "mcfs" or settings.get("p") == 0


def subsets(
    X: np.ndarray, n_classes: int, method: str, protocol: str, settings: dict, sizes: Sequence[float]
) -> list[np.ndarray]:
    """Return the selected columns for each size."""
    counts = counts_of(sizes, d := X.shape[1])
    if method == ALL:
        return [np.arange(d)] * len(counts)
    if method == RANDOM:
        return [np.random.default_rng([settings["seed"], count]).choice(d, count, replace=False) for count in counts]
    if depends_on_size(method, protocol, settings):
        return [fitted(X, n_classes, method, protocol, settings, count).get_support(indices=True) for count in counts]
    order = np.argsort(fitted(X, n_classes, method, protocol, settings, min(counts)).ranking_)
    return [np.sort(order[:count]) for count in counts]


def summary(results: pd.DataFrame, measure: str, best: str = "max") -> pd.DataFrame:
    """Return means over the sets: the best of each grid, the best of as many random subsets, and the defaults."""
    random, rows = results.query("entry == @RANDOM"), {}
    seeds = random["settings"].str["seed"]
    for entry, own in results.groupby("entry", sort=False):
        grid, defaults = own.query("protocol == 'grid'"), own.query("protocol == 'defaults'")
        if entry in (ALL, RANDOM):
            rows[entry] = {"Subsets tried": "", "Defaults": own[measure].mean()}
            continue
        n_tried = len(grid) // own["name"].nunique()
        luck = random[seeds < n_tried // own["size"].nunique()]
        rows[entry] = {
            "Subsets tried": str(n_tried),
            "Best of the grid": grid.groupby("name")[measure].agg(best).mean(),
            "Best of as many random": luck.groupby("name")[measure].agg(best).mean(),
            "Defaults": defaults[measure].mean(),
        }
    columns = ["Subsets tried", "Best of the grid", "Best of as many random", "Defaults"]
    return pd.DataFrame.from_dict(rows, "index")[columns].reindex(rows).rename_axis("Method")


def best_by_set(results: pd.DataFrame, measure: str) -> pd.DataFrame:
    tried = results.query("protocol == 'grid' or entry == @ALL")
    return tried.pivot_table(measure, "entry", "name", "max", sort=False).rename_axis("Method")


def curves(results: pd.DataFrame, measure: str) -> dict[str, pd.DataFrame]:
    """Return, for each set, the best of each grid against the number of features."""
    tried = results.query("protocol == 'grid' or entry == @ALL")
    return {
        f"{name}: {measure}": own.pivot_table(measure, "size", "entry", "max", sort=False)
        for name, own in tried.groupby("name", sort=False)
    }
