"""What a comparison has to go on."""

from dataclasses import dataclass, field

from tiphys.kube.client import Client
from tiphys.kube.discovery import Discovery
from tiphys.kube.live_state import LiveState
from tiphys.model.application import Application
from tiphys.model.ignore_rule import IgnoreRule
from tiphys.model.logins import Logins
from tiphys.model.objects import Json
from tiphys.model.safeguards import Safeguards
from tiphys.model.settings import HealthScript, Settings
from tiphys.scripts.pool import Scripts
from tiphys.sources.job import Capabilities, Request
from tiphys.sources.remotes import Remotes
from tiphys.sources.workspace import Workspaces


@dataclass(frozen=True)
class World:
    """What the apps of one cluster share."""

    client: Client
    discovery: Discovery
    live_state: LiveState
    remotes: Remotes
    health_scripts: tuple[HealthScript, ...] = ()  # from --health-scripts
    workspaces: Workspaces = field(default_factory=Workspaces)
    scripts: Scripts = field(default_factory=Scripts)

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(self.discovery.version, self.discovery.api_versions)


@dataclass(frozen=True)
class Subject:
    """An app with all that governs it."""

    app: Application
    project: Json | None
    settings: Settings
    logins: Logins

    @property
    def ignore_rules(self) -> tuple[IgnoreRule, ...]:
        return self.app.spec.ignore_rules + self.settings.ignore_rules

    @property
    def safeguards(self) -> Safeguards:
        return Safeguards.of(self.settings.data, self.app.annotations)

    @property
    def request(self) -> Request:
        app, options = self.app, self.settings.data.get("kustomize.buildOptions", "")
        return Request(app.name, app.project, app.destination_namespace, self.settings.manifest_bytes, options)
