"""The annotation that records what was sent.

A key is entered right before each attempt, with the version of the app, and taken out if the attempt fails. So two
replicas cannot both send it, and a message that waits for its retry is found again after a restart.
"""

import asyncio
import logging
import random
import time
from dataclasses import dataclass, field

from tiphys.controller.installation import Installation
from tiphys.controller.notifications.notice import Followed
from tiphys.controller.replicas import Replicas
from tiphys.engine.notifications.memory import record_of, to_annotation
from tiphys.kube.applications import Edits
from tiphys.kube.errors import Conflict, NotFound
from tiphys.model.application import NOTIFIED, Application
from tiphys.model.errors import TiphysError

log = logging.getLogger(__name__)

_ATTEMPTS = 10
_TIDY_SECONDS = 1.0


@dataclass
class _Desk:
    """What goes into an app's next write."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    claims: set[str] = field(default_factory=set)
    granted: set[str] = field(default_factory=set)
    users: int = 0


class Ledger:
    def __init__(self, installation: Installation, replicas: Replicas, tasks: asyncio.TaskGroup) -> None:
        self._installation, self._replicas, self._tasks = installation, replicas, tasks
        self._desks: dict[Followed, _Desk] = {}
        self._untidy: set[Followed] = set()

    def is_ours(self, followed: Followed) -> bool:
        """A no is final: whoever has the app next, even we, starts from its annotation."""
        followed.is_given_up |= not self._replicas.owns(followed.app.name)
        return not followed.is_given_up

    async def claim(self, followed: Followed, key: str) -> bool:
        """Whether this process is the one to send it."""
        return await self._save(followed, key)

    async def release(self, followed: Followed, key: str) -> None:
        followed.memory.over.add(key)
        await self._try_to_save(followed)

    def tidy(self, followed: Followed) -> None:
        """Take out the events that are over, unless a claim does it first."""
        if followed.memory.over and followed not in self._untidy:
            self._untidy.add(followed)
            self._tasks.create_task(self._tidy_soon(followed))

    async def _tidy_soon(self, followed: Followed) -> None:
        await asyncio.sleep(_TIDY_SECONDS)
        self._untidy.remove(followed)
        await self._try_to_save(followed)

    async def _try_to_save(self, followed: Followed) -> None:
        try:
            await self._save(followed, "")
        except TiphysError as error:  # the app's next change tries again
            log.debug("%s: the record of its notifications was not written: %s", followed.app.name, error)

    async def _save(self, followed: Followed, key: str) -> bool:
        desk = self._desks.setdefault(followed, _Desk())
        desk.users += 1
        desk.claims |= {key} - {""}
        try:
            await asyncio.sleep(0.01)  # other destinations of the same event share the write
            async with desk.lock:
                if key in desk.claims or not key:
                    claims = set(desk.claims)
                    desk.granted |= await self._write(followed, claims)
                    desk.claims -= claims
            return key in desk.granted
        finally:
            desk.claims.discard(key)
            desk.granted.discard(key)
            desk.users -= 1
            if not desk.users:
                del self._desks[followed]

    async def _write(self, followed: Followed, claims: set[str]) -> set[str]:
        for attempt in range(_ATTEMPTS):
            if not self.is_ours(followed):
                return set()
            if followed.is_gone:
                return claims
            try:
                return await self._write_to(followed.app, followed, claims)
            except NotFound:
                return claims
            except Conflict:  # the watch brings the newer version
                await asyncio.sleep(random.uniform(0.02, 0.05) * (attempt + 1))
        raise Conflict(409, f"the application {followed.app.name} keeps changing")

    async def _write_to(self, app: Application, followed: Followed, claims: set[str]) -> set[str]:
        memory, over, before = followed.memory, set(followed.memory.over), followed.memory.written
        stored = record_of(app)
        record = {key: at for key, at in stored.items() if key not in over}
        granted = {key for key in claims if memory.claim(record, key, time.time())}
        record = memory.trim(record)
        # Before the write, whose reply may be lost: its keys are ours, and no other replica's.
        memory.written = {key: at for key, at in memory.written.items() if key in stored}
        memory.written |= {key: record[key] for key in granted & record.keys()}
        memory.over -= over
        try:
            if record != stored:
                edits: Edits = {("metadata", "annotations", NOTIFIED): to_annotation(record)}
                self._installation.note(await self._installation.api.edit(app, edits))
        except Conflict:
            memory.written, memory.over = before, memory.over | over
            raise
        except BaseException:
            memory.over |= over | (granted & stored.keys())
            raise
        return granted
