"""The annotations in which the controller keeps its own state on an Application, and what they show in its status."""

from collections.abc import Iterator

from tiphys.engine.comparison import Comparison
from tiphys.engine.edits import is_about
from tiphys.engine.targets import Condition
from tiphys.model.application import FROZEN_AT, HELD_PRUNES, PAUSE, Application
from tiphys.model.objects import Json
from tiphys.model.operation import SUCCEEDED, asks_to_regenerate
from tiphys.model.pause import Pause, pause_at

PAUSE_WARNING, FROZEN_WARNING = "AutomationPausedWarning", "FrozenFieldWarning"


def marks_for(app: Application, comparison: Comparison, ended: Json | None, now: float) -> dict[str, str | None]:
    """Those that must change; None removes one. `ended` is a sync that ends with this write."""
    marks: dict[str, str | None] = {}
    if comparison.holds:
        marks[HELD_PRUNES] = comparison.holds.to_annotation()
    if Pause.of(app) and not pause_at(app, now):
        marks[PAUSE] = None
    if comparison.desired and comparison.live is not None:
        is_renewed = ended and ended["phase"] == SUCCEEDED and _renews_all(ended, comparison)
        known = None if is_renewed else app.annotations.get(FROZEN_AT)
        is_frozen = comparison.is_frozen and any(key in comparison.live for key in comparison.desired.unstable)
        marks[FROZEN_AT] = (known or comparison.fingerprint) if is_frozen else None
    return {name: value for name, value in marks.items() if app.annotations.get(name) != value}


def conditions_of_marks(app: Application, comparison: Comparison, marks: Json, now: float) -> Iterator[Condition]:
    if pause := pause_at(app, now):
        yield Condition(PAUSE_WARNING, f"automated sync and self-heal are {pause}")
    elif PAUSE in app.annotations and not Pause.of(app):
        yield Condition(
            PAUSE_WARNING, f"the annotation {PAUSE} cannot be read and has no effect; use `tiphys app pause`"
        )
    if FROZEN_AT not in marks and (warning := frozen_warning(app, comparison)):
        yield Condition(FROZEN_WARNING, warning)


def frozen_warning(app: Application, comparison: Comparison) -> str:
    is_outdated = app.annotations.get(FROZEN_AT, comparison.fingerprint) != comparison.fingerprint
    if not (comparison.is_frozen and comparison.desired and is_outdated):
        return ""
    first, *others = comparison.desired.unstable
    where = f"{first} and {len(others)} more" if others else first
    return (
        f"the chart or its values have changed since the random fields of {where} were frozen, so they may hide a real"
        f" change; `tiphys app sync {app.name} --regenerate` gives them new values, passwords too"
    )


def _renews_all(state: Json, comparison: Comparison) -> bool:
    request = state["operation"].get("sync") or {}
    is_whole = not request.get("dryRun") and not request.get("resources")
    return asks_to_regenerate(state["operation"]) and is_whole and is_about(state.get("syncResult"), comparison)
