"""Lists of genes: names in a file or a table, an earlier result, or the gene_panel.json of a Xenium run."""

import json
from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ufs_scale._errors import InputError
from ufs_scale._messages import listing
from ufs_scale._progress import log
from ufs_scale.io.delimited import full_header, is_number, read_cells
from ufs_scale.io.identifiers import FeatureIndex
from ufs_scale.io.name_lists import MOST_TITLES, SELECTING, listed_genes, truth
from ufs_scale.io.outputs import is_our_output
from ufs_scale.io.table_files import inert
from ufs_scale.io.text import TextFile, file_and_column, file_name, require_computed

Entry = int | tuple[str, ...]
"""A position, or the names that a list gives to one gene."""

_OUR_KEYS = ("rank", "feature", "index", "selected")
_ROWS_LOOKED_AT = 200


class GeneList(NamedTuple):
    entries: list[Entry]
    """Best first."""
    is_selected: np.ndarray
    table: pd.DataFrame | None = None
    """An earlier result's cells as text, in the order of the entries."""

    @property
    def selected(self) -> list[Entry]:
        return [entry for entry, is_selected in zip(self.entries, self.is_selected, strict=True) if is_selected]


def as_gene_list(genes: Any, index: FeatureIndex) -> GeneList:
    """Take FILE or FILE:COLUMN, a table, or names and positions."""
    if isinstance(genes, str | PathLike):
        path, column = file_and_column(genes) or (str(genes), None)
        if file_name(path).endswith((".json", ".json.gz")):
            return _all_of(_xenium_genes(path))
        rows = read_cells(TextFile(path, None if is_our_output(path) else index.encoding), index)
        return _from_cells(path, rows, column, index)
    if isinstance(genes, pd.DataFrame):
        is_named = "feature" not in genes and not pd.api.types.is_integer_dtype(genes.index)
        table = genes.rename_axis("feature").reset_index() if is_named else genes
        rows = table.astype(str).mask(table.isna(), "").to_numpy().tolist()
        return _from_cells("The table", [list(map(str, table.columns)), *rows], None, index)
    return _all_of([(gene,) if isinstance(gene, str) else int(gene) for gene in genes])


def _from_cells(origin: str, rows: list[list[str]], column: str | None, index: FeatureIndex) -> GeneList:
    for at, row in enumerate(rows[: MOST_TITLES * (column is None)]):
        header = full_header(row, len(rows[at + 1])) if rows[at + 1 :] else row
        if _heads_a_result([cell.lower() for cell in header], rows[at + 1 :], index):
            return _result(origin, header, rows[at + 1 :], index)
    return GeneList(*listed_genes(origin, rows, column, index))  # type: ignore[arg-type]


def positions_of(entries: list[Entry], index: FeatureIndex) -> np.ndarray:
    """Return -1 for an unknown entry. A repeated name stands for its first feature."""
    found = np.array([e if isinstance(e, int) else (*index.first_known(e), -1)[0] for e in entries], dtype=int)
    return np.where((found >= 0) & (found < len(index.names)), found, -1)


def known_positions(entries: list[Entry], index: FeatureIndex, origin: object, skip_unknown: bool) -> np.ndarray:
    """Return each feature once, in the order given."""
    origin, found = origin if isinstance(origin, str | PathLike) else "The list", positions_of(entries, index)
    if unknown := [entry_name(entry) for entry, at in zip(entries, found, strict=True) if at < 0]:
        complaint = f"{origin} has features that the data lacks: {listing(unknown, 40)}."
        if len(unknown) == len(entries):
            raise InputError(f"{complaint} The data's are named like {listing(index.names[:3])}.")
        if not skip_unknown:
            raise InputError(f"{complaint} Correct them, or give --skip-unknown.")
        log.warning("%s They are left out.", complaint)
    if not entries:
        raise InputError(f"{origin} is empty, or has nothing selected.")
    return pd.unique(found[found >= 0])


def ranked_positions(listed: GeneList, index: FeatureIndex, origin: object, skip_unknown: bool) -> np.ndarray:
    """Return a whole ranking. Other data may well lack some of the genes that it did not select."""
    if listed.is_selected.all() or not listed.is_selected.any():
        return known_positions(listed.entries, index, origin, skip_unknown)
    known_positions(listed.selected, index, origin, skip_unknown)
    found = positions_of(listed.entries, index)
    if n_lacking := np.sum((found < 0) & ~listed.is_selected):
        log.info("The data lacks %s of the genes that are ranked but not selected.", f"{n_lacking:,}")
    return pd.unique(found[found >= 0])


