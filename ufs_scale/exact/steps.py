"""Steps that several twins share."""

import numpy as np
from numpy.linalg import norm


def reweighting(W: np.ndarray, p: float = 1.0) -> np.ndarray:
    """Return the diagonal of P, p / (2 ||w_j||^(2-p)), where no row counts as shorter than 1e-8 of the longest."""
    lengths = norm(W, axis=1)
    return p / (2 * np.maximum(lengths, 1e-8 * lengths.max() or 1e-150) ** (2 - p))


def has_settled(previous: np.ndarray, W: np.ndarray, tol: float) -> bool:
    return bool(norm(norm(W, axis=1) - norm(previous, axis=1)) < tol * norm(W))


def is_at_rest(path: list[np.ndarray], tol: float) -> bool:
    """Whether the last move, and the geometric series of the moves to come, are both below `tol`."""
    leading = np.sort(path[-1])[-100:]
    sizes = np.sqrt(len(leading)) * np.maximum(path[-1], max(leading.min(), 1e-3 * leading.max(), 1e-100))
    moved, before = norm((path[-1] - path[-2]) / sizes), norm((path[-2] - path[-3]) / sizes) if len(path) > 2 else 0
    rate = min(float(moved / before), 0.9) if before else 0.0
    return bool(max(moved, moved * rate / (1 - rate)) < tol)


def lowest_eigenvectors(A: np.ndarray, count: int) -> np.ndarray:
    """Take them as the highest of the inverse, where the huge diagonal entries of rows near zero do no harm."""
    return np.linalg.eigh(np.linalg.inv(A))[1][:, -count:]


def sparser(A: np.ndarray, P: np.ndarray, gamma: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Ten reweighted eigenproblems. Each P continues the rows' last change, unless that raises the objective.

    Also return each row's greatest length.
    """

    def objective(W: np.ndarray) -> float:
        return float(np.trace(W.T @ A @ W) + gamma * norm(W, axis=1).sum())

    W = lowest_eigenvectors(A + gamma * np.diag(P), count)
    lengths = [norm(W, axis=1)]
    for _ in range(9):
        growth, P = np.clip(P / reweighting(W), 0.5, 2), reweighting(W)
        ahead = lowest_eigenvectors(A + gamma * np.diag(reweighting(growth[:, None] * W)), count)
        W = ahead if objective(ahead) <= objective(W) else W
        lengths.append(norm(W, axis=1))
    return W, np.max(lengths, axis=0)


def split(M: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the non-negative matrices whose difference is M."""
    return (abs(M) + M) / 2, (abs(M) - M) / 2


def latent_step(H: np.ndarray, F: np.ndarray, A: np.ndarray, alpha: float) -> np.ndarray:
    """Lower ||C(F - H)||^2 + alpha ||A - HH'||^2 for a centred F, where CH = H - JH with J = 11'/n."""
    F_plus, F_minus = split(F)
    ratio = (F_plus + H.mean(axis=0) + 2 * alpha * (A @ H)) / (F_minus + H + 2 * alpha * (H @ H.T @ H))
    return np.maximum(H * ratio**0.25, 1e-12)
