"""Decide whether values are on a linear scale, and so need normalising."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ufs_scale._errors import InputError
from ufs_scale._progress import log
from ufs_scale.blocked import kernels
from ufs_scale.blocked.kernels import Block
from ufs_scale.io.matrix import LazyMatrix
from ufs_scale.io.several import FILE_KEY
from ufs_scale.stages.scales import HIGHEST_LOG, LOG_BASES, require_one_scale
from ufs_scale.stages.scan import Scan

_FEWEST_GENES = 50
_UNEVEN = 1.3


class Normalization(NamedTuple):
    is_log: bool
    description: str


_SCALED = "scaled each sample to 10,000, then took log1p"


def choose_normalization(
    setting: str | None, scan: Scan, matrix: LazyMatrix, is_scanned: np.ndarray | None = None
) -> Normalization:
    """Take a mask if only some of the matrix's rows were scanned."""
    if setting == "auto" and FILE_KEY in matrix._obs:
        files = matrix.obs(FILE_KEY) if is_scanned is None else matrix.obs(FILE_KEY)[is_scanned]
        _require_files_alike(scan, np.asarray(np.asarray(files)[scan.pilot_rows], dtype=str))
    if setting == "auto" and matrix.shape[1] >= _FEWEST_GENES:
        require_one_scale(scan)
    chosen = _chosen(setting, scan)
    log.info("Normalisation: %s.", chosen.description)
    if not chosen.is_log and (doubt := _doubt(scan)):
        log.warning("%s", doubt)
    return chosen


def _doubt(scan: Scan) -> str | None:
    """Say so if values that are used as given still carry each sample's depth."""
    pilot = kernels.glimpse(scan.pilot)
    if scan.lowest < 0 or pilot.shape[1] < _FEWEST_GENES:
        return None
    values, follows = kernels.stored_values(pilot), "Samples differ in depth, and the genes chosen will follow that."
    if (values == np.rint(values)).all():
        is_uneven = _recognise(scan)[0] and _spread(kernels.row_totals(pilot)) > _UNEVEN
        return f"The values look like raw counts, and are used as given. {follows} Set normalize to 'auto'." * is_uneven
    for name, base in LOG_BASES.items() if scan.highest <= HIGHEST_LOG and _has_zeros(pilot) else ():
        counts = linear_values(kernels.cast(pilot, np.dtype(float)) * np.log(base), True)
        few = counts.data[counts.data < 20]
        are_whole = few.size > _FEWEST_GENES and np.mean(np.abs(few - np.rint(few)) < 0.01 * (few + 1)) > 0.95
        if are_whole and _spread(kernels.row_totals(counts)) > _UNEVEN:
            return (
                f"The values look like log{name}(count + 1), not scaled for depth. {follows} Give the counts instead."
            )
    return None


def _has_zeros(pilot: Block) -> bool:
    """Whatever comes from sequencing has some. A microarray's background leaves none."""
    return bool(np.count_nonzero(kernels.stored_values(pilot)) < 0.999 * pilot.shape[0] * pilot.shape[1])


def _spread(totals: np.ndarray) -> float:
    return float(np.divide(*np.quantile(totals[totals > 0], [0.95, 0.05])))


def logged_counts(scan: Scan, normalization: Normalization) -> bool | None:
    """Return whether the input is the log1p of scaled counts, False if it is on their own scale, or None if
    it is neither, or too narrow for a row's total to be its depth."""
    pilot = kernels.glimpse(scan.pilot)
    if scan.lowest < 0 or pilot.shape[1] < _FEWEST_GENES or not 1e-15 < scan.highest < 1e15:
        return None
    if normalization.is_log:
        return False
    values = kernels.stored_values(pilot)
    is_logged = bool(scan.highest <= HIGHEST_LOG and (values != np.rint(values)).any())
    if np.count_nonzero(values) < pilot.shape[0] * pilot.shape[1] / 2:
        return is_logged
    # Deep libraries have as few zeros as images do, but the same total in every row.
    return True if is_logged and _are_equal(kernels.row_totals(np.expm1(kernels.to_dense(pilot)))) else None


