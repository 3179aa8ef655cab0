"""Large requests and replies share the event loop with the controller."""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from tiphys.host.concurrency import in_thread

T = TypeVar("T")

_TURN_SECONDS = 0.005
_SMALL_BYTES = 128 * 1024


async def gathered(pieces: Iterable[bytes]) -> list[bytes]:
    """Other tasks run while the pieces are made. Those of one turn are joined."""
    chunks, turn, started = [], [], time.monotonic()
    for piece in pieces:
        turn.append(piece)
        if time.monotonic() - started > _TURN_SECONDS:
            chunks.append(b"".join(turn))
            await asyncio.sleep(0)
            turn, started = [], time.monotonic()
    return [*chunks, b"".join(turn)]


async def parsed(data: bytes, parse: Callable[[bytes], T]) -> T:
    return parse(data) if len(data) <= _SMALL_BYTES else await in_thread(lambda: parse(data))
