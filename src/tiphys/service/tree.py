"""An app's resources, with what they own."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from tiphys.engine.health import assess
from tiphys.engine.needs import is_deployed_here
from tiphys.host.concurrency import map_concurrently
from tiphys.kube.discovery import PODS, Served
from tiphys.kube.errors import ApiError
from tiphys.model.application import Application
from tiphys.model.objects import APPLICATION, ApiKind, Json, ResourceKey, dig, maps_at
from tiphys.service.apps import find_app
from tiphys.service.reach import is_in_reach
from tiphys.service.session import Session

_OWNED_KINDS = (
    Served(ApiKind("apps", "v1", "ReplicaSet"), "replicasets", True),
    Served(ApiKind("apps", "v1", "Deployment"), "deployments", True),
    Served(ApiKind("apps", "v1", "StatefulSet"), "statefulsets", True),
    Served(ApiKind("apps", "v1", "DaemonSet"), "daemonsets", True),
    Served(ApiKind("batch", "v1", "Job"), "jobs", True),
    PODS,
)
_DEEPEST = 10


@dataclass
class Node:
    key: ResourceKey
    sync: str = ""
    health: str = ""
    message: str = ""
    is_hook: bool = False
    needs_pruning: bool = False
    containers: tuple[str, ...] = ()  # of a pod; the default one first
    children: list["Node"] = field(default_factory=list)

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


def listed_resources(app: Application) -> list[Node]:
    """As status has them, with no request. Where a sync could not write one, its reason is the message."""
    failures = {
        ResourceKey.from_row(row): row.get("message") for row in app.sync_results if row.get("status") == "SyncFailed"
    }
    return [
        Node(
            key := ResourceKey.from_row(row),
            sync=row.get("status") or "",
            health=dig(row, "health", "status") or "",
            message=(row.get("status") != "Synced" and failures.get(key)) or dig(row, "health", "message") or "",
            is_hook=bool(row.get("hook")),
            needs_pruning=bool(row.get("requiresPruning")),
        )
        for row in app.resources
    ]


async def resource_tree(session: Session, app: Application) -> list[Node]:
    """Down to the pods, and into child apps."""
    nodes = listed_resources(app)
    if not is_deployed_here(app):
        return nodes  # what has the same name in this cluster is someone else's
    managed = await _add_child_apps(session, app, nodes, {app.name})
    bodies = {ResourceKey.of(body): body for body in await possibly_owned(session, (node.key for node in managed))}
    owned: defaultdict[ResourceKey, list[Json]] = defaultdict(list)
    for key, body in bodies.items():
        for owner in maps_at(body, "metadata", "ownerReferences"):
            owned[
                ResourceKey(owner["apiVersion"].rpartition("/")[0], owner["kind"], key.namespace, owner["name"])
            ].append(body)
    for node in managed:
        node.containers = _containers(bodies.get(node.key))
        _add_owned(node, owned, depth=0)
    return nodes


async def possibly_owned(session: Session, owners: Iterable[ResourceKey]) -> list[Json]:
    """Every workload and pod in the namespaces of these."""
    namespaces = sorted({key.namespace for key in owners if key.group_kind != APPLICATION} - {""})
    lists = await map_concurrently(
        lambda pair: _list(session, *pair), [(kind, ns) for ns in namespaces for kind in _OWNED_KINDS]
    )
    return [body for items in lists for body in items]


async def _add_child_apps(session: Session, app: Application, nodes: list[Node], seen: set[str]) -> list[Node]:
    """Gives those of the app's `nodes`, and of those added, that are in this cluster and in reach."""
    nodes = [node for node in nodes if is_in_reach(session, app, node.key)]
    here = list(nodes)
    for node in nodes:
        is_ours = node.key.group_kind == APPLICATION and node.key.namespace == session.namespace
        if is_ours and node.key.name not in seen and (child := await find_app(session, node.key.name)):
            seen.add(child.name)
            node.health = child.text("status", "health", "status")
            if (sync := child.text("status", "sync", "status")) not in ("Synced", ""):
                node.message = f"its own resources are {sync}"
            node.children = listed_resources(child)
            if is_deployed_here(child):
                here += await _add_child_apps(session, child, node.children, seen)
    return here


async def _list(session: Session, served: Served, namespace: str) -> list[Json]:
    try:
        return await session.client.items(served.path(namespace))
    except ApiError as error:
        if error.status != 403:
            raise
        return []  # the tree shows what the user may see


def _add_owned(node: Node, owned: dict[ResourceKey, list[Json]], depth: int) -> None:
    for body in owned.get(node.key, ()) if depth < _DEEPEST else ():
        if body["kind"] == "ReplicaSet" and not dig(body, "spec", "replicas") and not dig(body, "status", "replicas"):
            continue  # a past rollout
        health, message = assess(body) or ("", "")
        child = Node(ResourceKey.of(body), health=health, message=message, containers=_containers(body))
        _add_owned(child, owned, depth + 1)
        node.children.append(child)


def _containers(body: Json | None) -> tuple[str, ...]:
    if not body or body["kind"] != "Pod":
        return ()
    default = dig(body, "metadata", "annotations", "kubectl.kubernetes.io/default-container")
    names = [
        container["name"] for part in ("containers", "initContainers") for container in maps_at(body, "spec", part)
    ]
    return tuple(sorted(names, key=lambda name: name != default))
