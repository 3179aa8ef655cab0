"""Notifications. `notifier` notices events, `outbox` delivers them, and `ledger` records that on the Application."""

from tiphys.controller.notifications.notifier import Notifier

__all__ = ["Notifier"]
