"""What has been told about one app. Its annotation has Argo CD's form: the time at which each key was sent."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tiphys.engine.notifications.settings import NotificationSettings, Rule
from tiphys.engine.notifications.subscriptions import Destination, Subscriptions
from tiphys.engine.notifications.triggers import BUILT_IN, Forget, event_of
from tiphys.model.application import NOTIFIED, Application
from tiphys.model.objects import Json, dig
from tiphys.model.packed import pack, unpack

MOST_KEPT = 100  # beside the keys of events that are still on
_BUILT_IN_RULE = "[0].tiphys"

Record = dict[str, int]


class News(NamedTuple):
    key: str
    trigger: str
    destination: Destination
    templates: tuple[str, ...]
    rule: Rule | None  # None for a built-in trigger


def record_of(app: Application) -> Record:
    try:
        stored = unpack(app.annotations.get(NOTIFIED) or "{}")
    except ValueError:
        return {}
    return {key: at for key, at in stored.items() if isinstance(at, int)} if isinstance(stored, dict) else {}


def to_annotation(record: Record) -> str | None:
    return pack(record).decode() if record else None


@dataclass
class Memory:
    """It sees every version of the app, and so runs ahead of the annotation, which gets a key only when it is sent."""

    written: Record  # the annotation, as this process found it and has changed it
    noticed: set[str] = field(default_factory=set)  # sent, or waiting to be
    on: set[str] = field(default_factory=set)
    over: set[str] = field(default_factory=set)  # still to be taken out of the annotation
    faults: list[str] = field(default_factory=list)  # of the last look
    _looked_at: set[tuple[str, Destination]] = field(default_factory=set)

    @classmethod
    def of(cls, app: Application) -> "Memory":
        record = record_of(app)
        return cls(record, set(record))

    def look(
        self, app: Application, wanted: Subscriptions, settings: NotificationSettings, project: Json, now: float
    ) -> list[News]:
        """The events that have begun since the last look."""
        variables = {"app": app.body, "context": settings.context, "appProject": project}
        self.faults, on = [], list[News]()
        for trigger, destinations in wanted.by_trigger.items():
            if trigger in settings.triggers:
                on += self._by_rules(trigger, settings.triggers[trigger], destinations, variables, now)
            else:
                on += self._built_in(trigger, destinations, app, now)
        fresh = [news for news in on if news.key not in self.noticed]
        self.on = {news.key for news in on}
        self.noticed |= self.on
        if len(self.noticed) > len(self.on) + 10 * MOST_KEPT:
            self.noticed &= self.on | self.written.keys()
        return fresh

    def claim(self, record: Record, key: str, now: float) -> bool:
        """Enter it, unless another process has sent it meanwhile."""
        if key in record and record[key] != self.written.get(key):
            return False
        if key in self.noticed:  # otherwise it is over already, and nobody can see it again
            record[key] = int(now)
        return True

    def trim(self, record: Record) -> Record:
        past = sorted(record.keys() - self.on, key=lambda key: (record[key], key))
        return {key: record[key] for key in record.keys() - past[:-MOST_KEPT]}

    def _by_rules(
        self, trigger: str, rules: tuple[Rule, ...], destinations: list[Destination], variables: Json, now: float
    ) -> Iterator[News]:
        for index, rule in enumerate(rules):
            try:
                identity = event_of(rule, variables, now)
            except ValueError as error:
                self.faults.append(f"trigger.{trigger}[{index}] cannot be evaluated: {error}")
                continue
            for destination in destinations:
                ending = _ending(trigger, rule.id, destination)
                if identity is None:
                    self._forget({ending})
                else:
                    yield News(_key(identity, ending), trigger, destination, rule.templates, rule)

    def _built_in(self, trigger: str, destinations: list[Destination], app: Application, now: float) -> Iterator[News]:
        events, template, _, forget = BUILT_IN[trigger]
        identities = events(app, now)
        forgets = forget is Forget.WHEN_OVER or bool(identities) == (forget is Forget.WHEN_REPLACED)
        for destination in destinations:
            ending = _ending(trigger, _BUILT_IN_RULE, destination)
            keys = [_key(identity, ending) for identity in identities]
            if forgets:
                self._forget(_with_ending(self.noticed, ending).difference(keys))
            if (trigger, destination) not in self._looked_at:
                self._looked_at.add((trigger, destination))
                self.noticed.update(keys if self._was_told_by_argo_cd(trigger, destination, app) else ())
            yield from (News(key, trigger, destination, (template,), None) for key in keys)

    def _was_told_by_argo_cd(self, trigger: str, destination: Destination, app: Application) -> bool:
        """Its keys hold a hash of the trigger's text, which we do not have, and mostly the revision."""
        revision = dig(app.operation_state, "syncResult", "revision")
        current = {"<nil>" if revision is None else revision, app.text("status", "sync", "revision"), app.key.name}
        has_ours = any(_BUILT_IN_RULE in key for key in self.written)
        for key in self.written:
            identity, found, rest = f":{key}".partition(f":{trigger}:[")
            is_theirs = found and _BUILT_IN_RULE not in key and rest.endswith(f":{':'.join(destination)}")
            # With no revision in it, a key would stand for every later event too.
            if is_theirs and (identity[1:] in current if identity else not has_ours):
                return True
        return False

    def _forget(self, keys: set[str]) -> None:
        self.over |= keys & self.noticed
        self.noticed -= keys


def _ending(trigger: str, rule: str, destination: Destination) -> str:
    return ":".join((trigger, rule, *destination))


def _with_ending(keys: set[str], ending: str) -> set[str]:
    after_identity = f":{ending}"
    return {key for key in keys if key.endswith(after_identity) or key == ending}


def _key(identity: str, ending: str) -> str:
    return f"{identity}:{ending}" if identity else ending
