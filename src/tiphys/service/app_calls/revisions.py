"""Looking up a revision in an app's repositories."""

from collections.abc import Sequence

from tiphys.model.application import Application
from tiphys.model.errors import TiphysError
from tiphys.model.objects import Json
from tiphys.model.source import sources_in
from tiphys.model.times import format_time
from tiphys.service.installation import read_installation
from tiphys.service.session import Session
from tiphys.sources.snapshot import Snapshot


def by_position(app: Application, revision: str, positions: Sequence[int], revisions: Sequence[str]) -> tuple[str, ...]:
    """One for each source, empty where none is asked for. Positions count from 1."""
    count = len(sources_in(app.section("spec")))
    if len(positions) != len(revisions) or not all(1 <= position <= count for position in positions):
        raise TiphysError(f"each of revisions needs one of sourcePositions, from 1 to {count}")
    if revision and count > 1:
        raise TiphysError(f"{app.name} has several sources; give revisions and sourcePositions in place of revision")
    asked = {1: revision} | dict(zip(positions, revisions, strict=True))
    return tuple(asked.get(position, "") for position in range(1, count + 1))


def history_entry(app: Application, entry_id: int) -> Json:
    for entry in app.history:
        if entry.get("id") == entry_id:
            return entry
    raise TiphysError(f"{app.name} has no deployment with the id {entry_id}")


async def resolved_revisions(session: Session, app: Application, revisions: tuple[str, ...]) -> list[str]:
    return [snapshot.revision for snapshot in await _snapshots(session, app, revisions)]


async def revision_metadata(
    session: Session, app: Application, revision: str, source_index: int, entry_id: int | None
) -> Json:
    """`entry_id` picks the sources of a past deployment."""
    sources = sources_in(app.section("spec") if entry_id is None else history_entry(app, entry_id))
    if not 0 <= source_index < len(sources):
        raise TiphysError(f"{app.name} has no source with the index {source_index}")
    source = sources[source_index]
    if source.get("chart"):
        raise TiphysError(f"this source of {app.name} is a chart, which has no commits")
    spec = app.section("spec") | {"source": {"repoURL": source.get("repoURL"), "path": "."}, "sources": None}
    (snapshot,) = await _snapshots(session, app.with_body({"spec": spec}), (revision,))
    commit = snapshot.root.clone.read_commit(snapshot.commit)
    signed = {"author": commit.author, "date": format_time(commit.date)} if commit.author else {}
    return signed | {"message": commit.message}


async def _snapshots(session: Session, app: Application, revisions: tuple[str, ...]) -> list[Snapshot]:
    comparer, subject = (await read_installation(session)).for_app(app)
    if subject.reasons:
        raise TiphysError("; ".join(subject.reasons))
    return await comparer.snapshots(subject, revisions)
