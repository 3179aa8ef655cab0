"""Listing and running the actions of an application's resources."""

import contextlib
from typing import NamedTuple

from tiphys.kube.client import MERGE_PATCH
from tiphys.kube.connections import Link
from tiphys.kube.errors import ApiError, NotFound
from tiphys.model.application import Application
from tiphys.model.clusters import OWN_CLUSTER
from tiphys.model.errors import InvalidSpec, TiphysError
from tiphys.model.masking import mask_text, secret_values
from tiphys.model.objects import ApiKind, Json, ResourceKey, dig
from tiphys.scripts.pool import Scripts
from tiphys.service.apps import get_app
from tiphys.service.catalog.builtin_actions import BUILT_IN, Effect, Parameters
from tiphys.service.catalog.scripted_actions import ScriptedActions
from tiphys.service.catalog.store import AS_SERVER
from tiphys.service.errors import NoSuchThing, PermissionDenied
from tiphys.service.installation import read_installation
from tiphys.service.reach import child_app_name, client_for_writes, link_of
from tiphys.service.resources import live_resource
from tiphys.service.session import Session


class Target(NamedTuple):
    app: str
    key: ResourceKey  # of a resource in the app's tree, or of the app itself
    version: str = ""


async def list_actions(session: Session, target: Target) -> list[Json]:
    live = await _live(session, await get_app(session, target.app), target)
    offers = {
        name: {"disabled": action.is_disabled(live), "params": [{"name": each} for each in action.parameters]}
        for name, action in BUILT_IN.get(target.key.group_kind, {}).items()
    }
    if scripted := _scripted(session, target):
        offers = (offers if scripted.merges_built_in else {}) | await scripted.offers(_scripts(session), live)
    return [{"name": name} | offers[name] for name in sorted(offers)]


async def run_action(session: Session, target: Target, name: str, parameters: Parameters) -> None:
    app, key = await get_app(session, target.app), target.key
    session.require_on(app, f"action/{key.group}/{key.kind}/{name}")
    live = await _live(session, app, target)
    link = await link_of(session, app) if live is not app.body else Link(OWN_CLUSTER, session.client, session.discovery)
    if child_app_name(session, link.cluster.server, key):  # it may be in another project
        session.require_on(session.applications.read(live), f"action/{key.group}/{key.kind}/{name}")
    effect = await _effect(session, target, name, live, parameters)
    creations = [await _placed(session, link, app, live, body) for body in effect.created]
    try:
        client = link.client if live is app.body else client_for_writes(session, app, link)
        await _carry_out(link._replace(client=client), live, effect.patch, creations)
    except ApiError as error:
        patched = live | effect.patch
        secrets = [value for body in (live, patched, *effect.created) for value in secret_values(body)]
        raise TiphysError(f"the action {name} on {key} was refused: {mask_text(str(error), secrets)}") from None
    session.audit(app.body, "ResourceActionRan", f"ran the action {name} on {key}")


async def _live(session: Session, app: Application, target: Target) -> Json:
    if target.key._replace(namespace=target.key.namespace or app.key.namespace) == app.key:
        return app.body
    return await live_resource(session, app, target.key, target.version)


def _scripted(session: Session, target: Target) -> ScriptedActions | None:
    settings = session.controller.installation.settings.data if session.controller else {}
    return ScriptedActions.find(settings, target.key.group_kind)


def _scripts(session: Session) -> Scripts:
    return session.controller.world.scripts if session.controller else Scripts()


async def _effect(session: Session, target: Target, name: str, live: Json, parameters: Parameters) -> Effect:
    scripted = _scripted(session, target)
    if scripted and name in scripted.definitions:
        return await scripted.effect(_scripts(session), name, live, parameters)
    if action := BUILT_IN.get(target.key.group_kind, {}).get(name):
        return action.effect(live, parameters)
    raise NoSuchThing(f"{target.key} has no action {name!r}")


async def _placed(session: Session, link: Link, app: Application, live: Json, body: Json) -> tuple[str, Json]:
    """The path to create it under, and the object with its namespace, if the app may have it there."""
    kind = ApiKind.of(body)
    if kind not in link.discovery.served:
        await link.discovery.refresh()
    served = link.discovery.require(kind)
    home = "" if live is app.body else dig(live, "metadata", "namespace")  # an app may deploy to several
    namespace = dig(body, "metadata", "namespace") or home or app.destination_namespace
    is_at_home = namespace and namespace in (home, app.destination_namespace) and not app.is_skipped
    if not served.namespaced or not is_at_home:
        raise InvalidSpec(f"an action may create a {kind.kind} only in the namespace of the application {app.name}")
    subject = (await read_installation(session)).subject(app)
    if subject.clusters.server_of(app) != link.cluster.server or not subject.reaches(
        ResourceKey(*kind.group_kind, namespace, "")
    ):
        raise PermissionDenied(f"the project {app.project} does not permit a {kind.kind} in {namespace}")
    return served.path(namespace), body | {"metadata": body["metadata"] | {"namespace": namespace}}


async def _carry_out(link: Link, live: Json, patch: Json, creations: list[tuple[str, Json]]) -> None:
    """Creations are tried out first, so that a refusal leaves nothing half done."""
    for path, body in creations:
        await link.client.request("POST", path, body, query=AS_SERVER | {"dryRun": "All"})
    if patch:
        await _patch(link, live, patch)
    for path, body in creations:
        await link.client.request("POST", path, body, query=AS_SERVER)


async def _patch(link: Link, live: Json, patch: Json) -> None:
    path = link.discovery.path_of(ApiKind.of(live), ResourceKey.of(live))
    same_object = {"metadata": (patch.get("metadata") or {}) | {"uid": live["metadata"]["uid"]}}
    await link.client.request("PATCH", path, patch | same_object, query=AS_SERVER, media=MERGE_PATCH)
    if "status" in patch:
        status = {"status": patch["status"]}
        with contextlib.suppress(NotFound):  # a kind without this subresource took its status above
            await link.client.request("PATCH", f"{path}/status", status, query=AS_SERVER, media=MERGE_PATCH)
