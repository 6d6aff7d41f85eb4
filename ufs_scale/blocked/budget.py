"""Fit block sizes and the number of threads to a memory limit, or say at once that the job cannot fit."""

from contextlib import suppress
from pathlib import Path

import psutil
from dask.utils import parse_bytes

from ufs_scale._errors import InputError
from ufs_scale.blocked.cluster import active_client
from ufs_scale.blocked.passes import Engine, setting

LIBRARIES, NUMBA, PYNNDESCENT = 250e6, 120e6, 150e6
"""What a process holds once it has loaded each."""

_BYTES_PER_ENTRY = 48
"""A block, its normalised copy and a kernel's temporaries, for each stored value."""

_SMALLEST_BLOCK = 250_000


def size_text(n_bytes: float) -> str:
    return f"{n_bytes / 1e9:,.1f} GB" if n_bytes >= 1e9 else f"{n_bytes / 1e6:,.0f} MB"


def parse_size(size: str | float) -> int:
    try:
        n_bytes = int(parse_bytes(size))
    except (ValueError, OverflowError, AttributeError):
        n_bytes = 0
    if n_bytes <= 0:
        raise InputError(f"The memory limit {size!r} is not a size. Write it like '2GB' or '500MB'.")
    return n_bytes


def available_memory() -> int:
    """Return the least of what the machine has, and what a container, a batch system or `ulimit` allows."""
    from distributed.system import memory_limit  # slow to import

    return min([memory_limit(), *_limits_of_own_cgroups(), *_room_under_ulimits()])


def _limits_of_own_cgroups(root: Path = Path("/")) -> list[int]:
    """dask reads the top cgroup, which is a container's. SLURM puts a job in one further down."""
    limits = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            name = "memory.limit_in_bytes" if controllers else "memory.max"
            for level in (Path(group), *Path(group).parents):
                with suppress(OSError, ValueError):  # no such controller, or "max"
                    limits.append(int((root / f"sys/fs/cgroup/{controllers}{level}" / name).read_text()))
    return limits


def _room_under_ulimits() -> list[int]:
    """These count address space, of which the libraries reserve more than they fill."""
    if not hasattr(process := psutil.Process(), "rlimit"):
        return []
    used = process.memory_info()
    reserved = {psutil.RLIMIT_AS: used.vms - used.rss, psutil.RLIMIT_DATA: used.data - used.rss, psutil.RLIMIT_RSS: 0}
    limits = {kind: process.rlimit(kind)[0] for kind in reserved}
    return [limit - max(reserved[kind], 0) for kind, limit in limits.items() if limit > 0]


def plan_engine(memory_limit: str | float | None, held: float, held_per_thread: float) -> Engine:
    """Share out what the limit leaves once the driver has the bytes that it must hold."""
    engine = Engine(client=active_client())
    limit = available_memory() if memory_limit is None else parse_size(memory_limit)
    # The workers that the command starts share its limit. Those of any other cluster have their own.
    n_workers = setting("own-workers", 0)
    held += n_workers * (LIBRARIES + NUMBA + PYNNDESCENT + held_per_thread + engine.block_entries * _BYTES_PER_ENTRY)
    least_per_thread = held_per_thread + _SMALLEST_BLOCK * _BYTES_PER_ENTRY
    if limit < held + least_per_thread:
        raise InputError(
            f"This job needs about {size_text(1.05 * (held + least_per_thread))} of memory, but "
            f"{'this process may use' if memory_limit is None else 'the limit is'} {size_text(limit)}. "
            "Give it more, or lower pilot_size or n_candidates."
        )
    engine.n_threads = min(engine.n_threads, int((limit - held) // least_per_thread))
    for_a_block = (limit - held) / engine.n_threads - held_per_thread
    engine.block_entries = min(engine.block_entries, int(for_a_block // _BYTES_PER_ENTRY))
    return engine
