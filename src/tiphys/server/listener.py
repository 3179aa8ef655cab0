"""One port for HTTP/1.1 and HTTP/2, with or without TLS. Owns hypercorn."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import hypercorn.asyncio
import hypercorn.config

from tiphys.model.errors import TiphysError
from tiphys.model.limits import in_mib

log = logging.getLogger(__name__)


class Response(NamedTuple):
    status: int
    text: str


class Tls(NamedTuple):
    certificate: Path
    key: Path


class BodyTooLarge(TiphysError):
    pass


@dataclass(frozen=True)
class HttpRequest:
    method: str
    path: str
    query: str
    headers: Mapping[str, str]
    _receive: Callable[[], Awaitable[Mapping[str, Any]]]

    async def read(self, most_bytes: int) -> bytes:
        declared = self.headers.get("content-length", "")
        body, more = bytearray(), True
        too_large = declared.isdecimal() and int(declared[:20]) > most_bytes
        while more and not too_large:
            message = await self._receive()
            body += message.get("body", b"")
            more, too_large = message.get("more_body", False), len(body) > most_bytes
        if too_large:
            raise BodyTooLarge(f"the body is larger than the limit of {in_mib(most_bytes)}")
        return bytes(body)


Handler = Callable[[HttpRequest], Awaitable[Response]]


def bind(address: str) -> socket.socket:
    """`HOST:PORT`; with no host, every interface."""
    host, _, port = address.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise TiphysError(f"{address!r} is not an address such as 127.0.0.1:8080")
    host = host.strip("[]")
    try:
        return socket.create_server((host, int(port)), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise TiphysError(f"cannot listen on {address}: {error.strerror}") from None


async def listen(bound: socket.socket, handle: Handler, tls: Tls | None = None) -> None:
    """Serve until cancelled."""
    config = hypercorn.config.Config()
    config.bind = [f"fd://{bound.detach()}"]
    # The argocd client cannot reopen a connection, so none may be closed for being idle or much used.
    config.keep_alive_timeout = 86400
    config.keep_alive_max_requests = 2**31
    # Browsers stay on HTTP/1.1, which has back-pressure here; gRPC clients still get HTTP/2.
    config.alpn_protocols = ["http/1.1", "h2"]
    config.graceful_timeout = 0.5
    config.include_server_header = False
    config.errorlog = logging.getLogger("hypercorn.error")
    if tls:
        config.certfile, config.keyfile = map(str, tls)
    stop = asyncio.Event()
    asyncio.get_running_loop().set_exception_handler(_log_briefly)
    # Without a trigger of ours, hypercorn would take over the signals.
    serving = asyncio.create_task(
        hypercorn.asyncio.serve(_asgi(handle), config, shutdown_trigger=stop.wait, mode="asgi")
    )
    try:
        await asyncio.shield(serving)
    except (ssl.SSLError, FileNotFoundError) as error:
        raise TiphysError(f"cannot use the certificate and key for the listener: {error}") from None
    finally:
        # hypercorn reports each idle connection that it cuts off as an error, with a traceback.
        asyncio.get_running_loop().set_exception_handler(lambda *_: None)
        stop.set()
        await asyncio.wait([serving], timeout=1)
        serving.cancel()


def _log_briefly(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """What a client sends must not put a traceback in the log."""
    if "client_connected_cb" in context["message"] or "connection_made" in context["message"]:
        log.info("a connection was dropped after a malformed request")
    else:
        loop.default_exception_handler(context)


def _asgi(handle: Handler) -> Any:
    async def application(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] == "lifespan":
            for _ in ("startup", "shutdown"):
                await send({"type": f"{(await receive())['type']}.complete"})
        elif scope["type"] == "http":
            headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
            query = scope["query_string"].decode("latin-1")
            response = await handle(HttpRequest(scope["method"], scope["path"], query, headers, receive))
            body = response.text.encode()
            plain_text = [(b"content-type", b"text/plain; charset=utf-8"), (b"x-content-type-options", b"nosniff")]
            length = (b"content-length", str(len(body)).encode())
            await send({"type": "http.response.start", "status": response.status, "headers": [*plain_text, length]})
            await send({"type": "http.response.body", "body": body})
        else:
            await send({"type": "websocket.close"})

    return application
