"""Which app is reconciled when. Each app has at most one run at a time, in a task of its own."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable

from tiphys.host import tally
from tiphys.host.concurrency import SoftLimit
from tiphys.model.errors import TiphysError

log = logging.getLogger(__name__)

_AT_ONCE = 24
_LONGEST_PAUSE = 10
_LULL_SECONDS = 0.2
# Apps that a commit does not touch give those that it does a head start.
_HEAD_START_SECONDS = 0.25


class Scheduler:
    def __init__(
        self,
        tasks: asyncio.TaskGroup,
        reconcile: Callable[[str], Awaitable[float | None]],
        lane_of: Callable[[str], str] = lambda _: "",
    ) -> None:
        """`reconcile` gives the time at which it wants to run again, if it does. Each lane has its own queue."""
        self._tasks, self._reconcile, self._lane_of = tasks, reconcile, lane_of
        self._limits: defaultdict[str, SoftLimit] = defaultdict(lambda: SoftLimit(_AT_ONCE, patience=1))
        self._running: dict[str, asyncio.Task[None]] = {}
        self._due: set[str] = set()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._failures: dict[str, int] = {}
        self._unhurried: dict[str, None] = {}
        self._has_unhurried = asyncio.Event()
        self._stopped, self._active_at = False, -math.inf

    def is_busy(self) -> bool:
        """Whether runs are following one another. One that is stuck does not count."""
        return time.monotonic() < self._active_at + _LULL_SECONDS

    def is_behind(self) -> bool:
        """Whether apps queue for their turn."""
        return len(self._due) > _AT_ONCE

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
                async with self._limits[self._lane_of(name)].slot():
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
        self._active_at = began = time.monotonic()
        try:
            wake_at = await self._reconcile(name)
        except Exception as error:
            failures = self._failures[name] = self._failures.get(name, 0) + 1
            if failures & (failures - 1) == 0:  # the 1st, 2nd, 4th...
                log.warning("%s: %s; will try again", name, error, exc_info=not isinstance(error, TiphysError))
            return float(min(0.1 * 2 ** min(failures, 10), _LONGEST_PAUSE))
        finally:
            self._active_at = time.monotonic()
            tally.reconciles.add(self._active_at - began)
        self._failures.pop(name, None)
        return None if wake_at is None else wake_at - time.time()
