"""From an Application to its comparison: check, render, read the cluster, compare."""

import time
from dataclasses import dataclass, replace

from tiphys.controller.verdicts import Verdicts
from tiphys.engine.comparison import Comparison, Live, resource_states, shared_resources
from tiphys.engine.plan import namespace_key
from tiphys.engine.support import reasons_to_keep_out, unsupported_in_use
from tiphys.engine.targets import Condition, Desired, Stamp, prepare
from tiphys.kube.client import Client
from tiphys.kube.discovery import Discovery
from tiphys.kube.errors import KindUnavailable, Unreachable
from tiphys.kube.live_state import LiveState, Wanted
from tiphys.kube.writes import Writer
from tiphys.model.application import Application
from tiphys.model.errors import InvalidSpec, RepositoryUnavailable, TiphysError
from tiphys.model.ignore_rule import IgnoreRule
from tiphys.model.objects import ApiKind, Json, ResourceKey, dig
from tiphys.model.settings import Settings
from tiphys.model.source import Source
from tiphys.sources.job import Capabilities, Request
from tiphys.sources.render import Rendered, Sources

_NAMESPACE_KIND = ApiKind("", "v1", "Namespace")
_DISCOVERY_SECONDS = 2  # between two looks for a kind that is not served


@dataclass(frozen=True)
class World:
    """What the apps of one cluster share."""

    client: Client
    discovery: Discovery
    live_state: LiveState
    sources: Sources

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(self.discovery.version, self.discovery.api_versions)


@dataclass(frozen=True)
class Subject:
    """An app with all that governs it."""

    app: Application
    project: Json | None
    settings: Settings

    @property
    def ignore_rules(self) -> tuple[IgnoreRule, ...]:
        return self.app.spec.ignore_rules + self.settings.ignore_rules

    def request(self, source: Source) -> Request:
        app, options = self.app, self.settings.data.get("kustomize.buildOptions", "")
        return Request(app.name, app.project, app.destination_namespace, source, self.settings.manifest_bytes, options)


class Comparer:
    """One app's. It remembers enough to answer at almost no cost while nothing has changed."""

    def __init__(self, world: World) -> None:
        self.verdicts = Verdicts(Writer(world.client, world.discovery, dry_run=True, warns=False), world.live_state)
        self.listed_after = time.monotonic()  # refs that were listed earlier are too old for this app
        self.discovered_after = 0.0  # likewise, for believing that a kind is not served
        self._world = world
        self._prepared: list[tuple[object, Desired]] = []

    async def compare(self, subject: Subject, source: Source | None = None, revision: str = "") -> Comparison:
        """By default with the app's own source at its target revision. Raises only for trouble that should pass."""
        app = subject.app
        if reasons := reasons_to_keep_out(app, subject.project, subject.settings):
            return Comparison(app, conditions=tuple(Condition("InvalidSpecError", reason) for reason in reasons))
        await self._world.discovery.refresh(after=0)
        comparison = await self.render(subject, source, revision)
        desired = comparison.desired
        try:
            live = await self.view(app, desired)
        except KindUnavailable as error:
            return replace(comparison, conditions=(*comparison.conditions, Condition("ComparisonError", str(error))))
        if not desired:
            return replace(comparison, live=live, resources=resource_states(app.name, None, live, {}))
        verdicts = await self.verdicts.compare(desired.resources, live, subject.ignore_rules)
        resources = resource_states(app.name, desired, live, verdicts)
        return replace(
            comparison,
            live=live,
            resources=resources,
            conditions=(*comparison.conditions, *shared_resources(app.name, resources)),
            unserved=desired.kinds.difference(self._world.discovery.served),
            namespace_differs=_namespace_differs(app),
        )

    async def render(self, subject: Subject, source: Source | None = None, revision: str = "") -> Comparison:
        """The half of a comparison that comes from Git."""
        app, sources, commit = subject.app, self._world.sources, ""
        try:
            source = app.spec.source if source is None else source
            snapshot = await sources.repository(source.url).resolve(revision or source.revision, self.listed_after)
            commit = snapshot.commit
            rendered = await sources.render(subject.request(source), snapshot, self._world.capabilities)
            desired = self._prepare(subject, rendered)
            if not desired.kinds.issubset(self._world.discovery.served):
                await self._world.discovery.refresh(max(self.discovered_after, time.monotonic() - _DISCOVERY_SECONDS))
                desired = self._prepare(subject, rendered)
            unsupported = tuple(unsupported_in_use(app, subject.project or {}, desired, subject.settings))
        except Unreachable:
            raise
        except TiphysError as error:
            condition = Condition(
                "InvalidSpecError" if isinstance(error, InvalidSpec) else "ComparisonError", str(error)
            )
            return Comparison(
                app, commit, conditions=(condition,), git_is_down=isinstance(error, RepositoryUnavailable)
            )
        return Comparison(app, commit, rendered.source_type, desired, conditions=desired.conditions + unsupported)

    async def view(self, app: Application, desired: Desired | None) -> Live:
        return await self._world.live_state.view(
            app.name, _wanted(app, desired), app.recorded_kinds | (desired.kinds if desired else set())
        )

    def _prepare(self, subject: Subject, rendered: Rendered) -> Desired:
        app, settings, discovery = subject.app, subject.settings, self._world.discovery
        mark = Stamp(app.name, app.destination_namespace, settings.tracking)
        inputs = (rendered, mark, settings.exclusions, settings.inclusions, discovery.changes)
        for known, desired in self._prepared:
            if known == inputs:
                return desired
        desired = prepare(rendered.manifests, mark, settings, discovery.is_namespaced)
        self._prepared = [(inputs, desired), *self._prepared[: 1 if app.is_syncing else 0]]
        return desired


def recorded_objects(app: Application) -> Wanted:
    rows = app.resources + app.sync_results
    return {(key := ResourceKey.from_row(row)): ApiKind(key.group, str(row.get("version")), key.kind) for row in rows}


def _wanted(app: Application, desired: Desired | None) -> Wanted:
    if desired:
        wanted = {target.key: target.kind for target in desired.resources + desired.hooks if target.key.name}
    else:
        wanted = {key: kind for key, kind in recorded_objects(app).items() if key.kind == "CustomResourceDefinition"}
    options = (dig(app.body, "spec", "syncPolicy", "syncOptions"), dig(app.operation, "sync", "syncOptions"))
    if any(isinstance(entries, list) and "CreateNamespace=true" in entries for entries in options):
        wanted.setdefault(namespace_key(app.destination_namespace), _NAMESPACE_KIND)
    return wanted


def _namespace_differs(app: Application) -> bool:
    """As in Argo CD, managedNamespaceMetadata is compared with the last sync's, and not with the cluster."""
    if not app.spec.options.enabled("CreateNamespace") or not (
        result := app.section("status", "operationState", "syncResult")
    ):
        return False
    return (result.get("managedNamespaceMetadata") or {}) != app.section(
        "spec", "syncPolicy", "managedNamespaceMetadata"
    )
