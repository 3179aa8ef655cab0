"""Finding and listing apps. Lists come from the controller's copy, at no request."""

import asyncio
from dataclasses import dataclass

from tiphys.controller.controller import Controller
from tiphys.model.application import Application
from tiphys.model.errors import TiphysError
from tiphys.model.live import UNKNOWN
from tiphys.model.masking import mask_text
from tiphys.model.objects import Json
from tiphys.model.selectors import Requirement
from tiphys.model.source import sources_in
from tiphys.service.app_calls.showing import shown_app
from tiphys.service.apps import find_app, get_app
from tiphys.service.errors import NoSuchThing, PermissionDenied
from tiphys.service.session import Session

APPS_PER_TURN = 100  # then the reconcilers get the loop


@dataclass(frozen=True)
class AppFilter:
    """An empty field matches anything."""

    name: str = ""
    namespace: str = ""
    projects: tuple[str, ...] = ()
    selector: tuple[Requirement, ...] = ()
    repo: str = ""
    sync: tuple[str, ...] = ()
    health: tuple[str, ...] = ()
    search: str = ""

    def matches(self, app: Application) -> bool:
        labels = app.section("metadata", "labels")
        return (
            self.name in ("", app.key.name)
            and self.namespace in ("", app.key.namespace)
            and (not self.projects or app.project in self.projects)
            and all(requirement.holds_for(labels) for requirement in self.selector)
            and (not self.repo or mask_text(self.repo) in _source_texts(app, "repoURL"))
            and _has_status(app, "sync", self.sync)
            and _has_status(app, "health", self.health)
            and (not self.search or any(self.search.lower() in text.lower() for text in _searched_texts(app)))
        )


def controller_of(session: Session) -> Controller:
    assert session.controller, "only the server makes these calls"
    return session.controller


def take_in(session: Session, app: Application) -> Json:
    """The reply to a write. The next list or watch shows it, however far the controller's watch lags."""
    controller_of(session).installation.note(app)
    return shown_app(app)


async def app_in_projects(session: Session, name: str, projects: tuple[str, ...]) -> Application:
    """Who names a project that they may read is told that it has no such app."""
    if not projects:
        return await get_app(session, name)
    name = name.removeprefix(f"{session.namespace}/")
    if (app := await find_app(session, name)) and app.project in projects:
        return app
    if not all(session.may("applications", "get", f"{project}/{name}") for project in projects):
        raise PermissionDenied("permission denied")
    raise NoSuchThing(f"the application {name!r} was not found in the project {' or '.join(projects)}")


async def page_of_apps(session: Session, wanted: AppFilter, limit: int = 0, after: str = "") -> Json:
    """By name. `after` is the last name of the page before."""
    if limit < 0:
        raise TiphysError("limit must not be negative")
    installation = controller_of(session).installation
    await installation.apps.current()
    apps = sorted(installation.all_apps(), key=lambda app: app.name)
    items: list[Json] = []
    remaining, last = 0, ""
    for count, app in enumerate(apps, 1):
        if app.name > after and wanted.matches(app) and session.may_on(app, "get"):
            if limit and len(items) == limit:
                remaining += 1
            else:
                items.append(shown_app(app))
                last = app.name
        if count % APPS_PER_TURN == 0:
            await asyncio.sleep(0)
    metadata: Json = {"resourceVersion": str(max(map(version_number, apps), default=0))}
    if remaining:
        metadata |= {"continue": last, "remainingItemCount": remaining}
    return {"metadata": metadata, "items": items}


async def visible_apps(session: Session) -> list[Application]:
    installation = controller_of(session).installation
    await installation.apps.current()
    visible = []
    for count, app in enumerate(installation.all_apps(), 1):
        if session.may_on(app, "get"):
            visible.append(app)
        if count % APPS_PER_TURN == 0:
            await asyncio.sleep(0)
    return visible


def version_number(app: Application) -> int:
    return int(app.version) if app.version.isdecimal() else 0


def _has_status(app: Application, part: str, wanted: tuple[str, ...]) -> bool:
    return not wanted or (app.text("status", part, "status") or UNKNOWN).lower() in map(str.lower, wanted)


def _source_texts(app: Application, *fields: str) -> list[str]:
    """Masked, or a filter could be used to guess a login."""
    return [mask_text(str(source.get(field, ""))) for source in sources_in(app.section("spec")) for field in fields]


def _searched_texts(app: Application) -> list[str]:
    return [app.name, app.project, app.destination_namespace, *_source_texts(app, "repoURL", "path", "chart")]
