"""Unsupervised feature selection on matrices too large for n x n methods.

Public are the names below, and those that `ufs_scale.datasets`, `ufs_scale.design`, `ufs_scale.evaluation` and
`ufs_scale.report` list in `__all__`. Everything else may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ufs_scale._version import __version__ as __version__

if TYPE_CHECKING:
    from ufs_scale._errors import InputError
    from ufs_scale.genes import select_genes
    from ufs_scale.io.matrix import LazyMatrix
    from ufs_scale.io.paths import read
    from ufs_scale.selectors.base import Selector
    from ufs_scale.selectors.cdlfs import CDLFS
    from ufs_scale.selectors.cnafs import CNAFS
    from ufs_scale.selectors.concave_rsr import ConcaveRSR
    from ufs_scale.selectors.dhlfs import DHLFS
    from ufs_scale.selectors.egcfs import EGCFS
    from ufs_scale.selectors.fsfs import FSFS
    from ufs_scale.selectors.laplacian import SPEC, LaplacianScore
    from ufs_scale.selectors.lrlmr import LRLMR
    from ufs_scale.selectors.mcfs import MCFS
    from ufs_scale.selectors.mrsf import MRSF
    from ufs_scale.selectors.orthogonal import SOGFS, UDFS
    from ufs_scale.selectors.panel import SpectralPanel
    from ufs_scale.selectors.summarizing import summarize
    from ufs_scale.selectors.urlufs import URLUFS
    from ufs_scale.summary.file import read_summary
    from ufs_scale.summary.value import Summary

__all__ = [
    "CDLFS",
    "CNAFS",
    "DHLFS",
    "EGCFS",
    "FSFS",
    "LRLMR",
    "MCFS",
    "MRSF",
    "SOGFS",
    "SPEC",
    "UDFS",
    "URLUFS",
    "ConcaveRSR",
    "InputError",
    "LaplacianScore",
    "LazyMatrix",
    "Selector",
    "SpectralPanel",
    "Summary",
    "read",
    "read_summary",
    "select_genes",
    "summarize",
]

# Imported on first use: scikit-learn and dask take seconds, and `ufs-scale --help` needs neither.
_HOMES = {
    "InputError": "_errors",
    "LazyMatrix": "io.matrix",
    "Selector": "selectors.base",
    "URLUFS": "selectors.urlufs",
    "ConcaveRSR": "selectors.concave_rsr",
    "DHLFS": "selectors.dhlfs",
    "SpectralPanel": "selectors.panel",
    "LaplacianScore": "selectors.laplacian",
    "SPEC": "selectors.laplacian",
    "MCFS": "selectors.mcfs",
    "MRSF": "selectors.mrsf",
    "LRLMR": "selectors.lrlmr",
    "UDFS": "selectors.orthogonal",
    "SOGFS": "selectors.orthogonal",
    "FSFS": "selectors.fsfs",
    "CDLFS": "selectors.cdlfs",
    "CNAFS": "selectors.cnafs",
    "EGCFS": "selectors.egcfs",
    "select_genes": "genes",
    "read": "io.paths",
    "summarize": "selectors.summarizing",
    "read_summary": "summary.file",
    "Summary": "summary.value",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
