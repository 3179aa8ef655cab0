"""From a workload down to its pods."""

from tiphys.engine.explain.questions import Listing
from tiphys.engine.explain.selectors import as_query
from tiphys.engine.explain.snapshot import Snapshot
from tiphys.model.objects import GroupKind, Json, ResourceKey, dig, maps_at

POD, JOB = GroupKind("", "Pod"), GroupKind("batch", "Job")
REPLICA_SET, DEPLOYMENT, STATEFUL_SET, DAEMON_SET = (
    GroupKind("apps", kind) for kind in ("ReplicaSet", "Deployment", "StatefulSet", "DaemonSet")
)
CRON_JOB = GroupKind("batch", "CronJob")
_BELOW = {
    DEPLOYMENT: (REPLICA_SET, POD),
    CRON_JOB: (JOB, POD),
    **dict.fromkeys((REPLICA_SET, STATEFUL_SET, DAEMON_SET, JOB, GroupKind("", "ReplicationController")), (POD,)),
}
_BELOW_AN_OPERATOR = (DEPLOYMENT, STATEFUL_SET, DAEMON_SET, REPLICA_SET, JOB, POD)


def is_custom(kind: GroupKind) -> bool:
    return "." in kind.group and not kind.group.endswith(".k8s.io")


def descendants(snapshot: Snapshot, body: Json) -> list[Json]:
    """Owners before what they own; of one kind, the newest first."""
    key = ResourceKey.of(body)
    kinds = _BELOW.get(key.group_kind) or (_BELOW_AN_OPERATOR if is_custom(key.group_kind) and key.namespace else ())
    labels = dig(body, "spec", "selector", "matchLabels") if key.group_kind in _BELOW else None
    family, found = {body["metadata"].get("uid")}, []
    for kind in kinds:
        listed = snapshot.ask(Listing(kind, key.namespace, as_query(labels or {}))) or []
        owned = [
            one
            for one in listed
            if any(owner.get("uid") in family for owner in maps_at(one, "metadata", "ownerReferences"))
        ]
        family.update(one["metadata"]["uid"] for one in owned)
        found += sorted(owned, key=lambda one: one["metadata"].get("creationTimestamp") or "", reverse=True)
    return found


def pods_of(snapshot: Snapshot, body: Json) -> list[Json]:
    return [one for one in (body, *descendants(snapshot, body)) if ResourceKey.of(one).group_kind == POD]
