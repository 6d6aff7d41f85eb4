"""Messages and progress, as records of the "ufs_scale" logger. The command line draws them."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from ufs_scale._messages import masked, presentable

log = logging.getLogger("ufs_scale")


def _make_presentable(record: logging.LogRecord) -> bool:
    """Results, such as a table of scores, are logged below the level of a warning and stay whole."""
    rule = presentable if record.levelno >= logging.WARNING else masked
    record.msg, record.args = rule(record.getMessage()), None
    return True


log.addFilter(_make_presentable)


def warn(message: str, stacklevel: int = 2) -> None:
    """Issue a UserWarning that quotes the user's input."""
    warnings.warn(presentable(message), stacklevel=stacklevel + 1)


def announce(activity: str) -> None:
    """Say what is running now."""
    log.debug("%s", activity, extra={"activity": masked(activity)})


def advance(done: int, total: int) -> None:
    """Say how far the current pass has come."""
    log.debug("block %d of %d", done, total, extra={"blocks": (done, total)})


@contextmanager
def saying_once() -> Iterator[None]:
    """Hold back a message that differs from an earlier one only in its first argument, as for many files of a kind."""
    said = set()

    def is_new(record: logging.LogRecord) -> bool:
        key = record.msg, str(tuple(record.args or ())[1:])
        is_repeated = key in said and record.levelno > logging.DEBUG
        said.add(key)
        return not is_repeated

    log.filters.insert(0, is_new)
    try:
        yield
    finally:
        log.removeFilter(is_new)


@contextmanager
def quietly(warnings_too: bool = False) -> Iterator[None]:
    """Hold back the stage-by-stage messages of fits that are themselves steps of something larger."""

    def is_not_routine(record: logging.LogRecord) -> bool:
        return not logging.INFO <= record.levelno <= (logging.WARNING if warnings_too else logging.INFO)

    log.addFilter(is_not_routine)
    try:
        yield
    finally:
        log.removeFilter(is_not_routine)
