"""The other apps of a cluster: what they declare, and what goes with a child app."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from tiphys.model.application import CASCADE_FINALIZERS, IN_CLUSTER_SERVER, SKIP_RECONCILE, Application
from tiphys.model.clusters import Clusters
from tiphys.model.objects import APPLICATION, CRD, NAMESPACE, ResourceKey

Declarers = Mapping[ResourceKey, Collection[str]]  # names of apps


class Family(NamedTuple):
    find: Callable[[ResourceKey], Application | None]
    declarers_on: Callable[[str], Declarers]  # by server
    clusters: Clusters
    is_staying: Callable[[str], bool] = lambda _: True
    server: str = IN_CLUSTER_SERVER

    @classmethod
    def of(
        cls, apps: Iterable[Application], clusters: Clusters, declared: Mapping[str, Iterable[ResourceKey]] = {}
    ) -> "Family":
        """By each app's status, unless `declared` knows better."""
        by_key = {app.key: app for app in apps}
        declarers: defaultdict[str, dict[ResourceKey, list[str]]] = defaultdict(dict)
        for app in (app for app in by_key.values() if not app.deleting_since):
            for key in declared.get(app.name, declared_in_status(app)):
                declarers[clusters.server_of(app)].setdefault(key, []).append(app.name)
        return cls(by_key.get, declarers.__getitem__, clusters)

    def around(self, app: Application) -> "Family":
        """Those on its cluster."""
        return self._replace(server=self.clusters.server_of(app))

    def app(self, key: ResourceKey) -> Application | None:
        """An Application in another cluster belongs to another controller."""
        return self.find(key) if key.group_kind == APPLICATION and self.server == IN_CLUSTER_SERVER else None

    def heir_of(self, key: ResourceKey, leaving: Collection[str]) -> str:
        """The app that gets an object which the apps in `leaving` give up, if any declares it."""
        declarers = self.declarers_on(self.server).get(key, ())
        return min((name for name in declarers if name not in leaving and self.is_staying(name)), default="")

    def resident_of(self, key: ResourceKey, leaving: Collection[str]) -> str:
        """For a Namespace: an app that stays, and declares something in it."""
        declared = self.declarers_on(self.server) if key.group_kind == NAMESPACE else ()
        return next(filter(None, (self.heir_of(one, leaving) for one in declared if one.namespace == key.name)), "")

    def names_of(self, keys: Iterable[ResourceKey]) -> set[str]:
        """Of the child apps among these."""
        return {child.name for child in map(self.app, keys) if child}

    def taken_along(
        self, key: ResourceKey, leaving: set[str] | None = None, seen: set[tuple[str, ResourceKey]] | None = None
    ) -> Iterator[ResourceKey]:
        """All that is deleted with a child app, by its status.

        With `leaving`, what another app would get is left out, and the apps that go are added to it.
        """
        seen = set() if seen is None else seen
        child = self.app(key) if (self.server, key) not in seen else None
        seen.add((self.server, key))
        if not child:
            return
        if leaving is not None:
            leaving.add(child.name)
        there = self.around(child)
        for row in child.resources if cascades(child) else ():
            below = ResourceKey.from_row(row)
            is_kept = below.group_kind == CRD or (leaving is not None and there.heir_of(below, leaving))
            if not row.get("hook") and not is_kept and (there.server, below) not in seen:
                yield below
                yield from there.taken_along(below, leaving, seen)


NO_FAMILY = Family.of((), Clusters())


def cascades(app: Application) -> bool:
    return any(name in CASCADE_FINALIZERS for name in app.finalizers)


def declared_in_status(app: Application) -> frozenset[ResourceKey]:
    rows = app.resources if app.annotations.get(SKIP_RECONCILE) != "true" else ()
    return frozenset(ResourceKey.from_row(row) for row in rows if row.get("status") and not row.get("requiresPruning"))
