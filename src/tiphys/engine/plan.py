"""What a sync will do, in order."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import groupby

from tiphys.engine.compare import has_additions
from tiphys.engine.comparison import Comparison, ResourceState
from tiphys.engine.managed_namespace import namespace_key
from tiphys.engine.targets import Desired, Target
from tiphys.model.application import Spec
from tiphys.model.directives import POST_SYNC, PRE_SYNC, SYNC, SYNC_FAIL, SYNC_PHASES, Directives, SyncOptions
from tiphys.model.manifest import Origin
from tiphys.model.objects import APPLICATION, CRD, NAMESPACE, ApiKind, ResourceKey
from tiphys.model.operation import Operation

# Within a wave, each tier is written at once, after the one before. Other kinds come last: custom resources, and
# the webhooks and APIs whose servers are in the earlier tiers.
_TIERS = (
    "Namespace CustomResourceDefinition PriorityClass StorageClass IngressClass RuntimeClass",
    "NetworkPolicy ResourceQuota LimitRange PodDisruptionBudget ServiceAccount PersistentVolume ClusterRole Role",
    "Secret ConfigMap PersistentVolumeClaim ClusterRoleBinding RoleBinding Service",
    "DaemonSet Pod ReplicationController ReplicaSet Deployment StatefulSet Job CronJob HorizontalPodAutoscaler Ingress",
)
_TIER_OF = {kind: tier for tier, kinds in enumerate(_TIERS) for kind in kinds.split()}
# Deleting one of these would take everything in it along.
NEVER_RECREATED = (NAMESPACE, CRD, APPLICATION)


class Role(Enum):
    APPLY = "apply"
    HOOK = "hook"
    PRUNE = "prune"


@dataclass(frozen=True, slots=True)
class Task:
    role: Role
    key: ResourceKey
    kind: ApiKind
    phase: str
    wave: int
    directives: Directives
    options: SyncOptions  # the sync's, overridden by the object's own
    target: Target | None = None
    needs_write: bool = True
    needs: tuple[ResourceKey, ...] = ()  # its namespace and CRD, where this sync brings them

    @property
    def id(self) -> tuple[ResourceKey, str]:
        return self.key, self.phase

    @property
    def tier(self) -> int:
        return _TIER_OF.get(self.key.kind, len(_TIERS))


@dataclass(frozen=True, slots=True)
class Stage:
    """A wave. One that `needs_health` starts only when everything before it is healthy, or gone if it was pruned."""

    tasks: tuple[Task, ...]
    needs_health: bool = True


@dataclass(frozen=True)
class Plan:
    stages: tuple[Stage, ...]
    on_failure: tuple[Stage, ...] = ()
    prune: bool = False
    dry_run: bool = False
    deletion_approved: bool = False
    refusals: tuple[tuple[Task, str], ...] = ()  # with any, nothing is written
    spared: Mapping[ResourceKey, str] = field(default_factory=dict)  # why each is not pruned
    heirs: Mapping[ResourceKey, str] = field(default_factory=dict)  # the app that gets each, in place of a prune
    awaited: tuple[str, ...] = ()  # apps that have yet to say what they declare

    @property
    def tasks(self) -> list[Task]:
        return [task for stage in self.stages + self.on_failure for task in stage.tasks]


@dataclass(frozen=True)
class Run:
    """One attempt at an operation."""

    operation: Operation
    started_at: float
    begun: frozenset[ResourceKey] = frozenset()  # what it has results for


def make_plan(comparison: Comparison, spec: Spec, run: Run) -> Plan:
    desired, operation = comparison.desired, run.operation
    assert desired, "a comparison with errors cannot be synced"
    options = spec.options if operation.options is None else operation.options
    options = options.overridden_by(SyncOptions(("Force=true",) if operation.force else ()))
    chosen = [state for state in comparison.resources if state.is_compared and _is_chosen(state.key, operation)]
    writes = [task for state in chosen if state.target and (task := _apply_task(state, options, run))]
    if comparison.is_frozen:
        writes = [_in_place(task) if task.key in desired.unstable else task for task in writes]
    if not operation.skips_hooks:
        writes += _hook_tasks(desired, options, comparison.revisions[0], run)
    writes += _namespace_task(comparison, spec, options, run)
    writes = _with_prerequisites_first(writes, desired)
    prunes = [_task(Role.PRUNE, state, SYNC, options) for state in chosen if state.is_stray]
    forbidden = [_task(Role.APPLY, one, SYNC, options) for one in desired.forbidden if _is_chosen(one.key, operation)]
    stages = (
        *_waves(task for task in writes if task.phase in (PRE_SYNC, SYNC)),
        *_prune_waves(prunes, writes, operation),
        *_waves(task for task in writes if task.phase == POST_SYNC),
    )
    return Plan(
        stages=stages,
        on_failure=tuple(_waves(task for task in writes if task.phase == SYNC_FAIL)),
        prune=operation.prune,
        dry_run=operation.dry_run,
        deletion_approved=comparison.app.deletion_approved_at >= run.started_at,
        refusals=tuple(_refusals(writes + forbidden, comparison)),
    )


def reason_to_keep(task: Task, plan: Plan) -> str:
    """Why a prune is skipped, if it is."""
    if not plan.prune:
        return "ignored (requires pruning)"
    return "ignored (no prune)" if task.options.value("Prune") == "false" else plan.spared.get(task.key, "")


def apply_task_of(state: ResourceState, options: SyncOptions) -> Task:
    return _task(Role.APPLY, state, SYNC, options)


def _is_chosen(key: ResourceKey, operation: Operation) -> bool:
    return not operation.resources or key in operation.resources or key._replace(namespace="") in operation.resources


def _task(role: Role, subject: ResourceState | Target, phase: str, options: SyncOptions) -> Task:
    directives = subject.directives
    target = subject if isinstance(subject, Target) else subject.target
    own = options.overridden_by(directives.options)
    return Task(role, subject.key, subject.kind, phase, directives.wave, directives, own, target)


def _apply_task(state: ResourceState, options: SyncOptions, run: Run) -> Task | None:
    task = apply_task_of(state, options)
    if state.differs:
        return task
    if options.enabled("ApplyOutOfSyncOnly"):
        return replace(task, needs_write=False) if state.key in run.begun else None
    overwrites = state.verdict.ignores_a_change and not options.enabled("RespectIgnoreDifferences")
    overwrites |= bool(state.verdict.unknown_fields)  # this very sync may bring the CRD that knows them
    if task.options.enabled("Replace") and state.live:
        overwrites |= task.options.enabled("Force") or has_additions(state.live.body)
    return replace(task, needs_write=overwrites)


def _in_place(task: Task) -> Task:
    """An object that is deleted first has no live values left to keep. A Job is meant to be made anew."""
    return (
        task
        if task.key.kind == "Job"
        else replace(task, options=task.options.overridden_by(SyncOptions(("Force=false",))))
    )


def _hook_tasks(desired: Desired, options: SyncOptions, revision: str, run: Run) -> Iterator[Task]:
    for phase in SYNC_PHASES:
        for hook in desired.hooks_for(phase, f"{_name_part(revision)}-{phase}-{int(run.started_at)}"):
            yield _task(Role.HOOK, hook, phase, options)


def _name_part(revision: str) -> str:
    """A chart's version has dots, and may have a plus."""
    return re.sub(r"[^0-9a-zA-Z]", "-", revision[:7])


