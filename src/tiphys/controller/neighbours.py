"""What each app last found in Git, for the others: before one deletes an object, it must know who else wants it."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tiphys.controller.installation import Installation
from tiphys.engine.comparison import Comparison
from tiphys.engine.dependencies import dependencies_of
from tiphys.engine.family import Family, declared_in_status
from tiphys.model.application import SKIP_RECONCILE, Application
from tiphys.model.live import HEALTHY, SYNCED
from tiphys.model.objects import APPLICATION, ResourceKey
from tiphys.model.source import repository_identity, sources_in
from tiphys.sources.remote import Remote
from tiphys.sources.remotes import Remotes

# Longer than a render may take. An app that has not answered by then is broken, and blocks nothing.
_PATIENCE_SECONDS = 120
_PATIENCE_WITH_A_PARENT = 20  # that is not syncing
_PATIENCE_WITH_A_STRANGER = 5  # a new app on another repository


class _Seen(NamedTuple):
    began: float  # on the monotonic clock
    declared: frozenset[ResourceKey]
    is_well: bool
    brings_apps: bool  # its next sync adds or changes child apps, which may declare anything


class Neighbours:
    def __init__(
        self,
        installation: Installation,
        remotes: Remotes,
        wake: Callable[[str], None],
        relist: Callable[[Remote, float], object],
    ) -> None:
        self.family = Family(self._app, self._declarers, lambda: self._declared_by.keys())
        self._installation, self._remotes, self._wake, self._relist = installation, remotes, wake, relist
        self._seen: dict[str, _Seen] = {}
        self._declared_by: defaultdict[ResourceKey, set[str]] = defaultdict(set)
        self._unseen: dict[str, frozenset[ResourceKey]] = {}
        self._waiting_for: dict[str, set[str]] = {}
        self._dependencies: dict[str, list[str]] = {}

    def note_app(self, app: Application) -> None:
        """Until it has been compared, its status speaks for it."""
        if names := dependencies_of(app):
            self._dependencies[app.name] = names
        else:
            self._dependencies.pop(app.name, None)
        self._wake_dependents_of(app.name)
        if app.name not in self._seen:
            self._index(app.name, self._unseen.get(app.name, frozenset()), declared := declared_in_status(app))
            self._unseen[app.name] = declared

    def publish(self, comparison: Comparison, began: float) -> None:
        app, known = comparison.app, self._seen.get(comparison.app.name)
        if not (current := self._installation.app(app.name)) or current.uid != app.uid:
            return  # it was deleted meanwhile
        before = known.declared if known else self._unseen.pop(app.name, frozenset())
        declared = before
        if comparison.desired:
            declared = frozenset(one.key for one in comparison.desired.resources if not one.directives.skipped)
        is_automated = not comparison.errors and app.spec.automated is not None
        brings_apps = is_automated and any(
            one.key.group_kind == APPLICATION and one.target and one.differs for one in comparison.resources
        )
        is_well = (comparison.sync, comparison.health) == (SYNCED, HEALTHY)
        self._seen[app.name] = _Seen(began, before if declared == before else declared, is_well, brings_apps)
        if declared != before:
            self._index(app.name, before, declared)
            for owner in {one.live.app for one in comparison.resources if one.live} - {"", app.name}:
                self._wake(owner)
        if not brings_apps:
            self._answer(app.name)

    def forget(self, name: str) -> None:
        known = self._seen.pop(name, None)
        self._index(name, known.declared if known else self._unseen.pop(name, frozenset()), frozenset())
        self._waiting_for.pop(name, None)
        self._dependencies.pop(name, None)
        self._answer(name)
        self._wake_dependents_of(name)

    def not_caught_up(self, app: Application, since: float) -> tuple[str, ...]:
        """The apps whose word is still needed before `app` deletes anything. It is woken once they have given it."""
        waited = time.monotonic() - since
        own = self._remotes.used_by(app.name)
        identities = {repository_identity(remote.address.url) for remote in own}
        behind = []
        for other in self._installation.all_apps() if waited < _PATIENCE_SECONDS else ():
            if other.name == app.name or other.deleting_since or other.annotations.get(SKIP_RECONCILE) == "true":
                continue
            shared = [one for one in self._remotes.used_by(other.name) if one in own or _identity(one) in identities]
            seen = self._seen.get(other.name)
            urls = (str(source.get("repoURL")) for source in sources_in(other.section("spec")))
            if (
                not seen
                and waited > _PATIENCE_WITH_A_STRANGER
                and identities.isdisjoint(map(repository_identity, urls))
            ):
                continue
            is_bringing = (
                seen and shared and seen.brings_apps and (other.is_syncing or waited < _PATIENCE_WITH_A_PARENT)
            )
            if not self._is_current(other.name, shared, own, since) or is_bringing:
                behind.append(other.name)
        self._wait(app.name, behind)
        return tuple(sorted(behind))

    def unready(self, app: Application, names: list[str], since: float) -> tuple[str, ...]:
        """Those of `names` that are not Synced and Healthy at the latest commit."""
        own = self._remotes.used_by(app.name)

        def is_ready(name: str) -> bool:
            other = self._installation.app(name)
            if not other or not self._is_current(name, self._remotes.used_by(name), own, since):
                return False
            return self._seen[name].is_well and not other.is_syncing and not other.deleting_since

        return tuple(name for name in names if not is_ready(name))

    def _is_current(self, name: str, remotes: list[Remote], own: list[Remote], since: float) -> bool:
        """If not, it is hurried. A remote that the asker does not use may be its repository by another address."""
        unlisted = [
            one for one in remotes if one not in own and one.is_followed and not one.failures and one.listed_at < since
        ]
        for remote in unlisted:
            self._relist(remote, since)
        if not (seen := self._seen.get(name)):
            return False
        if is_outdated := any(remote.changed_at > seen.began for remote in remotes):
            self._wake(name)
        return not unlisted and not is_outdated

    def _wake_dependents_of(self, name: str) -> None:
        for dependent, names in self._dependencies.items():
            if name in names and name != dependent:
                self._wake(dependent)

    def _wait(self, name: str, others: list[str]) -> None:
        if others:
            self._waiting_for[name] = set(others)
        else:
            self._waiting_for.pop(name, None)

    def _answer(self, name: str) -> None:
        for waiter, others in list(self._waiting_for.items()):
            others.discard(name)
            if not others:
                del self._waiting_for[waiter]
                self._wake(waiter)

    def _index(self, name: str, before: frozenset[ResourceKey], now: frozenset[ResourceKey]) -> None:
        for key in before - now:
            self._declared_by[key].discard(name)
            if not self._declared_by[key]:
                del self._declared_by[key]
        for key in now - before:
            self._declared_by[key].add(name)

    def _app(self, key: ResourceKey) -> Application | None:
        return app if (app := self._installation.app(key.name)) and app.key == key else None

    def _declarers(self, key: ResourceKey) -> Iterator[str]:
        apps = map(self._installation.app, self._declared_by.get(key, ()))
        return (app.name for app in apps if app and not app.deleting_since)


def _identity(remote: Remote) -> str:
    return repository_identity(remote.address.url)
