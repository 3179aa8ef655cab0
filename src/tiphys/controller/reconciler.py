"""One app's reconcile loop: compare, sync if asked or due, and write the status."""

import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from tiphys.controller.automation import Automation
from tiphys.controller.chronicle import Chronicle
from tiphys.controller.comparer import Comparer, recorded_objects
from tiphys.controller.deletion import Deleter
from tiphys.controller.echoes import Echoes, News
from tiphys.controller.events import Events
from tiphys.controller.executor import Executor
from tiphys.controller.headlines import Headlines
from tiphys.controller.installation import Installation
from tiphys.controller.neighbours import Neighbours
from tiphys.controller.operations import OperationRunner
from tiphys.controller.record import Overtaken, Record
from tiphys.controller.replicas import Replicas
from tiphys.controller.reporter import Reporter
from tiphys.controller.safe_steps import SafeSteps
from tiphys.controller.site import Site, Tenant
from tiphys.controller.world import Subject
from tiphys.engine import operation_state as states
from tiphys.engine.auto_sync import Decision, after_heal
from tiphys.engine.comparison import Comparison
from tiphys.engine.holds import review_holds
from tiphys.engine.teardown import OUR_FINALIZERS
from tiphys.host.concurrency import map_concurrently
from tiphys.kube.errors import Unreachable
from tiphys.model.application import REFRESH, Application
from tiphys.model.directives import HOOK_FINALIZER
from tiphys.model.errors import TiphysError
from tiphys.model.live import HEALTHY, SYNCED
from tiphys.model.objects import Json, ResourceKey
from tiphys.model.operation import SUCCEEDED
from tiphys.model.pause import pause_at


@dataclass(frozen=True)
class Surroundings:
    installation: Installation
    replicas: Replicas
    events: Events
    headlines: Headlines
    neighbours: Neighbours
    wake: Callable[[str], None]


