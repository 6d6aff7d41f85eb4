"""The first pass: check every value, and keep a random pilot sample of the rows."""

from typing import NamedTuple

import numpy as np

from ufs_scale._errors import InputError
from ufs_scale.blocked import kernels, tall
from ufs_scale.blocked.kernels import Block
from ufs_scale.blocked.passes import Engine
from ufs_scale.blocked.tall import Tall


class Scan(NamedTuple):
    pilot_rows: np.ndarray
    pilot: Block
    lowest: float
    highest: float
    lowest_at: np.ndarray
    """Its row and column."""


def scan(values: Tall, pilot_size: int, seed: int, feature_names: np.ndarray | None, engine: Engine) -> Scan:
    n = values.shape[0]
    chosen = np.sort(np.random.default_rng(seed).choice(n, min(n, pilot_size), replace=False))
    in_pilot = tall.per_block(tall.rows_by_block(chosen, values), values)
    pieces, lows, highs, oddest = zip(*engine.map(_scan_block, values, in_pilot), strict=True)
    starts = tall.row_bounds(values)
    for first_row, (row, column, value) in zip(starts, oddest, strict=False):
        if not np.isfinite(value):
            name = "" if feature_names is None else f" ({feature_names[column]!r})"
            raise InputError(
                f"The input contains {'NaN' if np.isnan(value) else 'infinity'}, first at row (sample) "
                f"{first_row + row}, column (feature) {column}{name}, counting from 0. Fill in or remove it."
            )
    row, column, _ = oddest[lowest := int(np.argmin(lows))]
    return Scan(chosen, kernels.stack(pieces), min(lows), max(highs), np.array([starts[lowest] + row, column]))


def redrawn(first: Scan, values: Tall, chances: np.ndarray, groups: np.ndarray, seed: int, engine: Engine) -> Scan:
    """One pass: draw another pilot, in which each row has the chance of its group."""
    rows = np.flatnonzero(np.random.default_rng([seed, *b"lots"]).random(len(groups), np.float32) < chances[groups])
    pieces = engine.map(_compact_rows, values, tall.per_block(tall.rows_by_block(rows, values), values))
    return first._replace(pilot_rows=rows, pilot=kernels.stack(pieces))


def _compact_rows(block: Block, rows: np.ndarray) -> Block:
    return kernels.compact(kernels.rows_at(block, rows))


def _scan_block(block: Block, in_pilot: np.ndarray) -> tuple[Block, float, float, tuple[int, int, float]]:
    """Also return the place and value of the first entry that is not finite, or else of the lowest negative one."""
    values = kernels.stored_values(block)
    low, high, oddest = float(values.min(initial=0)), float(values.max(initial=0)), (0, 0, 0.0)
    if not (is_finite := np.isfinite([low, high]).all()) or low < 0:
        position = int(values.argmin() if is_finite else np.argmin(np.isfinite(values)))
        oddest = (*kernels.locate(block, position), float(values[position]))
    return _compact_rows(block, in_pilot), low, high, oddest
