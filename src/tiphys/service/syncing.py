"""Asking the controller to sync, roll back or stop."""

import time

from tiphys.controller.installation import Installation
from tiphys.kube.applications import Edits
from tiphys.kube.discovery import PROJECTS
from tiphys.model.application import Application
from tiphys.model.errors import TiphysError
from tiphys.model.fields import Fields
from tiphys.model.objects import Json, dig, without_empty
from tiphys.model.operation import IN_PROGRESS, TERMINATING, Operation
from tiphys.model.source import revisions_in
from tiphys.service.apps import edit_app
from tiphys.service.errors import PermissionDenied, WrongState
from tiphys.service.installation import Installed, list_if_allowed, read_installation
from tiphys.service.session import Session


async def start_sync(session: Session, name: str, sync: Json, extras: Json | None = None) -> Application:
    """`sync` is `operation.sync`; its syncOptions are added to the app's. `extras` may hold `retry` and `info`."""
    username, extras = await session.username(), extras or {}
    Fields(extras, "the sync's extras").allow_only(("retry", "info"))
    installed = await _for_windows(session)
    Operation.parse({"sync": sync, "retry": extras.get("retry")})

    def request(app: Application) -> Edits:
        asked = zip(revisions_in(sync), app.spec.sources.items, strict=False)
        other = next((revision for revision, source in asked if revision not in ("", source.revision)), None)
        if sync.keys() & {"source", "sources", "manifests"} or (other and _needs_override(session)):
            session.require_on(app, "override")
        if app.spec.automated and other and not sync.get("dryRun"):
            raise WrongState(f"cannot sync to {other}: {_automation_would_undo_it(app)}")
        if not sync.get("dryRun"):
            _require_open_window(installed, app)
        return _operation(app, username, sync, without_empty({"retry": app.spec.retry}) | without_empty(extras))

    revision = ", ".join(revisions_in(sync)) or "the tracked revision"
    return await edit_app(session, name, request, "sync", f"initiated sync to {revision}")


async def roll_back(session: Session, name: str, entry_id: int | None, *, prune: bool) -> Application:
    """With no id, to the deployment before the last."""
    username, installed = await session.username(), await _for_windows(session)

    def request(app: Application) -> Edits:
        if app.spec.automated:
            raise WrongState(f"cannot roll back: {_automation_would_undo_it(app)}")
        entries = app.history[-2:-1] if entry_id is None else [row for row in app.history if row.get("id") == entry_id]
        if not entries:
            wanted = "earlier deployment" if entry_id is None else f"deployment with the id {entry_id}"
            raise TiphysError(f"{app.name} has no {wanted}; see `tiphys app history {app.name}`")
        sync = {name: entries[0].get(name) for name in ("revision", "revisions", "source", "sources")} | {
            "prune": prune
        }
        _require_open_window(installed, app)
        # As in Argo CD, a rollback runs no hooks.
        return _operation(app, username, without_empty(sync) | {"syncStrategy": {"apply": {}}}, {})

    target = "the deployment before the last" if entry_id is None else entry_id
    return await edit_app(session, name, request, "sync", f"initiated rollback to {target}")


async def terminate_operation(session: Session, name: str) -> Application:
    def request(app: Application) -> Edits:
        if app.operation_state.get("phase") in IN_PROGRESS:
            return {("status", "operationState", "phase"): TERMINATING}
        if app.operation is None:
            raise WrongState(f"{app.name} has no operation in progress")
        return {("operation",): None}  # no controller has begun it

    return await edit_app(session, name, request, "sync", "terminated the running operation")


async def _for_windows(session: Session) -> Installation | Installed | None:
    """One who may not read the projects leaves the windows to the controller."""
    if session.controller:
        return session.controller.installation
    projects = await list_if_allowed(session, PROJECTS)
    return await read_installation(session) if any(dig(one, "spec", "syncWindows") for one in projects) else None


def _require_open_window(installed: Installation | Installed | None, app: Application) -> None:
    subject = installed.subject(app) if installed else None
    if subject and not subject.reasons and (why := subject.calendar.objection(time.time(), by_hand=True)):
        raise PermissionDenied(f"cannot sync: blocked by sync window: {why}")


def _needs_override(session: Session) -> bool:
    """To sync to another revision than the app's own."""
    settings = session.controller.installation.settings.data if session.controller else {}
    return settings.get("application.sync.requireOverridePrivilegeForRevisionSync") == "true"


def _operation(app: Application, username: str, sync: Json, extras: Json) -> Edits:
    if app.deleting_since:
        raise WrongState(f"{app.name} is being deleted")
    if app.is_syncing:
        doing = app.text("status", "operationState", "message")
        raise WrongState(
            f"another operation is already in progress{f' ({doing})' if doing else ''};"
            f" stop it with `tiphys app terminate-op {app.name}`"
        )
    options = [*app.spec.options.entries, *sync.get("syncOptions", ())]
    operation = {
        "initiatedBy": {"username": username},
        "sync": sync | without_empty({"syncOptions": options}),
        **extras,
    }
    return {("operation",): operation, ("status", "operationState"): None}


def _automation_would_undo_it(app: Application) -> str:
    return (
        f"{app.name} syncs automatically, which would undo it;"
        f" first run `tiphys app set {app.name} --sync-policy manual`"
    )
