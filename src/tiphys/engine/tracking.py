"""Marking an object as an app's own, in Argo CD's way."""

from tiphys.engine.ownership import entries_of
from tiphys.model.objects import CRD, Json, ResourceKey, annotations_of, dig
from tiphys.model.settings import Tracking

TRACKING_ID = "argocd.argoproj.io/tracking-id"
INSTALLATION_ID = "argocd.argoproj.io/installation-id"

_LABEL_LENGTH = 63


def stamp(body: Json, app: str, destination_namespace: str, tracking: Tracking) -> None:
    """CRDs are left unmarked, so that no prune or deletion takes every object of their kind along."""
    key, metadata = ResourceKey.of(body), body["metadata"]
    if key.group_kind == CRD:
        return
    app = app.replace("/", "_")  # as Argo CD marks for an app in another namespace
    if tracking.method != "label":
        marks = {TRACKING_ID: f"{app}:{key.group}/{key.kind}:{key.namespace or destination_namespace}/{key.name}"}
        if tracking.installation:
            marks[INSTALLATION_ID] = tracking.installation
        metadata["annotations"] = annotations_of(body) | marks
    if tracking.method != "annotation":
        value = app if tracking.method == "label" else app[:_LABEL_LENGTH].rstrip("-_.")
        metadata["labels"] = (metadata.get("labels") or {}) | {tracking.label: value}


def tracking_app(body: Json, tracking: Tracking) -> str:
    """The app that an object belongs to. A mark that was copied from another object counts for nothing."""
    if tracking.method == "label":
        app = dig(body, "metadata", "labels", tracking.label)
        return app.replace("_", "/") if app and not _label_is_copied(body, tracking.label) else ""
    annotations = annotations_of(body)
    if TRACKING_ID not in annotations or annotations.get(INSTALLATION_ID, "") != tracking.installation:
        return ""
    app, _, identity = str(annotations[TRACKING_ID]).partition(":")
    group_kind, _, place = identity.partition(":")
    namespace, _, name = place.partition("/")
    key = ResourceKey.of(body)
    is_own = group_kind == f"{key.group}/{key.kind}" and name == key.name and key.namespace in ("", namespace)
    return app.replace("_", "/") if is_own else ""


def _label_is_copied(body: Json, label: str) -> bool:
    """Kubernetes copies labels to a Service's Endpoints and to a StatefulSet's claims, with no owner reference."""
    writers = [
        entry.get("manager")
        for entry in entries_of(body)
        if dig(entry, "fieldsV1", "f:metadata", "f:labels", f"f:{label}") is not None
    ]
    return bool(writers) and all(writer in ("kube-controller-manager", "k3s") for writer in writers)
