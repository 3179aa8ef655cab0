"""Why one pod is unwell. The workload that owns it turns that into a finding."""

from typing import NamedTuple

from tiphys.model.objects import Json
from tiphys.model.paths import Item, Path

HERE = "\0"  # in a fix, stands for the place in Git, which only the workload knows


class Cause(NamedTuple):
    code: str
    problem: str  # follows the workload's name
    evidence: tuple[str, ...]
    fix: str
    path: Path = ()  # in the pod's spec


class Container(NamedTuple):
    pod: Json
    part: str
    spec: Json
    status: Json
    events: list[Json]  # its own and its pod's, newest first

    @property
    def title(self) -> str:
        return f"the {'init ' if self.part == 'initContainers' else ''}container {self.spec['name']}"

    def path(self, *below: str) -> Path:
        return (self.part, Item.named(self.spec["name"]), *below)

    def said(self, reason: str, start: str = "") -> str:
        """The newest event of this reason."""
        messages = (str(event.get("message")) for event in self.events if event.get("reason") == reason)
        return next((message for message in messages if message.startswith(start)), "")
