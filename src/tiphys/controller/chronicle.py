"""Writing an app's logbook, before the evidence is gone."""

import asyncio
import logging
import time
from collections.abc import Sequence
from functools import partial

from tiphys.controller.comparer import Comparer
from tiphys.controller.events import Events
from tiphys.controller.investigator import Investigator
from tiphys.controller.record import Overtaken, Record
from tiphys.controller.world import Subject, World
from tiphys.engine import entries
from tiphys.engine.actions import Action, Apply
from tiphys.engine.auto_sync import Fights, after_heal
from tiphys.engine.comparison import Comparison
from tiphys.engine.edits import deleted_since_sync, edits_in
from tiphys.engine.explain.reverted import describe_revert
from tiphys.engine.explain.runs import evidence_of_run
from tiphys.engine.progress import APPLIED, Progress
from tiphys.kube.errors import ApiError
from tiphys.kube.logbooks import append_to_logbook
from tiphys.model.application import Application
from tiphys.model.logbook import Logbook, LogbookUnreadable
from tiphys.model.objects import Json
from tiphys.model.operation import Operation
from tiphys.model.pause import Pause

log = logging.getLogger(__name__)


class Chronicle:
    """One app's. A logbook that cannot be written stops no sync; the controller's log then has the entry."""

    def __init__(self, world: World, comparer: Comparer, events: Events) -> None:
        self.fights: Fights = {}
        self._world, self._comparer, self._events = world, comparer, events
        self._logbook = Logbook()
        self._pause: Pause | None = None

    async def record_overwrites(
        self,
        comparison: Comparison,
        operation: Operation,
        started_at: str,
        actions: Sequence[Action],
        unsaved: Record | None = None,
    ) -> None:
        """An `unsaved` decision is confirmed beside the write. If it no longer holds, the entries are withdrawn."""
        app, now = comparison.app, time.time()
        written = {action.task.key for action in actions if isinstance(action, Apply)}
        states = [state for state in comparison.resources if state.key in written]
        is_heal = operation.automated and bool(operation.resources)
        may_be_deleted = app.history and not all(state.live for state in states)
        deleted = written if is_heal else deleted_since_sync(comparison) if may_be_deleted else set()
        heals = operation.automated and bool(app.spec.automated and app.spec.automated.self_heal)
        edits = ((state, edits_in(state, comparison, is_heal=is_heal)) for state in states)
        undone = [(state, changes) for state, changes in edits if changes or (not state.live and state.key in deleted)]
        fights = after_heal(self.fights, tuple(state.key for state, _ in undone), now) if is_heal else {}
        added = [
            entries.drift_entry(
                state, changes, entries.SELF_HEAL if heals else entries.SYNC, now, fights.get(state.key), started_at
            )
            for state, changes in undone
        ]
        known = {entry.get("id") for entry in self._logbook.entries}
        new = [entry for entry in added if entry["id"] not in known]
        await (self._append_if(unsaved, app, new) if unsaved else self._append(app, new))
        for entry, (state, changes) in zip(added, undone, strict=True):
            if heals and entry["id"] not in known:
                self._events.emit(app, "DriftReverted", describe_revert(state.key, changes), warning=True)

    async def record_failed_hooks(
        self, subject: Subject, comparison: Comparison, started_at: str, before: Progress, after: Progress
    ) -> None:
        for task, result in after.results.items():
            is_new = (
                result.is_hook and result.has_failed and task in before.results and not before.results[task].has_failed
            )
            if is_new and result.status == APPLIED and (hook := (comparison.live or {}).get(result.key)):
                investigator = Investigator(self._world, self._comparer, subject, comparison, is_kept=True)
                evidence = await investigator.run(partial(evidence_of_run, body=hook.body))
                await self._append(subject.app, [entries.hook_entry(result, started_at, evidence, time.time())])

    async def record_pause(self, app: Application) -> None:
        if (pause := Pause.of(app)) and pause != self._pause:
            await self._append(app, [entries.pause_entry(pause)])
            self._pause = pause

    async def record_failure(self, app: Application, state: Json) -> None:
        await self._append(app, [entries.failure_entry(state, time.time())])

    async def _append_if(self, record: Record, app: Application, added: list[Json]) -> None:
        failure, doubt = await asyncio.gather(self._append(app, added), record.confirm(), return_exceptions=True)
        try:
            record.check(starts=True)  # the write may have taken longer than the read
        except Overtaken as overtaken:
            doubt = overtaken
        if doubt and not failure:
            await self._append(app, [], [entry["id"] for entry in added])
        if error := doubt or failure:
            raise error

    async def _append(self, app: Application, added: list[Json], withdrawn: Sequence[str] = ()) -> None:
        if not added and not withdrawn:
            return
        try:
            self._logbook = await append_to_logbook(self._world.home, app, added, self._logbook, withdrawn)
        except (ApiError, LogbookUnreadable) as error:
            log.warning("%s: cannot write its logbook (%s); the entries were %s", app.name, error, added)
