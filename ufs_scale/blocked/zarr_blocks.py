"""A tall array in the workspace: a folder with one zarr store a block, so that tasks never share a chunk.

A dense block is the single-chunk array `values`; a sparse one is `values`, `indices` and `indptr`. Each chunk
carries a checksum. An iteration reads and writes some twenty such arrays a block, and zarr's own calls take
milliseconds each, so their two files are written here. `benchmarks/scale.py --only reading` measures what that saves.
"""

import json
import math
import sys
from functools import partial

import numcodecs
import numpy as np
import scipy.sparse as sp

from ufs_scale.blocked import storage, tall
from ufs_scale.blocked.kernels import Block
from ufs_scale.blocked.tall import Tall
from ufs_scale.blocked.workspace import Lease, reading_store

_BLOSC, _CHECKSUM = numcodecs.Blosc("lz4", 1, numcodecs.Blosc.SHUFFLE), numcodecs.CRC32C(location="end")
_PREFIX = "zarr:"


def opened(folder: str, bounds: np.ndarray, like: Block, lease: Lease | None = None) -> Tall:
    """The lease keeps the folder for as long as some array can still read from it."""
    loaders = [partial(read_block, folder, i, like, lease) for i in range(len(bounds) - 1)]
    return tall.from_loaders(loaders, bounds, like, _PREFIX + folder)


def folder_of(array: Tall) -> str | None:
    """Return the folder that an array is read from as it is, if there is one."""
    return array.name.removeprefix(_PREFIX) if array.name.startswith(_PREFIX) else None


def write_block(block: Block, url: str) -> None:
    arrays = {"values": block}
    if not isinstance(block, np.ndarray):
        indices = block.indices.astype(np.min_scalar_type(block.shape[1]))
        arrays = {"values": block.data, "indices": indices, "indptr": block.indptr}
    for name, array in arrays.items():
        write_array(array, f"{url}/{name}")


def read_block(folder: str, number: int, like: Block, _lease: Lease | None = None) -> Block:
    url = f"{folder}/{number}"
    with reading_store(folder):
        values = read_array(f"{url}/values")
        if values.ndim == like.ndim:  # a user's dask array may mix dense and sparse blocks
            return values
        indptr = read_array(f"{url}/indptr")
        arrays = values, read_array(f"{url}/indices").astype(indptr.dtype), indptr
        return sp.csr_array(arrays, shape=(len(indptr) - 1, like.shape[1]))


def write_array(array: np.ndarray, url: str) -> None:
    array = np.ascontiguousarray(array, array.dtype.newbyteorder("="))
    is_packed = array.dtype.kind != "f"  # floats shrink too little to pay for the time
    blosc = {"cname": "lz4", "clevel": 1, "shuffle": "shuffle", "typesize": array.itemsize, "blocksize": 0}
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": array.shape,
        "data_type": array.dtype.name,
        "fill_value": np.zeros((), array.dtype).item(),
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [max(1, size) for size in array.shape]}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "codecs": [
            {"name": "bytes", "configuration": {"endian": sys.byteorder}},
            *[{"name": "blosc", "configuration": blosc}] * is_packed,
            {"name": "crc32c"},
        ],
    }
    fs, path = storage.located(url)
    storage.make_folder(url)
    if array.size:
        chunk = _CHECKSUM.encode(_BLOSC.encode(array) if is_packed else array)
        fs.pipe_file(f"{path}/c{'.0' * array.ndim}", bytes(chunk))
    fs.pipe_file(f"{path}/zarr.json", json.dumps(metadata).encode())


def read_array(url: str) -> np.ndarray:
    fs, path = storage.located(url)
    metadata = json.loads(fs.cat_file(f"{path}/zarr.json"))
    shape, dtype, chunk = metadata["shape"], np.dtype(metadata["data_type"]), f"c{'.0' * len(metadata['shape'])}"
    if 0 in shape:
        return np.empty(shape, dtype)
    packed = _CHECKSUM.decode(fs.cat_file(f"{path}/{chunk}"))
    if len(metadata["codecs"]) == 2:
        return np.frombuffer(packed, dtype).reshape(shape).copy()
    if np.frombuffer(packed, "<u4", 2)[1] != dtype.itemsize * math.prod(shape):
        raise ValueError(f"{url} has another size than its metadata says")
    return _BLOSC.decode(packed, out=np.empty(shape, dtype))
