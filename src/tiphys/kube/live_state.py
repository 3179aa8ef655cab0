"""Reading an app's objects from the cluster."""

from collections.abc import Collection, Mapping
from typing import Protocol

from tiphys.engine.comparison import Live
from tiphys.engine.observe import observe
from tiphys.engine.tracking import tracking_app
from tiphys.host.concurrency import map_concurrently
from tiphys.kube.connections import Link
from tiphys.kube.errors import ApiError
from tiphys.model.live import LiveObject
from tiphys.model.objects import ApiKind, ResourceKey
from tiphys.model.settings import Settings

Wanted = Mapping[ResourceKey, ApiKind]


class LiveState(Protocol):
    async def connect(self) -> None:
        """Make sure that the cluster's kinds are known. Raises ClusterUnavailable."""

    async def view(self, app: str, wanted: Wanted, kinds: Collection[ApiKind]) -> Live:
        """The objects in `wanted` that exist, whoever tracks them, and those of `kinds` that the app tracks."""

    async def reload(self, kind: ApiKind, key: ResourceKey) -> LiveObject | None:
        """The object as it is this moment."""


class DirectReads:
    """For a single command: no watches. It finds only the tracked objects that it is told of."""

    def __init__(
        self,
        link: Link,
        settings: Settings,
        recorded: Wanted,
        unread: dict[ResourceKey, str] | None = None,
    ) -> None:
        """With `unread`, an object that is forbidden is noted there with the reason, and fails nothing."""
        self._unread = unread
        self._link, self._client, self._discovery = link, link.client, link.discovery
        self._settings, self._recorded = settings, recorded

    async def connect(self) -> None:
        if not self._link.cluster.is_own:
            await self._link.check_once()
        await self._discovery.refresh(after=0)

    async def view(self, app: str, wanted: Wanted, kinds: Collection[ApiKind]) -> Live:
        everything = {**self._recorded, **wanted}
        found = await map_concurrently(lambda key: self.reload(everything[key], key), list(everything))
        return {live.key: live for live in found if live}

    async def reload(self, kind: ApiKind, key: ResourceKey) -> LiveObject | None:
        served = self._discovery.nearest(kind)
        if not served or (served.namespaced and not key.namespace) or self._link.cluster.objection_to(key.namespace):
            return None
        try:
            body = await self._client.find(served.path(key.namespace, key.name))
        except ApiError as error:
            if self._unread is None or error.status != 403:
                raise
            self._unread[key], body = str(error), None
        return observe(body, tracking_app(body, self._settings.tracking)) if body else None
