"""Whether a project's sync window is well formed."""

import re
import zoneinfo
from typing import NamedTuple

from tiphys.model.errors import InvalidSpec
from tiphys.model.objects import Json
from tiphys.service.catalog.shapes import Shape

_TARGETS = ("applications", "namespaces", "clusters")
WINDOW: Shape = (
    dict.fromkeys(("kind", "schedule", "duration", "timeZone", "description"), str)
    | dict.fromkeys(("manualSync", "andOperator"), bool)
    | {target: [str] for target in _TARGETS}
)

_DURATION = re.compile(r"0|((\d+(\.\d*)?|\.\d+)(ns|us|µs|ms|s|m|h))+")  # as Go reads one: no days, no bare number
_RANGE = re.compile(r"(?:[*?]|(\w{1,9})(?:-(\w{1,9}))?)(?:/0*[1-9]\d*)?", re.ASCII)
_LONGEST_DESCRIPTION = 255


class _Column(NamedTuple):
    lowest: int
    highest: int
    names: str = ""

    def accepts(self, text: str) -> bool:
        if not (found := _RANGE.fullmatch(text.lower())):
            return False
        ends = [self.lowest, *(self._number(end) for end in found.groups() if end), self.highest]
        return ends == sorted(ends)

    def _number(self, word: str) -> int:
        names = self.names.split()
        return self.lowest + names.index(word) if word in names else int(word) if word.isdecimal() else -1


_COLUMNS = (
    _Column(0, 59),
    _Column(0, 23),
    _Column(1, 31),
    _Column(1, 12, "jan feb mar apr may jun jul aug sep oct nov dec"),
    _Column(0, 6, "sun mon tue wed thu fri sat"),
)


def check_window(window: Json) -> str:
    """Gives a description, which is the same for two windows with the same effect."""
    kind, schedule, duration = (window.get(name, "") for name in ("kind", "schedule", "duration"))
    zone = window.get("timeZone", "UTC")
    if kind not in ("allow", "deny"):
        raise InvalidSpec(f"a sync window's kind is allow or deny, not {kind!r}")
    if not _is_schedule(schedule):
        raise InvalidSpec(f"the schedule {schedule!r} is not five cron fields, such as '0 22 * * mon-fri'")
    if not _DURATION.fullmatch(duration):
        raise InvalidSpec(f"the duration {duration!r} is not one such as 30m or 1h30m")
    if not _is_zone(zone):
        raise InvalidSpec(f"the time zone {zone!r} is not one such as UTC or Europe/Paris")
    if len(window.get("description", "")) > _LONGEST_DESCRIPTION:
        raise InvalidSpec(f"a sync window's description may have {_LONGEST_DESCRIPTION} characters")
    if not (targets := [f"{name} {','.join(window[name])}" for name in _TARGETS if name in window]):
        raise InvalidSpec(f"the sync window {schedule!r} must name applications, namespaces or clusters")
    joined = (" and " if window.get("andOperator") else " or ").join(targets)
    return f"{kind} at {schedule} {zone} for {duration}, of {joined}"


def _is_schedule(schedule: str) -> bool:
    fields = re.sub(r"^(CRON_)?TZ=\S+ ", "", schedule).split()
    return len(fields) == len(_COLUMNS) and all(
        column.accepts(part) for column, field in zip(_COLUMNS, fields, strict=True) for part in field.split(",")
    )


def _is_zone(name: str) -> bool:
    try:
        return name in ("UTC", "Local") or bool(zoneinfo.ZoneInfo(name))
    except (KeyError, ValueError, OSError):
        return not zoneinfo.available_timezones()  # a machine with no zone data cannot tell
