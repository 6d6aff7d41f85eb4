"""The plots of `compare`, and a page with all of them."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ufs_scale._errors import InputError
from ufs_scale.evaluation.experiment import ALL, RANDOM, Experiment
from ufs_scale.report.drawing import new_axes, short
from ufs_scale.report.rendering import image, write_page

_MARKERS = "osD^v"
_MEASURES = {"acc": "ACC, %", "nmi": "NMI, %"}


def plot_accuracy(experiment: Experiment, *, measure: str = "acc", ax: Axes | None = None) -> Axes:
    """Plot "acc" or "nmi" against the number of features, with its standard deviation, for the methods as given.

    Examples
    --------
    >>> from ufs_scale.datasets import simulate_counts
    >>> from ufs_scale.evaluation import compare
    >>> data = simulate_counts(n_cells=200, n_genes=150)
    >>> found = compare(data.counts, data.labels, methods=["mrsf"], sizes=[10, 20], n_runs=2)
    >>> plot_accuracy(found).figure.savefig("accuracy.png")
    """
    if measure not in _MEASURES:
        raise InputError(f"measure must be 'acc' or 'nmi', not {measure!r}.")
    ax, table = new_axes(ax, (6, 3.6)), experiment.table[experiment.table["parameters"] == ""]
    for name, own in table.groupby("method", sort=False):
        mean, spread = own[f"{measure}_mean"], own[f"{measure}_sd"].fillna(0)
        if name == ALL:
            ax.axhline(mean.item(), color="black", linestyle=":", label=ALL)
            continue
        style = _style(experiment, str(name))
        ax.plot(own["size"], mean, label=short(name), **style)
        ax.fill_between(own["size"], mean - spread, mean + spread, color=style["color"], alpha=0.1, linewidth=0)
    sizes = table["size"][table["method"] != ALL].unique()
    ax.set(xscale="log", xlabel="Number of features", ylabel=_MEASURES[measure])
    ax.set_xticks(sizes, [f"{size:,}" for size in sizes])
    ax.set_xticks([], minor=True)
    return _with_legend(ax)


def plot_sensitivity(experiment: Experiment, method: str, *, ax: Axes | None = None) -> Axes:
    """Plot a method's ACC over the grid, as the mean over the sizes. With one parameter, the sizes are the rows.

    Examples
    --------
    >>> from ufs_scale.datasets import simulate_counts
    >>> from ufs_scale.evaluation import compare
    >>> data = simulate_counts(n_cells=200, n_genes=150)
    >>> found = compare(data.counts, data.labels, methods=["mrsf"], sizes=[10], grid={"n_clusters": [2, 5]}, n_runs=2)
    >>> plot_sensitivity(found, "mrsf").figure.savefig("sensitivity.png")
    """
    rows = experiment.table[(experiment.table["method"] == method) & (experiment.table["parameters"] != "")]
    if rows.empty:
        raise InputError(f"The experiment has no grid for {method!r}. Give `compare` one with a parameter that it has.")
    names = [name for name in experiment.grid if f" {name}=" in f" {rows['parameters'].iloc[0]}"]
    keys = [experiment.grid.loc[rows.index, name].map(str) for name in names] + [rows["size"].rename("features")]
    cells = pd.crosstab(keys[1], keys[0], rows["acc_mean"], aggfunc="mean").loc[keys[1].unique(), keys[0].unique()]
    ax = new_axes(ax, (2 + 0.6 * max(cells.shape[1], 4), 1.4 + 0.4 * max(len(cells), 3)))
    # A fixed least range, so that differences within the noise do not look large.
    highest = cells.max(axis=None)
    lowest = min(cells.min(axis=None), highest - 10)
    ax.imshow(cells, cmap="Blues", vmin=lowest, vmax=highest, aspect="auto")
    for (row, column), value in np.ndenumerate(cells):
        colour = "white" if value > lowest + 0.6 * (highest - lowest) else "black"
        ax.text(column, row, f"{value:.1f}", ha="center", va="center", color=colour, fontsize=9)
    ax.set_xticks(range(cells.shape[1]), map(short, cells.columns), parse_math=False)
    ax.set_yticks(range(len(cells)), map(short, cells.index), parse_math=False)
    ax.set(xlabel=cells.columns.name, ylabel=cells.index.name)
    ax.set_title(f"{short(method)}: ACC, %", parse_math=False)
    return ax


def plot_objectives(experiment: Experiment, *, ax: Axes | None = None) -> Axes:
    """Plot how much of each objective's whole fall is still to come after each iteration.

    Examples
    --------
    >>> from ufs_scale.datasets import simulate_counts
    >>> from ufs_scale.evaluation import compare
    >>> data = simulate_counts(n_cells=200, n_genes=150)
    >>> found = compare(data.counts, data.labels, methods=["dhlfs"], sizes=[10], n_runs=2)
    >>> plot_objectives(found).figure.savefig("objectives.png")
    """
    ax = new_axes(ax, (6, 3.6))
    for name, history in experiment.convergence.items():
        above = history.dropna() - history.min()
        ax.plot(above / (above.max() or 1), label=short(name), **_style(experiment, str(name)))
    ax.set(xlabel="Iteration", ylabel="Objective, from highest (1) to lowest (0)")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _with_legend(ax)


def write_comparison(
    path: str | PathLike[str], experiment: Experiment, *, settings: Mapping[str, Any] | None = None
) -> None:
    """Write the plots and the table of `compare` as one page. `settings` are listed on it.

    Examples
    --------
    >>> from ufs_scale.datasets import simulate_counts
    >>> from ufs_scale.evaluation import compare
    >>> data = simulate_counts(n_cells=200, n_genes=150)
    >>> write_comparison("compare.html", compare(data.counts, data.labels, methods=["dhlfs"], sizes=[10], n_runs=2))
    """
    table = experiment.table
    searched = table["method"][table["parameters"] != ""].unique()
    write_page(
        path,
        "experiment.html",
        settings,
        rows=table.astype(object).where(table.notna(), None).to_dict("records"),
        accuracy=[image(plot_accuracy(experiment, measure=measure)) for measure in _MEASURES],
        sensitivity=[image(plot_sensitivity(experiment, method)) for method in searched],
        convergence=None if experiment.convergence.empty else image(plot_objectives(experiment)),
    )


def _style(experiment: Experiment, name: str) -> dict[str, Any]:
    """A method looks the same in every plot."""
    if name == RANDOM:
        return {"color": "grey", "linestyle": "--", "marker": "."}
    number = list(experiment.table["method"].unique()).index(name)
    return {"color": colormaps["tab10"](number % 10), "marker": _MARKERS[number // 10 % 5], "markersize": 4}


def _with_legend(ax: Axes) -> Axes:
    if ax.lines:
        legend = ax.legend(
            ax.lines, [str(line.get_label()) for line in ax.lines], frameon=False, loc=(1.02, 0), fontsize=8
        )
        for text in legend.get_texts():
            text.set_parse_math(False)
    return ax
