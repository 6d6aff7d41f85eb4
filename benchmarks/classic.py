"""k-means accuracy on the ten classic sets at fixed defaults, averaged over 50, 100 and 200 features.

    python benchmarks/classic.py DATA [--only NAME ...]

DATA/classic holds the .mat files, with the keys X and Y. Each method is refitted for each size.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from labelled import kmeans_on_all, load
from measure import print_table

from ufs_scale.evaluation import compare
from ufs_scale.selectors.names import METHODS

SIZES = (50, 100, 200)


def accuracy(X: np.ndarray, labels: np.ndarray) -> float:
    return kmeans_on_all(X, labels, n_runs=10)["ACC"]


def accuracies(data: Path, name: str, methods: list[str]) -> pd.Series:
    table = compare(*load(data, name), methods=methods, sizes=SIZES, n_runs=10, normalize=None).table
    return table.groupby("method", sort=False)["acc_mean"].mean().rename(name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=METHODS, default=list(METHODS))
    arguments = parser.parse_args()
    names = sorted(path.stem for path in (arguments.data / "classic").glob("*.mat"))
    results = pd.concat(
        Parallel(-1)(delayed(accuracies)(arguments.data, name, arguments.only) for name in names), axis=1
    )
    print_table(
        [
            {"Selector": name, "Mean": f"{by_set.mean():.1f}"} | {k: f"{v:.0f}" for k, v in by_set.items()}
            for name, by_set in results.iterrows()
        ]
    )


if __name__ == "__main__":
    main()
