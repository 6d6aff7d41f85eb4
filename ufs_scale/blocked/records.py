"""Results kept in a work directory: one .npz file each, which names the zarr folders of its tall arrays.

The file is written last, so it never names a partial folder. Nothing in it is pickled.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import scipy.sparse as sp

from ufs_scale.blocked import nested, tall, zarr_blocks
from ufs_scale.blocked.passes import Engine
from ufs_scale.blocked.storage import exists
from ufs_scale.blocked.tall import Tall


def save(engine: Engine, name: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Take what `nested` can store, and tall arrays. Return them with the lazy ones stored."""
    fields = {key: engine.uncounted().stored(value) for key, value in fields.items()}
    if not (workspace := engine.workspace) or not workspace.is_kept:
        return fields
    workspace.check_input()
    arrays = nested.as_arrays({key: value for key, value in fields.items() if not tall.is_chunked(value)})
    for key, value in fields.items():
        if tall.is_chunked(value):
            workspace.keep(folder := str(zarr_blocks.folder_of(value)))
            parts = {"folder": folder.removeprefix(f"{workspace.work_dir}/"), "bounds": tall.row_bounds(value)}
            parts |= {
                "empty": np.empty((0, *value.shape[1:]), value.dtype),
                "is_sparse": sp.issparse(tall.no_rows(value)),
            }
            arrays |= {f"{key}.{part}": np.asarray(item) for part, item in parts.items()}
    workspace.save(name, arrays)
    return fields


def load(engine: Engine, name: str) -> dict[str, Any] | None:
    """Return what `save` was given, or None if any of it is gone."""
    if not (workspace := engine.workspace) or not (arrays := workspace.load(name)):
        return None
    fields = nested.from_arrays(arrays)
    for key in (key.removesuffix(".folder") for key in arrays if key.endswith(".folder")):
        if not exists(folder := f"{workspace.work_dir}/{arrays[f'{key}.folder']}"):
            return None
        like = sp.csr_array(arrays[f"{key}.empty"]) if arrays[f"{key}.is_sparse"] else arrays[f"{key}.empty"]
        fields[key] = zarr_blocks.opened(folder, arrays[f"{key}.bounds"], like)
    return fields


def copy_of(engine: Engine, key: str | None, make: Callable[[], Tall]) -> Tall:
    """Return a matrix from the working store. A work directory keeps it under the key, and it is made only once."""
    if key and (found := load(engine, f"store-{key}")):
        return found["values"]
    values = engine.stored(make())
    return save(engine, f"store-{key}", {"values": values})["values"] if key else values
