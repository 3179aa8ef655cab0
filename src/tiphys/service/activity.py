"""The logs and events of an app's resources."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing, suppress
from dataclasses import dataclass
from typing import NamedTuple

from tiphys.kube.discovery import EVENTS, PODS
from tiphys.kube.errors import ApiError
from tiphys.model.application import IN_CLUSTER_SERVER, Application, app_name
from tiphys.model.clusters import OWN_CLUSTER
from tiphys.model.errors import TiphysError
from tiphys.model.objects import APPLICATION, Json, ResourceKey, dig, without_empty
from tiphys.model.times import format_time, parse_time
from tiphys.service.apps import find_app
from tiphys.service.reach import clusters_of, is_in_reach, link_to
from tiphys.service.session import Session
from tiphys.service.through_server import app_path, results_of
from tiphys.service.tree import Node, resource_tree


class NoPods(TiphysError):
    pass


@dataclass(frozen=True)
class LogQuery:
    container: str = ""
    follow: bool = False
    previous: bool = False
    tail: int = 0
    since_seconds: int = 0
    until: float = 0
    since: float = 0


class LogLine(NamedTuple):
    pod: str
    stamp: str
    text: str


class ResourceFilter(NamedTuple):
    """An empty field matches anything."""

    group: str = ""
    kind: str = ""
    namespace: str = ""
    name: str = ""

    def matches(self, key: ResourceKey) -> bool:
        return all(not wanted or wanted.lower() == found.lower() for wanted, found in zip(self, key, strict=True))


async def find_pods(session: Session, app: Application, under: ResourceFilter, container: str = "") -> list[Node]:
    """Those whose logs the caller may read."""
    session.require_on(app, "get", "logs")
    roots = await _without_forbidden_logs(session, await resource_tree(session, app))
    chosen = [node for root in roots for node in root.walk() if under.matches(node.key)]
    pods = list({(pod.server, pod.key): pod for node in chosen for pod in node.walk() if pod.containers}.values())
    if not pods:
        raise NoPods(f"{app.name} has no pods{' that match' if any(under) else ''}")
    if container and not any(container in pod.containers for pod in pods):
        names = ", ".join(sorted({name for pod in pods for name in pod.containers}))
        raise TiphysError(f"no pod of {app.name} has a container {container!r}; they have {names}")
    return [pod for pod in pods if not container or container in pod.containers]


async def read_logs(
    session: Session, pods: list[Node], query: LogQuery, show: Callable[[str, str], None], app: str = ""
) -> list[str]:
    """Calls `show` with each pod name and line. Gives the reason for each log that could not be read.

    A server must be told the `app` that the pods are of.
    """

    async def read(pod: Node) -> str:
        source = _lines_from_server(session, app, pod, query) if session.is_remote else log_lines(session, pod, query)
        try:
            async with aclosing(source) as lines:
                async for line in lines:
                    show(line.pod, line.text)
        except ApiError as error:
            return f"{pod.key.name}: {error}"
        return ""

    problems = await asyncio.gather(*map(read, pods)) if query.follow else [await read(pod) for pod in pods]
    return list(filter(None, problems))


async def log_lines(session: Session, pod: Node, query: LogQuery) -> AsyncGenerator[LogLine, None]:
    """Of a pod from `find_pods`, which checks the right to them."""
    parameters = {
        "container": query.container or pod.containers[0],
        "timestamps": True,
        "follow": query.follow,
        "previous": query.previous,
        "tailLines": query.tail,
        "sinceSeconds": query.since_seconds,
    }
    encoded = {name: str(value).lower() for name, value in without_empty(parameters).items()}
    if query.since and not query.since_seconds:
        encoded["sinceTime"] = format_time(query.since)
    link = await link_to(session, pod.server)
    async with link.client.stream(f"{PODS.path(pod.key.namespace, pod.key.name)}/log", encoded) as lines:
        async for line in lines:
            stamp, _, text = (whole := line.decode(errors="replace").rstrip("\r")).partition(" ")
            if query.until and parse_time(stamp) > query.until:
                break
            yield LogLine(pod.key.name, stamp, text) if parse_time(stamp) else LogLine(pod.key.name, "", whole)


async def _lines_from_server(session: Session, app: str, pod: Node, query: LogQuery) -> AsyncGenerator[LogLine, None]:
    switches = {
        "follow": query.follow,
        "previous": query.previous,
        "tailLines": query.tail,
        "sinceSeconds": query.since_seconds,
    }
    parameters = {name: str(value).lower() for name, value in without_empty(switches).items()}
    parameters |= {"podName": pod.key.name, "namespace": pod.key.namespace, "container": query.container}
    parameters |= {"untilTime": format_time(query.until)} if query.until else {}
    async for entry in results_of(session, app_path(app, "logs"), parameters):
        if not entry.get("last"):
            yield LogLine(pod.key.name, entry.get("timeStampStr", ""), entry.get("content", ""))


async def _without_forbidden_logs(session: Session, nodes: list[Node]) -> list[Node]:
    """A child app's logs need the right to that app's."""
    for node in nodes:
        if node.key.group_kind == APPLICATION and node.children:
            child = await find_app(session, app_name(node.key, session.namespace))
            is_allowed = child and session.may_on(child, "get", "logs")
            node.children = await _without_forbidden_logs(session, node.children) if is_allowed else []
    return nodes


async def list_events(session: Session, app: Application) -> list[Json]:
    """Of the Application and everything below it, oldest first."""
    written = (ResourceKey.from_row(row) for row in app.sync_results if row.get("status") != "SyncFailed")
    clusters = await clusters_of(session)
    keys = {(clusters.server_of(app), key) for key in written if is_in_reach(session, app, key)}
    keys.update([(IN_CLUSTER_SERVER, app.key), *await _keys_in_reach(session, app, await resource_tree(session, app))])
    subjects = {(server, key.kind, key.namespace, key.name) for server, key in keys}
    events: list[Json] = []
    for server, namespace in sorted({(server, key.namespace) for server, key in keys if key.namespace}):
        with suppress(*([] if server == IN_CLUSTER_SERVER else [TiphysError])):  # the app's own tell why
            cluster = OWN_CLUSTER if server == IN_CLUSTER_SERVER else clusters.require({"server": server})
            link = session.connections.to(cluster)
            events += (
                event
                for event in await link.client.items(EVENTS.path(namespace))
                if (server, *(dig(event, "involvedObject", part) for part in ("kind", "namespace", "name"))) in subjects
            )
    for event in events:
        event["metadata"].pop("managedFields", None)
    return sorted(events, key=lambda event: (int(event_time(event)), int(event["metadata"]["resourceVersion"])))


async def _keys_in_reach(session: Session, app: Application, nodes: list[Node]) -> list[tuple[str, ResourceKey]]:
    keys = []
    for node in (node for node in nodes if is_in_reach(session, app, node.key)):
        if node.key.group_kind != APPLICATION or not node.children:
            keys += [(below.server, below.key) for below in node.walk()]
        elif child := await find_app(session, app_name(node.key, session.namespace)):
            keys += [(node.server, node.key), *await _keys_in_reach(session, child, node.children)]
    return keys


def event_time(event: Json) -> float:
    return parse_time(
        event.get("lastTimestamp") or event.get("eventTime") or dig(event, "metadata", "creationTimestamp")
    )
