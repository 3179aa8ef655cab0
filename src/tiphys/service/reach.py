"""The cluster of an app, and which objects the API lets a caller reach through it.

An app's status may be from another destination or project.
"""

from tiphys.engine.mandate import Mandate
from tiphys.kube.client import Client
from tiphys.kube.connections import Link
from tiphys.kube.discovery import SECRETS
from tiphys.kube.errors import ApiError
from tiphys.model.application import IN_CLUSTER_SERVER, Application, app_name
from tiphys.model.clusters import CLUSTER_SELECTOR, Cluster, Clusters
from tiphys.model.objects import APPLICATION, ResourceKey
from tiphys.service.errors import PermissionDenied
from tiphys.service.session import Session


async def clusters_of(session: Session, *, has_own: bool = True) -> Clusters:
    if session.controller:
        return session.controller.installation.clusters
    try:
        secrets = await session.client.items(SECRETS.path(session.namespace), {"labelSelector": CLUSTER_SELECTOR})
    except ApiError as error:
        if error.status != 403:
            raise
        return Clusters(has_own=has_own, is_hidden=True)
    return Clusters(map(Cluster.parse, secrets), has_own=has_own)


async def link_of(session: Session, app: Application) -> Link:
    """Raises InvalidSpec if its cluster is not registered, and ClusterUnavailable if it is down."""
    return await checked_link(session, (await clusters_of(session)).require(app.section("spec", "destination")))


async def link_to(session: Session, server: str) -> Link:
    return await checked_link(session, (await clusters_of(session)).require({"server": server}))


def client_for_writes(session: Session, app: Application, link: Link) -> Client:
    """Through the API, they are made as the app's own syncs are."""
    mandate = _mandate_of(session, app)
    if mandate and not mandate.user and (mandate.project is None or mandate.needs_user):
        raise PermissionDenied("; ".join(mandate.reasons))
    return link.client.as_user(mandate.user) if mandate else link.client


def is_in_reach(session: Session, app: Application, key: ResourceKey) -> bool:
    """With a kubeconfig, Kubernetes decides instead."""
    mandate = _mandate_of(session, app)
    return not mandate or mandate.reaches(key)


def child_app_name(session: Session, server: str, key: ResourceKey) -> str:
    """If this object of that cluster is an Application of this installation."""
    is_ours = key.group_kind == APPLICATION and server == IN_CLUSTER_SERVER and session.serves(key.namespace)
    return app_name(key, session.namespace) if is_ours else ""


async def checked_link(session: Session, cluster: Cluster) -> Link:
    """Only the replica that has an app there knows whether a cluster is down."""
    link = session.connections.to(cluster)
    if not cluster.is_own:
        await link.check_once()
    return link


def _mandate_of(session: Session, app: Application) -> Mandate | None:
    return session.controller.installation.subject(app) if session.controller else None
