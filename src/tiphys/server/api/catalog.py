"""Projects, repositories and clusters."""

from tiphys.server.api.endpoint import Endpoint

ENDPOINTS: tuple[Endpoint, ...] = ()
