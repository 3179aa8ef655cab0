"""One run's writes to a set and to its apps. Each carries the version that it was decided on."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from tiphys.controller.app_sets.planning import Update
from tiphys.controller.app_sets.watch import SetWatch
from tiphys.controller.events import Events
from tiphys.controller.installation import Installation
from tiphys.engine.app_sets.status import CREATE_ERROR, DELETE_ERROR, ERROR, HELD, UPDATE_ERROR, Problem
from tiphys.host.concurrency import map_concurrently
from tiphys.kube.applications import Edits
from tiphys.kube.client import MERGE_PATCH
from tiphys.kube.discovery import APPLICATION_SETS
from tiphys.kube.errors import AlreadyExists, ApiError, Conflict, NotFound
from tiphys.kube.writes import MANAGER
from tiphys.model.app_set import AppSet
from tiphys.model.application import Application
from tiphys.model.objects import Json, dig, maps_at

T = TypeVar("T")

_AS_US = {"fieldManager": MANAGER}
_AT_ONCE = 6


class Outdated(Exception):
    """The set has changed or is another replica's, so this run must stop."""


class Writer:
    def __init__(
        self, app_set: AppSet, watch: SetWatch, installation: Installation, events: Events, is_ours: Callable[[], bool]
    ) -> None:
        self.app_set = app_set
        self.problems: list[Problem] = []
        self.must_repeat = False  # an app was not as we knew it
        self.met_outage = False  # a write failed for a reason that may pass by itself
        self._watch, self._installation, self._events, self._is_ours = watch, installation, events, is_ours
        self._api = replace(installation.api, client=installation.api.client.fenced(self._check))
        self._path = APPLICATION_SETS.path(app_set.namespace, app_set.name)

    async def confirm(self) -> None:
        """The watch of the apps may be ahead of that of the sets: apps that a deleted set let go must stay free."""
        if not (body := await self._api.client.find(self._path)):
            raise Outdated
        self._watch.note(body)
        self._check()

    async def create(self, bodies: Sequence[Json]) -> None:
        async def create(body: Json) -> None:
            reply = await self._api.client.request("POST", self._api.path(), body, query=_AS_US)
            self._installation.note(self._api.read(reply.body))
            self._tell("created", f'created Application "{body["metadata"]["name"]}"')

        await self._each(bodies, create, lambda body: body["metadata"]["name"], CREATE_ERROR, "create")

    async def update(self, updates: Sequence[Update]) -> None:
        async def update(one: Update) -> None:
            if (await self._edit(one.app, one.edits)).version != one.app.version:
                self._tell("updated", f'updated Application "{one.app.name}": {", ".join(one.fields)}')

        await self._each(updates, update, lambda one: one.app.name, UPDATE_ERROR, "update")

    async def delete(self, apps: Sequence[Application], finalizers_for: Callable[[Application], list[str]]) -> None:
        async def delete(app: Application) -> None:
            if (finalizers := finalizers_for(app)) != app.finalizers:
                app = await self._edit(app, {("metadata", "finalizers"): finalizers or None})
            same = {"preconditions": {"uid": app.uid, "resourceVersion": app.version}}
            reply = await self._api.client.request("DELETE", self._api.path(app.name), same)
            if dig(reply.body, "metadata", "deletionTimestamp"):
                self._installation.note(self._api.read(reply.body))
            self._tell("Deleted", f'Deleted Application "{app.name}"')

        await self._each(apps, delete, lambda app: app.name, DELETE_ERROR, "delete")

    async def annotate(self, annotations: dict[str, str | None]) -> None:
        if any(self.app_set.annotations.get(name) != value for name, value in annotations.items()):
            await self._patch("", {"annotations": annotations}, {})

    async def remove_finalizer(self, name: str) -> None:
        if name in (finalizers := self.app_set.metadata.get("finalizers", [])):
            await self._patch("", {"finalizers": [other for other in finalizers if other != name]}, {})

    async def save(self, status: Json) -> None:
        if all(dig(self.app_set.body, "status", name) == value for name, value in status.items()):
            return
        known = maps_at(self.app_set.body, "status", "conditions")
        await self._patch("/status", {}, {"status": status})
        for row in status["conditions"]:
            if row["type"] in (ERROR, HELD) and row["status"] == "True" and row not in known:
                self._tell(row["reason"], row["message"], warning=True)

    async def _patch(self, part: str, metadata: Json, rest: Json) -> None:
        patch = {"metadata": metadata | {"resourceVersion": self.app_set.metadata["resourceVersion"]}} | rest
        try:
            reply = await self._api.client.request("PATCH", self._path + part, patch, query=_AS_US, media=MERGE_PATCH)
        except Conflict:
            await self.confirm()
            raise Outdated from None
        self.app_set = AppSet.of(reply.body)
        self._watch.note(reply.body)

    async def _edit(self, app: Application, edits: Edits) -> Application:
        edited = await self._api.edit(app, edits)
        self._installation.note(edited)
        return edited

    async def _each(
        self,
        items: Sequence[T],
        write: Callable[[T], Awaitable[None]],
        name_of: Callable[[T], str],
        reason: str,
        verb: str,
    ) -> None:
        """One app that is refused does not keep back the others."""

        async def attempt(item: T) -> Problem | None:
            try:
                await write(item)
            except (AlreadyExists, Conflict, NotFound):
                self.must_repeat = True
                if current := await self._api.find(name_of(item)):
                    self._installation.note(current)
            except ApiError as error:
                self.met_outage |= error.status == 429 or error.status >= 500
                return Problem(reason, f"cannot {verb} the application {name_of(item)}: {error}")
            return None

        self.problems += filter(None, await map_concurrently(attempt, items, _AT_ONCE))

    def _check(self) -> None:
        """The client calls this right before each write."""
        current = self._watch.get(self.app_set.name)
        if not (current and current.asks_the_same_as(self.app_set) and self._is_ours()):
            raise Outdated

    def _tell(self, reason: str, message: str, *, warning: bool = False) -> None:
        self._events.emit_about(self.app_set.body, reason, message, warning=warning)
