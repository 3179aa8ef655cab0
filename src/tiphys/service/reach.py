"""Which objects the API lets a caller reach through an app. Its status may be from another destination or project."""

from tiphys.engine.project_rules import objection_to
from tiphys.engine.support import reasons_to_keep_out
from tiphys.model.application import Application
from tiphys.model.objects import ResourceKey, dig
from tiphys.service.session import Session


def is_in_reach(session: Session, app: Application, key: ResourceKey) -> bool:
    """With a kubeconfig, Kubernetes decides instead."""
    if not session.controller:
        return True
    installation = session.controller.installation
    project = installation.project(app.project)
    if reasons_to_keep_out(app, project, installation.settings):
        return False
    return not objection_to(app.project, dig(project, "spec") or {}, key)
