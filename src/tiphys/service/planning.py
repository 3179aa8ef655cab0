"""What a sync with pruning would do, checked by the server. Nothing is written."""

import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from tiphys.controller.preflight import Checked, check_writes
from tiphys.controller.task_writer import TaskWriter
from tiphys.engine.changes import Change
from tiphys.engine.comparison import Comparison
from tiphys.engine.explain.permissions import is_permission_error
from tiphys.engine.family import Family
from tiphys.engine.holds import losses_of, review_holds, would_be_emptied
from tiphys.engine.normal_form import declarable
from tiphys.engine.plan import Plan, Role, Run, Task, make_plan
from tiphys.engine.preflight import can_be_checked, pending_writes
from tiphys.engine.progress import Progress
from tiphys.engine.sparing import with_heirs
from tiphys.host.concurrency import map_concurrently
from tiphys.model.application import Application
from tiphys.model.errors import InvalidSpec
from tiphys.model.masking import mask_object, mask_text
from tiphys.model.objects import ResourceKey
from tiphys.model.operation import Operation
from tiphys.model.source import SourceList, repository_identity, sources_in
from tiphys.service.apps import every_app
from tiphys.service.installation import Installed, read_installation
from tiphys.service.planned import ACCEPTED, NOT_CHECKED, REFUSED, AppPlan, PlannedStep
from tiphys.service.reach import child_app_name
from tiphys.service.session import Session
from tiphys.sources.local import LOCAL, LocalSnapshot, locate

_MOST_NEIGHBOURS = 50
_ABSENT = re.compile(r'namespaces "[^"]+" not found|does not serve')
# A tracked revision of a repository, and what is proposed in its place.
Proposals = Mapping[tuple[str, str], str]


async def plan_app(
    session: Session, app: Application, revisions: tuple[str, ...] = (), local: Path | None = None
) -> AppPlan:
    """Child apps and neighbours that track the same branch are taken to get the same proposal."""
    installed, sources = await read_installation(session), app.spec.sources
    if local:
        at = next((at for at, source in enumerate(sources.items) if source.path), 0)
        top, path = locate(local, sources.items[at].path)
        installed.world.remotes.stand_ins[LOCAL] = LocalSnapshot(top)
        revisions = (*[""] * at, LOCAL)
        own = replace(sources.items[at], path=path, chart="")
        sources = replace(sources, items=(*sources.items[:at], own, *sources.items[at + 1 :]))
    asked = zip(app.spec.sources.items, revisions, strict=False)
    proposals = {(repository_identity(source.url), source.revision): revision for source, revision in asked if revision}
    return await _Planner(session, installed, await every_app(session), proposals).plan(
        app, frozenset(), sources, revisions
    )


