"""One cluster that apps deploy to: its watches, its kinds, and whether it answers."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from tiphys.controller.orphans import Orphans
from tiphys.controller.scheduler import Scheduler
from tiphys.controller.world import World
from tiphys.host.concurrency import until_event, wait_for_event
from tiphys.kube.cache import ClusterCache
from tiphys.kube.connections import ANSWER_SECONDS, Link
from tiphys.kube.discovery import DEFINITIONS
from tiphys.kube.errors import ClusterUnavailable
from tiphys.kube.mirror import Mirror
from tiphys.model.clusters import Cluster
from tiphys.model.errors import TiphysError
from tiphys.model.objects import Json
from tiphys.model.settings import Settings

log = logging.getLogger(__name__)

_FIRST_SWEEP_SECONDS, _SWEEP_SECONDS = 10, 3600
_DISCOVERY_SECONDS = 180
_HEARTBEAT_SECONDS, _HEARTBEAT_SECONDS_WHEN_DOWN = 5, 2
_LONGEST_PATIENCE = 130  # a credential plugin may take two minutes


class Tenant(NamedTuple):
    """What a site needs of each app on it."""

    needs_discovery: Callable[[], bool]
    forget_verdicts: Callable[[], None]


class Site:
    def __init__(
        self,
        link: Link,
        shared: World,
        tasks: asyncio.TaskGroup,
        wake: Callable[[str], None],
        scheduler: Scheduler,
    ) -> None:
        self.cluster, self._link = link.cluster, link
        self.cache = ClusterCache(link, tasks, wake, self.connect)
        self.world = replace(shared, client=link.client, discovery=link.discovery, live_state=self.cache)
        self.orphans = Orphans(link, lambda: self._settings, scheduler.wake_when_idle)
        self.tenants: dict[str, Tenant] = {}
        self.outage = ""
        self.back_at = -1.0  # when its last outage ended, on the monotonic clock
        self._tasks, self._wake, self._scheduler = tasks, wake, scheduler
        self._settings = Settings()
        self._task: asyncio.Task[None] | None = None
        self._is_checked, self._check_is_due = asyncio.Event(), asyncio.Event()
        self._is_swept, self._sweep_is_due = False, asyncio.Event()
        self._kinds_changed = asyncio.Event()
        self._changed_groups: set[str] = set()
        self._awaiting_sweep: set[str] = set()

    def start(self) -> None:
        self._task = self._task or self._tasks.create_task(self._run())

    def close(self) -> None:
        if self._task:
            self._task.cancel()
        self.cache.close()
        self._link.client.outage = ""
        self.outage = f"the Secret of {self.cluster} has changed"
        self._is_checked.set()

    def can_become(self, cluster: Cluster) -> bool:
        return (cluster.namespaces, cluster.cluster_resources) == (
            self.cluster.namespaces,
            self.cluster.cluster_resources,
        )

    def configure(self, link: Link, settings: Settings) -> None:
        if link.cluster != self.cluster:
            self._check_is_due.set()
        self.cluster, self._link, self._settings = link.cluster, link, settings.for_cluster(link.cluster.server)
        if self.cache.configure(self._settings):
            self.sweep_soon()

    def sweep_soon(self) -> None:
        self._sweep_is_due.set()

    def is_swept_for(self, app: str) -> bool:
        """Whether strays of every kind have been looked for. If not, the app is woken once they have."""
        if not self._is_swept:
            self._awaiting_sweep.add(app)
        return self._is_swept

    async def connect(self) -> None:
        if not self._is_checked.is_set():
            self.start()
            await self._is_checked.wait()
        if self.outage:
            raise ClusterUnavailable(self.outage)
        await self._link.discovery.refresh(after=0)

    def release(self, app: str) -> None:
        self.tenants.pop(app, None)
        self.cache.forget(app)
        self.orphans.forget(app)

    async def _run(self) -> None:
        async with asyncio.TaskGroup() as services:
            for service in (self._keep_checking, self._follow_kinds, self._sweep_now_and_then, self.orphans.run):
                services.create_task(service())
            if not self.cluster.objection_to(""):
                path, convert = DEFINITIONS.path(), _definition_version
                await Mirror(self._link.client, path, convert, self._on_definition, metadata_only=True).run()

    async def _keep_checking(self) -> None:
        """A watch of a cluster that has gone silent looks just like one with nothing to tell."""
        patience = ANSWER_SECONDS
        while not self.cluster.is_own:  # with our own down, no status can be written
            self._check_is_due.clear()
            began, runs_plugin = time.monotonic(), bool(self._link.client.access.plugin)
            try:
                await until_event(self._link.check(patience), self._check_is_due)
                outage = ""
            except ClusterUnavailable as error:
                outage = str(error)
            is_late = outage and time.monotonic() >= began + patience - 0.1 and runs_plugin
            patience = min(patience * 2, _LONGEST_PATIENCE) if is_late else ANSWER_SECONDS
            if not self._check_is_due.is_set():  # or the verdict is of credentials that have been replaced
                await self._take_verdict(outage)
            await wait_for_event(self._check_is_due, _HEARTBEAT_SECONDS_WHEN_DOWN if outage else _HEARTBEAT_SECONDS)
        self._is_checked.set()

    async def _take_verdict(self, outage: str) -> None:
        before, self.outage = self.outage, outage
        self._link.client.outage = outage
        self._is_checked.set()
        if outage and not before:
            log.warning("%s", outage)
            await self._link.client.hang_up()
        elif before and not outage:
            log.info("%s answers again", self.cluster)
            self.back_at = time.monotonic()
            self._kinds_changed.set()
        for app in self.tenants if outage != before else ():
            self._wake(app)

    def _on_definition(self, old: tuple[str, str] | None, new: tuple[str, str] | None) -> None:
        if old and new:
            self._changed_groups.add(new[0].partition(".")[2])
        self._kinds_changed.set()

    async def _follow_kinds(self) -> None:
        """Discovery trails the CRDs, so after a change it is read twice."""
        discovery, seen = self._link.discovery, 0
        while True:
            await wait_for_event(self._kinds_changed, _DISCOVERY_SECONDS)
            self._kinds_changed.clear()
            groups, self._changed_groups = self._changed_groups, set()
            for pause in (0.2, 1):
                await asyncio.sleep(pause)
                with contextlib.suppress(TiphysError):
                    await discovery.refresh()
                for app, tenant in self.tenants.items() if seen != discovery.changes else ():
                    if tenant.needs_discovery():
                        self._scheduler.wake_when_idle(app)
                seen = discovery.changes
            # With another schema, the server may keep a field that it used to drop.
            for app in {app for group in groups for app in self.cache.users_of(group)} & self.tenants.keys():
                self.tenants[app].forget_verdicts()
                self._scheduler.wake_when_idle(app)

    async def _sweep_now_and_then(self) -> None:
        # Apps go first, unless one waits to be deleted.
        latest = time.monotonic() + _FIRST_SWEEP_SECONDS
        while self._scheduler.running() and not self._awaiting_sweep and time.monotonic() < latest:  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        while True:
            try:
                await self.connect()
                self._sweep_is_due.clear()
                await self.cache.sweep()
            except TiphysError as error:
                log.debug("the sweep will be tried again: %s", error)
                await asyncio.sleep(2)
            else:
                self._is_swept = True
                while self._awaiting_sweep:
                    self._wake(self._awaiting_sweep.pop())
                await wait_for_event(self._sweep_is_due, _SWEEP_SECONDS)


def _definition_version(body: Json) -> tuple[str, str]:
    return body["metadata"]["name"], body["metadata"]["resourceVersion"]
