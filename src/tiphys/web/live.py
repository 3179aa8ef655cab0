"""A page's regions: in the page as it is sent, and then again whenever one of them looks different."""

import asyncio
import time
import zlib
from collections.abc import AsyncIterator
from typing import NamedTuple

from tiphys.host.concurrency import background, wait_for_event
from tiphys.model.objects import Json
from tiphys.server.failures import failure_of
from tiphys.service.app_calls.listing import controller_of
from tiphys.web.rendering import render
from tiphys.web.visit import Gone, Region, Screen, Visit

_PULSE_SECONDS = 5
# However fast apps change, an open page leaves the controller most of the time.
_REST_PER_SECOND_OF_WORK, _SHORTEST_REST, _LONGEST_REST = 4, 0.3, 10


class Shown(NamedTuple):
    """With neither `html` nor a `problem`, it is still loading."""

    id: str
    html: str | None = None
    problem: str = ""


async def whole_page(visit: Visit, screen: Screen) -> str:
    regions = {
        region.name: Shown(_id_of(region)) if region.is_slow else await _shown(visit, region)
        for region in screen.regions
    }
    return render(f"pages/{screen.name}.html", visit, screen.values | {"title": screen.title, "regions": regions})


async def updates(visit: Visit, screen: Screen) -> AsyncIterator[Json]:
    """Regions, and a pulse by which the browser knows that it is still connected and whether the cluster is."""
    controller = controller_of(visit.session)
    messages: asyncio.Queue[Json] = asyncio.Queue(1)
    alarms = [asyncio.Event() for _ in screen.regions]

    def on_app(name: str) -> None:
        for alarm in alarms if screen.follows(name) else ():
            alarm.set()

    async def pulse() -> None:
        while True:
            await messages.put({"trouble": controller.installation.problem})
            await asyncio.sleep(_PULSE_SECONDS)

    keepers = (_keep(visit, region, alarm, messages) for region, alarm in zip(screen.regions, alarms, strict=True))
    controller.app_listeners.add(on_app)
    try:
        async with background(pulse(), *keepers):
            while True:
                yield await messages.get()
    finally:
        controller.app_listeners.discard(on_app)


async def _keep(visit: Visit, region: Region, alarm: asyncio.Event, messages: asyncio.Queue[Json]) -> None:
    sent = None
    while True:
        alarm.clear()
        began = time.monotonic()
        try:
            shown = await _shown(visit, region)
        except Gone:
            await messages.put({"gone": True})
            return
        rest = (time.monotonic() - began) * _REST_PER_SECOND_OF_WORK
        if shown != sent:
            await messages.put({"region": (sent := shown)._asdict()})
        await asyncio.sleep(min(max(rest, _SHORTEST_REST), _LONGEST_REST))
        await wait_for_event(alarm, min(region.every, _PULSE_SECONDS) if shown.problem else region.every)


async def _shown(visit: Visit, region: Region) -> Shown:
    try:
        return Shown(_id_of(region), render(f"regions/{region.name}.html", visit, await region.load()))
    except Gone:
        raise
    except Exception as error:  # the rest of the page is still of use
        return Shown(_id_of(region), problem=failure_of(error).message)


def _id_of(region: Region) -> str:
    return f"{region.name}-{zlib.crc32(region.about.encode()):x}" if region.about else region.name
