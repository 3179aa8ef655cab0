"""Taking an Application apart, for as long as there is something to do right now."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import dataclass

from tiphys.controller.comparer import Comparer
from tiphys.controller.executor import Executor
from tiphys.controller.neighbours import Neighbours
from tiphys.controller.record import Overtaken, Record
from tiphys.controller.site import Site
from tiphys.controller.world import Subject
from tiphys.engine.comparison import Comparison, Live, resource_states
from tiphys.engine.status import status_while_deleting, with_conditions
from tiphys.engine.targets import Condition, Desired
from tiphys.engine.teardown import HOOK_STAGES, OUR_FINALIZERS, Teardown, next_hook_phase, teardown_step
from tiphys.host.concurrency import map_concurrently
from tiphys.kube.errors import ApiError, ClusterUnavailable, Conflict, KindUnavailable
from tiphys.model.application import Application
from tiphys.model.errors import InvalidSpec
from tiphys.model.finding import HEADLINE
from tiphys.model.live import LiveObject
from tiphys.model.objects import Json

_RETRY_SECONDS = 10
_WAY_OUT = "To delete the app and leave its resources, remove its finalizers"


@dataclass
class Deleter:
    record: Record
    subject: Subject
    comparer: Comparer
    executor: Executor
    neighbours: Neighbours
    site: Site
    since: float  # when this process learnt of the deletion, on the monotonic clock
    headline: Callable[[Application, Comparison], list[Condition]]

    async def advance(self) -> float | None:
        """Gives the time to look again, if no watch will tell."""
        try:
            while any(name in OUR_FINALIZERS for name in self.record.app.finalizers):
                if not (step := await self._next_step()):
                    return None
                teardown, live = step
                await self._carry_out(teardown)
                if not teardown.finished:
                    await self._report(teardown, live)
                    return teardown.wake_at
        except (ApiError, KindUnavailable, InvalidSpec) as error:
            await self.record.save(self._conditions(str(error), {}), refreshed=True)
            return time.time() + _RETRY_SECONDS
        return None

    async def _next_step(self) -> tuple[Teardown, Live] | None:
        app, subject = self.record.app, self.subject
        if reasons := subject.reasons:
            raise InvalidSpec(f"{reasons[0]}. {_WAY_OUT}")
        try:
            await self.comparer.connect()
        except ClusterUnavailable as error:
            raise InvalidSpec(f"{error}. {_WAY_OUT}") from None
        if not self.site.is_swept_for(app.name):
            return None
        desired = await self._render(phase) if (phase := next_hook_phase(app)) else None
        live = await self.comparer.view(subject, desired)
        if not subject.safeguards.hand_over:
            return teardown_step(app, desired, live, time.time()), live
        teardown = teardown_step(app, desired, live, time.time(), self.neighbours.family.around(app))
        is_for_good = not phase and (teardown.delete or teardown.hand_over)
        if is_for_good and (awaited := self.neighbours.not_caught_up(app, self.since)):
            return Teardown(waiting_for=f"waiting until {awaited[0]} has been compared", wake_at=time.time() + 1), live
        return teardown, live

    async def _render(self, phase: str) -> Desired:
        rendered = await self.comparer.render(self.subject)
        if not rendered.desired:
            way_out = f"to skip them, remove the finalizer {HOOK_STAGES[phase]}"
            raise InvalidSpec(f"the {phase} hooks cannot be read ({rendered.errors[0]}); {way_out}")
        return rendered.desired

    async def _carry_out(self, teardown: Teardown) -> None:
        async def delete(live: LiveObject) -> None:
            with contextlib.suppress(Conflict):  # the change wakes us, and we look again at whose it is
                await self.executor.delete(live, teardown.propagation)

        async def hand_over(pair: tuple[LiveObject, str]) -> None:
            with contextlib.suppress(Conflict):
                await self.executor.hand_over(*pair)

        await map_concurrently(hand_over, teardown.hand_over)
        await map_concurrently(self.executor.release, teardown.release)
        await map_concurrently(delete, teardown.delete)
        await map_concurrently(self.executor.create_hook, teardown.create)
        if teardown.finished:
            kept = [name for name in self.record.app.finalizers if name not in teardown.finished]
            await self.record.save({}, {("metadata", "finalizers"): kept})
            if not kept:
                raise Overtaken  # it is gone, whatever the reply shows

    async def _report(self, teardown: Teardown, live: Live) -> None:
        app = self.record.app
        if (teardown.create or teardown.delete or teardown.release or teardown.hand_over) and not teardown.problem:
            return  # those changes wake us again
        status = status_while_deleting(app, live, teardown.waiting_for or teardown.problem, time.time())
        # While a failed hook is being retried, its failure stays on show.
        shown = (str(row.get("message")) for row in app.conditions if row.get("type") == "DeletionError")
        problem = teardown.problem or (next(shown, "") if next_hook_phase(app) else "")
        await self.record.save(status | self._conditions(problem, live), refreshed=True)

    def _conditions(self, problem: str, live: Live) -> Json:
        app = self.record.app
        left = Comparison(app, live=live, resources=resource_states(app.name, None, live, {}))
        conditions = [*self.headline(app, left), *([Condition("DeletionError", problem)] if problem else [])]
        rows = with_conditions(app, conditions, time.time(), replacing=("DeletionError", HEADLINE))
        return {"conditions": rows or None}
