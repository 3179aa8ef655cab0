"""From an Application to its comparison: check, render, read the cluster, compare."""

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from tiphys.controller.scripted_health import ScriptedHealth
from tiphys.controller.verdicts import Verdicts
from tiphys.controller.world import Subject, World
from tiphys.engine.comparison import (
    Comparison,
    Live,
    ResourceState,
    Verdict,
    resource_states,
    shared_resources,
    with_edits_masked,
)
from tiphys.engine.managed_namespace import NAMESPACE_KIND, namespace_differs, namespace_key
from tiphys.engine.support import unsupported_in_use
from tiphys.engine.targets import Condition, Desired, Stamp, Target, prepare, without_forbidden
from tiphys.engine.unstable import frozen, with_unstable_fields
from tiphys.kube.errors import ClusterUnavailable, KindUnavailable, Unreachable
from tiphys.kube.live_state import Wanted
from tiphys.kube.writes import Writer
from tiphys.model.application import PAUSE, Application
from tiphys.model.errors import InvalidSpec, RepositoryUnavailable, TiphysError
from tiphys.model.manifest import Origin
from tiphys.model.objects import CRD, ApiKind, ResourceKey, dig
from tiphys.model.source import SourceList, sources_in
from tiphys.sources.field_places import Places, place_of_field
from tiphys.sources.remotes import Resolver
from tiphys.sources.render import Rendered
from tiphys.sources.renderer import Order, Renderer
from tiphys.sources.snapshot import Snapshot

_DISCOVERY_SECONDS = 2  # between two looks for a kind that is not served


