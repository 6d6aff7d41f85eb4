"""The lowest eigenvectors of the pencil (X'LX + beta P, X'X), scaled so that S'X'XS = I.

P is diagonal and is given by its inverse, `freedom`. Both classes here solve the reversed pencil, whose
second matrix is positive definite even where X'X is singular.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg.blas import dsymv, dtrsv
from scipy.sparse.linalg import LinearOperator

from ufs_scale.graph.lanczos import highest_eigenpairs
from ufs_scale.solvers.grams import MOST_FOR_DENSE, Gram


def pencil_of(K: Gram, smooth: Gram, precision: np.dtype) -> "TallPencil | WidePencil":
    """Take X'X and Y'Y, where X'LX is their difference. If the first is in factors, so is the second."""
    if K.left is None:
        return TallPencil(K.right, K.right - smooth.formed(), precision)
    return WidePencil(K.right, smooth.right)


class TallPencil(NamedTuple):
    gram: np.ndarray
    rough: np.ndarray
    precision: np.dtype

    def lowest(self, freedom: np.ndarray, beta: float, count: int) -> tuple[np.ndarray, float]:
        """Return S, with fewer columns if X has a lower rank, and tr(S'X'LXS)."""
        penalised = self.rough.copy()
        penalised[np.diag_indices(len(freedom))] += beta / freedom
        S = _reversed(self.gram, penalised, count, self.precision)
        return S, float(np.vdot(S, self.rough @ S))


class WidePencil(NamedTuple):
    """S lies in the range of P^-1 X', so the problem has the size of the shorter side."""

    X: np.ndarray
    Y: np.ndarray

    def lowest(self, freedom: np.ndarray, beta: float, count: int) -> tuple[np.ndarray, float]:
        scaled = self.X * np.sqrt(freedom)
        values, left = scipy.linalg.eigh(scaled @ scaled.T, driver="evd")
        is_real = values > 1e-13 * values[-1]
        values, left = values[is_real], left[:, is_real] / np.sqrt(values[is_real])
        # In the basis B = P^-1 X' left:  B'PB = I  and  B'X'XB = diag(values).
        smooth = (self.Y * freedom) @ self.X.T @ left
        rough = np.diag(values) - smooth.T @ smooth
        mix = _reversed(np.diag(values), rough + beta * np.eye(len(values)), count, self.X.dtype)
        return freedom[:, None] * (self.X.T @ (left @ mix)), float(np.vdot(mix, rough @ mix))


def _reversed(gram: np.ndarray, penalised: np.ndarray, count: int, precision: np.dtype) -> np.ndarray:
    if (size := len(gram)) > max(MOST_FOR_DENSE, 20 * count):
        values, vectors = _highest_by_lanczos(gram, penalised, count)
    else:
        values, vectors = scipy.linalg.eigh(gram, penalised, subset_by_index=(max(0, size - count), size - 1))
    real = np.flatnonzero(values > max(10 * np.finfo(precision).eps, 1e-12) * values[-1])[::-1]
    return vectors[:, real] / np.sqrt(values[real])


def _highest_by_lanczos(gram: np.ndarray, penalised: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    upper = scipy.linalg.cholesky(penalised.T, check_finite=False)

    def times(vector: np.ndarray) -> np.ndarray:
        return dtrsv(upper, dsymv(1.0, gram.T, dtrsv(upper, vector)), trans=1)

    values, vectors = highest_eigenpairs(LinearOperator(gram.shape, times, dtype=np.float64), count, 1e-12)
    return values, scipy.linalg.solve_triangular(upper, vectors, check_finite=False)
