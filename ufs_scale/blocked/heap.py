"""Give freed memory back to the system."""

import ctypes
import sys


def release_freed_memory() -> None:
    """glibc keeps what a thread has freed for that thread, so the pieces of a stacked sample would count twice."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
