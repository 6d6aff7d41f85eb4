"""What differs on a dask cluster: finding it, choosing its workers, and getting a large kernel to them."""

import pickle
import sys
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from hashlib import sha256
from typing import Any

import cloudpickle
import dask
from dask.task_spec import DataNode, Task

from ufs_scale._errors import InputError
from ufs_scale._progress import log
from ufs_scale.blocked import storage
from ufs_scale.blocked.workspace import DamagedStore, Lease, Workspace, reading_store

MOST_BYTES_IN_GRAPH = 1_000_000
"""Anything larger goes through the workspace, and not through the scheduler."""
_SECONDS_BETWEEN_LOOKS = 5


def active_client() -> Any:
    """Return the `distributed.Client` that dask would compute on, or None."""
    # Without the module there can be no client, and importing it takes a noticeable time.
    if "distributed" not in sys.modules:
        return None
    return getattr(dask.base.get_scheduler(), "__self__", None)


def computed(client: Any, workspace: Workspace | None, graph: dict, keys: list, n_staying: int) -> list[Any] | None:
    """Return the keys' values, the first few as futures. Only workers that see the workspace get tasks.

    One that joins meanwhile has not been asked. If a task fails for that, return None: the pass must run again.
    """
    with _waiting():
        workers = _usable_workers(workspace)
        futures = client.get(graph, keys, sync=False, workers=workers)
        try:
            if not workers or _outlasted(client, workers, futures):
                return [*futures[:n_staying], *client.gather(futures[n_staying:])]
        except DamagedStore:
            if workers or not _usable_workers(workspace):
                raise
        client.cancel(futures)
        return None


def _usable_workers(workspace: Workspace | None) -> list[str] | None:
    """Return None if any worker will do."""
    if workspace is None or all((workers := workspace.workers()).values()):
        return None
    advice = "Give a work directory on a shared file system"
    if not any(workers.values()):
        raise InputError(f"None of the cluster's present workers can see {workspace.root}. {advice}.")
    if not workspace.has_warned:
        log.warning("Workers that joined late cannot see %s, and stay idle. %s to use them.", workspace.root, advice)
        workspace.has_warned = True
    return [worker for worker, sees_it in workers.items() if sees_it]


def _outlasted(client: Any, workers: list[str], futures: list[Any]) -> bool:
    """Wait for tasks that only these workers may run. Return False if all of them leave first."""
    from distributed import wait

    while not set(workers).isdisjoint(client.nthreads()):
        with suppress(TimeoutError):
            wait(futures, timeout=_SECONDS_BETWEEN_LOOKS)
            return True
    return False


def _waiting() -> AbstractContextManager[Any]:
    """Inside a worker's task, give up its thread, which the tasks that it waits for may need."""
    from distributed import get_worker, worker_client

    try:
        get_worker()
    except ValueError:
        return nullcontext()
    return worker_client()


def shipped(key: str, kernel: Any, workspace: Workspace | None) -> tuple[Any, Lease | None]:
    """Return the task that gives each worker the kernel, and the lease on its file if it has one.

    A file outlives a worker, which scattered data does not.
    """
    if workspace is not None and storage.is_local(workspace.root):
        kernel = partial(_if_visible, workspace.marker, kernel)
    if workspace is None or len(packed := cloudpickle.dumps(kernel)) <= MOST_BYTES_IN_GRAPH:
        return DataNode(key, kernel), None
    lease = workspace.new_folder("kernel")
    with storage.open_file(f"{lease.url}/0", "wb") as file:
        file.write(packed)
    return Task(key, _fetched, lease.url, sha256(packed).hexdigest()), lease


def _if_visible(marker: str, kernel: Any, *arguments: Any) -> Any:
    """Otherwise a worker on another machine would write to a folder of the same name there."""
    if not storage.exists(marker):
        raise DamagedStore(marker)
    return kernel(*arguments)


def _fetched(folder: str, expected: str) -> Any:
    with reading_store(folder), storage.open_file(f"{folder}/0") as file:
        packed = file.read()
    # Unpickling runs code, so only the bytes that the driver wrote will do.
    if sha256(packed).hexdigest() != expected:
        raise DamagedStore(folder)
    return pickle.loads(packed)
