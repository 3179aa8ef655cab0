"""Sharing the apps between the processes that serve one namespace, each with a Lease of its own.

Nobody takes over from a replica before deleting its lease, so a renewal that succeeds proves that nobody has.
"""

import asyncio
import contextlib
import hashlib
import logging
import math
import re
import secrets
import socket
import time
from collections.abc import Callable, Iterable

from tiphys.engine.sharing import Members, may_begin, winner
from tiphys.host.concurrency import background, wait_for_event
from tiphys.host.identity import Process, uptime
from tiphys.kube.client import Client
from tiphys.kube.errors import AlreadyExists, ApiError, Conflict, NotFound
from tiphys.kube.leases import LEASE_SECONDS, LEASES, REPLICA_LABEL, Lease, Leases, News
from tiphys.kube.mirror import Mirror
from tiphys.model.errors import TiphysError

log = logging.getLogger(__name__)

_RENEW_SECONDS, _RETRY_SECONDS, _REQUEST_SECONDS = 3, 0.3, 8
# What is left of the lease after this is for writes that are already on their way.
_ACTING_SECONDS = LEASE_SECONDS - 3
_DRAIN_SECONDS = 10
_MOST_NEWS = 32


def topic_of(repository: str) -> str:
    return hashlib.sha256(repository.encode()).hexdigest()[:12]


