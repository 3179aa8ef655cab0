"""What a rule may want to know beyond the comparison. The controller's investigator answers."""

from dataclasses import dataclass
from typing import Generic, TypeVar

from tiphys.model.application import Application
from tiphys.model.logbook import Logbook
from tiphys.model.manifest import Origin
from tiphys.model.objects import GroupKind, Json, ResourceKey

T = TypeVar("T")


class Question(Generic[T]):
    """T is the type of its answer."""


@dataclass(frozen=True)
class Listing(Question[list[Json]]):
    kind: GroupKind
    namespace: str = ""
    labels: str = ""
    fields: str = ""


@dataclass(frozen=True)
class Lookup(Question[Json]):
    """The answer is empty if there is no such object."""

    key: ResourceKey


@dataclass(frozen=True)
class LogTail(Question[list[str]]):
    pod: ResourceKey
    container: str
    previous: bool


@dataclass(frozen=True)
class DryRun(Question[str]):
    """The server's refusal of this resource's write; empty if it accepts it."""

    key: ResourceKey


@dataclass(frozen=True)
class CommitsSince(Question[list[str]]):
    revisions: tuple[str, ...]


@dataclass(frozen=True)
class DefinitionsInGit(Question[list[Origin]]):
    """Where the app's repositories hold a CRD for this kind, inside the app or not."""

    kind: GroupKind


@dataclass(frozen=True)
class TheLogbook(Question[Logbook]):
    pass


@dataclass(frozen=True)
class OtherApps(Question[list[Application]]):
    """The installation's, this one among them."""
