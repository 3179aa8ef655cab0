"""The controller: it turns changes in Git, in the cluster and in its own namespace into runs of the right apps."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Collection
from pathlib import Path

from tiphys.controller.app_sets import USER_PREFIX, AppSets
from tiphys.controller.events import Events
from tiphys.controller.headlines import Headlines
from tiphys.controller.installation import Installation, is_forbidden
from tiphys.controller.neighbours import Neighbours
from tiphys.controller.notifications import Notifier
from tiphys.controller.permits import Permits, resources_of
from tiphys.controller.poller import Poller
from tiphys.controller.reconciler import Reconciler, Surroundings
from tiphys.controller.record import Overtaken, Record
from tiphys.controller.replicas import Replicas
from tiphys.controller.scheduler import Scheduler
from tiphys.controller.world import World
from tiphys.engine.comparison import Comparison
from tiphys.engine.grants import Need
from tiphys.engine.needs import Places, is_deployed_here, recorded_places
from tiphys.engine.status import status_of
from tiphys.host.concurrency import background, wait_for_event
from tiphys.kube.cache import ClusterCache
from tiphys.kube.client import Client
from tiphys.kube.discovery import APPLICATIONS, DEFINITIONS, Discovery
from tiphys.kube.errors import ApiError
from tiphys.kube.mirror import Mirror
from tiphys.model.application import REFRESH, SKIP_RECONCILE, Application
from tiphys.model.errors import TiphysError
from tiphys.model.live import UNKNOWN
from tiphys.model.objects import Json, dig
from tiphys.model.settings import HealthScript
from tiphys.model.source import repository_identity, revisions_in
from tiphys.sources.remote import Remote
from tiphys.sources.remotes import Remotes

log = logging.getLogger(__name__)

_SWEEP_SECONDS = 3600
_DISCOVERY_SECONDS = 180


class Controller:
    def __init__(
        self, client: Client, namespace: str, cache_folder: Path, health_scripts: tuple[HealthScript, ...] = ()
    ) -> None:
        self.installation = Installation(client, namespace, self._on_app, self._on_settings)
        self.app_listeners: set[Callable[[str], None]] = set()  # told the name of each app that changes
        self.permits = Permits(client, namespace, self._used_resources, self._on_permits)
        self._to_write_status = Need("patch", APPLICATIONS.kind.group, APPLICATIONS.plural, namespace)
        self._tasks = asyncio.TaskGroup()
        self._scheduler = Scheduler(self._tasks, self._reconcile)
        self._remotes = Remotes(cache_folder, self._on_remote)
        self._poller = Poller(self._remotes, lambda: self.installation.settings, self._on_polled)
        self._discovery = Discovery(client)
        self._cache = ClusterCache(client, self._discovery, self._tasks, self._wake_if_known)
        self.world = World(client, self._discovery, self._cache, self._remotes, health_scripts)
        self._headlines = Headlines(self._wake_if_known)
        self._neighbours = Neighbours(self.installation, self._remotes, self._wake_if_known, self._relist)
        self.events = Events(client)
        self.replicas = Replicas()
        self.app_sets = AppSets(self.installation, self.world, self.events, self.replicas)
        self._notifier = Notifier(self.installation, self.world, self.events, self.replicas)
        self._around = Surroundings(
            self.world,
            self._cache,
            self.installation,
            self.events,
            self._headlines,
            self._neighbours,
            asyncio.Event(),
        )
        self._reconcilers: dict[str, Reconciler] = {}
        self._deleted: dict[str, Application] = {}
        self._asked_at: dict[str, float] = {}  # when each app last gave us reason to list its refs anew
        self._sweep_is_due, self._kinds_changed = asyncio.Event(), asyncio.Event()
        self._changed_groups: set[str] = set()
        self._definitions = Mirror(
            client, DEFINITIONS.path(), _definition_version, self._on_definition, metadata_only=True
        )

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with background(self._run()):
            try:
                yield
            finally:
                await self.events.drain()

    def refresh_repositories(self, urls: Collection[str]) -> None:
        """Look at once for news in the repositories that these addresses stand for."""
        pushed, now = set(map(repository_identity, urls)), time.monotonic()
        for remote in self._remotes.all():
            if repository_identity(remote.address.url) in pushed:
                self._relist(remote, now)

    def _relist(self, remote: Remote, after: float) -> None:
        self._tasks.create_task(remote.relist(after))

    async def _run(self) -> None:
        async with self._tasks:
            for service in (self._scheduler, self.installation, self._poller, self.events, self._definitions):
                self._tasks.create_task(service.run())
            self._tasks.create_task(self.permits.run())
            self._tasks.create_task(self.app_sets.run())
            self._tasks.create_task(self._notifier.run())
            self._tasks.create_task(self._headlines.run())
            self._tasks.create_task(self._follow_kinds())
            await self._sweep_now_and_then()

    async def _reconcile(self, name: str) -> float | None:
        if not await self._may_reconcile(name):
            return None
        if gone := self._deleted.get(name):
            await self._forget(gone)
        app = self.installation.app(name)
        if not app or app.annotations.get(SKIP_RECONCILE) == "true":
            return None
        if name not in self._reconcilers:
            self._reconcilers[name] = Reconciler(self._around)
            self._reconcilers[name].comparer.listed_after = 0
        comparer = self._reconcilers[name].comparer
        comparer.listed_after = max(comparer.listed_after, self._asked_at.get(name, 0))
        return await self._reconcilers[name].reconcile(app)

    async def _may_reconcile(self, name: str) -> bool:
        """After a no, the grant wakes every app."""
        await self.permits.known()
        if self.permits.lack(self._to_write_status):
            return False
        try:
            await self.installation.current()
        except ApiError as error:
            if not is_forbidden(error):
                raise
            await self._show_unknown(name, str(error))
            return False
        return True

    async def _show_unknown(self, name: str, reason: str) -> None:
        app = self.installation.app(name)
        if app and app.annotations.get(SKIP_RECONCILE) != "true":
            status = status_of(app, Comparison(app).with_error("ComparisonError", reason), (), time.time())
            with contextlib.suppress(Overtaken, ApiError):
                await Record(app, self.installation, self.events).save(status)

    async def _used_resources(self) -> Places:
        with contextlib.suppress(ApiError):
            await self._discovery.refresh(after=0)
        with contextlib.suppress(TiphysError):
            await self.installation.current()
        unseen = [app for app in self.installation.all_apps() if not self._cache.knows(app.name)]
        recorded = {place for app in unseen if is_deployed_here(app) for place in recorded_places(app)}
        return resources_of(self._discovery, self.installation.settings, recorded | self._cache.places())

    def _on_permits(self, lost: set[Need], gained: set[Need]) -> None:
        if lost:  # each watch then meets the server's own verdict
            self.installation.reopen_watches()
            self._cache.reopen_watches()
        if gained:
            self._sweep_is_due.set()
            self._on_settings()

    async def _forget(self, app: Application) -> None:
        if reconciler := self._reconcilers.get(app.name):
            await reconciler.release_hooks(app)
            del self._reconcilers[app.name]
            self.events.emit(app, "ResourceDeleted", "The application was deleted")
        del self._deleted[app.name]
        self._cache.forget(app.name)
        self._headlines.forget(app.name)
        self._remotes.keep_only(app.name, set())
        if not self.installation.app(app.name):
            self._asked_at.pop(app.name, None)

    def _on_app(self, old: Application | None, new: Application | None) -> None:
        if changed := new or old:
            for listener in self.app_listeners:
                listener(changed.name)
        if old and (not new or new.uid != old.uid):
            self._deleted[old.name] = old
            self._neighbours.forget(old.name)
            self._scheduler.wake(old.name)
            old = None
        if new:
            self._neighbours.note_app(new)
            if not old or _asks_for_git(old, new):
                self._asked_at[new.name] = time.monotonic()
            self._scheduler.wake(new.name)

    def _on_settings(self) -> None:
        if self._cache.configure(self.installation.settings):
            self._sweep_is_due.set()
        self._poller.reconsider()
        for app in self.installation.all_apps():
            self._scheduler.wake(app.name)

    def _on_remote(self, remote: Remote) -> None:
        self._poller.reconsider()
        for name in self._remotes.users_of(remote):
            if name.startswith(USER_PREFIX):
                self.app_sets.on_repository(name)
            else:
                self._tasks.create_task(self._offer(name))

    async def _offer(self, name: str) -> None:
        """Wake the app at once if a new commit touches it. Otherwise it has only a new revision to show."""
        app, reconciler = self.installation.app(name), self._reconcilers.get(name)
        revisions = None
        if app and reconciler and app.text("status", "sync", "status") != UNKNOWN and not app.is_syncing:
            with contextlib.suppress(Exception):  # the app's own run meets it again, and reports it
                revisions = await reconciler.comparer.same_render_at(reconciler.subject(app))
        if not app or revisions is None:
            self._scheduler.wake(name)
        elif revisions != revisions_in(app.section("status", "sync")):
            self._scheduler.wake_when_idle(name)

    def _on_polled(self, remote: Remote) -> None:
        for name in self._remotes.users_of(remote):
            if name.startswith(USER_PREFIX):
                self.app_sets.on_repository(name)
            elif reconciler := self._reconcilers.get(name):
                reconciler.polled = not remote.failures
                self._scheduler.wake_when_idle(name)

    def _on_definition(self, old: tuple[str, str] | None, new: tuple[str, str] | None) -> None:
        if old and new:
            self._changed_groups.add(new[0].partition(".")[2])
        self._kinds_changed.set()

    def _wake_if_known(self, name: str) -> None:
        if name in self._reconcilers:
            self._scheduler.wake(name)

    async def _follow_kinds(self) -> None:
        """Discovery trails the CRDs, so after a change it is read twice."""
        seen = 0
        while True:
            await wait_for_event(self._kinds_changed, _DISCOVERY_SECONDS)
            self._kinds_changed.clear()
            groups, self._changed_groups = self._changed_groups, set()
            for pause in (0.2, 1):
                await asyncio.sleep(pause)
                with contextlib.suppress(TiphysError):
                    await self._discovery.refresh()
                if seen != self._discovery.changes:
                    seen = self._discovery.changes
                    for name, reconciler in self._reconcilers.items():
                        if reconciler.needs_discovery:
                            self._scheduler.wake_when_idle(name)
            # With another schema, the server may keep a field that it used to drop.
            for name in {name for group in groups for name in self._cache.users_of(group)} & self._reconcilers.keys():
                self._reconcilers[name].comparer.verdicts.clear()
                self._scheduler.wake_when_idle(name)

    async def _sweep_now_and_then(self) -> None:
        while True:
            try:
                await self.installation.current()
                self._sweep_is_due.clear()
                await self._cache.sweep()
            except TiphysError as error:
                log.debug("the sweep will be tried again: %s", error)
                await asyncio.sleep(2)
            else:
                self._around.swept.set()
                await wait_for_event(self._sweep_is_due, _SWEEP_SECONDS)


def _definition_version(body: Json) -> tuple[str, str]:
    return body["metadata"]["name"], body["metadata"]["resourceVersion"]


def _asks_for_git(old: Application, new: Application) -> bool:
    refresh = new.annotations.get(REFRESH)
    paths = (("spec", "source"), ("spec", "sources"), ("metadata", "deletionTimestamp"))
    is_changed = any(dig(old.body, *path) != dig(new.body, *path) for path in paths)
    return is_changed or refresh not in (None, old.annotations.get(REFRESH))
