"""Applications in other namespaces. They are watched only while argocd-cmd-params-cm asks for some."""

import asyncio
import logging
import re
from collections.abc import Callable, Iterator

from tiphys.kube.applications import Applications
from tiphys.kube.discovery import APPLICATIONS
from tiphys.kube.mirror import Mirror, item_name
from tiphys.model import globs
from tiphys.model.application import Application
from tiphys.model.live import LiveObject
from tiphys.model.objects import Json

log = logging.getLogger(__name__)

_PLAIN_NAME = re.compile(r"[a-z0-9-]+")


def scopes_of(patterns: tuple[str, ...], home: str) -> set[str]:
    """The namespaces to list; an empty one is the whole cluster. Plain names need no cluster-wide right."""
    return set(patterns) - {home} if all(map(_PLAIN_NAME.fullmatch, patterns)) else {""}


class Guests:
    def __init__(self, api: Applications, on_app: Callable[[Application | None, Application | None], None]) -> None:
        self.patterns: tuple[str, ...] = ()
        self._api, self._on_app = api, on_app
        self._apps: dict[str, Application] = {}
        self._mirrors: dict[str, Mirror[Application]] = {}  # by namespace; an empty one is all the others
        self._changed = asyncio.Event()

    def admits(self, namespace: str) -> bool:
        return namespace != self._api.namespace and globs.in_list(self.patterns, namespace)

    def configure(self, patterns: tuple[str, ...]) -> None:
        if patterns == self.patterns:
            return
        self.patterns = patterns
        for mirror in self._mirrors.values():
            mirror.stop()
        self._mirrors = {scope: self._new_mirror(scope) for scope in scopes_of(patterns, self._api.namespace)}
        for app in [app for app in self._apps.values() if not self.admits(app.key.namespace)]:
            self._take(app, None)
        self._changed.set()

    async def run(self) -> None:
        while await self._changed.wait():
            self._changed.clear()
            async with asyncio.TaskGroup() as group:
                watches = [group.create_task(mirror.run()) for mirror in self._mirrors.values()]
                await self._changed.wait()
                for watch in watches:
                    watch.cancel()

    def app(self, name: str) -> Application | None:
        return self._apps.get(name)

    def __iter__(self) -> Iterator[Application]:
        return iter(self._apps.values())

    async def current(self, namespace: str) -> None:
        if mirror := self._mirror_of(namespace):
            await mirror.current()

    def has_heard_of(self, app: LiveObject) -> bool:
        mirror = self._mirror_of(app.key.namespace) if self.admits(app.key.namespace) else None
        return not mirror or mirror.has_reached(item_name(app.key.namespace, app.key.name), app.version)

    def put(self, body: Json) -> None:
        if mirror := self._mirror_of(body["metadata"]["namespace"]):
            mirror.put(body)

    def reopen(self, *, relist: bool = False) -> None:
        for mirror in self._mirrors.values():
            mirror.reopen(relist=relist)

    def _mirror_of(self, namespace: str) -> Mirror[Application] | None:
        return self._mirrors.get(namespace) or self._mirrors.get("")

    def _new_mirror(self, scope: str) -> Mirror[Application]:
        def convert(body: Json) -> Application | None:
            return self._api.read(body) if self.admits(body["metadata"]["namespace"]) else None

        def report() -> None:
            if mirror.error:
                log.warning("cannot read the Applications in %s: %s", scope or "other namespaces", mirror.error)

        query = {} if scope else {"fieldSelector": f"metadata.namespace!={self._api.namespace}"}
        mirror = Mirror(self._api.client, APPLICATIONS.path(scope), convert, self._take, report, query)
        # So that its first list tells only what has changed meanwhile.
        mirror.items.update({name: app for name, app in self._apps.items() if scope in ("", app.key.namespace)})
        return mirror

    def _take(self, old: Application | None, new: Application | None) -> None:
        if new:
            self._apps[new.name] = new
        elif not old or not self._apps.pop(old.name, None):
            return
        self._on_app(old, new)
