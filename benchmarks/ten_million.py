"""Growth to ten million cells, a local cluster, and what the stop and the search's fixed work do to the genes.

    python benchmarks/ten_million.py DATA FOLDER [--only growth cluster convergence search] [--methods NAME ...]

The inputs are those of scale.py, made narrower: 2,000 genes and about 250 non-zeros a cell. They are kept in
FOLDER (12 GB), and URLUFS takes about twice as much in TMPDIR while it runs.
"""

import argparse
import os
import re
import sys
from functools import cache
from pathlib import Path
from unittest.mock import patch

import stores
from measure import LARGE_METHODS, Measured, print_table, select, warm_up_pynndescent

from ufs_scale.selectors.names import METHODS

MILLION = 1_000_000
WATCHED = (Path(__file__).with_name("watched.py"),)


def store(arguments: argparse.Namespace, n_cells: int) -> Path:
    return stores.tissue_store(arguments.data, arguments.folder, n_cells, narrow=True)


@cache
def run(source: Path, method: str, *flags: str) -> tuple[Measured, list[str]]:
    result, genes = select(source, "-n", 300, "--method", method, *flags, program=WATCHED)
    print(f"{result.output}{result.seconds:.0f} s, {result.peak_gb:.2f} GB", file=sys.stderr, flush=True)
    return result, list(genes["feature"])


def found(pattern: str, result: Measured) -> str:
    return "".join(re.findall(pattern, result.output)[-1:])


def search_quality(result: Measured) -> dict[str, str]:
    return {"Edges longer by": found(r"(\S+%) farther", result), "Recall": found(r"recall (\S+)\.", result)}


def in_common(genes: list[str], others: list[str]) -> dict[str, int]:
    return {f"Top {top} shared": len({*genes[:top]} & {*others[:top]}) for top in (100, 300)}


def growth(arguments: argparse.Namespace) -> list[dict[str, object]]:
    rows = []
    for method in arguments.methods:
        for n in (MILLION, 10 * MILLION):
            result, genes = run(store(arguments, n), method)
            counts = (f"{int(count):,}" for count in found(r"counted (.*)", result).split())
            rows.append(
                {
                    "Method": method,
                    "Cells": f"{n:,}",
                    "Seconds": f"{result.seconds:.0f}",
                    "Against a million": f"{result.seconds / run(store(arguments, MILLION), method)[0].seconds:.1f}",
                    "Peak GB": f"{result.peak_gb:.2f}",
                    **dict(zip(("Tasks", "Files", "Reads"), counts, strict=True)),
                    **search_quality(result),
                    "Rare markers": sum(gene.startswith("rare") for gene in genes),
                }
            )
    return rows


def cluster(arguments: argparse.Namespace) -> list[dict[str, object]]:
    """On the full million. Each worker has one thread."""
    rows, source = [], stores.tissue_store(arguments.data, arguments.folder, MILLION)
    for method in arguments.methods:
        (threads, genes), (two, by_two) = run(source, method), run(source, method, "--workers=2")
        one, by_one = run(source, method, "--workers=1")
        rows.append(
            {
                "Method": method,
                "Two threads": f"{threads.seconds:.0f}",
                "Two workers": f"{two.seconds:.0f}",
                "One worker": f"{one.seconds:.0f}",
                "One against two": f"{one.seconds / two.seconds:.2f}",
                "Workers against threads": f"{two.seconds / threads.seconds:.2f}",
                "Same genes": set(genes) == set(by_two) == set(by_one),
            }
        )
    return rows


def convergence(arguments: argparse.Namespace) -> list[dict[str, object]]:
    """The longer run has a thirtieth of the tolerance, and up to 300 rounds."""
    rows, source = [], store(arguments, MILLION)
    for method in (name for name in arguments.methods if hasattr(METHODS[name], "tol")):
        fits = run(source, method), run(source, method, f"--set=tol={METHODS[method].tol / 30}", "--set=max_iter=300")
        rounds = " and ".join(found(r"after (\d+) iteration", result) or "300" for result, _ in fits)
        rows.append({"Method": method, "Rounds": rounds, **in_common(fits[0][1], fits[1][1])})
    return rows


def search(arguments: argparse.Namespace) -> list[dict[str, object]]:
    """Against one thorough search of all cells, which is what a region as large as the input gives."""
    rows, source = [], store(arguments, MILLION)
    for method in (name for name in arguments.methods if hasattr(METHODS[name], "rebuild_every")):
        usual, genes = run(source, method)
        with patch.dict(os.environ, DASK_UFS_SCALE__SHARD_SIZE=str(MILLION)):
            thorough, others = run.__wrapped__(source, method)
        for name, result in (("by region", usual), ("thorough", thorough)):
            cost = {"Method": method, "Search": name, "Seconds in all": f"{result.seconds:.0f}"}
            rows.append(cost | search_quality(result) | in_common(genes, others))
    return rows


def main() -> None:
    parts = {part.__name__: part for part in (growth, cluster, convergence, search)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--methods", nargs="+", choices=LARGE_METHODS, default=LARGE_METHODS)
    arguments = parser.parse_args()
    warm_up_pynndescent()
    run(store(arguments, 200_000), "panel")  # compiles our own loops
    for name in arguments.only:
        print_table(parts[name](arguments))


if __name__ == "__main__":
    main()
