"""Creating, previewing, replacing and deleting sets."""

from typing import Any

from tiphys.controller.app_sets.generation import Inputs, generate, login_project
from tiphys.host.folders import cache_folder
from tiphys.kube.discovery import APPLICATION_SETS
from tiphys.kube.errors import AlreadyExists, Conflict, NotFound
from tiphys.model.app_set import AppSet
from tiphys.model.application import HELD_PRUNES, Application
from tiphys.model.errors import TiphysError
from tiphys.model.fields import Fields
from tiphys.model.masking import MASK, mask_logins, with_logins_of
from tiphys.model.objects import Json, without_empty
from tiphys.model.packed import pack
from tiphys.service.app_calls.listing import controller_of
from tiphys.service.app_sets import access
from tiphys.service.app_sets.reading import shown_set, shown_with
from tiphys.service.catalog.projects import find_project
from tiphys.service.catalog.store import AS_SERVER
from tiphys.service.errors import PermissionDenied, WrongState
from tiphys.service.session import Session
from tiphys.sources.remotes import Remotes, Resolver

_ATTEMPTS = 10
# The stock client sends this for each generator that has no template of its own.
_NO_TEMPLATE = {"metadata": {}, "spec": {"destination": {}, "project": ""}}


async def create_set(session: Session, body: Fields, *, upsert: bool, dry_run: bool) -> Json:
    given = await _admitted(session, body)
    if dry_run:
        return shown_with(given, list(map(Application, await _generated(session, given))))
    for _ in range(_ATTEMPTS):
        existing = await access.find_set(session, given.name)
        try:
            saved = await (_replace(session, existing, given, upsert=upsert) if existing else _create(session, given))
        except (AlreadyExists, Conflict):
            continue
        return shown_set(session, saved)
    raise WrongState(f"the ApplicationSet {given.name} keeps changing; try again")


async def generate_apps(session: Session, body: Fields) -> list[Json]:
    return list(mask_logins(await _generated(session, await _admitted(session, body))))


async def delete_set(session: Session, name: str, namespace: str) -> None:
    app_set = await access.require_set(session, name, namespace, "delete")
    same = {"preconditions": {"uid": app_set.uid}}
    await session.client.request("DELETE", APPLICATION_SETS.path(session.namespace, app_set.name), same)
    session.audit(app_set.body, "ResourceDeleted", "deleted the ApplicationSet")


async def _admitted(session: Session, body: Fields) -> AppSet:
    app_set = _declared(session, body)
    for project in access.require_projects(session, app_set, "create"):
        if not (found := await find_project(session, project)):
            raise TiphysError(f"the ApplicationSet references project {project} which does not exist")
        controller_of(session).installation.note_project(found)
    access.require_repositories(session, app_set)
    return app_set


def _declared(session: Session, body: Fields) -> AppSet:
    """Only what a user may declare."""
    metadata = body.child("metadata")
    if metadata.text("namespace") not in ("", session.namespace):
        raise TiphysError(f"this server keeps ApplicationSets only in the namespace {session.namespace}")
    if not (name := metadata.text("name")).strip(".") or "/" in name:
        raise TiphysError(f"{name[:100]!r} cannot be the name of an ApplicationSet")
    annotations = {key: value for key, value in metadata.text_map("annotations").items() if key != HELD_PRUNES}
    declared = {
        "labels": metadata.text_map("labels"),
        "annotations": annotations,
        "finalizers": list(metadata.texts("finalizers")),
    }
    named = {"name": name, "namespace": session.namespace}
    return AppSet.of({"metadata": named | without_empty(declared), "spec": body.child("spec").raw})


async def _generated(session: Session, app_set: AppSet) -> list[Json]:
    """With only the repositories and clusters that the caller has a right to."""
    controller = controller_of(session)
    installation = controller.installation
    await installation.current()
    resolver = Resolver(
        Remotes(cache_folder()),
        installation.logins,
        app_set.name,
        login_project(app_set),
        listed_after=0,
        is_permitted=lambda reference: access.may_read(session, app_set.project, reference.url),
    )
    inputs = Inputs(
        session.client,
        controller.world.scripts,
        resolver,
        installation.project,
        lambda cluster: access.may_see(session, cluster),
    )
    return (await generate(app_set, inputs)).apps


async def _create(session: Session, given: AppSet) -> AppSet:
    _refuse_masks(given.body["spec"])
    try:
        reply = await session.client.request(
            "POST", APPLICATION_SETS.path(session.namespace), given.body, query=AS_SERVER
        )
    except NotFound:
        raise WrongState("the ApplicationSet CRD is not installed; `tiphys install` adds it") from None
    session.audit(reply.body, "ResourceCreated", "created the ApplicationSet")
    return AppSet.of(reply.body)


async def _replace(session: Session, existing: AppSet, given: AppSet, *, upsert: bool) -> AppSet:
    if not access.may_on(session, existing, "update" if upsert else "get"):
        raise PermissionDenied("permission denied")
    old, new = existing.metadata, given.metadata
    merged = {part: old.get(part, {}) | new.get(part, {}) for part in ("labels", "annotations")}
    metadata = without_empty(old | merged | {"finalizers": new.get("finalizers")})
    spec = with_logins_of(existing.body.get("spec"), given.body["spec"])
    if metadata == without_empty(old) and _essence(spec) == _essence(existing.body.get("spec")):
        return existing
    if not upsert:
        raise TiphysError("existing ApplicationSet spec is different, use upsert flag to force update")
    if not all(session.may(access.RESOURCE, "update", f"{one}/{given.name}") for one in access.projects_of(existing)):
        raise PermissionDenied("permission denied")
    access.require_projects(session, given, "update")
    _refuse_masks(spec)
    path, body = (
        APPLICATION_SETS.path(session.namespace, given.name),
        existing.body | {"metadata": metadata, "spec": spec},
    )
    reply = await session.client.request("PUT", path, body, query=AS_SERVER)
    session.audit(reply.body, "ResourceUpdated", "updated the ApplicationSet")
    return AppSet.of(reply.body)


def _essence(value: Any) -> Any:
    """The same, whether it came through kubectl or through gRPC."""
    if isinstance(value, list):
        return list(map(_essence, value))
    if not isinstance(value, dict):
        return value
    return {name: _essence(item) for name, item in value.items() if (name, item) != ("template", _NO_TEMPLATE)}


def _refuse_masks(spec: Json) -> None:
    if f"{MASK}@".encode() in pack(spec):
        raise TiphysError(f"an address has {MASK} in place of its login, as the server shows it; put the login back")
