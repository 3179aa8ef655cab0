"""Settings that Tiphys does not implement. None is ignored in silence, and one that would change a sync blocks it."""

from collections.abc import Iterator
from dataclasses import replace

from tiphys.engine.project_rules import NOT_PERMITTED, permits_destination
from tiphys.engine.targets import Condition, Desired
from tiphys.model.application import IN_CLUSTER_NAME, IN_CLUSTER_SERVER, Application
from tiphys.model.objects import Json, dig
from tiphys.model.safeguards import unreadable_switches
from tiphys.model.settings import SETTINGS_NAME, Settings

WARNING = "UnsupportedSettingWarning"

_SWITCHES = ("true", "false")
_SYNC_OPTIONS = {
    "Prune": (*_SWITCHES, "confirm"),
    "Delete": (*_SWITCHES, "confirm"),
    "PrunePropagationPolicy": ("foreground", "background", "orphan"),
    "ClientSideApplyMigration": ("true",),
} | dict.fromkeys(
    (
        *("CreateNamespace", "PruneLast", "Replace", "Force", "ServerSideApply", "ApplyOutOfSyncOnly", "Validate"),
        *("RespectIgnoreDifferences", "SkipDryRunOnMissingResource", "FailOnSharedResource"),
    ),
    _SWITCHES,
)
_PROJECT_RESTRICTIONS = (
    *("syncWindows", "signatureKeys", "sourceIntegrity", "destinationServiceAccounts"),
    "permitOnlyProjectScopedClusters",
)
_BLOCKING_SETTINGS = {"application.sync.impersonation.enabled": "true", "cluster.inClusterEnabled": "false"} | {
    f"{tool}.enable": "false" for tool in ("helm", "kustomize")
}


def reasons_to_keep_out(app: Application, project: Json | None, settings: Settings) -> list[str]:
    """Why nothing may be written or deleted for this app, whatever its source."""
    return [*_other_destination(app), *_project_problems(app, project), *_settings_problems(settings)]


def without_unenforced(project: Json) -> Json:
    return {
        "spec": {
            name: value for name, value in (project.get("spec") or {}).items() if name not in _PROJECT_RESTRICTIONS
        }
    }


def without_restrictions(settings: Settings) -> Settings:
    restrictions = (*_BLOCKING_SETTINGS, "globalProjects")
    return replace(settings, data={key: value for key, value in settings.data.items() if key not in restrictions})


def unsupported_in_use(app: Application, project: Json, desired: Desired, settings: Settings) -> Iterator[Condition]:
    targets = desired.resources + desired.hooks
    options = {*app.spec.options.entries, *(entry for target in targets for entry in target.directives.options.entries)}
    for name, _, value in sorted(option.partition("=") for option in options):
        if value not in _SYNC_OPTIONS.get(name, ()):
            yield Condition(WARNING, f"the sync option {name}={value} is not one that Tiphys knows; it has no effect")
    if any(key.startswith("notifications.argoproj.io/subscribe") for key in app.annotations):
        yield Condition(WARNING, "notifications.argoproj.io/subscribe has no effect: Tiphys sends no notifications")
    if dig(project, "spec", "orphanedResources") is not None:
        yield Condition(WARNING, f"orphanedResources of the project {app.project} has no effect")
    warnings = (*settings.warnings, *unreadable_switches(settings.data, app.annotations))
    yield from (Condition(WARNING, warning) for warning in warnings)


def _other_destination(app: Application) -> Iterator[str]:
    server, name = (app.text("spec", "destination", field) for field in ("server", "name"))
    if bool(server) == bool(name):
        yield f"spec.destination needs either a server or a name; this cluster is {IN_CLUSTER_SERVER}"
    elif server.rstrip("/") != IN_CLUSTER_SERVER and name != IN_CLUSTER_NAME:
        yield f"the destination {server or name} is not supported: Tiphys deploys only to {IN_CLUSTER_SERVER}"


def _project_problems(app: Application, project: Json | None) -> Iterator[str]:
    if project is None:
        yield f"the project {app.project} does not exist"
        return
    spec = project.get("spec") or {}
    if restrictions := [field for field in _PROJECT_RESTRICTIONS if spec.get(field)]:
        yield (
            f"the project {app.project} restricts its apps by {', '.join(restrictions)};"
            " Tiphys does not enforce that, so it does not sync this app"
        )
    is_here = not any(_other_destination(app))
    if is_here and not permits_destination(spec, app.section("spec", "destination")):
        yield f"the destination namespace {app.destination_namespace!r} {NOT_PERMITTED} {app.project}"


def _settings_problems(settings: Settings) -> Iterator[str]:
    yield from settings.errors
    for key, value in _BLOCKING_SETTINGS.items():
        if settings.data.get(key, "").strip() == value:
            yield f"{SETTINGS_NAME}: {key}: {value} is not supported by Tiphys"
    if settings.data.get("globalProjects", "").strip():
        yield f"{SETTINGS_NAME}: globalProjects is not supported by Tiphys"
