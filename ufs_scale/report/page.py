"""The HTML report: one file with nothing to fetch. One script sorts, searches and zooms; no other may run."""

import base64
import hashlib
import io
import warnings
from collections.abc import Mapping
from importlib.resources import files
from os import PathLike
from typing import Any

import jinja2
import matplotlib
import numpy as np
from matplotlib.axes import Axes

from ufs_scale._messages import masked
from ufs_scale._version import __version__
from ufs_scale.design.assessment import Assessment
from ufs_scale.design.calling import scored_types
from ufs_scale.evaluation.explanation import Explanation
from ufs_scale.io.outputs import write_bytes
from ufs_scale.report import coverage_plots
from ufs_scale.report.plots import plot_convergence, plot_heatmap, plot_scores, plot_size_curve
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
    templates = jinja2.Environment(loader=jinja2.PackageLoader("ufs_scale.report", "."), autoescape=True)
    templates.filters["whole"] = lambda number: f"{number:,.0f}" if number == number else ""
    script = files("ufs_scale.report").joinpath("page.js").read_text("utf-8")
    settings = {name: masked(value) for name, value in (settings or {}).items()}
    page = templates.get_template("page.html").render(
        selector=selector,
        method=type(selector).__name__,
        explanation=explanation,
        features=explanation.features.to_dict("records"),
        scores=_image(plot_scores(selector)),
        size_curve=_image(plot_size_curve(explanation)),
        convergence=_image(plot_convergence(selector)),
        heatmap=_image(plot_heatmap(explanation, n_features=_IN_HEATMAP)),
        n_in_heatmap=_IN_HEATMAP,
        n_base=int(explanation.features["is_base"].sum()),
        command=settings.pop("command", None),
        settings=settings | plain_parameters(selector),
        version=__version__,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        **({} if assessment is None else _coverage(assessment, _count_budget(selector))),
    )
    write_bytes(path, [page.encode()])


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
        "plots": {name: _image(ax) for name, ax in plots.items()},
    }


def _image(ax: Axes) -> str:
    picture = io.BytesIO()
    # Text stays text, so the browser finds glyphs that matplotlib's font lacks.
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        ax.figure.savefig(picture, format="svg", dpi=200, metadata=dict.fromkeys(("Date", "Creator")))  # type: ignore[union-attr]
    return f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"