class Comparer:
    """One app's. It remembers enough to answer at almost no cost while nothing has changed."""

    def __init__(self, world: World) -> None:
        self.verdicts = Verdicts(Writer(world.client, world.discovery, dry_run=True), world.live_state, world.scripts)
        self.renderer = Renderer(world.workspaces, world.scripts)
        self.listed_after = time.monotonic()  # refs that were listed earlier are too old for this app
        self.discovered_after = 0.0  # likewise, for believing that a kind is not served
        self.world = world
        self._health = ScriptedHealth(world.scripts, world.health_scripts)
        self._prepared: list[tuple[object, Desired]] = []
        self._rendered: tuple[Rendered, ...] = ()
        self._places: dict[tuple[Origin, str], Origin] = {}

    async def compare(
        self,
        subject: Subject,
        sources: SourceList | None = None,
        revisions: tuple[str, ...] = (),
        *,
        regenerates: bool = False,
    ) -> Comparison:
        """By default with the app's own sources at their target revisions. Raises only for trouble that should pass."""
        app = subject.app
        if subject.reasons:
            return Comparison(app, conditions=tuple(Condition("InvalidSpecError", why) for why in subject.reasons))
        try:
            await self.connect()
        except ClusterUnavailable as error:
            return Comparison(app, cluster_is_down=True).with_error("ComparisonError", str(error))
        self.verdicts.dry_runs = self.world.writer(subject, dry_run=True)
        comparison = await self.render(subject, sources, revisions)
        desired = comparison.desired
        try:
            live = await self.view(subject, desired)
        except KindUnavailable as error:
            return comparison.with_error("ComparisonError", str(error))
        if desired and desired.unstable and subject.safeguards.freeze_random and not regenerates:
            comparison, desired = replace(comparison, is_frozen=True), frozen(desired, live)
        notes = tuple(self._health.failures)
        try:
            heals = bool(app.spec.automated and app.spec.automated.self_heal) and PAUSE not in app.annotations
            targets = desired.resources if desired else ()
            verdicts = await self.verdicts.compare(targets, live, subject.ignore_rules, heals=heals)
            if desired and subject.safeguards.strict:
                verdicts = await self._with_additions(verdicts, desired, live, subject)
        except InvalidSpec as error:
            failed = comparison.with_error("ComparisonError", str(error))
            return replace(failed, desired=desired, live=live, notes=notes)
        resources = with_edits_masked(resource_states(app.name, desired, live, verdicts))
        if not desired:
            return replace(comparison, live=live, notes=notes, resources=resources)
        return replace(
            comparison,
            desired=desired,
            live=live,
            resources=resources,
            notes=(*notes, *shared_resources(app.name, resources), *self._unknown_fields(app, resources)),
            unserved=frozenset(kind for kind in desired.kinds if kind not in self.world.discovery.served),
            namespace_differs=namespace_differs(app, live),
        )

    async def render(
        self, subject: Subject, sources: SourceList | None = None, revisions: tuple[str, ...] = ()
    ) -> Comparison:
        """The half of a comparison that comes from Git."""
        is_given = subject.cluster is not None and subject.cluster.vouches_for(subject.app.destination_namespace)
        comparison = partial(Comparison, subject.app, objection=subject.objection, has_namespace=is_given)
        resolver = self._resolver(subject, self.listed_after)
        try:
            comparison = partial(comparison, calendar=subject.calendar)
            order = self._order(subject, sources, revisions)
            resolved = await self.renderer.resolve(order, resolver)
            comparison = partial(comparison, revisions=tuple(found.snapshot.revision for found in resolved))
            rendered = await self.renderer.render(order, resolved, resolver)
            desired = await self._desired(subject, rendered)
            unsupported = tuple(unsupported_in_use(subject.app, desired, subject.settings))
        except Unreachable:
            raise
        except TiphysError as error:
            failed = comparison().with_error(
                "InvalidSpecError" if isinstance(error, InvalidSpec) else "ComparisonError", str(error)
            )
            return replace(failed, git_is_down=isinstance(error, RepositoryUnavailable), failure=error)
        warnings = [resolver.remote(reference).warning_about(reference.revision) for reference in order.references]
        ambiguous = tuple(Condition("AmbiguousRevisionWarning", warning) for warning in warnings if warning)
        if not subject.app.is_syncing:
            self.world.remotes.keep_only(subject.app.name, resolver.used)
        types = tuple(part.source_type for part in rendered)
        return comparison(
            source_types=types,
            desired=desired,
            conditions=desired.conditions + unsupported + ambiguous,
            fingerprint="".join(part.fingerprint for part in rendered),
        )

    async def connect(self) -> None:
        await self.world.live_state.connect()

    async def view(self, subject: Subject, desired: Desired | None) -> Live:
        app = subject.app
        kinds = app.recorded_kinds | (desired.kinds if desired else set())
        live = await self.world.live_state.view(app.name, _wanted(app, desired), kinds)
        if subject.is_restricted:  # CreateNamespace must still see that its namespace is there
            own = namespace_key(app.destination_namespace)
            live = {
                key: one
                for key, one in live.items()
                if not subject.objection(key) or (key == own and one.app != app.name)
            }
        return await self._health.assess(live, subject.settings.health_scripts)

    async def same_render_at(self, subject: Subject, revisions: tuple[str, ...] = ()) -> tuple[str, ...] | None:
        """If the last render also holds at these revisions, by default the latest listed: what they resolve to."""
        resolver = self._resolver(subject, listed_after=0)
        try:
            order = self._order(subject, None, revisions)
            resolved = await self.renderer.resolve(order, resolver)
            is_same = await self.renderer.recall(order, resolved, resolver) == self._rendered
        except TiphysError:
            return None
        return tuple(found.snapshot.revision for found in resolved) if is_same else None

    def place_of(self, target: Target, field: str) -> Origin:
        if (target.origin, field) not in self._places:
            files = (file for part in self._rendered for file in part.files)
            self._places[target.origin, field] = place_of_field(field, target.origin, files)
        return self._places[target.origin, field]

    def places(self, app: Application) -> Places:
        return Places((file for part in self._rendered for file in part.files), sources_in(app.section("spec")))

    async def snapshots(self, subject: Subject, revisions: tuple[str, ...]) -> list[Snapshot]:
        """Of each source."""
        resolved = await self.renderer.resolve(self._order(subject, None, revisions), self._resolver(subject, 0))
        return [found.snapshot for found in resolved]

    async def _with_additions(
        self, verdicts: dict[ResourceKey, Verdict], desired: Desired, live: Live, subject: Subject
    ) -> dict[ResourceKey, Verdict]:
        for target in (target for target in desired.resources if target.key in verdicts):
            verdict = verdicts[target.key]
            known = {change.path for change in verdict.changes}
            added = await self.verdicts.additions(target, live[target.key], subject.ignore_rules)
            changes = (*verdict.changes, *(change for change in added if change.path not in known))
            verdicts[target.key] = replace(verdict, changes=changes)
        return verdicts

    def _resolver(self, subject: Subject, listed_after: float) -> Resolver:
        return Resolver(
            self.world.remotes, subject.logins, subject.app.name, subject.app.project, listed_after, subject.may_read
        )

    def _order(self, subject: Subject, sources: SourceList | None, revisions: tuple[str, ...]) -> Order:
        return Order(subject.request, sources or subject.app.spec.sources, revisions, self.world.capabilities)

    async def _desired(self, subject: Subject, rendered: tuple[Rendered, ...]) -> Desired:
        if rendered != self._rendered:
            self._rendered, self._places = rendered, {}
        discovery = self.world.discovery
        desired = self._prepare(subject, rendered)
        if all(kind in discovery.served for kind in desired.kinds):
            return desired
        await discovery.refresh(max(self.discovered_after, time.monotonic() - _DISCOVERY_SECONDS))
        return self._prepare(subject, rendered)

    def _prepare(self, subject: Subject, rendered: tuple[Rendered, ...]) -> Desired:
        app, settings, discovery = subject.app, subject.cluster_settings, self.world.discovery
        mark = Stamp(app.name, app.destination_namespace, settings.tracking)
        inputs = (
            rendered,
            mark,
            settings.exclusions,
            settings.inclusions,
            discovery.changes,
            app.project,
            subject.project,
            subject.cluster,
        )
        for known, desired in self._prepared:
            if known == inputs:
                return desired
        manifests = (manifest for part in rendered for manifest in part.manifests)
        desired = prepare(manifests, mark, settings, discovery.is_namespaced)
        if any(part.again is not None for part in rendered):
            again = (
                manifest for part in rendered for manifest in (part.manifests if part.again is None else part.again)
            )
            desired = with_unstable_fields(desired, prepare(again, mark, settings, discovery.is_namespaced))
        desired = without_forbidden(desired, subject.objection)
        self._prepared = [(inputs, desired), *self._prepared[: 1 if app.is_syncing else 0]]
        return desired

    def _unknown_fields(self, app: Application, resources: tuple[ResourceState, ...]) -> Iterator[Condition]:
        for state in (state for state in resources if state.verdict.unknown_fields):
            if state.target and app.spec.options.overridden_by(state.directives.options).value("Validate") != "false":
                for field in state.verdict.unknown_fields:
                    problem = f"{state.key} has the unknown field {field}, which the server drops"
                    yield Condition("UnknownFieldWarning", f"{self.place_of(state.target, field)}: {problem}")


def recorded_objects(app: Application) -> Wanted:
    rows = app.resources + app.sync_results
    return {(key := ResourceKey.from_row(row)): ApiKind(key.group, str(row.get("version")), key.kind) for row in rows}


def _wanted(app: Application, desired: Desired | None) -> Wanted:
    if desired:
        wanted = {target.key: target.kind for target in desired.resources + desired.hooks if target.key.name}
    else:  # CRDs carry no mark to find them by
        wanted = {key: kind for key, kind in recorded_objects(app).items() if key.group_kind == CRD}
    options = (dig(app.body, "spec", "syncPolicy", "syncOptions"), dig(app.operation, "sync", "syncOptions"))
    if app.destination_namespace and any(
        isinstance(entries, list) and "CreateNamespace=true" in entries for entries in options
    ):
        wanted.setdefault(namespace_key(app.destination_namespace), NAMESPACE_KIND)
    return wanted
