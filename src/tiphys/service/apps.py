"""Listing, creating, changing and deleting Applications."""

import difflib
from collections.abc import Callable

from tiphys.controller.guests import scopes_of
from tiphys.kube.applications import Edits
from tiphys.kube.client import Query
from tiphys.kube.discovery import APPLICATIONS
from tiphys.kube.errors import ApiError, Conflict, NotFound
from tiphys.kube.writes import MANAGER
from tiphys.model import globs
from tiphys.model.application import (
    API_VERSION,
    BACKGROUND_FINALIZER,
    CASCADE_FINALIZER,
    CASCADE_FINALIZERS,
    Application,
    place_of_app,
)
from tiphys.model.errors import TiphysError
from tiphys.model.fields import Fields
from tiphys.model.masking import MASK, mask_logins, with_logins_of
from tiphys.model.objects import APPLICATION, Json, dig, without_empty
from tiphys.model.settings import PARAMETERS_NAME, listed_namespaces
from tiphys.model.source import sources_in
from tiphys.service.errors import NoSuchThing, PermissionDenied, WrongState
from tiphys.service.installation import config_data
from tiphys.service.session import Session

_ATTEMPTS = 10


async def list_apps(session: Session, selector: str = "") -> list[Application]:
    return [app for app in await every_app(session, selector) if session.may_on(app, "get")]


async def every_app(session: Session, selector: str = "") -> list[Application]:
    """Whoever asks: for working something out, not for showing."""
    query = {"labelSelector": selector} if selector else {}
    try:
        items = await session.client.items(session.applications.path(), query)
    except NotFound:
        raise TiphysError(f"the cluster at {session.client.server} has no Application CRD") from None
    items += await guest_bodies(session, query)
    return sorted(map(session.applications.read, items), key=lambda app: app.name)


async def guest_bodies(session: Session, query: Query | None = None) -> list[Json]:
    """The Applications in the other namespaces that are served, as far as they may be read."""
    if session.controller:
        patterns = session.controller.installation.guests.patterns
    else:
        patterns = listed_namespaces(await config_data(session, PARAMETERS_NAME))
    bodies: list[Json] = []
    for scope in scopes_of(patterns, session.namespace):
        try:
            bodies += await session.client.items(APPLICATIONS.path(scope), query)
        except ApiError as error:
            if error.status != 403:
                raise
    namespaces = {body["metadata"]["namespace"] for body in bodies} - {session.namespace}
    served = {namespace for namespace in namespaces if globs.in_list(patterns, namespace)}
    return [body for body in bodies if body["metadata"]["namespace"] in served]


async def find_app(session: Session, name: str) -> Application | None:
    """None too for one that the caller may not see."""
    app = await session.applications.find(name) if _is_app_name(session, name) else None
    return app if app and session.may_on(app, "get") else None


def _is_app_name(session: Session, name: str) -> bool:
    namespace, bare = place_of_app(name, session.namespace)
    return all(part.strip(".") and "/" not in part for part in (namespace, bare)) and session.serves(namespace)


async def get_app(session: Session, name: str) -> Application:
    """`name` may be `NAMESPACE/NAME`, as the argocd client prints it."""
    name = name.removeprefix(f"{session.namespace}/")
    if app := await find_app(session, name):
        return app
    if not session.may("applications", "get", f"*/{name}"):
        raise PermissionDenied("permission denied")
    similar = difflib.get_close_matches(name, [other.name for other in await list_apps(session)], 3)
    hint = f"; did you mean {' or '.join(similar)}?" if similar else ""
    namespace, bare = place_of_app(name, session.namespace)
    raise NoSuchThing(f"the application {bare!r} was not found in the namespace {namespace}{hint}")


async def edit_app(
    session: Session, name: str, decide: Callable[[Application], Edits], right: str = "update", deed: str = ""
) -> Application:
    """`decide` is asked again whenever someone else has written in between. `deed` is for the audit Event."""
    for _ in range(_ATTEMPTS):
        app = await get_app(session, name)
        session.require_on(app, right)
        edits = decide(app)
        _require_in_new_project(session, app, edits)
        try:
            edited = await session.applications.edit(app, edits)
        except Conflict:
            continue
        if edited is not app and right != "get":
            session.audit(edited.body, "ResourceUpdated", deed or "updated the application")
        return edited
    raise WrongState(f"the application {name} keeps changing; try again")


