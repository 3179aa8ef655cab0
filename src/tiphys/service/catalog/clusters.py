"""Listing, adding, changing and removing clusters."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tiphys.model.application import IN_CLUSTER_SERVER
from tiphys.model.errors import InvalidSpec
from tiphys.model.fields import Fields
from tiphys.model.masking import mask_text
from tiphys.model.objects import Json
from tiphys.service.apps import every_app
from tiphys.service.catalog import store
from tiphys.service.catalog.cluster_fields import EDITABLE, config_of, edited, new_cluster, server_of, shown_cluster
from tiphys.service.catalog.cluster_probe import ClusterProbe
from tiphys.service.catalog.connections import SUCCESSFUL, Connection, connection_of, connections_of
from tiphys.service.catalog.store import Entry, subject_of
from tiphys.service.session import Session


class Choice(NamedTuple):
    """By server, else by name. With neither, it is any cluster."""

    server: str = ""
    name: str = ""

    def fits(self, entry: Entry) -> bool:
        if self.server:
            return mask_text(self.server.rstrip("/")) == mask_text(server_of(entry))
        return self.name in ("", entry.text("name"))


async def list_clusters(session: Session, choice: Choice) -> list[Json]:
    return await _described(session, await _permitted(session, choice, "get"))


async def clusters_of_project(session: Session, project: str) -> list[Json]:
    return [shown_cluster(entry) for entry in await _permitted(session, Choice(), "get") if entry.project == project]


async def get_cluster(session: Session, choice: Choice) -> Json:
    return (await _described(session, [await _find(session, choice, "get")]))[0]


async def create_cluster(session: Session, given: Fields, *, upsert: bool = False) -> Json:
    server = given.text("server").rstrip("/")
    session.require("clusters", "create", subject_of(given.text("project"), server))
    entry = edited(new_cluster(server), given, EDITABLE)
    existing = next(filter(Choice(server).fits, await store.load(session, "cluster")), None)
    if not existing and server == IN_CLUSTER_SERVER and entry.project:  # it exists without a Secret, in no project
        session.require("clusters", "update", subject_of("", server))
    if existing and not session.may("clusters", "update" if upsert else "get", _subject(existing)):
        raise store.hidden("cluster")
    if existing and upsert:
        return await update_cluster(session, Choice(server), given, ())
    if existing and (shown_cluster(existing), config_of(existing)) != (shown_cluster(entry), config_of(entry)):
        raise InvalidSpec(f"{_named(entry)} exists and differs; use --upsert to replace it")
    await _check(session, entry)
    return (await _described(session, [existing or await store.save(session, entry, _named(entry))]))[0]


async def update_cluster(session: Session, choice: Choice, given: Fields, names: Sequence[str]) -> Json:
    """Only the fields in `names`, or with none, all. The server never changes."""
    existing = await _find(session, choice, "update")
    entry = edited(existing, given, names or EDITABLE)
    session.require("clusters", "update", _subject(entry))
    if config_of(entry) != config_of(existing):
        await _check(session, entry)
    return (await _described(session, [await store.save(session, entry, _named(entry))]))[0]


async def delete_cluster(session: Session, choice: Choice) -> None:
    entry = await _find(session, choice, "delete")
    if not entry.is_stored:
        raise InvalidSpec("the cluster that Tiphys runs in cannot be removed")
    await store.remove(session, entry, _named(entry))


async def _permitted(session: Session, choice: Choice, right: str) -> list[Entry]:
    entries = [entry for entry in await store.load(session, "cluster") if server_of(entry)]
    settings = session.controller.installation.settings.data if session.controller else {}
    is_enabled = settings.get("cluster.inClusterEnabled", "").strip() != "false"
    if is_enabled and IN_CLUSTER_SERVER not in map(server_of, entries):
        entries.append(new_cluster(IN_CLUSTER_SERVER))
    return [entry for entry in entries if choice.fits(entry) and session.may("clusters", right, _subject(entry))]


async def _find(session: Session, choice: Choice, right: str) -> Entry:
    found = await _permitted(session, choice, right) if any(choice) else []
    if not found:
        raise store.hidden("cluster")
    if len(found) > 1 and not choice.server:
        raise InvalidSpec(f"several clusters are named {choice.name!r}; give the server instead")
    return found[0]


async def _check(session: Session, entry: Entry) -> None:
    connection = await connection_of(_probe(session, entry))
    if connection.status != SUCCESSFUL:
        raise InvalidSpec(f"{_named(entry)} cannot be used: {connection.message}")


def _probe(session: Session, entry: Entry) -> ClusterProbe:
    server, config = server_of(entry), entry.text("config").strip()
    known = session.controller.installation.clusters.by_server.get(server) if session.controller else None
    return ClusterProbe(
        server, config, session.client, bool(known and known.config == config and not known.is_from_git)
    )


async def _described(session: Session, entries: list[Entry]) -> list[Json]:
    connections = await connections_of([_probe(session, entry) for entry in entries])
    apps = session.controller.installation.all_apps() if session.controller else await every_app(session)
    servers = Counter(app.text("spec", "destination", "server").rstrip("/") for app in apps)
    names = Counter(filter(None, (app.text("spec", "destination", "name") for app in apps)))
    return [
        _with_info(entry, connection, servers[server_of(entry)] + names[entry.text("name")])
        for entry, connection in zip(entries, connections, strict=True)
    ]


def _with_info(entry: Entry, connection: Connection, apps: int) -> Json:
    state = {"connectionState": connection.state | {"message": connection.message}, "serverVersion": connection.version}
    return shown_cluster(entry) | state | {"info": state | {"applicationsCount": apps, "cacheInfo": {}}}


def _subject(entry: Entry) -> str:
    return subject_of(entry.project, server_of(entry))


def _named(entry: Entry) -> str:
    return f"the cluster {mask_text(server_of(entry))}"
