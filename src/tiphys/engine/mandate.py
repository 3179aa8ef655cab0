"""What an app may do, by its project, its cluster and the settings."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from tiphys.engine.calendar import Calendar
from tiphys.engine.project_rules import NOT_PERMITTED, check_shape, objection_to, permits_destination, restricts_objects
from tiphys.engine.support import unenforced
from tiphys.model import globs
from tiphys.model.application import Application
from tiphys.model.clusters import Cluster, Clusters
from tiphys.model.errors import InvalidSpec
from tiphys.model.fields import Fields
from tiphys.model.objects import Json, ResourceKey, dig, maps_at
from tiphys.model.settings import Settings
from tiphys.model.windows import Window

_IMPERSONATION = "application.sync.impersonation"


@dataclass(frozen=True)
class Mandate:
    app: Application
    project: Json | None
    settings: Settings
    clusters: Clusters

    @cached_property
    def cluster(self) -> Cluster | None:
        return self.clusters.of(self.app)

    @cached_property
    def reasons(self) -> list[str]:
        """Why nothing may be written or deleted for this app, whatever its source."""
        reasons = []
        try:
            self.clusters.require(self.app.section("spec", "destination"))
        except InvalidSpec as error:
            reasons.append(str(error))
        try:
            reasons += self._project_s_reasons()
        except InvalidSpec as error:
            reasons.append(f"the project {self.app.project} cannot be read: {error}")
        return [*reasons, *self.settings.errors, *unenforced(self.app, self.project, self.settings)]

    @cached_property
    def rules(self) -> Json:
        """The project's spec. A cluster that is scoped to the project needs no entry in its destinations."""
        spec, cluster = dig(self.project, "spec") or {}, self.cluster
        if not cluster or cluster.project != self.app.project:
            return spec
        scoped = ({"server": cluster.server, "namespace": name} for name in cluster.namespaces or ("*",))
        return spec | {"destinations": [*maps_at(spec, "destinations"), *scoped]}

    @property
    def is_welcome(self) -> bool:
        """Whether the project takes apps from this one's namespace."""
        app = self.app
        return not app.is_guest or globs.in_list(
            Fields(self.rules, "spec").texts("sourceNamespaces"), app.key.namespace
        )

    @cached_property
    def is_restricted(self) -> bool:
        return restricts_objects(self.rules) or bool(self.cluster and self.cluster.namespaces)

    def objection(self, key: ResourceKey) -> str:
        """To this object, by the project or by the cluster's Secret."""
        if not self.is_restricted or not self.cluster:
            return ""
        confinement = self.cluster.objection_to(key.namespace)
        return objection_to(self.app.project, self.rules, self.cluster, key) or (confinement and f"{key} {confinement}")

    def reaches(self, key: ResourceKey) -> bool:
        return not self.reasons and not self.objection(key)

    @property
    def cluster_settings(self) -> Settings:
        return self.settings.for_cluster(self.cluster.server) if self.cluster else self.settings

    @cached_property
    def calendar(self) -> Calendar:
        """Raises InvalidSpec unless `reasons` is empty."""
        if not self.rules.get("syncWindows") or not self.cluster:
            return Calendar()
        names = (self.app.key.name, self.app.destination_namespace, self.cluster.server, self.cluster.name)
        windows = map(_window, Fields(self.rules, "spec").children("syncWindows"))
        return Calendar(self.app.project, tuple(window for window in windows if window.covers(*names)))

    @cached_property
    def user(self) -> str:
        """The service account that its writes are made as, if any."""
        if not self.cluster or self._impersonation("enabled") == "false":
            return ""
        for rule in maps_at(self.rules, "destinationServiceAccounts"):
            server, namespace = (str(rule.get(key) or "") for key in ("server", "namespace"))
            if globs.matches(server, self.cluster.server) and globs.matches(namespace, self.app.destination_namespace):
                account = str(rule.get("defaultServiceAccount") or "").strip()
                home = "" if ":" in account else f"{self.app.destination_namespace or self.app.key.namespace}:"
                return account and f"system:serviceaccount:{home}{account}"
        return ""

    def _project_s_reasons(self) -> Iterator[str]:
        app, rules, cluster = self.app, self.rules, self.cluster
        if self.project is None:
            yield f"the project {app.project} does not exist"
            return
        check_shape(Fields(self.project.get("spec"), "spec"))
        if not self.is_welcome:
            yield f"an app in the namespace {app.key.namespace} {NOT_PERMITTED} {app.project}, by its sourceNamespaces"
        if not cluster:
            return
        if not permits_destination(rules, cluster, app.destination_namespace):
            place = f"namespace {app.destination_namespace!r}" + ("" if cluster.is_own else f" of {cluster}")
            yield f"the destination {place} {NOT_PERMITTED} {app.project}, by its destinations"
        elif rules.get("permitOnlyProjectScopedClusters") and cluster.project != app.project:
            yield f"{cluster} {NOT_PERMITTED} {app.project}, by its permitOnlyProjectScopedClusters"
        if not self.user and self.needs_user:
            yield (
                f"the project {app.project} has no entry in destinationServiceAccounts"
                f" for the namespace {app.destination_namespace!r} of {cluster}"
            )
        _ = self.calendar

    @property
    def needs_user(self) -> bool:
        enabled = self._impersonation("enabled")
        is_on = enabled == "true" or (enabled != "false" and bool(self.rules.get("destinationServiceAccounts")))
        return is_on and self._impersonation("enforced") != "false"

    def _impersonation(self, switch: str) -> str:
        return self.settings.data.get(f"{_IMPERSONATION}.{switch}", "").strip()


def _window(fields: Fields) -> Window:
    try:
        return Window.parse(fields)
    except InvalidSpec as error:
        raise error if fields.path in str(error) else InvalidSpec(f"{fields.path}: {error}") from None
