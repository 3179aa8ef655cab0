"""Waiting for the controller."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from tiphys.host.concurrency import background
from tiphys.kube.applications import application_from
from tiphys.kube.mirror import Mirror
from tiphys.model.application import REFRESH, Application
from tiphys.model.errors import TiphysError
from tiphys.service.apps import edit_app
from tiphys.service.session import Session

NextVersion = Callable[[], Awaitable[Application | None]]

_REFRESH_SECONDS = 120


@asynccontextmanager
async def follow_app(session: Session, name: str) -> AsyncIterator[NextVersion]:
    """Each call gives the app's next version, starting with the present one; None once it is gone."""
    versions: asyncio.Queue[Application | None] = asyncio.Queue()
    mirror = Mirror(
        session.client,
        session.applications.path(),
        application_from,
        lambda _, app: versions.put_nowait(app),
        query={"fieldSelector": f"metadata.name={name}"},
    )
    async with background(mirror.run()):
        await mirror.current()
        if versions.empty():
            versions.put_nowait(None)
        yield versions.get


async def refresh_app(session: Session, name: str, *, hard: bool = False, seconds: float = 0) -> Application:
    """Have the controller compare the app with Git now, and give the result."""
    seconds = seconds or _REFRESH_SECONDS
    asked = await edit_app(
        session, name, lambda _: {("metadata", "annotations", REFRESH): "hard" if hard else "normal"}
    )
    try:
        async with asyncio.timeout(seconds), follow_app(session, asked.name) as next_version:
            while app := await next_version():
                if REFRESH not in app.annotations:
                    return app
    except TimeoutError:
        raise TiphysError(f"{asked.name} was not refreshed within {seconds:g} s; is `tiphys serve` running?") from None
    raise TiphysError(f"the application {asked.name} was deleted")
