"""The last or the running sync, by phase, wave and hook."""

from typing import NamedTuple

from tiphys.engine.progress import NOT_PRUNED, PRUNED, Result
from tiphys.model.application import Application
from tiphys.model.objects import Json, ResourceKey, dig, maps_at
from tiphys.model.operation import RUNNING
from tiphys.web.views.current import current_app
from tiphys.web.visit import Visit

_PHASES = ("PreSync", "Sync", "PostSync", "SyncFail")


class Step(NamedTuple):
    key: ResourceKey
    state: str
    message: str = ""
    is_hook: bool = False


async def load(visit: Visit) -> Json:
    app = await current_app(visit)
    is_queued = app.operation is not None and app.operation != app.operation_state.get("operation")
    state = {"phase": "Waiting", "operation": app.operation} if is_queued else app.operation_state
    return {"app": app, "state": state, "stages": [] if is_queued else _stages(app)}


def _stages(app: Application) -> list[tuple[str, int, list[Step]]]:
    """A result does not record its wave. A hook that is gone is shown with what ran before it."""
    waves = {ResourceKey.from_row(row): row.get("syncWave") or 0 for row in app.resources}
    stages: dict[tuple[str, int], list[Step]] = {}
    last_wave: dict[str, int] = {}
    results = list(map(Result.from_row, app.sync_results))
    for result in results:
        phase = "Prune" if result.status in (PRUNED, NOT_PRUNED) else result.phase or "Sync"
        wave = last_wave[phase] = 0 if phase == "Prune" else waves.get(result.key, last_wave.get(phase, 0))
        stages.setdefault((phase, wave), []).append(
            Step(result.key, _state(result, app), result.message, result.is_hook)
        )
    for key in _still_to_come(app, {result.key for result in results}):
        stages.setdefault(("Sync", waves[key]), []).append(Step(key, "Waiting"))
    order = (*_PHASES[:2], "Prune", *_PHASES[2:])
    places = sorted(stages, key=lambda place: (order.index(place[0]) if place[0] in order else len(order), place[1]))
    return [(*place, stages[place]) for place in places]


def _still_to_come(app: Application, done: set[ResourceKey]) -> list[ResourceKey]:
    if app.operation_state.get("phase") != RUNNING:
        return []
    chosen = {(row.get("kind"), row.get("name")) for row in maps_at(dig(app.operation, "sync"), "resources")}
    due = (row for row in app.resources if row.get("status") == "OutOfSync" and not row.get("requiresPruning"))
    return [
        key
        for key in map(ResourceKey.from_row, due)
        if key not in done and (not chosen or (key.kind, key.name) in chosen)
    ]


def _state(result: Result, app: Application) -> str:
    if result.has_failed:
        return "Failed"
    if result.status in (PRUNED, NOT_PRUNED):
        return "Pruned" if result.status == PRUNED else "Kept"
    if result.state == RUNNING and not app.is_syncing:  # a sync does not wait for the health of its last wave
        return "Stopped" if result.is_hook else "Applied"
    return result.state or "Succeeded"
