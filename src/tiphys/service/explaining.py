"""Why an app is unwell, worked out here and now. It needs no controller, or takes Argo CD's word where it must."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from tiphys.controller.investigator import Investigator
from tiphys.engine.explain import explain, in_order, is_well
from tiphys.engine.explain.runs import without_logs
from tiphys.engine.explain.second_opinion import with_the_controller_s_word, without_unread
from tiphys.engine.family import Family
from tiphys.engine.support import without_restrictions, without_unenforced
from tiphys.host.concurrency import map_concurrently
from tiphys.kube.errors import ApiError
from tiphys.kube.logbooks import read_logbook
from tiphys.model.application import Application
from tiphys.model.errors import TiphysError
from tiphys.model.finding import ERROR, Finding
from tiphys.model.live import HEALTHY, SYNCED, UNKNOWN
from tiphys.model.objects import APPLICATION, Json, ResourceKey
from tiphys.model.operation import ERROR as ERRED
from tiphys.model.operation import FAILED
from tiphys.model.settings import HealthScript
from tiphys.service.apps import list_apps
from tiphys.service.installation import Installed, read_installation
from tiphys.service.session import Session


@dataclass(frozen=True)
class Explanation:
    app: str
    sync: str
    health: str
    findings: list[Finding] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    could_look: bool = True
    revisions: tuple[str, ...] = ()

    @property
    def has_errors(self) -> bool:
        return any(finding.severity == ERROR for finding in self.findings)

    def to_json(self) -> Json:
        findings = [finding.to_json() for finding in self.findings]
        return {
            "app": self.app,
            "sync": self.sync,
            "health": self.health,
            "findings": findings,
            "unchecked": self.unchecked,
        }


async def explain_app(session: Session, app: Application, health_scripts: tuple[HealthScript, ...] = ()) -> Explanation:
    """With the findings of the unwell apps below it."""
    installed = await read_installation(session, health_scripts)
    apps = Family.of(await list_apps(session) if any(_children(app)) else (), installed.clusters)
    family = [app, *filter(looks_unwell, _below(app, apps, {app.key}))]
    own, *others = await map_concurrently(lambda member: _explain(session, installed, member), family, at_once=6)
    findings = in_order([finding for one in (own, *others) for finding in one.findings])
    unchecked = own.unchecked + [f"{other.app}: {reason}" for other in others for reason in other.unchecked]
    return replace(own, findings=findings, unchecked=unchecked)


async def explain_unwell_apps(
    session: Session, selector: str = "", health_scripts: tuple[HealthScript, ...] = ()
) -> list[Explanation]:
    if not (listed := await list_apps(session, selector)):
        raise TiphysError(f"the namespace {session.namespace} has no application{selector and ' with '}{selector}")
    apps = list(filter(looks_unwell, listed))
    installed = await read_installation(session, health_scripts)
    explained = await map_concurrently(lambda app: _explain(session, installed, app), apps, at_once=6)
    unwell = [one for one in explained if one.findings or (one.sync, one.health) != (SYNCED, HEALTHY)]
    return sorted(unwell, key=lambda one: not one.has_errors)


async def logbook_entries(session: Session, app: Application) -> list[Json]:
    entries = (await read_logbook(session.client, app)).entries
    if session.may_on(app, "get", "logs"):
        return list(entries)
    return [
        entry | {"evidence": without_logs(entry["evidence"])} if "evidence" in entry else entry for entry in entries
    ]


def looks_unwell(app: Application) -> bool:
    """By its status."""
    is_green = (app.text("status", "sync", "status"), app.text("status", "health", "status")) == (SYNCED, HEALTHY)
    return (
        not is_green
        or app.is_syncing
        or bool(app.deleting_since)
        or app.operation_state.get("phase") in (FAILED, ERRED)
    )


async def _explain(session: Session, installed: Installed, app: Application) -> Explanation:
    unread: dict[ResourceKey, str] = {}
    comparer, subject = installed.for_app(app, unread)
    if not session.controller:  # on the user's own rights, reading breaks no rule that Tiphys cannot enforce
        subject = replace(
            subject,
            project=subject.project and without_unenforced(subject.project),
            settings=without_restrictions(subject.settings),
        )
    try:
        comparison, unchecked = with_the_controller_s_word(without_unread(await comparer.compare(subject), unread))
    except ApiError as error:
        sync, health = (app.text("status", part, "status") or UNKNOWN for part in ("sync", "health"))
        return Explanation(app.name, sync, health, unchecked=[str(error)], could_look=False)
    investigator = Investigator(comparer.world, comparer, subject, comparison, is_kept=bool(session.controller))
    findings = await investigator.run(explain)
    if not session.may_on(app, "get", "logs"):
        findings = [replace(finding, evidence=tuple(without_logs(finding.evidence))) for finding in findings]
    gaps = [*list(unread.values())[:3], *investigator.unchecked]
    is_blind = bool(unread) and not any(state.live for state in comparison.resources)
    could_look = not unchecked and not is_blind and (is_well(comparison) or not gaps)
    return Explanation(
        app.name, comparison.sync, comparison.health, findings, unchecked + gaps, could_look, comparison.revisions
    )


def _children(app: Application) -> Iterator[ResourceKey]:
    return (key for key in map(ResourceKey.from_row, app.resources) if key.group_kind == APPLICATION)


def _below(app: Application, apps: Family, seen: set[ResourceKey]) -> Iterator[Application]:
    for key in _children(app):
        if key not in seen and (child := apps.around(app).app(key)):
            seen.add(key)
            yield child
            yield from _below(child, apps, seen)
