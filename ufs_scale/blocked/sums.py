"""The tasks that follow a pass's own in its graph: picking from the blocks' results, and adding them up."""

from functools import partial
from itertools import count
from math import isqrt
from typing import Any

from dask.task_spec import Task, TaskRef

from ufs_scale.blocked import tall
from ufs_scale.blocked.tall import Kernel


def picked(graph: dict, pick: Kernel, key: tuple) -> tuple[str, int]:
    """Add a task that takes part of a result, and return its key."""
    own = (f"pick-{key[0]}", key[1])
    graph[own] = Task(own, pick, TaskRef(key))
    return own


def ordered_sum(graph: dict, pick: Kernel, keys: list) -> Any:
    """Add up runs of neighbours, then the runs: the order never depends on which task finishes first.

    Two running totals are alive at a time, where a binary tree would hold one for each of its levels.
    """
    name, numbers, length = tall.new_name("sum"), count(), max(2, isqrt(len(keys)))

    def running(terms: list, pick: Kernel) -> Any:
        total = None
        for term in terms:
            key = (name, next(numbers))
            graph[key], total = Task(key, partial(_add_picked, pick), total and TaskRef(total), TaskRef(term)), key
        return total

    runs = [running(keys[start : start + length], pick) for start in range(0, len(keys), length)]
    return running(runs, tall.unchanged)


def _add_picked(pick: Kernel, total: Any, result: Any) -> Any:
    return pick(result) if total is None else _add(total, pick(result))


def _add(left: Any, right: Any) -> Any:
    if not isinstance(left, tuple):
        return None if left is None else left + right
    return getattr(type(left), "_make", tuple)(map(_add, left, right))
