"""Whether UDFS and SOGFS have settled where they stop.

python benchmarks/settling.py DATA
"""

import argparse
import logging
from pathlib import Path

import anndata
from joblib import Parallel, delayed
from labelled import load
from measure import QUALITY_SETS, print_table

from ufs_scale.selectors.names import METHODS

LONG_RUN = {"max_iter": 60, "tol": 0}


def counts(data: Path, name: str):
    return anndata.read_h5ad(data / "single_cell" / f"{name}.h5ad").X


def against_a_long_run(data: Path, name: str) -> dict[str, object]:
    logging.disable(logging.WARNING)
    X, normalize = (counts(data, name), "auto") if name in QUALITY_SETS else (load(data, name)[0], None)
    row = {"Set": name}
    for method in ("udfs", "sogfs"):
        usual, long = (METHODS[method](normalize=normalize, random_state=0, **stop).fit(X) for stop in ({}, LONG_RUN))
        row |= {f"{method}: shared": (usual.get_support() & long.get_support()).sum(), f"{method}: stop": usual.n_iter_}
    return row


def overlap(data: Path) -> list[dict[str, object]]:
    names = ["pbmc3k", "han_mouse_bladder", *sorted(path.stem for path in (data / "classic").glob("*.mat"))]
    return Parallel(-1)(delayed(against_a_long_run)(data, name) for name in names)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    print_table(overlap(parser.parse_args().data))


if __name__ == "__main__":
    main()
