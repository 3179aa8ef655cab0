"""The prunes of a plan that must not simply go ahead."""

from dataclasses import replace

from tiphys.engine.comparison import Comparison
from tiphys.engine.family import Family
from tiphys.engine.holds import review_holds
from tiphys.engine.plan import Plan
from tiphys.model.application import Application
from tiphys.model.operation import Operation
from tiphys.model.safeguards import Safeguards

HELD = "held for approval"
_DECLARED_AGAIN = "not pruned: a newer commit declares it again"


def with_heirs(plan: Plan, comparison: Comparison, family: Family, switches: Safeguards) -> Plan:
    strays = (state.key for state in comparison.resources if state.is_stray and switches.hand_over)
    return replace(plan, heirs={key: heir for key in strays if (heir := family.heir_of(key, (comparison.app.name,)))})


def with_holds(
    plan: Plan, comparison: Comparison, app: Application, family: Family, switches: Safeguards, now: float
) -> Plan:
    """For an automated sync. A hold also stands in for Prune=confirm, which would keep the whole sync waiting."""
    if switches.hold_prunes and not (app.spec.automated and app.spec.automated.prune):
        return _sparing_all(plan, "not pruned: automatic pruning was turned off during this sync")
    holds = review_holds(comparison, app, family, switches, now)
    reason = f"{HELD}; run `tiphys app confirm-deletion {app.name}`"
    held = {state.key: reason for state in comparison.resources if state.is_stray and holds.waits(state.live, app)}
    return replace(
        plan, spared={**plan.spared, **held}, deletion_approved=plan.deletion_approved or switches.hold_prunes
    )


def without_undoing_a_revert(plan: Plan, operation: Operation, latest: Comparison, family: Family) -> Plan:
    """A sync of the tracked branch that has been waiting must not delete what the branch has got back since."""
    tracked = (source.revision for source in latest.app.spec.sources.items)
    is_chosen = operation.sources or any(
        asked not in ("", own) for asked, own in zip(operation.revisions, tracked, strict=False)
    )
    if is_chosen and not operation.automated:
        return plan
    if not latest.revisions:  # Git is down, so the last comparison that read it speaks
        declarers = family.declarers_on(family.server)
        known = (task.key for task in plan.tasks if latest.app.name in declarers.get(task.key, ()))
        return replace(plan, spared={**plan.spared, **dict.fromkeys(known, _DECLARED_AGAIN)})
    if not latest.desired:
        return _sparing_all(plan, "not pruned: a newer commit does not render, and may declare it again")
    back = {target.key: _DECLARED_AGAIN for target in latest.desired.resources}
    return replace(plan, spared={**plan.spared, **back})


def _sparing_all(plan: Plan, why: str) -> Plan:
    return replace(plan, spared=dict.fromkeys((task.key for task in plan.tasks), why))
