"""The experiments of Wu Huanxia's paper on feature selection with a dynamically learned hypergraph Laplacian.

    python benchmarks/paper_dhlfs.py DATA FOLDER [--full]

Writes tables.md and plots to FOLDER, and resumes from it. docs/claims.md has what differs from the paper.
"""

import labelled
import segmentation
from experiment import Entry, Experiment, best_by_set, curves, summary

SETS = (*labelled.UCI_SETS, "lung_small", "warpAR10P", "ORL")
FRACTIONS, COLOUR_COUNTS = (0.2, 0.4, 0.6, 0.8), (3, 5, 7)
GRID = (1e-3, 1e-2, 1e-1, 1.0, 1e1, 1e2, 1e3)
ENTRIES = [
    Entry("DHLFS", "dhlfs", {"sparsity": GRID}),
    Entry("LaplacianScore", "laplacian", {}),
    Entry("MRSF", "mrsf", {"sparsity": GRID[:3]}),  # from 1 on, W is zero
    Entry("SOGFS", "sogfs", {"sparsity": GRID}),
]


def comparison(experiment: Experiment) -> None:
    results = experiment.compare(labelled.clustering, SETS, ENTRIES, FRACTIONS)
    experiment.table("ACC, mean over the sets", summary(results, "ACC"))
    experiment.table("ACC, best of the grid", best_by_set(results, "ACC"))
    experiment.plot("features.png", curves(results, "ACC"), 3)
    own = results.query("entry == 'DHLFS' and protocol == 'grid'").assign(beta=lambda t: t["settings"].str["sparsity"])
    experiment.table("DHLFS: ACC by the share of features", own.pivot_table("ACC", "size", "name", "max", sort=False))
    by_beta = own.pivot_table("ACC", "beta", "name")
    experiment.table("DHLFS: mean ACC by beta", by_beta.assign(Mean=by_beta.mean(axis=1)))


def convergence(experiment: Experiment) -> None:
    loops = {
        "rebuilt once": ({"max_iter": 20}, "objective_"),
        "rebuilt in every round": ({"max_iter": 20, "rebuild_every": 1}, "objective_"),
    }
    jobs = [
        {"name": name, "entry": loop, "method": "dhlfs", "settings": settings | {"tol": 0}, "attribute": attribute}
        for name in SETS
        for loop, (settings, attribute) in loops.items()
    ]
    results = experiment.run(labelled.history, jobs)
    lines = {loop: own.pivot_table("objective", "iteration", "name") for loop, own in results.groupby("entry")}
    experiment.plot("convergence.png", lines, 2, ylabel="Objective, over its first value")
    rises = results.groupby(["entry", "name"])["objective"].agg(lambda values: int((values.diff() > 1e-7).sum()))
    experiment.table("Iterations of 20 in which the objective rose", rises.unstack().astype(int).astype(str))


def images(experiment: Experiment) -> None:
    names = sorted(path.stem for path in (experiment.data / "bsds").glob("*.jpg"))
    results = experiment.compare(segmentation.score, names, ENTRIES, COLOUR_COUNTS)
    for measure, best in {"PRI": "max", "VOI": "min", "GCE": "min"}.items():
        experiment.table(f"Segmentation: {measure}, mean over the images", summary(results, measure, best), 3)
    shown = results[(results["protocol"] == "defaults") & (results["size"] == 5)]
    segmentation.draw(experiment.data, shown, experiment.folder / "segments.jpg")


if __name__ == "__main__":
    experiment = Experiment(__doc__, most_points=7)
    for part in (comparison, convergence, images):
        part(experiment)
