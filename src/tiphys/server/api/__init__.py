"""Every call of the API. The transports know only this list, and refuse what is not in it."""

from tiphys.server.api import accounts, app_sets, applications, catalog, own, system
from tiphys.server.api.endpoint import Endpoint

ENDPOINTS: tuple[Endpoint, ...] = (
    *system.ENDPOINTS,
    *accounts.ENDPOINTS,
    *applications.ENDPOINTS,
    *app_sets.ENDPOINTS,
    *catalog.ENDPOINTS,
    *own.ENDPOINTS,
)
