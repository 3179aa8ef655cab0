"""Deletions that do not end."""

from collections.abc import Iterator

from tiphys.engine.explain.family import POD, descendants
from tiphys.engine.explain.phrases import kubectl, lines, listed, span
from tiphys.engine.explain.questions import Listing, Lookup
from tiphys.engine.explain.snapshot import Snapshot
from tiphys.engine.teardown import OUR_FINALIZERS
from tiphys.model.directives import HOOK_FINALIZER
from tiphys.model.finding import ERROR, Finding
from tiphys.model.live import HEALTHY
from tiphys.model.objects import APPLICATION, Json, ResourceKey, dig, maps_at
from tiphys.model.packed import pack
from tiphys.model.times import format_time, parse_time

PATIENCE_SECONDS = 10
_FOREGROUND, _CLAIM_IN_USE = "foregroundDeletion", "kubernetes.io/pvc-protection"


def finalizer_findings(snapshot: Snapshot) -> Iterator[Finding]:
    deleting = [state.live.body for state in snapshot.comparison.resources if state.live and state.live.deleting_since]
    for body in deleting:
        is_waiting_for_others = dig(body, "metadata", "finalizers") == [_FOREGROUND]
        for held in descendants(snapshot, body) if is_waiting_for_others else [body]:
            yield from _stuck(snapshot, held)
    if not snapshot.app.deleting_since and snapshot.comparison.health != HEALTHY:
        yield from _stuck_beside(snapshot)
    if not deleting:
        yield from _stuck(snapshot, snapshot.app.body)


def _stuck_beside(snapshot: Snapshot) -> Iterator[Finding]:
    """A workload's own pods, and the namespace that it is in."""
    for live in (state.live for state in snapshot.comparison.resources if state.live and not state.live.deleting_since):
        if live.health and live.health.status != HEALTHY:
            yield from (found for below in descendants(snapshot, live.body) for found in _stuck(snapshot, below))
    namespace = ResourceKey("", "Namespace", "", snapshot.app.destination_namespace)
    if namespace.name and namespace not in snapshot.states and (body := snapshot.ask(Lookup(namespace))):
        yield from _stuck(snapshot, body)


def _stuck(snapshot: Snapshot, body: Json) -> Iterator[Finding]:
    key, since = ResourceKey.of(body), parse_time(dig(body, "metadata", "deletionTimestamp"))
    names = list(dig(body, "metadata", "finalizers") or ())
    routine = (
        _FOREGROUND,
        HOOK_FINALIZER,
        "batch.kubernetes.io/job-tracking",
        *(OUR_FINALIZERS if key.group_kind == APPLICATION else ()),
    )
    holders = [name for name in names if name not in routine]
    contents = [
        row for row in maps_at(body, "status", "conditions") if key.kind == "Namespace" and row["status"] == "True"
    ]
    if not since or snapshot.now < since + PATIENCE_SECONDS or not (holders or contents):
        return
    named = listed(holders) or "kubernetes, until all that is in it has gone"
    evidence = [
        f"It has waited {span(snapshot.now - since)} so far, since {format_time(since)}.",
        *(str(row.get("message")) for row in contents),
    ]
    if users := _pods_using(snapshot, key) if _CLAIM_IN_USE in holders else []:
        evidence.append(f"It is still mounted by {listed(users)}.")
        fix = lines("Stop what mounts it, and the deletion ends by itself. The volume's data may then be deleted.")
    elif not holders:
        fix = lines("See to the objects that remain in it:", kubectl("describe", key))
    else:
        index = names.index(holders[0])
        path = f"/metadata/finalizers/{index}"
        patch = [{"op": "test", "path": path, "value": holders[0]}, {"op": "remove", "path": path}]
        fix = lines(
            f"Find the controller that handles {holders[0]}: it is down, uninstalled, or failing to clean up.",
            "Only as a last resort, remove the finalizer. The risk: that clean-up never runs, and whatever it would"
            " have removed, such as a disk or a load balancer, is left behind.",
            kubectl("patch", key, "--type=json", "-p", pack(patch).decode()),
        )
    summary = f"{key} cannot finish being deleted: it is held by the finalizer {named}."
    yield Finding("StuckFinalizer", ERROR, key, summary, tuple(evidence), fix, snapshot.place(key))


def _pods_using(snapshot: Snapshot, claim: ResourceKey) -> list[ResourceKey]:
    return [
        ResourceKey.of(pod)
        for pod in snapshot.ask(Listing(POD, claim.namespace)) or ()
        if any(dig(one, "persistentVolumeClaim", "claimName") == claim.name for one in maps_at(pod, "spec", "volumes"))
    ]
