"""Named tuples and dataclasses, nested or not, as the plain arrays that an .npz file holds. Nothing is pickled."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any, TypeVar, get_args, get_type_hints

import numpy as np
import scipy.sparse as sp

Value = TypeVar("Value")

_CSR_PARTS = ("data", "indices", "indptr", "shape")


def fields_of(value: Any, prefix: str = "") -> dict[str, Any]:
    """Return the innermost values that are not None, by paths like "sample/rows"."""
    fields: dict[str, Any] = {}
    for name in _hints(type(value)):
        if _is_record(type(part := getattr(value, name))):
            fields |= fields_of(part, f"{prefix}{name}/")
        elif part is not None:
            fields[prefix + name] = part
    return fields


def from_fields(kind: type[Value], fields: Mapping[str, Any], prefix: str = "") -> Value:
    parts = {}
    for name, hint in _hints(kind).items():
        inner, path = next(filter(_is_record, (hint, *get_args(hint))), None), prefix + name
        is_nested = inner and any(key.startswith(f"{path}/") for key in fields)
        parts[name] = from_fields(inner, fields, f"{path}/") if inner and is_nested else fields.get(path)
    return kind(**parts)


def as_arrays(fields: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Take numbers, text, and dense or CSR arrays."""
    arrays: dict[str, np.ndarray] = {}
    for path, value in fields.items():
        if sp.issparse(value):
            arrays |= {f"{path}.{part}": np.asarray(getattr(sp.csr_array(value), part)) for part in _CSR_PARTS}
        elif isinstance(value, str):
            arrays[f"{path}.text"] = np.frombuffer(value.encode(errors="surrogatepass"), np.uint8)
        else:
            arrays[path] = np.asarray(value)
    return arrays


def from_arrays(arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, array in arrays.items():
        path, _, part = key.partition(".")
        if not part:
            fields[path] = array.item() if array.ndim == 0 else array
        elif part == "text":
            fields[path] = array.tobytes().decode(errors="surrogatepass")
        elif part == "indptr":
            fields[path] = sp.csr_array(
                tuple(arrays[f"{path}.{each}"] for each in _CSR_PARTS[:3]), tuple(arrays[f"{path}.shape"])
            )
            fields[path].check_format()
    return fields


def _is_record(kind: Any) -> bool:
    return isinstance(kind, type) and (hasattr(kind, "_fields") or is_dataclass(kind))


def _hints(kind: type) -> dict[str, Any]:
    return get_type_hints(kind, localns={"np": np, "sp": sp})
