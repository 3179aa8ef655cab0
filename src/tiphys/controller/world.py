"""What a comparison has to go on."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tiphys.engine.mandate import Mandate
from tiphys.engine.project_rules import permits_source
from tiphys.kube.client import Client
from tiphys.kube.connections import Link
from tiphys.kube.discovery import Discovery
from tiphys.kube.live_state import DirectReads, LiveState
from tiphys.kube.writes import Writer
from tiphys.model.application import Application
from tiphys.model.clusters import OWN_CLUSTER
from tiphys.model.ignore_rule import IgnoreRule
from tiphys.model.logins import Logins
from tiphys.model.objects import dig
from tiphys.model.safeguards import Safeguards
from tiphys.model.settings import HealthScript, Settings
from tiphys.scripts.pool import Scripts
from tiphys.sources.job import Capabilities, Request
from tiphys.sources.remotes import Reference, Remotes
from tiphys.sources.workspace import Workspaces


@dataclass(frozen=True)
class World:
    """What the apps of one cluster share."""

    home: Client  # of the cluster that holds the Applications
    client: Client
    discovery: Discovery
    live_state: LiveState
    remotes: Remotes
    health_scripts: tuple[HealthScript, ...] = ()  # from --health-scripts
    workspaces: Workspaces = field(default_factory=Workspaces)
    scripts: Scripts = field(default_factory=Scripts)
    known_apps: Callable[[], list[Application]] | None = None  # in the controller, which needs no request for them

    @classmethod
    def at_home(
        cls, client: Client, discovery: Discovery, remotes: Remotes, health_scripts: tuple[HealthScript, ...] = ()
    ) -> "World":
        """To derive each cluster's from."""
        reads = DirectReads(Link(OWN_CLUSTER, client, discovery), Settings(), {})
        return cls(client, client, discovery, reads, remotes, health_scripts)

    def writer(self, subject: Mandate, *, dry_run: bool = False, records: bool = True) -> Writer:
        return Writer(self.client.as_user(subject.user), self.discovery, dry_run, records)

    @property
    def capabilities(self) -> Capabilities:
        return Capabilities(self.discovery.version, self.discovery.api_versions)


@dataclass(frozen=True)
class Subject(Mandate):
    """An app with all that governs it."""

    logins: Logins

    @property
    def ignore_rules(self) -> tuple[IgnoreRule, ...]:
        return self.app.spec.ignore_rules + self.settings.ignore_rules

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
