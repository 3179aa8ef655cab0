"""One HTTP request that follows no redirect, so its credentials go nowhere else."""

import asyncio
import http.client
import ssl
import time
import urllib.error
import urllib.request
from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from tiphys.host.concurrency import in_thread
from tiphys.model.errors import TiphysError
from tiphys.model.limits import MIB


class NoAnswer(TiphysError):
    """Its text never quotes the address."""


class Answer(NamedTuple):
    status: int
    retry_after: str
    body: bytes


async def call(
    method: str, url: str, headers: Mapping[str, str], body: bytes, *, seconds: float, is_insecure: bool
) -> Answer:
    try:
        # http.client would write Latin-1, or refuse.
        encoded = {name: value.encode().decode("latin-1") for name, value in headers.items()}
        request = urllib.request.Request(url, body or None, encoded, method=method)
        async with asyncio.timeout(seconds):
            return await in_thread(lambda: _send(request, seconds, is_insecure))
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        if isinstance(cause, TimeoutError):
            raise NoAnswer(f"it did not answer within {seconds:g} s") from None
        if isinstance(cause, ssl.SSLCertVerificationError):
            raise NoAnswer("its certificate cannot be verified") from None
        raise NoAnswer(f"it cannot be reached: {getattr(cause, 'strerror', None) or type(cause).__name__}") from None


def _send(request: urllib.request.Request, seconds: float, is_insecure: bool) -> Answer:
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler())
    opener.add_handler(urllib.request.HTTPHandler())
    if request.type == "https":
        opener.add_handler(urllib.request.HTTPSHandler(context=_tls(is_insecure)))
    deadline, body = time.monotonic() + seconds, b""
    with opener.open(request, timeout=seconds) as response:
        while len(body) < MIB and time.monotonic() < deadline and (chunk := response.read1(MIB)):
            body += chunk
        return Answer(response.status, response.headers.get("Retry-After", ""), body)


@cache
def _tls(is_insecure: bool) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if is_insecure:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
