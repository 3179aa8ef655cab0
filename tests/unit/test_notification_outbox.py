"""The limits of delivery, which take too long to reach with a real controller."""

import asyncio
from types import SimpleNamespace

from support.receiver import Receiver
from tiphys.controller.notifications import outbox
from tiphys.controller.notifications.notice import Followed, Notice
from tiphys.controller.notifications.senders import Senders
from tiphys.engine.notifications.memory import Memory, News
from tiphys.engine.notifications.messages import Message
from tiphys.engine.notifications.settings import NotificationSettings
from tiphys.engine.notifications.subscriptions import Destination
from tiphys.model.application import Application

APP = Application({"metadata": {"name": "web", "namespace": "cd"}})


def giving(value):
    return lambda *_: asyncio.sleep(0, value)


def test_a_full_queue_and_a_service_that_stays_down_are_reported(monkeypatch):
    monkeypatch.setattr(outbox, "MOST_WAITING", 1)
    monkeypatch.setattr(outbox, "RETRY_SECONDS", 0)
    message, reports = Message("id", "on-created", APP, "title", (), "", "", False), []

    async def post_two(settings):
        composer = SimpleNamespace(built_in=giving(message), by_templates=giving(message))
        ledger = SimpleNamespace(is_ours=lambda _: True, claim=giving(True), release=giving(None))
        events = SimpleNamespace(emit=lambda app, reason, text, warning: reports.append(text))
        async with asyncio.TaskGroup() as tasks:
            box = outbox.Outbox(tasks, lambda: settings, composer, Senders(None), ledger, events)
            for trigger in ("on-created", "on-deleted"):
                box.post(Notice(Followed(APP, Memory({})), News(trigger, trigger, Destination("a", ""), (), None), APP))

    with Receiver() as receiver:
        receiver.outage = (502, {}, b"")
        asyncio.run(post_two(NotificationSettings.parse({"service.webhook.a": f"url: {receiver.url}"}, {})))
    assert len(receiver.requests) == 2
    assert reports == [
        "on-deleted was not delivered to a: 1 messages are waiting for this service already",
        "on-created was not delivered to a: it answered HTTP 502",
    ]
