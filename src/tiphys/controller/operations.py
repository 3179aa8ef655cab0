"""Running an app's operation for as long as there is something to do right now."""

import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from tiphys.controller.chronicle import Chronicle
from tiphys.controller.comparer import Comparer
from tiphys.controller.executor import Executor
from tiphys.controller.record import Record
from tiphys.controller.safe_steps import SafeSteps
from tiphys.controller.world import Subject
from tiphys.engine import operation_state as states
from tiphys.engine.actions import Apply
from tiphys.engine.auto_sync import STOPPED_BY_PAUSE, Decision, is_one_plain_heal
from tiphys.engine.calendar import BLOCKED_BY_WINDOW
from tiphys.engine.comparison import Comparison, Live
from tiphys.engine.plan import Run
from tiphys.engine.preflight import with_what_is_in_the_way
from tiphys.engine.progress import Progress
from tiphys.engine.step import Step, give_way, terminate
from tiphys.host.concurrency import if_slow
from tiphys.kube.errors import ApiError, Conflict, KindUnavailable
from tiphys.model.application import PAUSE
from tiphys.model.errors import InvalidSpec, TiphysError
from tiphys.model.fields import Fields
from tiphys.model.objects import Json, dig
from tiphys.model.operation import ERROR, FAILED, RUNNING, SUCCEEDED, TERMINATING, Operation
from tiphys.model.pause import pause_at
from tiphys.model.source import SourceList, revisions_in, short_revisions, sources_in
from tiphys.model.times import parse_time

_MOST_IDLE_STEPS = 20
_QUICK_SECONDS = 0.5


