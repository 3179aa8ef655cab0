"""One app's automation: it gathers what holds a sync back or lets a failed one run again, and has the engine decide."""

import time
from dataclasses import replace

from tiphys.controller.comparer import Comparer
from tiphys.controller.neighbours import Neighbours
from tiphys.controller.task_writer import TaskWriter
from tiphys.controller.world import Subject, World
from tiphys.engine.auto_sync import Brakes, Decision, Fights, decide_auto_sync, successor_of, within_windows
from tiphys.engine.comparison import Comparison
from tiphys.engine.dependencies import Find, dependencies_of, dependency_problem
from tiphys.engine.edits import is_about
from tiphys.engine.operation_state import retry_at
from tiphys.engine.recovery import obstacles
from tiphys.engine.targets import Condition
from tiphys.host.concurrency import map_concurrently
from tiphys.kube.errors import ApiError
from tiphys.model.application import GENERATE_PATHS
from tiphys.model.live import OUT_OF_SYNC
from tiphys.model.objects import Json, dig
from tiphys.model.pause import pause_at
from tiphys.model.source import revisions_in, sources_in
from tiphys.model.times import parse_time

DEPENDENCY_WARNING = "DependencyWarning"
# A dry run may pass where the write does not. Such a sync, hooks and all, must not be repeated for ever.
_MOST_UNFOUNDED_RETRIES = 2
_SHORTEST_PAUSE, _LONGEST_PAUSE = 2, 120


class Automation:
    def __init__(self, world: World, comparer: Comparer, neighbours: Neighbours, find: Find) -> None:
        self._world, self._comparer, self._neighbours, self._find = world, comparer, neighbours, find
        self._revisions: tuple[str, ...] = ()
        self._noticed_at = 0.0
        self._unfounded_retries = 0
        self._next_probe = 0.0

    async def decide(self, subject: Subject, comparison: Comparison, fights: Fights) -> Decision:
        app = subject.app
        if comparison.revisions != self._revisions:
            self._revisions, self._noticed_at, self._unfounded_retries = comparison.revisions, time.monotonic(), 0
        if comparison.errors or not app.spec.automated:
            return Decision()
        names = dependencies_of(app)
        is_due = comparison.sync == OUT_OF_SYNC or app.is_syncing
        unready = self._neighbours.unready(app, names, self._noticed_at) if names and is_due else ()
        brakes = Brakes(pause_at(app, time.time()) is not None, unready)
        cause_is_gone, probe_at = await self._probe(subject, comparison) if not brakes.is_paused else (False, None)
        if app.is_syncing:
            decision = Decision(successor=await self._successor(subject, comparison, brakes), retries_now=cause_is_gone)
        else:
            brakes = brakes._replace(cause_is_gone=cause_is_gone)
            is_untouched = (bool(unready) or GENERATE_PATHS in app.annotations) and await self._is_untouched(
                subject, comparison
            )
            decision = decide_auto_sync(app, comparison, fights, time.time(), is_untouched=is_untouched, brakes=brakes)
        if comparison.calendar.windows:
            decision = within_windows(decision, comparison.calendar, time.time())
        problem = dependency_problem(app, self._find) if names else ""
        waiting = f"the automated sync waits until {', '.join(decision.awaited)} is Synced and Healthy"
        told = (Condition(DEPENDENCY_WARNING, problem or waiting),) if problem or decision.awaited else ()
        # A listing that brings no news wakes nobody.
        times = (
            decision.wake_at,
            probe_at,
            time.time() + 1 if unready and time.monotonic() < self._noticed_at + 30 else None,
        )
        return replace(decision, conditions=decision.conditions + told, wake_at=min(filter(None, times), default=None))

    async def _successor(self, subject: Subject, comparison: Comparison, brakes: Brakes) -> Json | None:
        state, result = subject.app.operation_state, subject.app.operation_state.get("syncResult")
        if not subject.safeguards.supersede or not (successor := successor_of(subject.app, comparison, brakes)):
            return None
        # A commit to other files is no reason to start over and run the hooks again.
        is_same_source = sources_in(result) == sources_in(subject.app.section("spec"))
        is_same = is_same_source and await self._comparer.same_render_at(subject, revisions_in(result))
        return successor if retry_at(state) or not is_same else None

    async def _probe(self, subject: Subject, comparison: Comparison) -> tuple[bool, float | None]:
        """Whether what made the last sync fail has gone; if not, when to look again."""
        state, now = subject.app.operation_state, time.time()
        is_ours = dig(state, "operation", "initiatedBy", "automated") and is_about(state.get("syncResult"), comparison)
        if not is_ours or not subject.safeguards.retry_when_fixed or (tasks := obstacles(comparison)) is None:
            return False, None
        failed_at = parse_time(state.get("finishedAt"))
        if now < (due := max(self._next_probe, failed_at + _SHORTEST_PAUSE)):
            return False, due
        self._next_probe = now + min(max((now - failed_at) / 10, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        writer, live = TaskWriter(self._world, self._comparer.verdicts, subject), comparison.live or {}
        try:
            await map_concurrently(lambda task: writer.check(task, live.get(task.key)), tasks)
        except ApiError:
            self._unfounded_retries = 0
            return False, self._next_probe
        self._unfounded_retries += 1
        return self._unfounded_retries <= _MOST_UNFOUNDED_RETRIES, None

    async def _is_untouched(self, subject: Subject, comparison: Comparison) -> bool:
        """With manifest-generate-paths, Argo CD takes a commit to other files for no reason to sync, and so do we.

        Nor may such a commit make a heal wait for the apps that this one depends on.
        """
        synced = revisions_in(subject.app.operation_state.get("syncResult"))
        if comparison.sync != OUT_OF_SYNC or synced in ((), comparison.revisions):
            return False
        return await self._comparer.same_render_at(subject, synced) is not None
