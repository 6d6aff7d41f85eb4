"""What was settled when a summary was made, and so cannot be asked for otherwise later."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

from ufs_scale._errors import InputError
from ufs_scale._messages import masked
from ufs_scale.summary.value import Summary

_NO_WISH: dict[str, tuple[Any, ...]] = {
    "resolution": (None, 1.0),
    "normalize": (None, "auto"),
    "pilot_size": (20_000,),
    "random_state": (None, 0),
    "structure": ("all",),
} | dict.fromkeys(("batch", "embedding", "graph"), (None,))


def spelled(key: Any) -> str | None:
    """Return how an argument that may name a column or a file is recorded."""
    if isinstance(key, list | tuple) and len(key) < 10 and all(isinstance(each, str) for each in key):
        key = ",".join(key)
    return masked(key) if isinstance(key, str | PathLike) else None if key is None else "given as values"


def require_as_settled(summary: Summary, asked: Mapping[str, Any]) -> None:
    for name, defaults in _NO_WISH.items():
        value, settled = asked.get(name, defaults[0]), summary.settings.get(name, defaults[0])
        value = spelled(value) if name in ("batch", "embedding", "graph") else value
        if value not in defaults and (value != settled or value == spelled([0])):
            raise InputError(
                f"The summary was made with {name}={settled!r}, and that cannot be changed now. "
                f"Leave {name} out, or summarise the data again with it."
            )
