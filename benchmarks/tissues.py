"""The default method on fourteen labelled data sets, what each of its rules is worth, and the papers' methods.

    python benchmarks/tissues.py DATA [--only scores rules papers]

DATA/single_cell and DATA/tissues hold the h5ad files, with raw counts in X and the classes in obs["label"].
"""

import argparse
import logging
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from unittest.mock import patch

import anndata
import dask
import numpy as np
import pandas as pd
import rivals
import scipy.sparse as sp
from measure import print_table
from simulations import Tissue
from sklearn.metrics import f1_score
from sklearn.metrics.cluster import contingency_matrix
from sklearn.utils.extmath import randomized_svd
from threadpoolctl import threadpool_limits

from ufs_scale import SpectralPanel
from ufs_scale.blocked.kernels import log_normalise
from ufs_scale.evaluation.metrics import neighbor_indices
from ufs_scale.panel.trust import Trusted
from ufs_scale.selectors.names import METHODS

SETS = """atac_forebrain cao_worm_neuron cosmx_lung han_mouse_bladder kang_pbmc_ifnb mop_yao_500g pbmc3k
pbmc_3chemistries seqfishplus_cortex starmap_mpfc tabula_muris_facs tasic2016_interneurons tian_cellmix
zheng_pbmc_facs""".split()  # noqa: SIM905
DEVELOPMENT, HELD_OUT = SETS[::2], SETS[1::2]
SIZES, SIMULATED = (30, 100, 300, 2_000), "simulated"

WITHOUT = {
    "Splits below the first": ("populations.settings.MOST_POPULATIONS", 1),
    "Joining inside a split": ("populations.settings.LEAST_SEPARATION", 0),
    "Doublets": ("populations.settings.MIXED", 0),
    "Programmes": ("populations.settings.FOLLOWS", 1),
    "Signatures": ("populations.settings.TOGETHER", 2),
    "Scaling the genes": ("populations.settings.SCALING", 0),
    "Removing depth": ("populations.views._depth_slopes", lambda logs, _: np.zeros(logs.shape[1], np.float32)),
    "Confusion between pairs": ("panel.confusion.WEIGHT", 0),
    "A marker of its own": ("panel.confusion.OWN", 0),
    "Trust": ("panel.choice.trust", lambda targets, *_: Trusted(targets, 1.0)),
}


@cache
def load(data: Path, name: str) -> tuple[anndata.AnnData, sp.csr_array, np.ndarray]:
    """Return the cells to select from, and the counts and classes of those to score."""
    if name == SIMULATED:
        counts, types = (tissue := Tissue.draw(150)).cells(20_000)
        return anndata.AnnData(counts, pd.DataFrame({"label": types}).rename(index=str)), *tissue.even_cells()
    adata = anndata.read_h5ad(next(data.glob(f"*/{name}.h5ad")))
    return adata, sp.csr_array(adata.X), pd.factorize(adata.obs["label"])[0]


def macro_f1(counts: sp.csr_array, labels: np.ndarray, genes: np.ndarray) -> float:
    """A vote of ten neighbours, in 30 to 100 components: as many as there are classes."""
    points, sizes = log_normalise(counts.astype(np.float32), np.sort(genes)).toarray(), np.bincount(labels)
    points -= points.mean(axis=0)
    if len(genes) > (width := int(np.clip(len(sizes), 30, 100))):
        left, lengths, _ = randomized_svd(points, width, n_iter=4, random_state=0)
        points = left * lengths
    voters = labels[neighbor_indices(points + np.random.default_rng(0).normal(0, 1e-4, points.shape), 10)]
    called = [np.bincount(votes).argmax() for votes in voters]
    return 100 * f1_score(labels, called, labels=np.flatnonzero(sizes >= 10), average="macro", zero_division=0)


def n_resolved(labels: np.ndarray, populations: np.ndarray) -> tuple[int, int]:
    """Name each population after its commonest class. Count those of 15 cells with an F1 above 0.7, and all such."""
    called = contingency_matrix(labels, populations).argmax(axis=0)[np.unique(populations, return_inverse=True)[1]]
    large = np.flatnonzero(np.bincount(labels) >= 15)
    return int(np.sum(f1_score(labels, called, labels=large, average=None, zero_division=0) > 0.7)), len(large)


