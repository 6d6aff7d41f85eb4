"""What the selectors that use a graph of the samples have in common."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import scipy.sparse as sp

from ufs_scale.exact.graphs import heat_kernel
from ufs_scale.graph.geometry import Geometry, Search
from ufs_scale.graph.spectral import Spectrum, spectrum
from ufs_scale.selectors._shared import memory
from ufs_scale.selectors._shared.twins import dense_geometry
from ufs_scale.selectors.base import Selector
from ufs_scale.solvers import latent
from ufs_scale.solvers.problem import Problem


@dataclass(kw_only=True, repr=False, eq=False)
class NeighborSelector(Selector):
    """A selector that finds each sample's neighbours."""

    n_neighbors: int = 10
    neighbors: str = "auto"

    def _search_bytes(self, n_samples: int, n_held: int | None = None) -> float:
        return memory.search_bytes(self.neighbors, n_samples, self.n_neighbors, n_held or n_samples)

    def _graphs(self, problem: Problem) -> tuple[Geometry, Search]:
        """Return the first graph, on the driver, and how to find the later ones."""
        return problem.geometry(self.n_neighbors, on_driver=True), partial(problem.in_subspace, self.n_neighbors)

    def _spectral_start(self, problem: Problem, n_clusters: int | str) -> np.ndarray:
        """Return a positive soft clustering of all samples, from a spectral one of the pilot."""
        pilot = problem if problem.samples.pilot_is_everything else problem.on_pilot()
        affinity = pilot.geometry(self.n_neighbors, on_driver=True).affinity()
        H = latent.lifted(latent.memberships(spectrum(affinity, problem.auto_clusters(n_clusters, extra=1)).vectors))
        if pilot is problem:
            return H
        clusters = problem.engine.uncounted().gather(problem.rows.metacells)
        return latent.extended(H, pilot.rows.metacells, clusters, len(problem.screen.between))


@dataclass(kw_only=True, repr=False, eq=False)
class KernelSelector(NeighborSelector):
    """A selector that weighs the neighbours by a heat kernel."""

    affinity: str = "knn"
    kernel_width: float | None = None

    def _affinity(self, problem: Problem) -> sp.csr_array:
        return problem.geometry(self.n_neighbors, on_driver=True).affinity(self.kernel_width)

    def _dense_affinity(self, problem: Problem) -> np.ndarray:
        points, graph = dense_geometry(problem)
        if graph is not None:
            return graph
        return heat_kernel(points, self.n_neighbors, self.kernel_width, self.affinity == "full")

    def _spectrum(self, problem: Problem, n_vectors: int) -> Spectrum:
        """Both solvers get these: where an eigenvalue repeats, each would choose other vectors for it."""
        graph = sp.csr_array(self._dense_affinity(problem)) if self.affinity == "full" else self._affinity(problem)
        with problem.run.timed("spectrum"):
            return spectrum(graph, n_vectors)
