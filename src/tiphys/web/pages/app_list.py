"""All applications, the unwell first, and what can be done to several at once."""

import functools
import math
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import replace

from tiphys.host.concurrency import map_concurrently
from tiphys.model.application import Application
from tiphys.model.errors import TiphysError
from tiphys.model.objects import Json
from tiphys.model.selectors import parse_selector
from tiphys.service.app_calls.listing import AppFilter, controller_of, take_in, visible_apps
from tiphys.service.following import ask_for_refresh
from tiphys.service.session import Session
from tiphys.service.syncing import start_sync
from tiphys.web.views.standing import HEALTHS, SYNCS, Standing, cluster_of, status_word, urgency
from tiphys.web.visit import Done, Handler, Redirect, Region, Screen, Visit

_APPS_PER_PAGE = 50
_MOST_CHOSEN = 500
_FILTERS = ("search", "sync", "health", "proj", "cluster", "labels")


async def _home(visit: Visit) -> Redirect:
    return Redirect("/applications")


async def _page(visit: Visit) -> Screen:
    return Screen("apps", "Applications", {}, [Region("apps", functools.partial(_listing, visit))], lambda _: True)


async def _listing(visit: Visit) -> Json:
    session, apps, mistake = visit.session, await visible_apps(visit.session), ""
    wanted = AppFilter(projects=visit.texts("proj"), search=visit.text("search"))
    try:
        wanted = replace(wanted, selector=parse_selector(",".join(visit.query.get("labels", ()))))
    except TiphysError as error:
        mistake = str(error)
    clusters = visit.texts("cluster")
    counted = [app for app in apps if (not clusters or cluster_of(app) in clusters) and wanted.matches(app)]
    by_status = AppFilter(sync=visit.texts("sync"), health=visit.texts("health"))
    matching = sorted(filter(by_status.matches, counted), key=urgency)
    pages = max(math.ceil(len(matching) / _APPS_PER_PAGE), 1)
    asked = visit.text("page")
    page = min(max(int(asked), 1), pages) if asked.isdecimal() and len(asked) < 10 else 1
    first = (page - 1) * _APPS_PER_PAGE
    return {
        "rows": [Standing(app) for app in matching[first : first + _APPS_PER_PAGE]],
        "total": len(apps),
        "matching": len(matching),
        "first": first + 1,
        "page": page,
        "pages": pages,
        "counts": {"health": _counts(counted, "health", HEALTHS), "sync": _counts(counted, "sync", SYNCS)},
        "projects": sorted({app.project for app in apps} | set(wanted.projects)),
        "clusters": sorted(set(map(cluster_of, apps)) | set(clusters)),
        "is_filtered": any(map(visit.text, _FILTERS)),
        "mistake": mistake,
        "may_sync": any(session.may_on(app, "sync") for app in matching[first : first + _APPS_PER_PAGE]),
        "may_create": _may_create(session, apps),
    }


def _counts(apps: list[Application], part: str, words: tuple[str, ...]) -> dict[str, int]:
    found = Counter(status_word(app, part) for app in apps)
    return {word: found[word] for word in words}


def _may_create(session: Session, apps: list[Application]) -> bool:
    """Any name in some project, or a name like one that exists."""
    projects = controller_of(session).installation.project_names
    return any(session.may("applications", "create", f"{project}/*") for project in projects) or any(
        session.may_on(app, "create") for app in apps[:_APPS_PER_PAGE]
    )


async def _refresh(visit: Visit) -> Done:
    return await _for_each(visit, "Refreshing", lambda name: ask_for_refresh(visit.session, name))


async def _sync(visit: Visit) -> Done:
    """It never prunes, since no plan was shown."""
    return await _for_each(visit, "Syncing", lambda name: start_sync(visit.session, name, {}))


async def _for_each(visit: Visit, doing: str, act: Callable[[str], Awaitable[Application]]) -> Done:
    names = visit.form.texts("apps")
    if not 0 < len(names) <= _MOST_CHOSEN:
        raise TiphysError(f"choose from 1 to {_MOST_CHOSEN} applications")

    async def attempt(name: str) -> str:
        try:
            take_in(visit.session, await act(name))
        except TiphysError as error:
            return f"{name.rpartition('/')[2]}: {error}"
        return ""

    problems = list(filter(None, await map_concurrently(attempt, names)))
    count = len(names) - len(problems)
    return Done(f"{doing} {count} application{'s' * (count > 1)}." if count else "", problems=problems)


HANDLERS: dict[str, Handler] = {
    "GET /": _home,
    "GET /applications": _page,
    "POST /selection/refresh": _refresh,
    "POST /selection/sync": _sync,
}
