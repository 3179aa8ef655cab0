"""One application's page: which regions its address asks for."""

from collections.abc import Iterator
from functools import partial

from tiphys.model import application
from tiphys.model.application import Application
from tiphys.model.objects import APPLICATION, ResourceKey
from tiphys.service.apps import get_app
from tiphys.web.views import details, dialogs, differences, overview, progress, resource, timeline, tree
from tiphys.web.views.current import app_name
from tiphys.web.visit import Handler, Region, Screen, Visit

_VIEWS = {
    "tree": "Tree",
    "list": "List",
    "diff": "Diff",
    "sync": "Last sync",
    "timeline": "Timeline",
    "events": "Events",
    "details": "Details",
}
_PODS_SECONDS = 4  # pods and events are not watched


async def _page(visit: Visit) -> Screen:
    app = await get_app(visit.session, app_name(visit))
    asked = visit.text("view") or ("sync" if visit.text("operation") else "timeline" if visit.text("rollback") else "")
    view = asked if asked in _VIEWS else "tree"
    panel = await resource.panel_of(visit, app)
    dialog = dialogs.dialog_of(visit, app)
    regions = [
        *_overview(visit),
        _view(visit, view),
        *(panel.regions if panel else ()),
        *([dialog.region] if dialog else ()),
    ]
    values = {"app": app, "views": _VIEWS, "view": view, "panel": panel, "dialog": dialog}
    related = {app.name, *_children(app, visit.session.namespace)}
    return Screen("app", app.name, values, regions, related.__contains__)


def _overview(visit: Visit) -> Iterator[Region]:
    yield Region("heading", partial(overview.heading, visit))
    yield Region("standing", partial(overview.standing, visit))
    yield Region("commit", partial(overview.commit, visit), is_slow=True)
    yield Region("notices", partial(overview.notices, visit), every=5)
    yield Region("why", partial(overview.why, visit), is_slow=True, every=15)


def _view(visit: Visit, view: str) -> Region:
    match view:
        case "diff":
            return Region("diff", partial(differences.of_app, visit), is_slow=True, every=15)
        case "sync":
            return Region("progress", partial(progress.load, visit))
        case "timeline":
            return Region("timeline", partial(timeline.load, visit), is_slow=True, every=10)
        case "events":
            return Region("events", partial(resource.events_of_app, visit), is_slow=True, every=_PODS_SECONDS)
        case "details":
            return Region("details", partial(details.load, visit))
    return Region(view, partial(tree.load, visit), is_slow=True, every=_PODS_SECONDS)


def _children(app: Application, home: str) -> Iterator[str]:
    keys = (key for key in map(ResourceKey.from_row, app.resources) if key.group_kind == APPLICATION)
    return (application.app_name(key, home) for key in keys)


HANDLERS: dict[str, Handler] = {"GET /applications/{name}": _page, "GET /applications/{namespace}/{name}": _page}
