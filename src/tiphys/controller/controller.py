"""The controller: it turns changes in Git, in the cluster and in its own namespace into runs of the right apps."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Callable, Collection
from dataclasses import replace
from pathlib import Path

from tiphys.controller.app_sets import USER_PREFIX, AppSets
from tiphys.controller.echoes import News
from tiphys.controller.events import Events
from tiphys.controller.headlines import Headlines
from tiphys.controller.installation import Installation, is_forbidden
from tiphys.controller.neighbours import Neighbours
from tiphys.controller.notifications import Notifier
from tiphys.controller.permits import Permits, resources_of
from tiphys.controller.poller import Poller
from tiphys.controller.reconciler import Reconciler, Surroundings
from tiphys.controller.record import Overtaken, Record
from tiphys.controller.replicas import Replicas, topic_of
from tiphys.controller.scheduler import Scheduler
from tiphys.controller.sites import Sites
from tiphys.controller.world import Subject, World
from tiphys.engine.comparison import Comparison
from tiphys.engine.grants import Need
from tiphys.engine.needs import Requirement, is_deployed_here, recorded_places, requirements
from tiphys.engine.status import status_of
from tiphys.host.concurrency import background
from tiphys.kube.client import Client
from tiphys.kube.discovery import APPLICATIONS, Discovery
from tiphys.kube.errors import ApiError, Unreachable
from tiphys.model.application import IN_CLUSTER_SERVER, REFRESH, Application
from tiphys.model.errors import TiphysError
from tiphys.model.live import UNKNOWN
from tiphys.model.objects import dig
from tiphys.model.settings import HealthScript
from tiphys.model.source import repository_identity, revisions_in
from tiphys.sources.remote import Remote
from tiphys.sources.remotes import Remotes

log = logging.getLogger(__name__)


class Controller:
    def __init__(
        self, client: Client, namespace: str, cache_folder: Path, health_scripts: tuple[HealthScript, ...] = ()
    ) -> None:
        self.installation = installation = Installation(client, namespace, self._on_app, self._on_settings)
        self.app_listeners: set[Callable[[str], None]] = set()  # told the name of each app that changes
        self.permits = Permits(client, namespace, self._requirements, self._on_permits)
        self._to_write_status = Need("patch", APPLICATIONS.kind.group, APPLICATIONS.plural, namespace)
        self._tasks = asyncio.TaskGroup()
        self._scheduler = Scheduler(self._tasks, self._reconcile, self._server_of)
        self.is_busy = self._scheduler.is_busy
        self._remotes = Remotes(cache_folder, self._on_remote)
        self._poller = Poller(self._remotes, lambda: installation.settings, self._on_polled)
        world = World.at_home(client, Discovery(client), self._remotes, health_scripts)
        self.world = replace(world, known_apps=installation.all_apps)
        self.sites = Sites(installation, self.world, self._tasks, self._on_objects, self._scheduler)
        self.replicas = Replicas(client, namespace, self._scheduler.running, self._on_news, self._on_evicted)
        self.replicas.listeners.add(self._on_replicas)
        self._headlines = Headlines(self._wake_if_known, self._scheduler.is_behind)
        self.events = Events(client, self.is_busy)
        self.app_sets = AppSets(installation, self.world, self.events, self.replicas)
        self._neighbours = Neighbours(
            installation,
            self.app_sets,
            self._remotes,
            self.replicas.leaves_to_others,
            self._wake_if_known,
            self._relist,
            self.sites.back_at,
        )
        self._notifier = Notifier(installation, self.world, self.events, self.replicas)
        self._around = Surroundings(
            installation, self.replicas, self.events, self._headlines, self._neighbours, self._scheduler.wake
        )
        self._reconcilers: dict[str, Reconciler] = {}
        self._deleted: dict[str, Application] = {}
        self._deferred: set[str] = set()  # woken while this replica could not act on them
        self._asked_at: dict[str, float] = {}  # when each app last gave us reason to list its refs anew

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            async with background(self._run()):
                try:
                    yield
                finally:
                    await self.events.drain()
        finally:
            await self.replicas.resign()
            await self.sites.connections.close()

    def refresh_repositories(self, urls: Collection[str]) -> None:
        """Look at once for news in the repositories that these addresses stand for, on every replica."""
        pushed = set(map(repository_identity, urls))
        for identity in pushed:
            self.replicas.spread(identity)
        self._on_news(set(map(topic_of, pushed)))

    def _on_news(self, topics: set[str] | None) -> None:
        now = time.monotonic()
        for remote in self._remotes.all():
            if topics is None or topic_of(repository_identity(remote.address.url)) in topics:
                self._relist(remote, now)

    def _relist(self, remote: Remote, after: float) -> None:
        self._tasks.create_task(remote.relist(after))

    async def _run(self) -> None:
        async with self._tasks:
            for service in (
                *(self.replicas, self._scheduler, self.installation, self._poller, self.events),
                *(self.permits, self._headlines, self.app_sets, self._notifier),
            ):
                self._tasks.create_task(service.run())

    def _server_of(self, name: str) -> str:
        """So that the apps of a slow cluster queue only behind each other."""
        app = self.installation.app(name)
        return cluster.server if app and (cluster := self.installation.clusters.of(app)) else ""

    async def _reconcile(self, name: str) -> float | None:
        if not await self._may_reconcile(name):
            return None
        if gone := self._deleted.get(name):
            await self._forget(gone)
        app = self.installation.app(name)
        if not app or app.is_skipped:
            return None
        if not self.replicas.owns(name):
            self._deferred.add(name)
            return None
        subject, reconciler = self.installation.subject(app), self._reconcilers.get(name)
        if reconciler and reconciler.site is not self.sites.of(subject.cluster):
            self._retire(name)
        if name not in self._reconcilers:
            return await self._take_up(subject)
        assert reconciler
        reconciler.comparer.listed_after = max(reconciler.comparer.listed_after, self._asked_at.get(name, 0))
        return await reconciler.reconcile(subject)

    async def _take_up(self, subject: Subject) -> float | None:
        app = subject.app
        reconciler = self._reconcilers[app.name] = Reconciler(subject, self.sites.of(subject.cluster), self._around)
        # Whoever had it before may have seen a newer commit than we have.
        taken_at = self.replicas.changed_at if self.replicas.has_had_company else 0
        reconciler.comparer.listed_after = max(taken_at, self._asked_at.get(app.name, 0))
        if app.is_syncing and taken_at and await reconciler.catch_up(subject):
            return time.time()
        return await reconciler.reconcile(subject)

    async def _may_reconcile(self, name: str) -> bool:
        """After a no, the grant wakes every app."""
        await self.permits.known()
        if self.permits.lack(self._to_write_status):
            return False
        try:
            await self.installation.current()
            if "/" in name:
                await self.installation.guests.current(name.partition("/")[0])
        except ApiError as error:
            if not is_forbidden(error):
                raise
            await self._show_unknown(name, str(error))
            return False
        return True

    async def _show_unknown(self, name: str, reason: str) -> None:
        app, api = self.installation.app(name), self.installation.api
        if app and not app.is_skipped and not self.replicas.leaves_to_others(name):
            comparison = Comparison(app).with_error("ComparisonError", reason)
            with contextlib.suppress(Overtaken, ApiError):
                status = status_of(app, comparison, (), time.time(), api.namespace)
                await Record(app, self.installation, self.events, api).save(status)

    async def _requirements(self) -> list[Requirement]:
        installation, site = self.installation, self.sites.own
        with contextlib.suppress(ApiError):
            await self.world.discovery.refresh(after=0)
        with contextlib.suppress(TiphysError):
            await installation.current()
        clusters, places = installation.clusters, site.cache.places() if site else set()
        for app in installation.all_apps():
            if not (site and site.cache.knows(app.name)) and is_deployed_here(app, clusters):
                places.update(recorded_places(app))
        own = clusters.by_server.get(IN_CLUSTER_SERVER)
        used = resources_of(self.world.discovery, installation.settings, places, own)
        return requirements(installation.api.namespace, used, own)

    def _on_permits(self, lost: set[Need], gained: set[Need]) -> None:
        site = self.sites.own
        if lost:  # each watch then meets the server's own verdict
            self.installation.reopen_watches()
            if site:
                site.cache.reopen_watches()
        if gained:
            if site:
                site.sweep_soon()
            self._on_settings()

    def _on_replicas(self) -> None:
        for name in [name for name in self._reconcilers if not self.replicas.claims(name)]:
            self._retire(name)
            self._deferred.add(name)
        for name in list(filter(self.replicas.owns, self._deferred)):
            self._deferred.discard(name)
            self._scheduler.wake(name)

    def _on_evicted(self) -> None:
        """After a freeze, the watches may be far behind what others have done."""
        self.installation.reopen_watches(relist=True)
        for site in self.sites.all():
            site.cache.reopen_watches(relist=True)

    def _retire(self, name: str) -> None:
        if reconciler := self._reconcilers.pop(name, None):
            reconciler.is_retired = True
            self.sites.release(reconciler.site, name)
        self._headlines.forget(name)
        self._remotes.keep_only(name, set())
        self._neighbours.leave(name)

    async def _forget(self, app: Application) -> None:
        if reconciler := self._reconcilers.get(app.name):
            with contextlib.suppress(*([Unreachable] if reconciler.site.outage else [])):
                await reconciler.release_hooks(app)
            self.events.emit(app, "ResourceDeleted", "The application was deleted")
        del self._deleted[app.name]
        self._retire(app.name)
        if not self.installation.app(app.name):
            self._asked_at.pop(app.name, None)
            self._deferred.discard(app.name)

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
            if not old or old.section("spec") != new.section("spec"):
                self._neighbours.note_new_spec(new.name)
            self._neighbours.note_app(new)
            if not old or _asks_for_git(old, new):
                self._asked_at[new.name] = time.monotonic()
            if new.name in self._deferred:
                return
            if old and (reconciler := self._reconcilers.get(new.name)):
                reconciler.echoes.hear(News.APP)
            else:
                self._scheduler.wake(new.name)

    def _on_objects(self, name: str) -> None:
        if reconciler := self._reconcilers.get(name):
            reconciler.echoes.hear(News.OBJECTS)

    def _on_settings(self) -> None:
        self.sites.reconsider()
        self._poller.reconsider()
        for app in self.installation.all_apps():
            self._neighbours.note_app(app)  # its destination may stand for another cluster now
            self._scheduler.wake(app.name)

    def _on_remote(self, remote: Remote) -> None:
        self._poller.reconsider()
        self.replicas.spread(repository_identity(remote.address.url))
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
                revisions = await reconciler.comparer.same_render_at(self.installation.subject(app))
        if not app or revisions is None:
            self._scheduler.wake(name)
        elif revisions != revisions_in(app.section("status", "sync")):
            self._scheduler.wake_when_idle(name)

    def _on_polled(self, remote: Remote) -> None:
        for name in self._remotes.users_of(remote):
            if name.startswith(USER_PREFIX):
                self.app_sets.on_repository(name)
            elif reconciler := self._reconcilers.get(name):
                reconciler.reporter.polled = not remote.failures
                self._scheduler.wake_when_idle(name)

    def _wake_if_known(self, name: str) -> None:
        if name in self._reconcilers:
            self._scheduler.wake(name)


def _asks_for_git(old: Application, new: Application) -> bool:
    refresh = new.annotations.get(REFRESH)
    paths = (("spec", "source"), ("spec", "sources"), ("metadata", "deletionTimestamp"))
    is_changed = any(dig(old.body, *path) != dig(new.body, *path) for path in paths)
    return is_changed or refresh not in (None, old.annotations.get(REFRESH))
