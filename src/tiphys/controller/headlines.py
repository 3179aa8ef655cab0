"""The first finding of each unwell app, for its conditions. It is worked out in the background, one app at a time."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from tiphys.engine.comparison import Comparison
from tiphys.engine.edits import is_about
from tiphys.engine.explain import REMARKS, is_well
from tiphys.engine.targets import Condition
from tiphys.host.concurrency import wait_for_event
from tiphys.model.application import HELD_PRUNES, PAUSE, Application
from tiphys.model.errors import TiphysError
from tiphys.model.finding import HEADLINE, INFO, Finding
from tiphys.model.live import PROGRESSING
from tiphys.model.operation import RUNNING, SUCCEEDED

log = logging.getLogger(__name__)
# Most trouble passes by itself: a rollout ends, or a sync follows the commit.
_FIRST_LOOK_SECONDS, _FIRST_LOOK_AT_A_ROLLOUT = 1.0, 3.0
# Pods are not watched, so an app that stays unwell is looked at again, less and less often.
_LONGEST_PAUSE_IN_A_ROLLOUT, _LONGEST_PAUSE = 20.0, 120.0
_REST_PER_SECOND_OF_WORK, _REST_WHEN_BEHIND = 3, 2

Look = Callable[[], Awaitable[list[Finding]]]


@dataclass
class _Case:
    symptoms: object
    look: Look
    due: float
    pause: float
    longest_pause: float
    headline: str


class Headlines:
    def __init__(self, wake: Callable[[str], None], is_behind: Callable[[], bool]) -> None:
        self._wake, self._is_behind = wake, is_behind
        self._cases: dict[str, _Case] = {}
        self._changed = asyncio.Event()

    def conditions_for(self, app: Application, comparison: Comparison, look: Look) -> list[Condition]:
        """What is known now. If that turns out to be outdated, the app is woken."""
        state = app.operation_state
        is_open = state.get("phase") not in (None, SUCCEEDED) and is_about(state.get("syncResult"), comparison)
        if is_well(comparison) and not is_open:
            self.forget(app.name)
            return []
        symptoms = (
            (comparison.sync, comparison.health, comparison.revisions, *comparison.errors),
            (state.get("phase"), state.get("message"), app.annotations.get(HELD_PRUNES), app.annotations.get(PAUSE)),
            [(one.key, one.differs, one.health and one.health.status) for one in comparison.resources],
        )
        known = self._cases.get(app.name)
        headline = (
            known.headline
            if known
            else next((str(row.get("message")) for row in app.conditions if row.get("type") == HEADLINE), "")
        )
        if known and known.symptoms == symptoms:
            known.look = look
        else:
            is_rolling = comparison.health == PROGRESSING or app.deleting_since or state.get("phase") == RUNNING
            pause = _FIRST_LOOK_AT_A_ROLLOUT if is_rolling else _FIRST_LOOK_SECONDS
            due = min(time.monotonic() + pause, known.due) if known else time.monotonic() + pause
            longest = _LONGEST_PAUSE_IN_A_ROLLOUT if is_rolling else _LONGEST_PAUSE
            self._cases[app.name] = _Case(symptoms, look, due, pause, longest, headline)
            self._changed.set()
        return [Condition(HEADLINE, headline)] if headline else []

    def forget(self, name: str) -> None:
        self._cases.pop(name, None)

    async def run(self) -> None:
        while True:
            self._changed.clear()
            name = min(self._cases, key=lambda name: self._cases[name].due, default="")
            if not name or self._cases[name].due > time.monotonic():
                await wait_for_event(self._changed, self._cases[name].due - time.monotonic() if name else None)
                await asyncio.sleep(0.1)  # a burst of changes is taken at once
                continue
            began = time.monotonic()
            await self._look_at(name, self._cases[name])
            await asyncio.sleep(min((time.monotonic() - began) * _REST_PER_SECOND_OF_WORK, 0.5))
            if self._is_behind():  # the lists of pods that a look takes would slow the syncs
                await asyncio.sleep(_REST_WHEN_BEHIND)

    async def _look_at(self, name: str, case: _Case) -> None:
        case.due, case.pause = time.monotonic() + case.pause, min(case.pause * 1.5, case.longest_pause)
        try:
            findings = await case.look()
        except Exception as error:  # an explanation that fails must not end the process
            log.warning("%s: cannot be explained: %s", name, error, exc_info=not isinstance(error, TiphysError))
            return
        first = next((one for one in findings[:1] if one.severity != INFO and one.code not in REMARKS), None)
        headline = f"{first.code}: {first.summary}" if first else ""
        if self._cases.get(name) is case and headline != case.headline:
            case.headline = headline
            self._wake(name)