def linear_values(block: Block, is_logged: bool) -> sp.csr_array:
    values = kernels.without_zeros(block)
    return kernels.with_values(values, np.expm1(values.data)) if is_logged else values


def per_ten_thousand(block: Block, is_logged: bool, columns: np.ndarray) -> sp.csr_array:
    """Return some columns of counts or of their log1p, as counts per 10,000 of all columns."""
    values = linear_values(block, is_logged)
    totals = kernels.row_totals(values)
    return sp.diags_array(kernels.LIBRARY_SIZE / np.where(totals > 0, totals, np.inf)) @ kernels.take_columns(
        values, columns
    )


def _are_equal(totals: np.ndarray) -> bool:
    return bool(np.ptp(totals[totals > 0]) <= 1e-3 * totals[totals > 0].mean()) if totals.any() else False


def _require_files_alike(scan: Scan, files: np.ndarray) -> None:
    examples = {}
    for file in np.unique(files):
        values = kernels.stored_values(own := kernels.take_rows(scan.pilot, files == file))
        if values.any():
            is_linear, kind = _recognise(scan._replace(pilot=own, lowest=values.min(), highest=values.max()))
            examples[is_linear] = f"{file} looks like {kind}"
    if len(examples) > 1:
        raise InputError(
            f"The files are on different scales: {' but '.join(examples.values())}. Give raw counts for all of "
            "them, or set normalize yourself."
        )


def _chosen(setting: str | None, scan: Scan) -> Normalization:
    if setting is None:
        return Normalization(False, "used the values as given")
    if setting == "log":
        if scan.lowest < 0:
            raise InputError(
                f"Log normalisation needs non-negative values, but the lowest is {scan.lowest:.3g}. "
                "Give raw counts, or set normalize to 'auto' or to none."
            )
        return Normalization(True, _SCALED)
    is_linear, kind = _recognise(scan)
    return Normalization(is_linear, f"took the values for {kind}: {_SCALED if is_linear else 'used them as given'}")


def _recognise(scan: Scan) -> tuple[bool, str]:
    if scan.lowest < 0:
        return False, "scaled data, since some are negative"
    pilot = kernels.glimpse(scan.pilot)
    values = kernels.stored_values(pilot)
    positive, n_values = values[values > 0].astype(np.float64), pilot.shape[0] * pilot.shape[1]
    if positive.size == 0 or positive.min() == positive.max():
        return False, "binary data"
    is_skewed, has_zeros = _skewness(positive, n_values) > 1, positive.size < 0.95 * n_values
    if (positive == np.rint(positive)).all():
        # Images and coded levels are whole numbers too, but seldom zero and not skewed.
        return (True, "counts") if is_skewed or has_zeros else (False, "levels, since they are not skewed")
    # Quantile-normalised log values have equal totals too.
    if _are_equal(kernels.row_totals(pilot)) and (is_skewed or has_zeros or scan.highest > HIGHEST_LOG):
        return True, "depth-normalised expression on a linear scale, such as CPM or TPM"
    if is_skewed and (scan.highest > HIGHEST_LOG or _skewness(positive, positive.size) > 8):
        examples = "TPM or FPKM" if _has_zeros(pilot) else "an array's intensities"
        return True, f"expression on a linear scale, such as {examples}"
    return (False, "already log-normalised" if scan.highest <= HIGHEST_LOG else "measurements that are not skewed")


def _skewness(positive: np.ndarray, n_values: int) -> float:
    """Return the skewness of n_values numbers, of which the rest are zero."""
    mean = positive.sum() / n_values
    deviations, n_zeros = positive - mean, n_values - positive.size
    squares = np.square(deviations)
    variance = (squares.sum() + n_zeros * mean**2) / n_values
    return float((squares @ deviations - n_zeros * mean**3) / n_values / variance**1.5)
