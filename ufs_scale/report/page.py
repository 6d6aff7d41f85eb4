"""The HTML report of a selection."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np

from ufs_scale.design.assessment import Assessment
from ufs_scale.design.calling import scored_types
from ufs_scale.evaluation.explanation import Explanation
from ufs_scale.report import coverage_plots
from ufs_scale.report.plots import plot_convergence, plot_heatmap, plot_scores, plot_size_curve
from ufs_scale.report.rendering import image, write_page
from ufs_scale.selectors._shared.results import plain_parameters
from ufs_scale.selectors.base import Selector
from ufs_scale.selectors.panel import SpectralPanel

_IN_HEATMAP = 50
_GOOD_F1 = 80


def write_report(
    path: str | PathLike[str],
    selector: Selector,
    explanation: Explanation,
    *,
    settings: Mapping[str, Any] | None = None,
    assessment: Assessment | None = None,
) -> None:
    """Write the plots, the selected features and the run's settings as one page.

    `settings` adds rows to the table of settings, such as the input's name. With what `design.assess` returns, the page
    starts with each type's coverage; give it the same labels as `explain`.

    Examples
    --------
    >>> from ufs_scale import SpectralPanel
    >>> from ufs_scale.datasets import simulate_counts
    >>> from ufs_scale.evaluation import explain
    >>> counts = simulate_counts(n_cells=200, n_genes=150).counts
    >>> selector = SpectralPanel(n_features_to_select=10, normalize="log").fit(counts)
    >>> write_report("report.html", selector, explain(selector, counts))
    """
    write_page(
        path,
        "page.html",
        {**(settings or {}), **plain_parameters(selector)},
        selector=selector,
        method=type(selector).__name__,
        explanation=explanation,
        features=explanation.features.to_dict("records"),
        scores=image(plot_scores(selector)),
        size_curve=image(plot_size_curve(explanation)),
        convergence=image(plot_convergence(selector)),
        heatmap=image(plot_heatmap(explanation, n_features=_IN_HEATMAP)),
        n_in_heatmap=_IN_HEATMAP,
        n_base=int(explanation.features["is_base"].sum()),
        **({} if assessment is None else _coverage(assessment, _count_budget(selector))),
    )


def _count_budget(selector: Selector) -> float | None:
    return selector._limits().count_budget if isinstance(selector, SpectralPanel) else None


def _coverage(assessment: Assessment, budget: float | None) -> dict[str, Any]:
    order, coverage = coverage_plots.type_order(assessment), assessment.coverage
    plots = {
        "confusion": coverage_plots.plot_confusion(assessment, order),
        "dots": coverage_plots.plot_dots(assessment, order),
        "maps": coverage_plots.plot_maps(assessment, order),
    }
    if coverage["added_counts"].notna().all():
        plots["budget"] = coverage_plots.plot_budget(assessment, order, budget)
    scored = scored_types(coverage)
    markers = assessment.genes.sort_values(["is_own_marker", "loss"], ascending=False).groupby("marks")["feature"]
    return {
        "assessment": assessment,
        "coverage": coverage.iloc[np.lexsort((coverage["f1"], ~coverage.index.isin(scored.index)))]
        .reset_index()
        .to_dict("records"),
        "scored": scored,
        "good": _GOOD_F1,
        "best_markers": markers.agg(lambda names: ", ".join(names[:4])).to_dict(),
        "plots": {name: image(ax) for name, ax in plots.items()},
    }
