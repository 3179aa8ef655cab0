"""What each app last found in Git, for the others: before one deletes an object, it must know who else wants it.

For an app that this replica has not compared, its status speaks.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from tiphys.controller.app_sets import AppSets, SetStanding
from tiphys.controller.installation import Installation
from tiphys.engine.comparison import Comparison, ResourceState
from tiphys.engine.dependencies import dependencies_of
from tiphys.engine.family import Family, declared_in_status
from tiphys.engine.hearsay import (
    BRINGERS_OF_APPS,
    brings_apps_by_status,
    has_compared,
    has_missed_a_commit,
    is_well_by_status,
)
from tiphys.model.application import IN_CLUSTER_SERVER, Application
from tiphys.model.live import HEALTHY, SYNCED, LiveObject
from tiphys.model.objects import APPLICATION, Json, ResourceKey
from tiphys.model.source import repository_identity, sources_in
from tiphys.sources.remote import Remote
from tiphys.sources.remotes import Remotes

# Longer than a render may take. An app that has not answered by then is broken, and blocks nothing.
_PATIENCE_SECONDS = 120
_PATIENCE_WITH_A_PARENT = 20  # that is not syncing
_PATIENCE_AFTER_AN_OUTAGE = 20  # that has ended for us; for another app it may last
_PATIENCE_WITH_A_STRANGER = 5  # a new app on another repository
_PATIENCE_WITH_A_SET_ELSEWHERE = 5  # its status does not say which commit it has read


class _Seen(NamedTuple):
    began: float  # on the monotonic clock
    spec: Json
    is_well: bool
    lacked_its_cluster: bool  # so it has not looked at Git
    brings_apps: bool  # its next sync adds or changes child apps, which may declare anything
    unheard: tuple[LiveObject, ...]  # child apps and sets that it has written, and our watches had yet to bring


class _Declared(NamedTuple):
    server: str = ""
    keys: frozenset[ResourceKey] = frozenset()


class Neighbours:
    def __init__(
        self,
        installation: Installation,
        sets: AppSets,
        remotes: Remotes,
        is_elsewhere: Callable[[str], bool],
        wake: Callable[[str], None],
        relist: Callable[[Remote, float], object],
        back_at: Callable[[str], float],
    ) -> None:
        """`is_elsewhere` says whether another replica has the app; `back_at`, when a cluster's last outage ended."""
        self._installation, self._remotes, self._wake, self._relist = installation, remotes, wake, relist
        self._sets, self._is_elsewhere, self._back_at = sets, is_elsewhere, back_at
        self._seen: dict[str, _Seen] = {}
        self._changed_at: dict[str, float] = {}  # each app's spec
        self._declared: dict[str, _Declared] = {}
        self._declarers: defaultdict[str, dict[ResourceKey, tuple[str, ...]]] = defaultdict(dict)  # by server
        self._strays: dict[str, set[ResourceKey]] = {}
        self._waiting_for: dict[str, set[str]] = {}
        self._dependencies: dict[str, list[str]] = {}

    @property
    def family(self) -> Family:
        return Family(self._app, self._declarers.__getitem__, self._installation.clusters, self._is_staying)

    def note_app(self, app: Application) -> None:
        if names := dependencies_of(app):
            self._dependencies[app.name] = names
        else:
            self._dependencies.pop(app.name, None)
        self._wake_dependents_of(app.name)
        if app.name not in self._seen:
            self._declare(app.name, _Declared(self._installation.clusters.server_of(app), declared_in_status(app)))
            if self._is_elsewhere(app.name):
                self._answer(app.name)

    def note_new_spec(self, name: str) -> None:
        self._changed_at[name] = time.monotonic()

    def note_no_sync(self, name: str) -> None:
        """Whatever its last comparison found, nothing will come of it, as during a pause."""
        if (seen := self._seen.get(name)) and seen.brings_apps:
            self._seen[name] = seen._replace(brings_apps=False)
            self._answer(name)

    def publish(self, comparison: Comparison, began: float) -> None:
        app = comparison.app
        if not (current := self._installation.app(app.name)) or current.uid != app.uid or self._is_elsewhere(app.name):
            return  # it has gone meanwhile
        is_automated = not comparison.errors and app.spec.automated is not None
        brings_apps = is_automated and any(one.differs for one in _children_in(comparison))
        is_well = (comparison.sync, comparison.health) == (SYNCED, HEALTHY)
        self._seen[app.name] = _Seen(
            began, app.section("spec"), is_well, comparison.cluster_is_down, brings_apps, self._unheard_in(comparison)
        )
        self._strays.pop(app.name, None)
        if comparison.desired:
            keys = frozenset(one.key for one in comparison.desired.resources if not one.directives.skipped)
            self._declare(app.name, _Declared(self._installation.clusters.server_of(app), keys))
            if strays := {one.key for one in comparison.resources if one.is_stray}:
                self._strays[app.name] = strays
        if not brings_apps:
            self._answer(app.name)

    def leave(self, name: str) -> None:
        """This replica no longer compares it."""
        for known in (self._seen, self._strays, self._waiting_for):
            known.pop(name, None)
        if app := self._installation.app(name):
            self.note_app(app)

    def forget(self, name: str) -> None:
        self._declare(name, _Declared())
        for known in (
            self._seen,
            self._strays,
            self._waiting_for,
            self._dependencies,
            self._declared,
            self._changed_at,
        ):
            known.pop(name, None)
        self._answer(name)
        self._wake_dependents_of(name)

    def not_caught_up(self, app: Application, since: float, own_view: Comparison | None = None) -> tuple[str, ...]:
        """The apps and sets whose word is needed before `app` deletes anything. The last app to answer wakes it."""
        clusters = self._installation.clusters
        own, server = self._remotes.used_by(app.name), clusters.server_of(app)
        since = max(since, self._back_at(server), *(one.back_at for one in own))  # nobody could answer before
        waited, identities, behind = time.monotonic() - since, set(map(_identity, own)), []
        for other in self._installation.all_apps() if waited < _PATIENCE_SECONDS else ():
            if other.name == app.name or other.deleting_since or other.is_skipped:
                continue
            is_current, brings_apps = self._standing(other, own, identities, since)
            has_time = self._waited_for(other, since) < _PATIENCE_WITH_A_PARENT
            is_bringing = brings_apps and (other.is_syncing or has_time)
            is_cut_off = waited < _PATIENCE_AFTER_AN_OUTAGE and self._met_an_outage(other, own, identities)
            is_blind = other.name in self._seen and self._seen[other.name].lacked_its_cluster
            is_silent = is_cut_off or not is_current
            is_beside = (is_silent or is_blind) and clusters.server_of(other) == server
            # A parent on our own cluster may bring an app for any other.
            if is_bringing or is_beside or (is_silent and _is_parent(other)):
                behind.append(other.name)
        if own_view and waited < _PATIENCE_SECONDS:
            behind += (child.key.name for child in self._unheard_in(own_view))
        if self._sets.watch.is_listing and waited < _PATIENCE_WITH_A_PARENT:
            behind.append("each ApplicationSet")
        for standing in self._sets.standings() if waited < _PATIENCE_SECONDS else ():
            if self._may_bring_apps(standing, own, identities, since):
                behind.append(f"ApplicationSet {standing.app_set.name}")
        self._wait(app.name, behind)
        return tuple(sorted(behind))

    def unready(self, app: Application, names: list[str], since: float) -> tuple[str, ...]:
        """Those of `names` that are not Synced and Healthy at the latest commit."""
        own = self._remotes.used_by(app.name)

        def is_ready(name: str) -> bool:
            if not (other := self._installation.app(name)) or other.is_syncing or other.deleting_since:
                return False
            if self._is_elsewhere(name):
                return self._is_current_elsewhere(other, own) and is_well_by_status(other)
            return self._is_current(other, self._remotes.used_by(name), own, since) and self._seen[name].is_well

        return tuple(name for name in names if not is_ready(name))

    def _standing(self, other: Application, own: list[Remote], identities: set[str], since: float) -> tuple[bool, bool]:
        """Whether it has compared what the asker has, and whether it is about to bring apps from that."""
        urls = (str(source.get("repoURL")) for source in sources_in(other.section("spec")))
        seen, is_elsewhere = self._seen_as_it_is(other), self._is_elsewhere(other.name)
        # The commit may have given it a new spec, whatever repository it reads.
        is_changed = self._changed_at.get(other.name, -math.inf) > since - _PATIENCE_WITH_A_PARENT
        if not seen and identities.isdisjoint(map(repository_identity, urls)):
            is_known = is_elsewhere and has_compared(other, lambda *_: None)
            is_overdue = self._waited_for(other, since) > _PATIENCE_WITH_A_STRANGER
            return is_known or is_overdue, is_known and is_changed and brings_apps_by_status(other)
        if is_elsewhere:
            return self._is_current_elsewhere(other, own), brings_apps_by_status(other)
        shared = [one for one in self._remotes.used_by(other.name) if one in own or _identity(one) in identities]
        brings_apps = seen and (seen.brings_apps or not all(map(self._has_heard_of, seen.unheard)))
        return self._is_current(other, shared, own, since), bool(brings_apps and (shared or is_changed))

    def _met_an_outage(self, other: Application, own: list[Remote], identities: set[str]) -> bool:
        if self._is_elsewhere(other.name):
            return has_missed_a_commit(other, partial(_listed_commit, own))
        failing = (one for one in self._remotes.used_by(other.name) if one.failures and one not in own)
        return not identities.isdisjoint(map(_identity, failing))

    def _waited_for(self, other: Application, since: float) -> float:
        """An app that has only just come, or changed, gets its full time."""
        return time.monotonic() - max(since, self._changed_at.get(other.name, since))

    def _may_bring_apps(self, standing: SetStanding, own: list[Remote], identities: set[str], since: float) -> bool:
        waited = time.monotonic() - max(since, standing.asked_at)
        is_reader = not identities.isdisjoint(standing.app_set.repositories)
        if standing.ran_at is None:
            is_new = standing.asked_at > since - _PATIENCE_WITH_A_SET_ELSEWHERE
            return (is_reader or is_new) and waited < _PATIENCE_WITH_A_SET_ELSEWHERE
        if standing.ran_at < standing.asked_at:
            return is_reader or waited < _PATIENCE_WITH_A_PARENT
        shared = [one for one in self._remotes.used_by(standing.user) if _identity(one) in identities]
        return not self._are_listed(shared, own, since) or any(one.changed_at > standing.ran_at for one in shared)

    def _unheard_in(self, comparison: Comparison) -> tuple[LiveObject, ...]:
        if self._installation.clusters.server_of(comparison.app) != IN_CLUSTER_SERVER:
            return ()
        return tuple(one.live for one in _children_in(comparison) if one.live and not self._has_heard_of(one.live))

    def _has_heard_of(self, child: LiveObject) -> bool:
        return (self._installation if child.key.group_kind == APPLICATION else self._sets.watch).has_heard_of(child)

    def _seen_as_it_is(self, app: Application) -> _Seen | None:
        seen = self._seen.get(app.name)
        return seen if seen and seen.spec == app.section("spec") else None

    def _is_current(self, other: Application, remotes: list[Remote], own: list[Remote], since: float) -> bool:
        """If not, it is hurried."""
        are_listed = self._are_listed(remotes, own, since)
        if not (seen := self._seen_as_it_is(other)):
            return False
        if is_outdated := any(remote.changed_at > seen.began for remote in remotes):
            self._wake(other.name)
        return are_listed and not is_outdated

    def _are_listed(self, remotes: list[Remote], own: list[Remote], since: float) -> bool:
        """If not, they soon are. A remote that the asker does not use may be its repository by another address."""
        may_have_ended = time.monotonic() - since < _PATIENCE_AFTER_AN_OUTAGE
        followed = (one for one in remotes if one.is_followed and (may_have_ended or not one.failures))
        unlisted = [one for one in followed if one not in own and one.listed_at < since]
        for remote in unlisted:
            self._relist(remote, since)
        return not unlisted

    def _is_current_elsewhere(self, other: Application, own: list[Remote]) -> bool:
        """Its replica hears of each commit that we see."""
        return has_compared(other, partial(_listed_commit, own))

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

    def _declare(self, name: str, now: _Declared) -> None:
        if (before := self._declared.get(name, _Declared())) == now:
            return
        self._declared[name] = now
        kept = before.keys & now.keys if before.server == now.server else frozenset()
        old, new = self._declarers[before.server], self._declarers[now.server]
        for key in before.keys - kept:
            if others := tuple(other for other in old.pop(key) if other != name):
                old[key] = others
        for key in now.keys - kept:
            new[key] = (*new.get(key, ()), name)
        changed = (before.keys | now.keys) - kept
        for holder, strays in self._strays.items():  # whether they are handed over or held may change
            if not strays.isdisjoint(changed):
                self._wake(holder)

    def _app(self, key: ResourceKey) -> Application | None:
        return self._installation.app(f"{key.namespace}/{key.name}")

    def _is_staying(self, name: str) -> bool:
        app = self._installation.app(name)
        return app is not None and not app.deleting_since


def _identity(remote: Remote) -> str:
    return repository_identity(remote.address.url)


def _listed_commit(remotes: list[Remote], url: str, revision: str) -> str | None:
    same = (remote for remote in remotes if _identity(remote) == repository_identity(url))
    return next((remote.listed_commit(revision) for remote in same), None)


def _children_in(comparison: Comparison) -> Iterator[ResourceState]:
    return (one for one in comparison.resources if one.key.group_kind in BRINGERS_OF_APPS and one.target)


def _is_parent(app: Application) -> bool:
    return any(kind.group_kind in BRINGERS_OF_APPS for kind in app.recorded_kinds)