@dataclass(frozen=True)
class _Planner:
    session: Session
    installed: Installed
    apps: list[Application]
    proposals: Proposals

    async def plan(
        self,
        app: Application,
        above: frozenset[str],
        sources: SourceList | None = None,
        revisions: tuple[str, ...] = (),
    ) -> AppPlan:
        comparer, subject = self.installed.for_app(app)
        chosen = revisions if any(revisions) and LOCAL not in revisions else self._revisions_for(app)
        comparison = await comparer.compare(subject, sources, chosen)
        if comparison.errors:
            return AppPlan(app.name, comparison.revisions, errors=list(map(mask_text, comparison.errors)))
        children = list(self._children(comparison, above | {app.name}))
        has_strays = any(state.is_stray for state in comparison.resources)
        family = await self._family(app, children) if has_strays else Family.of(self.apps, subject.clusters)
        family = family.around(app)
        plan = make_plan(comparison, app.spec, Run(Operation(prune=True), time.time()))
        plan = with_heirs(plan, comparison, family, subject.safeguards)
        writer = TaskWriter(comparer.world, comparer.verdicts, subject)
        steps = await _checked_steps(writer, plan, comparison)
        holds = review_holds(comparison, app, family, subject.safeguards, time.time())
        losses = losses_of((one for one in comparison.resources if one.is_stray), family, app.name)
        for step in (step for step in steps if step.action == "prune"):
            child = family.app(step.key)
            step.takes_along = losses.get(step.key, [])[1:] if child and self.session.may_on(child, "get") else []
            step.is_held = holds.waits((comparison.live or {}).get(step.key), app)
        planner = self._with_projects_of(comparison)
        below = await map_concurrently(lambda child: planner.plan(child, above | {app.name}), children, at_once=4)
        warnings = [mask_text(note.message) for note in (*comparison.conditions, *comparison.notes)]
        if would_be_emptied(comparison):
            warnings.append("an automated sync would refuse to prune every resource, unless the app has allowEmpty")
        for step in (step for child in below for one in child.walk() for step in one.steps) if steps else ():
            if step.verdict == REFUSED and _ABSENT.search(step.message):
                step.verdict, step.message = NOT_CHECKED, f"it may come with the parent's sync: {step.message}"
        affected = [one for one in below if one.has_changes or one.would_fail]
        return AppPlan(app.name, comparison.revisions, steps, [], warnings, affected)

    def _with_projects_of(self, comparison: Comparison) -> "_Planner":
        """A project that the parent adds. One that exists is not replaced: a proposal must not widen what is read."""
        declared = (one for one in comparison.resources if one.key.kind == "AppProject" and not one.live)
        added = {one.key.name: one.target.body for one in declared if one.target}
        return replace(self, installed=replace(self.installed, projects=added | self.installed.projects))

    def _revisions_for(self, app: Application) -> tuple[str, ...]:
        try:
            sources = app.spec.sources.items
        except InvalidSpec:
            return ()
        return tuple(self.proposals.get((repository_identity(one.url), one.revision), "") for one in sources)

    def _children(self, comparison: Comparison, above: frozenset[str]) -> Iterator[Application]:
        """As they would be after the sync. One that neither the sync nor the proposal touches is left out."""
        for state in comparison.resources:
            name = child_app_name(self.session, self.installed.clusters.server_of(comparison.app), state.key)
            if name and state.target and state.is_compared and name not in above:
                child = self.session.applications.read((state.live.body if state.live else {}) | state.target.body)
                known = (child, *([self.session.applications.read(state.live.body)] if state.live else []))
                is_visible = all(self.session.may_on(one, "get") for one in known)
                if is_visible and (state.differs or any(self._revisions_for(child))):
                    yield child

    async def _family(self, app: Application, children: list[Application]) -> Family:
        """An object may be moving to another app in this very proposal."""
        urls = {repository_identity(source.url) for source in app.spec.sources.items}
        others = {other.name: other for other in self.apps if other.name != app.name} | {
            one.name: one for one in children
        }
        near = [
            other
            for other in others.values()
            if other in children
            or any(repository_identity(str(one.get("repoURL"))) in urls for one in sources_in(other.section("spec")))
        ]

        async def declared(other: Application) -> list[ResourceKey] | None:
            comparer, subject = self.installed.for_app(other)
            if subject.reasons or subject.clusters.server_of(other) != subject.clusters.server_of(app):
                return None
            desired = (await comparer.render(subject, None, self._revisions_for(other))).desired
            return [target.key for target in desired.resources] if desired else None

        near = sorted(near, key=lambda other: other not in children)[:_MOST_NEIGHBOURS]
        found = zip(near, await map_concurrently(declared, near, at_once=4), strict=True)
        known = {other.name: keys for other, keys in found if keys is not None}
        return Family.of([app, *others.values()], self.installed.clusters, known)


async def _checked_steps(writer: TaskWriter, plan: Plan, comparison: Comparison) -> list[PlannedStep]:
    pending = pending_writes(plan, Progress())
    due = [task for task in pending if can_be_checked(task, pending, comparison)]
    checks = {check.task.id: check for check in await check_writes(writer, due, plan, pending, comparison)}
    checks |= {task.id: Checked(task, "", why, is_final=True) for task, why in plan.refusals}
    changes = {state.key: state.verdict.changes for state in comparison.resources}
    steps = [_step(task, checks.get(task.id), plan, comparison, changes.get(task.key, ())) for task in pending]
    unplanned = [task for task, _ in plan.refusals if task not in pending]
    steps += (_step(task, checks[task.id], plan, comparison, ()) for task in unplanned)
    # CreateNamespace writes its metadata on every sync.
    return [
        step
        for step in steps
        if step.key in changes or step.action != "update" or step.verdict == REFUSED or comparison.namespace_differs
    ]


def _step(
    task: Task, check: Checked | None, plan: Plan, comparison: Comparison, changes: tuple[Change, ...]
) -> PlannedStep:
    action = _action(task, check, plan, exists=task.key in (comparison.live or {}))
    body = mask_object(declarable(task.target.body)) if action == "create" and task.target else None
    step = PlannedStep(
        task.key,
        action,
        task.phase,
        task.directives.wave,
        task.target.origin if task.target else None,
        changes=changes,
        body=body,
    )
    if action == "hand over":
        return replace(step, verdict=ACCEPTED, message=f"{plan.heirs[task.key]} declares it")
    if check and check.verb:
        return replace(step, verdict=ACCEPTED, message="it is deleted and created anew" * (check.verb == "replaced"))
    if check and is_permission_error(check.refusal):
        return replace(step, message="you may not write it, so the server would not try; the controller may")
    if check and check.is_final:
        return replace(step, verdict=REFUSED, message=check.refusal)
    later = "it depends on something else in this sync"
    return replace(step, message=f"{later}: {check.refusal}" if check and check.refusal else later)


def _action(task: Task, check: Checked | None, plan: Plan, *, exists: bool) -> str:
    if task.role is not Role.APPLY:
        return "hook" if task.role is Role.HOOK else "hand over" if task.key in plan.heirs else "prune"
    is_replaced = task.options.enabled("Replace") or (check and check.verb == "replaced")
    return "create" if not exists else "replace" if is_replaced else "update"
