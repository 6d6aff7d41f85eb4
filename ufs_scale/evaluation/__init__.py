"""Judge a selection: against labels, without them, and against the exact solver."""

from ufs_scale.evaluation.comparison import Comparison, compare_panels
from ufs_scale.evaluation.experiment import Experiment, compare
from ufs_scale.evaluation.explanation import Explanation, explain
from ufs_scale.evaluation.labels import evaluate
from ufs_scale.evaluation.metrics import classification_accuracy, clustering_accuracy, clustering_nmi, redundancy
from ufs_scale.evaluation.segmentation import (
    global_consistency_error,
    probabilistic_rand_index,
    variation_of_information,
)
from ufs_scale.evaluation.tuning import Tuning, tune
from ufs_scale.evaluation.validation import Validation, validate

__all__ = [
    "Comparison",
    "Experiment",
    "Explanation",
    "Tuning",
    "Validation",
    "classification_accuracy",
    "clustering_accuracy",
    "clustering_nmi",
    "compare",
    "compare_panels",
    "evaluate",
    "explain",
    "global_consistency_error",
    "probabilistic_rand_index",
    "redundancy",
    "tune",
    "validate",
    "variation_of_information",
]
