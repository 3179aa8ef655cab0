"""Following the sets, whose CRD is optional and which we may not be allowed to read."""

import asyncio
import logging
import time
from collections.abc import Callable

from tiphys.controller.installation import is_forbidden
from tiphys.host.concurrency import background
from tiphys.kube.client import Client
from tiphys.kube.discovery import APPLICATION_SETS, Discovery
from tiphys.kube.errors import NotFound
from tiphys.kube.mirror import Mirror, item_name
from tiphys.model.app_set import AppSet
from tiphys.model.live import LiveObject
from tiphys.model.objects import Json

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 2, 120


class SetWatch:
    def __init__(
        self,
        client: Client,
        discovery: Discovery,
        namespace: str,
        on_change: Callable[[AppSet | None, AppSet | None], None],
    ) -> None:
        self._client, self._discovery, self._namespace, self._on_change = client, discovery, namespace, on_change
        self._is_shut_out = asyncio.Event()
        self._has_warned = False
        self._pause = _FIRST_PAUSE
        self._mirror = self._new_mirror()

    def get(self, name: str) -> AppSet | None:
        return self._mirror.items.get(item_name(self._namespace, name))

    def all(self) -> list[AppSet]:
        return list(filter(None, self._mirror.items.values()))

    @property
    def is_listing(self) -> bool:
        return not (self._mirror.is_current or self._mirror.error or self._is_shut_out.is_set())

    def has_heard_of(self, app_set: LiveObject) -> bool:
        """Of this version, or else never will."""
        if app_set.key.namespace != self._namespace or self._is_shut_out.is_set():
            return True
        return self._mirror.has_reached(item_name(self._namespace, app_set.key.name), app_set.version)

    def note(self, body: Json) -> None:
        self._mirror.put(body)

    async def current(self) -> None:
        await self._mirror.current()

    async def run(self) -> None:
        """A mirror that is refused asks again every few seconds, so it is ended instead."""
        while True:
            self._is_shut_out.clear()
            async with background(self._mirror.run()):
                await self._is_shut_out.wait()
                is_absent = isinstance(self._mirror.error, NotFound)
            lost, self._mirror = self.all(), self._new_mirror()
            for app_set in lost:
                self._on_change(app_set, None)
            await self._wait(for_definition=is_absent)

    async def _wait(self, *, for_definition: bool) -> None:
        """Discovery is kept current by others, so looking at it costs no request."""
        soon, late = time.monotonic() + self._pause, time.monotonic() + _LONGEST_PAUSE
        while time.monotonic() < (late if for_definition and not self._is_served else soon):  # noqa: ASYNC110
            await asyncio.sleep(1)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)

    @property
    def _is_served(self) -> bool:
        return APPLICATION_SETS.kind in self._discovery.served

    def _new_mirror(self) -> Mirror[AppSet]:
        return Mirror(self._client, APPLICATION_SETS.path(self._namespace), AppSet.of, self._on_change, self._on_state)

    def _on_state(self) -> None:
        error = self._mirror.error
        if not error:
            self._pause, self._has_warned = _FIRST_PAUSE, False
        elif is_forbidden(error) or isinstance(error, NotFound):
            self._is_shut_out.set()
            if is_forbidden(error) and not self._has_warned:
                self._has_warned = True
                log.info("ApplicationSets are left alone, as it is not permitted to list and watch them")
