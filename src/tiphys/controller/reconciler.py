"""One app's reconcile loop: compare, sync if asked or due, and write the status."""

import asyncio
import contextlib
import time
from dataclasses import dataclass, replace

from tiphys.controller.chronicle import Chronicle
from tiphys.controller.comparer import Comparer
from tiphys.controller.deletion import Deleter
from tiphys.controller.events import Events
from tiphys.controller.executor import Executor
from tiphys.controller.headlines import Headlines
from tiphys.controller.installation import Installation
from tiphys.controller.investigator import Investigator
from tiphys.controller.operations import OperationRunner
from tiphys.controller.record import Overtaken, Record
from tiphys.controller.world import Subject, World
from tiphys.engine import operation_state as states
from tiphys.engine.auto_sync import Decision, after_heal, decide_auto_sync
from tiphys.engine.comparison import Comparison
from tiphys.engine.explain import explain
from tiphys.engine.status import status_of, with_conditions
from tiphys.engine.targets import Condition
from tiphys.engine.teardown import hook_finalizers
from tiphys.host.concurrency import map_concurrently
from tiphys.kube.applications import Edits
from tiphys.kube.cache import ClusterCache
from tiphys.kube.errors import Conflict, Unreachable
from tiphys.model.application import GENERATE_PATHS, REFRESH, Application
from tiphys.model.directives import HOOK_FINALIZER
from tiphys.model.errors import TiphysError
from tiphys.model.finding import HEADLINE, Finding
from tiphys.model.live import OUT_OF_SYNC, UNKNOWN
from tiphys.model.objects import Json
from tiphys.model.source import revisions_in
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
    swept: asyncio.Event  # set once strays of every kind have been looked for


class Reconciler:
    def __init__(self, surroundings: Surroundings) -> None:
        self.comparer = Comparer(surroundings.world)
        self.polled = False  # the next run records its time, even if nothing has changed
        self.needs_discovery = False
        self._around = surroundings
        self._chronicle = Chronicle(surroundings.world, self.comparer, surroundings.events)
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
        comparison = await self.comparer.compare(self.subject(record.app))
        is_untouched = await self._is_untouched_since_last_sync(record.app, comparison)
        decision = decide_auto_sync(
            record.app, comparison, self._chronicle.fights, time.time(), is_untouched=is_untouched
        )
        if decision.operation or record.app.is_syncing:
            return await self._sync(record, comparison, decision)
        await self._save(record, comparison, decision.conditions)
        if comparison.live is not None:
            await self.release_hooks(record.app)
        return decision.wake_at

    async def _is_untouched_since_last_sync(self, app: Application, comparison: Comparison) -> bool:
        """With this annotation, Argo CD takes a commit to other files for no reason to sync, and so do we."""
        synced = revisions_in(app.operation_state.get("syncResult"))
        if (
            GENERATE_PATHS not in app.annotations
            or comparison.sync != OUT_OF_SYNC
            or synced in ((), comparison.revisions)
        ):
            return False
        return await self.comparer.same_render_at(self.subject(app), synced) is not None

    async def _sync(self, record: Record, comparison: Comparison, decision: Decision) -> float | None:
        async def save(state: Json) -> None:
            await self._save(record, comparison, state=state)

        subject = self.subject(record.app)
        runner = OperationRunner(record, subject, self.comparer, self._executor(record.app), self._chronicle, save)
        await runner.advance(decision.operation)
        if decision.healed:
            self._chronicle.fights = after_heal(self._chronicle.fights, decision.healed, time.time())
        # The same write that ends a sync shows its effect, so no reader sees Succeeded beside a stale status.
        synced = Application(record.app.body | {"status": record.app.status | {"operationState": runner.state}})
        await self._save(record, await self.comparer.compare(self.subject(synced)), state=runner.state)
        return runner.wake_at

    async def _delete(self, record: Record) -> float | None:
        app, executor = record.app, self._executor(record.app)
        self._around.headlines.forget(app.name)
        await self._around.world.discovery.refresh(after=0)
        if not states.has_ended(app.operation_state):
            runner = OperationRunner(
                record,
                self.subject(app),
                self.comparer,
                executor,
                self._chronicle,
                lambda state: record.save({"operationState": state}),
            )
            await runner.advance()
            await record.save({"operationState": runner.state}, {("operation",): None})
        await self._around.swept.wait()
        return await Deleter(record, self.subject(record.app), self.comparer, executor).advance()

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
        headline = self._around.headlines.conditions_for(outlook, comparison, lambda: self._explain(comparison))
        status, others = status_of(app, comparison, (*headline, *conditions), now), Edits()
        if state is not None:
            status["operationState"] = state
            if not states.has_ended(state):
                others["operation",] = app.operation if app.is_syncing else state["operation"]
            elif app.operation is None or app.operation == state.get("operation"):  # else a new one is waiting
                others["operation",] = None
            if states.has_ended(state) and (history := states.history_after(app, state)) is not None:
                status["history"] = history or None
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

    async def _explain(self, comparison: Comparison) -> list[Finding]:
        if not (app := self._around.installation.app(comparison.app.name)):
            return []
        # Our own conditions would only be an echo.
        app = Application(app.body | {"status": app.status | {"conditions": None}})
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
        return Executor(self._around.world, self._around.cache, self.comparer, self.subject(app))
