"""Argo CD's calls on applications."""

from tiphys.server.api.endpoint import Endpoint

ENDPOINTS: tuple[Endpoint, ...] = ()
