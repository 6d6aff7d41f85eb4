"""Run a job on a matrix: within the memory limit, in a workspace, and again if part of that is damaged."""

from collections.abc import Callable
from os import PathLike
from typing import TypeVar

from ufs_scale._progress import log
from ufs_scale.blocked.budget import plan_engine
from ufs_scale.blocked.workspace import DamagedStore, Workspace
from ufs_scale.io.matrix import LazyMatrix
from ufs_scale.preprocess.run import Run
from ufs_scale.selectors._shared.memory import Demand

Result = TypeVar("Result")

_MOST_REPAIRS = 5


def run_job(
    job: Callable[[Run], Result],
    matrix: LazyMatrix,
    demand: Demand,
    memory_limit: str | int | None,
    work_dir: str | PathLike[str] | None,
) -> Result:
    engine, n_repairs = plan_engine(memory_limit, *demand), 0
    with Workspace(work_dir, engine.client, matrix._source.fingerprint) as workspace:
        while True:
            try:
                return job(Run(matrix._source.engine(workspace, engine)))
            except DamagedStore as damage:
                if (n_repairs := n_repairs + 1) > _MOST_REPAIRS:
                    raise
                # Without its folder a stage is no longer found, and runs again.
                log.warning("%s is damaged or incomplete, so it is built again.", damage.folder)
                workspace.discard_damaged(damage.folder)
