"""Looks at every version of each app that has subscriptions, so that no brief state is missed."""

import asyncio
import contextlib
import logging
import time

from tiphys.controller.events import Events
from tiphys.controller.installation import Installation
from tiphys.controller.notifications.composer import Composer, project_of
from tiphys.controller.notifications.configuration import Configuration
from tiphys.controller.notifications.ledger import Ledger
from tiphys.controller.notifications.notice import Followed, Notice
from tiphys.controller.notifications.outbox import Outbox
from tiphys.controller.notifications.senders import Senders
from tiphys.controller.replicas import Replicas
from tiphys.controller.world import World
from tiphys.engine.notifications.memory import Memory
from tiphys.engine.notifications.settings import CONFIG_NAME
from tiphys.engine.notifications.subscriptions import Subscriptions, subscribing, subscriptions_of
from tiphys.engine.notifications.triggers import as_deleted, unseen_start
from tiphys.host.concurrency import wait_for_event
from tiphys.model.application import SKIP_RECONCILE, Application
from tiphys.model.errors import TiphysError
from tiphys.model.objects import annotations_of
from tiphys.scripts.pool import Scripts

log = logging.getLogger(__name__)

_CLOCK_SECONDS = 15  # for triggers that use time.Now
_APPS_AT_A_TIME, _MOST_CACHED = 50, 5000


class Notifier:
    def __init__(self, installation: Installation, world: World, events: Events, replicas: Replicas) -> None:
        self._installation, self._events, self._replicas = installation, events, replicas
        self._configuration = Configuration(world.client, installation.api.namespace, self._on_configuration)
        self._tasks, self._review_is_due = asyncio.TaskGroup(), asyncio.Event()
        self._ledger = Ledger(installation, replicas, self._tasks)
        scripts = Scripts()  # not the workers that health checks wait for
        self._outbox = Outbox(
            self._tasks,
            lambda: self._configuration.settings,
            Composer(installation, world, scripts),
            Senders(scripts),
            self._ledger,
            events,
        )
        self._followed: dict[str, Followed] = {}
        self._subscriptions: dict[object, Subscriptions] = {}  # by all that they depend on
        self._faults: set[str] = set()

    async def run(self) -> None:
        async with self._tasks:
            self._tasks.create_task(self._configuration.run())
            await self._wait_for_projects()
            self._installation.app_watchers.append(self._on_app)
            self._installation.settings_watchers.append(self._review_is_due.set)
            self._replicas.listeners.add(self._on_replicas)
            try:
                while True:
                    self._review_is_due.clear()
                    await self._review()
                    uses_clock = self._configuration.settings.uses_clock
                    await wait_for_event(self._review_is_due, _CLOCK_SECONDS if uses_clock else None)
            finally:
                self._installation.app_watchers.remove(self._on_app)

    async def _wait_for_projects(self) -> None:
        while True:
            with contextlib.suppress(TiphysError):
                return await self._installation.current()
            await asyncio.sleep(1)

    async def _review(self) -> None:
        for count, name in enumerate([app.name for app in self._installation.all_apps()], 1):
            if app := self._installation.app(name):
                self._on_app(app, app)
            if count % _APPS_AT_A_TIME == 0:
                await asyncio.sleep(0)

    def _on_configuration(self) -> None:
        faults = set(self._configuration.settings.faults.values())
        for fault in sorted(faults - self._faults):
            log.warning("%s: %s", CONFIG_NAME, fault)
        self._faults = faults
        self._subscriptions.clear()
        for followed in self._followed.values():
            followed.memory.noticed -= followed.failed
            followed.failed.clear()
        self._review_is_due.set()

    def _on_replicas(self) -> None:
        self._followed = {name: one for name, one in self._followed.items() if self._ledger.is_ours(one)}
        self._review_is_due.set()

    def _on_app(self, old: Application | None, new: Application | None) -> None:
        try:
            if old and (not new or new.uid != old.uid):
                self._look(as_deleted(old, time.time()), None)
                if followed := self._followed.pop(old.name, None):
                    followed.is_gone = True
                old = None
            if new:
                self._look(new, old)
        except Exception:  # this runs inside the controller's writes, which must go on
            log.exception("cannot work out the notifications of an app")

    def _look(self, app: Application, old: Application | None) -> None:
        followed, wanted = self._followed.get(app.name), self._wanted_by(app)
        if not followed or not self._ledger.is_ours(followed):
            self._followed.pop(app.name, None)
            if not wanted or not self._replicas.owns(app.name):
                return
            followed = self._followed[app.name] = Followed(app, Memory.of(app))
        followed.app = app
        for notice in list(followed.waiting):
            notice.see(app)
        if wanted:
            for version in filter(None, (old and unseen_start(old, app), app)):
                self._notice(followed, version, wanted)
            self._ledger.tidy(followed)

    def _notice(self, followed: Followed, app: Application, wanted: Subscriptions) -> None:
        settings, project = self._configuration.settings, project_of(app, self._installation)
        for news in followed.memory.look(app, wanted, settings, project, time.time()):
            self._outbox.post(Notice(followed, news, app))
        for fault in (*wanted.faults, *followed.memory.faults):
            if fault not in followed.reported and len(followed.reported) < 100:
                followed.reported.add(fault)
                self._events.emit(app, "SubscriptionFailed", f"A subscription does not work: {fault}", warning=True)

    def _wanted_by(self, app: Application) -> Subscriptions | None:
        settings, annotations = self._configuration.settings, app.annotations
        asked = subscribing(annotations) + subscribing(annotations_of(self._installation.project(app.project) or {}))
        if not (asked or settings.subscriptions) or not self._configuration.is_known:
            return None
        if annotations.get(SKIP_RECONCILE) == "true":
            return None
        labels = app.section("metadata", "labels") if settings.subscriptions else {}
        key = (tuple(asked), tuple(labels.items()))
        if key not in self._subscriptions:
            if len(self._subscriptions) >= _MOST_CACHED:
                self._subscriptions.clear()
            self._subscriptions[key] = subscriptions_of(asked, labels, settings)
        return self._subscriptions[key] if any(self._subscriptions[key]) else None
