"""What a set declares of an app, and whether the app that exists differs from that."""

from typing import Any

from tiphys.engine.teardown import HOOK_STAGES
from tiphys.model.app_set import AppSet, SetOptions
from tiphys.model.application import DELETION_APPROVED, KEPT_ANNOTATIONS, REFRESH, Application
from tiphys.model.objects import Json, dig, maps_at, without_empty
from tiphys.model.packed import pack

# State, which no template declares.
_KEPT = (
    *KEPT_ANNOTATIONS,
    REFRESH,
    DELETION_APPROVED,
    "argocd.argoproj.io/hydrate",
)
_HOOK_FINALIZERS = tuple(HOOK_STAGES.values())
_PARTS = ("labels", "annotations", "finalizers")
# In a spec, an empty value means the same as none, except as or in one of these.
_MEANT_WHEN_EMPTY = ("automated", "enabled", "plugin", "managedNamespaceMetadata", "revisionHistoryLimit", "count")
_VERBATIM = ("valuesObject", "labels", "annotations", "commonLabels", "commonAnnotations", "map")


def declared_part(body: Json) -> Json:
    metadata = without_empty({part: body["metadata"].get(part) for part in _PARTS})
    return {"metadata": {"name": body["metadata"]["name"]} | metadata, "spec": body.get("spec")}


def matters_to_sets(old: Application, new: Application) -> bool:
    """Asked at each change of every app, most of which are of status alone."""
    before, after = old.body["metadata"], new.body["metadata"]
    return (
        old.body.get("spec") != new.body.get("spec")
        or any(
            before.get(part) != after.get(part)
            for part in ("uid", "labels", "ownerReferences", "deletionTimestamp", "finalizers")
        )
        or (old.annotations != new.annotations and _unkept(old.annotations) != _unkept(new.annotations))
    )


def tidied(spec: Json) -> Json:
    """An empty `directory`, `helm` or `kustomize` would choose the tool."""
    if not isinstance(source := spec.get("source"), dict):
        return spec
    empty = [tool for tool in ("directory", "helm", "kustomize") if not _essence(source.get(tool))]
    return spec | {"source": {name: value for name, value in source.items() if name not in empty}}


def wanted_of(generated: Json, live: Application, app_set: AppSet, options: SetOptions) -> Json:
    """The declared part that `live` should have."""
    spec, metadata = app_set.spec, dict(generated["metadata"])
    preserved = {
        "annotations": (*_KEPT, *spec.preserved_annotations, *options.preserved_annotations),
        "labels": (*spec.preserved_labels, *options.preserved_labels),
    }
    for part, names in preserved.items():
        present = live.section("metadata", part)
        metadata[part] = metadata.get(part, {}) | {name: present[name] for name in names if name in present}
    # The app's own controller adds and removes these, to match the hooks in Git.
    finalizers = [name for name in metadata.get("finalizers", ()) if not name.startswith(_HOOK_FINALIZERS)]
    metadata["finalizers"] = finalizers + [name for name in live.finalizers if name.startswith(_HOOK_FINALIZERS)]
    return declared_part(generated | {"metadata": metadata})


def differences(wanted: Json, present: Json) -> list[str]:
    """The fields in which two declared parts differ."""
    ours, theirs = _comparable(wanted), _comparable(present)
    return [name for name in sorted(ours.keys() | theirs.keys()) if pack(ours.get(name)) != pack(theirs.get(name))]


def owners_with(app: Application, app_set: AppSet) -> list[Json]:
    owners, reference = maps_at(app.body, "metadata", "ownerReferences"), app_set.owner_reference
    return owners if reference in owners else [*owners_without(app, app_set), reference]


def owners_without(app: Application, app_set: AppSet) -> list[Json]:
    owners = maps_at(app.body, "metadata", "ownerReferences")
    return [one for one in owners if (one.get("kind"), one.get("name")) != (app_set.body["kind"], app_set.name)]


def _unkept(annotations: Json) -> Json:
    return {name: value for name, value in annotations.items() if name not in _KEPT}


def _comparable(declared: Json) -> Json:
    spec = _essence(declared["spec"]) if isinstance(declared.get("spec"), dict) else {}
    return {f"spec.{name}": value for name, value in ({"project": "default"} | spec).items()} | {
        "metadata.labels": dig(declared, "metadata", "labels") or {},
        "metadata.annotations": dig(declared, "metadata", "annotations") or {},
        "metadata.finalizers": sorted(set(dig(declared, "metadata", "finalizers") or ())),
    }


def _essence(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_essence, value))
    if not isinstance(value, dict):
        return value
    reduced = {name: item if name in _VERBATIM else _essence(item) for name, item in value.items() if item is not None}
    return {name: item for name, item in reduced.items() if item or name in _MEANT_WHEN_EMPTY}
