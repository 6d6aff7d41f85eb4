"""Sums over all samples of products of two columns. With these, a step on a d x c factor needs no pass."""

from dataclasses import dataclass

import numpy as np

from ufs_scale.blocked.centred import Centred, Operator
from ufs_scale.graph.products import gram_with

MOST_FOR_DENSE = 1_200
"""Beyond this size, a few eigenvectors by Lanczos cost less than the reduction that LAPACK starts with."""


@dataclass(frozen=True)
class Gram:
    """The symmetric d x d matrix left' right. For wide X it stays in those two factors; otherwise `right` is all."""

    left: np.ndarray | None
    right: np.ndarray

    def __matmul__(self, W: np.ndarray) -> np.ndarray:
        return self.right @ W if self.left is None else self.left.T @ (self.right @ W)

    def diagonal(self) -> np.ndarray:
        return self.right.diagonal() if self.left is None else np.einsum("ij,ij->j", self.left, self.right)

    def formed(self) -> np.ndarray:
        return self.right if self.left is None else self.left.T @ self.right

    def columns(self, which: np.ndarray) -> "Gram":
        """Return that of some columns of X."""
        if self.left is None:
            return Gram(None, self.right[np.ix_(which, which)])
        narrowed = Gram(self.left[:, which], self.right[:, which])
        return narrowed if is_wide(len(self.left), len(which)) else Gram(None, narrowed.formed())


def is_wide(n: int, d: int) -> bool:
    """The wide forms decompose an n x n matrix, so for many samples they pay only if X is far wider."""
    return d > n * (2 if n > MOST_FOR_DENSE else 1)


def gram_of(X: Centred) -> Gram:
    """X'X, in one pass."""
    if not is_wide(*X.shape):
        return Gram(None, X.gram())
    dense = X.to_dense().astype(np.float64)
    return Gram(dense, dense)


def gram_through(M: Operator, X: Centred, is_squared: bool = False) -> Gram:
    """X'MX for a symmetric M, or X'M'MX."""
    if not is_wide(*X.shape):
        return Gram(None, gram_with(M, X, is_squared))
    dense = X.to_dense().astype(np.float64)
    mixed = X.engine.uncounted().gather(M @ dense)
    return Gram(mixed if is_squared else dense, mixed)
