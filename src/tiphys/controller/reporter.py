"""What one app's status says: the comparison, the operation, and every condition."""

import contextlib
import time
from collections.abc import Callable
from dataclasses import replace

from tiphys.controller.comparer import Comparer
from tiphys.controller.headlines import Headlines
from tiphys.controller.installation import Installation
from tiphys.controller.investigator import Investigator
from tiphys.controller.orphans import Orphans
from tiphys.controller.record import Overtaken, Record
from tiphys.controller.world import Subject
from tiphys.engine import operation_state as states
from tiphys.engine.comparison import Comparison
from tiphys.engine.explain import explain
from tiphys.engine.marks import conditions_of_marks, marks_for
from tiphys.engine.orphans import ORPHAN_WARNING, counts_as_orphan, orphan_warning, warns_of_orphans
from tiphys.engine.status import status_of, with_conditions
from tiphys.engine.targets import Condition
from tiphys.engine.teardown import hook_finalizers
from tiphys.kube.applications import Edits
from tiphys.kube.errors import Conflict, Unreachable
from tiphys.model.application import REFRESH, Application
from tiphys.model.errors import TiphysError
from tiphys.model.finding import HEADLINE, Finding
from tiphys.model.live import UNKNOWN
from tiphys.model.objects import Json
from tiphys.model.times import format_time

# Trouble with the API server that lasts this long goes into the status, if that can be written.
_PATIENCE_SECONDS = 15


class Reporter:
    def __init__(
        self,
        installation: Installation,
        headlines: Headlines,
        orphans: Orphans,
        comparer: Comparer,
        subject: Callable[[Application], Subject],
    ) -> None:
        self._installation, self._headlines, self._orphans = installation, headlines, orphans
        self._comparer, self._subject = comparer, subject
        self.polled = False  # the next save records its time, even if nothing has changed
        self.needs_discovery = False  # what was last saved may change with the cluster's kinds
        self.troubled_since: float | None = None

    async def save(
        self, record: Record, comparison: Comparison, conditions: tuple[Condition, ...] = (), state: Json | None = None
    ) -> None:
        app, now = record.app, time.time()
        outlook = app.with_body({"status": app.status | {"operationState": state}}) if state else app
        marks = marks_for(app, comparison, state if state and states.has_ended(state) else None, now)
        conditions = (
            *self.headline(outlook, comparison),
            *conditions,
            *self._orphan_warnings(comparison),
            *conditions_of_marks(app, comparison, marks, now),
        )
        status = status_of(app, comparison, conditions, now, self._installation.api.namespace)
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

    async def report_trouble(self, record: Record, error: Exception) -> None:
        """A status that cannot be checked must not stay green."""
        now = time.time()
        self.troubled_since = self.troubled_since or now
        if isinstance(error, Unreachable | Conflict) and now < self.troubled_since + _PATIENCE_SECONDS:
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

    def headline(self, app: Application, comparison: Comparison) -> list[Condition]:
        return self._headlines.conditions_for(app, comparison, lambda: self._explain(comparison))

    async def _explain(self, comparison: Comparison) -> list[Finding]:
        if not (app := self._installation.app(comparison.app.name)):
            return []
        # What our own comparison found would only be an echo.
        conditions = [row for row in app.conditions if row.get("type") in ("DeletionError", "SyncError")]
        app = app.with_body({"status": app.status | {"conditions": conditions}})
        investigator = Investigator(
            self._comparer.world, self._comparer, self._subject(app), replace(comparison, app=app), is_kept=True
        )
        return await investigator.run(explain)

    def _orphan_warnings(self, comparison: Comparison) -> list[Condition]:
        app, rules = comparison.app, self._subject(comparison.app).rules
        if not warns_of_orphans(rules) or not app.destination_namespace or comparison.live is None:
            self._orphans.forget(app.name)
            return []
        if (found := self._orphans.candidates(app.name, app.destination_namespace)) is None:
            shown = (row for row in app.conditions if row.get("type") == ORPHAN_WARNING)
            return [Condition(ORPHAN_WARNING, str(row.get("message"))) for row in shown]
        unmanaged = (key for key, owner in found.items() if not self._installation.app(owner))
        return orphan_warning(key for key in unmanaged if key not in comparison.live and counts_as_orphan(rules, key))
