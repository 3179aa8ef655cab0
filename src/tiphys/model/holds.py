"""The prunes that wait for approval, as an app's annotation records them. docs/safeguards.md has the format."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from tiphys.model.application import CLOCK_SKEW_SECONDS, DELETION_APPROVED, HELD_PRUNES, Application
from tiphys.model.live import LiveObject
from tiphys.model.packed import pack, unpack
from tiphys.model.times import parse_time

_FORMAT = 1


class Hold(NamedTuple):
    since: str
    approval: str  # the approval that the app had then, which does not cover it

    def is_approved(self, app: Application) -> bool:
        """By an approval that is new, not by its time: one dated in the future must not cover later holds."""
        is_new = app.annotations.get(DELETION_APPROVED, "") != self.approval
        return is_new and app.deletion_approved_at >= parse_time(self.since) - CLOCK_SKEW_SECONDS


def mark_of(live: LiveObject) -> str:
    """Enough of its UID; an annotation must hold thousands."""
    return live.uid[:13]


@dataclass(frozen=True)
class Holds:
    held: dict[str, Hold] = field(default_factory=dict)
    lifted: frozenset[str] = frozenset()  # no longer dangerous, and still to be pruned
    size: int = 0  # of the app, before the commit that was held added anything to it
    gone: int = 0  # approved and pruned while others went on waiting

    @classmethod
    def of(cls, app: Application) -> "Holds":
        """What cannot be read is held anew."""
        if HELD_PRUNES not in app.annotations:
            return cls()
        try:
            record = unpack(app.annotations[HELD_PRUNES])
            held = {
                str(mark): Hold(str(group["since"]), str(group["approval"]))
                for group in record["held"]
                for mark in group["uids"]
            }
            return cls(held, frozenset(map(str, record["lifted"])), int(record["size"]), int(record["gone"]))
        except (ValueError, KeyError, TypeError):
            return cls()

    def to_annotation(self) -> str | None:
        groups: defaultdict[Hold, list[str]] = defaultdict(list)
        for mark, hold in sorted(self.held.items()):
            groups[hold].append(mark)
        held = [hold._asdict() | {"uids": marks} for hold, marks in sorted(groups.items())]
        record = {"format": _FORMAT, "held": held, "lifted": sorted(self.lifted), "size": self.size, "gone": self.gone}
        return pack(record).decode() if held or self.lifted else None

    def waits(self, live: LiveObject | None, app: Application) -> bool:
        hold = self.held.get(mark_of(live)) if live else None
        return hold is not None and not hold.is_approved(app)

    def releases(self, live: LiveObject | None, app: Application) -> bool:
        """Whether it was held, and may now go."""
        is_known = live is not None and (mark_of(live) in self.held or mark_of(live) in self.lifted)
        return is_known and not self.waits(live, app)
