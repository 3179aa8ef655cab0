"""Reading and patching Application objects."""

from dataclasses import dataclass

from tiphys.kube.client import JSON_PATCH, METADATA, Client
from tiphys.kube.discovery import APPLICATIONS
from tiphys.kube.errors import ApiError, Conflict, NotFound
from tiphys.kube.writes import MANAGER
from tiphys.model.application import Application, place_of_app
from tiphys.model.objects import Json, dig
from tiphys.model.paths import json_pointer

Edits = dict[tuple[str, ...], object]  # the new value at each path; None removes


def application_from(body: Json, home: str = "") -> Application:
    """One outside the namespace `home`, if that is given, is a guest."""
    metadata = {name: value for name, value in body["metadata"].items() if name != "managedFields"}
    return Application(body | {"metadata": metadata}, is_guest=home not in ("", metadata["namespace"]))


@dataclass(frozen=True)
class Applications:
    client: Client
    namespace: str

    def path(self, name: str = "") -> str:
        return APPLICATIONS.path(*place_of_app(name, self.namespace))

    def read(self, body: Json) -> Application:
        return application_from(body, self.namespace)

    async def find(self, name: str) -> Application | None:
        body = await self.client.find(self.path(name))
        return self.read(body) if body else None

    async def is_current(self, app: Application) -> bool:
        try:
            found = await self.client.get(self.path(app.name), accept=METADATA)
        except NotFound:
            return False
        return bool(found["metadata"]["resourceVersion"] == app.version)

    async def edit(self, app: Application, edits: Edits) -> Application:
        """Raises Conflict unless `app` is the current version. Makes no request if nothing would change."""
        patch = _json_patch(app.body, edits)
        if not patch:
            return app
        patch.insert(0, {"op": "replace", "path": "/metadata/resourceVersion", "value": app.version})
        query = {"fieldManager": MANAGER, "fieldValidation": "Ignore"}
        try:
            reply = await self.client.request("PATCH", self.path(app.name), patch, query=query, media=JSON_PATCH)
        except ApiError as error:
            # The server applies the patch before it checks the version, so a stale one may just fail to apply.
            if error.status == 422 and (current := await self.find(app.name)) and current.version != app.version:
                raise Conflict(409, f"the application {app.name} has changed") from None
            raise
        return self.read(reply.body)


def _json_patch(body: Json, edits: Edits) -> list[Json]:
    """Not a merge patch: that would mix an old operationState into a new one, and drop nulls from Helm values."""
    patch: list[Json] = []
    created: set[tuple[str, ...]] = set()
    for path, value in edits.items():
        if dig(body, *path) == value:
            continue
        for depth in range(1, len(path)):
            if not isinstance(dig(body, *path[:depth]), dict) and path[:depth] not in created:
                created.add(path[:depth])
                patch.append({"op": "add", "path": json_pointer(path[:depth]), "value": {}})
        if value is None:
            patch.append({"op": "remove", "path": json_pointer(path)})
        else:
            patch.append({"op": "add", "path": json_pointer(path), "value": value})
    return patch
