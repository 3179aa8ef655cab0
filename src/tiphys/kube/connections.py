"""One client for each cluster that apps deploy to, with the credentials in its Secret."""

import asyncio
import base64
import os
import re
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from tiphys.kube.access import Access, ExecPlugin
from tiphys.kube.client import Client
from tiphys.kube.credentials import Credentials
from tiphys.kube.discovery import Discovery
from tiphys.kube.errors import ClusterUnavailable
from tiphys.model.clusters import SERVER_ADDRESS, Cluster
from tiphys.model.errors import InvalidSpec, TiphysError
from tiphys.model.fields import Fields
from tiphys.model.masking import mask_text
from tiphys.model.objects import dig
from tiphys.model.packed import unpack

TRUSTED_PROGRAMS = "TIPHYS_EXEC_PROVIDERS"
ANSWER_SECONDS = 10
_EXEC_VERSION = "client.authentication.k8s.io/v1beta1"


class Link(NamedTuple):
    cluster: Cluster
    client: Client
    discovery: Discovery

    async def check_once(self) -> None:
        """For a command or a call, which cannot try again with more patience."""
        await self.check(ANSWER_SECONDS / 2, waits_for_login=not self.client.outage)

    async def check(self, seconds: float, *, waits_for_login: bool = False) -> None:
        """Anyone may ask for /version, so only /api tells whether the credentials still work."""
        try:
            if waits_for_login:  # a credential plugin has a limit of its own
                await self.client.log_in()
            async with asyncio.timeout(seconds):
                answer = await self.client.aside().get("/api")
        except (TiphysError, TimeoutError) as error:
            reason = mask_text(str(error)) or f"{mask_text(self.client.server)} did not answer in {seconds:g} s"
            raise ClusterUnavailable(f"{self.cluster} is unavailable: {reason}") from None
        if not dig(answer, "versions"):
            raise ClusterUnavailable(f"{self.cluster} is unavailable: it is not a Kubernetes API server")


class Connections:
    def __init__(self, home: Client, discovery: Discovery, *, is_controller: bool = False) -> None:
        self._home, self._discovery, self._is_controller = home, discovery, is_controller
        self._links: dict[str, Link] = {}

    def to(self, cluster: Cluster) -> Link:
        """After a change to the Secret, it is the same client with the new credentials."""
        if cluster.is_own and not (self._is_controller and "bearerToken" in cluster.config):
            return Link(cluster, self._home, self._discovery)
        link = self._links.get(cluster.server)
        if not link:
            client = Client(self._access(cluster))
            link = Link(cluster, client, Discovery(client))
        elif (link.cluster.config, link.cluster.is_from_git) != (cluster.config, cluster.is_from_git):
            link.client.use(self._access(cluster))
        self._links[cluster.server] = link = link._replace(cluster=cluster)
        return link

    def take_all_but(self, servers: Collection[str]) -> "Connections | None":
        """The others, for the caller to close."""
        others = Connections(self._home, self._discovery)
        others._links = {server: self._links.pop(server) for server in self._links.keys() - set(servers)}
        return others if others._links else None

    async def close(self) -> None:
        while self._links:
            await self._links.popitem()[1].client.close()

    def _access(self, cluster: Cluster) -> Access:
        try:
            access = access_to(cluster, may_run=self._is_controller and not cluster.is_from_git)
        except InvalidSpec as error:
            return Access("https://localhost", problem=f"the Secret {cluster.secret}: {error}")
        if cluster.is_own and not access.token:
            return self._home.access
        if cluster.is_own:
            nobody_else = replace(self._home.access, token_file=None, certificate=b"", key=b"", plugin=None)
            return replace(nobody_else, token=access.token)
        return access


def access_to(cluster: Cluster, *, may_run: bool) -> Access:
    """Unless it `may_run` any program, only those that the environment names. No error quotes a value."""
    if not SERVER_ADDRESS.fullmatch(cluster.server):
        raise InvalidSpec("server is not an address such as https://HOST:6443, with no login in it")
    try:
        config = Fields(unpack(cluster.config or "{}"), "config")
    except ValueError:
        raise InvalidSpec("config is not JSON") from None
    tls, token = config.child("tlsClientConfig"), config.text("bearerToken").strip()
    if not token.isascii() or not token.isprintable():
        raise InvalidSpec("config.bearerToken has a line break, or another character that no token has")
    if not re.fullmatch(r"([\w-]{1,63}(\.|$))*", tls.text("serverName"), re.ASCII):
        raise InvalidSpec(f"{tls.path}.serverName is malformed")
    access = Access(
        server=cluster.server,
        authority=_decoded(tls, "caData"),
        verifies=not tls.flag("insecure"),
        server_name=tls.text("serverName"),
        proxy=config.text("proxyUrl"),
        token=token,
        certificate=_decoded(tls, "certData"),
        key=_decoded(tls, "keyData"),
        plugin=_plugin(config, cluster, may_run=may_run),
    )
    if config.text("password") and not (access.token or access.certificate or access.plugin):
        raise InvalidSpec("config.password is not supported by Tiphys; use a token, a certificate or an exec provider")
    Credentials(access)  # reads the certificates
    return access


def _decoded(fields: Fields, name: str) -> bytes:
    try:
        return base64.b64decode(fields.text(name))
    except ValueError:
        raise InvalidSpec(f"{fields.path}.{name} is not base64") from None


def _plugin(config: Fields, cluster: Cluster, *, may_run: bool) -> ExecPlugin | None:
    if config.has("awsAuthConfig"):
        aws = config.child("awsAuthConfig")
        flags = {"cluster-name": "clusterName", "role-arn": "roleARN", "profile": "profile"}
        given = (f"--{flag}={aws.text(name)}" for flag, name in flags.items() if aws.text(name))
        return ExecPlugin(("aws", "eks", "get-token", "--output=json", *given), _EXEC_VERSION, {}, None, "")
    if not config.has("execProviderConfig"):
        return None
    provider = config.child("execProviderConfig")
    if not (command := provider.text("command")):
        raise InvalidSpec(f"{provider.path} has no command")
    if not may_run and command not in map(str.strip, os.environ.get(TRUSTED_PROGRAMS, "").split(",")):
        chooser = "a repository chose it" if cluster.is_from_git else "this is not the controller"
        raise InvalidSpec(
            f"Tiphys does not run {command}, since {chooser}; to allow it, name it in ${TRUSTED_PROGRAMS}"
        )
    described = {"server": cluster.server, "config": provider.raw.get("config")}
    described["certificate-authority-data"] = config.child("tlsClientConfig").text("caData")
    return ExecPlugin(
        command=(command, *provider.texts("args")),
        api_version=provider.text("apiVersion", _EXEC_VERSION),
        env=provider.text_map("env"),
        cluster=described if provider.flag("provideClusterInfo") else None,
        install_hint=provider.text("installHint"),
    )
