"""Pods that a workload's controller may not even create."""

import re
from collections.abc import Iterator

from tiphys.engine.explain.admission import denier_in, webhook_down
from tiphys.engine.explain.family import DEPLOYMENT, POD, REPLICA_SET, descendants
from tiphys.engine.explain.phrases import at, kubectl, lines
from tiphys.engine.explain.snapshot import Snapshot
from tiphys.engine.health.reading import condition
from tiphys.model.finding import ERROR, Finding
from tiphys.model.objects import Json, ResourceKey


def rejection_findings(snapshot: Snapshot, body: Json) -> Iterator[Finding]:
    key = ResourceKey.of(body)
    message = next(filter(None, (_refusal(snapshot, one) for one in (body, *descendants(snapshot, body)))), "")
    if not message:
        return
    if down := webhook_down(snapshot, [key], message):
        yield down
        return
    place = snapshot.place(key, ("spec", "template", "spec"))
    who, reason = denier_in(message) or ("the API server", re.sub(r"^.*? is (?:forbidden|invalid): ", "", message))
    if who.startswith("the quota "):
        quota = ResourceKey("", "ResourceQuota", key.namespace, who.removeprefix("the quota "))
        ask = "Set the requests and limits that it names" if "must specify" in reason else "Ask for less"
        fix = lines(f"{ask} {at(place)}, or change the quota:", kubectl("describe", quota))
    elif "Pod Security" in who:
        fix = f"Give the pod the securityContext that is named, {at(place)}."
    elif account := re.search(r'serviceaccount "([^"]+)" not found', reason):
        declared = snapshot.place(ResourceKey("", "ServiceAccount", key.namespace, account[1]))
        fix = f"Declare the ServiceAccount {account[1]} in Git, or correct serviceAccountName {at(place)}."
        if declared:
            fix = (
                f"The ServiceAccount at {declared} is synced too late. Give it an earlier wave, or make it a hook too."
            )
    else:
        fix = f"Change the pod template {at(place)} to satisfy it."
    summary = f"The pods of {key} are refused by {who}: {reason}"
    yield Finding("PodsRejected", ERROR, key, summary, (message,), fix, place)


def _refusal(snapshot: Snapshot, body: Json) -> str:
    """Deployments and ReplicaSets have a condition for it. Other kinds have only events."""
    kind = ResourceKey.of(body).group_kind
    if failure := condition(body, "ReplicaFailure"):
        return str(failure.get("message"))
    if kind in (DEPLOYMENT, REPLICA_SET, POD):
        return ""
    creations = [
        event for event in snapshot.events_of(body) if event.get("reason") in ("FailedCreate", "SuccessfulCreate")
    ]
    return str(creations[0].get("message")) if creations and creations[0]["reason"] == "FailedCreate" else ""
