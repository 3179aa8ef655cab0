"""All that the rules know of an app.

A rule that needs more asks for it. It gets None at first, and runs again once its question has been answered, so an
app that is well costs no request. None is also the answer to what could not be read.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from tiphys.engine.comparison import Comparison, ResourceState
from tiphys.engine.explain.last_failure import Failure, last_failure
from tiphys.engine.explain.questions import Listing, Question, TheLogbook
from tiphys.engine.targets import Target
from tiphys.model.application import Application
from tiphys.model.clusters import Clusters
from tiphys.model.ignore_rule import IgnoreRule
from tiphys.model.logbook import Logbook
from tiphys.model.manifest import Origin
from tiphys.model.objects import GroupKind, Json, ResourceKey, dig
from tiphys.model.paths import Path
from tiphys.model.times import parse_time

T = TypeVar("T")
_EVENT = GroupKind("", "Event")


@dataclass
class Snapshot:
    comparison: Comparison
    now: float
    ignore_rules: tuple[IgnoreRule, ...]
    locate: Callable[[Target, Path], Origin]
    clusters: Clusters = field(default_factory=Clusters)
    answers: dict[Question[Any], Any] = field(default_factory=dict)
    unanswered: set[Question[Any]] = field(default_factory=set)
    is_kept: bool = False  # whether what is found will be stored, where others than the asker can read it

    @property
    def app(self) -> Application:
        return self.comparison.app

    @cached_property
    def states(self) -> dict[ResourceKey, ResourceState]:
        return {state.key: state for state in self.comparison.resources}

    @property
    def logbook(self) -> Logbook:
        return self.ask(TheLogbook()) or Logbook()

    @property
    def failure(self) -> Failure | None:
        return last_failure(self.comparison, self.logbook)

    @property
    def heals_itself(self) -> bool:
        automated = self.app.section("spec", "syncPolicy", "automated")
        return automated.get("selfHeal") is True and automated.get("enabled") is not False

    def ask(self, question: Question[T]) -> T | None:
        if question not in self.answers:
            self.unanswered.add(question)
        answer: T | None = self.answers.get(question)
        return answer

    def events_of(self, body: Json) -> list[Json]:
        """Newest first."""
        metadata = body["metadata"]
        fields = f"involvedObject.kind={body['kind']},involvedObject.name={metadata['name']}"
        events = self.ask(Listing(_EVENT, metadata.get("namespace") or "default", fields=fields)) or []
        own = [event for event in events if dig(event, "involvedObject", "uid") in (None, metadata.get("uid"))]
        return sorted(own, key=event_time)[::-1]

    def target_of(self, key: ResourceKey) -> Target | None:
        """A hook may have a generated name."""
        if (state := self.states.get(key)) and state.target:
            return state.target
        hooks = self.comparison.desired.hooks if self.comparison.desired else ()
        fitting = [hook for hook in hooks if hook.key.kind == key.kind and key.name.startswith(_name_stem(hook))]
        return max(fitting, key=lambda hook: len(_name_stem(hook)), default=None)

    def place(self, key: ResourceKey, path: Path = ()) -> Origin | None:
        target = self.target_of(key)
        return self.locate(target, path) if target else None


def event_time(event: Json) -> float:
    moments = (dig(event, "series", "lastObservedTime"), event.get("lastTimestamp"), event.get("eventTime"))
    return parse_time(next(filter(None, moments), dig(event, "metadata", "creationTimestamp")))


def _name_stem(hook: Target) -> str:
    return hook.key.name or str(hook.body["metadata"]["generateName"])[:30]
