"""Volume claims that are not bound."""

from tiphys.engine.explain.cause import HERE, Cause
from tiphys.engine.explain.phrases import kubectl, lines, listed
from tiphys.engine.explain.questions import Listing, Lookup
from tiphys.engine.explain.snapshot import Snapshot
from tiphys.model.objects import GroupKind, Json, ResourceKey, dig, maps_at
from tiphys.model.paths import Item

CLAIM = GroupKind("", "PersistentVolumeClaim")
_CLASS = GroupKind("storage.k8s.io", "StorageClass")


def claims_of(pod: Json) -> dict[str, ResourceKey]:
    """By the name of the volume."""
    names = {one["name"]: dig(one, "persistentVolumeClaim", "claimName") for one in maps_at(pod, "spec", "volumes")}
    return {volume: ResourceKey(*CLAIM, pod["metadata"]["namespace"], name) for volume, name in names.items() if name}


def claim_causes(snapshot: Snapshot, pod: Json, said: str) -> list[Cause]:
    """`said` is the scheduler's complaint, if it has one."""
    causes = []
    for volume, key in claims_of(pod).items():
        claim = snapshot.ask(Lookup(key))
        path = ("volumes", Item.named(volume), "persistentVolumeClaim", "claimName")
        if claim and dig(claim, "status", "phase") != "Bound":
            cause = unbound(snapshot, claim)
            causes.append(
                cause._replace(
                    problem=f"its pods wait for {key}: {cause.problem}", evidence=(*cause.evidence, said), path=path
                )
            )
        elif claim == {} or (claim is None and said):
            problem = f"its pods wait for {key}, which {'is not bound' if claim is None else 'does not exist'}"
            fix = f"Declare that claim in Git, or correct claimName {HERE}."
            causes.append(Cause("VolumePending", problem, (said or f"The volume {volume} names it.",), fix, path))
    return causes


def waits_for_a_pod(snapshot: Snapshot, claim: Json) -> bool:
    if dig(claim, "metadata", "annotations", "volume.kubernetes.io/selected-node"):
        return False
    storage_class = dig(_classes(snapshot), dig(claim, "spec", "storageClassName") or "") or {}
    return storage_class.get("volumeBindingMode") == "WaitForFirstConsumer"


def unbound(snapshot: Snapshot, claim: Json) -> Cause:
    key, spec, classes = ResourceKey.of(claim), claim["spec"], _classes(snapshot)
    name, events = spec.get("storageClassName"), snapshot.events_of(claim)
    said = next((event for event in events if event.get("type") == "Warning"), events[0] if events else {}).get(
        "message"
    )
    have = "" if classes is None else f"The cluster's storage classes: {listed(classes, 10) or 'none'}."
    choose = (
        f"Name a storage class that exists {HERE}. A claim's class cannot change, so then delete the unbound claim:"
    )
    if spec.get("volumeName"):
        problem, fix = (
            f"the volume {spec['volumeName']} is missing, lost or bound to another claim",
            "Check that volume.",
        )
    elif not name:
        problem, fix = (
            "it has no storage class, the cluster has no default, and no volume fits",
            lines(choose, kubectl("delete", key)),
        )
    elif classes is not None and name not in classes:
        problem, fix = f"the storage class {name} does not exist", lines(choose, kubectl("delete", key))
    elif waits_for_a_pod(snapshot, claim):
        problem, fix = f"the storage class {name} binds it only once a pod uses it", "Mount it in a pod, or remove it."
    else:
        provisioner = dig(classes, name, "provisioner") or "its provisioner"
        problem = f"the storage class {name} has provided no volume"
        fix = lines(f"Check that {provisioner} is running, and has room:", kubectl("describe", key))
    asks = f"{key} is {dig(claim, 'status', 'phase')}, and asks for {dig(spec, 'resources', 'requests', 'storage')}."
    return Cause("VolumePending", problem, (asks, str(said or ""), have), fix, ("storageClassName",))


def _classes(snapshot: Snapshot) -> dict[str, Json] | None:
    classes = snapshot.ask(Listing(_CLASS))
    return None if classes is None else {one["metadata"]["name"]: one for one in classes}
