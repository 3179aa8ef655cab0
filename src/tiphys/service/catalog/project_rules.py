"""What a project's spec permits."""

from collections.abc import Iterable

from tiphys.model import globs
from tiphys.model.application import IN_CLUSTER_NAME, IN_CLUSTER_SERVER
from tiphys.model.objects import GroupKind, Json, maps_at


def permits_source(spec: Json, url: str) -> bool:
    patterns = [_plain(pattern) for pattern in spec.get("sourceRepos") or []]
    if any(_denies(pattern, _plain(url)) for pattern in patterns):
        return False
    return any(_admits(pattern, _plain(url)) for pattern in patterns)


def permits_destination(spec: Json, destination: Json) -> bool:
    server, name, namespace = (str(destination.get(key) or "") for key in ("server", "name", "namespace"))
    if server == IN_CLUSTER_SERVER or name == IN_CLUSTER_NAME:
        server, name = IN_CLUSTER_SERVER, IN_CLUSTER_NAME
    is_permitted = False
    for rule in maps_at(spec, "destinations"):
        clusters = [(rule[key], value) for key, value in (("server", server), ("name", name)) if rule.get(key)]
        is_on_cluster = any(_admits(*pair) for pair in clusters)
        is_in_namespace = _admits(rule.get("namespace", ""), namespace)
        if is_in_namespace and any(_denies(*pair) for pair in clusters):
            return False
        if is_on_cluster and _denies(rule.get("namespace", ""), namespace):
            return False
        is_permitted |= is_on_cluster and is_in_namespace
    return is_permitted


def permits_namespaced_kind(spec: Json, kind: GroupKind) -> bool:
    allowed, denied = (maps_at(spec, f"namespaceResource{colour}list") for colour in ("White", "Black"))
    return (not allowed or _lists(allowed, kind)) and not _lists(denied, kind)


def _lists(rules: Iterable[Json], kind: GroupKind) -> bool:
    return any(
        globs.matches(rule.get("group", ""), kind.group) and globs.matches(rule.get("kind", ""), kind.kind)
        for rule in rules
    )


def _admits(pattern: str, text: str) -> bool:
    return globs.matches(pattern.removeprefix("!"), text) != pattern.startswith("!")


def _denies(pattern: str, text: str) -> bool:
    return pattern.startswith("!") and not _admits(pattern, text)


def _plain(url: str) -> str:
    return url.strip().lower().rstrip("/").removesuffix(".git")
