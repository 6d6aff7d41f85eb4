"""One fit's engine, and the bookkeeping of its stages: time, passes, and reuse from a work directory."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from ufs_scale._progress import announce, log
from ufs_scale.blocked import nested, records
from ufs_scale.blocked.heap import release_freed_memory
from ufs_scale.blocked.keys import digest
from ufs_scale.blocked.passes import Engine, setting

Result = TypeVar("Result")


@dataclass
class _Cost:
    seconds: float = 0.0
    passes: int = 0
    reused: bool = False


class Run:
    def __init__(self, engine: Engine) -> None:
        self.engine, self.is_kept = engine, bool(engine.workspace and engine.workspace.is_kept)
        self._costs: dict[str, _Cost] = {}
        self._running: list[str] = []

    @property
    def costs(self) -> dict[str, dict[str, Any]]:
        """Return each stage's seconds and passes, without those of the stages that it waited for."""
        return {name: vars(cost).copy() for name, cost in self._costs.items()}

    def key(self, *parts: object) -> str:
        """Name a result by all that it depends on. Hashing takes time, so without a work directory nothing is named."""
        return digest(*parts, setting("shard-size", 0)) if self.is_kept else ""

    @contextmanager
    def timed(self, name: str, quiet: bool = False) -> Iterator[None]:
        before, started, passes = self._total(), time.perf_counter(), self.engine.n_passes
        release_freed_memory()
        self._running.append(name)
        announce(name)
        yield
        self._running.pop()
        after, cost = self._total(), self._costs.setdefault(name, _Cost())
        seconds = time.perf_counter() - started - (after.seconds - before.seconds)
        passes = self.engine.n_passes - passes - (after.passes - before.passes)
        cost.seconds, cost.passes = cost.seconds + seconds, cost.passes + passes
        if not quiet:
            log.info("%-12s%6.1f s, %d pass%s", name, seconds, passes, "" if passes == 1 else "es")
        if self._running:
            announce(self._running[-1])

    def stage(self, name: str, key: str, kind: type[Result], compute: Callable[[], Result]) -> Result:
        """Return the result that the work directory holds under the key, or compute and store it.

        A result is a named tuple or a dataclass, of numbers and arrays.
        """
        if (fields := records.load(self.engine, f"{name}-{key}")) is not None:
            self._costs.setdefault(name, _Cost(reused=True))
            log.info("%-12s reused from the work directory", name)
            return nested.from_fields(kind, fields)
        with self.timed(name):
            fields = records.save(self.engine, f"{name}-{key}", nested.fields_of(compute()))
            return nested.from_fields(kind, fields)

    def _total(self) -> _Cost:
        return _Cost(sum(c.seconds for c in self._costs.values()), sum(c.passes for c in self._costs.values()))
