"""The types, and pairs of types, among the user's labels that matter more."""

import difflib
import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from ufs_scale._errors import InputError
from ufs_scale._messages import listing

PRIORITY = 10.0
"""How many times more a named type or pair counts, unless a weight is given."""
_VERSUS = re.compile(r"\s+vs\.?\s+", re.IGNORECASE)


def priorities_of(names: np.ndarray, priority: Any) -> np.ndarray:
    """Return types x types: a type's weight on the diagonal, and a named pair's above it."""
    priorities, entries = np.eye(len(names)), [priority] if isinstance(priority, str) else priority
    weighted = entries.items() if isinstance(entries, Mapping) else (_weighted(each, names) for each in entries or ())
    for entry, weight in weighted:
        if not isinstance(weight, Real) or not 0 <= float(weight) < np.inf:
            raise InputError(f"The priority of {entry!r} must be a number from 0, not {weight!r}.")
        types = _types(entry, list(names))
        priorities[min(types), max(types)] = weight
    return priorities


def _weighted(entry: Any, names: np.ndarray) -> tuple[Any, float]:
    match = isinstance(entry, str) and entry not in names and re.fullmatch(r"(.+?)\s*=\s*(\d+\.?\d*|\.\d+)", entry)
    return (match[1], float(match[2])) if match else (entry, PRIORITY)


def _types(entry: Any, names: list[str]) -> list[int]:
    is_pair = isinstance(entry, tuple | list)
    parts = list(map(str, entry)) if is_pair else [str(entry)] if str(entry) in names else _VERSUS.split(str(entry))
    for part in parts:
        if part not in names:
            near = difflib.get_close_matches(part, names)
            hint = f"Did you mean {listing(near)}?" if near else f"The labels are {listing(names, 40)}."
            raise InputError(f"priority names {part!r}, which is no label. {hint} A pair is written 'A vs B'.")
    if len(parts) not in (1, 2) or len(set(parts)) < len(parts):
        raise InputError(f"priority takes a label or a pair of two different ones, not {entry!r}.")
    return [names.index(part) for part in parts]