def _namespace_task(comparison: Comparison, spec: Spec, options: SyncOptions, run: Run) -> list[Task]:
    """CreateNamespace. The namespace is not tracked, so it is never pruned."""
    key = namespace_key(comparison.app.destination_namespace)
    if not options.enabled("CreateNamespace") or not key.name:
        return []
    if any(state.key == key and state.is_compared and state.target for state in comparison.resources):
        return []
    is_missing = key not in (comparison.live or {}) and not comparison.has_namespace
    if not (is_missing or spec.namespace_metadata or comparison.namespace_differs or key in run.begun):
        return []
    body = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": key.name, **spec.namespace_metadata}}
    task = _task(Role.APPLY, Target.of(body, Origin("spec.syncPolicy")), SYNC, SyncOptions())
    return [replace(task, wave=-(2**63), phase=PRE_SYNC)]


def _position(task: Task) -> tuple[int, int]:
    return SYNC_PHASES.index(task.phase), task.wave


def _with_prerequisites_first(tasks: list[Task], desired: Desired) -> list[Task]:
    """Move each namespace and CRD up to the first wave that needs it."""
    brought = {task.key for task in tasks if task.key.group_kind in (NAMESPACE, CRD)}
    if not brought:
        return tasks
    earliest: dict[ResourceKey, Task] = {}
    linked = []
    for task in sorted(tasks, key=_position):
        wanted = (namespace_key(task.key.namespace), desired.definitions.get(task.key.group_kind))
        needs = tuple(key for key in wanted if key in brought)
        linked.append(replace(task, needs=needs))
        earliest = dict.fromkeys(needs, task) | earliest
    return [
        replace(task, phase=first.phase, wave=first.wave)
        if task.role is Role.APPLY and _position(first := earliest.get(task.key, task)) < _position(task)
        else task
        for task in linked
    ]


def _waves(tasks: Iterable[Task]) -> Iterator[Stage]:
    ordered = sorted(tasks, key=lambda task: (_position(task), task.tier, task.key))
    return (Stage(tuple(wave)) for _, wave in groupby(ordered, key=_position))


def _prune_waves(tasks: list[Task], writes: list[Task], operation: Operation) -> Iterator[Stage]:
    """After every apply, highest wave first. Like any wave, one above the applied resources waits for their health."""

    def position(task: Task) -> tuple[bool, int]:
        return task.options.enabled("PruneLast"), -task.wave

    highest = max((task.wave for task in writes if task.phase == SYNC), default=None)
    for (is_last, reversed_wave), wave in groupby(sorted(tasks, key=position), key=position):
        is_later = is_last or (highest is not None and -reversed_wave > highest)
        yield Stage(tuple(wave), needs_health=is_later and operation.prune)


def _refusals(tasks: list[Task], comparison: Comparison) -> Iterator[tuple[Task, str]]:
    assert comparison.desired and comparison.live is not None
    for task in tasks:
        live = comparison.live.get(task.key)
        is_expected = task.key.group_kind in comparison.desired.definitions
        if objection := comparison.objection(task.key):
            yield task, objection
        elif (
            task.kind in comparison.unserved
            and not is_expected
            and not task.options.enabled("SkipDryRunOnMissingResource")
        ):
            yield task, f"the cluster does not serve {task.kind}; check the apiVersion, or install its CRD"
        elif task.options.enabled("FailOnSharedResource") and live and live.app not in ("", comparison.app.name):
            yield task, f"shared resource: it is part of the application {live.app}, and FailOnSharedResource is set"
