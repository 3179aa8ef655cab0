"""The version and the settings."""

from tiphys.server.api.endpoint import Endpoint

ENDPOINTS: tuple[Endpoint, ...] = ()
