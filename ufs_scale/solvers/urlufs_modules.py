"""URLUFS's steps on V and G, which need only d x d and d x c sums over the samples."""

from typing import NamedTuple

import numpy as np

from ufs_scale.solvers.grams import Gram
from ufs_scale.solvers.settling import softened
from ufs_scale.solvers.steps import positive

_TINY = 1e-12


class Modules(NamedTuple):
    V: np.ndarray
    G: np.ndarray


class ModuleTerms(NamedTuple):
    """The terms of the objective that hold V or G."""

    K: Gram
    """X'X."""
    rough: Gram | None
    """X'LX, once there is a graph."""
    XH: np.ndarray
    V0: np.ndarray
    mu: float
    beta: float
    lam: float
    gamma: float
    delta: float

    def value(self, modules: Modules) -> float:
        return self._value(self._with_products(modules.V), modules.G)

    def descend(self, modules: Modules, n_steps: int) -> Modules:
        """Alternate exact steps on G's rows with accelerated projected gradient steps on V.

        A step on V that would not lower the objective is left out. The next one is shorter, and has no momentum.
        """
        G, identity = modules.G, np.eye(modules.V.shape[1])
        now = last = self._with_products(modules.V)
        G, age = self._best_G(now, G), 0
        of_fit = np.linalg.norm(G, 2) ** 2 * np.linalg.norm(now[0].T @ now[1], 2)
        curvature = 2 * (of_fit + self.mu) + 8 * self.gamma + _TINY
        for _ in range(n_steps):
            V, KV, rough_V = now + age / (age + 3) * (now - last)
            pull = self.lam / np.maximum(softened(V, self.delta), _TINY)[:, None]
            gradient = 2 * ((KV @ G - self.XH) @ G.T + rough_V + self.mu * (V - self.V0))
            gradient += pull * V + 4 * self.gamma * V @ (V.T @ V - identity)
            tried = self._with_products(positive(V - gradient / (curvature + pull)))
            if self._value(tried, G) < self._value(now, G):
                now, last, age, curvature = tried, now, age + 1, 0.99 * curvature
            else:
                age, curvature = 0, 1.5 * curvature
            G = self._best_G(now, G)
        return Modules(now[0], G)

    def _with_products(self, V: np.ndarray) -> np.ndarray:
        """Stack V, X'XV and beta X'LXV. All are linear in V, so momentum carries them along."""
        return np.array([V, self.K @ V, 0 * V if self.rough is None else self.beta * (self.rough @ V)])

    def _value(self, stacked: np.ndarray, G: np.ndarray) -> float:
        V, KV, rough_V = stacked
        misfit = np.vdot(V.T @ KV, G @ G.T) - 2 * np.vdot(V.T @ self.XH, G)
        overlap = np.square(V.T @ V - np.eye(len(G))).sum()
        penalties = self.lam * softened(V, self.delta).sum() + self.mu * np.square(V - self.V0).sum()
        return float(misfit + np.vdot(V, rough_V) + penalties + self.gamma * overlap)

    def _best_G(self, stacked: np.ndarray, G: np.ndarray) -> np.ndarray:
        G, ZZ, ZH = G.copy(), stacked[0].T @ stacked[1], stacked[0].T @ self.XH
        for row in np.flatnonzero(ZZ.diagonal() > _TINY):
            G[row] = positive(G[row] + (ZH[row] - ZZ[row] @ G) / ZZ[row, row])
        return G