def _require_in_new_project(session: Session, app: Application, edits: Edits) -> None:
    """To move an app is to create it in another project."""
    spec = edits.get(("spec",), app.section("spec"))
    moved = app.with_body({"spec": {"project": edits.get(("spec", "project"), dig(spec, "project"))}})
    if moved.project != app.project:
        session.require_on(moved, "create")
        session.require_on(moved, "update")


def as_new_app(session: Session, body: Json) -> Json:
    """Only what a user may declare: an `operation` would be a sync without the right to one."""
    metadata = Fields(body.get("metadata"), "metadata")
    # With a kubeconfig, --namespace wins over the namespace in a file.
    given = metadata.text("namespace") if session.controller else ""
    if not _is_app_name(session, metadata.text("name")):
        raise TiphysError(f"{metadata.text('name')[:100]!r} cannot be the name of an application")
    namespace, name = place_of_app(
        metadata.text("name"), given if given and session.serves(given) else session.namespace
    )
    kept = {part: metadata.text_map(part) for part in ("labels", "annotations")}
    declared = without_empty({**kept, "finalizers": list(metadata.texts("finalizers"))})
    return {
        "apiVersion": API_VERSION,
        "kind": APPLICATION.kind,
        "metadata": {"name": name, "namespace": namespace, **declared},
        "spec": Fields(body.get("spec"), "spec").raw,
    }


async def change_spec(session: Session, name: str, before: Json, after: Json) -> bool:
    """False if the spec is no longer `before`. Either may have logins masked, as the server shows them."""
    is_current = False

    def replaced(app: Application) -> Edits:
        nonlocal is_current
        stored = app.section("spec")
        is_current = before in (stored, mask_logins(stored))
        spec = with_logins_of(stored, after)
        _refuse_masks(app.name, spec)
        return {("spec",): spec} if is_current else {}

    await edit_app(session, name, replaced, deed="updated the application's spec")
    return is_current


def _refuse_masks(name: str, spec: Json) -> None:
    addresses = [source.get(field) for source in sources_in(spec) for field in ("repoURL", "helm")]
    if f"{MASK}@" in str([*addresses, spec.get("info")]):
        raise TiphysError(f"{name} has {MASK} in place of a login, as `tiphys app get` prints it; put the login back")


async def create_app(session: Session, body: Json, *, upsert: bool = False) -> str:
    """Gives `created`, `updated` or `unchanged`."""
    body = as_new_app(session, body)
    name = session.applications.read(body).name
    session.require_on(session.applications.read(body), "create")
    _refuse_masks(name, body["spec"])
    existing = await session.applications.find(name)
    if not existing:
        try:
            reply = await session.client.request(
                "POST", APPLICATIONS.path(body["metadata"]["namespace"]), body, query={"fieldManager": MANAGER}
            )
        except NotFound as error:
            await list_apps(session)  # says so, if it is the CRD that is missing
            raise TiphysError(f"cannot create {name}: {error}") from None
        session.audit(reply.body, "ResourceCreated", "created the application")
        return "created"
    if not session.may_on(existing, "get"):
        raise PermissionDenied("permission denied")

    def differences(app: Application) -> Edits:
        wanted: Edits = {("spec",): body["spec"]}
        for part in ("labels", "annotations"):
            wanted |= {("metadata", part, key): value for key, value in (dig(body, "metadata", part) or {}).items()}
        if finalizers := dig(body, "metadata", "finalizers"):
            wanted["metadata", "finalizers"] = list(dict.fromkeys(app.finalizers + finalizers))
        return {path: value for path, value in wanted.items() if dig(app.body, *path) != value}

    if not differences(existing):
        return "unchanged"
    if not upsert:
        raise TiphysError(f"the application {name} exists and differs; use --upsert to replace its spec")
    await edit_app(session, name, differences)
    return "updated"


async def delete_app(session: Session, name: str, *, cascade: bool, background: bool = False) -> Application:
    """The finalizer says whether the app's resources go with it."""

    def with_finalizer(app: Application) -> Edits:
        if cascade and app.deleting_since:
            return {}  # the server accepts no new finalizer by now
        others = [finalizer for finalizer in app.finalizers if finalizer not in CASCADE_FINALIZERS]
        chosen = [BACKGROUND_FINALIZER if background else CASCADE_FINALIZER] if cascade else []
        return {("metadata", "finalizers"): others + chosen or None}

    app = await edit_app(session, name, with_finalizer, "delete", "set the finalizers for a deletion")
    if not app.deleting_since:
        await session.client.request("DELETE", session.applications.path(app.name), {"preconditions": {"uid": app.uid}})
        session.audit(app.body, "ResourceDeleted", "deleted the application")
    return app
