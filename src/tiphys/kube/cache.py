"""A cluster's objects, watched for the kinds that apps use. Bodies are kept only of those that an app cares about."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection
from typing import NamedTuple

from tiphys.engine.comparison import Live
from tiphys.engine.normal_form import declarable
from tiphys.engine.observe import observe
from tiphys.engine.tracking import tracking_app
from tiphys.host.concurrency import map_concurrently
from tiphys.kube.client import METADATA_LIST, items_of
from tiphys.kube.connections import Link
from tiphys.kube.discovery import Served
from tiphys.kube.errors import ApiError, KindUnavailable, NotFound, Unreachable
from tiphys.kube.live_state import Wanted
from tiphys.kube.mirror import Mirror, item_name
from tiphys.kube.mirror_set import MirrorSet
from tiphys.model.errors import TiphysError
from tiphys.model.live import LiveObject
from tiphys.model.objects import ApiKind, GroupKind, Json, ResourceKey
from tiphys.model.settings import Settings

log = logging.getLogger(__name__)

# Deletions wait for the first sweep, and a kind with a broken conversion webhook never answers.
_SWEEP_SECONDS_PER_PAGE = 10


_Objects = Mirror[LiveObject] | MirrorSet[LiveObject]


class _Watch(NamedTuple):
    mirror: _Objects
    task: asyncio.Task[None]


class ClusterCache:
    def __init__(
        self, link: Link, tasks: asyncio.TaskGroup, wake: Callable[[str], None], connect: Callable[[], Awaitable[None]]
    ) -> None:
        self._connect = connect
        self._cluster, self._client, self._discovery = link
        self._tasks, self._wake, self._is_closed = tasks, wake, False
        self._settings = Settings()
        self._watches: dict[ApiKind, _Watch] = {}
        self._tracked: defaultdict[str, dict[tuple[ResourceKey, ApiKind], LiveObject]] = defaultdict(dict)
        self._wanted_by: defaultdict[ResourceKey, set[str]] = defaultdict(set)
        self._wants: dict[str, set[ResourceKey]] = {}
        self._kinds: dict[str, set[ApiKind]] = {}

    def configure(self, settings: Settings) -> bool:
        """Whether the cache starts over, since the settings change which objects are whose."""
        before, self._settings = self._settings, settings
        if (before.tracking, before.exclusions, before.inclusions) == (
            settings.tracking,
            settings.exclusions,
            settings.inclusions,
        ):
            return False
        for kind in list(self._watches):
            self._stop(kind)
        return True

    async def connect(self) -> None:
        await self._connect()

    async def view(self, app: str, wanted: Wanted, kinds: Collection[ApiKind]) -> Live:
        self._want(app, wanted)
        for kind in [kind for kind in self._watches if kind not in self._discovery.served]:
            if kind.api_version not in self._discovery.broken:
                self._stop(kind)
        asked = {*wanted.values(), *kinds, *(kind for _, kind in self._tracked.get(app, ()))}
        for kind in asked:
            if kind.api_version in self._discovery.broken and kind not in self._discovery.served:
                raise KindUnavailable(f"cannot read {kind}: the server behind its APIService does not answer")
        served = {
            kind: found
            for kind in asked
            if not self._settings.excludes(kind.group_kind) and (found := self._discovery.nearest(kind))
            if self._scopes(found)
        }
        self._kinds[app] = {found.kind for found in served.values()}
        mirrors = {kind: self._mirror(found) for kind, found in served.items()}
        for kind, mirror in mirrors.items():
            await self._require(served[kind].kind, mirror)
        named = [(key, mirrors[kind], served[kind].kind) for key, kind in wanted.items() if kind in mirrors]
        bodiless = [(kind, key) for key, mirror, kind in named if mirror.items.get(_name(key), True) is None]
        await map_concurrently(lambda pair: self.reload(*pair), bodiless)
        live = {key: found for (key, _), found in self._tracked.get(app, {}).items() if key not in wanted}
        return live | {key: held for key, mirror, _ in named if (held := mirror.items.get(_name(key)))}

    def users_of(self, group: str) -> list[str]:
        return [app for app, kinds in self._kinds.items() if any(kind.group == group for kind in kinds)]

    def knows(self, app: str) -> bool:
        return app in self._kinds

    def places(self) -> set[tuple[GroupKind, str]]:
        """Each kind that apps use, with each namespace that they use it in."""
        kinds = {kind.group_kind for kind in set().union(*self._kinds.values())}
        named = {(GroupKind(group, kind), place) for group, kind, place in {key[:3] for key in self._wanted_by}}
        # Strays and hooks with generated names are taken to be beside the rest.
        namespaces = {place for _, place in named if place} or {""}
        unnamed = {(kind, place) for kind in kinds - {kind for kind, _ in named} for place in namespaces}
        return {entry for entry in named if entry[0] in kinds} | unnamed

    def reopen_watches(self, *, relist: bool = False) -> None:
        for watch in self._watches.values():
            watch.mirror.reopen(relist=relist)

    def close(self) -> None:
        self._is_closed = True
        for kind in list(self._watches):
            self._stop(kind)

    def tracked_by(self, app: str) -> list[LiveObject]:
        return list(self._tracked.get(app, {}).values())

    def forget(self, app: str) -> None:
        self._want(app, {})
        del self._wants[app]
        self._kinds.pop(app, None)

    async def reload(self, kind: ApiKind, key: ResourceKey) -> LiveObject | None:
        held = self._held(kind, key)
        body = await self._client.find(self._discovery.path_of(kind, key))
        if body:
            self.note(body)
        elif held:
            self.note_gone(held)
        return observe(body, tracking_app(body, self._settings.tracking)) if body else None

    def has_newer(self, live: LiveObject) -> bool:
        held = self._held(live.kind, live.key)
        return held is not None and held.version != live.version

    def with_newest_status(self, live: LiveObject) -> LiveObject:
        """What was decided on `live` also holds for a later version that differs only in its status."""
        held = self._held(live.kind, live.key)
        is_later = held and held.version != live.version and (held.uid, held.deleting_since) == (live.uid, 0)
        return held if held and is_later and declarable(held.body) == declarable(live.body) else live

    def note(self, body: Json) -> None:
        """Take in the reply to a write of ours."""
        if watch := self._watches.get(ApiKind.of(body)):
            watch.mirror.put(body)

    def note_gone(self, gone: LiveObject) -> None:
        held = self._held(gone.kind, gone.key)
        if held and held.uid == gone.uid:
            self._watches[gone.kind].mirror.drop(_name(gone.key), gone.uid)

    async def sweep(self) -> None:
        """Start watching each kind that has tracked objects which no app declares, and stop idle watches."""
        await self._discovery.refresh()
        used = {kind for kinds in self._kinds.values() for kind in kinds}
        used.update(kind for tracked in self._tracked.values() for _, kind in tracked)
        for kind in [kind for kind, watch in self._watches.items() if kind not in used and watch.mirror.is_current]:
            self._stop(kind)
        kinds = [
            served for served in self._discovery.preferred.values() if served.watchable and served.plural != "events"
        ]
        await map_concurrently(self._sweep_kind, kinds, at_once=3)

    async def _sweep_kind(self, served: Served) -> None:
        group_kind = served.kind.group_kind
        if self._settings.excludes(group_kind) or not self._scopes(served):
            return
        watched = next((watch.mirror for kind, watch in self._watches.items() if kind.group_kind == group_kind), None)
        try:
            async with asyncio.timeout(_SWEEP_SECONDS_PER_PAGE) as patience:
                if watched or await self._has_tracked_objects(served, patience):
                    await (watched or self._mirror(served)).current()
        except (TiphysError, TimeoutError) as error:
            if isinstance(error, Unreachable) and "." not in served.kind.group:
                raise  # the API server itself, and not an extension of it
            log.debug("the sweep skips %s: %s", served.kind, error)

    async def _has_tracked_objects(self, served: Served, patience: asyncio.Timeout) -> bool:
        identity = {"apiVersion": served.kind.api_version, "kind": served.kind.kind}
        paths = map(served.path, self._scopes(served))
        async for page in (page for path in paths async for page in self._client.pages(path, accept=METADATA_LIST)):
            patience.reschedule(asyncio.get_running_loop().time() + _SWEEP_SECONDS_PER_PAGE)
            for item in items_of(page):
                if not item["metadata"].get("ownerReferences") and tracking_app(
                    item | identity, self._settings.tracking
                ):
                    return True
        return False

    async def _require(self, kind: ApiKind, mirror: _Objects) -> None:
        try:
            await mirror.current()
        except NotFound as error:
            await self._discovery.refresh()
            if kind in self._discovery.served:
                raise Unreachable(f"{kind} is not being served yet: {error}") from None
            self._stop(kind)
            raise Unreachable(f"{kind} has just been removed from the cluster") from None
        except ApiError as error:
            raise KindUnavailable(f"cannot watch {kind}: {error}") from None
        except Unreachable as error:
            await self._client.get("/version")  # fails too, unless the trouble is with this kind alone
            if self._watches.get(kind, (None,))[0] is not mirror:
                raise
            try:
                await mirror.current()
            except TiphysError:
                raise KindUnavailable(f"cannot watch {kind}: {error}") from None

    def _scopes(self, served: Served) -> tuple[str, ...]:
        """The namespaces to look in; an empty one is the whole cluster."""
        if served.namespaced and self._cluster.namespaces:
            return self._cluster.namespaces
        return () if self._cluster.objection_to("") else ("",)

    def _mirror(self, served: Served) -> _Objects:
        kind = served.kind
        if self._is_closed:
            raise Unreachable(f"the Secret of {self._cluster} has changed")
        if kind not in self._watches:
            parts = {
                scope: Mirror(
                    self._client, served.path(scope), self._convert, self._index, lambda: self._wake_users_of(kind)
                )
                for scope in self._scopes(served)
            }
            mirror = parts.get("") or MirrorSet(parts)
            self._watches[kind] = _Watch(mirror, self._tasks.create_task(mirror.run()))
        return self._watches[kind].mirror

    def _stop(self, kind: ApiKind) -> None:
        if watch := self._watches.pop(kind, None):
            watch.task.cancel()
            watch.mirror.stop()
            for found in filter(None, watch.mirror.items.values()):
                self._index(found, None)

    def _held(self, kind: ApiKind, key: ResourceKey) -> LiveObject | None:
        return self._watches[kind].mirror.items.get(_name(key)) if kind in self._watches else None

    def _convert(self, body: Json) -> LiveObject | None:
        app = tracking_app(body, self._settings.tracking)
        return observe(body, app) if app or ResourceKey.of(body) in self._wanted_by else None

    def _index(self, old: LiveObject | None, new: LiveObject | None) -> None:
        if old and old.app:
            self._tracked[old.app].pop((old.key, old.kind), None)
            if not self._tracked[old.app]:
                del self._tracked[old.app]
        if new and new.app:
            self._tracked[new.app][new.key, new.kind] = new
        for found in filter(None, (old, new)):
            for app in filter(None, (found.app, *self._wanted_by.get(found.key, ()))):
                self._wake(app)

    def _want(self, app: str, wanted: Wanted) -> None:
        before = self._wants.get(app, set())
        for key in before - wanted.keys():
            self._wanted_by[key].discard(app)
            if not self._wanted_by[key]:
                del self._wanted_by[key]
        for key in wanted.keys() - before:
            self._wanted_by[key].add(app)
        self._wants[app] = set(wanted)

    def _wake_users_of(self, kind: ApiKind) -> None:
        for app, kinds in self._kinds.items():
            if kind in kinds:
                self._wake(app)


def _name(key: ResourceKey) -> str:
    return item_name(key.namespace, key.name)
