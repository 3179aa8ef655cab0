"""Sessions and accounts."""

from tiphys.server.api.endpoint import Endpoint

ENDPOINTS: tuple[Endpoint, ...] = ()
