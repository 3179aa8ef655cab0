"""What all transports share: who is calling, how much they may send, and the life of a stream."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from dataclasses import replace

from tiphys.model.objects import Json
from tiphys.server import limits, pacing
from tiphys.server.api.cookies import session_token
from tiphys.server.api.endpoint import Call, Endpoint
from tiphys.server.failures import TooSlow
from tiphys.server.listener import HttpRequest
from tiphys.server.router import Router
from tiphys.service.accounts import Gate
from tiphys.service.errors import TooMany, Unauthenticated
from tiphys.service.session import Caller, Session


class _End:
    pass


class Dispatcher:
    def __init__(
        self, endpoints: Sequence[Endpoint], gate: Gate, session_for: Callable[[Caller | None], Session]
    ) -> None:
        self.rpcs = {endpoint.rpc: endpoint for endpoint in endpoints if endpoint.rpc}
        self.router = Router(endpoints)
        self._gate, self._session_for = gate, session_for
        self._streams: Counter[str] = Counter()

    async def admit(self, endpoint: Endpoint, request: HttpRequest) -> Call:
        """A call whose request is still empty: nothing is read from a client that may not call."""
        token = token_in_headers(request) or session_token(request.headers.get("cookie", ""))
        caller = None
        try:
            caller = await self._gate.caller_for(token)
        except Unauthenticated:
            if not endpoint.is_public:
                raise
        return Call({}, self._session_for(caller), self._gate, token, request.peer, request.is_tls, request.headers)

    async def read(self, call: Call, request: HttpRequest, parse: Callable[[bytes], Json]) -> Call:
        most = limits.REQUEST_BYTES if call.session.caller else limits.ANONYMOUS_REQUEST_BYTES
        try:
            async with asyncio.timeout(limits.REQUEST_SECONDS):
                body = await request.read(most)
        except TimeoutError:
            raise TooSlow(f"the request took longer than the limit of {limits.REQUEST_SECONDS} s") from None
        return replace(call, request=await pacing.parsed(body, parse))

    async def stream(self, endpoint: Endpoint, call: Call) -> AsyncGenerator[Json | None, None]:
        """The endpoint's messages, for as long as the token holds. None marks each pause without one."""
        # The endpoint runs in one task of its own, as its time-outs and task groups need, and one message ahead.
        waiting: asyncio.Queue[Json | Exception | _End] = asyncio.Queue(1)
        with self._counted(call):
            producer = asyncio.create_task(_produce(endpoint, call, waiting.put))
            try:
                checked_at = time.monotonic()
                while not isinstance(item := await _next_or_none(waiting), _End):
                    if isinstance(item, Exception):
                        raise item
                    if call.session.caller and time.monotonic() - checked_at >= limits.TOKEN_RECHECK_SECONDS:
                        await self._gate.caller_for(call.token)
                        checked_at = time.monotonic()
                    yield item
            finally:
                producer.cancel()
                await asyncio.wait([producer])

    @contextlib.contextmanager
    def _counted(self, call: Call) -> Iterator[None]:
        name = call.session.caller.name if call.session.caller else ""
        if self._streams.total() >= limits.STREAMS:
            raise TooMany(f"the server has reached its limit of {limits.STREAMS} open streams")
        if self._streams[name] >= limits.STREAMS_OF_ONE_CALLER:
            raise TooMany(f"you have reached the limit of {limits.STREAMS_OF_ONE_CALLER} open streams for one user")
        self._streams[name] += 1
        try:
            yield
        finally:
            self._streams -= Counter([name])


def token_in_headers(request: HttpRequest) -> str:
    scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
    return request.headers.get("token") or (bearer.strip() if scheme.lower() == "bearer" else "")


async def _produce(endpoint: Endpoint, call: Call, put: Callable[[Json | Exception | _End], Awaitable[None]]) -> None:
    assert endpoint.stream
    try:
        messages = endpoint.stream(call)
        try:
            async for message in messages:
                await put(message)
        finally:
            if isinstance(messages, AsyncGenerator):
                await messages.aclose()
    except Exception as error:
        # After a cancellation nobody is left to take it.
        if not ((task := asyncio.current_task()) and task.cancelling()):
            await put(error)
    else:
        await put(_End())


async def _next_or_none(waiting: "asyncio.Queue[Json | Exception | _End]") -> Json | Exception | _End | None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(limits.TOKEN_RECHECK_SECONDS):
            return await waiting.get()
    return None
