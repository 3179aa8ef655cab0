"""From rendered manifests to the objects that an app wants in its cluster."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tiphys.engine.normal_form import declarable
from tiphys.engine.tracking import stamp
from tiphys.model.directives import Directives
from tiphys.model.manifest import Manifest, Origin
from tiphys.model.objects import CRD, ApiKind, GroupKind, Json, ResourceKey, annotations_of, dig
from tiphys.model.packed import pack, unpack
from tiphys.model.paths import Path
from tiphys.model.settings import Settings, Tracking

PROJECT_WARNING = "NotPermittedWarning"
_LONGEST_JOB_NAME = 63


class Condition(NamedTuple):
    type: str
    message: str


class Stamp(NamedTuple):
    app: str
    namespace: str
    tracking: Tracking


@dataclass(frozen=True, slots=True)
class Target:
    key: ResourceKey  # with no name, for a hook that has only a generateName
    kind: ApiKind
    directives: Directives
    origin: Origin
    data: bytes

    @classmethod
    def of(cls, body: Json, origin: Origin) -> "Target":
        return cls(ResourceKey.of(body), ApiKind.of(body), Directives.of(annotations_of(body)), origin, pack(body))

    @property
    def body(self) -> Json:
        """A new copy each time."""
        body: Json = unpack(self.data)
        return body


@dataclass(frozen=True)
class Desired:
    stamp: Stamp
    resources: tuple[Target, ...]  # those marked Skip too
    hooks: tuple[Target, ...]
    definitions: dict[GroupKind, ResourceKey]  # the CRD that this app brings for a kind
    kinds: frozenset[ApiKind]
    conditions: tuple[Condition, ...]
    unstable: dict[ResourceKey, tuple[Path, ...]] = field(default_factory=dict)  # differs from render to render
    forbidden: tuple[Target, ...] = ()  # by the project; they are neither read nor written

    def hooks_for(self, phase: str, run: str) -> list[Target]:
        """A phase's hooks. `run` tells this run from others, and completes the names that are to be generated."""
        named: list[Target] = []
        for hook in (hook for hook in self.hooks if phase in hook.directives.phases):
            attempt, candidate = 1, hook if hook.key.name else self._named(hook, run)
            while not hook.key.name and any(other.key == candidate.key for other in named):
                attempt += 1
                candidate = self._named(hook, f"{run}-{attempt}")
            named.append(candidate)
        return named

    def _named(self, hook: Target, suffix: str) -> Target:
        body = hook.body
        metadata = body["metadata"]
        metadata["name"] = metadata["generateName"][: _LONGEST_JOB_NAME - len(suffix)] + suffix.lower()
        stamp(body, *self.stamp)
        return Target.of(body, hook.origin)


def prepare(
    manifests: Iterable[Manifest], mark: Stamp, settings: Settings, is_namespaced: Callable[[GroupKind], bool | None]
) -> Desired:
    """`is_namespaced` gives None for a kind that the cluster does not know."""
    bodies = [(declarable(manifest.body), manifest.origin) for manifest in manifests]
    definitions = {_defined_kind(body): body for body, _ in bodies if ApiKind.of(body).group_kind == CRD}
    targets: list[Target] = []
    conditions: list[Condition] = []
    for body, origin in bodies:
        kind = ApiKind.of(body).group_kind
        if settings.excludes(kind):
            message = f"{ResourceKey.of(body)} ({origin}) is left out: argocd-cm excludes its kind"
            conditions.append(Condition("ExcludedResourceWarning", message))
            continue
        namespaced = is_namespaced(kind)
        if namespaced is None:
            namespaced = dig(definitions.get(kind), "spec", "scope") != "Cluster"
        namespace = body["metadata"].pop("namespace", None) or mark.namespace
        if namespaced and namespace:
            body["metadata"]["namespace"] = namespace
        stamp(body, *mark)
        target = Target.of(body, origin)
        conditions += _problems(target, needs_namespace=bool(is_namespaced(kind)))
        targets.append(target)
    # Of two with one name the last counts, except that a hook may come once for each phase.
    identities = [
        (target.key, target.directives.phases) if target.key.name else at for at, target in enumerate(targets)
    ]
    conditions += _repeats(targets, identities)
    kept = list(dict(zip(identities, targets, strict=True)).values())
    resources = tuple(target for target in kept if not target.directives.is_hook and target.key.name)
    hooks = tuple(target for target in kept if target.directives.is_hook and target.directives.phases)
    return Desired(
        stamp=mark,
        resources=resources,
        hooks=hooks,
        definitions={kind: ResourceKey.of(body)._replace(namespace="") for kind, body in definitions.items()},
        kinds=frozenset(target.kind for target in resources + hooks),
        conditions=tuple(conditions),
    )


def without_forbidden(desired: Desired, objection: Callable[[ResourceKey], str]) -> Desired:
    everything = (target for target in desired.resources + desired.hooks if not target.directives.skipped)
    if not (forbidden := tuple(target for target in everything if objection(target.key))):
        return desired
    resources, hooks = (
        tuple(one for one in part if not objection(one.key)) for part in (desired.resources, desired.hooks)
    )
    warnings = (Condition(PROJECT_WARNING, f"{target.origin}: {objection(target.key)}") for target in forbidden)
    return replace(
        desired,
        resources=resources,
        hooks=hooks,
        kinds=frozenset(target.kind for target in resources + hooks),
        conditions=(*desired.conditions, *warnings),
        unstable={key: paths for key, paths in desired.unstable.items() if not objection(key)},
        forbidden=forbidden,
    )


def _defined_kind(definition: Json) -> GroupKind:
    return GroupKind(str(dig(definition, "spec", "group")), str(dig(definition, "spec", "names", "kind")))


def _problems(target: Target, *, needs_namespace: bool) -> list[Condition]:
    directives, problem = target.directives, ""
    if directives.skipped or (directives.is_hook and not directives.phases):
        return []
    if not target.key.name and not directives.is_hook:
        problem = f"this {target.key.kind} has only a generateName, which is for hooks; give it a name"
    elif needs_namespace and not target.key.namespace:
        problem = f"{target.key} has no namespace; set one in the manifest or in spec.destination.namespace"
    return [Condition("InvalidSpecError", f"{target.origin}: {problem}")] if problem else []


def _repeats(targets: list[Target], identities: Sequence[object]) -> list[Condition]:
    conditions = []
    for identity, times in Counter(identities).items():
        if times > 1:
            same = [target for target, other in zip(targets, identities, strict=True) if other == identity]
            places = ", ".join(str(target.origin) for target in same[-5:])
            message = f"{same[0].key} is declared {times} times ({places}); the last one counts"
            conditions.append(Condition("RepeatedResourceWarning", message))
    return conditions
