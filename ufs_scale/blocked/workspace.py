"""A fit's directory: temporary, or the user's work directory with its reusable stage results."""

import re
import shutil
import tempfile
import uuid
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from ufs_scale._errors import InputError
from ufs_scale._progress import log
from ufs_scale.blocked import storage
from ufs_scale.blocked.keys import code_version, digest

_SIGNS_OF_DAMAGE = (FileNotFoundError, EOFError, ValueError, KeyError, TypeError, RuntimeError)
_CONTENTS = "_contents"


class DamagedStore(InputError):
    """Something that a fit wrote is missing, or fails its checksum."""

    def __init__(self, folder: str) -> None:
        super().__init__(f"Part of the working store {folder} is missing or damaged. Check that disk, and run again.")
        self.folder = folder

    def __reduce__(self) -> tuple[Any, ...]:
        return DamagedStore, (self.folder,)


@contextmanager
def reading_store(folder: str) -> Iterator[None]:
    try:
        with storage.reaching(folder):
            yield
    except InputError:
        raise
    except _SIGNS_OF_DAMAGE as error:
        raise DamagedStore(folder) from error


class Lease:
    """A folder of the workspace, which is removed once nothing on the driver refers to this."""

    def __init__(self, workspace: "Workspace", url: str) -> None:
        self._workspace, self.url = workspace, url

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (self.url,)  # a worker has no say in it


class Workspace:
    """Hands out places to write, and removes all but the results kept in a work directory."""

    def __init__(
        self, work_dir: str | PathLike[str] | None = None, client: Any = None, check_input: Callable[[], Any] = tuple
    ) -> None:
        """`check_input` raises if the input has changed. No result is kept or returned without calling it."""
        self.check_input = check_input
        self.work_dir = None if work_dir is None else storage.absolute_url(work_dir).rstrip("/")
        self._client = client
        self._root: str | None = None
        self._scratch: set[str] = set()
        self._kept: set[str] = set()
        self._unused: list[str] = []
        self._remove_root: Callable[[], Any] = lambda: None
        self._marker: Lease | None = None
        self._sees_it: dict[str, bool] = {}
        self.has_warned = False
        if self.work_dir is not None:
            self._open_work_dir(self.work_dir)

    def __enter__(self) -> "Workspace":
        return self

    def __exit__(self, *error: Any) -> None:
        with storage.reaching(self.work_dir or ""):
            for url in list(self._scratch):
                self.remove(url)
            self._remove_root()
            if storage.service_fault(error[1], self.work_dir or ""):
                raise error[1]
        # A file that is being rewritten may well look damaged.
        if error[0] is None or isinstance(error[1], InputError):
            self.check_input()

    @property
    def is_kept(self) -> bool:
        return self.work_dir is not None

    @property
    def root(self) -> str:
        if self._root is None:
            self._root = Path(tempfile.mkdtemp(prefix="ufs-scale-")).as_posix()
            # Also runs on collection, for a lazy result that outlives the call that made it.
            self._remove_root = weakref.finalize(self, shutil.rmtree, self._root, ignore_errors=True)
        return self._root

    @property
    def marker(self) -> str:
        """Return a file by which a worker can tell that it sees this workspace, and not a folder of the same name."""
        if self._marker is None:
            self._marker = self.new_folder("marker")
            with storage.open_file(self._marker.url, "wb") as file:
                file.write(b"ufs-scale")
        return self._marker.url

    def new_folder(self, kind: str) -> Lease:
        """Return a URL that no other run uses. It is removed when its lease ends, unless `keep` is called."""
        # Not in the finalizer itself, which may run on the thread that remote file systems wait for.
        while self._unused:
            if (url := self._unused.pop()) in self._scratch:
                self.remove(url)
        lease = Lease(self, f"{self.root}/{kind}-{uuid.uuid4().hex[:12]}")
        self._scratch.add(lease.url)
        weakref.finalize(lease, self._unused.append, lease.url)
        return lease

    def keep(self, url: str) -> None:
        """Keep one array of a folder."""
        self._kept.add(url)

    def remove(self, url: str) -> None:
        """Remove a folder, but for the arrays in it that are kept."""
        has_kept = any(each.startswith(f"{url}/") for each in self._kept) and storage.exists(url)
        for doomed in {f"{url}/{name}" for name in storage.names_in(url)} - self._kept if has_kept else [url]:
            storage.remove(doomed)
        self._scratch.discard(url)

    def discard_damaged(self, url: str) -> None:
        """Remove what a `DamagedStore` names, with the arrays that were written beside it."""
        folder = re.sub(r"/\d+$", "", url)
        self._kept = {each for each in self._kept if not each.startswith(folder)}
        self.remove(folder)
        self._marker = None

    def is_shared(self) -> bool:
        """Return whether every worker so far sees the files that the driver writes here."""
        if self._client is not None and not self._client.nthreads():
            # A cluster that has no workers yet starts one for a task.
            self._client.submit(bool).result()
        return all(self.workers().values())

    def workers(self) -> dict[str, bool]:
        """Return whether each of the cluster's present workers sees this workspace. Each is asked once."""
        present = [] if self._client is None else list(self._client.nthreads())
        if new := [worker for worker in present if worker not in self._sees_it]:
            self._sees_it |= self._client.run(_is_visible, self.marker, workers=new, on_error="ignore")
        return {worker: self._sees_it[worker] for worker in present if worker in self._sees_it}

    def load(self, name: str) -> dict[str, np.ndarray] | None:
        """Return a result from the work directory, or None."""
        if not self.is_kept or not storage.exists(url := f"{self.root}/{name}.npz"):
            return None
        try:
            with storage.open_file(url) as file, np.load(file) as stored:
                arrays = dict(stored)
            if arrays.pop(_CONTENTS) == _contents(arrays):
                return arrays
        except Exception as error:  # a damaged archive makes zipfile raise nearly anything
            if isinstance(error, MemoryError) or storage.service_fault(error, url):
                raise
        log.warning("%s is damaged, so that stage runs again.", url)
        return None

    def save(self, name: str, arrays: Mapping[str, Any]) -> None:
        with storage.whole_file(f"{self.root}/{name}.npz") as file:
            np.savez(file, allow_pickle=False, **{**arrays, _CONTENTS: _contents(arrays)})

    def _open_work_dir(self, url: str) -> None:
        self._root = f"{url}/ufs-scale-{code_version()}"
        try:
            with storage.reaching(url):
                _ = self.marker
        except OSError as error:
            raise InputError(f"Cannot write to the work directory {url}: {error}. Choose another.") from None
        if not self.is_shared():
            self.remove(self.marker)
            raise InputError(
                f"The cluster's workers cannot see the work directory {url}. Choose a folder on a shared "
                "file system or a URL such as s3://bucket/folder, or leave the work directory out."
            )


def _contents(arrays: Mapping[str, np.ndarray]) -> str:
    """An archive has a checksum for each array, but none for its list of them."""
    return digest(sorted((name, array.shape, array.dtype.str) for name, array in arrays.items()))


def _is_visible(marker: str) -> bool:
    try:
        return storage.exists(marker)
    except Exception:  # it may lack the credentials, or the library for that kind of URL
        return False
