"""The experiments of "Joint uncorrelated regression and latent representation for unsupervised feature selection".

    python benchmarks/paper_urlufs.py DATA FOLDER [--full]

Writes tables.md and plots to FOLDER, and resumes from it. docs/claims.md has what differs from the paper.
"""

import labelled
from experiment import Entry, Experiment, best_by_set, curves, summary

SETS, SIZES = ("warpPIE10P", "warpAR10P", "ORL", "COIL20", "TOX-171"), (20, 50, 100, 200)
GRID = (1e-6, 1e-4, 1e-2, 1.0, 1e2, 1e4, 1e6)
TERMS = ("affinity_weight", "smoothness", "orthogonality", "sparsity")
ENTRIES = [
    Entry("URLUFS", "urlufs", dict.fromkeys(TERMS, GRID)),
    Entry("LaplacianScore", "laplacian", {}),
    Entry("MCFS", "mcfs", {}),
    Entry("SOGFS", "sogfs", {"sparsity": GRID}),
    Entry("LRLMR", "lrlmr", dict.fromkeys(("sparsity", "affinity_weight", "smoothness"), GRID)),
]


def comparison(experiment: Experiment) -> None:
    results = experiment.compare(labelled.clustering, SETS, ENTRIES, SIZES)
    for measure in ("ACC", "NMI"):
        experiment.table(f"{measure}, mean over the sets", summary(results, measure))
        experiment.table(f"{measure}, best of the grid", best_by_set(results, measure))
    experiment.plot("features.png", curves(results, "ACC") | curves(results, "NMI"), len(SETS))


def varied(experiment: Experiment, sets: tuple[str, ...], changes: list[tuple[str, dict]]):
    shared = {"method": "urlufs", "protocol": "grid", "sizes": [100]}
    jobs = [shared | {"name": name, "entry": entry, "settings": change} for name in sets for entry, change in changes]
    return experiment.run(labelled.clustering, jobs)


def sensitivity(experiment: Experiment) -> None:
    results = varied(experiment, ("COIL20", "lung_small"), [(term, {term: v}) for term in TERMS for v in GRID])
    results["value"] = [settings[term] for term, settings in zip(results["entry"], results["settings"], strict=True)]
    lines = {name: own.pivot_table("ACC", "value", "entry", sort=False) for name, own in results.groupby("name")}
    experiment.plot("sensitivity.png", lines, 2, xscale="log", ylabel="ACC")
    spans = results.groupby(["entry", "name"], sort=False)["ACC"].agg(lambda acc: f"{acc.min():.1f}-{acc.max():.1f}")
    experiment.table("ACC at 100 features as one parameter crosses the grid", spans.unstack().rename_axis("Parameter"))


def ablation(experiment: Experiment) -> None:
    results = varied(experiment, SETS, [("all terms", {}), *((f"{term} = 0", {term: 0}) for term in TERMS)])
    table = results.pivot_table("ACC", "entry", "name", sort=False).rename_axis("Model")
    experiment.table("ACC at 100 features without each term", table.assign(Mean=table.mean(axis=1)))


def convergence_and_time(experiment: Experiment) -> None:
    run = {"entry": "URLUFS", "method": "urlufs", "settings": {"max_iter": 30, "tol": 0}}
    objective = experiment.run(labelled.history, [run | {"name": name} for name in SETS])
    lines = objective.pivot_table("objective", "iteration", "name", sort=False)
    experiment.plot("convergence.png", {"Objective, over its first value": lines}, 1, yscale="log")
    experiment.table("Objective, over its first value", lines.loc[[2, 5, 10, 20, 30]], 3)
    jobs = [{"name": "COIL20", "entry": entry.name, "method": entry.method} for entry in ENTRIES]
    experiment.table("Seconds on COIL20", experiment.run(labelled.seconds, jobs).set_index("entry")[["seconds"]], 2)


if __name__ == "__main__":
    experiment = Experiment(__doc__, most_points=12)
    for part in (comparison, sensitivity, ablation, convergence_and_time):
        part(experiment)
