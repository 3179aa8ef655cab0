"""From a workload's pods to findings about the workload, with identical pods folded into one."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from tiphys.engine.comparison import ResourceState
from tiphys.engine.edits import edits_in
from tiphys.engine.explain.cause import HERE, Cause
from tiphys.engine.explain.containers import container_causes
from tiphys.engine.explain.family import DEPLOYMENT, STATEFUL_SET, descendants, pods_of
from tiphys.engine.explain.phrases import at, both_values, counted, kubectl, lines, listed, tiphys
from tiphys.engine.explain.placement import placement_causes
from tiphys.engine.explain.runs import statuses_of
from tiphys.engine.explain.snapshot import Snapshot
from tiphys.engine.health.reading import condition
from tiphys.model.finding import ERROR, Finding
from tiphys.model.objects import POD_SPECS, Json, ResourceKey, annotations_of, dig, maps_at
from tiphys.model.paths import Path
from tiphys.model.times import parse_time

_MOST_KINDS_OF_POD = 4
_EVICTION_SECONDS = 900  # an evicted pod stays for good, long after it has been replaced
_REVISION = "deployment.kubernetes.io/revision"


def pod_findings(snapshot: Snapshot, state: ResourceState, body: Json) -> Iterator[Finding]:
    pods = [pod for pod in pods_of(snapshot, body) if not dig(pod, "metadata", "deletionTimestamp")]
    alike: defaultdict[object, list[Json]] = defaultdict(list)
    for pod in pods:
        is_past = dig(pod, "status", "phase") == "Succeeded" or _is_old_eviction(snapshot, body, pod)
        if not condition(pod, "Ready") and not is_past:
            alike[_looks(pod)].append(pod)
    # Evicted pods pile up, so they must not take the turn of those that are failing now.
    groups = sorted(alike.values(), key=lambda group: dig(group[0], "status", "phase") == "Failed")
    causes: dict[str, tuple[Cause, list[Json]]] = {}
    for group in groups[:_MOST_KINDS_OF_POD]:
        for cause in list(placement_causes(snapshot, group[0])) or container_causes(snapshot, group[0]):
            causes.setdefault(cause.problem, (cause, []))[1].extend(group)
    for cause, affected in causes.values():
        names = listed(pod["metadata"]["name"] for pod in affected)
        finding = _finding(snapshot, state, body, cause, f"{len(affected)} of {counted(len(pods), 'pod')}: {names}")
        is_outdated = all(_is_outdated(snapshot, body, pod) for pod in affected)
        yield _of_an_earlier_version(finding, affected[0]) if is_outdated else finding


def _looks(pod: Json) -> object:
    owner = next((owner.get("uid") for owner in maps_at(pod, "metadata", "ownerReferences")), None)
    containers = (
        (one.get("ready"), dig(one, "state", "waiting", "reason"), dig(one, "lastState", "terminated", "exitCode"))
        for _, _, one in statuses_of(pod)
    )
    place = bool(dig(pod, "spec", "nodeName")), dig(pod, "metadata", "labels", "controller-revision-hash")
    return owner, dig(pod, "status", "phase"), dig(pod, "status", "reason"), *place, *containers


def _is_old_eviction(snapshot: Snapshot, body: Json, pod: Json) -> bool:
    if pod is body or dig(pod, "status", "reason") != "Evicted":
        return False
    moments = [parse_time(row.get("lastTransitionTime")) for row in maps_at(pod, "status", "conditions")]
    return _is_outdated(snapshot, body, pod) or 0 < max(moments, default=0) < snapshot.now - _EVICTION_SECONDS


def _is_outdated(snapshot: Snapshot, body: Json, pod: Json) -> bool:
    kind = ResourceKey.of(body).group_kind
    if kind == STATEFUL_SET:
        latest = dig(body, "status", "updateRevision")
        return bool(latest) and dig(pod, "metadata", "labels", "controller-revision-hash") not in (None, latest)
    owners = {owner.get("uid") for owner in maps_at(pod, "metadata", "ownerReferences")}
    sets = (
        (one for one in descendants(snapshot, body) if one["metadata"]["uid"] in owners) if kind == DEPLOYMENT else ()
    )
    return any(annotations_of(one).get(_REVISION) != annotations_of(body).get(_REVISION) for one in sets)


def _of_an_earlier_version(finding: Finding, pod: Json) -> Finding:
    key = finding.resource
    if key.group_kind == STATEFUL_SET:
        why = "The template has changed since, but a StatefulSet does not replace a pod that is not ready. Delete it:"
        fix = lines(why, kubectl("delete", ResourceKey.of(pod)))
    else:
        fix = lines(
            "The template has changed since, and the rollout replaces these pods. To follow it:",
            kubectl("describe", key),
        )
    evidence = ("These pods are of an earlier version of the template.", *finding.evidence)
    return replace(finding, evidence=evidence, fix=fix, source=None)


def _finding(snapshot: Snapshot, state: ResourceState, body: Json, cause: Cause, affected: str) -> Finding:
    prefix: Path = next((path for path in POD_SPECS if dig(body, *path, "containers")), ())
    path = (*prefix, *cause.path) if prefix else ()
    if cause.code == "VolumePending" and dig(body, "spec", "volumeClaimTemplates"):
        path = ("spec", "volumeClaimTemplates")
    place = snapshot.place(state.key, path)
    fix, evidence = cause.fix.replace(HERE, at(place)), [*cause.evidence, affected]
    near = path[: len(prefix) + 2]
    if related := [change for change in state.verdict.changes if cause.path and change.path[: len(near)] == near]:
        edits = edits_in(state, snapshot.comparison)
        for change in related[:3]:
            since = f", since an edit by {change.manager}" if change in edits and change.edit else ""
            evidence.append(f"This is not what Git says{since}: {both_values(change)}")
        fix = lines("A sync may be all that it takes:", tiphys("app", "sync", snapshot.app.name), fix)
    return Finding(cause.code, ERROR, state.key, f"{state.key}: {cause.problem}.", tuple(evidence), fix, place)
