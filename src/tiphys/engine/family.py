"""The other apps of a cluster: what they declare, and what goes with a child app."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from tiphys.engine.needs import is_deployed_here
from tiphys.model.application import CASCADE_FINALIZERS, Application
from tiphys.model.objects import APPLICATION, CRD, NAMESPACE, ResourceKey


class Family(NamedTuple):
    app: Callable[[ResourceKey], Application | None]
    declarers: Callable[[ResourceKey], Iterable[str]]  # names of apps that are not being deleted
    declared: Callable[[], Iterable[ResourceKey]]

    @classmethod
    def of(cls, apps: Iterable[Application], declared: Mapping[str, Iterable[ResourceKey]] | None = None) -> "Family":
        """By each app's status, unless `declared` knows better."""
        by_key = {app.key: app for app in apps}
        declarers: defaultdict[ResourceKey, list[str]] = defaultdict(list)
        for app in (app for app in by_key.values() if not app.deleting_since):
            for key in (declared or {}).get(app.name, declared_in_status(app)):
                declarers[key].append(app.name)
        return cls(by_key.get, lambda key: declarers.get(key, ()), declarers.keys)

    def heir_of(self, key: ResourceKey, leaving: Collection[str]) -> str:
        """The app that gets an object which the apps in `leaving` give up, if any declares it."""
        return min((name for name in self.declarers(key) if name not in leaving), default="")

    def resident_of(self, key: ResourceKey, leaving: Collection[str]) -> str:
        """For a Namespace: an app that stays, and declares something in it."""
        inside = (one for one in self.declared() if one.namespace == key.name) if key.group_kind == NAMESPACE else ()
        return next(filter(None, (self.heir_of(one, leaving) for one in inside)), "")

    def taken_along(
        self, key: ResourceKey, leaving: set[str] | None = None, seen: set[ResourceKey] | None = None
    ) -> Iterator[ResourceKey]:
        """All that is deleted with a child app, by its status.

        With `leaving`, what another app would get is left out, and the apps that go are added to it.
        """
        seen = set() if seen is None else seen
        child = self.app(key) if key.group_kind == APPLICATION and key not in seen else None
        seen.add(key)
        if child and leaving is not None:
            leaving.add(child.name)
        for row in child.resources if child and cascades(child) else ():
            below = ResourceKey.from_row(row)
            is_kept = below.group_kind == CRD or (leaving is not None and self.heir_of(below, leaving))
            if not row.get("hook") and not is_kept and below not in seen:
                yield below
                yield from self.taken_along(below, leaving, seen)


NO_FAMILY = Family(lambda _: None, lambda _: (), tuple)


def cascades(app: Application) -> bool:
    return any(name in CASCADE_FINALIZERS for name in app.finalizers)


def declared_in_status(app: Application) -> frozenset[ResourceKey]:
    rows = app.resources if is_deployed_here(app) else ()
    return frozenset(ResourceKey.from_row(row) for row in rows if row.get("status") and not row.get("requiresPruning"))
