"""Whether a sync window in a request is well formed."""

from tiphys.model.errors import InvalidSpec
from tiphys.model.fields import Fields
from tiphys.model.objects import Json
from tiphys.model.windows import SWITCHES, TARGETS, TEXTS, Window
from tiphys.service.catalog.shapes import Shape

WINDOW: Shape = dict.fromkeys(TEXTS, str) | dict.fromkeys(SWITCHES, bool) | {target: [str] for target in TARGETS}
_LONGEST_DESCRIPTION = 255


def check_window(window: Json) -> str:
    """Gives a description, which is the same for two windows with the same effect."""
    parsed = Window.parse(Fields({name: window[name] for name in WINDOW if name in window}, "syncWindows"))
    schedule = window["schedule"]
    if len(window.get("description", "")) > _LONGEST_DESCRIPTION:
        raise InvalidSpec(f"a sync window's description may have {_LONGEST_DESCRIPTION} characters")
    if not (targets := [f"{name} {','.join(window[name])}" for name in TARGETS if name in window]):
        raise InvalidSpec(f"the sync window {schedule!r} must name applications, namespaces or clusters")
    joined = (" and " if parsed.needs_all_targets else " or ").join(targets)
    return f"{window['kind']} at {schedule} {window.get('timeZone', 'UTC')} for {window['duration']}, of {joined}"
