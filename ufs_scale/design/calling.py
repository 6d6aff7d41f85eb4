"""Call each cell's type from a panel, on cells that the classifier did not see, and sum up the mistakes."""

import numpy as np
import pandas as pd
from sklearn.decomposition import TruncatedSVD

from ufs_scale._errors import InputError
from ufs_scale.blocked import kernels
from ufs_scale.design.reference import Reference

N_FOLDS = 3
FEWEST_CELLS = 10
"""A smaller type is called, but its F1 is too uncertain for the mean."""

_SHRINKAGE = 0.1
_SHOWN_PAIRS = 10
_COMPONENTS, _MOST_OF_ALL_GENES = 30, 1_000


def folds_of(reference: Reference, seed: int) -> list[np.ndarray]:
    """Deal each type's cells out in turn, and return a mask for each fold."""
    if np.sum(reference.sizes >= N_FOLDS) < 2:
        raise InputError(
            f"There are fewer than two types with {N_FOLDS} cells each, so there is nothing to tell apart. "
            "Give labels that sort the cells into groups."
        )
    order = np.lexsort((np.random.default_rng(seed).random(len(reference.codes)), reference.codes))
    return [np.argsort(order) % N_FOLDS == fold for fold in range(N_FOLDS)]


def called(reference: Reference, points: np.ndarray, is_held_out: np.ndarray) -> np.ndarray:
    """Return true types x called types, in cells of the whole input.

    A linear discriminant, which knows how common each type is, learns from the other cells.
    """
    count, codes = len(reference.names), reference.codes[~is_held_out]
    training, sizes = points[~is_held_out], np.bincount(codes, minlength=count)
    means = kernels.group_sums(training, codes, count, np.zeros(points.shape[1])) / np.maximum(sizes, 1)[:, None]
    training -= means[codes].astype(training.dtype)
    covariance = (training.T @ training).astype(np.float64) / len(codes)
    shrinkage = np.clip(points.shape[1] / len(codes), _SHRINKAGE, 0.9)
    level = np.diag(covariance) * (1 + 1e-6) if not reference.has_counts else np.diag(covariance).mean()
    covariance = (1 - shrinkage) * covariance + np.eye(len(covariance)) * (shrinkage * level + 1e-30)
    centre = means[sizes > 0].mean(axis=0)
    slopes = np.linalg.solve(covariance, (means - centre).T)
    offsets = np.log(reference.n_cells) - np.einsum("ij,ji->i", (means + centre) / 2, slopes)
    calls = np.where(sizes > 0, points[is_held_out] @ slopes + offsets, -np.inf).argmax(axis=1)
    table = kernels.cross_table(reference.codes[is_held_out], count, calls, count)
    return table * (reference.n_cells / reference.sizes)[:, None]


def cross_validated(reference: Reference, points: np.ndarray, held_out: list[np.ndarray]) -> np.ndarray:
    return np.sum([called(reference, points, is_held_out) for is_held_out in held_out], axis=0)


def called_with_all_genes(reference: Reference, held_out: list[np.ndarray]) -> np.ndarray:
    """The discriminant gets the genes that differ most between the types in its training cells. Principal components
    would not do, since they lose the rare types."""
    values, count = reference.normalised(np.arange(reference.values.shape[1])), len(reference.names)
    tables, origin = [], np.zeros(values.shape[1])
    for is_held_out in held_out:
        groups = np.where(is_held_out, count, reference.codes)
        sizes = np.maximum(np.bincount(groups, minlength=count + 1)[:count, None], 1)
        means = kernels.group_sums(values, groups, count + 1, origin)[:count] / sizes
        squares = kernels.group_squares(values, groups, count + 1, origin)[:count] / sizes
        weights = np.minimum(sizes[:, 0], 5 * FEWEST_CELLS) / np.minimum(sizes, 5 * FEWEST_CELLS).sum()
        within = np.maximum(weights @ (squares - np.square(means)), 0)
        between = weights @ np.square(means - weights @ means) - within * (weights @ (1 / sizes[:, 0]))
        best = np.argsort(-between / (within + _SHRINKAGE * within.mean() + 1e-30), kind="stable")
        genes = np.sort(best[: int(np.clip(len(groups) // 8, 50, _MOST_OF_ALL_GENES))])
        tables.append(called(reference, kernels.to_dense(kernels.take_columns(values, genes)), is_held_out))
    return np.sum(tables, axis=0)


def components(reference: Reference) -> np.ndarray:
    """Return the cells as an analyst sees them, in 30 principal components of all genes."""
    values = reference.normalised(np.arange(reference.values.shape[1]))
    if min(values.shape) <= (width := _COMPONENTS + 1):  # the first is the mean
        return kernels.to_dense(values)
    return TruncatedSVD(width, n_iter=3, random_state=0).fit_transform(values)


def type_scores(reference: Reference, table: np.ndarray) -> pd.DataFrame:
    """Return a row a type, in percent."""
    right, true, calls = np.diag(table), table.sum(axis=1), table.sum(axis=0)
    mistakes = row_shares(table) * (1 - np.eye(len(table)))
    scores = {
        "n_cells": reference.n_cells,
        "f1": np.where(true > 0, 200 * right / np.maximum(true + calls, 1e-30), np.nan),
        "recall": np.where(true > 0, 100 * right / np.maximum(true, 1e-30), np.nan),
        "precision": 100 * right / np.maximum(calls, 1e-30),
        "mistaken_for": np.where(mistakes.any(axis=1), reference.names[mistakes.argmax(axis=1)], ""),
        "mistaken": mistakes.max(axis=1),
    }
    return pd.DataFrame(scores, pd.Index(reference.names, name="type"))


def scored_types(scores: pd.DataFrame) -> pd.DataFrame:
    """In a small experiment, every type counts."""
    is_large = scores["n_cells"] >= FEWEST_CELLS
    is_most = is_large.sum() > 1 and scores["n_cells"][is_large].sum() >= 0.9 * scores["n_cells"].sum()
    return scores[is_large if is_most else scores["n_cells"] > 1]


def row_shares(table: np.ndarray) -> np.ndarray:
    return 100 * table / np.maximum(table.sum(axis=1, keepdims=True), 1e-30)


def worst_pairs(confusion: pd.DataFrame, types: pd.Index) -> pd.DataFrame:
    shares = confusion.loc[types, types].to_numpy()
    first, second = np.nonzero(np.triu(shares + shares.T, 1))
    order = np.argsort(-(shares + shares.T)[first, second], kind="stable")[:_SHOWN_PAIRS]
    first, second = first[order], second[order]
    columns = types[first], types[second], shares[first, second], shares[second, first]
    return pd.DataFrame(dict(zip(("first", "second", "first_as_second", "second_as_first"), columns, strict=True)))


def pairs_text(pairs: pd.DataFrame) -> str:
    worst = [f"{a!r} and {b!r} ({ab:.0f}% and {ba:.0f}% of their cells)" for a, b, ab, ba in pairs.to_numpy()[:3]]
    return f"Most confused: {'; '.join(worst)}." if worst else "No two types are confused."
