"""How an app stands, by its status alone."""

import time
from dataclasses import dataclass

from tiphys.model.application import IN_CLUSTER_NAME, IN_CLUSTER_SERVER, REFRESH, Application
from tiphys.model.finding import HEADLINE
from tiphys.model.holds import Holds
from tiphys.model.masking import mask_text
from tiphys.model.objects import Json, dig
from tiphys.model.operation import ERROR, FAILED
from tiphys.model.pause import Pause, pause_at

# The worst first.
HEALTHS = ("Degraded", "Missing", "Unknown", "Progressing", "Suspended", "Healthy")
SYNCS = ("Unknown", "OutOfSync", "Synced")


def status_word(app: Application, part: str) -> str:
    return app.text("status", part, "status") or "Unknown"


def cluster_of(app: Application) -> str:
    server, name = (app.text("spec", "destination", part) for part in ("server", "name"))
    return IN_CLUSTER_NAME if server == IN_CLUSTER_SERVER else mask_text(name or server)


def urgency(app: Application) -> tuple[int, str]:
    """The smaller, the sooner someone should look."""
    health, sync = status_word(app, "health"), status_word(app, "sync")
    signs = (
        health == "Degraded",
        sync == "Unknown" or health == "Unknown" or _has_failed(app),
        any(row.get("type") == HEADLINE for row in app.conditions),
        health == "Missing" or sync != "Synced",
        health != "Healthy" or app.is_syncing or bool(app.deleting_since),
        True,
    )
    return signs.index(True), app.name


def _has_failed(app: Application) -> bool:
    return app.operation_state.get("phase") in (FAILED, ERROR)


@dataclass(frozen=True)
class Standing:
    app: Application

    @property
    def sync(self) -> str:
        return status_word(self.app, "sync")

    @property
    def health(self) -> str:
        return status_word(self.app, "health")

    @property
    def cluster(self) -> str:
        return cluster_of(self.app)

    @property
    def pause(self) -> Pause | None:
        return pause_at(self.app, time.time())

    @property
    def automated(self) -> Json | None:
        """Read leniently, since a malformed app needs its page most of all."""
        switches = dig(self.app.body, "spec", "syncPolicy", "automated")
        return switches if isinstance(switches, dict) and switches.get("enabled") is not False else None

    @property
    def held(self) -> int:
        return sum(not hold.is_approved(self.app) for hold in Holds.of(self.app).held.values())

    @property
    def activity(self) -> str:
        app = self.app
        doings = {"Deleting": app.deleting_since, "Syncing": app.is_syncing, "Refreshing": REFRESH in app.annotations}
        return next((word for word, is_on in doings.items() if is_on), "")

    @property
    def headline(self) -> tuple[str, str] | None:
        """A code and one line: the first finding, or what stands in until the controller has worked that out."""
        told = {str(row.get("type")): mask_text(str(row.get("message"))) for row in self.app.conditions}
        if HEADLINE in told:
            code, _, summary = told[HEADLINE].partition(": ")
            return code, summary
        if error := next((kind for kind in told if kind.endswith("Error")), None):
            return error, told[error]
        return (
            ("SyncFailed", mask_text(self.app.text("status", "operationState", "message")))
            if _has_failed(self.app)
            else None
        )
