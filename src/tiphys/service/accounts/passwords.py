"""Password hashes."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import bcrypt

MOST_BYTES = 72  # bcrypt reads no more

_COST = 10
_DECOY = bcrypt.gensalt(_COST)
# A thread of its own: a flood of logins takes one core at most, and holds up no render.
_WORKER = ThreadPoolExecutor(1, "bcrypt")


async def hash_password(password: str) -> str:
    loop = asyncio.get_running_loop()
    return (await loop.run_in_executor(_WORKER, bcrypt.hashpw, _bytes(password), bcrypt.gensalt(_COST))).decode()


async def is_password(password: str, hashed: str) -> bool:
    """It takes as long when there is no hash, so that the time does not tell which accounts exist."""
    return await asyncio.get_running_loop().run_in_executor(_WORKER, _check, _bytes(password), hashed.encode())


def _check(password: bytes, hashed: bytes) -> bool:
    try:
        return bcrypt.checkpw(password, hashed) and bool(password)
    except ValueError:
        bcrypt.hashpw(password, _DECOY)
        return False


def _bytes(password: str) -> bytes:
    return password.encode(errors="replace")[:MOST_BYTES]