class Replicas:
    def __init__(
        self,
        client: Client,
        namespace: str,
        busy: Callable[[], Iterable[str]],
        on_news: Callable[[set[str] | None], None],
        on_evicted: Callable[[], None],
    ) -> None:
        """`busy` gives the apps that have a run under way. `on_news` is given topics, or None for all."""
        self.listeners: set[Callable[[], None]] = set()  # told when what this replica owns may have changed
        self.changed_at = 0.0  # when it last did, on the monotonic clock
        self.has_had_company = False
        self._busy, self._on_news, self._on_evicted = busy, on_news, on_evicted
        self._api, self._process, self._name = Leases(client.aside(), namespace), Process.own(), _new_name()
        self._mirror = Mirror(
            self._api.client,
            LEASES.path(namespace),
            Lease.parse,
            self._on_lease,
            query={"labelSelector": REPLICA_LABEL},
        )
        self._claims: dict[str, Members] = {}  # as the watch shows them, our own too
        self._claim: Members = ()  # as we last sent it
        self._verdicts: dict[str, bool] = {}
        self._seen_at: dict[str, float] = {}  # when each lease last changed
        self._renewed_at = self._draining_since = -float(LEASE_SECONDS)
        self._has_lease = self._is_unshared = self._has_started = False
        self._news, self._sent_news = News(), News()
        self._changed = asyncio.Event()

    @property
    def is_fresh(self) -> bool:
        return self._is_unshared or uptime() < self._renewed_at + _ACTING_SECONDS

    def owns(self, name: str) -> bool:
        """Whether this replica may act on it right now. Ask again before each write."""
        if len(self._claims) < 2:
            return self.is_fresh and (self._is_unshared or self._claims.get(self._name) == self._claim == (self._name,))
        if name not in self._verdicts:
            self._verdicts[name] = self.claims(name) and may_begin(self._name, self._claims, name)
        return self._verdicts[name] and self.is_fresh

    def claims(self, name: str) -> bool:
        """Whether a run that has begun may go on, while the lease is fresh."""
        return self._is_unshared or winner(self._claim, name) == self._name

    def leaves_to_others(self, name: str) -> bool:
        return len(self._claims) > 1 and not self.claims(name)

    def spread(self, repository: str) -> None:
        """Have the other replicas look for news in it."""
        if len(self._claims) > 1 and topic_of(repository) not in _unheard(self._sent_news, self._news):
            self._news = News(self._news.total + 1, (*self._news.latest, topic_of(repository))[-_MOST_NEWS:])
            self._changed.set()

    async def run(self) -> None:
        try:
            async with background(self._mirror.run()):
                while True:
                    self._changed.clear()
                    await wait_for_event(self._changed, await self._turn())
        finally:
            self._claim, self._is_unshared = (), False
            self._verdicts.clear()

    async def resign(self) -> None:
        """Once all work has stopped, so that the others need not wait."""
        with contextlib.suppress(TiphysError, TimeoutError):
            async with asyncio.timeout(2):
                await self._api.delete(self._name)

    async def _turn(self) -> float:
        """Gives the seconds until the next."""
        try:
            async with asyncio.timeout(_REQUEST_SECONDS):
                if self._has_lease:
                    await self._renew()
                await self._mirror.current()
                await self._evict_the_dead()
                if not self._has_lease:
                    await self._join()
        except (TiphysError, TimeoutError) as error:
            log.debug("the lease will be tried again: %s", error)
            is_refused = isinstance(error, ApiError) and error.status == 403
            if is_refused and not self.has_had_company and not self._is_unshared:
                log.info("without the right to Leases, run only one replica")  # Permits warns of it
                self._is_unshared = True
                self._tell()
            return _RENEW_SECONDS if is_refused else _RETRY_SECONDS
        return 0.05 if self._claim != self._members else 1 if len(self._claims) > 1 else _RENEW_SECONDS

    @property
    def _members(self) -> Members:
        return tuple(sorted({*self._claims, self._name}))

    async def _join(self) -> None:
        began, members = uptime(), self._members
        with contextlib.suppress(AlreadyExists):  # the reply to an earlier try was lost
            await self._api.create(self._name, self._process, members)
            self._renewed_at = began
        self._claim, self._has_lease, self._has_started, self._is_unshared = members, True, True, False
        self._tell()

    async def _renew(self) -> None:
        claim, news, began, was_fresh = self._next_claim(), self._news, uptime(), self.is_fresh
        is_shown = claim == self._claim == self._claims.get(self._name) and news == self._sent_news
        if is_shown and began < self._renewed_at + _RENEW_SECONDS:
            return
        if claim != self._claim:
            self._claim = claim
            self._tell()
        self._sent_news = news
        try:
            await self._api.renew(self._name, claim, news)
        except NotFound:
            self._start_over()
            return
        was_fresh = was_fresh and self.is_fresh and not self._is_unshared
        self._renewed_at, self._is_unshared = began, False
        if not was_fresh:
            # What kept us from renewing may have kept the others from it too.
            self._seen_at = dict.fromkeys(self._seen_at, uptime())
            self._tell()

    def _next_claim(self) -> Members:
        """Runs of the apps that go to another replica are given time to end."""
        members, now = self._members, uptime()
        if members == self._claim or not any(
            self.claims(name) and winner(members, name) != self._name for name in self._busy()
        ):
            self._draining_since = 0
            return members
        self._draining_since = self._draining_since if self._draining_since > 0 else now
        return members if now > self._draining_since + _DRAIN_SECONDS else self._claim

    async def _evict_the_dead(self) -> None:
        for lease in [lease for lease in self._mirror.items.values() if lease and lease.name != self._name]:
            is_late = uptime() > self._seen_at.get(lease.name, math.inf) + LEASE_SECONDS
            process = lease.process
            is_gone = process and (
                self._process.has_outlived(process) or (not self._has_started and self._process.succeeds(process))
            )
            if is_late or is_gone:
                with contextlib.suppress(Conflict, NotFound):
                    await self._api.delete(lease.name, lease.version)
                    log.info("the replica %s has %s", lease.name, "gone" if is_gone else "not renewed its lease")

    def _start_over(self) -> None:
        log.warning("the lease of this replica was taken away; it joins anew")
        self._name, self._claim, self._has_lease = _new_name(), (), False
        self._renewed_at = -float(LEASE_SECONDS)
        self._on_evicted()
        self._tell()

    def _on_lease(self, old: Lease | None, new: Lease | None) -> None:
        if new:
            self._seen_at[new.name], self._claims[new.name] = uptime(), new.members
        elif old:
            del self._seen_at[old.name], self._claims[old.name]
            if old.name == self._name:
                self._start_over()
        if old and new and new.name != self._name:
            self.has_had_company = True
            if missed := new.news.total - old.news.total:
                self._on_news(_unheard(old.news, new.news) if missed <= _MOST_NEWS else None)
        if not old or not new or old.members != new.members:
            self._changed.set()
            self._tell()

    def _tell(self) -> None:
        self._verdicts.clear()
        self.changed_at = time.monotonic()
        for listener in list(self.listeners):
            listener()


def _unheard(before: News, now: News) -> set[str]:
    return set(now.latest[before.total - now.total :]) if now.total > before.total else set()


def _new_name() -> str:
    host = re.sub(r"[^a-z0-9]+", "-", socket.gethostname().lower())[:60].strip("-")
    return f"tiphys-{host}-{secrets.token_hex(4)}"
