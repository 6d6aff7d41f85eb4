"""Hand a problem to an exact solver, and take its result back."""

from typing import Any, TypeVar

import numpy as np

from ufs_scale.blocked.centred import Centred
from ufs_scale.solvers.problem import Problem
from ufs_scale.solvers.steps import Solution

Result = TypeVar("Result", bound=Solution)


def dense(X: Centred) -> np.ndarray:
    return X.to_dense().astype(np.float64)


def dense_geometry(problem: Problem) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the embedding and the user's graph."""
    points, graph = problem.engine.uncounted().gather(problem.rows.points), problem.samples.given.graph
    return points.astype(np.float64), None if graph is None else graph.toarray()


def from_exact(kind: type[Result], result: dict[str, Any]) -> Result:
    scores, objective, converged = result.pop("scores"), result.pop("objective"), result.pop("converged", True)
    return kind(raw_scores=scores, objective=np.array(objective), converged=bool(converged), **result)
