"""ApplicationSets: which set is looked at when."""

import asyncio
import math
import time
from collections.abc import Iterator
from typing import NamedTuple

from tiphys.controller.app_sets.reconciler import SetReconciler
from tiphys.controller.app_sets.watch import SetWatch
from tiphys.controller.app_sets.writing import Outdated, Writer
from tiphys.controller.events import Events
from tiphys.controller.installation import Installation
from tiphys.controller.replicas import Replicas
from tiphys.controller.scheduler import Scheduler
from tiphys.controller.world import World
from tiphys.engine.app_sets.updates import matters_to_sets
from tiphys.kube.errors import Unreachable
from tiphys.model.app_set import SET_REFRESH, AppSet, set_of
from tiphys.model.application import Application

USER_PREFIX = "set:"  # of a set's name among the users of a repository, and among what replicas own

_REPEAT_SECONDS = 0.2


class SetStanding(NamedTuple):
    """For an app that must know whether a set is about to make or change apps. Times are on the monotonic clock."""

    app_set: AppSet
    user: str
    asked_at: float  # when its spec last changed
    ran_at: float | None  # when its last whole run began; None if another replica has it


class AppSets:
    def __init__(self, installation: Installation, world: World, events: Events, replicas: Replicas) -> None:
        self._installation, self._world, self._events, self._replicas = installation, world, events, replicas
        self._tasks = asyncio.TaskGroup()
        self._scheduler = Scheduler(self._tasks, self._reconcile)
        self.watch = SetWatch(world.client, world.discovery, installation.api.namespace, self._on_set)
        self._reconcilers: dict[str, SetReconciler] = {}  # of the sets that are ours, by user
        self._asked_at: dict[str, float] = {}
        installation.app_watchers.append(self._on_app)
        installation.settings_watchers.append(self._on_settings)
        replicas.listeners.add(self._on_replicas)

    async def run(self) -> None:
        async with self._tasks:
            self._tasks.create_task(self._scheduler.run())
            await self.watch.run()

    def on_repository(self, user: str) -> None:
        """A repository that this user reads has news, or has been polled."""
        self._scheduler.wake(user)

    def standings(self) -> Iterator[SetStanding]:
        for app_set in (one for one in self.watch.all() if not one.is_deleting):
            reconciler = self._reconcilers.get(user := USER_PREFIX + app_set.name)
            ran_at = reconciler.ran_at if reconciler else -math.inf
            is_elsewhere = self._replicas.leaves_to_others(user)
            yield SetStanding(app_set, user, self._asked_at.get(user, 0), None if is_elsewhere else ran_at)

    async def _reconcile(self, user: str) -> float | None:
        name = user.removeprefix(USER_PREFIX)
        if self.watch.get(name) and self._replicas.owns(user):
            await self._installation.current()
            await self.watch.current()
        if not (app_set := self.watch.get(name)) or not self._replicas.owns(user):
            self._reconcilers.pop(user, None)
            self._world.remotes.keep_only(user, set())
            return None
        writer = Writer(app_set, self.watch, self._installation, self._events, lambda: self._replicas.owns(user))
        reconciler, began = self._reconciler(user), time.monotonic()
        try:
            return await reconciler.reconcile(writer)
        except Outdated:
            writer.must_repeat = True
            return time.time() + _REPEAT_SECONDS
        except Unreachable:
            writer.met_outage = True
            raise
        finally:
            if not (writer.must_repeat or writer.met_outage):  # a broken set, though, holds up no prune
                reconciler.ran_at = began

    def _reconciler(self, user: str) -> SetReconciler:
        if user not in self._reconcilers:  # another replica may have acted on a newer commit than we have listed
            self._reconcilers[user] = SetReconciler(user, self._installation, self._world, time.monotonic())
        return self._reconcilers[user]

    def _wake(self, user: str, *, regenerate: bool = False, relist: bool = False) -> None:
        if reconciler := self._reconcilers.get(user):
            reconciler.must_compare = True
            reconciler.is_stale |= regenerate
            reconciler.listed_after = time.monotonic() if relist else reconciler.listed_after
        self._scheduler.wake(user)

    def _on_set(self, old: AppSet | None, new: AppSet | None) -> None:
        if old and new and old.asks_the_same_as(new):
            is_refresh = new.annotations.get(SET_REFRESH) not in (None, old.annotations.get(SET_REFRESH))
            if old.annotations != new.annotations:
                self._wake(USER_PREFIX + new.name, regenerate=is_refresh, relist=is_refresh)
        elif changed := new or old:
            self._asked_at[user := USER_PREFIX + changed.name] = time.monotonic()
            if not new:
                del self._asked_at[user]
            self._wake(user, regenerate=True, relist=True)

    def _on_app(self, old: Application | None, new: Application | None) -> None:
        if not self._reconcilers or not (app := new or old) or (old and new and not matters_to_sets(old, new)):
            return
        owners = {USER_PREFIX + set_of(version) for version in (old, new) if version}
        for user, reconciler in self._reconcilers.items():
            if user in owners or reconciler.wants(app.name):
                self._wake(user)

    def _on_settings(self) -> None:
        for user in self._reconcilers:
            self._wake(user, regenerate=True)

    def _on_replicas(self) -> None:
        for user in (USER_PREFIX + app_set.name for app_set in self.watch.all()):
            if self._replicas.owns(user) != (user in self._reconcilers):
                self._wake(user, regenerate=True, relist=True)
