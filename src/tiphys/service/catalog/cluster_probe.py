"""Asks a cluster for its version, with the credentials in its Secret."""

import base64
from dataclasses import dataclass, field

from tiphys.kube.access import Access
from tiphys.kube.client import Client
from tiphys.model.application import IN_CLUSTER_SERVER
from tiphys.model.errors import TiphysError
from tiphys.model.fields import Fields
from tiphys.model.limits import shorten
from tiphys.model.masking import mask_text
from tiphys.model.objects import dig
from tiphys.model.packed import unpack
from tiphys.service.catalog.cluster_fields import PROGRAMS
from tiphys.service.catalog.connections import SUCCESSFUL, UNKNOWN, Connection


@dataclass(frozen=True)
class ClusterProbe:
    server: str
    config: str = field(repr=False)
    own_client: Client

    async def ask(self) -> Connection:
        if self.server == IN_CLUSTER_SERVER:
            return Connection(SUCCESSFUL, version=await _version(self.own_client))
        try:
            config = Fields(unpack(self.config or "{}"), "config")
        except ValueError:
            raise TiphysError("the config in its Secret is not JSON") from None
        if named := next((name for name in (*PROGRAMS, "password") if config.raw.get(name)), ""):
            return Connection(UNKNOWN, f"not checked: Tiphys does not log in with {named}")
        token = config.text("bearerToken")
        try:
            async with Client(self._access(config)) as client:
                return Connection(SUCCESSFUL, version=mask_text(await _version(client), [token]))
        except TiphysError as error:
            raise TiphysError(mask_text(str(error), [token])) from None
        except ValueError:
            raise TiphysError("its address, token or certificates are malformed") from None

    def _access(self, config: Fields) -> Access:
        tls = config.child("tlsClientConfig")
        return Access(
            server=self.server,
            authority=base64.b64decode(tls.text("caData")),
            verifies=not tls.flag("insecure"),
            server_name=tls.text("serverName"),
            proxy=config.text("proxyUrl"),
            token=config.text("bearerToken"),
            certificate=base64.b64decode(tls.text("certData")),
            key=base64.b64decode(tls.text("keyData")),
        )


async def _version(client: Client) -> str:
    version = dig(await client.get("/version"), "gitVersion")
    if not isinstance(version, str):
        raise TiphysError(f"{client.server} is not a Kubernetes API server")
    return shorten(version, 100)
