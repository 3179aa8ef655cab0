"""The next step of a sync, with the safeguards applied: spared prunes, hand-overs and the check before writing."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

from tiphys.controller.neighbours import Neighbours
from tiphys.controller.preflight import Preflight
from tiphys.controller.task_writer import TaskWriter
from tiphys.engine.actions import Release
from tiphys.engine.comparison import Comparison
from tiphys.engine.edits import is_about
from tiphys.engine.operation_state import has_ended
from tiphys.engine.plan import Plan, Run, make_plan
from tiphys.engine.preflight import with_what_is_in_the_way
from tiphys.engine.progress import REFUSED, Progress, Result
from tiphys.engine.sparing import with_heirs, with_holds, without_undoing_a_revert
from tiphys.engine.step import Step, step
from tiphys.model.application import Application
from tiphys.model.operation import ERROR


class SafeSteps:
    """One attempt's."""

    def __init__(self, neighbours: Neighbours) -> None:
        self._neighbours, self._preflight, self._began = neighbours, Preflight(), time.monotonic()

    async def take(
        self,
        writer: TaskWriter,
        run: Run,
        comparison: Comparison,
        latest: Comparison,
        app: Application,
        progress: Progress,
        announce: Callable[[], Awaitable[None]],
    ) -> Step:
        """`comparison` is at the commit being synced, and `latest` at the tracked one. `app` is as last written."""
        assert comparison.live is not None
        plan = make_plan(comparison, writer.subject.app.spec, run)
        if plan.prune and any(state.is_stray for state in comparison.resources):
            plan = self._spare(plan, writer, run, comparison, latest, app)
        taken = step(plan, comparison.live, progress, time.time())
        has_failed = any(result.has_failed for result in taken.progress.results.values())
        is_refused = bool(plan.refusals) and not progress.results
        will_write = not has_failed and any(not isinstance(action, Release) for action in taken.actions)
        if plan.dry_run or not (is_refused or will_write):
            return taken
        await announce()  # a slow webhook can make the check take long
        refusals = await self._preflight.refusals(writer, plan, comparison, progress)
        results = [
            with_what_is_in_the_way(Result.of(task, REFUSED, ERROR, said), comparison) for task, said in refusals
        ]
        if is_refused:
            plan = replace(plan, refusals=(*plan.refusals, *refusals))
        elif results:
            progress = progress.with_results(results)
        return step(plan, comparison.live, progress, time.time()) if refusals else taken

    def _spare(
        self, plan: Plan, writer: TaskWriter, run: Run, comparison: Comparison, latest: Comparison, app: Application
    ) -> Plan:
        family, switches = self._neighbours.family.around(app), writer.subject.safeguards
        is_approved = plan.deletion_approved and not app.is_approved_in_advance(time.time())
        plan = with_heirs(replace(plan, deletion_approved=is_approved), comparison, family, switches)
        if run.operation.automated:
            plan = with_holds(plan, comparison, app, family, switches, time.time())
        # A sync by hand lists the refs anew, so until it has waited it may be ahead of `latest`.
        if (
            latest.revisions != comparison.revisions
            and is_about(latest.app.operation_state.get("syncResult"), comparison)
            and not has_ended(latest.app.operation_state)
        ):
            plan = without_undoing_a_revert(plan, run.operation, latest, family)
        if switches.hand_over and not plan.dry_run:
            plan = replace(plan, awaited=self._neighbours.not_caught_up(app, self._began, comparison))
        return plan
