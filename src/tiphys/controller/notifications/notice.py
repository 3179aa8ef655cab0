"""An event that waits to be told to one destination."""

import asyncio
import time
from dataclasses import dataclass, field

from tiphys.engine.notifications.memory import Memory, News
from tiphys.engine.notifications.triggers import BUILT_IN, FINDING, finding_of, is_in_trouble
from tiphys.host.concurrency import wait_for_event
from tiphys.model.application import Application

# The first finding follows the trouble by one to three seconds. One that is there already may be about earlier trouble.
_SECONDS_FOR_A_FINDING, _SECONDS_FOR_A_NEWER_FINDING = 8.0, 3.5
# Most syncs are over by then, so our write to the Application does not get in the way of theirs.
_SECONDS_FOR_A_SYNC = 0.5


@dataclass(eq=False)
class Followed:
    """An app with subscriptions, for as long as this replica owns it."""

    app: Application
    memory: Memory
    waiting: set["Notice"] = field(default_factory=set)  # for a finding
    failed: set[str] = field(default_factory=set)  # keys to try again when the settings change
    reported: set[str] = field(default_factory=set)
    is_gone: bool = False
    is_given_up: bool = False  # to another replica


class Notice:
    def __init__(self, followed: Followed, news: News, app: Application) -> None:
        self.followed, self.news, self.app = followed, news, app
        self.finding = finding_of(app)
        self.noticed_at = time.monotonic()
        built_in = BUILT_IN.get(news.trigger)
        self.is_bad_news = built_in.is_bad_news if built_in else is_in_trouble(app)
        self._patience = _SECONDS_FOR_A_SYNC if app.is_syncing else 0
        self._is_ready = asyncio.Event()
        if self.is_bad_news and news.trigger != FINDING:
            self._patience = _SECONDS_FOR_A_NEWER_FINDING if self.finding else _SECONDS_FOR_A_FINDING
            followed.waiting.add(self)

    def see(self, app: Application) -> None:
        """A later version of the app."""
        finding = finding_of(app)
        is_better = finding not in ("", self.finding) and time.monotonic() < self.noticed_at + _SECONDS_FOR_A_FINDING
        if is_better:
            self.finding = finding
        if is_better or not is_in_trouble(app):
            self._is_ready.set()
            self.followed.waiting.discard(self)

    async def ready(self) -> None:
        await wait_for_event(self._is_ready, self.noticed_at + self._patience - time.monotonic())
        self.followed.waiting.discard(self)
