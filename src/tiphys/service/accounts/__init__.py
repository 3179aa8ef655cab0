"""Who is asking, and what they may do."""

import asyncio

from tiphys.controller.controller import Controller
from tiphys.service.errors import Unauthenticated
from tiphys.service.session import Caller


class Gate:
    """One for the server."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller

    async def run(self) -> None:
        """Until cancelled."""
        await asyncio.Event().wait()

    async def caller_for(self, token: str) -> Caller:
        """Raises Unauthenticated. It is quick, since every call asks, and each open stream asks again and again."""
        raise Unauthenticated("no session information")
