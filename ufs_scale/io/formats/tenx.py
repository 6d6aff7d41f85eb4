"""Cell Ranger's HDF5 file, versions 2 and 3."""

from functools import partial
from typing import Any

import numpy as np

from ufs_scale._errors import InputError, require_key
from ufs_scale._messages import listing
from ufs_scale.io.containers import Hdf5File
from ufs_scale.io.formats.name_files import feature_names
from ufs_scale.io.matrix import LazyMatrix
from ufs_scale.io.options import ReadOptions, as_text, lookups
from ufs_scale.io.stored_arrays import StoredCSR
from ufs_scale.io.subsets import feature_subset


def tenx_groups(root: Any) -> list[str]:
    """Return the groups that hold a matrix: one in version 3, one a genome in version 2."""
    return [key for key, node in root.items() if hasattr(node, "keys") and {"barcodes", "indptr"} <= set(node)]


def read_tenx_h5(file: Hdf5File, options: ReadOptions) -> LazyMatrix:
    options.allow(str(file), "feature_names", "genome", fixed="rows")
    with file.open() as root:
        groups = tenx_groups(root)
        if is_version_3 := "features" in root[groups[0]]:
            path, features = groups[0], root[groups[0]]["features"]
            table = {
                key: as_text(features[key][...]) for key in ("id", "name", "feature_type", "genome") if key in features
            }
        else:
            if options.genome is None and len(groups) > 1:
                raise InputError(f"{file} holds several genomes: {listing(groups)}. Choose one with --genome.")
            require_key(str(file), "genome", path := options.genome or groups[0], groups)
            table = {"id": as_text(root[path]["genes"][...]), "name": as_text(root[path]["gene_names"][...])}
        # Compressed columns of genes x cells are compressed rows of cells x genes.
        source = StoredCSR(file, path, tuple(root[path]["shape"][...])[::-1])
    names, barcodes = feature_names(str(file), table, options), partial(_barcodes, file, path)
    matrix = LazyMatrix(source, names, str(file), _sample_names=barcodes, _var=lookups(table))
    if is_version_3 and options.genome is not None:
        require_key(str(file), "genome", options.genome, dict.fromkeys(table.get("genome", ())))
        return feature_subset(matrix, np.flatnonzero(table["genome"] == options.genome))
    return matrix


def _barcodes(file: Hdf5File, path: str) -> np.ndarray:
    with file.open() as root:
        return as_text(root[path]["barcodes"][...])
