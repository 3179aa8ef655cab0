"""Asks a Git repository, a chart repository or an OCI registry whether it accepts a login. It downloads no content."""

import re
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import urlencode

from tiphys.host.concurrency import in_thread
from tiphys.model.errors import TiphysError
from tiphys.model.limits import MIB
from tiphys.model.logins import Login
from tiphys.model.masking import mask_text
from tiphys.service.catalog.connections import SUCCESSFUL, Connection
from tiphys.sources.chart_hosts import chart_host
from tiphys.sources.remote import Address
from tiphys.sources.repository import Repository
from tiphys.sources.web import Site

_ANY_CHART = "any-chart"  # an index is read whole, whichever chart is asked for


@dataclass(frozen=True)
class RepositoryProbe:
    url: str
    type: str  # git, helm or oci
    login: Login

    async def ask(self) -> Connection:
        try:
            await self._ask()
        except (TiphysError, ValueError) as error:
            raise TiphysError(mask_text(str(error), self.login.secrets)) from None
        return Connection(SUCCESSFUL)

    async def _ask(self) -> None:
        if self.login.unsupported:
            raise TiphysError(f"{self.login.unsupported} is not supported by Tiphys")
        if self.type == "git":
            await self._list_refs()
        elif self.type == "helm" and self.url.startswith(("http://", "https://")):
            await in_thread(chart_host(self.url, _ANY_CHART, self.login).versions)
        else:
            await in_thread(self._greet_registry)

    async def _list_refs(self) -> None:
        # Not in the cache, where a long fetch by someone else would look like a repository that does not answer.
        with tempfile.TemporaryDirectory(prefix="tiphys-probe-", ignore_cleanup_errors=True) as folder:
            repository = Repository(Address(self.url, "", self.login), Path(folder), lambda _: None)
            await repository.relist(time.monotonic())
            if repository.failures:
                await repository.resolve("HEAD", listed_after=0)  # raises why, and fetches nothing

    def _greet_registry(self) -> None:
        """A registry's address need not name a repository in it, so this goes no further than logging in."""
        host = self.url.rpartition("://")[2].partition("/")[0]
        host = "registry-1.docker.io" if host == "docker.io" else host
        site = Site(f"{'http' if self.login.plain_http else 'https'}://{host}/v2/", self.login)
        reply = site.get(site.url, MIB, site.authorization)
        challenge = reply.headers.get("WWW-Authenticate", "")
        fields = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        wants_token = reply.status == 401 and challenge.lower().startswith("bearer") and "realm" in fields
        if not wants_token or self.login.bearer_token:
            site.checked(site.url, reply)
        elif self.login.password:
            realm = fields["realm"]
            if not self.login.plain_http and not realm.startswith("https:"):
                raise site.failure(realm, "the registry's token service does not use TLS")
            query = urlencode({"service": fields.get("service", "")})
            replace(site, url=realm).download(f"{realm}{'&' if '?' in realm else '?'}{query}", MIB)
