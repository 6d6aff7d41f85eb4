"""Plots of a selection or of a comparison of methods, and self-contained HTML pages with them."""

from ufs_scale.report.experiment import plot_accuracy, plot_objectives, plot_sensitivity, write_comparison
from ufs_scale.report.page import write_report
from ufs_scale.report.plots import plot_convergence, plot_heatmap, plot_scores, plot_size_curve

__all__ = [
    "plot_accuracy",
    "plot_convergence",
    "plot_heatmap",
    "plot_objectives",
    "plot_scores",
    "plot_sensitivity",
    "plot_size_curve",
    "write_comparison",
    "write_report",
]