def entry_name(entry: Entry) -> str:
    return str(entry) if isinstance(entry, int) else entry[0]


def _all_of(entries: list[Any]) -> GeneList:
    return GeneList(entries, np.ones(len(entries), bool))


def _xenium_genes(path: str | PathLike[str]) -> list[tuple[str, ...]]:
    """The targets also hold negative controls, which are no genes."""
    with TextFile(str(path)).open() as file:
        text = file.read()
    try:
        kinds = [target["type"] for target in json.loads(text)["payload"]["targets"]]
        genes = [kind["data"] for kind in kinds if kind["descriptor"] == "gene"]
        entries = [(str(gene["name"]), *([str(gene["id"])] if gene.get("id") else [])) for gene in genes]
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not whole JSON: {error}. Copy it from the run's folder again.") from error
    except (KeyError, TypeError):
        entries = []
    if not entries:
        raise InputError(f"{path} has no genes under payload.targets. Give a Xenium gene_panel.json, or a text list.")
    return entries


def _heads_a_result(keys: list[str], rows: list[list[str]], index: FeatureIndex) -> bool:
    """Another tool's table may have a column called "feature" too."""
    if "index" in keys and (len(keys) == 1 or "rank" in keys or "feature" in keys):
        return all(is_number(row[keys.index("index")]) for row in rows[:1] if len(row) > keys.index("index"))
    if "feature" not in keys or not {"rank", "selected", "source"} & set(keys):
        return False
    known = [[cell in index for cell in row] for row in rows[:_ROWS_LOOKED_AT]]
    return any(any(row[keys.index("feature") :][:1]) for row in known) or not any(map(any, known))


def _result(path: object, header: list[str], rows: list[list[str]], index: FeatureIndex) -> GeneList:
    keys = ["selected" if SELECTING.fullmatch(cell) else cell.lower() for cell in header]
    needed = max(at for at, key in enumerate(keys) if key in ("rank", "feature", "index"))
    if short := [row for row in rows if len(row) <= needed]:
        raise InputError(f"{path} has a row with too few cells: {listing(short[0])}. Write the table again.")
    # A header as it was typed is kept for the columns that the user added.
    columns = [key if key in _OUR_KEYS else own for key, own in zip(keys, header, strict=True)]
    table = pd.DataFrame([(row + [""] * len(keys))[: len(keys)] for row in rows], columns=columns, dtype=object)
    table = table.loc[:, ~table.columns.duplicated() & (table.columns != "")]
    require_computed(path, table.filter(_OUR_KEYS).to_numpy().ravel())
    if "rank" in table:
        table = table.iloc[np.argsort(_numbers(path, table["rank"]), kind="stable")].reset_index(drop=True)
    entries: list[Any] = [tuple(filter(None, row)) or ("",) for row in table.filter(["feature", "id"]).to_numpy()]
    if "index" in table and _has_these_positions(
        table, indices := [int(at) for at in _numbers(path, table["index"])], index.names
    ):
        entries = indices
    if "selected" not in table:
        return GeneList(entries, np.ones(len(entries), bool), table)
    return GeneList(entries, np.array([truth(path, "selected", cell) for cell in table["selected"]], bool), table)


def _has_these_positions(table: pd.DataFrame, indices: list[int], names: np.ndarray) -> bool:
    """Positions tell repeated names apart, but only names survive a change in the order of the genes."""
    pairs = list(zip(indices, table.get("feature", ()), strict=False))
    fit = (0 <= at < len(names) and name.strip() in (names[at].strip(), inert(names[at]).strip()) for at, name in pairs)
    return all(fit) or names[0] == "x0" or all(name == f"x{at}" for at, name in pairs)


def _numbers(path: object, cells: pd.Series) -> np.ndarray:
    numbers = pd.to_numeric(cells.str.replace(",", "."), errors="coerce").to_numpy(float)
    if (wrong := np.flatnonzero(~np.isfinite(numbers))).size:
        raise InputError(f"{path}: {cells.iloc[wrong[0]]!r} in the column {cells.name!r} is not a number. Correct it.")
    return numbers
