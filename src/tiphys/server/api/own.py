"""The routes that Argo CD lacks."""

from tiphys.server.api.endpoint import Endpoint

ENDPOINTS: tuple[Endpoint, ...] = ()
