"""Running an app's operation for as long as there is something to do right now."""

import contextlib
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from tiphys.controller.chronicle import Chronicle
from tiphys.controller.comparer import Comparer
from tiphys.controller.executor import Executor
from tiphys.controller.record import Record
from tiphys.controller.world import Subject
from tiphys.engine import operation_state as states
from tiphys.engine.comparison import Comparison
from tiphys.engine.plan import Run, make_plan
from tiphys.engine.progress import Progress
from tiphys.engine.step import Step, step, terminate
from tiphys.engine.support import reasons_to_keep_out
from tiphys.kube.errors import ApiError, Conflict, KindUnavailable
from tiphys.model.errors import InvalidSpec, TiphysError
from tiphys.model.fields import Fields
from tiphys.model.objects import Json, dig
from tiphys.model.operation import ERROR, RUNNING, SUCCEEDED, TERMINATING, Operation
from tiphys.model.source import SourceList, revisions_in, sources_in
from tiphys.model.times import parse_time

_MOST_IDLE_STEPS = 20


@dataclass
class OperationRunner:
    record: Record
    subject: Subject
    comparer: Comparer
    executor: Executor
    chronicle: Chronicle
    save: Callable[[Json], Awaitable[None]]  # writes an operationState, along with the rest of the status
    state: Json = field(default_factory=dict)  # where the operation stands; the caller saves the last one
    wake_at: float | None = None

    async def advance(self, request: Json | None = None) -> None:
        """`request` starts a new operation. Otherwise the app's own is started or carried on."""
        app = self.record.app
        self.state = app.operation_state
        if states.has_ended(self.state):
            self.state = states.started(request or app.operation or {}, time.time())
        elif self.state["phase"] == TERMINATING or app.operation is None or app.deleting_since:
            return await self._terminate()
        elif retry_at := states.retry_at(self.state):
            if retry_at > time.time():
                self.wake_at = retry_at
                return None
            self.state = states.retried(self.state)
        try:
            await self._run(Operation.parse(self.state.get("operation") or {}))
        except InvalidSpec as error:
            await self._end(states.progress_of(self.state).saying(str(error), ERROR))
        return None

    async def _run(self, operation: Operation) -> None:
        progress, idle_steps = states.progress_of(self.state), 0
        self.comparer.discovered_after = time.monotonic()
        while idle_steps < _MOST_IDLE_STEPS:
            comparison = await self._compare(operation)
            if comparison.errors:
                return await self._halt(comparison, progress)
            assert comparison.live is not None
            run = Run(operation, parse_time(self.state.get("startedAt")), frozenset(key for key, _ in progress.results))
            plan = make_plan(comparison, self.subject.app.spec, run)
            if not (progress.results or idle_steps or plan.dry_run) and any(task.needs_write for task in plan.tasks):
                await self.save(self.state)
                plan = replace(plan, refusals=plan.refusals + await self.executor.find_malformed(plan, comparison))
            taken = step(plan, comparison.live, progress, time.time())
            started_at = str(self.state.get("startedAt"))
            await self.chronicle.record_failed_hooks(self.subject, comparison, started_at, progress, taken.progress)
            if taken.progress.phase != RUNNING:
                return await self._finish(taken)
            self.state = states.with_progress(self.state, taken.progress)
            if not taken.actions:
                self.wake_at = taken.wake_at
                return None
            if taken.must_save_first or not self._is_on_record():
                await self.save(self.state)
            await self.chronicle.record_overwrites(comparison, operation, started_at, taken.actions)
            self.record.check()
            progress = await self._act(taken)
            idle_steps = idle_steps + 1 if progress is taken.progress else 0
        await self.save(self.state)
        raise Conflict(409, "the objects to sync keep changing")

    async def _act(self, taken: Step) -> Progress:
        self.executor.results.clear()
        try:
            await self.executor.run(taken.actions)
        except TiphysError:
            # What did happen must not be done again: a forced replace would run its Job twice.
            with contextlib.suppress(TiphysError):
                await self.save(states.with_progress(self.state, taken.progress.with_results(self.executor.results)))
            raise
        progress = taken.progress.with_results(self.executor.results)
        self.state = states.with_progress(self.state, progress)
        return progress

    async def _compare(self, operation: Operation) -> Comparison:
        """With the commit and source that this attempt began with."""
        app, result = self.subject.app, self.state.get("syncResult") or {}
        if revisions_in(result) and sources_in(result):
            pinned = SourceList.parse(Fields(result, "status.operationState.syncResult"))
            return await self.comparer.compare(self.subject, pinned, revisions_in(result))
        refreshes = operation.retry.refresh and self.state.get("retryCount")
        if refreshes or not operation.automated:
            self.comparer.listed_after = time.monotonic()
        sources = app.spec.sources if refreshes or not operation.sources else operation.sources
        comparison = await self.comparer.compare(self.subject, sources, () if refreshes else operation.revisions)
        if comparison.revisions:
            self.state = states.pinned(self.state, app, sources, comparison.revisions)
        return comparison

    def _is_on_record(self) -> bool:
        """Nothing is written to the cluster before the attempt, with its commit, has been saved."""
        saved = self.record.app.operation_state
        paths = (("phase",), ("startedAt",), ("finishedAt",), ("syncResult", "revision"), ("syncResult", "revisions"))
        return all(dig(saved, *path) == dig(self.state, *path) for path in paths)

    async def _halt(self, comparison: Comparison, progress: Progress) -> None:
        message = "; ".join(comparison.errors)
        is_outage = comparison.git_is_down or (comparison.desired is not None and comparison.live is None)
        if progress.results and is_outage:
            # Half a sync is better carried on than started over, hooks and all.
            self.state = states.with_progress(self.state, progress.saying(f"waiting: {message}"))
        else:
            await self._end(progress.saying(message, ERROR))

    async def _terminate(self) -> None:
        self.state = self.state | {"phase": TERMINATING}
        subject, progress = self.subject, states.progress_of(self.state)
        may_write = not reasons_to_keep_out(subject.app, subject.project, subject.settings)
        try:
            live = await self.comparer.view(subject, None) if may_write else {}
        except KindUnavailable:
            live = {}
        await self._finish(terminate(live, progress))

    async def _finish(self, last: Step) -> None:
        if last.actions:
            # Should we die after deleting a hook, its result must still be there to stop it from running again.
            self.state = states.with_progress(self.state, replace(last.progress, message=""))
            await self.save(self.state)
            try:
                await self.executor.run(last.actions)
            except ApiError as error:
                message = f"{last.progress.message}; a hook was not deleted: {error}"
                last = Step(last.progress.saying(message, last.progress.phase))
        await self._end(last.progress)

    async def _end(self, progress: Progress) -> None:
        self.state = states.ended(self.state, progress, time.time())
        self.wake_at = states.retry_at(self.state)
        if progress.phase != SUCCEEDED and not dig(self.state, "operation", "sync", "dryRun"):
            await self.chronicle.record_failure(self.record.app, self.state)
