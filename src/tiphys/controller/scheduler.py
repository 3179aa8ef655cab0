"""Which app is reconciled when. Each app has at most one run at a time, in a task of its own."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable

from tiphys.host import tally
from tiphys.host.concurrency import SoftLimit
from tiphys.model.errors import TiphysError

log = logging.getLogger(__name__)

_LONGEST_PAUSE = 10
# Apps that a commit does not touch give those that it does a head start.
_HEAD_START_SECONDS = 0.25


class Scheduler:
    def __init__(self, tasks: asyncio.TaskGroup, reconcile: Callable[[str], Awaitable[float | None]]) -> None:
        """`reconcile` gives the time at which it wants to run again, if it does."""
        self._tasks, self._reconcile = tasks, reconcile
        self._limit = SoftLimit(24, patience=1)
        self._running: dict[str, asyncio.Task[None]] = {}
        self._due: set[str] = set()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._failures: dict[str, int] = {}
        self._unhurried: dict[str, None] = {}
        self._has_unhurried = asyncio.Event()
        self._stopped = False

    def running(self) -> list[str]:
        return list(self._running)

    def wake(self, name: str) -> None:
        if self._stopped:
            return
        self._due.add(name)
        if name not in self._running:
            self._running[name] = self._tasks.create_task(self._run(name))

    def wake_when_idle(self, name: str) -> None:
        self._unhurried[name] = None
        self._has_unhurried.set()

    async def run(self) -> None:
        """Work through the apps that are in no hurry, a few at a time."""
        try:
            while await self._has_unhurried.wait():
                await asyncio.sleep(_HEAD_START_SECONDS)
                await asyncio.gather(*(self._drain() for _ in range(3)))
                if not self._unhurried:
                    self._has_unhurried.clear()
        finally:
            self._stopped = True

    async def _drain(self) -> None:
        while self._unhurried:
            name = next(iter(self._unhurried))
            del self._unhurried[name]
            self.wake(name)
            await asyncio.wait([self._running[name]], timeout=0.5)

    async def _run(self, name: str) -> None:
        try:
            while name in self._due:
                async with self._limit.slot():
                    self._due.discard(name)
                    self._unhurried.pop(name, None)
                    delay = await self._attempt(name)
                if timer := self._timers.pop(name, None):
                    timer.cancel()
                if delay is not None:
                    self._timers[name] = asyncio.get_running_loop().call_later(max(delay, 0.01), self.wake, name)
                # A run that never had to wait must not keep the loop to itself, nor one that failed spin.
                await asyncio.sleep(0.05 if name in self._failures else 0)
        finally:
            del self._running[name]

    async def _attempt(self, name: str) -> float | None:
        """Seconds until the next run."""
        began = time.monotonic()
        try:
            wake_at = await self._reconcile(name)
        except Exception as error:
            failures = self._failures[name] = self._failures.get(name, 0) + 1
            if failures & (failures - 1) == 0:  # the 1st, 2nd, 4th...
                log.warning("%s: %s; will try again", name, error, exc_info=not isinstance(error, TiphysError))
            return float(min(0.1 * 2 ** min(failures, 10), _LONGEST_PAUSE))
        finally:
            tally.reconciles.add(time.monotonic() - began)
        self._failures.pop(name, None)
        return None if wake_at is None else wake_at - time.time()
