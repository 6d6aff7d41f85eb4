"""Names for cached results: hashes of their inputs, and of the code that made them."""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from ufs_scale._version import __version__

_NUMERICAL_LIBRARIES = ("numpy", "scipy", "scikit-learn", "numba", "pynndescent")


def digest(*parts: Any) -> str:
    """Hash settings and arrays, also inside lists and tuples, into a key."""
    hashed = hashlib.sha256()
    for part in parts:
        if sp.issparse(part):
            part = part.shape, part.indptr.astype(np.int64), part.indices.astype(np.int32), part.data
        if isinstance(part, np.ndarray) and part.dtype.kind == "O":
            part = part.tolist()
        if isinstance(part, np.ndarray):
            hashed.update(np.ascontiguousarray(part).ravel().view(np.uint8).data)
            part = f"{part.dtype.str}{part.shape}"
        elif isinstance(part, list | tuple):
            part = [digest(*part)]  # repr would leave out the middle of a long array
        hashed.update(repr(part).encode() + b"\0")
    return hashed.hexdigest()[:32]


# Taken on import: the files may be edited or upgraded while this process still runs the old code.
_SOURCE = digest(
    *(hashlib.sha256(path.read_bytes()).digest() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
)


@cache
def code_version() -> str:
    """Return text that changes with any line of this package, and with the libraries that compute for it."""
    return f"{__version__}-{digest(_SOURCE, *map(version, _NUMERICAL_LIBRARIES))[:12]}"
