"""Settings that Tiphys does not implement. None is ignored in silence, and one that would change a sync blocks it."""

from collections.abc import Iterator
from dataclasses import replace

from tiphys.engine.targets import Condition, Desired
from tiphys.model.application import Application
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
_PROJECT_FIELDS = (
    *("description", "sourceRepos", "sourceNamespaces", "destinations", "destinationServiceAccounts", "roles"),
    *("permitOnlyProjectScopedClusters", "orphanedResources", "syncWindows"),
    *(f"{scope}Resource{colour}list" for scope in ("cluster", "namespace") for colour in ("White", "Black")),
)
_BLOCKING_SETTINGS = {f"{tool}.enable": "false" for tool in ("helm", "kustomize")}


def unenforced(app: Application, project: Json | None, settings: Settings) -> Iterator[str]:
    """A project's field that we do not know may be a restriction too."""
    spec = dig(project, "spec") or {}
    if restrictions := [field for field, value in spec.items() if value and field not in _PROJECT_FIELDS]:
        yield (
            f"the project {app.project} restricts its apps by {', '.join(restrictions)};"
            " Tiphys does not enforce that, so it does not sync this app"
        )
    for key, value in _BLOCKING_SETTINGS.items():
        if settings.data.get(key, "").strip() == value:
            yield f"{SETTINGS_NAME}: {key}: {value} is not supported by Tiphys"
    if settings.data.get("globalProjects", "").strip():
        yield f"{SETTINGS_NAME}: globalProjects is not supported by Tiphys"


def without_unenforced(project: Json) -> Json:
    return {"spec": {name: value for name, value in (project.get("spec") or {}).items() if name in _PROJECT_FIELDS}}


def without_restrictions(settings: Settings) -> Settings:
    restrictions = (*_BLOCKING_SETTINGS, "globalProjects")
    return replace(settings, data={key: value for key, value in settings.data.items() if key not in restrictions})


def unsupported_in_use(app: Application, desired: Desired, settings: Settings) -> Iterator[Condition]:
    targets = desired.resources + desired.hooks
    options = {*app.spec.options.entries, *(entry for target in targets for entry in target.directives.options.entries)}
    for name, _, value in sorted(option.partition("=") for option in options):
        if value not in _SYNC_OPTIONS.get(name, ()):
            yield Condition(WARNING, f"the sync option {name}={value} is not one that Tiphys knows; it has no effect")
    warnings = (*settings.warnings, *unreadable_switches(settings.data, app.annotations))
    yield from (Condition(WARNING, warning) for warning in warnings)
