"""Which automatic prunes are too dangerous to go ahead unasked."""

from collections.abc import Iterable, Mapping

from tiphys.engine.comparison import Comparison, ResourceState
from tiphys.engine.family import Family
from tiphys.model.application import DELETION_APPROVED, Application
from tiphys.model.holds import Hold, Holds, mark_of
from tiphys.model.objects import CRD, NAMESPACE, GroupKind, ResourceKey, dig
from tiphys.model.safeguards import Safeguards
from tiphys.model.times import format_time

MASS = 10
PRECIOUS = (NAMESPACE, CRD, GroupKind("", "PersistentVolumeClaim"), GroupKind("", "PersistentVolume"))


def review_holds(comparison: Comparison, app: Application, family: Family, switches: Safeguards, now: float) -> Holds:
    """`app` is the Application with its latest record and approval."""
    before = Holds.of(app)
    if comparison.errors or not comparison.desired:
        return before
    strays = {mark_of(state.live): state for state in prunable(comparison) if state.live}
    if not strays or not (app.spec.automated and app.spec.automated.prune) or would_be_emptied(comparison):
        return Holds()
    present = {mark_of(one.live) for one in comparison.resources if one.live and not one.live.deleting_since}
    gone = before.gone + sum(mark not in present and hold.is_approved(app) for mark, hold in before.held.items())
    size = min(_size_of(comparison, family) + gone, before.size or 2**31)
    losses = losses_of(strays.values(), family, app.name, hands_over=switches.hand_over) if switches.hold_prunes else {}
    count = sum(map(len, losses.values())) + (
        gone if any(before.waits(one.live, app) for one in strays.values()) else 0
    )
    is_mass = count >= MASS and 2 * count > size
    new = Hold(format_time(now), app.annotations.get(DELETION_APPROVED, ""))
    held = {
        mark: before.held.get(mark, new)
        for mark, state in strays.items()
        if state.key in losses and (is_mass or _is_dangerous(state, losses[state.key], app))
    }
    lifted = frozenset(mark for mark in strays if mark not in held and (mark in before.held or mark in before.lifted))
    return Holds(held, lifted, size if is_mass else 0, gone if held else 0)


def prunable(comparison: Comparison) -> list[ResourceState]:
    strays = [
        state for state in comparison.resources if state.is_stray and state.live and not state.live.deleting_since
    ]
    return [state for state in strays if prune_option(state, comparison.app) != "false"]


def prune_option(state: ResourceState, app: Application) -> str:
    return app.spec.options.overridden_by(state.directives.options).value("Prune")


def would_be_emptied(comparison: Comparison) -> bool:
    """Without allowEmpty, automation refuses that outright."""
    policy, compared = comparison.app.spec.automated, [state for state in comparison.resources if state.is_compared]
    is_guarded = bool(policy and policy.prune and not policy.allow_empty)
    return is_guarded and bool(compared) and all(state.is_stray for state in compared)


def losses_of(
    strays: Iterable[ResourceState], family: Family, app: str, *, hands_over: bool = True
) -> Mapping[ResourceKey, list[ResourceKey]]:
    """For each stray that would be deleted: itself, and what goes with it."""
    doomed = [state.key for state in strays if not (hands_over and family.heir_of(state.key, (app,)))]
    leaving = family.names_of(doomed) if hands_over else None
    return {top: [top, *family.taken_along(top, leaving)] for top in doomed}


def _size_of(comparison: Comparison, family: Family) -> int:
    live = [
        state.key
        for state in comparison.resources
        if state.is_compared and state.live and not state.live.deleting_since
    ]
    return len({*live, *(below for key in live for below in family.taken_along(key))})


def _is_dangerous(state: ResourceState, lost: list[ResourceKey], app: Application) -> bool:
    is_stateful = state.live and state.key.group_kind == ("apps", "StatefulSet")
    policy = (
        dig(state.live.body, "spec", "persistentVolumeClaimRetentionPolicy") if is_stateful and state.live else None
    )
    takes_claims = dig(policy, "whenDeleted") == "Delete"
    return takes_claims or prune_option(state, app) == "confirm" or any(key.group_kind in PRECIOUS for key in lost)
