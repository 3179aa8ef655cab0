"""When the sync windows of an app's project let it sync."""

from typing import NamedTuple

from tiphys.model.windows import Window

WINDOW_WARNING, BLOCKED_BY_WINDOW = "SyncWindowWarning", "Sync operation blocked by sync window"
_MOST_CHANGES = 200  # that are looked through for an opening


class Calendar(NamedTuple):
    project: str = ""
    windows: tuple[Window, ...] = ()  # those that cover the app

    def objection(self, now: float, *, by_hand: bool, began: float | None = None) -> str:
        """Why a sync cannot run now, if it cannot. `began` is of one that is under way."""
        blocking = self._blocking(now, by_hand=by_hand)
        may_finish = began is not None and all(window.lets_syncs_finish for window in blocking)
        if not blocking or (began is not None and may_finish and not self._blocking(began, by_hand=by_hand)):
            return ""
        if blocking[0].allows:
            return f"the project {self.project} permits syncs only in {' or '.join(map(str, blocking))}"
        return f"{blocking[0]} of the project {self.project} is active"

    def next_change(self, now: float) -> float | None:
        changes = (window.next_change(now) for window in self.windows)
        return min((max(change, now + 1) for change in changes if change), default=None)

    def next_opening(self, now: float) -> float | None:
        """For an automated sync. None if there is none in sight."""
        moment: float | None = now
        for _ in range(_MOST_CHANGES):
            if moment is None or not self._blocking(moment, by_hand=False):
                return moment
            moment = self.next_change(moment)
        return None

    def _blocking(self, now: float, *, by_hand: bool) -> list[Window]:
        """A deny window wins. With allow windows, one must be active."""
        active = [window for window in self.windows if window.is_active(now)]
        blocking = [window for window in active if not window.allows]
        if not active:
            blocking = [window for window in self.windows if window.allows]
        return [window for window in blocking if not (by_hand and window.manual_sync)]
