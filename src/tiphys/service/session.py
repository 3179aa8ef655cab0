"""A user's connection to the cluster that holds the Applications."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from tiphys.kube.access import Access
from tiphys.kube.applications import Applications
from tiphys.kube.client import Client
from tiphys.kube.connections import Connections
from tiphys.kube.discovery import Discovery
from tiphys.kube.errors import ApiError
from tiphys.model.application import Application
from tiphys.model.objects import Json, dig
from tiphys.service.errors import PermissionDenied

if TYPE_CHECKING:
    from tiphys.controller.controller import Controller


class Caller(Protocol):
    """Who is asking the API server."""

    @property
    def name(self) -> str: ...

    def may(self, resource: str, action: str, subject: str) -> bool:
        """In the words of argocd-rbac-cm, by the policy as it is now."""


@dataclass(frozen=True)
class Session:
    """With a kubeconfig, Kubernetes checks the user's rights. In the server the client is the controller's own, so
    every action must `require` its right of the caller."""

    client: Client
    namespace: str
    applications: Applications
    discovery: Discovery
    connections: Connections  # to the clusters that apps deploy to
    remark: Callable[[str], None]  # tells the user why a wait is long
    caller: Caller | None = None
    controller: "Controller | None" = None  # only in the server
    is_remote: bool = False  # the client is for `tiphys serve`, and only service.through_server may use it

    def serves(self, namespace: str) -> bool:
        """Whether an Application there can be one of this installation. A command does not check."""
        return (
            namespace == self.namespace or not self.controller or self.controller.installation.guests.admits(namespace)
        )

    def may(self, resource: str, action: str, subject: str) -> bool:
        return self.caller.may(resource, action, subject) if self.caller else self.controller is None

    def require(self, resource: str, action: str, subject: str) -> None:
        if not self.may(resource, action, subject):
            raise PermissionDenied(f"permission denied: {resource}, {action}, {subject}")

    def may_on(self, app: Application, action: str, resource: str = "applications") -> bool:
        return self.may(resource, action, f"{app.project}/{app.name}")

    def require_on(self, app: Application, action: str, resource: str = "applications") -> None:
        self.require(resource, action, f"{app.project}/{app.name}")

    def audit(self, about: Json, reason: str, deed: str) -> None:
        """An Event about this object: the caller's name, then `deed`. Only the server records one."""
        if self.controller and self.caller:
            self.controller.events.emit_about(about, reason, f"{self.caller.name} {deed}", user=self.caller.name)

    async def username(self) -> str:
        """The caller, or else the user as the API server knows them."""
        if self.caller:
            return self.caller.name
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
        discovery = Discovery(client)
        connections = Connections(client, discovery)
        try:
            yield Session(client, namespace, Applications(client, namespace), discovery, connections, remark)
        finally:
            await connections.close()


def server_session(controller: "Controller", caller: Caller | None) -> Session:
    """With no caller, nothing is allowed."""
    world, applications = controller.world, controller.installation.api
    return Session(
        world.client,
        applications.namespace,
        applications,
        world.discovery,
        controller.sites.connections,
        lambda _: None,
        caller,
        controller,
    )


async def namespace_of(session: Session) -> str:
    return session.namespace
