"""The entries of a logbook, to and from what the engine works with."""

import zlib
from collections.abc import Iterable, Sequence

from tiphys.engine.auto_sync import Fight
from tiphys.engine.changes import ABSENT, Change, Edit
from tiphys.engine.comparison import ResourceState
from tiphys.engine.progress import Result
from tiphys.model import limits
from tiphys.model.logbook import DRIFT, HOOK_FAILED, PAUSED, SYNC_FAILED
from tiphys.model.masking import mask_logins, mask_text
from tiphys.model.objects import Json, dig, maps_at, without_empty
from tiphys.model.packed import pack
from tiphys.model.paths import path_from_json, path_to_json
from tiphys.model.pause import Pause
from tiphys.model.source import revisions_in
from tiphys.model.times import format_time

SELF_HEAL, SYNC = "selfHeal", "sync"
_MOST_CHANGES = _MOST_FAILURES = 20


def drift_entry(
    state: ResourceState, changes: Sequence[Change], undone_by: str, now: float, fight: Fight | None, sync: str
) -> Json:
    """With no changes, the object had been deleted. `sync` names the sync, which may try one write several times."""
    most = limits.LOGBOOK_VALUE_BYTES // min(max(len(changes), 1), _MOST_CHANGES)
    rows = [_change_to_json(change, most) for change in changes[:_MOST_CHANGES]]
    return without_empty(
        {
            "type": DRIFT,
            "id": f"drift {sync} {state.key} {zlib.crc32(pack(rows)):x}",
            "time": format_time(now),
            "resource": state.key._asdict(),
            "undoneBy": undone_by,
            "deleted": not state.live,
            "changes": rows,
            "moreChanges": max(len(changes) - _MOST_CHANGES, 0),
            # The sync that heals takes a moment.
            "nextHeal": fight and format_time(fight.next_heal + 1),
        }
    )


def changes_in(entry: Json) -> list[Change]:
    return [
        Change(
            path_from_json(row.get("path") or []),
            row.get("live", ABSENT),
            row.get("desired", ABSENT),
            str(row.get("manager") or ""),
            Edit(*(str(row.get(name) or "") for name in Edit._fields)) if row.get("manager") else None,
        )
        for row in maps_at(entry, "changes")
        if row.get("path")
    ]


def is_whole(entry: Json) -> bool:
    """Whether no value of a drift was left out or cut short."""
    return not entry.get("moreChanges") and not any(row.get("cut") for row in maps_at(entry, "changes"))


def failure_entry(state: Json, now: float) -> Json:
    """For an attempt that has failed. The next attempt of the same sync takes its place."""
    result = state.get("syncResult") or {}
    failed = [row for row in maps_at(result, "resources") if Result.from_row(row).has_failed]
    return without_empty(
        {
            "type": SYNC_FAILED,
            "id": f"sync {state.get('startedAt')} {','.join(revisions_in(result))}",
            "time": format_time(now),
            **{name: result.get(name) for name in ("revision", "revisions")},
            "startedAt": state.get("startedAt"),
            "initiatedBy": mask_logins(dig(state, "operation", "initiatedBy")),
            "retries": state.get("retryCount"),
            "message": mask_text(str(state.get("message") or "")),
            "resources": failed[:_MOST_FAILURES],
        }
    )


def hook_entry(result: Result, started_at: str, evidence: Iterable[str], now: float) -> Json:
    return {
        "type": HOOK_FAILED,
        "id": f"hook {started_at} {result.phase} {result.key}",
        "time": format_time(now),
        "startedAt": started_at,
        "resource": result.key._asdict(),
        "phase": result.phase,
        "message": result.message,
        "evidence": [limits.shorten(line, 500) for line in evidence],
    }


def pause_entry(pause: Pause) -> Json:
    since, until = format_time(pause.since), format_time(pause.until)
    entry = {"type": PAUSED, "id": f"pause {since} {until}", "time": since, "until": until}
    return entry | {"by": pause.by, "reason": pause.reason, "message": f"Automation was {pause}"}


def _change_to_json(change: Change, most: int) -> Json:
    row: Json = {"field": change.field, "path": path_to_json(change.path)}
    for side, value in (("live", change.live), ("desired", change.desired)):
        if value is not ABSENT:
            value = mask_logins({str(change.path[-1]): value}).popitem()[1]
            is_cut = len(text := pack(value)) > most
            row |= {side: limits.shorten(text.decode(), 200), "cut": True} if is_cut else {side: value}
    return row | without_empty(change.edit._asdict() if change.edit else {})
