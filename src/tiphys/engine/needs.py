"""Which permissions the controller needs, and how to say which are missing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from tiphys.engine.grants import RBAC, Need, verbs_by_resource
from tiphys.engine.managed_namespace import NAMESPACE_KIND
from tiphys.model.application import IN_CLUSTER_NAME, IN_CLUSTER_SERVER, SKIP_RECONCILE, Application
from tiphys.model.objects import GroupKind, ResourceKey, dig

EVERYTHING = Need("*", "*", "*")
TO_RUN, TO_DEPLOY, TO_EXPLAIN = "to run", "to deploy what apps declare", "to explain failures"
TO_SERVE = "to make changes through the API"

Resource = tuple[str, str]  # group and plural
Places = Mapping[Resource, Iterable[str]]  # the namespaces that hold each; an empty one is the cluster scope

_IN_OWN_NAMESPACE = {
    ("argoproj.io", "applications"): ("get", "list", "watch", "patch"),
    ("argoproj.io", "appprojects"): ("list", "watch"),
    ("", "configmaps"): ("get", "list", "watch", "create", "update", "patch"),
    ("", "secrets"): ("get", "list", "watch"),
    ("", "events"): ("create",),
}
_FOR_THE_API = {
    ("argoproj.io", "applications"): ("create", "delete"),
    ("argoproj.io", "appprojects"): ("get", "create", "update", "patch", "delete"),
    ("", "secrets"): ("create", "update", "patch", "delete"),
}
_WATCHING, _WRITING = ("list", "watch"), ("get", "create", "update", "patch", "delete")
# Without these, Kubernetes lets nobody write a role, or bind one, that has rights which the writer lacks.
_TO_HAND_OUT_RIGHTS = {
    "roles": (("escalate", "roles"),),
    "clusterroles": (("escalate", "clusterroles"),),
    "rolebindings": (("bind", "roles"), ("bind", "clusterroles")),
    "clusterrolebindings": (("bind", "clusterroles"),),
}
_EVIDENCE_BESIDE_APPS = (
    *(Need("list", "", resource) for resource in ("pods", "events", "persistentvolumeclaims")),
    *(Need("get", "", resource) for resource in ("pods/log", "secrets", "configmaps", "persistentvolumeclaims")),
    Need("list", "apps", "replicasets"),
    Need("list", "batch", "jobs"),
    Need("list", "autoscaling", "horizontalpodautoscalers"),
)
_EVIDENCE_IN_THE_CLUSTER = (
    *(Need("get", "", resource) for resource in ("namespaces", "services")),
    Need("list", "discovery.k8s.io", "endpointslices"),
    Need("list", "networking.k8s.io", "ingressclasses"),
    Need("list", "storage.k8s.io", "storageclasses"),
    Need("list", "admissionregistration.k8s.io", "mutatingwebhookconfigurations"),
    Need("list", "admissionregistration.k8s.io", "validatingwebhookconfigurations"),
)


class Requirement(NamedTuple):
    need: Need
    purpose: str
    or_in: frozenset[str] = frozenset()  # to have it in each of these namespaces does as well


def requirements(namespace: str, used: Places) -> list[Requirement]:
    """Of a controller in `namespace` whose apps use these resources."""
    own = _needs_in(namespace, _IN_OWN_NAMESPACE)
    own += (Need(verb, "apiextensions.k8s.io", "customresourcedefinitions") for verb in _WATCHING)
    app_namespaces = frozenset(place for places in used.values() for place in places if place)
    return [
        *(Requirement(need, TO_RUN) for need in own),
        *(found for resource in sorted(used) for found in _to_deploy(resource, frozenset(used[resource]))),
        *(Requirement(need, TO_EXPLAIN, app_namespaces) for need in _EVIDENCE_BESIDE_APPS),
        *(Requirement(need, TO_EXPLAIN) for need in _EVIDENCE_IN_THE_CLUSTER),
        *(Requirement(need, TO_SERVE) for need in _needs_in(namespace, _FOR_THE_API)),
    ]


def is_deployed_here(app: Application) -> bool:
    server, name = (app.text("spec", "destination", field) for field in ("server", "name"))
    is_here = server.rstrip("/") == IN_CLUSTER_SERVER or name == IN_CLUSTER_NAME
    return is_here and app.annotations.get(SKIP_RECONCILE) != "true"


def recorded_places(app: Application) -> Iterator[tuple[GroupKind, str]]:
    """Each kind that the app's status shows, with its namespace."""
    for key in map(ResourceKey.from_row, app.resources + app.sync_results):
        yield key.group_kind, key.namespace
    options = dig(app.body, "spec", "syncPolicy", "syncOptions")
    if isinstance(options, list) and "CreateNamespace=true" in options:
        yield NAMESPACE_KIND.group_kind, ""


def scope_of(namespace: str) -> str:
    return f"in the namespace {namespace}" if namespace else "at the cluster scope"


def by_scope(missing: Iterable[Requirement]) -> dict[str, list[Requirement]]:
    """By namespace, with the cluster scope last."""
    scopes: defaultdict[str, list[Requirement]] = defaultdict(list)
    for requirement in missing:
        scopes[requirement.need.namespace].append(requirement)
    return {namespace: scopes[namespace] for namespace in sorted(scopes, reverse=True)}


def by_purpose(missing: Iterable[Requirement]) -> list[str]:
    """In words, with what the controller needs most first."""
    purposes: dict[str, list[Need]] = {TO_RUN: [], TO_DEPLOY: [], TO_EXPLAIN: [], TO_SERVE: []}
    for requirement in missing:
        purposes[requirement.purpose].append(requirement.need)
    return [f"{purpose}: {'; '.join(phrases(needs))}" for purpose, needs in purposes.items() if needs]


def phrases(needs: Iterable[Need]) -> list[str]:
    """Such as `list, watch on secrets, deployments.apps`, one for each set of verbs."""
    resources: defaultdict[tuple[str, ...], list[str]] = defaultdict(list)
    for (group, resource), verbs in verbs_by_resource(needs).items():
        resources[verbs].append(f"{resource}.{group}" if group else resource)
    return [f"{', '.join(verbs)} on {', '.join(names)}" for verbs, names in resources.items()]


def _needs_in(namespace: str, table: Mapping[Resource, tuple[str, ...]]) -> list[Need]:
    return [Need(verb, *resource, namespace) for resource, verbs in table.items() for verb in verbs]


def _to_deploy(resource: Resource, places: frozenset[str]) -> Iterator[Requirement]:
    group, plural = resource
    or_in = frozenset() if "" in places else places
    yield from (Requirement(Need(verb, group, plural), TO_DEPLOY) for verb in _WATCHING)
    yield from (Requirement(Need(verb, group, plural), TO_DEPLOY, or_in) for verb in _WRITING)
    for verb, roles in _TO_HAND_OUT_RIGHTS.get(plural, ()) if group == RBAC else ():
        yield Requirement(Need(verb, RBAC, roles), TO_DEPLOY, or_in)
