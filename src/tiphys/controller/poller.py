"""Asking each repository for news, once for all of its apps."""

import asyncio
import random
import time
from collections.abc import Callable

from tiphys.host.concurrency import wait_for_event
from tiphys.model.settings import Settings
from tiphys.sources.render import Sources
from tiphys.sources.repository import Repository

_LONGEST_RETRY_PAUSE = 30


class Poller:
    def __init__(
        self, sources: Sources, settings: Callable[[], Settings], on_polled: Callable[[Repository], None]
    ) -> None:
        self._sources, self._settings, self._on_polled = sources, settings, on_polled
        self._jitter: dict[str, float] = {}
        self._polled_at: dict[str, float] = {}
        self._polling: set[str] = set()
        self._changed = asyncio.Event()

    def reconsider(self) -> None:
        """After a change to the settings, or to a repository."""
        self._changed.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as polls:
            while True:
                self._changed.clear()
                now, pause = time.monotonic(), 5.0
                for url in self._polled_at.keys() - self._sources.repositories.keys():
                    del self._polled_at[url]
                    self._jitter.pop(url, None)
                for url, repository in self._sources.repositories.items():
                    if url in self._polling or (due := self._due(repository, now)) is None:
                        continue
                    if due <= now:
                        self._polling.add(url)
                        polls.create_task(self._poll(repository))
                    else:
                        pause = min(pause, due - now)
                await wait_for_event(self._changed, max(pause, 0.05))

    def _due(self, repository: Repository, now: float) -> float | None:
        settings, url = self._settings(), repository.url
        polled_at = self._polled_at.setdefault(url, now)
        times = []
        if settings.poll_seconds:
            jitter = self._jitter.setdefault(url, random.random()) * settings.poll_jitter_seconds
            times.append(polled_at + settings.poll_seconds + jitter)
        if repository.failures:
            times.append(repository.listed_at + min(2 ** min(repository.failures, 8), _LONGEST_RETRY_PAUSE))
        return min(times, default=None)

    async def _poll(self, repository: Repository) -> None:
        await repository.list_refs(time.monotonic())
        self._polled_at[repository.url] = time.monotonic()
        self._jitter.pop(repository.url, None)
        self._polling.discard(repository.url)
        self._on_polled(repository)
        self.reconsider()
