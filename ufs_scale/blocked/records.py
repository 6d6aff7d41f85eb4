"""Results kept in a work directory: one .npz file each, which names the zarr folders of its tall arrays.

The file is written last, so it never names a partial folder. Nothing in it is pickled.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from ufs_scale.blocked import tall, zarr_blocks
from ufs_scale.blocked.passes import Engine
from ufs_scale.blocked.storage import exists
from ufs_scale.blocked.tall import Tall

_CSR_PARTS = ("data", "indices", "indptr", "shape")


def save(engine: Engine, name: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Take numbers and dense, CSR or tall arrays. Return them with the lazy ones stored."""
    fields = {key: engine.uncounted().stored(value) for key, value in fields.items()}
    if not (workspace := engine.workspace) or not workspace.is_kept:
        return fields
    arrays: dict[str, np.ndarray] = {}
    workspace.check_input()
    for key, value in fields.items():
        if tall.is_chunked(value):
            workspace.keep(folder := str(zarr_blocks.folder_of(value)))
            place = folder.removeprefix(f"{workspace.work_dir}/")
            empty = np.empty((0, *value.shape[1:]), value.dtype)
            parts = {"folder": place, "bounds": tall.row_bounds(value), "empty": empty}
            parts["is_sparse"] = sp.issparse(tall.no_rows(value))
            arrays |= {f"{key}.{part}": np.asarray(item) for part, item in parts.items()}
        elif sp.issparse(value):
            arrays |= {f"{key}.{part}": np.asarray(getattr(value, part)) for part in _CSR_PARTS}
        elif value is not None:
            arrays[key] = np.asarray(value)
    workspace.save(name, arrays)
    return fields


def load(engine: Engine, name: str) -> dict[str, Any] | None:
    """Return what `save` was given, or None if any of it is gone."""
    if not (workspace := engine.workspace) or not (arrays := workspace.load(name)):
        return None
    fields: dict[str, Any] = {key: a.item() if a.ndim == 0 else a for key, a in arrays.items() if "." not in key}
    for key in {key.partition(".")[0] for key in arrays if "." in key}:
        parts = {other.partition(".")[2]: a for other, a in arrays.items() if other.startswith(f"{key}.")}
        if "folder" not in parts:
            fields[key] = sp.csr_array(tuple(parts[part] for part in _CSR_PARTS[:3]), shape=tuple(parts["shape"]))
        elif exists(folder := f"{workspace.work_dir}/{parts['folder']}"):
            like = sp.csr_array(parts["empty"]) if parts["is_sparse"] else parts["empty"]
            fields[key] = zarr_blocks.opened(folder, parts["bounds"], like)
        else:
            return None
    return fields


def copy_of(engine: Engine, key: str | None, make: Callable[[], Tall]) -> Tall:
    """Return a matrix from the working store. A work directory keeps it under the key, and it is made only once."""
    if key and (found := load(engine, f"store-{key}")):
        return found["values"]
    values = engine.stored(make())
    return save(engine, f"store-{key}", {"values": values})["values"] if key else values
