"""Comparing an app here and now, as the controller would. Nothing is written, and Secret values are masked."""

from typing import NamedTuple

from tiphys.engine.changes import Change
from tiphys.engine.comparison import Comparison
from tiphys.engine.normal_form import declarable
from tiphys.model.application import Application
from tiphys.model.errors import TiphysError
from tiphys.model.manifest import Origin
from tiphys.model.masking import mask_object, with_logins_of
from tiphys.model.objects import Json, ResourceKey
from tiphys.service.apps import as_new_app, find_app
from tiphys.service.installation import read_installation
from tiphys.service.reach import is_in_reach
from tiphys.service.session import Session


class Difference(NamedTuple):
    key: ResourceKey
    action: str  # create, update or prune
    origin: Origin | None
    changes: tuple[Change, ...]  # of an update
    body: Json | None  # what would be created or pruned


async def diff_app(session: Session, app: Application, revisions: tuple[str, ...] = ()) -> list[Difference]:
    comparer, subject = (await read_installation(session)).for_app(app)
    differences = []
    for state in _checked(await comparer.compare(subject, revisions=revisions)).resources:
        if not state.makes_app_differ:
            continue
        origin = state.target.origin if state.target else None
        if state.target and state.live:
            differences.append(Difference(state.key, "update", origin, state.verdict.changes, None))
        elif whole := state.target or state.live:
            body = mask_object(declarable(whole.body))
            differences.append(Difference(state.key, "create" if state.target else "prune", origin, (), body))
    return differences


async def desired_manifests(session: Session, app: Application, revisions: tuple[str, ...] = ()) -> list[Json]:
    """Hooks too. Raises if the app could not be synced."""
    comparer, subject = (await read_installation(session)).for_app(app)
    if subject.reasons:
        raise TiphysError("; ".join(subject.reasons))
    await comparer.connect()
    desired = _checked(await comparer.render(subject, revisions=revisions)).desired
    assert desired
    return [mask_object(target.body) for target in desired.resources + desired.hooks]


async def check_source(session: Session, body: Json) -> None:
    """Raises if an app like this, which need not exist, could not be synced."""
    app = session.applications.read(as_new_app(session, body))
    stored = await find_app(session, app.name)
    session.require_on(app, "update" if stored and stored.project == app.project else "create")
    await desired_manifests(session, app.with_body(with_logins_of(stored.body, app.body)) if stored else app)


async def live_manifests(session: Session, app: Application) -> list[Json]:
    comparer, subject = (await read_installation(session)).for_app(app)
    if not subject.cluster:
        raise TiphysError(subject.reasons[0])
    await comparer.connect()
    live = await comparer.view(subject, None)
    listed = (ResourceKey.from_row(row) for row in app.resources)
    bodies = [mask_object(live[key].body) for key in listed if key in live and is_in_reach(session, app, key)]
    for body in bodies:
        body["metadata"].pop("managedFields", None)
    return bodies


def _checked(comparison: Comparison) -> Comparison:
    if comparison.errors:
        raise TiphysError("; ".join(comparison.errors))
    return comparison
