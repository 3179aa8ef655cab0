"""Keeping a process that runs for months small, and free of long pauses."""

import asyncio
import ctypes
import gc
from collections.abc import Callable

_TRIM_SECONDS = 10
_MOST_ARENAS = -8  # M_ARENA_MAX


def tune() -> None:
    """Once the modules are imported, which the collector then never walks again."""
    gc.freeze()
    gc.set_threshold(20_000, 10, 20)  # what we keep is mostly JSON, which has no cycles
    # Each of glibc's arenas keeps what its thread has freed, and our threads are many and short.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_MOST_ARENAS, 1)


async def give_back(is_busy: Callable[[], bool]) -> None:
    """Return what a burst of work has freed to the system."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while trim:
        await asyncio.sleep(_TRIM_SECONDS)
        if not is_busy():
            trim(0)
