"""Reaching one live object through its app."""

from tiphys.engine.tracking import tracking_app
from tiphys.host.concurrency import map_concurrently
from tiphys.kube.connections import Link
from tiphys.kube.errors import ApiError
from tiphys.model.application import Application
from tiphys.model.objects import ApiKind, Json, ResourceKey, maps_at
from tiphys.service.errors import NoSuchThing
from tiphys.service.reach import clusters_of, is_in_reach, link_of
from tiphys.service.session import Session

_MOST_OWNERS = 20


async def live_resource(session: Session, app: Application, key: ResourceKey, version: str = "") -> Json:
    """Unmasked. Only what the app lists in its status, or what one of those owns at any depth."""
    if not (await clusters_of(session)).of(app):
        raise NoSuchThing(f"{key} cannot be reached: the cluster of the application {app.name} is not registered")
    link, listed = await link_of(session, app), _listed(app)
    await link.discovery.refresh(after=0)
    body = await _read(link, key, version or listed.get(key, ""), is_listed=key in listed)
    if body and ResourceKey.of(body) == key and await _is_in_tree(session, link, app, body):
        return body
    raise NoSuchThing(f"{key} is not a live part of the application {app.name}")


async def listed_objects(session: Session, app: Application) -> dict[ResourceKey, Json]:
    """Unmasked. Those that the app lists in its status, and that exist."""
    if not (await clusters_of(session)).of(app):
        return {}
    link, listed = await link_of(session, app), _listed(app)
    await link.discovery.refresh(after=0)
    bodies = await map_concurrently(lambda key: _read(link, key, listed[key]), list(listed))
    return {ResourceKey.of(body): body for body in bodies if body and _may_claim(session, app, body)}


def _listed(app: Application) -> dict[ResourceKey, str]:
    rows = [] if app.is_skipped else app.resources
    return {ResourceKey.from_row(row): str(row.get("version") or "") for row in rows}


def _may_claim(session: Session, app: Application, body: Json) -> bool:
    """The status of an app that is not compared may be from another destination, so there only the mark counts."""
    if not session.controller or is_in_reach(session, app, ResourceKey.of(body)):
        return True
    return tracking_app(body, session.controller.installation.settings.tracking) == app.name


async def _read(link: Link, key: ResourceKey, version: str, *, is_listed: bool = False) -> Json | None:
    served = link.discovery.nearest(ApiKind(key.group, version, key.kind))
    if not served or not key.name.strip(".") or (served.namespaced and not key.namespace.strip(".")):
        return None
    try:
        return await link.client.find(served.path(key.namespace, key.name))
    except ApiError:
        if is_listed:
            raise
        return None  # the refusal would tell of an object outside the app


async def _is_in_tree(session: Session, link: Link, app: Application, body: Json) -> bool:
    listed, waiting = _listed(app), [body]
    for _ in range(_MOST_OWNERS):
        if not waiting:
            break
        child = waiting.pop()
        if ResourceKey.of(child) in listed and _may_claim(session, app, child):
            return True
        for reference in maps_at(child, "metadata", "ownerReferences"):
            kind = ApiKind.of(reference)
            key = ResourceKey(kind.group, kind.kind, ResourceKey.of(child).namespace, reference["name"])
            owner = await _read(link, key, kind.version)
            if owner and owner["metadata"].get("uid") == reference.get("uid"):
                waiting.append(owner)
    return False
