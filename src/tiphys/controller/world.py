"""What a comparison has to go on."""

from dataclasses import dataclass, field
from functools import cached_property

from tiphys.engine.project_rules import objection_to, permits_source, restricts_objects
from tiphys.kube.client import Client
from tiphys.kube.discovery import Discovery
from tiphys.kube.live_state import LiveState
from tiphys.model.application import Application
from tiphys.model.ignore_rule import IgnoreRule
from tiphys.model.logins import Logins
from tiphys.model.objects import Json, ResourceKey, dig
from tiphys.model.safeguards import Safeguards
from tiphys.model.settings import HealthScript, Settings
from tiphys.scripts.pool import Scripts
from tiphys.sources.job import Capabilities, Request
from tiphys.sources.remotes import Reference, Remotes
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

    def objection(self, key: ResourceKey) -> str:
        """The project's, to this object."""
        return objection_to(self.app.project, dig(self.project, "spec") or {}, key) if self.is_restricted else ""

    @cached_property
    def is_restricted(self) -> bool:
        return restricts_objects(dig(self.project, "spec") or {})

    def may_read(self, reference: Reference) -> bool:
        """A repository that is scoped to the project needs no entry in sourceRepos."""
        spec = dig(self.project, "spec") or {}
        scoped = [
            one.url for one in self.logins.stored if one.login.project == self.app.project and not one.is_template
        ]
        spec = {"sourceRepos": [*(spec.get("sourceRepos") or ()), *scoped]}
        is_chart_in_address = reference.url.startswith("oci://") and permits_source(
            spec, f"{reference.url}/{reference.chart}"
        )
        return is_chart_in_address or permits_source(spec, reference.url)

    @property
    def safeguards(self) -> Safeguards:
        return Safeguards.of(self.settings.data, self.app.annotations)

    @property
    def request(self) -> Request:
        app, options = self.app, self.settings.data.get("kustomize.buildOptions", "")
        return Request(app.name, app.project, app.destination_namespace, self.settings.manifest_bytes, options)
