"""Which triggers hold for an app: the built-in ones, and those of the settings."""

import zlib
from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from tiphys.engine.notifications.operators import Absent, as_text, truth
from tiphys.engine.notifications.settings import Rule
from tiphys.model.application import Application
from tiphys.model.finding import HEADLINE
from tiphys.model.holds import Holds
from tiphys.model.live import DEGRADED, HEALTHY, SYNCED, UNKNOWN
from tiphys.model.objects import Json, dig, maps_at
from tiphys.model.operation import IN_PROGRESS, RUNNING, SUCCEEDED
from tiphys.model.packed import pack
from tiphys.model.source import revisions_in, sources_in
from tiphys.model.times import format_time, parse_time

DRIFT_REVERTED, FINDING = "on-drift-reverted", "on-finding"
_NEW_FOR_SECONDS = 3600
_LONGEST_IDENTITY = 300


class Forget(Enum):
    """When an event that was told can be told again."""

    WHEN_OVER = auto()
    WHEN_REPLACED = auto()  # by another of the trigger
    WHEN_ALL_ARE_OVER = auto()


class BuiltIn(NamedTuple):
    events: Callable[[Application, float], list[str]]  # a text for each that is on, which tells it from others
    template: str  # used if the settings have it; these are the names in Argo CD's catalog
    is_bad_news: bool = False
    forget: Forget = Forget.WHEN_OVER


def event_of(rule: Rule, variables: Json, now: float) -> str | None:
    """The value of oncePer, or an empty text, if the rule holds. Raises ValueError if it cannot be evaluated."""
    try:
        if not truth(rule.when.value(variables, now)):
            return None
    except Absent:
        return None
    try:
        identity = as_text(rule.once_per.value(variables, now)) if rule.once_per else ""
    except Absent:
        return ""
    return identity if len(identity) <= _LONGEST_IDENTITY else _digest(identity)


def finding_of(app: Application) -> str:
    return next((str(row.get("message") or "") for row in app.conditions if row.get("type") == HEADLINE), "")


def is_in_trouble(app: Application) -> bool:
    is_unwell = _health(app) == DEGRADED or app.text("status", "sync", "status") == UNKNOWN
    return is_unwell or bool(_sync_failed(app, 0) or _prune_held(app, 0))


def is_heal(state: Json) -> bool:
    """A sync of only what had drifted. One that prunes what was approved is partial too, but applies nothing."""
    is_partial = dig(state, "operation", "initiatedBy", "automated") and dig(state, "operation", "sync", "resources")
    rows = maps_at(state, "syncResult", "resources")
    return bool(is_partial) and (not rows or any(row.get("status") == SYNCED for row in rows))


def _digest(value: object) -> str:
    return f"{zlib.crc32(pack(value)):08x}"


def _health(app: Application) -> str:
    return app.text("status", "health", "status")


def _sync_in(app: Application, *phases: str) -> list[str]:
    state = app.operation_state
    is_on = state.get("phase") in phases and not dig(state, "operation", "sync", "dryRun")
    return [str(state.get("startedAt") or "")] if is_on else []


def _sync_running(app: Application, _: float) -> list[str]:
    return [] if is_heal(app.operation_state) else _sync_in(app, *IN_PROGRESS)


def _sync_succeeded(app: Application, _: float) -> list[str]:
    return [] if is_heal(app.operation_state) else _sync_in(app, SUCCEEDED)


def _sync_failed(app: Application, _: float) -> list[str]:
    return _sync_in(app, "Failed", "Error")


def _deployed(app: Application, _: float) -> list[str]:
    if _health(app) != HEALTHY or not _sync_in(app, SUCCEEDED) or app.deleting_since:
        return []
    state = app.operation_state
    # A heal names the newest commit, though that one may not have touched the app.
    is_partial = dig(state, "operation", "sync", "resources")
    deployed = (app.history or [{}])[-1] if is_partial else state.get("syncResult")
    return [f"{','.join(revisions_in(deployed))}+{_digest(sources_in(deployed))}"] if deployed else []


def _drift_reverted(app: Application, _: float) -> list[str]:
    """Any automated sync may have undone an edit; the logbook knows whether it did."""
    heals = dig(app.body, "spec", "syncPolicy", "automated", "selfHeal")
    is_automated = dig(app.operation_state, "operation", "initiatedBy", "automated")
    return _sync_in(app, SUCCEEDED) if heals and is_automated else []


def _prune_held(app: Application, _: float) -> list[str]:
    return sorted({hold.since for hold in set(Holds.of(app).held.values()) if not hold.is_approved(app)})


def _created(app: Application, now: float) -> list[str]:
    is_new = now - parse_time(app.text("metadata", "creationTimestamp")) < _NEW_FOR_SECONDS
    return [app.key.name] if is_new else []


BUILT_IN = {
    "on-created": BuiltIn(_created, "app-created", forget=Forget.WHEN_REPLACED),
    "on-deleted": BuiltIn(lambda app, _: [app.key.name] if app.deleting_since else [], "app-deleted"),
    "on-sync-running": BuiltIn(_sync_running, "app-sync-running"),
    "on-sync-succeeded": BuiltIn(_sync_succeeded, "app-sync-succeeded"),
    "on-sync-failed": BuiltIn(_sync_failed, "app-sync-failed", is_bad_news=True),
    "on-deployed": BuiltIn(_deployed, "app-deployed", forget=Forget.WHEN_REPLACED),
    "on-health-degraded": BuiltIn(
        lambda app, _: [""] if _health(app) == DEGRADED else [], "app-health-degraded", is_bad_news=True
    ),
    "on-sync-status-unknown": BuiltIn(
        lambda app, _: [""] if app.text("status", "sync", "status") == UNKNOWN else [],
        "app-sync-status-unknown",
        is_bad_news=True,
    ),
    DRIFT_REVERTED: BuiltIn(_drift_reverted, "app-drift-reverted"),
    "on-prune-held": BuiltIn(_prune_held, "app-prune-held", is_bad_news=True),
    FINDING: BuiltIn(
        lambda app, _: [_digest(finding)] if (finding := finding_of(app)) else [],
        "app-finding",
        is_bad_news=True,
        forget=Forget.WHEN_ALL_ARE_OVER,
    ),
}
USUAL_TEMPLATES = frozenset(trigger.template for trigger in BUILT_IN.values())


def unseen_start(old: Application, new: Application) -> Application | None:
    """A sync with nothing to do, or one that is refused, ends in its first write. This is how it looked meanwhile."""
    before, after = old.operation_state, new.operation_state
    is_another = before != after or (old.operation is not None and new.operation is None)
    if not after or not is_another or before.get("phase") in IN_PROGRESS or after.get("phase") in IN_PROGRESS:
        return None
    running = {name: value for name, value in after.items() if name not in ("finishedAt", "message")}
    status = old.status | {"operationState": running | {"phase": RUNNING}}
    return replace(new, body=new.body | {"status": status, "operation": after.get("operation")})


def as_deleted(app: Application, now: float) -> Application:
    """One with no finalizer goes without ever showing a deletionTimestamp."""
    return replace(app, body=app.body | {"metadata": {"deletionTimestamp": format_time(now)} | app.body["metadata"]})
