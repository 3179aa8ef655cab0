"""What has happened to an app: its deployments, and what its logbook holds."""

from tiphys.engine.entries import changes_in
from tiphys.model.errors import TiphysError
from tiphys.model.logbook import DRIFT, SYNC_FAILED
from tiphys.model.objects import Json
from tiphys.model.times import parse_time
from tiphys.service.explaining import logbook_entries
from tiphys.web.views.commits import commits_of
from tiphys.web.views.current import current_app
from tiphys.web.visit import Visit

_MOST_LOOKED_UP = 20  # commits


async def load(visit: Visit) -> Json:
    session, app, gap = visit.session, await current_app(visit), ""
    try:
        logged = await logbook_entries(session, app)
    except TiphysError as error:
        logged, gap = [], str(error)
    deployed = [entry | {"type": "deployed", "time": entry.get("deployedAt")} for entry in app.history]
    entries = sorted([*logged, *deployed], key=lambda entry: parse_time(entry.get("time")))[::-1]
    shown = []
    for at, entry in enumerate(entries):
        has_commit = entry.get("type") in ("deployed", SYNC_FAILED) and at < _MOST_LOOKED_UP
        commits = await commits_of(session, app, entry) if has_commit else []
        shown.append(entry | {"commits": commits, "changes": changes_in(entry) if entry.get("type") == DRIFT else []})
    return {"app": app, "entries": shown, "gap": gap, "current": app.history[-1].get("id") if app.history else None}
