"""Matrix Market files. One parser serves a small one, which is loaded, and a large one, which is streamed."""

from collections.abc import Iterator
from typing import IO, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp

from ufs_scale._errors import InputError
from ufs_scale._progress import log
from ufs_scale.blocked.storage import details
from ufs_scale.io import text
from ufs_scale.io.sources import InMemory, Source, check_shape
from ufs_scale.io.text import TextFile
from ufs_scale.io.transposing import Entries, Streamed

_BEST_GZIP_RATIO = 1_032
_MIRRORS = {"general": 0, "symmetric": 1, "hermitian": 1, "skew-symmetric": -1}


class Header(NamedTuple):
    shape: tuple[int, int]
    n_lines: int
    is_sparse: bool
    field: str
    mirror: int
    """The factor by which a value also stands across the diagonal."""


def read_header(file: TextFile) -> Header:
    with file.open() as lines:
        header = _header(lines, file)
    size = (details(file.path) or {}).get("size") or np.inf  # a web server need not say
    if header.n_lines > size * (_BEST_GZIP_RATIO if file.is_gzipped else 1):
        raise InputError(
            f"{file} claims {header.n_lines:,} values, more than it can hold. It is truncated: download it again."
        )
    return header


def matrix_market_source(file: TextFile, header: Header, transposed: bool) -> Source:
    streamed = _Streamed(file, header, transposed)
    if header.is_sparse and header.n_lines > text.MOST_VALUES_LOADED:
        return streamed
    rows, columns, values = map(np.concatenate, zip(*streamed.parsed(text.MOST_VALUES_LOADED + 1), strict=True))
    if header.field != "real" and (values == np.rint(values)).all():
        values = values.astype(np.int64)
    matrix = sp.csr_array((values, (rows, columns)), streamed.shape)
    return InMemory(matrix if header.is_sparse else matrix.toarray())


def _header(lines: IO[str], file: TextFile) -> Header:
    filled = (line.strip() for line in iter(lines.readline, "") if line.strip())
    banner, sizes = next(filled, "").lower().split(), next((line for line in filled if line[0] != "%"), "").split()
    is_sound = len(banner) == 5 and banner[:2] == ["%%matrixmarket", "matrix"] and banner[4] in _MIRRORS
    if not is_sound or len(sizes) != 2 + (banner[2] == "coordinate"):
        raise InputError(f"{file} does not start with a Matrix Market header. Download or export it again.")
    (n, d, *n_stored), mirror = (int(float(size)) for size in sizes), _MIRRORS[banner[4]]
    n_lines = n_stored[0] if n_stored else n * (n + mirror) // 2 if mirror else n * d
    shape = check_shape((n, d), np.dtype(complex if banner[3] == "complex" else float), str(file), n_lines)
    return Header(shape, n_lines, bool(n_stored), banner[3].replace("double", "real"), mirror)


class _Streamed(Streamed):
    is_sparse = True

    def __init__(self, file: TextFile, header: Header, transposed: bool) -> None:
        super().__init__(file, transposed)
        self._header, self._transposed = header, transposed
        self.shape = header.shape[::-1] if transposed else header.shape
        # A file that says "integer" may hold fractions all the same.
        self.dtype = np.dtype(np.float64 if header.field == "real" else np.float32)

    @property
    def n_entries(self) -> int:
        return self._header.n_lines * (1 + abs(self._header.mirror))

    def entries(self, size: int) -> Iterator[Entries]:
        return ((rows, columns, values.astype(self.dtype)) for rows, columns, values in self.parsed(size))

    def parsed(self, size: int) -> Iterator[Entries]:
        header, n_read = self._header, 0
        n_needed = 2 * header.is_sparse + (header.field != "pattern")
        with self.file.open() as lines:
            _header(lines, self.file)
            options = {"sep": r"\s+", "header": None, "dtype": np.float64, "comment": "%", "chunksize": size}
            for run in (
                map(pd.DataFrame.to_numpy, pd.read_csv(lines, **options)) if header.n_lines else [np.empty((0, 3))]
            ):
                if (
                    run.shape[1] < n_needed
                    or np.isnan(run[:, : 2 * header.is_sparse]).any()
                    or np.isnan(run[-1:, :n_needed]).any()
                ):
                    raise ValueError("a line has too few numbers")
                if run.shape[1] > n_needed and run.size and not n_read:
                    log.warning("%s has %d numbers on a line. Only the first value is read.", self.file, run.shape[1])
                if n_read + len(run) > header.n_lines:
                    raise ValueError(f"it has more values than the {header.n_lines:,} that its header says")
                rows, columns = self._places(run, n_read)
                values = np.ones(len(run)) if header.field == "pattern" else run[:, n_needed - 1]
                n_read += len(run)
                if header.mirror:
                    off = rows != columns
                    rows, columns = np.append(rows, columns[off]), np.append(columns, rows[off])
                    values = np.append(values, header.mirror * values[off])
                yield (columns, rows, values) if self._transposed else (rows, columns, values)
            if n_read != header.n_lines:
                raise ValueError(f"it has {n_read:,} values, but its header says {header.n_lines:,}")

    def _places(self, run: np.ndarray, first: int) -> np.ndarray:
        """A dense file lists its values column by column, from the diagonal down if it is symmetric."""
        header = self._header
        if not header.is_sparse:
            if header.mirror:
                return np.array(np.triu_indices(header.shape[0], header.mirror < 0))[::-1, first : first + len(run)]
            return np.array(np.divmod(np.arange(first, first + len(run)), header.shape[0]))[::-1]
        places = run[:, :2].astype(np.int64) - 1
        if (places < 0).any() or (places >= header.shape).any() or (places + 1 != run[:, :2]).any():
            raise ValueError("a row or column index is out of bounds")
        return places.T
