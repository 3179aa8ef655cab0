"""What an object should become, from its copy in a backup and what the cluster has now."""

from collections.abc import Mapping

from tiphys.controller.installation import REVOCATIONS_NAME
from tiphys.model.application import KEPT_ANNOTATIONS, SKIP_RECONCILE, Application
from tiphys.model.objects import Json, ResourceKey, annotations_of, maps_at, without_empty
from tiphys.service.backup.form import CONTENT, RESTORING, is_logbook, without_import_marks
from tiphys.service.backup.reading import Entry
from tiphys.service.install.manifests import OWN_CLUSTER_SECRET

Live = Mapping[ResourceKey, Json]


def held_back(entry: Entry) -> Json:
    """An app that no controller acts on yet."""
    annotations = annotations_of(entry.body)
    marks = {} if annotations.get(SKIP_RECONCILE) == "true" else {SKIP_RECONCILE: "true", RESTORING: "true"}
    return entry.body | {"metadata": entry.body["metadata"] | {"annotations": annotations | marks}}


def restored(entry: Entry, cluster: Live) -> Json:
    """It equals the live object if there is nothing to do."""
    saved, owners = entry.body, _references(entry, cluster)
    if not (live := cluster.get(entry.key)):
        return saved | {"metadata": saved["metadata"] | without_empty({"ownerReferences": owners})}
    present = maps_at(live, "metadata", "ownerReferences")
    if entry.is_the("Secret", OWN_CLUSTER_SECRET):
        return live  # it lists the namespaces where this installation has its Roles
    if is_logbook(saved) and {owner["uid"] for owner in owners} & {owner["uid"] for owner in present}:
        return live  # the app has gone on writing it
    current = without_import_marks(annotations_of(live))
    # A pause or a hold that the app has now is newer than the backup's.
    annotations = (
        current | annotations_of(saved) | {name: current[name] for name in KEPT_ANNOTATIONS if name in current}
    )
    metadata = {
        "labels": (live["metadata"].get("labels") or {}) | saved["metadata"].get("labels", {}),
        "annotations": annotations,
        "finalizers": saved["metadata"].get("finalizers"),
        "ownerReferences": _joined(present, owners),
    }
    return _with(live, _content(entry, live)) | {"metadata": _with(live["metadata"], metadata)}


def _references(entry: Entry, cluster: Live) -> list[Json]:
    """A reference to an owner that is gone would have the garbage collector delete the object."""
    references = []
    for owner in entry.owners:
        found = cluster.get(ResourceKey("argoproj.io", owner["kind"], entry.key.namespace, owner["name"]))
        if found and not found["metadata"].get("deletionTimestamp"):
            references.append(owner | {"uid": found["metadata"]["uid"]})
    return references


def _joined(present: list[Json], owners: list[Json]) -> list[Json]:
    if {owner["uid"] for owner in owners} <= {owner["uid"] for owner in present}:
        return present
    return [owner for owner in present if owner["kind"] not in {one["kind"] for one in owners}] + owners


def _content(entry: Entry, live: Json) -> Json:
    key, saved = entry.key, entry.body
    content = {name: saved.get(name) for name in CONTENT[key.kind]}
    if entry.is_the("ConfigMap", REVOCATIONS_NAME):  # or a token that was revoked since would work again
        content["data"] = saved["data"] | (live.get("data") or {})
    if key.kind == "ApplicationSet" or (key.kind == "Application" and not _lacks_history(live, saved)):
        del content["status"]
    return content


def _lacks_history(live: Json, saved: Json) -> bool:
    """Otherwise the live status is the newer one."""
    app = Application(live)
    return bool(Application(saved).history) and not app.history and not app.is_syncing


def _with(body: Json, changes: Json) -> Json:
    """The API server stores most empty values as none, so that is no change."""
    changed = {name: value for name, value in changes.items() if (value or None) != (body.get(name) or None)}
    return {name: value for name, value in (body | changed).items() if value is not None}
