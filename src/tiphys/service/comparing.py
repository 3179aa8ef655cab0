"""Comparing an app here and now, as the controller would. Nothing is written, and Secret values are masked."""

from typing import NamedTuple

from tiphys.controller.comparer import Comparer, Subject, World, recorded_objects
from tiphys.engine.changes import Change
from tiphys.engine.comparison import Comparison
from tiphys.engine.normal_form import declarable
from tiphys.engine.support import reasons_to_keep_out
from tiphys.host.folders import cache_folder
from tiphys.kube.discovery import CONFIG_MAPS, PROJECTS
from tiphys.kube.live_state import DirectReads
from tiphys.model.application import Application
from tiphys.model.errors import TiphysError
from tiphys.model.manifest import Origin
from tiphys.model.masking import mask_object
from tiphys.model.objects import Json, ResourceKey, dig
from tiphys.model.settings import SETTINGS_NAME, Settings
from tiphys.service.session import Session
from tiphys.sources.render import Sources


class Difference(NamedTuple):
    key: ResourceKey
    action: str  # create, update or prune
    origin: Origin | None
    changes: tuple[Change, ...]  # of an update
    body: Json | None  # what would be created or pruned


async def diff_app(session: Session, app: Application, revision: str = "") -> list[Difference]:
    comparer, subject = await _comparer(session, app)
    differences = []
    for state in _checked(await comparer.compare(subject, revision=revision)).resources:
        if not state.makes_app_differ:
            continue
        origin = state.target.origin if state.target else None
        if state.target and state.live:
            differences.append(Difference(state.key, "update", origin, state.verdict.changes, None))
        elif whole := state.target or state.live:
            body = mask_object(declarable(whole.body))
            differences.append(Difference(state.key, "create" if state.target else "prune", origin, (), body))
    return differences


async def desired_manifests(session: Session, app: Application, revision: str = "") -> list[Json]:
    """Hooks too. Raises if the app could not be synced."""
    comparer, subject = await _comparer(session, app)
    if reasons := reasons_to_keep_out(app, subject.project, subject.settings):
        raise TiphysError("; ".join(reasons))
    desired = _checked(await comparer.render(subject, revision=revision)).desired
    assert desired
    return [mask_object(target.body) for target in desired.resources + desired.hooks]


async def live_manifests(session: Session, app: Application) -> list[Json]:
    comparer, _ = await _comparer(session, app)
    live = await comparer.view(app, None)
    listed = (ResourceKey.from_row(row) for row in app.resources)
    bodies = [mask_object(live[key].body) for key in listed if key in live]
    for body in bodies:
        body["metadata"].pop("managedFields", None)
    return bodies


async def _comparer(session: Session, app: Application) -> tuple[Comparer, Subject]:
    client = session.client
    stored = await client.find(CONFIG_MAPS.path(session.namespace, SETTINGS_NAME))
    settings = Settings.parse(dig(stored, "data") or {})
    project = await client.find(PROJECTS.path(session.namespace, app.project))
    await session.discovery.refresh(after=0)
    reads = DirectReads(client, session.discovery, settings, recorded_objects(app))
    return Comparer(World(client, session.discovery, reads, Sources(cache_folder()))), Subject(app, project, settings)


def _checked(comparison: Comparison) -> Comparison:
    if comparison.errors:
        raise TiphysError("; ".join(comparison.errors))
    return comparison
