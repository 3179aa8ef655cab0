"""Projects, repositories, credential templates, clusters and resource actions."""

from tiphys.server.api import catalog_actions, catalog_clusters, catalog_projects, catalog_repositories
from tiphys.server.api.endpoint import Endpoint

ENDPOINTS: tuple[Endpoint, ...] = (
    *catalog_projects.ENDPOINTS,
    *catalog_repositories.ENDPOINTS,
    *catalog_clusters.ENDPOINTS,
    *catalog_actions.ENDPOINTS,
)
