"""Delivery: a queue for each destination, so that its messages keep their order and it holds up no other."""

import asyncio
import contextlib
import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from tiphys.controller.events import Events
from tiphys.controller.notifications.composer import Composer
from tiphys.controller.notifications.ledger import Ledger
from tiphys.controller.notifications.notice import Notice
from tiphys.controller.notifications.senders import Senders
from tiphys.engine.notifications.messages import Message
from tiphys.engine.notifications.requests import BadContent, NotDelivered
from tiphys.engine.notifications.services import Service
from tiphys.engine.notifications.settings import NotificationSettings
from tiphys.engine.notifications.subscriptions import Destination, fault_of_destination
from tiphys.host.concurrency import SoftLimit
from tiphys.model.errors import TiphysError

log = logging.getLogger(__name__)

MOST_WAITING = 5000  # for one service
RETRY_SECONDS, RETRY_SECONDS_AT_A_RATE_LIMIT = 1800, 7200
_LEAST_ATTEMPTS, _LONGEST_PAUSE = 2, 60
_SECONDS_AT_A_STOP = 2


@dataclass
class _Load:
    """Of one service."""

    waiting: int = 0
    limited_until: float = 0
    at_once: SoftLimit = field(default_factory=lambda: SoftLimit(2, patience=2))


class Outbox:
    def __init__(
        self,
        tasks: asyncio.TaskGroup,
        settings: Callable[[], NotificationSettings],
        composer: Composer,
        senders: Senders,
        ledger: Ledger,
        events: Events,
    ) -> None:
        self._tasks, self._settings, self._events = tasks, settings, events
        self._composer, self._senders, self._ledger = composer, senders, ledger
        self._queues: dict[Destination, deque[Notice]] = {}
        self._loads: defaultdict[str, _Load] = defaultdict(_Load)

    def post(self, notice: Notice) -> None:
        destination = notice.news.destination
        load = self._loads[destination.service]
        if load.waiting >= MOST_WAITING:
            return self._give_up(notice, f"{MOST_WAITING} messages are waiting for this service already")
        if destination not in self._queues:
            self._queues[destination] = deque()
            self._tasks.create_task(self._empty(destination, load))
        load.waiting += 1
        return self._queues[destination].append(notice)

    async def _empty(self, destination: Destination, load: _Load) -> None:
        queue = self._queues[destination]
        while queue:
            notice = queue.popleft()
            try:
                await notice.ready()
                await self._deliver(notice, load)
            except TiphysError as error:
                self._give_up(notice, str(error))
            except Exception as error:  # it must not end the process, and its text may quote a credential
                self._give_up(notice, f"a fault in Tiphys ({type(error).__name__})")
            load.waiting -= 1
        del self._queues[destination]

    async def _deliver(self, notice: Notice, load: _Load) -> None:
        if not (message := await self._composer.built_in(notice, self._settings())):
            return
        failures, uses_templates = 0, True
        while self._ledger.is_ours(notice.followed):
            try:
                await self._attempt(notice, message, load, uses_templates=uses_templates)
                return
            except BadContent as error:
                if not uses_templates:
                    raise
                why = f"the built-in message for {notice.news.trigger} is sent, because {error}"
                self._events.emit(notice.app, "NotificationTemplateFailed", why, warning=True)
                uses_templates, message = False, replace(message, details=(*message.details, f"Note: {why}"))
            except NotDelivered as error:
                failures += 1
                await asyncio.sleep(self._pause_after(error, failures, notice))

    async def _attempt(self, notice: Notice, message: Message, load: _Load, *, uses_templates: bool) -> None:
        # With the settings of the moment, so that a new token helps the messages that wait.
        settings, destination = self._settings(), notice.news.destination
        if fault := fault_of_destination(destination, settings):
            raise NotDelivered(fault)
        service = settings.services[destination.service]
        async with load.at_once.slot():
            if uses_templates:
                message = await self._composer.by_templates(message, notice, service, settings)
            if (wait := load.limited_until - time.monotonic()) <= 0:
                return await self._claim_and_send(notice, service, message)
        raise _StillLimited("it has set a rate limit", wait=wait)

    async def _claim_and_send(self, notice: Notice, service: Service, message: Message) -> None:
        followed, news = notice.followed, notice.news
        try:
            if not await self._ledger.claim(followed, news.key):
                return
        except TiphysError as error:
            raise NotDelivered(f"it cannot be recorded on the Application: {error}", may_pass=True) from None
        sending = asyncio.create_task(self._send_or_release(notice, service, message))
        try:
            await asyncio.shield(sending)
        except asyncio.CancelledError:  # a stop: let the attempt end, so that the record is true
            with contextlib.suppress(TiphysError, TimeoutError):
                await asyncio.wait_for(sending, _SECONDS_AT_A_STOP)
            raise
        log.info("%s: sent %s to %s", followed.app.name, news.trigger, news.destination)

    async def _send_or_release(self, notice: Notice, service: Service, message: Message) -> None:
        try:
            await self._senders.send(service, notice.news.destination.recipient, message)
        except Exception as error:
            if isinstance(error, NotDelivered) and error.wait:
                load = self._loads[service.name]
                load.limited_until = max(load.limited_until, time.monotonic() + error.wait)
            await self._ledger.release(notice.followed, notice.news.key)
            raise

    def _pause_after(self, error: NotDelivered, failures: int, notice: Notice) -> float:
        """Raises the error if there is to be no other attempt."""
        patience = RETRY_SECONDS if error.wait is None else RETRY_SECONDS_AT_A_RATE_LIMIT
        if not error.may_pass or (failures >= _LEAST_ATTEMPTS and time.monotonic() - notice.noticed_at > patience):
            raise error
        if failures == 1 and not isinstance(error, _StillLimited):
            news = notice.news
            log.warning("%s: %s to %s will be tried again: %s", notice.app.name, news.trigger, news.destination, error)
        return error.wait or min(2.0 ** min(failures - 1, 10), _LONGEST_PAUSE)

    def _give_up(self, notice: Notice, reason: str) -> None:
        followed, news = notice.followed, notice.news
        followed.waiting.discard(notice)
        followed.failed = (followed.failed | {news.key}) & followed.memory.on
        text = f"{news.trigger} was not delivered to {news.destination}: {reason}"
        self._events.emit(notice.app, "NotificationFailed", text, warning=True)


class _StillLimited(NotDelivered):
    """By the answer to another message."""
