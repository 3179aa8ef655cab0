"""Listing, creating, changing and deleting Applications."""

import difflib
from collections.abc import Callable

from tiphys.kube.applications import Edits, application_from
from tiphys.kube.errors import Conflict, NotFound
from tiphys.kube.writes import MANAGER
from tiphys.model.application import BACKGROUND_FINALIZER, CASCADE_FINALIZER, CASCADE_FINALIZERS, Application
from tiphys.model.errors import TiphysError
from tiphys.model.masking import MASK
from tiphys.model.objects import Json, dig
from tiphys.model.source import sources_in
from tiphys.service.session import Session

_ATTEMPTS = 10


async def list_apps(session: Session, selector: str = "") -> list[Application]:
    try:
        items = await session.client.items(session.applications.path(), {"labelSelector": selector} if selector else {})
    except NotFound:
        raise TiphysError(f"the cluster at {session.client.server} has no Application CRD") from None
    return sorted(map(application_from, items), key=lambda app: app.name)


async def get_app(session: Session, name: str) -> Application:
    """`name` may be `NAMESPACE/NAME`, as the argocd client prints it."""
    name = name.removeprefix(f"{session.namespace}/")
    if name and "/" not in name and (app := await session.applications.find(name)):
        return app
    similar = difflib.get_close_matches(name, [other.name for other in await list_apps(session)], 3)
    hint = f"; did you mean {' or '.join(similar)}?" if similar else ""
    raise TiphysError(f"the application {name!r} was not found in the namespace {session.namespace}{hint}")


async def edit_app(session: Session, name: str, decide: Callable[[Application], Edits]) -> Application:
    """`decide` is asked again whenever someone else has written in between."""
    for _ in range(_ATTEMPTS):
        app = await get_app(session, name)
        try:
            return await session.applications.edit(app, decide(app))
        except Conflict:
            continue
    raise TiphysError(f"the application {name} keeps changing; try again")


async def create_app(session: Session, body: Json, *, upsert: bool = False) -> str:
    """Gives `created`, `updated` or `unchanged`."""
    name = body["metadata"]["name"]
    if any(
        f"{MASK}@" in str(source.get(field)) for source in sources_in(body["spec"]) for field in ("repoURL", "helm")
    ):
        raise TiphysError(f"{name} has {MASK} in place of a login, as `tiphys app get` prints it; put the login back")
    existing = await session.applications.find(name)
    if not existing:
        try:
            await session.client.request("POST", session.applications.path(), body, query={"fieldManager": MANAGER})
        except NotFound as error:
            await list_apps(session)  # says so, if it is the CRD that is missing
            raise TiphysError(f"cannot create {name}: {error}") from None
        return "created"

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

    app = await edit_app(session, name, with_finalizer)
    if not app.deleting_since:
        await session.client.request("DELETE", session.applications.path(app.name), {"preconditions": {"uid": app.uid}})
    return app
