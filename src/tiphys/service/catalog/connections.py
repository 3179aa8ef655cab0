"""Whether repositories and clusters answer: asked side by side, within a time limit, and remembered briefly."""

import asyncio
import time
from collections.abc import Hashable, Sequence
from typing import NamedTuple, Protocol

from tiphys.host.concurrency import map_concurrently
from tiphys.model.errors import TiphysError
from tiphys.model.limits import shorten
from tiphys.model.objects import Json
from tiphys.model.times import format_time

SUCCESSFUL, FAILED, UNKNOWN = "Successful", "Failed", "Unknown"

_SECONDS_EACH, _SECONDS_TO_BEGIN, _AT_ONCE = 15, 10, 32
_REMEMBERED_SECONDS = {SUCCESSFUL: 60, FAILED: 10}


class Connection(NamedTuple):
    status: str
    message: str = ""
    version: str = ""  # of a cluster
    checked_at: float = 0

    @property
    def state(self) -> Json:
        when = {"attemptedAt": format_time(self.checked_at)} if self.checked_at else {}
        return {"status": self.status, "message": self.message} | when

    @property
    def is_recent(self) -> bool:
        return time.time() - self.checked_at < _REMEMBERED_SECONDS.get(self.status, 0)


class Probe(Hashable, Protocol):
    """Two are equal only if they go to the same place with the same credentials."""

    async def ask(self) -> Connection:
        """Raises a TiphysError that holds no credentials."""


_recent: dict[Probe, Connection] = {}


async def connection_of(probe: Probe) -> Connection:
    """Asks anew."""
    try:
        async with asyncio.timeout(_SECONDS_EACH):
            found = await probe.ask()
    except TimeoutError:
        found = Connection(FAILED, f"it did not answer within {_SECONDS_EACH} s")
    except TiphysError as error:
        found = Connection(FAILED, shorten(str(error), 1000))
    for stale in [other for other, connection in _recent.items() if not connection.is_recent]:
        del _recent[stale]
    _recent[probe] = found._replace(checked_at=time.time())
    return _recent[probe]


async def connections_of(probes: Sequence[Probe], *, refresh: bool = False) -> list[Connection]:
    latest_start = time.monotonic() + _SECONDS_TO_BEGIN

    async def recall_or_ask(probe: Probe) -> Connection:
        if not refresh and (known := _recent.get(probe)) and known.is_recent:
            return known
        if time.monotonic() > latest_start:
            return Connection(UNKNOWN, "not checked, because others were slow to answer")
        return await connection_of(probe)

    return await map_concurrently(recall_or_ask, probes, _AT_ONCE)
