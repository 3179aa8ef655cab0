"""Holding the deletion of most of a set's apps until someone approves it."""

from collections.abc import Sequence
from dataclasses import dataclass

from tiphys.engine.holds import MASS
from tiphys.model.app_set import AppSet
from tiphys.model.application import DELETION_APPROVED, HELD_PRUNES, Application
from tiphys.model.packed import pack, unpack
from tiphys.model.times import format_time, parse_time

_FORMAT = 1
_MOST_NAMED = 10


@dataclass(frozen=True, slots=True)
class SetHold:
    since: str
    approval: str  # the one that the set had then, which does not cover it
    uids: frozenset[str]  # shortened
    size: int  # of the set, before the change that was held added anything to it

    @classmethod
    def of(cls, app_set: AppSet) -> "SetHold | None":
        """What cannot be read is held anew."""
        try:
            record = unpack(app_set.annotations[HELD_PRUNES])
            uids = frozenset(map(str, record["uids"]))
            return cls(str(record["since"]), str(record["approval"]), uids, int(record["size"]))
        except (ValueError, KeyError, TypeError):
            return None

    def to_annotation(self) -> str:
        record = {"since": self.since, "approval": self.approval, "uids": sorted(self.uids), "size": self.size}
        return pack(record | {"format": _FORMAT}).decode()

    def is_approved(self, app_set: AppSet) -> bool:
        """The approval must be new, and not the one that was offered for an earlier hold."""
        approval = app_set.annotations.get(DELETION_APPROVED, "")
        return approval != self.approval and parse_time(approval) >= parse_time(self.since)

    def covers(self, app: Application) -> bool:
        return _mark(app) in self.uids


def review_hold(app_set: AppSet, unwanted: Sequence[Application], size: int, now: float) -> SetHold | None:
    """An approved hold stays until its apps are gone. Others that are unwanted by then are judged afresh."""
    before = SetHold.of(app_set)
    waits = before is not None and not before.is_approved(app_set)
    if before and not waits and any(map(before.covers, unwanted)):
        return before
    size = min(size, before.size) if before and waits else size
    if len(unwanted) < MASS or 2 * len(unwanted) <= size:
        return None
    if before and waits and all(map(before.covers, unwanted)):
        return before
    approval = app_set.annotations.get(DELETION_APPROVED, "")
    since = max(now, parse_time(before.since) + 1 if before else 0)
    since += format_time(since) == approval
    return SetHold(format_time(since), approval, frozenset(map(_mark, unwanted)), size)


def describe_hold(app_set: AppSet, hold: SetHold, held: Sequence[Application]) -> str:
    """The command comes before the names, which an Event may cut short."""
    names = sorted(app.name for app in held)
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    command = (
        f"kubectl -n {app_set.namespace} annotate --overwrite applicationset {app_set.name}"
        f" {DELETION_APPROVED}={hold.since}"
    )
    return (
        f"the deletion of {len(names)} of the set's {max(hold.size, len(names))} applications is held;"
        f" approve it with `{command}`, or restore them: {', '.join(names[:_MOST_NAMED])}{more}"
    )


def _mark(app: Application) -> str:
    return app.uid[:13]
