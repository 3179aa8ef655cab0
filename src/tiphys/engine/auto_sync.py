"""Whether an automated app starts a sync now."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from tiphys.engine.calendar import WINDOW_WARNING, Calendar
from tiphys.engine.comparison import Comparison, ResourceState
from tiphys.engine.edits import edits_in, is_about, is_declared_as_before
from tiphys.engine.holds import would_be_emptied
from tiphys.engine.restoring import is_plain_edit
from tiphys.engine.targets import Condition
from tiphys.model.application import Application
from tiphys.model.holds import Holds
from tiphys.model.objects import Json, ResourceKey, dig, without_empty
from tiphys.model.operation import FAILED, RUNNING, SUCCEEDED, Operation
from tiphys.model.source import revisions_in, short_revisions, sources_in

STOPPED_BY_PAUSE = "stopped until the pause ends"
_DEFAULT_RETRY = {"limit": 5}
_LONGEST_PAUSE = 180
_TRUCE_SECONDS = 30


class Fight(NamedTuple):
    """How often in a row one resource has been healed."""

    heals: int
    last_healed: float

    @property
    def next_heal(self) -> float:
        return self.last_healed + min(2.0 ** min(self.heals - 1, 16), _LONGEST_PAUSE)

    def is_over(self, now: float) -> bool:
        return now > self.next_heal + _TRUCE_SECONDS


Fights = Mapping[ResourceKey, Fight]


class Brakes(NamedTuple):
    is_paused: bool = False
    unready: tuple[str, ...] = ()  # apps that this one depends on
    cause_is_gone: bool = False  # of the last sync's failure


_NO_BRAKES = Brakes()


@dataclass(frozen=True)
class Decision:
    operation: Json | None = None
    healed: tuple[ResourceKey, ...] = ()
    conditions: tuple[Condition, ...] = ()
    wake_at: float | None = None
    awaited: tuple[str, ...] = ()  # the apps that hold a sync back
    successor: Json | None = None  # takes the place of the running sync, as soon as that only waits
    retries_now: bool = False
    resumes: bool = False  # the sync that a pause stopped


def decide_auto_sync(
    app: Application,
    comparison: Comparison,
    fights: Fights,
    now: float,
    *,
    is_untouched: bool = False,
    brakes: Brakes = _NO_BRAKES,
) -> Decision:
    """`is_untouched` says that the commits since the last sync count as none, by manifest-generate-paths."""
    if comparison.errors or app.is_syncing or app.deleting_since or not (policy := app.spec.automated):
        return Decision()
    if _was_paused_midway(app):
        return Decision(resumes=not brakes.is_paused)
    holds, is_unfinished = comparison.holds or Holds(), brakes.cause_is_gone
    differing = [one for one in comparison.resources if one.makes_app_differ and (policy.prune or not one.is_stray)]
    due = [state for state in differing if not holds.waits(state.live, app)]
    if brakes.is_paused or not (due or comparison.namespace_differs or is_unfinished):
        return Decision()
    attempt, revisions = _attempt_at(app, comparison, is_untouched), ", ".join(comparison.revisions)
    if is_unfinished and not dig(app.operation_state, "operation", "sync", "resources"):
        attempt = None
    if attempt and attempt.get("phase") != SUCCEEDED and not is_unfinished:
        return _refusal(f"the last sync to {revisions} failed: {attempt.get('message')}")
    if attempt and not policy.self_heal:
        due = [state for state in due if holds.releases(state.live, app)]
    if (due or not attempt) and would_be_emptied(comparison):
        return _refusal(f"a sync to {revisions} would prune every resource; sync by hand, or set allowEmpty")
    if not attempt:
        return Decision(awaited=brakes.unready) if brakes.unready else Decision(_operation(app, comparison))
    return _heal(app, comparison, [state.key for state in due if _can_heal(app, state)], fights, now)


def within_windows(decision: Decision, calendar: Calendar, now: float) -> Decision:
    if not (decision.operation or decision.successor or decision.resumes):
        return decision
    if not (why := calendar.objection(now, by_hand=False)):
        return decision
    warning = Condition(WINDOW_WARNING, f"the automated sync waits: {why}")
    return Decision(conditions=(warning,), wake_at=calendar.next_change(now))


def successor_of(app: Application, comparison: Comparison, brakes: Brakes) -> Json | None:
    """The sync of the latest commit, if an automated one of another commit is under way."""
    state, result = app.operation_state, app.operation_state.get("syncResult")
    is_ours = dig(state, "operation", "initiatedBy", "automated") and app.operation == state.get("operation")
    if not is_ours or state.get("phase") != RUNNING or not revisions_in(result) or is_about(result, comparison):
        return None
    if brakes.is_paused or brakes.unready or would_be_emptied(comparison):
        return None
    return _operation(app, comparison) | {"info": [{"name": "Supersedes", "value": short_revisions(result)}]}


def _was_paused_midway(app: Application) -> bool:
    state = app.operation_state
    return state.get("phase") == FAILED and str(state.get("message")).startswith(STOPPED_BY_PAUSE)


def after_heal(fights: Fights, healed: tuple[ResourceKey, ...], now: float) -> Fights:
    ongoing = {key: fight for key, fight in fights.items() if not fight.is_over(now)}
    return ongoing | {key: Fight(ongoing[key].heals + 1 if key in ongoing else 1, now) for key in healed}


def _attempt_at(app: Application, comparison: Comparison, is_untouched: bool) -> Json | None:
    """The operation that already tried this commit with this source."""
    state = app.operation_state
    request, result = dig(state, "operation", "sync"), state.get("syncResult")
    by_hand = not dig(state, "operation", "initiatedBy", "automated")
    if not result or dig(request, "dryRun") or (by_hand and dig(request, "resources")):
        # A dry run, or a few resources synced by hand, says nothing about the rest.
        state, result = {"phase": SUCCEEDED}, app.history[-1] if app.history else None
    elif comparison.namespace_differs and state.get("phase") == SUCCEEDED:
        return None
    same = is_untouched or revisions_in(result) == comparison.revisions
    same = same and sources_in(result) == [source.raw for source in app.spec.sources.items]
    return state if same else None


def _can_heal(app: Application, state: ResourceState) -> bool:
    if state.live and state.live.deleting_since:
        return False
    return not state.is_stray or app.spec.options.overridden_by(state.directives.options).value("Prune") != "false"


def _heal(app: Application, comparison: Comparison, drifted: list[ResourceKey], fights: Fights, now: float) -> Decision:
    waiting = {key: fights[key].next_heal for key in drifted if key in fights and fights[key].next_heal > now}
    ready = tuple(key for key in drifted if key not in waiting)
    if not ready:
        return Decision(wake_at=min(waiting.values(), default=None))
    operation = _operation(app, comparison)
    operation["sync"]["resources"] = [without_empty(key._asdict()) for key in ready]
    operation["sync"]["autoHealAttemptsCount"] = max(after_heal(fights, ready, now)[key].heals for key in ready)
    return Decision(operation, ready)


def _operation(app: Application, comparison: Comparison) -> Json:
    spec = app.spec
    sync = {
        **spec.sources.to_json(comparison.revisions),
        "prune": bool(spec.automated and spec.automated.prune),
        "syncOptions": list(spec.options.entries),
    }
    retry = _DEFAULT_RETRY if spec.retry is None else spec.retry
    return {"initiatedBy": {"automated": True}, "retry": retry, "sync": without_empty(sync)}


def _refusal(message: str) -> Decision:
    return Decision(conditions=(Condition("SyncError", message),))


def is_one_plain_heal(operation: Operation, comparison: Comparison) -> bool:
    """One apply that undoes an edit. The logbook has it first, and a crash leaves nothing to resume."""
    differing = [state for state in comparison.resources if state.differs]
    if not operation.automated or len(differing) != 1 or not comparison.desired or comparison.namespace_differs:
        return False
    (state,) = differing
    policy = comparison.app.spec.automated
    # The sync of a commit names no resources.
    if not (operation.resources or (policy and policy.self_heal and is_declared_as_before(state))):
        return False
    options = comparison.app.spec.options.overridden_by(state.directives.options)
    is_edit = bool(state.verdict.changes) and edits_in(state, comparison) == state.verdict.changes
    has_more_to_do = comparison.desired.hooks or any(map(options.enabled, ("Force", "Replace")))
    return is_edit and not has_more_to_do and all(map(is_plain_edit, state.verdict.changes))
