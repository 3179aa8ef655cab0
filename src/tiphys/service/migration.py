"""Whether Tiphys can take over from the Argo CD that is running. Nothing is written."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from tiphys.engine.auto_sync import decide_auto_sync
from tiphys.engine.comparison import Comparison
from tiphys.engine.plan import Run, make_plan
from tiphys.engine.preview import PlannedWrite, planned_writes
from tiphys.engine.support import WARNING
from tiphys.host.concurrency import map_concurrently
from tiphys.kube.connections import access_to
from tiphys.kube.discovery import SECRETS
from tiphys.kube.errors import ApiError
from tiphys.model.application import SKIP_RECONCILE, Application
from tiphys.model.errors import InvalidSpec
from tiphys.model.live import HEALTHY, OUT_OF_SYNC, SYNCED
from tiphys.model.logins import SECRET_SELECTOR, StoredRepository
from tiphys.model.objects import ResourceKey
from tiphys.model.operation import Operation
from tiphys.model.settings import PARAMETERS_NAME, SETTINGS_NAME, HealthScript
from tiphys.model.source import revisions_in
from tiphys.service.app_sets.checking import check_app_sets
from tiphys.service.apps import list_apps
from tiphys.service.doctor.notifications import unsupported_notifications
from tiphys.service.installation import Installed, config_data, list_if_allowed, read_installation
from tiphys.service.session import Session

# By ConfigMap and start of the key: what would stop working.
_UNSUPPORTED = {
    SETTINGS_NAME: {
        "dex.config": "single sign-on through Dex",
        "configManagementPlugins": "config management plugins",
        "extension.config": "proxy extensions",
        "kustomize.path.": "other versions of Kustomize",
        "kustomize.version.": "other versions of Kustomize",
    },
    PARAMETERS_NAME: {"applicationsetcontroller.namespaces": "ApplicationSets in other namespaces"},
}


@dataclass
class AppCheck:
    name: str
    theirs: tuple[str, str]  # sync and health, as the status has them
    ours: tuple[str, str] = ("Unknown", "Unknown")
    writes: list[PlannedWrite] = field(default_factory=list)
    writes_unasked: bool = False  # as soon as Tiphys starts
    problems: list[str] = field(default_factory=list)

    @property
    def needs_attention(self) -> bool:
        return bool(self.problems)


@dataclass(frozen=True)
class MigrationCheck:
    apps: list[AppCheck]
    unsupported: list[str]

    @property
    def needs_attention(self) -> bool:
        return bool(self.unsupported) or any(app.needs_attention for app in self.apps)


async def check_migration(session: Session, health_scripts: tuple[HealthScript, ...]) -> MigrationCheck:
    apps = [app for app in await list_apps(session) if app.annotations.get(SKIP_RECONCILE) != "true"]
    installed = await read_installation(session, health_scripts)
    checks = await map_concurrently(lambda app: _check_app(installed, app), apps, at_once=6)
    return MigrationCheck(checks, [*installed.settings.errors, *await _unsupported(session, installed)])


async def _check_app(installed: Installed, app: Application) -> AppCheck:
    check = AppCheck(app.name, (app.text("status", "sync", "status"), app.text("status", "health", "status")))
    comparer, subject = installed.for_app(app)
    try:
        latest = await comparer.compare(subject)
        # Their verdict is about the commit that they last saw.
        seen = revisions_in(app.section("status", "sync"))
        alike = (
            latest if latest.errors or seen in ((), latest.revisions) else await comparer.compare(subject, None, seen)
        )
    except ApiError as error:
        check.problems.append(str(error))
        return check
    check.ours = (alike.sync, alike.health)
    check.problems += latest.errors or alike.errors or _disagreements(check, app, alike)
    noted = latest.conditions + latest.notes
    check.problems += (
        note.message
        for note in noted
        if note.type in (WARNING, "ComparisonError") and note.message not in check.problems
    )
    if latest.sync == OUT_OF_SYNC:
        unasked = decide_auto_sync(app, latest, {}, time.time()).operation
        operation = Operation.parse(unasked) if unasked else Operation(prune=True)
        check.writes = planned_writes(make_plan(latest, app.spec, Run(operation, time.time())), latest)
        check.writes_unasked = bool(unasked)
    if check.writes_unasked:
        check.problems.append("Tiphys would sync it as soon as it starts")
    if app.is_syncing:
        check.problems.append("a sync is under way; let it finish first")
    return check


def _disagreements(check: AppCheck, app: Application, comparison: Comparison) -> Iterator[str]:
    (their_sync, their_health), (our_sync, our_health) = check.theirs, check.ours
    if not their_sync:
        yield "Argo CD has not compared it"
        return
    theirs = {ResourceKey.from_row(row): row.get("status") for row in app.resources}
    for state in comparison.resources:
        ours = OUT_OF_SYNC if state.differs else SYNCED
        if state.is_compared and theirs.get(state.key) != ours:
            detail = "".join(f"; {change}" for change in state.verdict.changes[:3])
            yield f"{state.key} is {ours} to Tiphys and {theirs.get(state.key) or 'not listed'} to Argo CD{detail}"
    if their_sync != our_sync:
        yield f"the app is {our_sync} to Tiphys and {their_sync} to Argo CD"
    if their_health != our_health:
        hint = "; if that comes from a custom resource, give --health-scripts" if our_health == HEALTHY else ""
        yield f"the app is {our_health} to Tiphys and {their_health} to Argo CD{hint}"


async def _unsupported(session: Session, installed: Installed) -> list[str]:
    found = []
    for name, keys in _UNSUPPORTED.items():
        for key, value in sorted((await config_data(session, name)).items()):
            if value.strip() and (what := next((what for start, what in keys.items() if key.startswith(start)), None)):
                found.append(f"{name}: {key} ({what})")
    for secret in await list_if_allowed(session, SECRETS, labelSelector=SECRET_SELECTOR):
        if (login := StoredRepository.parse(secret).login).unsupported:
            found.append(f"the Secret {login.secret}: {login.unsupported}")
    for cluster in installed.clusters.all():
        try:
            access_to(cluster, may_run=not cluster.is_from_git)
        except InvalidSpec as error:
            found.append(f"the Secret {cluster.secret}: {error}")
    found += await unsupported_notifications(session)
    return found + [
        f"the ApplicationSet {check.name}: {problem}"
        for check in await check_app_sets(session, installed)
        for problem in check.problems
    ]
