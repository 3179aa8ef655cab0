"""An app's resource tree as Argo CD gives it: a flat list of nodes that name their parents."""

from collections import defaultdict

from tiphys.controller.orphans import top_level_objects
from tiphys.engine.observe import observe
from tiphys.engine.orphans import counts_as_orphan
from tiphys.engine.tracking import tracking_app
from tiphys.model.application import Application
from tiphys.model.masking import mask_text
from tiphys.model.objects import ApiKind, Json, ResourceKey, annotations_of, dig, maps_at, without_empty
from tiphys.service.app_calls.listing import controller_of
from tiphys.service.reach import link_of
from tiphys.service.resources import listed_objects
from tiphys.service.session import Session
from tiphys.service.tree import possibly_owned


async def tree_nodes(session: Session, app: Application) -> list[Json]:
    """A child app is one node; its resources are in its own tree."""
    rows = {ResourceKey.from_row(row): row for row in app.resources}
    listed = await listed_objects(session, app)
    owned: defaultdict[str, list[Json]] = defaultdict(list)
    for body in await possibly_owned((await link_of(session, app)).client, listed) if listed else ():
        for owner in maps_at(body, "metadata", "ownerReferences"):
            owned[owner["uid"]].append(body)
    found, waiting = dict(listed), list(listed.values())
    while waiting:
        children = {ResourceKey.of(body): body for body in owned.pop(waiting.pop()["metadata"].get("uid"), ())}
        found |= children
        waiting += children.values()
    nodes = {key: _node(body) for key, body in found.items()}
    for key, row in rows.items():  # the status has the verdicts of health scripts too
        absent = without_empty(key._asdict() | {"version": row.get("version")})
        nodes[key] = nodes.get(key, absent) | without_empty({"health": row.get("health")})
    return [nodes[key] for key in sorted(nodes)]


async def orphaned_nodes(session: Session, app: Application) -> list[Json]:
    """Only their metadata is read."""
    installation, namespace = controller_of(session).installation, app.destination_namespace
    subject = installation.subject(app)
    if subject.rules.get("orphanedResources") is None or subject.reasons or not namespace:
        return []
    settings, declared = subject.cluster_settings, set(map(ResourceKey.from_row, app.resources))
    found = await top_level_objects(await link_of(session, app), settings, [namespace])
    return [
        without_empty(
            key._asdict()
            | {"version": ApiKind.of(body).version, "uid": body["metadata"]["uid"]}
            | {"createdAt": body["metadata"].get("creationTimestamp")}
        )
        for body in sorted(found[namespace], key=ResourceKey.of)
        if (key := ResourceKey.of(body)) not in declared and counts_as_orphan(subject.rules, key)
        if not installation.app(tracking_app(body, settings.tracking))
    ]


def _node(body: Json) -> Json:
    seen, metadata = observe(body, ""), body["metadata"]
    health = seen.health and without_empty({"status": seen.health.status, "message": mask_text(seen.health.message)})
    return without_empty(
        {
            **seen.key._asdict(),
            "version": seen.kind.version,
            "uid": seen.uid,
            "parentRefs": [_parent(owner, seen.key.namespace) for owner in maps_at(metadata, "ownerReferences")],
            "info": [{"name": name, "value": value} for name, value in without_empty(facts_about(body)).items()],
            "networkingInfo": without_empty(_networking(body) | {"externalURLs": list(seen.urls)}),
            "resourceVersion": seen.version,
            "images": list(seen.images) if seen.key.group_kind == ("", "Pod") else None,
            "health": health,
            "createdAt": metadata.get("creationTimestamp"),
        }
    )


def _parent(owner: Json, namespace: str) -> Json:
    return without_empty(
        ApiKind.of(owner)._asdict() | {"namespace": namespace, "name": owner["name"], "uid": owner["uid"]}
    )


def facts_about(body: Json) -> Json:
    if revision := annotations_of(body).get("deployment.kubernetes.io/revision"):
        return {"Revision": f"Rev:{revision}"}
    if ApiKind.of(body).group_kind != ("", "Pod"):
        return {}
    containers = maps_at(body, "status", "containerStatuses")
    reasons = (dig(row, "state", state, "reason") for row in containers for state in ("waiting", "terminated"))
    reason = next(filter(None, reasons), None) or dig(body, "status", "reason") or dig(body, "status", "phase")
    restarts = sum(row.get("restartCount") or 0 for row in containers)
    return {
        "Status Reason": "Terminating" if body["metadata"].get("deletionTimestamp") else reason,
        "Node": dig(body, "spec", "nodeName"),
        "Containers": f"{sum(bool(row.get('ready')) for row in containers)}/{len(maps_at(body, 'spec', 'containers'))}",
        "Restart Count": str(restarts) if restarts else "",
    }


def _networking(body: Json) -> Json:
    key = ResourceKey.of(body)
    addresses = [
        without_empty({part: row.get(part) for part in ("ip", "hostname")})
        for row in maps_at(body, "status", "loadBalancer", "ingress")
    ]
    match key.group_kind:
        case ("", "Pod"):
            return {"labels": body["metadata"].get("labels")}
        case ("", "Service"):
            return {"targetLabels": dig(body, "spec", "selector"), "ingress": addresses}
        case ("networking.k8s.io", "Ingress"):
            paths = (path for rule in maps_at(body, "spec", "rules") for path in maps_at(rule, "http", "paths"))
            backends = [dig(body, "spec", "defaultBackend"), *(path.get("backend") for path in paths)]
            names = sorted({name for backend in backends if (name := dig(backend, "service", "name"))})
            services = [{"kind": "Service", "namespace": key.namespace, "name": name} for name in names]
            return {"targetRefs": services, "ingress": addresses}
    return {}
