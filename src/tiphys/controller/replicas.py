"""Sharing the apps between the processes that serve one namespace."""

from collections.abc import Callable


class Replicas:
    def __init__(self) -> None:
        self.listeners: set[Callable[[], None]] = set()  # told when what this replica owns may have changed

    def owns(self, name: str) -> bool:
        """Whether this replica may act on it right now. Ask again before each write."""
        return True
