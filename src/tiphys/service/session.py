"""A user's connection to the cluster that holds the Applications."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from tiphys.kube.access import Access
from tiphys.kube.applications import Applications
from tiphys.kube.client import Client
from tiphys.kube.discovery import Discovery
from tiphys.kube.errors import ApiError
from tiphys.model.objects import dig


@dataclass(frozen=True)
class Session:
    client: Client
    namespace: str
    applications: Applications
    discovery: Discovery
    remark: Callable[[str], None]  # tells the user why a wait is long

    async def username(self) -> str:
        """As the API server knows the user."""
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        try:
            reply = await self.client.request("POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
        except ApiError:
            return "unknown"
        return str(dig(reply.body, "status", "userInfo", "username"))


@asynccontextmanager
async def open_session(
    access: Access, namespace: str, remark: Callable[[str], None] = lambda _: None
) -> AsyncIterator[Session]:
    async with Client(access) as client:
        yield Session(client, namespace, Applications(client, namespace), Discovery(client), remark)
