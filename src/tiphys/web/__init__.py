"""The pages. They call the same service functions as the API, with the same rights."""

from typing import TYPE_CHECKING

from tiphys.server.listener import HttpRequest, Response, Streamed

if TYPE_CHECKING:
    from tiphys.server.dispatch import Dispatcher


async def answer(dispatcher: "Dispatcher", request: HttpRequest) -> Response | Streamed:
    from tiphys.web import site  # a large import, which only a browser needs

    return await site.answer(dispatcher, request)
