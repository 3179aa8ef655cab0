"""A command's way to the service functions: straight with a kubeconfig, or through a server."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from typing import Any, Concatenate, ParamSpec, TypeVar, get_type_hints
from urllib.parse import quote

from tiphys.host.concurrency import background
from tiphys.kube.access import Access
from tiphys.kube.errors import ApiError, Unreachable
from tiphys.model.application import Application, place_of_app
from tiphys.model.errors import TiphysError
from tiphys.model.objects import Json, dig
from tiphys.model.packed import unpack
from tiphys.service.carrying import from_wire, to_wire
from tiphys.service.session import Session, open_session

P = ParamSpec("P")
T = TypeVar("T")


@asynccontextmanager
async def open_server_session(access: Access, remark: Callable[[str], None]) -> AsyncIterator[Session]:
    async with open_session(access, access.namespace, remark) as session:
        yield replace(session, is_remote=True)


async def ask(
    session: Session, function: Callable[Concatenate[Session, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
) -> T:
    if not session.is_remote:
        return await function(session, *args, **kwargs)
    _, *given = inspect.signature(function).bind(session, *args, **kwargs).arguments.items()
    arguments = {name: value.name if isinstance(value, Application) else to_wire(value) for name, value in given}
    with _in_our_words(session):
        reply = await session.client.request("POST", f"/api/v1/tiphys/{function.__name__}", {"arguments": arguments})
    result: T = from_wire(get_type_hints(function)["return"], reply.body.get("result"), "the server's reply")
    return result


async def log_in(session: Session, username: str, password: str) -> str:
    try:
        reply = await session.client.request("POST", "/api/v1/session", {"username": username, "password": password})
    except Unreachable as error:
        raise TiphysError("the user name or password is wrong" if "401" in str(error) else str(error)) from None
    return str(reply.body["token"])


async def log_out(session: Session) -> None:
    with _in_our_words(session):
        await session.client.request("DELETE", "/api/v1/session")


async def results_of(session: Session, path: str, query: dict[str, str]) -> AsyncIterator[Json]:
    """The messages of one of the server's streams."""
    with _in_our_words(session):
        async with session.client.stream(path, query) as lines:
            async for line in lines:
                message: Any = unpack(line) if line.strip() else {}
                if "error" in message:
                    raise TiphysError(str(dig(message, "error", "message") or message["error"]))
                if "result" in message:
                    yield message["result"]


def app_path(name: str, below: str) -> str:
    return f"/api/v1/applications/{quote(name, safe='')}/{below}"


@asynccontextmanager
async def follow_through_server(
    session: Session, name: str
) -> AsyncIterator[Callable[[], Awaitable[Application | None]]]:
    versions: asyncio.Queue[Application | None] = asyncio.Queue()
    namespace, bare = place_of_app(name, "")
    query = {"name": bare} | ({"appNamespace": namespace} if namespace else {})

    async def follow() -> None:
        is_lost = False
        while True:
            try:
                async for event in results_of(session, "/api/v1/stream/applications", query):
                    is_lost = False
                    versions.put_nowait(
                        None if event["type"] == "DELETED" else Application(event["application"], bool(namespace))
                    )
            except Unreachable as error:
                if not is_lost:
                    session.remark(f"{error}; still trying")
                is_lost = True
            except ApiError as error:
                if error.status not in (403, 404):
                    raise
                versions.put_nowait(None)
            await asyncio.sleep(1)

    async with background(follow()):
        yield versions.get


@contextmanager
def _in_our_words(session: Session) -> Iterator[None]:
    try:
        yield
    except Unreachable as error:
        if "401 Unauthorized" not in str(error):
            raise
        raise TiphysError(
            f"the login to {session.client.server} has expired or was revoked; run `tiphys login`"
        ) from None
