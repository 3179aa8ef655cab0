"""Pausing and resuming an app's automation."""

import math
import time

from tiphys.model.application import PAUSE, Application
from tiphys.model.errors import TiphysError
from tiphys.model.pause import Pause, pause_at
from tiphys.service.apps import edit_app
from tiphys.service.session import Session

_LONGEST_DAYS, _LONGEST_REASON = 30, 500


async def pause_app(session: Session, name: str, seconds: float, reason: str) -> Pause:
    """It takes the place of any earlier pause."""
    if not 0 < seconds <= _LONGEST_DAYS * 86400:
        raise TiphysError(
            f"a pause lasts from 1s to {_LONGEST_DAYS}d; to stop automation for good, change the app's syncPolicy"
        )
    if len(reason) > _LONGEST_REASON:
        raise TiphysError(f"the reason is longer than the limit of {_LONGEST_REASON} characters")
    now = time.time()
    text = reason.encode(errors="replace").decode()
    pause = Pause(await session.username(), text, int(now), math.ceil(now + seconds))
    await edit_app(
        session,
        name,
        lambda _: {("metadata", "annotations", PAUSE): pause.to_annotation()},
        deed=f"had its automation {pause}",
    )
    return pause


async def resume_app(session: Session, app: Application) -> bool:
    """Whether it was paused."""
    await edit_app(
        session, app.name, lambda _: {("metadata", "annotations", PAUSE): None}, deed="resumed its automation"
    )
    return pause_at(app, time.time()) is not None