class Reconciler:
    def __init__(self, subject: Subject, site: Site, surroundings: Surroundings) -> None:
        self.site, self._subject, self._name, self._around = site, subject, subject.app.name, surroundings
        self.echoes = Echoes(lambda: surroundings.wake(self._name))
        self.is_retired = False  # for good: another replica may have acted since
        home = site.world.home.fenced(self._fence)
        client = home if site.world.client is site.world.home else site.world.client.fenced(self._fence)
        self._world = world = replace(site.world, home=home, client=client)
        self._api = replace(surroundings.installation.api, client=home)
        self.comparer = Comparer(world)
        self.reporter = Reporter(
            surroundings.installation, surroundings.headlines, site.orphans, self.comparer, self.subject
        )
        self._chronicle = Chronicle(world, self.comparer, surroundings.events)
        self._automation = Automation(world, self.comparer, surroundings.neighbours, surroundings.installation.app)
        site.tenants[self._name] = Tenant(lambda: self.reporter.needs_discovery, self.comparer.verdicts.clear)
        self._attempt: tuple[object, SafeSteps] | None = None
        self._deleting_since = 0.0

    def subject(self, app: Application) -> Subject:
        """The same for the length of a run, whose cluster must not change under it."""
        if self._subject.app is not app:
            self._subject = replace(self._subject, app=app)
        return self._subject

    async def reconcile(self, subject: Subject) -> float | None:
        """Gives the time at which to run again, if no watch will tell."""
        app, self._subject = subject.app, subject
        record = Record(app, self._around.installation, self._around.events, self._api)
        try:
            wake_at = await (self._delete(record) if app.deleting_since else self._keep(record))
        except Overtaken:
            return time.time() + 1  # in case the watch has nothing more to tell
        except Exception as error:
            await self.reporter.report_trouble(record, error)
            raise
        self.reporter.troubled_since = None
        return wake_at

    async def catch_up(self, subject: Subject) -> bool:
        """For a sync that another replica began, whose last writes our watches may not have brought yet.

        Whether the app itself was out of date.
        """
        app = subject.app
        hooks = {ResourceKey.from_row(row) for row in app.sync_results if row.get("hookType")}
        with contextlib.suppress(TiphysError):
            for key, kind in recorded_objects(app).items():
                if key in hooks and subject.reaches(key):
                    await self.site.cache.reload(kind, key)
        if newest := await self._api.find(app.name):
            self._around.installation.note(newest)
        return not newest or newest.version != app.version

    async def release_hooks(self, app: Application) -> None:
        """Our finalizer must not outlive the sync that needed it, however that ended."""
        held = [found for found in self.site.cache.tracked_by(app.name) if HOOK_FINALIZER in found.finalizers]
        if held:
            await map_concurrently(self._executor(app).release, held)

    def _fence(self) -> None:
        replicas = self._around.replicas
        if self.is_retired or not replicas.claims(self._name):
            raise Unreachable("the app has gone to another replica")
        if not replicas.is_fresh:
            raise Unreachable("the lease of this replica has not been renewed")

    async def _keep(self, record: Record) -> float | None:
        await self._take_refresh(record.app)
        await self._chronicle.record_pause(record.app)
        comparison = await self._compare(record.app)
        decision = await self._automation.decide(self.subject(record.app), comparison, self._chronicle.fights)
        pause = pause_at(record.app, time.time())
        times = [decision.wake_at, pause and pause.until]
        if decision.operation or decision.resumes or record.app.is_syncing:
            with self.echoes.held(News.APP, News.OBJECTS):
                times.append(await self._sync(record, comparison, decision))
        else:
            if not (decision.awaited or decision.wake_at):
                self._around.neighbours.note_no_sync(self._name)
            with self.echoes.held(News.APP):
                before = record.app
                await self.reporter.save(record, comparison, decision.conditions)
                await self._settle(record, before, comparison)
        return min(filter(None, times), default=None)

    async def _settle(self, record: Record, before: Application, comparison: Comparison) -> None:
        """With nothing left to do, the run's own writes call for no other."""
        self._attempt = None
        if comparison.live is not None:
            await self.release_hooks(record.app)
        is_same = before.finalizers == record.app.finalizers and not record.has_caught_up
        is_same &= {**before.annotations, REFRESH: None} == {**record.app.annotations, REFRESH: None}
        if is_same and record.newest.version == record.app.version:
            self.echoes.drop()

    async def _compare(self, app: Application) -> Comparison:
        began, subject, neighbours = time.monotonic(), self.subject(app), self._around.neighbours
        comparison = await self.comparer.compare(subject)
        neighbours.publish(comparison, began)
        holds = review_holds(comparison, app, neighbours.family.around(app), subject.safeguards, time.time())
        return replace(comparison, holds=holds)

    async def _sync(self, record: Record, comparison: Comparison, decision: Decision) -> float | None:
        before = record.app
        runner = self._runner(record, lambda state: self.reporter.save(record, comparison, decision.conditions, state))
        await runner.advance(comparison, decision)
        if decision.healed:
            self._chronicle.fights = after_heal(self._chronicle.fights, decision.healed, time.time())
        # The same write that ends a sync shows its effect, so no reader sees Succeeded beside a stale status.
        self.echoes.let_through(News.OBJECTS)
        status = record.app.status | {"operationState": runner.state}
        synced = record.app.with_body({"status": status, "operation": states.request_beside(record.app, runner.state)})
        effect = await self._compare(synced)
        await self.reporter.save(record, effect, decision.conditions, runner.state)
        is_over = runner.state.get("phase") == SUCCEEDED and not record.app.is_syncing and not decision.conditions
        if is_over and (effect.sync, effect.health, effect.revisions) == (SYNCED, HEALTHY, comparison.revisions):
            await self._settle(record, before, effect)
        return runner.wake_at

    async def _delete(self, record: Record) -> float | None:
        app, around = record.app, self._around
        self._deleting_since = self._deleting_since or time.monotonic()
        if not states.has_ended(app.operation_state):
            runner = self._runner(record, lambda state: record.save({"operationState": state}))
            await runner.terminate()
            await record.save({"operationState": runner.state}, {("operation",): None})
        subject, executor = self.subject(record.app), self._executor(record.app)
        if subject.clusters.lacks(app) and not around.installation.clusters_problem:
            await self._let_go(record)
            return None
        deleter = Deleter(
            record,
            subject,
            self.comparer,
            executor,
            around.neighbours,
            self.site,
            self._deleting_since,
            self.reporter.headline,
        )
        return await deleter.advance()

    async def _let_go(self, record: Record) -> None:
        """As in Argo CD: with its cluster's Secret gone, nothing of the app can be reached any more."""
        app = record.app
        if (kept := [name for name in app.finalizers if name not in OUR_FINALIZERS]) != app.finalizers:
            await record.save({}, {("metadata", "finalizers"): kept})
            message = "Its cluster is not registered, so the application's resources were left there"
            self._around.events.emit(app, "ResourcesLeft", message, warning=True)

    def _runner(self, record: Record, save: Callable[[Json], Awaitable[None]]) -> OperationRunner:
        subject, executor = self.subject(record.app), self._executor(record.app)
        return OperationRunner(record, subject, self.comparer, executor, self._chronicle, self._steps_for, save)

    def _steps_for(self, state: Json) -> SafeSteps:
        attempt = (state.get("startedAt"), state.get("retryCount"), state.get("operation"))
        if not self._attempt or self._attempt[0] != attempt:
            self._attempt = (attempt, SafeSteps(self._around.neighbours))
        return self._attempt[1]

    async def _take_refresh(self, app: Application) -> None:
        if (refresh := app.annotations.get(REFRESH)) is None:
            return
        self.comparer.renderer.forget(only_errors=refresh != "hard")
        self.site.orphans.hurry(app.name)
        if refresh == "hard":
            self.comparer.verdicts.clear()
            for remote in self._world.remotes.used_by(app.name):
                if remote.address.chart:  # a version can be published again
                    remote.forget_downloads()
            if not self.site.outage:
                await self._world.discovery.refresh(after=self.comparer.listed_after)

    def _executor(self, app: Application) -> Executor:
        return Executor(self._world, self.site.cache, self.comparer, self.subject(app), self._around.installation.app)
