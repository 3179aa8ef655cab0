"""The clusters that this replica's apps deploy to. One is watched only while it has such an app."""

import asyncio
from collections.abc import Callable

from tiphys.controller.installation import Installation
from tiphys.controller.scheduler import Scheduler
from tiphys.controller.site import Site
from tiphys.controller.world import World
from tiphys.kube.connections import Connections
from tiphys.model.application import IN_CLUSTER_SERVER
from tiphys.model.clusters import OWN_CLUSTER, Cluster


class Sites:
    def __init__(
        self,
        installation: Installation,
        shared: World,
        tasks: asyncio.TaskGroup,
        wake: Callable[[str], None],
        scheduler: Scheduler,
    ) -> None:
        self.connections = Connections(shared.client, shared.discovery, is_controller=True)
        self._installation, self._shared, self._tasks = installation, shared, tasks
        self._wake, self._scheduler = wake, scheduler
        self._open: dict[str, Site] = {}

    def all(self) -> list[Site]:
        return list(self._open.values())

    @property
    def own(self) -> Site | None:
        return self._open.get(IN_CLUSTER_SERVER)

    def of(self, cluster: Cluster | None) -> Site:
        """An app with no cluster is kept with those of our own, which it never touches."""
        cluster = cluster or self._current(IN_CLUSTER_SERVER) or OWN_CLUSTER
        if not (site := self._open.get(cluster.server)):
            link = self.connections.to(cluster)
            site = self._open[cluster.server] = Site(link, self._shared, self._tasks, self._wake, self._scheduler)
            site.configure(link, self._installation.settings)
        return site

    def back_at(self, server: str) -> float:
        return self._open[server].back_at if server in self._open else -1.0

    def release(self, site: Site, app: str) -> None:
        site.release(app)
        if not site.tenants and not site.cluster.is_own and self._open.get(site.cluster.server) is site:
            self._open.pop(site.cluster.server).close()

    def reconsider(self) -> None:
        """After a change to the settings or to a cluster Secret."""
        for server, site in list(self._open.items()):
            cluster = self._current(server) or (OWN_CLUSTER if site.cluster.is_own else None)
            link = self.connections.to(cluster) if cluster else None
            if link and site.can_become(link.cluster) and link.client is site.world.client:
                site.configure(link, self._installation.settings)
            else:
                self._open.pop(server).close()
        if gone := self.connections.take_all_but(self._installation.clusters.by_server):
            self._tasks.create_task(gone.close())

    def _current(self, server: str) -> Cluster | None:
        return self._installation.clusters.by_server.get(server)
