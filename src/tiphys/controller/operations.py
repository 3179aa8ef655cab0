"""Running an app's operation for as long as there is something to do right now."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace

from tiphys.controller.comparer import Comparer, Subject
from tiphys.controller.executor import Executor
from tiphys.controller.record import Record
from tiphys.engine import operation_state as states
from tiphys.engine.comparison import Comparison
from tiphys.engine.plan import Run, make_plan
from tiphys.engine.progress import Progress
from tiphys.engine.step import Step, step, terminate
from tiphys.engine.support import reasons_to_keep_out
from tiphys.kube.errors import ApiError, Conflict, KindUnavailable
from tiphys.model.errors import InvalidSpec
from tiphys.model.fields import Fields
from tiphys.model.objects import Json, dig
from tiphys.model.operation import ERROR, RUNNING, TERMINATING, Operation
from tiphys.model.source import Source
from tiphys.model.times import parse_time

_MOST_IDLE_STEPS = 20


@dataclass
class OperationRunner:
    record: Record
    subject: Subject
    comparer: Comparer
    executor: Executor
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
            self._end(states.progress_of(self.state).saying(str(error), ERROR))
        return None

    async def _run(self, operation: Operation) -> None:
        progress, idle_steps = states.progress_of(self.state), 0
        self.comparer.discovered_after = time.monotonic()
        while idle_steps < _MOST_IDLE_STEPS:
            comparison = await self._compare(operation)
            if comparison.errors:
                return self._halt(comparison, progress)
            assert comparison.live is not None
            run = Run(operation, parse_time(self.state.get("startedAt")), frozenset(key for key, _ in progress.results))
            taken = step(make_plan(comparison, self.subject.app.spec, run), comparison.live, progress, time.time())
            if taken.progress.phase != RUNNING:
                return await self._finish(taken)
            self.state = states.with_progress(self.state, taken.progress)
            if not taken.actions:
                self.wake_at = taken.wake_at
                return None
            if taken.must_save_first or not self._is_on_record():
                await self.save(self.state)
            self.record.check()
            self.executor.results.clear()
            await self.executor.run(taken.actions)
            idle_steps = 0 if self.executor.results else idle_steps + 1
            progress = taken.progress.with_results(self.executor.results)
            self.state = states.with_progress(self.state, progress)
        await self.save(self.state)
        raise Conflict(409, "the objects to sync keep changing")

    async def _compare(self, operation: Operation) -> Comparison:
        """With the commit and source that this attempt began with."""
        app, result = self.subject.app, self.state.get("syncResult") or {}
        if result.get("revision") and result.get("source"):
            source = Source.parse(Fields(result["source"], "status.operationState.syncResult.source"))
            return await self.comparer.compare(self.subject, source, result["revision"])
        refreshes = operation.retry.refresh and self.state.get("retryCount")
        if refreshes or not operation.automated:
            self.comparer.listed_after = time.monotonic()
        source = app.spec.source if refreshes or not operation.source else operation.source
        comparison = await self.comparer.compare(self.subject, source, "" if refreshes else operation.revision)
        if comparison.revision:
            self.state = states.pinned(self.state, app, comparison.revision, source.raw)
        return comparison

    def _is_on_record(self) -> bool:
        """Nothing is written to the cluster before the attempt, with its commit, has been saved."""
        saved = self.record.app.operation_state
        paths = (("phase",), ("startedAt",), ("finishedAt",), ("syncResult", "revision"))
        return all(dig(saved, *path) == dig(self.state, *path) for path in paths)

    def _halt(self, comparison: Comparison, progress: Progress) -> None:
        message = "; ".join(comparison.errors)
        is_outage = comparison.git_is_down or (comparison.desired is not None and comparison.live is None)
        if progress.results and is_outage:
            # Half a sync is better carried on than started over, hooks and all.
            self.state = states.with_progress(self.state, progress.saying(f"waiting: {message}"))
        else:
            self._end(progress.saying(message, ERROR))

    async def _terminate(self) -> None:
        self.state = self.state | {"phase": TERMINATING}
        subject, progress = self.subject, states.progress_of(self.state)
        may_write = not reasons_to_keep_out(subject.app, subject.project, subject.settings)
        try:
            live = await self.comparer.view(subject.app, None) if may_write else {}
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
                last = replace(
                    last,
                    progress=replace(
                        last.progress, message=f"{last.progress.message}; a hook was not deleted: {error}"
                    ),
                )
        self._end(last.progress)

    def _end(self, progress: Progress) -> None:
        self.state = states.ended(self.state, progress, time.time())
        self.wake_at = states.retry_at(self.state)
