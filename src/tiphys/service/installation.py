"""The settings, projects and logins of an installation, read once for a command."""

from dataclasses import dataclass, replace

from tiphys.controller.comparer import Comparer, recorded_objects
from tiphys.controller.world import Subject, World
from tiphys.host.folders import cache_folder
from tiphys.kube.connections import Connections
from tiphys.kube.discovery import CONFIG_MAPS, PROJECTS, SECRETS, Served
from tiphys.kube.errors import ApiError
from tiphys.kube.live_state import DirectReads
from tiphys.model.application import Application
from tiphys.model.clusters import OWN_CLUSTER, Clusters
from tiphys.model.logins import CERTIFICATES_NAME, KNOWN_HOSTS_NAME, SECRET_SELECTOR, Logins, StoredRepository
from tiphys.model.objects import Json, ResourceKey, dig
from tiphys.model.settings import SETTINGS_NAME, HealthScript, Settings
from tiphys.service.reach import clusters_of
from tiphys.service.session import Session
from tiphys.sources.remotes import Remotes


@dataclass(frozen=True)
class Installed:
    world: World
    settings: Settings
    projects: dict[str, Json]
    logins: Logins
    clusters: Clusters
    connections: Connections

    def subject(self, app: Application) -> Subject:
        return Subject(app, self.projects.get(app.project), self.settings, self.clusters, self.logins)

    def for_app(self, app: Application, unread: dict[ResourceKey, str] | None = None) -> tuple[Comparer, Subject]:
        subject = self.subject(app)
        link = self.connections.to(subject.cluster or OWN_CLUSTER)
        reads = DirectReads(link, self.settings, recorded_objects(app), unread)
        comparer = Comparer(replace(self.world, client=link.client, discovery=link.discovery, live_state=reads))
        comparer.listed_after = 0  # one listing serves every app of this command
        return comparer, subject


async def read_installation(session: Session, health_scripts: tuple[HealthScript, ...] = ()) -> Installed:
    client, namespace = session.client, session.namespace
    settings = Settings.parse(dig(await client.find(CONFIG_MAPS.path(namespace, SETTINGS_NAME)), "data") or {})
    projects = {project["metadata"]["name"]: project for project in await client.items(PROJECTS.path(namespace))}
    stored = map(StoredRepository.parse, await list_if_allowed(session, SECRETS, labelSelector=SECRET_SELECTOR))
    logins = Logins.of(
        stored, await config_data(session, KNOWN_HOSTS_NAME), await config_data(session, CERTIFICATES_NAME)
    )
    await session.discovery.refresh(after=0)
    remotes, clusters = Remotes(cache_folder()), await clusters_of(session, has_own=settings.has_own_cluster)
    if session.controller:  # its workers and limits are shared; which remotes it polls is its own affair
        world = replace(session.controller.world, remotes=remotes)
    else:
        world = World.at_home(client, session.discovery, remotes, health_scripts)
    return Installed(world, settings, projects, logins, clusters, session.connections)


async def list_if_allowed(session: Session, served: Served, **query: str) -> list[Json]:
    """Nothing, for a kind that is absent or that the user may not read."""
    try:
        return await session.client.items(served.path(session.namespace), query)
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return []


async def config_data(session: Session, name: str) -> Json:
    found = await list_if_allowed(session, CONFIG_MAPS, fieldSelector=f"metadata.name={name}")
    return (found and found[0].get("data")) or {}
