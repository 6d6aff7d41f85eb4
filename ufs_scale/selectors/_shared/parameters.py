"""What values each parameter takes. A rule is a description and a test."""

from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from ufs_scale._errors import InputError


class Rule(NamedTuple):
    description: str
    accepts: Callable[[Any], bool]

    def __or__(self, other: "Rule") -> "Rule":
        return Rule(f"{self.description} or {other.description}", lambda v: self.accepts(v) or other.accepts(v))


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and bool(np.isfinite(float(value)))


def whole(least: int) -> Rule:
    return Rule(f"a whole number from {least}", lambda v: _is_number(v) and isinstance(v, Integral) and int(v) >= least)


def one_of(*choices: str | None) -> Rule:
    return Rule(" or ".join(map(repr, choices)), lambda v: (v is None or isinstance(v, str)) and v in choices)


def instance(description: str, *types: type) -> Rule:
    return Rule(description, lambda value: isinstance(value, types))


AUTO, NONE, COUNT = one_of("auto"), one_of(None), whole(1)
FLAG = instance("True or False", bool, np.bool_)
POSITIVE = Rule("a number above 0", lambda v: _is_number(v) and v > 0)
NON_NEGATIVE = Rule("a number from 0", lambda v: _is_number(v) and v >= 0)
UNIT_INTERVAL = Rule("a number from 0 to 1", lambda v: _is_number(v) and 0 <= v <= 1)
FRACTION = Rule("a fraction above 0 and up to 1", lambda v: _is_number(v) and 0 < v <= 1)
_NAMES = instance("names or a file of names", Iterable, PathLike) | NONE

SHARED: dict[str, Rule] = {
    "n_features_to_select": COUNT | FRACTION | NONE,
    "solver": one_of("scalable", "exact"),
    "n_candidates": COUNT | AUTO | NONE,
    "normalize": one_of(None, "log", "auto"),
    "include": _NAMES,
    "exclude": _NAMES,
    "add": whole(0) | NONE,
    "skip_unknown": FLAG,
    "as_printed": FLAG,
    "pilot_size": whole(20) | NONE,
    "work_dir": instance("a path", str, PathLike) | NONE,
    "memory_limit": instance("a size such as '2GB'", str) | POSITIVE | NONE,
    "random_state": whole(0) | instance("a RandomState", np.random.RandomState) | NONE,
    "neighbors": one_of("auto", "exact", "approximate"),
    "n_neighbors": COUNT,
    "n_clusters": COUNT | AUTO,
    "affinity": one_of("knn", "full"),
    "kernel_width": POSITIVE | NONE,
    "scaling": one_of("signal", "standard", None),
    "n_finalists": COUNT | AUTO | NONE,
    "rebuild_every": COUNT | one_of("once", None),
    "rank_by": one_of("auto", "contribution", "length"),
    "softening": NON_NEGATIVE,
    "max_iter": COUNT,
    "n_refinements": whole(2),
    "n_runs": COUNT,
    "max_samples": whole(10),
    "thinning": FRACTION,
    "tol": NON_NEGATIVE,
}
"""These mean the same on every selector that has them."""


def check_parameters(values: Mapping[str, Any], own_rules: Mapping[str, Rule]) -> None:
    rules = SHARED | dict(own_rules)
    for name, value in values.items():
        if name in rules and not rules[name].accepts(value):
            raise InputError(f"{name} must be {rules[name].description}, not {value!r}.")
    if values.get("affinity") == "full" and values["solver"] != "exact":
        raise InputError("affinity='full' is an n x n kernel, so it needs solver='exact'.")
