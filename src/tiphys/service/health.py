"""The health of objects in files, with no cluster."""

from collections.abc import Sequence

from tiphys.controller.scripted_health import describe_failure, run_health_script, script_for
from tiphys.engine.health import assess
from tiphys.model.live import UNKNOWN, Health
from tiphys.model.masking import mask_text, secret_values
from tiphys.model.objects import ApiKind, Json
from tiphys.model.settings import HealthScript
from tiphys.scripts.pool import ScriptError, Scripts


async def assess_object(body: Json, scripts: Scripts, health_scripts: Sequence[HealthScript]) -> Health | None:
    """A script is asked even about an object that is being deleted, so that it can be tried on any sample."""
    if not (script := script_for(ApiKind.of(body).group_kind, health_scripts)):
        return assess(body)
    try:
        return await run_health_script(scripts, script, body)
    except ScriptError as error:
        return Health(UNKNOWN, mask_text(describe_failure(script, error), secret_values(body)))