def scored(data: Path, selector: str, subsample: int, name: str) -> dict:
    """The selector is a rival, "panel", or a rule for that to go without. From 1, `subsample` seeds a draw of 95%."""
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    (adata, counts, labels), found = load(data, name), {}
    if subsample:
        adata = adata[np.random.default_rng(subsample).random(adata.n_obs) < 0.95].copy()
    change = patch("ufs_scale." + WITHOUT[selector][0], WITHOUT[selector][1]) if selector in WITHOUT else nullcontext()
    with threadpool_limits(1), dask.config.set(num_workers=1), change:
        if selector in rivals.INSTALLED:
            order = rivals.rival_ranking(selector, adata)
        else:
            fitted = SpectralPanel(normalize="auto", random_state=subsample).fit(adata)
            order, own = np.argsort(fitted.ranking_), pd.factorize(adata.obs["label"])[0]
            found = dict(zip(("resolved", "types"), n_resolved(own, fitted.populations_), strict=True))
            found["populations"] = fitted.populations_.max() + 1
        return found | {size: macro_f1(counts, labels, order[:size]) for size in SIZES if size <= 0.4 * adata.n_vars}


def table(pool: ProcessPoolExecutor, data: Path, selector: str, names: list[str], subsample: int = 0) -> pd.DataFrame:
    return pd.DataFrame(pool.map(partial(scored, data, selector, subsample), names), names)


def f1_text(rows: pd.DataFrame) -> str:
    return " / ".join(f"{value:.1f}" for value in rows[list(SIZES)].mean().dropna())


def counts_text(rows: pd.DataFrame) -> str:
    return "{:.0f} of {:.0f}, in {:.0f}".format(*rows[["resolved", "types", "populations"]].sum())


def scores(pool: ProcessPoolExecutor, data: Path) -> list[dict[str, object]]:
    tables = {name: table(pool, data, name, SETS) for name in ("panel", "Pearson residuals", "seurat_v3")}
    groups = {f"`{name}`": [name] for name in SETS} | {"Development": DEVELOPMENT, "Held out": HELD_OUT, "All": SETS}
    return [
        {"Data set": title}
        | {selector: f1_text(rows.loc[names]) for selector, rows in tables.items()}
        | {"Types resolved, in populations": counts_text(tables["panel"].loc[names])}
        for title, names in groups.items()
    ]


def rules(pool: ProcessPoolExecutor, data: Path) -> list[dict[str, object]]:
    runs = {"Nothing": ("panel", 0)} | {f"5% of the cells, seed {seed}": ("panel", seed) for seed in (1, 2, 3)}
    rows = []
    for title, (selector, subsample) in (runs | {rule: (rule, 0) for rule in WITHOUT}).items():
        found = table(pool, data, selector, [SIMULATED, *SETS], subsample)
        real, simulated = found.loc[SETS], found.loc[SIMULATED]
        rows.append(
            {"Without": title, "F1": f1_text(real), "Types resolved, in populations": counts_text(real)}
            | {"Simulated": f"{simulated[100]:.1f}; {simulated['resolved']:.0f} in {simulated['populations']:.0f}"}
        )
    return rows


def settled(data: Path, method: str, name: str) -> dict:
    """Return the F1 of a fit for each size, and how many of its 100 genes other fits share."""
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    (adata, counts, labels), kind = load(data, name), METHODS[method]

    def genes(size: int, **changes: float) -> np.ndarray:
        fitted = kind(n_features_to_select=size, normalize="auto", random_state=0, **changes).fit(adata)
        return adata.var_names.get_indexer(fitted.get_feature_names_out())

    with threadpool_limits(1), dask.config.set(num_workers=1):
        chosen = {size: genes(size) for size in SIZES[:3] if size <= 0.4 * adata.n_vars}
        found = {size: macro_f1(counts, labels, own) for size, own in chosen.items()}
        others = {
            "A thirtieth of tol": {"tol": kind.tol / 30, "max_iter": 300},
            "A pilot of n - 1": {"pilot_size": adata.n_obs - 1},
            "A pilot of n / 3": {"pilot_size": adata.n_obs // 3},
        }
        return found | {
            title: np.isin(chosen[100], genes(100, **own)).sum() for title, own in others.items() if 100 in chosen
        }


def papers(pool: ProcessPoolExecutor, data: Path) -> list[dict[str, object]]:
    rows = []
    for method in ("urlufs", "concave-rsr", "dhlfs"):
        found = pd.DataFrame(pool.map(partial(settled, data, method), SETS), SETS)
        f1 = " / ".join(f"{found.pop(size).mean():.1f}" for size in SIZES[:3])
        rows.append(
            {"Method": method, "F1": f1}
            | {title: f"{own.mean():.0f}, least {own.min():.0f}" for title, own in found.items()}
        )
    return rows


def main() -> None:
    parts = {"scores": scores, "rules": rules, "papers": papers}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    arguments = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        for name in arguments.only:
            print_table(parts[name](pool, arguments.data))


if __name__ == "__main__":
    main()
