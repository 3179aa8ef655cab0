"""The one place where the controller writes an Application."""

from tiphys.controller.events import Events
from tiphys.controller.installation import Installation
from tiphys.kube.applications import Applications, Edits
from tiphys.kube.errors import Conflict, NotFound
from tiphys.model.application import DELETION_APPROVED, PAUSE, REFRESH, Application
from tiphys.model.objects import Json, dig

_ATTEMPTS = 5
_HEEDED_ANNOTATIONS = [("metadata", "annotations", name) for name in (PAUSE, DELETION_APPROVED)]


class Overtaken(Exception):
    """The Application has changed in a way that voids what this run decided. The change starts a new run."""


class Record:
    """One run's hold on an app. Each write carries the version that it was decided on."""

    def __init__(self, app: Application, installation: Installation, events: Events, api: Applications) -> None:
        self.app = app
        self.has_caught_up = False  # with a write by someone else
        self._installation, self._events, self._api = installation, events, api
        self._refresh = app.annotations.get(REFRESH)

    @property
    def newest(self) -> Application:
        """As the watch has it."""
        return self._installation.app(self.app.name) or self.app

    def check(self, *, starts: bool = False) -> None:
        """Raise Overtaken as soon as the watch shows it, without waiting for the next write."""
        newest = self._installation.app(self.app.name)
        if not newest or (newest.version != self.app.version and not self._still_applies_to(newest, starts=starts)):
            raise Overtaken

    async def confirm(self) -> None:
        """Raise Overtaken if a write would, at the price of a read. The watch may not have brought a pause yet."""
        if not await self._api.is_current(self.app):
            await self._catch_up({})

    async def save(self, status: Json, others: Edits | None = None, *, refreshed: bool = False) -> None:
        """`refreshed` says that `status` answers the refresh that the app asked for when this run began."""
        edits: Edits = {("status", name): value for name, value in status.items()} | (others or {})
        for _ in range(_ATTEMPTS):
            before = self.app
            answers = refreshed and self._refresh is not None and before.annotations.get(REFRESH) == self._refresh
            answer: Edits = {("metadata", "annotations", REFRESH): None} if answers else {}
            try:
                self.app = await self._api.edit(before, edits | answer)
            except Conflict:
                await self._catch_up(edits)
            except NotFound:
                raise Overtaken from None
            else:
                self._refresh = None if refreshed else self._refresh
                if self.app is not before:
                    self._installation.note(self.app)
                    self._events.emit_changes(before, self.app)
                return
        raise Overtaken

    async def _catch_up(self, edits: Edits) -> None:
        newest = await self._api.find(self.app.name)
        if newest:
            self._installation.note(newest)
        touches_finalizers = ("metadata", "finalizers") in edits
        if not newest or touches_finalizers or not self._still_applies_to(newest, starts=not self.app.is_syncing):
            raise Overtaken
        self.app, self.has_caught_up = newest, self.has_caught_up or newest.version != self.app.version

    def _still_applies_to(self, newest: Application, *, starts: bool) -> bool:
        """A running sync outlives a change of the spec, since its results must be saved; a mere decision does not."""
        paths = [("metadata", "uid"), ("metadata", "deletionTimestamp"), ("operation",), ("status", "operationState")]
        paths += [("spec",), *_HEEDED_ANNOTATIONS] if starts else [("spec", "destination"), ("spec", "project")]
        return all(dig(self.app.body, *path) == dig(newest.body, *path) for path in paths)
