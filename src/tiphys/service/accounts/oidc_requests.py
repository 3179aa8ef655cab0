"""Requests to an OpenID Connect provider."""

import asyncio
import http.client
import ssl
import urllib.request
from urllib.parse import urlencode

from tiphys.host.concurrency import in_thread
from tiphys.model.limits import MIB
from tiphys.model.objects import Json
from tiphys.model.packed import unpack
from tiphys.service.accounts.oidc_config import OidcConfig
from tiphys.service.errors import Unauthenticated

_SECONDS = 10


async def ask(config: OidcConfig, url: str, form: dict[str, str] | None = None, authorization: str = "") -> Json:
    """A POST if there is a form. No redirect is followed, so the client secret goes nowhere else."""
    headers = {"User-Agent": "tiphys", "Accept": "application/json"}
    headers |= {"Authorization": authorization} if authorization else {}
    try:
        request = urllib.request.Request(checked_url(config, url), urlencode(form).encode() if form else None, headers)
        async with asyncio.timeout(_SECONDS):
            status, content = await in_thread(lambda: _send(config, request))
    except (OSError, ValueError, http.client.HTTPException) as error:
        reason = getattr(error, "reason", None) or type(error).__name__
        raise Unauthenticated(f"the identity provider cannot be reached: {reason}") from None
    reply = _parse(content)
    if status != 200 or not reply:
        raise Unauthenticated(f"the identity provider answered HTTP {status}: {error_code(reply.get('error'))}")
    return reply


def checked_url(config: OidcConfig, url: object) -> str:
    schemes = ("https://", "http://") if config.issuer.startswith("http://") else ("https://",)
    if not isinstance(url, str) or not url.startswith(schemes) or not (url.isascii() and url.isprintable()):
        raise Unauthenticated("the identity provider's description lacks an https address")
    return url


def error_code(code: object) -> str:
    """Only a word such as `access_denied`: longer text may quote what we sent, or be a stranger's."""
    return code if isinstance(code, str) and code.isidentifier() and len(code) < 40 else "no usable reply"


def _send(config: OidcConfig, request: urllib.request.Request) -> tuple[int, bytes]:
    context = ssl.create_default_context(cadata=config.authority or None)
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if config.is_insecure:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    opener.add_handler(urllib.request.HTTPSHandler(context=context))
    with opener.open(request, timeout=_SECONDS) as response:
        return response.status, response.read(MIB)


def _parse(content: bytes) -> Json:
    try:
        reply = unpack(content)
    except ValueError:
        return {}
    return reply if isinstance(reply, dict) else {}
