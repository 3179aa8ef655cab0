"""Reaching one live object through its app."""

from tiphys.kube.errors import ApiError
from tiphys.model.application import Application
from tiphys.model.objects import ApiKind, Json, ResourceKey, maps_at
from tiphys.service.errors import NoSuchThing
from tiphys.service.session import Session

_MOST_OWNERS = 20


async def live_resource(session: Session, app: Application, key: ResourceKey, version: str = "") -> Json:
    """Unmasked. Only what the app lists in its status, or what one of those owns at any depth."""
    await session.discovery.refresh(after=0)
    listed = {ResourceKey.from_row(row): str(row.get("version") or "") for row in app.resources}
    body = await _read(session, key, version or listed.get(key, ""), is_listed=key in listed)
    if body and ResourceKey.of(body) == key and (key in listed or await _descends_from(session, body, set(listed))):
        return body
    raise NoSuchThing(f"{key} is not a live part of the application {app.name}")


async def _read(session: Session, key: ResourceKey, version: str, *, is_listed: bool = False) -> Json | None:
    served = session.discovery.nearest(ApiKind(key.group, version, key.kind))
    if not served or not key.name.strip(".") or (served.namespaced and not key.namespace.strip(".")):
        return None
    try:
        return await session.client.find(served.path(key.namespace, key.name))
    except ApiError:
        if is_listed:
            raise
        return None  # the refusal would tell of an object outside the app


async def _descends_from(session: Session, body: Json, listed: set[ResourceKey]) -> bool:
    waiting = [body]
    for _ in range(_MOST_OWNERS):
        if not waiting:
            break
        child = waiting.pop()
        for reference in maps_at(child, "metadata", "ownerReferences"):
            kind = ApiKind.of(reference)
            key = ResourceKey(kind.group, kind.kind, ResourceKey.of(child).namespace, reference["name"])
            owner = await _read(session, key, kind.version)
            if owner and owner["metadata"].get("uid") == reference.get("uid"):
                if ResourceKey.of(owner) in listed:
                    return True
                waiting.append(owner)
    return False
