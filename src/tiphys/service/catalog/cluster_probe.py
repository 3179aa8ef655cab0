"""Asks a cluster for its version, with the credentials in its Secret."""

from dataclasses import dataclass, field

from tiphys.kube.client import Client
from tiphys.kube.connections import access_to
from tiphys.model.application import IN_CLUSTER_SERVER
from tiphys.model.clusters import Cluster
from tiphys.model.errors import TiphysError
from tiphys.model.limits import shorten
from tiphys.model.masking import mask_text
from tiphys.model.objects import dig
from tiphys.service.catalog.connections import SUCCESSFUL, Connection


@dataclass(frozen=True)
class ClusterProbe:
    server: str
    config: str = field(repr=False)
    own_client: Client
    may_run: bool  # its exec provider, as the controller would

    async def ask(self) -> Connection:
        if self.server == IN_CLUSTER_SERVER:
            return Connection(SUCCESSFUL, version=await _version(self.own_client))
        access = access_to(Cluster(self.server, "", config=self.config), may_run=self.may_run)
        try:
            async with Client(access) as client:
                return Connection(SUCCESSFUL, version=mask_text(await _version(client), [access.token]))
        except TiphysError as error:
            raise TiphysError(mask_text(str(error), [access.token])) from None
        except ValueError:
            raise TiphysError("its address is malformed") from None


async def _version(client: Client) -> str:
    version = dig(await client.get("/version"), "gitVersion")
    if not isinstance(version, str):
        raise TiphysError(f"{client.server} is not a Kubernetes API server")
    return shorten(version, 100)
