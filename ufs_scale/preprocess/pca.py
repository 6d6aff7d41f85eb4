"""Principal axes, from the Gram matrix of the shorter side."""

import numpy as np
import scipy.linalg
from scipy.optimize import minimize_scalar

from ufs_scale.blocked.centred import Centred
from ufs_scale.graph.lanczos import highest_eigenpairs


def principal_axes(X: Centred, n_axes: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the leading eigenvalues of X'X and its eigenvectors; fewer if X has a lower rank."""
    n, d = X.shape
    if d <= n:
        return leading_eigenpairs(X.gram(), n_axes, X.dtype)
    dense = X.to_dense()
    values, left = leading_eigenpairs((dense @ dense.T).astype(np.float64), n_axes, X.dtype)
    return values, dense.T @ (left / np.sqrt(values)).astype(dense.dtype)


def noise_ceiling(variances: np.ndarray, n: int) -> float:
    """Return the largest covariance eigenvalue expected of independent features: the Marchenko-Pastur edge."""
    top = variances.max()
    relative = variances / top

    def edge(level: float) -> float:
        return float(level * (1 + np.sum(relative / (level - relative)) / n))

    return 1.03 * top * minimize_scalar(edge, bounds=(1 + 1e-9, 2 + np.sqrt(len(variances) / n))).fun


def leading_eigenpairs(gram: np.ndarray, count: int | None, precision: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    size = len(gram)
    count = min(count or size, size)
    if size > 20 * count and gram.any():
        values, vectors = highest_eigenpairs(gram, count, 0)
    else:
        values, vectors = scipy.linalg.eigh(gram, subset_by_index=(size - count, size - 1))
    real = np.flatnonzero(values > max(10 * np.finfo(precision).eps, 1e-12) * values[-1])[::-1]
    return values[real], vectors[:, real]
