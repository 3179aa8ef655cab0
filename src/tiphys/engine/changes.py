"""One difference between Git and the cluster."""

from enum import Enum
from typing import Any, NamedTuple

from tiphys.model.limits import shorten
from tiphys.model.masking import MASK, holds_secret_value
from tiphys.model.packed import pack


class Absent(Enum):
    ABSENT = "absent"


ABSENT = Absent.ABSENT


class Item(NamedTuple):
    """A list item in a path: its index, or its keys."""

    label: str


Path = tuple[str | Item, ...]


class Change(NamedTuple):
    path: Path
    live: Any
    desired: Any
    manager: str = ""  # who wrote the live value, if not we

    @property
    def field(self) -> str:
        return "".join(f"[{step.label}]" if isinstance(step, Item) else f".{step}" for step in self.path)[1:]

    def masked(self) -> "Change":
        """For a change to a Secret."""
        if not holds_secret_value(self.path):
            return self
        live, desired = (value if value is ABSENT else MASK for value in (self.live, self.desired))
        return self._replace(live=live, desired=desired)

    def __str__(self) -> str:
        writer = f" (written by {self.manager})" if self.manager else ""
        return f"{self.field.removeprefix('spec.')}: live {_show(self.live)}, desired {_show(self.desired)}{writer}"


def _show(value: Any) -> str:
    if value is ABSENT:
        return "absent"
    return MASK if value == MASK else shorten(pack(value).decode(), 60)
