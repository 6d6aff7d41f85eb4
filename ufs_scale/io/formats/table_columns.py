"""Which columns of a table hold values: by the user's choice, by their headers, and by what is in them."""

import re
from collections.abc import Container, Iterable, Sequence
from fnmatch import fnmatchcase

import numpy as np

from ufs_scale._errors import InputError
from ufs_scale._messages import listing
from ufs_scale.io.options import ReadOptions


def words(pattern: str) -> re.Pattern[str]:
    """Outside brackets, an underscore stands for any separator, or none."""
    return re.compile(re.sub(r"(?<!\[ )_", "[ _.-]?", pattern), re.IGNORECASE)


_IDENTITY = words(
    r"(entrez|ensembl|hgnc|ncbi|gene|transcript)_(gene_)?(id|name|symbol)(\(s\))?|(gene|eff|effective)?_length|symbol"
)
"""Such a column is an annotation without asking."""
_OF_A_GENE = words(
    r"((gene|tx|transcript)_)?(start|end|stop|width|position|tss|gc|gc_content)(_position|_\(bp\))?|chr|chrom(osome)?"
    r"|strand|lfcse|stat|base_mean.?|ave_expr|coverage|fc"
    r"|(.*[ _.])?(log\d*_(fc|fold_change|cpm|ratio)|fold_change|p_val(ue)?|p_adj(usted)?|adj_p_val(ue)?|q_val(ue)?|fdr"
    r"|average|avg|mean|median|stdev|variance|length|entrez(gene)?)([ _.(].*)?"
)
_OF_LIMMA = ("t", "B", "F")
"""Such a header says something only beside AveExpr."""
_OF_A_CELL = words(
    r"fov|(cell|slide|sample|entity)_id|[xyz]_(centroid|location|(local|global)_px)|(center|centroid|min|max)_[xyz]"
    r"|center_[xy]_(local|global)_px|n_(counts?|features?|genes)([ _.].*)?|(total|transcript)_counts|percent_mt"
    r"|pct_counts.*|(cell|nucleus)_area|seurat_clusters|leiden|louvain|in_tissue|array_(row|col)|pxl_(row|col).*"
)
_OF_A_CELL_AMONG_GENES, _MANY_COLUMNS = words("x|y|z|area|volume|cluster|batch|label|(umap|tsne|pc)_[12]"), 20
"""In a narrow table these may well be the features."""
_MOST_SPELLED_OUT = 20


def annotations(header: list[str], texts: list[int], name_cell: int | None, n_leading: int) -> set[int]:
    """Return the names' column, those headed like an id or a length, and the text among them or before the values."""
    found = {at for at, name in enumerate(header) if at == name_cell or at < n_leading or _IDENTITY.fullmatch(name)}
    first_value = next((at for at in range(len(header)) if at not in found and at not in texts), len(header))
    return found | {at for at in texts if at < first_value}


def is_no_value(name: str, features_are_rows: bool, n_columns: int) -> bool:
    if features_are_rows:
        return bool(_OF_A_GENE.fullmatch(name))
    return bool(_OF_A_CELL.fullmatch(name) or (n_columns >= _MANY_COLUMNS and _OF_A_CELL_AMONG_GENES.fullmatch(name)))


def chosen(
    file: object, header: list[str], cells: Iterable[int], options: ReadOptions, only_by_name: Container[int] = ()
) -> list[int]:
    """Apply `columns` and `drop_columns`."""
    kept = list(cells)
    if options.columns:
        named, matched = _matching(file, header, options.columns, "--columns")
        kept = [at for at in kept if at in named or (at in matched and at not in only_by_name)]
    if options.drop_columns:
        dropped = set().union(*_matching(file, header, options.drop_columns, "--drop-columns"))
        kept = [at for at in kept if at not in dropped]
    if not kept:
        raise InputError(f"{file} has no column of values left. Its columns are {listing(header)}.")
    return kept


def _matching(file: object, header: list[str], entries: str | Sequence[str], flag: str) -> tuple[set[int], set[int]]:
    """Return the columns that are named or numbered, and those that a pattern matches."""
    named, matched = set[int](), set[int]()
    for entry in map(str, [entries] if isinstance(entries, str) else entries):
        for part in [entry] if entry in header else map(str.strip, entry.split(",")):
            exact = {at for at, name in enumerate(header) if name == part}
            exact = exact or ({int(part) - 1} if part.isdecimal() and 0 < int(part) <= len(header) else set())
            found = exact or {at for at, name in enumerate(header) if fnmatchcase(name.lower(), part.lower())}
            if not found:
                raise InputError(f"{flag} has {part!r}, which matches no column of {file}: {listing(header, 40)}.")
            (named if exact else matched).update(found)
    return named, matched


class ColumnSummary:
    """What each column has held so far."""

    def __init__(self, n_columns: int) -> None:
        self.sums, self.lowest, self.highest = np.zeros((3, n_columns))
        self.n_rows = self.n_nonzero = 0
        self.is_whole, self.has_gap = np.ones(n_columns, bool), np.zeros(n_columns, bool)

    def add(self, values: np.ndarray, is_missing: np.ndarray) -> None:
        self.n_rows += len(values)
        self.n_nonzero += int(np.count_nonzero(values))
        self.sums += values.sum(axis=0)
        np.minimum(self.lowest, values.min(axis=0), out=self.lowest)
        np.maximum(self.highest, values.max(axis=0), out=self.highest)
        self.is_whole &= (values == np.rint(values)).all(axis=0)
        self.has_gap |= is_missing.any(axis=0)

    def oddities(self, are_samples: bool) -> dict[str, np.ndarray]:
        """Samples are alike in kind and size. Features need not be, unless they are plainly genes' counts."""
        is_count, n = self.is_whole & (self.lowest >= 0), len(self.sums)
        if not are_samples:
            return {"no counts, as the others are": ~is_count} if n >= 50 and is_count.mean() > 0.9 else {}
        if n < 4 or self.n_rows < 30 or np.mean(self.lowest >= 0) < 0.6:
            return {}
        is_linear = np.median(self.highest) >= 100
        return {
            "negative, as the others are not": (self.lowest < 0) & (is_linear | (self.sums < np.median(self.sums) / 4)),
            "no counts, as the others are": ~is_count & (is_count.mean() >= 0.6) & is_linear,
            "far larger than the others": self.sums > 300 * np.median(np.abs(self.sums) + self.highest + 1),
            "never above 1": (self.highest <= 1) & ~self.is_whole & (np.median(self.highest) > 8),
        }


def refuse_what_is_no_value(file: object, names: list[str], are_samples: bool, odd: dict[str, np.ndarray]) -> None:
    by_header = np.array([is_no_value(name, are_samples, len(names)) for name in names], bool)
    by_header |= np.isin(names, _OF_LIMMA) & ("AveExpr" in names)
    reasons = {"headed like annotations": by_header} | {reason: mask & ~by_header for reason, mask in odd.items()}
    if found := {reason: np.array(names)[mask] for reason, mask in reasons.items() if mask.any()}:
        suspects, kind = (
            list(dict.fromkeys(np.concatenate(list(found.values())))),
            "samples" if are_samples else "features",
        )
        rest = " and so on, or with a pattern like 'FPKM*'" * (len(suspects) > _MOST_SPELLED_OUT)
        causes = "; ".join(f"{listing(columns)}: {reason}" for reason, columns in found.items())
        raise InputError(
            f"{file} has columns that seem to be no {kind} ({causes}). Leave them out with "
            f"--drop-columns '{','.join(suspects[:_MOST_SPELLED_OUT])}'{rest}. If they are {kind}, give --columns '*'."
        )
