"""Every call of the API. The transports know only this list, and refuse what is not in it."""

from tiphys.server.api import accounts, applications, catalog, own, system
from tiphys.server.api.endpoint import Endpoint

ENDPOINTS: tuple[Endpoint, ...] = (
    *system.ENDPOINTS,
    *accounts.ENDPOINTS,
    *applications.ENDPOINTS,
    *catalog.ENDPOINTS,
    *own.ENDPOINTS,
)
