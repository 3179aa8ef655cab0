"""What Git repositories and chart repositories share: a listing of what they have, renewed when someone needs it."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from tiphys.host.concurrency import in_thread
from tiphys.model.errors import InvalidSpec, RenderError, RepositoryUnavailable
from tiphys.model.logins import Login
from tiphys.sources.git import Clone
from tiphys.sources.snapshot import Snapshot

# A burst of new apps shares listings this far apart, in place of making one each.
_SECONDS_BETWEEN_LISTINGS = 0.1
_MOST_SNAPSHOTS = 16


class Address(NamedTuple):
    """Apps share a remote only if they reach it with the same login."""

    url: str
    chart: str
    login: Login


class Remote(ABC):
    def __init__(self, address: Address, cache: Path, on_change: Callable[["Remote"], None]) -> None:
        if address.login.unsupported:
            raise InvalidSpec(
                f"{address.login.unsupported} in the Secret {address.login.secret} is not supported by Tiphys"
            )
        self.address = address
        self.clone = Clone(address.url, address.login, cache)
        self.listed_at = -1.0  # when the last listing began, on the monotonic clock
        self.changed_at = -1.0  # when a listing last brought news
        self.failures = 0  # in a row
        self.back_at = -1.0  # when a listing that ended them began
        self.is_followed = False  # whether its listing is worth polling
        self._on_change = on_change
        self._listing: dict[str, str] = {}
        self._error = ""
        self._network = asyncio.Lock()
        self._snapshots: dict[str, Snapshot] = {}

    @abstractmethod
    async def resolve(self, revision: str, listed_after: float) -> Snapshot:
        """What `revision` names, fetched if need be."""

    @abstractmethod
    def _list(self) -> dict[str, str]:
        """Blocks."""

    def listed_commit(self, revision: str) -> str | None:
        """What the last listing has for a revision that can move, with no request."""
        return None

    def warning_about(self, revision: str) -> str:
        return ""

    def forget_downloads(self) -> None:
        """For a hard refresh."""
        self._snapshots.clear()

    async def relist(self, after: float) -> None:
        """Make sure of a listing from after the monotonic time `after`. A failure is kept for `resolve` to raise."""
        if self.listed_at >= after:
            return
        async with self._network:
            if self.listed_at >= after:
                return
            await asyncio.sleep(self.listed_at + _SECONDS_BETWEEN_LISTINGS - time.monotonic())
            began, before = time.monotonic(), (self._listing, self._error)
            try:
                self._listing = await in_thread(self._list)
                self.back_at = began if self.failures else self.back_at
                self._error, self.failures = "", 0
            except RenderError as error:
                self._error, self.failures = str(error), self.failures + 1
            self.listed_at = began
        if (self._listing, self._error) != before:
            self.changed_at = time.monotonic()
            self._on_change(self)

    async def discard_clone(self) -> None:
        async with self._network:
            self.forget_downloads()
            await in_thread(self.clone.discard)

    def _keep(self, name: str, snapshot: Snapshot) -> Snapshot:
        if len(self._snapshots) >= _MOST_SNAPSHOTS:
            del self._snapshots[next(iter(self._snapshots))]
        self._snapshots[name] = snapshot
        return snapshot

    def _note_failure(self, error: RepositoryUnavailable) -> None:
        """Of a download. Until a listing succeeds, nobody else waits for the same failure."""
        self._error, self.failures = str(error), self.failures + 1
        self._on_change(self)

    def _raise_if_down(self) -> None:
        if self._error:
            raise RepositoryUnavailable(self._error)
