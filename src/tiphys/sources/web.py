"""Downloads, with a login that goes only to the origin that it is for. Calls block, so make them from a thread."""

import http.client
import re
import ssl
import tempfile
import time
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from email.message import Message
from typing import NamedTuple
from urllib.parse import unquote, urljoin, urlsplit

from tiphys.model import limits
from tiphys.model.errors import LimitExceeded, RepositoryUnavailable
from tiphys.model.logins import Login
from tiphys.model.masking import mask_text

_MOST_REDIRECTS = 10


class Reply(NamedTuple):
    status: int
    headers: Message
    body: bytes


@dataclass(frozen=True)
class Site:
    url: str
    login: Login

    @property
    def authorization(self) -> str:
        if self.login.bearer_token:
            return f"Bearer {self.login.bearer_token}"
        address = urlsplit(self.url)
        in_url = Login(username=unquote(address.username or ""), password=unquote(address.password or ""))
        return next((f"Basic {login.basic}" for login in (self.login, in_url) if login.password), "")

    def download(self, url: str, most_bytes: int) -> bytes:
        return self.checked(url, self.get(url, most_bytes, self.authorization)).body

    def get(self, url: str, most_bytes: int, authorization: str, headers: Mapping[str, str] | None = None) -> Reply:
        try:
            for redirects in range(_MOST_REDIRECTS):
                is_home = _origin(url) == _origin(self.url) or (self.login.passes_on and not redirects)
                proof = {"Authorization": authorization} if authorization and is_home else {}
                reply = self._request(url, {"User-Agent": "tiphys", **(headers or {}), **proof}, most_bytes, is_home)
                if reply.status not in (301, 302, 303, 307, 308):
                    return reply
                url = urljoin(url, reply.headers.get("Location", ""))
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise self.failure(url, str(getattr(error, "reason", error))) from None
        raise self.failure(url, "it redirects without end")

    def checked(self, url: str, reply: Reply) -> Reply:
        if reply.status in (401, 403):
            reason = "it asks for credentials"
            if _origin(url) != _origin(self.url) and not self.login.passes_on:
                reason += "; helm.passCredentials would send it those of the repository"
            elif self.login.has_credentials:
                reason = f"it refuses the credentials in the Secret {self.login.secret}"
            raise self.failure(url, f"HTTP {reply.status}: {reason}")
        if reply.status >= 400:
            raise self.failure(url, f"HTTP {reply.status}")
        return reply

    def failure(self, url: str, reason: str) -> RepositoryUnavailable:
        # A query may hold a signature.
        return RepositoryUnavailable(mask_text(f"cannot read {url.partition('?')[0]}: {reason}", self.login.secrets))

    def _request(self, url: str, headers: dict[str, str], most_bytes: int, is_home: bool) -> Reply:
        scheme, host, _ = _origin(url)
        if scheme not in ("http", "https"):
            raise ValueError("it is not an http or https address")
        opener = urllib.request.OpenerDirector()  # with no handler for errors or redirects: those are ours to judge
        opener.add_handler(urllib.request.ProxyHandler(self._proxies(host)))
        opener.add_handler(urllib.request.HTTPHandler())
        if scheme == "https":
            opener.add_handler(urllib.request.HTTPSHandler(context=self._tls(is_home)))
        deadline, body = time.monotonic() + limits.FETCH_SECONDS, bytearray()
        with opener.open(
            urllib.request.Request(re.sub(r"(?<=://)[^/]*@", "", url, count=1), headers=headers),
            timeout=limits.GIT_SILENCE_SECONDS,
        ) as response:
            while chunk := response.read1(limits.MIB):
                body += chunk
                if len(body) > most_bytes:
                    raise LimitExceeded(
                        f"it is larger than the limit of {limits.in_mib(most_bytes)}", mask_text(url.partition("?")[0])
                    )
                if time.monotonic() > deadline:
                    raise TimeoutError(f"it took longer than the limit of {limits.FETCH_SECONDS} s")
            if response.length:
                raise ConnectionError("the reply was cut short")
            return Reply(response.status, response.headers, bytes(body))

    def _proxies(self, host: str) -> dict[str, str] | None:
        """None leaves it to the environment."""
        if not self.login.proxy:
            return None
        exempt = [name.strip().lstrip(".") for name in self.login.no_proxy.split(",") if name.strip()]
        is_exempt = any(name == "*" or f".{host}".endswith(f".{name}") for name in exempt)
        return {} if is_exempt else dict.fromkeys(("http", "https"), self.login.proxy)

    def _tls(self, is_home: bool) -> ssl.SSLContext:
        context = ssl.create_default_context()
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if self.login.authority:
            context.load_verify_locations(cadata=self.login.authority)
        if self.login.insecure:
            context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if self.login.client_certificate and is_home:
            with tempfile.NamedTemporaryFile("w") as file:
                file.write(self.login.client_certificate)
                file.flush()
                context.load_cert_chain(file.name, password="")
        return context


def _origin(url: str) -> tuple[str, str, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
