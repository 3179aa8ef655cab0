"""The controller and its listener, in one process."""

import asyncio
import functools
import logging
import socket
import tempfile
from pathlib import Path

from tiphys.controller.controller import Controller
from tiphys.host.concurrency import background
from tiphys.host.folders import cache_folder
from tiphys.kube.access import Access
from tiphys.kube.client import Client
from tiphys.model.errors import TiphysError
from tiphys.model.settings import HealthScript
from tiphys.server.api import ENDPOINTS
from tiphys.server.dispatch import Dispatcher
from tiphys.server.listener import Tls, listen
from tiphys.server.routes import route
from tiphys.service.accounts import Gate
from tiphys.service.session import server_session

log = logging.getLogger(__name__)


async def serve(
    access: Access, namespace: str, bound: socket.socket, health_scripts: tuple[HealthScript, ...], *, plaintext: bool
) -> None:
    """Run until cancelled."""
    async with Client(access) as client:
        controller = Controller(client, namespace, cache_folder(), health_scripts)
        gate = Gate(controller)
        dispatcher = Dispatcher(ENDPOINTS, gate, functools.partial(server_session, controller))
        async with controller.running(), background(gate.run()):
            with tempfile.TemporaryDirectory(prefix="tiphys-tls-") as private:
                tls = None if plaintext else await _certificate(controller, Path(private))
                host, port = bound.getsockname()[:2]
                scheme = "http" if plaintext else "https"
                log.info(
                    "reconciling the namespace %s of %s; listening on %s://%s:%d",
                    namespace,
                    access.server,
                    scheme,
                    host,
                    port,
                )
                await listen(bound, functools.partial(route, controller, dispatcher), tls)


async def _certificate(controller: Controller, folder: Path) -> Tls:
    """The one in argocd-secret, which webhook senders may already trust; else a new self-signed one."""
    tls = Tls(folder / "tls.crt", folder / "tls.key")
    try:
        async with asyncio.timeout(10):
            stored = await controller.installation.secret_values(*(path.name for path in tls))
    except (TiphysError, TimeoutError):
        stored = {}
    if len(stored) == len(tls):
        for path in tls:
            path.write_bytes(stored[path.name])
    else:
        from tiphys.host.certificates import write_self_signed  # a large import that most runs do not need

        write_self_signed(*tls)
    return tls
