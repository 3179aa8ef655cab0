"""Syncs and rollbacks as the API asks for them."""

import time
from collections.abc import Iterable

from tiphys.model.application import Application
from tiphys.model.objects import Json, without_empty
from tiphys.model.source import sources_in
from tiphys.model.windows import Window
from tiphys.service.app_calls.listing import controller_of, take_in
from tiphys.service.app_calls.revisions import history_entry, resolved_revisions
from tiphys.service.session import Session
from tiphys.service.syncing import roll_back, start_sync


async def sync(session: Session, app: Application, revisions: tuple[str, ...], options: Json, extras: Json) -> Json:
    """A revision other than the tracked one is pinned to its commit now, so a wrong one is refused at once."""
    session.require_on(app, "sync")
    sources = app.spec.sources
    others = tuple(
        "" if asked == source.revision else asked for asked, source in zip(revisions, sources.items, strict=False)
    )
    if any(others):
        found = await resolved_revisions(session, app, others)
        pinned = [commit if asked else "" for asked, commit in zip(others, found, strict=True)]
        options = options | ({"revisions": pinned} if sources.is_list else {"revision": pinned[0]})
    return take_in(session, await start_sync(session, app.name, options, extras))


async def rollback(session: Session, app: Application, entry_id: int, *, prune: bool, dry_run: bool) -> Json:
    if not dry_run:
        return take_in(session, await roll_back(session, app.name, entry_id, prune=prune))
    session.require_on(app, "sync")
    entry = history_entry(app, entry_id)
    is_same_source = sources_in(entry) == sources_in(app.section("spec"))
    fields = ("revision", "revisions") if is_same_source else ("revision", "revisions", "source", "sources")
    options = without_empty({name: entry.get(name) for name in fields} | {"prune": prune, "dryRun": True})
    return take_in(session, await start_sync(session, app.name, options | {"syncStrategy": {"apply": {}}}))


def sync_windows(session: Session, app: Application) -> Json:
    subject, now = controller_of(session).installation.subject(app), time.time()
    calendar = subject.calendar

    def shown(windows: Iterable[Window]) -> list[Json]:
        return [
            {name: one.raw[name] for name in ("kind", "schedule", "duration")} | {"manualSync": one.manual_sync}
            for one in windows
        ]

    active = shown(window for window in calendar.windows if window.is_active(now))
    listed = without_empty({"activeWindows": active, "assignedWindows": shown(calendar.windows)})
    return listed | {"canSync": not calendar.objection(now, by_hand=True)}
