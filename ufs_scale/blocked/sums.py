"""The tasks of a pass: each takes some blocks in turn, and others pick from their results and add them up."""

from functools import partial
from itertools import count
from math import isqrt
from typing import Any

import numpy as np
from dask.task_spec import Task, TaskRef

from ufs_scale.blocked import tall
from ufs_scale.blocked.tall import Kernel

_FEWEST_RUNS, _LONGEST_RUN = 24, 8
_RUNS_A_THREAD = 4


def runs_of(keys: list) -> list[list]:
    """A run's results are added up first. It depends on the blocks alone, so the workers change no digit."""
    length = min(max(1, len(keys) // _FEWEST_RUNS), _LONGEST_RUN)
    return [keys[start : start + length] for start in range(0, len(keys), length)]


def tasks_of(runs: list[list], n_threads: int) -> list[list[list]]:
    """Return each run's tasks, as their blocks: the whole run, unless that would leave threads idle."""
    are_enough = len(runs) >= _RUNS_A_THREAD * n_threads
    return [[run] if are_enough else [[key] for key in run] for run in runs]


def joined(graph: dict, keys: list, lists: Kernel | None, sums: Kernel | None) -> tuple[str, int]:
    """Put one task in place of these. It returns a list of what `lists` picks, and the sum of what `sums` does."""
    tasks, own = [graph.pop(key) for key in keys], (f"run-{keys[0][0]}", keys[0][1])
    needed = list(set().union(*(task.dependencies for task in tasks)))
    graph[own] = Task(own, partial(_in_turn, tasks, needed, lists, sums), *map(TaskRef, needed))
    return own


def picked(graph: dict, pick: Kernel, key: tuple) -> tuple[str, int]:
    """Add a task that takes part of a result, and return its key."""
    own = (f"pick-{key[0]}", key[1])
    graph[own] = Task(own, pick, TaskRef(key))
    return own


def ordered_sum(graph: dict, runs: list[list]) -> Any:
    """Add up each run, then rows of runs, then the rows: the order never depends on which task finishes first.

    Few running totals are alive at a time, where a binary tree would hold one for each of its levels.
    """
    name, numbers, length = tall.new_name("sum"), count(), max(2, isqrt(len(runs)))

    def running(terms: list) -> Any:
        total = terms[0]
        for term in terms[1:]:
            key = (name, next(numbers))
            graph[key], total = Task(key, _add_totals, TaskRef(total), TaskRef(term)), key
        return total

    totals = [running(run) for run in runs]
    return running([running(totals[start : start + length]) for start in range(0, len(totals), length)])


def _in_turn(tasks: list, needed: list, lists: Kernel | None, sums: Kernel | None, *values: Any) -> tuple[list, Any]:
    listed, total = [], None
    for number, task in enumerate(tasks):
        result = task(dict(zip(needed, values, strict=True)))
        listed += [lists(result)] if lists else []
        if sums:
            # From the second sum on, the total is this task's own.
            total = _add(total, sums(result), in_place=number > 1) if number else sums(result)
        del result
    return listed, total


def _add_totals(left: tuple[list, Any], right: tuple[list, Any]) -> tuple[list, Any]:
    return [], _add(left[1], right[1])


def _add(left: Any, right: Any, in_place: bool = False) -> Any:
    if isinstance(left, tuple):
        return getattr(type(left), "_make", tuple)(map(partial(_add, in_place=in_place), left, right))
    if in_place and type(left) is type(right) is np.ndarray and left.dtype == right.dtype:
        return np.add(left, right, out=left)
    return None if left is None else left + right