@dataclass
class OperationRunner:
    record: Record
    subject: Subject
    comparer: Comparer
    executor: Executor
    chronicle: Chronicle
    steps_for: Callable[[Json], SafeSteps]  # the same for as long as an operationState is the same attempt
    save: Callable[[Json], Awaitable[None]]  # writes an operationState, along with the rest of the status
    state: Json = field(default_factory=dict)  # where the operation stands; the caller saves the last one
    wake_at: float | None = None
    _at_hand: Comparison | None = None  # that an automated sync was just decided on, until anything is written

    async def advance(self, latest: Comparison, decision: Decision) -> None:
        """Start the operation that the decision or the app asks for, or carry on with the one under way."""
        app, successor = self.record.app, decision.successor
        self.state = app.operation_state
        if decision.resumes:
            self.state = states.resumed(self.state)
            return None  # the next run decides whether a newer commit takes its place
        if states.has_ended(self.state):
            self.state = states.started(decision.operation or app.operation or {}, time.time())
            # Whether a kind is served must be asked again.
            self._at_hand = latest if decision.operation and not latest.unserved else None
        elif self.state["phase"] == TERMINATING or app.operation is None:
            return await self.terminate()
        if self._waits_for_a_window():
            return None
        if retry_at := states.retry_at(self.state):
            if why := self._reason_to_give_way(successor):
                return await self._give_way(Step(states.progress_of(self.state).saying(why, FAILED)), latest, successor)
            if retry_at > time.time() and not decision.retries_now:
                self.wake_at = retry_at
                return None
            self.state = states.retried(self.state)
        return await self._run_or_fail(latest, successor)

    def _waits_for_a_window(self) -> bool:
        """As in Argo CD, it stays Running, and goes on from where it was once a window lets it."""
        operation, now = self.state.get("operation"), time.time()
        if self.subject.reasons or not (calendar := self.subject.calendar).windows or dig(operation, "sync", "dryRun"):
            return False
        began = parse_time(self.state.get("startedAt")) if states.progress_of(self.state).results else None
        why = calendar.objection(now, by_hand=not dig(operation, "initiatedBy", "automated"), began=began)
        if why:
            self.state, self.wake_at = (
                self.state | {"message": f"{BLOCKED_BY_WINDOW}: {why}"},
                calendar.next_change(now),
            )
        return bool(why)

    async def _run_or_fail(self, latest: Comparison, successor: Json | None) -> None:
        try:
            operation = Operation.parse(self.state.get("operation") or {})
            if self._may_heal_at_once(operation, latest):
                await self._heal_at_once(operation, latest)
            await self._run(operation, latest, successor)
        except InvalidSpec as error:
            await self._end(states.progress_of(self.state).saying(str(error), ERROR))

    def _may_heal_at_once(self, operation: Operation, latest: Comparison) -> bool:
        app = self.record.app
        is_fresh = not app.is_syncing and PAUSE not in app.annotations  # one that has ended is taken off first
        return is_fresh and operation.revisions == latest.revisions and is_one_plain_heal(operation, latest)

    async def _heal_at_once(self, operation: Operation, latest: Comparison) -> None:
        """The first step, with no save before it. Whatever it leaves undone takes the usual way."""
        app, started_at = self.record.app, str(self.state.get("startedAt"))
        self.state = states.pinned(self.state, app, app.spec.sources, latest.revisions)
        run, progress = Run(operation, parse_time(started_at), frozenset()), states.progress_of(self.state)
        taken = await self.steps_for(self.state).take(self.executor.tasks, run, latest, latest, app, progress, _nothing)
        edited = [state.key for state in latest.resources if state.differs]
        written = [action.task.key if isinstance(action, Apply) else None for action in taken.actions]
        if written != edited or taken.progress.phase != RUNNING:
            return
        await self.chronicle.record_overwrites(latest, operation, started_at, taken.actions, self.record)
        self.state = states.with_progress(self.state, taken.progress)
        await if_slow(self._act(taken, latest), _QUICK_SECONDS, self._announce)

    async def _run(self, operation: Operation, latest: Comparison, successor: Json | None) -> None:
        progress, idle_steps, started_at = states.progress_of(self.state), 0, str(self.state.get("startedAt"))
        self.comparer.discovered_after = time.monotonic()
        while idle_steps < _MOST_IDLE_STEPS:
            comparison = await self._compare(operation)
            if comparison.errors:
                return await self._halt(comparison, progress)
            assert comparison.live is not None
            why = self._reason_to_give_way(successor)
            taken = (
                give_way(comparison.live, progress, why, for_good=not why.startswith(STOPPED_BY_PAUSE)) if why else None
            )
            if taken and taken.progress.phase != RUNNING:
                return await self._give_way(taken, latest, successor)
            run = Run(operation, parse_time(started_at), frozenset(key for key, _ in progress.results))
            steps = self.steps_for(self.state)
            taken = taken or await steps.take(
                self.executor.tasks, run, comparison, latest, self.record.app, progress, self._announce
            )
            await self.chronicle.record_failed_hooks(self.subject, comparison, started_at, progress, taken.progress)
            if taken.progress.phase != RUNNING:
                return await self._end(await self._clean_up(taken))
            self.state = states.with_progress(self.state, taken.progress)
            if not taken.actions:
                self.wake_at = taken.wake_at
                return None
            if taken.must_save_first or not self._is_on_record():
                await self.save(self.state)
            await self.chronicle.record_overwrites(comparison, operation, started_at, taken.actions)
            self.record.check()
            progress = await self._act(taken, comparison)
            idle_steps = idle_steps + 1 if progress is taken.progress else 0
        await self.save(self.state)
        raise Conflict(409, "the objects to sync keep changing")

    def _reason_to_give_way(self, successor: Json | None) -> str:
        is_automated = dig(self.state, "operation", "initiatedBy", "automated")
        if is_automated and (pause := pause_at(self.record.newest, time.time())):
            return f"{STOPPED_BY_PAUSE}: {pause}"
        return f"superseded by {short_revisions(successor['sync'])}" if successor else ""

    async def _give_way(self, last: Step, latest: Comparison, successor: Json | None) -> None:
        """A successor takes over in one write, so that nobody who waits for the app sees a failure in between."""
        progress = await self._clean_up(last)
        await self._end(progress, is_final=True)
        if successor and not progress.message.startswith(STOPPED_BY_PAUSE):
            self.state = states.started(successor, time.time())
            await self.save(self.state)
            await self._run_or_fail(latest, None)

    async def _act(self, taken: Step, comparison: Comparison) -> Progress:
        self.executor.results.clear()
        try:
            await self.executor.run(taken.actions)
        except TiphysError:
            # What did happen must not be done again: a forced replace would run its Job twice.
            with contextlib.suppress(TiphysError):
                await self.save(states.with_progress(self.state, taken.progress.with_results(self.executor.results)))
            raise
        progress = taken.progress.with_results(
            with_what_is_in_the_way(one, comparison) for one in self.executor.results
        )
        self.state = states.with_progress(self.state, progress)
        return progress

    async def _compare(self, operation: Operation) -> Comparison:
        """With the commit and source that this attempt began with."""
        app, result = self.subject.app, self.state.get("syncResult") or {}
        at_hand, self._at_hand = self._at_hand, None
        if revisions_in(result) and sources_in(result):
            pinned = SourceList.parse(Fields(result, "status.operationState.syncResult"))
            return await self.comparer.compare(
                self.subject, pinned, revisions_in(result), regenerates=operation.regenerates
            )
        if at_hand and at_hand.revisions == operation.revisions:
            self.state = states.pinned(self.state, app, app.spec.sources, at_hand.revisions)
            return at_hand
        refreshes = operation.retry.refresh and self.state.get("retryCount")
        if refreshes or not operation.automated:
            self.comparer.listed_after = time.monotonic()
        sources = app.spec.sources if refreshes or not operation.sources else operation.sources
        if operation.regenerates:
            self.comparer.renderer.forget(only_errors=False)
        revisions = () if refreshes else operation.revisions
        comparison = await self.comparer.compare(self.subject, sources, revisions, regenerates=operation.regenerates)
        if comparison.revisions:
            self.state = states.pinned(self.state, app, sources, comparison.revisions)
        return comparison

    async def _announce(self) -> None:
        if not self._is_on_record():
            await self.save(self.state)

    def _is_on_record(self) -> bool:
        """Nothing but one plain heal is written before the attempt, with its commit, has been saved."""
        saved = self.record.app.operation_state
        paths = (("phase",), ("startedAt",), ("finishedAt",), ("syncResult", "revision"), ("syncResult", "revisions"))
        return all(dig(saved, *path) == dig(self.state, *path) for path in paths)

    async def _halt(self, comparison: Comparison, progress: Progress) -> None:
        message = "; ".join(comparison.errors)
        is_outage = comparison.git_is_down or (comparison.desired is not None and comparison.live is None)
        if comparison.cluster_is_down or (progress.results and is_outage):
            # Half a sync is better carried on than started over, hooks and all.
            self.state = states.with_progress(self.state, progress.saying(f"waiting: {message}"))
        else:
            await self._end(progress.saying(message, ERROR))

    async def terminate(self) -> None:
        self.state = self.record.app.operation_state | {"phase": TERMINATING}
        subject, progress = self.subject, states.progress_of(self.state)
        live: Live = {}
        if not subject.reasons:
            with contextlib.suppress(KindUnavailable):
                await self.comparer.connect()
                live = await self.comparer.view(subject, None)
        await self._end(await self._clean_up(terminate(live, progress)))

    async def _clean_up(self, last: Step) -> Progress:
        if last.actions:
            # Should we die after deleting a hook, its result must still be there to stop it from running again.
            self.state = states.with_progress(self.state, replace(last.progress, message=""))
            await self.save(self.state)
            try:
                await self.executor.run(last.actions)
            except ApiError as error:
                message = f"{last.progress.message}; a hook was not deleted: {error}"
                last = Step(last.progress.saying(message, last.progress.phase))
        return last.progress

    async def _end(self, progress: Progress, *, is_final: bool = False) -> None:
        self.state = states.ended(self.state, progress, time.time(), is_final=is_final)
        self.wake_at = states.retry_at(self.state)
        if progress.phase != SUCCEEDED and not dig(self.state, "operation", "sync", "dryRun"):
            await self.chronicle.record_failure(self.record.app, self.state)


async def _nothing() -> None:
    """A heal of one object has no check to wait for."""
