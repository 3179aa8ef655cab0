"""What a backup holds of each object. Argo CD's backups have the same form, without the owners and our comments."""

import re
from collections.abc import Iterable, Iterator

from tiphys.kube.discovery import APPLICATIONS, CONFIG_MAPS, PROJECTS, SECRETS
from tiphys.model.application import REFRESH, SKIP_RECONCILE
from tiphys.model.objects import ApiKind, Json, annotations_of, dig, maps_at, without_empty
from tiphys.model.operation import IN_PROGRESS
from tiphys.model.packed import pack
from tiphys.model.yaml_text import to_yaml
from tiphys.service.install.definitions import SETS

# In the order in which they are restored.
KINDS = {served.kind.kind: served for served in (CONFIG_MAPS, SECRETS, PROJECTS, APPLICATIONS, SETS)}
CONTENT = {
    "ConfigMap": ("data", "binaryData", "immutable"),
    "Secret": ("data", "type", "immutable"),
    "AppProject": ("spec", "status"),
    "Application": ("spec", "status"),
    "ApplicationSet": ("spec", "status"),
}

# Not ownerReferences: if another tool applied the file, their old UIDs would set off the garbage collector.
OWNERS = "tiphys.io/owners"
# On an app whose skip-reconcile annotation is only there until an import ends.
RESTORING = "tiphys.io/restoring"
PARAMETERS_NAME = "argocd-cmd-params-cm"

FIRST_LINE = re.compile(r"^# A Tiphys backup of the namespace ([a-z0-9-]+)\.", re.MULTILINE)
LAST_LINE = "# The end of the backup."

_OWNER_KINDS = (APPLICATIONS.kind, SETS.kind)


def is_logbook(body: Json) -> bool:
    return (body["kind"], dig(body, "metadata", "labels", "tiphys.io/logbook")) == ("ConfigMap", "true")


def owners_in(references: Iterable[Json]) -> list[Json]:
    """Those that a backup can hold, by name."""
    return [
        {name: value for name, value in owner.items() if name != "uid"}
        for owner in references
        if any((owner.get("apiVersion"), owner.get("kind")) == (kind.api_version, kind.kind) for kind in _OWNER_KINDS)
    ]


def without_import_marks(annotations: Json) -> Json:
    marks = (RESTORING, SKIP_RECONCILE) if RESTORING in annotations else ()
    return {name: value for name, value in annotations.items() if name not in marks}


def lasting_part(body: Json) -> Json:
    """Without what belongs to one cluster, and without anything under way: a sync, a refresh or a deletion."""
    metadata = body["metadata"]
    annotations = without_import_marks(annotations_of(body))
    kept = {name: metadata.get(name) for name in ("name", "namespace", "labels", "finalizers")}
    kept["annotations"] = {name: value for name, value in annotations.items() if name not in (REFRESH, OWNERS)}
    kept["finalizers"] = [name for name in kept["finalizers"] or () if name not in ("orphan", "foregroundDeletion")]
    content = {name: body[name] for name in CONTENT[body["kind"]] if body.get(name) is not None}
    if dig(content, "status", "operationState", "phase") in IN_PROGRESS:
        content["status"] = {name: value for name, value in content["status"].items() if name != "operationState"}
    return {
        "apiVersion": ApiKind.of(body).api_version,
        "kind": body["kind"],
        "metadata": without_empty(kept),
        **content,
    }


def backup_text(bodies: Iterable[Json], namespace: str) -> Iterator[str]:
    yield f"# A Tiphys backup of the namespace {namespace}. It holds the values of Secrets.\n"
    for body in bodies:
        saved = lasting_part(body)
        if saved["metadata"]["namespace"] == namespace:
            del saved["metadata"]["namespace"]
        if owners := owners_in(maps_at(body, "metadata", "ownerReferences")):
            saved["metadata"]["annotations"] = annotations_of(saved) | {OWNERS: pack(owners).decode()}
        yield f"{to_yaml(saved)}---\n"
    yield f"{LAST_LINE}\n"
