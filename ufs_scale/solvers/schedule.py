"""The schedule of the comparison methods that iterate: solve on the pilot, then go on over all samples."""

from collections.abc import Callable
from typing import TypeVar

from ufs_scale.solvers.problem import Problem
from ufs_scale.solvers.steps import Solution

Result = TypeVar("Result", bound=Solution)
Handed = TypeVar("Handed")


def pilot_then_all(
    problem: Problem, begin: Callable[[Problem], tuple[Result, Handed]], go_on: Callable[[Result, Handed], Result]
) -> Result:
    """`begin` solves a problem from nothing. `go_on` takes what it returned for the pilot, and solves the whole."""
    if problem.samples.pilot_is_everything:
        return begin(problem)[0]
    with problem.run.timed("pilot"):
        begun = begin(problem.on_pilot())
    return go_on(*begun)
