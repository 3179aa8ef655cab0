"""Objects as they may leave the server."""

import re

from tiphys.model.application import Application
from tiphys.model.masking import MASK, mask_logins, mask_object
from tiphys.model.objects import Json
from tiphys.model.packed import pack

# The argocd client decodes a Secret's values, so what stands in for them must be base64.
HIDDEN, HIDDEN_OTHER = "+" * 8, "+" * 12

_MAY_HOLD_LOGIN = re.compile(rb"://[^/ ]*@")


def shown_app(app: Application) -> Json:
    """The search spares nearly every app of a long list the walk."""
    return dict(mask_logins(app.body)) if _MAY_HOLD_LOGIN.search(pack(app.body)) else app.body


def shown_object(body: Json, stand_in: str = HIDDEN) -> Json:
    masked = mask_object(body)
    if masked is body or not isinstance(masked.get("data"), dict):
        return masked
    return masked | {"data": {key: stand_in if value == MASK else value for key, value in masked["data"].items()}}


def as_text(body: Json | None) -> str:
    """Manifests travel as JSON inside a string."""
    return pack(body).decode()
