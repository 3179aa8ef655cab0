"""One app's reconcile loop: compare, sync if asked or due, and write the status."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from tiphys.controller.automation import Automation
from tiphys.controller.chronicle import Chronicle
from tiphys.controller.comparer import Comparer
from tiphys.controller.deletion import Deleter
from tiphys.controller.events import Events
from tiphys.controller.executor import Executor
from tiphys.controller.headlines import Headlines
from tiphys.controller.installation import Installation
from tiphys.controller.investigator import Investigator
from tiphys.controller.neighbours import Neighbours
from tiphys.controller.operations import OperationRunner
from tiphys.controller.record import Overtaken, Record
from tiphys.controller.safe_steps import SafeSteps
from tiphys.controller.world import Subject, World
from tiphys.engine import operation_state as states
from tiphys.engine.auto_sync import Decision, after_heal
from tiphys.engine.comparison import Comparison
from tiphys.engine.explain import explain
from tiphys.engine.holds import review_holds
from tiphys.engine.marks import conditions_of_marks, marks_for
from tiphys.engine.status import status_of, with_conditions
from tiphys.engine.targets import Condition
from tiphys.engine.teardown import hook_finalizers
from tiphys.host.concurrency import map_concurrently
from tiphys.kube.applications import Edits
from tiphys.kube.cache import ClusterCache
from tiphys.kube.errors import Conflict, Unreachable
from tiphys.model.application import REFRESH, Application
from tiphys.model.directives import HOOK_FINALIZER
from tiphys.model.errors import TiphysError
from tiphys.model.finding import HEADLINE, Finding
from tiphys.model.live import UNKNOWN
from tiphys.model.objects import Json
from tiphys.model.pause import pause_at
from tiphys.model.times import format_time

# Trouble with the API server that lasts this long goes into the status, if that can be written.
_PATIENCE_SECONDS = 15


@dataclass(frozen=True)
class Surroundings:
    world: World
    cache: ClusterCache
    installation: Installation
    events: Events
    headlines: Headlines
    neighbours: Neighbours
    swept: asyncio.Event  # set once strays of every kind have been looked for


class Reconciler:
    def __init__(self, surroundings: Surroundings) -> None:
        self.comparer = Comparer(surroundings.world)
        self.polled = False  # the next run records its time, even if nothing has changed
        self.needs_discovery = False
        self._around = surroundings
        self._chronicle = Chronicle(surroundings.world, self.comparer, surroundings.events)
        self._automation = Automation(
            surroundings.world, self.comparer, surroundings.neighbours, surroundings.installation.app
        )
        self._attempt: tuple[object, SafeSteps] | None = None
        self._deleting_since = 0.0
        self._troubled_since: float | None = None

    def subject(self, app: Application) -> Subject:
        installation = self._around.installation
        return Subject(app, installation.project(app.project), installation.settings, installation.logins)

    async def reconcile(self, app: Application) -> float | None:
        """Gives the time at which to run again, if no watch will tell."""
        record = Record(app, self._around.installation, self._around.events)
        try:
            wake_at = await (self._delete(record) if app.deleting_since else self._keep(record))
        except Overtaken:
            return time.time() + 1  # in case the watch has nothing more to tell
        except Exception as error:
            await self._report_trouble(record, error)
            raise
        self._troubled_since = None
        return wake_at

    async def release_hooks(self, app: Application) -> None:
        """Our finalizer must not outlive the sync that needed it, however that ended."""
        held = [found for found in self._around.cache.tracked_by(app.name) if HOOK_FINALIZER in found.finalizers]
        await map_concurrently(self._executor(app).release, held)

    async def _keep(self, record: Record) -> float | None:
        await self._take_refresh(record.app)
        await self._chronicle.record_pause(record.app)
        comparison = await self._compare(record.app)
        decision = await self._automation.decide(self.subject(record.app), comparison, self._chronicle.fights)
        pause = pause_at(record.app, time.time())
        times = [decision.wake_at, pause and pause.until]
        if decision.operation or decision.resumes or record.app.is_syncing:
            times.append(await self._sync(record, comparison, decision))
        else:
            self._attempt = None
            await self._save(record, comparison, decision.conditions)
            if comparison.live is not None:
                await self.release_hooks(record.app)
        return min(filter(None, times), default=None)

    async def _compare(self, app: Application) -> Comparison:
        began, subject, neighbours = time.monotonic(), self.subject(app), self._around.neighbours
        comparison = await self.comparer.compare(subject)
        neighbours.publish(comparison, began)
        return replace(
            comparison, holds=review_holds(comparison, app, neighbours.family, subject.safeguards, time.time())
        )

    async def _sync(self, record: Record, comparison: Comparison, decision: Decision) -> float | None:
        runner = self._runner(record, lambda state: self._save(record, comparison, decision.conditions, state))
        await runner.advance(comparison, decision)
        if decision.healed:
            self._chronicle.fights = after_heal(self._chronicle.fights, decision.healed, time.time())
        # The same write that ends a sync shows its effect, so no reader sees Succeeded beside a stale status.
        synced = Application(record.app.body | {"status": record.app.status | {"operationState": runner.state}})
        await self._save(record, await self._compare(synced), decision.conditions, runner.state)
        return runner.wake_at

    async def _delete(self, record: Record) -> float | None:
        app, around = record.app, self._around
        self._deleting_since = self._deleting_since or time.monotonic()
        await around.world.discovery.refresh(after=0)
        if not states.has_ended(app.operation_state):
            runner = self._runner(record, lambda state: record.save({"operationState": state}))
            await runner.terminate()
            await record.save({"operationState": runner.state}, {("operation",): None})
        await around.swept.wait()
        subject, executor = self.subject(record.app), self._executor(record.app)
        deleter = Deleter(
            record, subject, self.comparer, executor, around.neighbours, self._deleting_since, self._headline
        )
        return await deleter.advance()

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
        if refresh == "hard":
            self.comparer.verdicts.clear()
            for remote in self._around.world.remotes.used_by(app.name):
                if remote.address.chart:  # a version can be published again
                    remote.forget_downloads()
            await self._around.world.discovery.refresh(after=self.comparer.listed_after)

    async def _save(
        self, record: Record, comparison: Comparison, conditions: tuple[Condition, ...] = (), state: Json | None = None
    ) -> None:
        app, now = record.app, time.time()
        outlook = Application(app.body | {"status": app.status | {"operationState": state}}) if state else app
        marks = marks_for(app, comparison, state if state and states.has_ended(state) else None, now)
        conditions = (
            *self._headline(outlook, comparison),
            *conditions,
            *conditions_of_marks(app, comparison, marks, now),
        )
        status = status_of(app, comparison, conditions, now)
        others: Edits = {("metadata", "annotations", name): value for name, value in marks.items()}
        if state is not None:
            is_followed = comparison.desired and app.spec.automated
            status |= states.status_with(
                app, states.with_next_commit(state, comparison.revisions if is_followed else ())
            )
            others["operation",] = states.request_beside(app, state)
        if comparison.desired and (finalizers := hook_finalizers(app, comparison.desired)) != app.finalizers:
            await record.save({}, {("metadata", "finalizers"): finalizers})
        if (
            self.polled
            or REFRESH in app.annotations
            or any(app.status.get(name) != value for name, value in status.items())
        ):
            status["reconciledAt"] = format_time(now)
        self.polled = False
        self.needs_discovery = bool(comparison.unserved or comparison.errors) or "Helm" in comparison.source_types
        await record.save(status, others, refreshed=True)

    def _headline(self, app: Application, comparison: Comparison) -> list[Condition]:
        return self._around.headlines.conditions_for(app, comparison, lambda: self._explain(comparison))

    async def _explain(self, comparison: Comparison) -> list[Finding]:
        if not (app := self._around.installation.app(comparison.app.name)):
            return []
        # What our own comparison found would only be an echo.
        conditions = [row for row in app.conditions if row.get("type") in ("DeletionError", "SyncError")]
        app = Application(app.body | {"status": app.status | {"conditions": conditions}})
        investigator = Investigator(
            self._around.world, self.comparer, self.subject(app), replace(comparison, app=app), is_kept=True
        )
        return await investigator.run(explain)

    async def _report_trouble(self, record: Record, error: Exception) -> None:
        """A status that cannot be checked must not stay green."""
        now = time.time()
        self._troubled_since = self._troubled_since or now
        if isinstance(error, Unreachable | Conflict) and now < self._troubled_since + _PATIENCE_SECONDS:
            return
        app = record.app
        message = (
            str(error)
            if isinstance(error, TiphysError)
            else f"a fault in Tiphys ({type(error).__name__}); its log has the details"
        )
        conditions = with_conditions(
            app, [Condition("ComparisonError", message)], now, replacing=("ComparisonError", HEADLINE)
        )
        unknown = {part: app.section("status", part) | {"status": UNKNOWN} for part in ("sync", "health")}
        with contextlib.suppress(TiphysError, Overtaken):
            await record.save(unknown | {"conditions": conditions})

    def _executor(self, app: Application) -> Executor:
        return Executor(
            self._around.world, self._around.cache, self.comparer, self.subject(app), self._around.installation.app
        )
