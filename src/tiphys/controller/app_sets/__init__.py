"""ApplicationSets."""

from tiphys.controller.events import Events
from tiphys.controller.installation import Installation
from tiphys.controller.replicas import Replicas
from tiphys.controller.world import World

USER_PREFIX = "set:"  # of a set's name among the users of a repository, and among what replicas own


class AppSets:
    def __init__(self, installation: Installation, world: World, events: Events, replicas: Replicas) -> None:
        self._installation, self._world, self._events, self._replicas = installation, world, events, replicas

    async def run(self) -> None:
        pass

    def on_repository(self, user: str) -> None:
        """A repository that this user reads has news, or has been polled."""
