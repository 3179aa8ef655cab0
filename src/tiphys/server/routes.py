"""What the listener answers. What is not one of these few paths is for the API or the pages."""

import asyncio
import functools
import logging
from collections.abc import Awaitable, Callable

from tiphys.controller.controller import Controller
from tiphys.model import limits
from tiphys.model.errors import TiphysError
from tiphys.model.packed import pack
from tiphys.server import grpc, rest
from tiphys.server.api import ENDPOINTS
from tiphys.server.dispatch import Dispatcher
from tiphys.server.listener import BodyTooLarge, ClientLeft, HttpRequest, Response, Streamed
from tiphys.server.openapi import openapi_document
from tiphys.service.webhooks import BadWebhook, receive_webhook

log = logging.getLogger(__name__)


Pages = Callable[[Dispatcher, HttpRequest], Awaitable[Response | Streamed]]


async def route(
    controller: Controller, dispatcher: Dispatcher, pages: Pages, request: HttpRequest
) -> Response | Streamed:
    if grpc.is_grpc(request):
        return await grpc.answer(dispatcher, request)
    if request.path not in _ROUTES:
        return await (rest.answer if request.path.startswith(("/api/", "/auth/")) else pages)(dispatcher, request)
    methods, handle = _ROUTES[request.path]
    if request.method not in methods:
        return Response(405, f"use {methods[0]}\n")
    return await handle(controller, request)


async def _alive(controller: Controller, request: HttpRequest) -> Response:
    return Response(200, "ok\n")


async def _ready(controller: Controller, request: HttpRequest) -> Response:
    permits = controller.permits
    await permits.known()
    problem = controller.installation.problem
    lines = [line for line in (permits.shortfall, problem) if line] or ["ok"]
    return Response(200 if permits.suffice and not problem else 503, "".join(f"{line}\n" for line in lines))


async def _metrics(controller: Controller, request: HttpRequest) -> Response:
    from tiphys.server.metrics import MEDIA, render_metrics  # a large import, which only a scrape needs

    return Response(200, await render_metrics(controller), MEDIA)


async def _openapi(controller: Controller, request: HttpRequest) -> Response:
    return Response(200, _packed_openapi(), "application/json")


@functools.cache
def _packed_openapi() -> bytes:
    return pack(openapi_document(ENDPOINTS))


async def _webhook(controller: Controller, request: HttpRequest) -> Response:
    try:
        async with asyncio.timeout(limits.WEBHOOK_SECONDS):
            await receive_webhook(controller, request.headers, await request.read(limits.WEBHOOK_BYTES))
    except BodyTooLarge as error:
        return Response(413, f"{error}\n")
    except (BadWebhook, ClientLeft) as error:
        log.info("a webhook was refused: %s", error)
        return Response(400, f"{error}\n")
    except TimeoutError:
        return Response(408, f"the webhook took longer than the limit of {limits.WEBHOOK_SECONDS} s\n")
    except TiphysError as error:
        log.warning("a webhook could not be checked: %s", error)
        return Response(503, "the webhook secret cannot be read; the log of Tiphys says why\n")
    return Response(200, "ok\n")


_ROUTES: dict[str, tuple[tuple[str, ...], Callable[[Controller, HttpRequest], Awaitable[Response]]]] = {
    "/healthz": (("GET", "HEAD"), _alive),
    "/readyz": (("GET", "HEAD"), _ready),
    "/metrics": (("GET", "HEAD"), _metrics),
    "/openapi.json": (("GET", "HEAD"), _openapi),
    "/swagger.json": (("GET", "HEAD"), _openapi),
    "/api/webhook": (("POST",), _webhook),
}
