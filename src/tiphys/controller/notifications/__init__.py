"""Notifications."""

from tiphys.controller.events import Events
from tiphys.controller.installation import Installation
from tiphys.controller.replicas import Replicas
from tiphys.controller.world import World


class Notifier:
    def __init__(self, installation: Installation, world: World, events: Events, replicas: Replicas) -> None:
        self._installation, self._world, self._events, self._replicas = installation, world, events, replicas

    async def run(self) -> None:
        pass
