"""A run's own writes come back as news of its app. Such wakes are held, and dropped if the run has seen everything."""

import contextlib
from collections.abc import Callable, Iterator
from enum import Enum


class News(Enum):
    APP = "the Application has changed"
    OBJECTS = "something that it compares has changed in the cluster"


class Echoes:
    """One app's."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._holding: set[News] = set()
        self._is_owed = False

    def hear(self, news: News) -> None:
        if news in self._holding:
            self._is_owed = True
        else:
            self._wake()

    @contextlib.contextmanager
    def held(self, *news: News) -> Iterator[None]:
        """However the block ends, a wake that came meanwhile follows it, unless it has been dropped."""
        self._holding = set(news)
        try:
            yield
        finally:
            self._holding = set()
            if self._is_owed:
                self._is_owed = False
                self._wake()

    def let_through(self, news: News) -> None:
        """From now on."""
        self._holding.discard(news)

    def drop(self) -> None:
        self._is_owed = False
