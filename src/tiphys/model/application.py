"""Argo CD's Application."""

from dataclasses import dataclass
from functools import cached_property

from tiphys.model.directives import SyncOptions
from tiphys.model.errors import InvalidSpec
from tiphys.model.fields import Fields
from tiphys.model.ignore_rule import IgnoreRule
from tiphys.model.objects import APPLICATION, ApiKind, Json, ResourceKey, annotations_of, dig, maps_at
from tiphys.model.operation import IN_PROGRESS, Retry
from tiphys.model.source import SourceList
from tiphys.model.times import parse_time

API_VERSION = "argoproj.io/v1alpha1"
IN_CLUSTER_SERVER, IN_CLUSTER_NAME = "https://kubernetes.default.svc", "in-cluster"
REFRESH = "argocd.argoproj.io/refresh"
DELETION_APPROVED = "argocd.argoproj.io/deletion-approved"
GENERATE_PATHS = "argocd.argoproj.io/manifest-generate-paths"
SKIP_RECONCILE = "argocd.argoproj.io/skip-reconcile"
CLOCK_SKEW_SECONDS = 300
DEPENDS_ON = "tiphys.io/depends-on"
# State that commands and the controller keep on an app. A parent's sync leaves these as they are.
PAUSE, HELD_PRUNES, FROZEN_AT = ("tiphys.io/pause", "tiphys.io/held-prunes", "tiphys.io/frozen-at")
NOTIFIED = "notified.notifications.argoproj.io"
KEPT_ANNOTATIONS = (PAUSE, HELD_PRUNES, FROZEN_AT, NOTIFIED)

CASCADE_FINALIZER = "resources-finalizer.argocd.argoproj.io"
BACKGROUND_FINALIZER = f"{CASCADE_FINALIZER}/background"
CASCADE_FINALIZERS = (CASCADE_FINALIZER, f"{CASCADE_FINALIZER}/foreground", BACKGROUND_FINALIZER)

_KNOWN_FIELDS = (
    "project",
    "source",
    "sources",
    "destination",
    "syncPolicy",
    "ignoreDifferences",
    "revisionHistoryLimit",
    "info",
)


@dataclass(frozen=True, slots=True)
class Automated:
    prune: bool
    self_heal: bool
    allow_empty: bool


@dataclass(frozen=True, slots=True)
class Spec:
    sources: SourceList
    automated: Automated | None
    options: SyncOptions
    retry: Json | None
    namespace_metadata: Json
    ignore_rules: tuple[IgnoreRule, ...]
    history_limit: int

    @classmethod
    def parse(cls, fields: Fields) -> "Spec":
        fields.allow_only(_KNOWN_FIELDS)
        policy = fields.child("syncPolicy")
        policy.allow_only(("automated", "syncOptions", "retry", "managedNamespaceMetadata"))
        switches = policy.child("automated")
        switches.allow_only(("prune", "selfHeal", "allowEmpty", "enabled"))
        automated = Automated(switches.flag("prune"), switches.flag("selfHeal"), switches.flag("allowEmpty"))
        Retry.parse(policy.child("retry"))
        namespace = policy.child("managedNamespaceMetadata")
        history_limit = fields.number("revisionHistoryLimit", 10)
        if history_limit < 0:
            raise InvalidSpec("spec.revisionHistoryLimit must not be negative")
        return cls(
            sources=SourceList.parse(fields),
            automated=automated if policy.has("automated") and switches.flag("enabled", True) else None,
            options=SyncOptions(policy.texts("syncOptions")),
            retry=policy.raw.get("retry"),
            namespace_metadata={
                part: found for part in ("labels", "annotations") if (found := namespace.text_map(part))
            },
            ignore_rules=tuple(map(IgnoreRule.parse, fields.children("ignoreDifferences"))),
            history_limit=history_limit,
        )


@dataclass(frozen=True)
class Application:
    """Only `spec` can fail, so that a malformed app can still be given a status and be deleted."""

    body: Json
    is_guest: bool = False  # it is outside the controller's own namespace

    def with_body(self, changes: Json) -> "Application":
        return Application(self.body | changes, self.is_guest)

    @cached_property
    def spec(self) -> Spec:
        return Spec.parse(Fields(self.body.get("spec"), "spec"))

    @cached_property
    def name(self) -> str:
        """Unique in an installation: a guest's is NAMESPACE/NAME."""
        metadata = self.body["metadata"]
        return f"{metadata['namespace']}/{metadata['name']}" if self.is_guest else str(metadata["name"])

    @property
    def is_skipped(self) -> bool:
        return self.annotations.get(SKIP_RECONCILE) == "true"

    @property
    def key(self) -> ResourceKey:
        return ResourceKey(*APPLICATION, self.body["metadata"]["namespace"], self.body["metadata"]["name"])

    @property
    def uid(self) -> str:
        return str(self.body["metadata"].get("uid", ""))

    @property
    def version(self) -> str:
        return str(self.body["metadata"]["resourceVersion"])

    @property
    def annotations(self) -> Json:
        return annotations_of(self.body)

    @property
    def finalizers(self) -> list[str]:
        return list(self.body["metadata"].get("finalizers") or [])

    @property
    def deleting_since(self) -> float:
        return parse_time(self.body["metadata"].get("deletionTimestamp"))

    @property
    def deletion_approved_at(self) -> float:
        return parse_time(self.annotations.get(DELETION_APPROVED))

    def is_approved_in_advance(self, now: float) -> bool:
        """An approval with a date in the future would cover whatever comes until then."""
        return self.deletion_approved_at > now + CLOCK_SKEW_SECONDS

    @property
    def project(self) -> str:
        return self.text("spec", "project") or "default"

    @property
    def destination_namespace(self) -> str:
        return self.text("spec", "destination", "namespace")

    @property
    def status(self) -> Json:
        return self.section("status")

    @property
    def operation(self) -> Json | None:
        return self.section("operation") if self.body.get("operation") is not None else None

    @property
    def operation_state(self) -> Json:
        return self.section("status", "operationState")

    @property
    def is_syncing(self) -> bool:
        return self.operation is not None or self.operation_state.get("phase") in IN_PROGRESS

    @property
    def history(self) -> list[Json]:
        return maps_at(self.status, "history")

    @property
    def resources(self) -> list[Json]:
        return maps_at(self.status, "resources")

    @property
    def conditions(self) -> list[Json]:
        return maps_at(self.status, "conditions")

    @property
    def sync_results(self) -> list[Json]:
        return maps_at(self.operation_state, "syncResult", "resources")

    @cached_property
    def recorded_kinds(self) -> frozenset[ApiKind]:
        """The kinds that status says the app has had, which is where its strays are."""
        rows = self.resources + self.sync_results
        return frozenset(ApiKind(*(str(row.get(field) or "") for field in ApiKind._fields)) for row in rows)

    def text(self, *path: str) -> str:
        found = dig(self.body, *path)
        return found if isinstance(found, str) else ""

    def section(self, *path: str) -> Json:
        found = dig(self.body, *path)
        return found if isinstance(found, dict) else {}


def app_name(key: ResourceKey, home: str) -> str:
    """Of the Application with this key, for a controller in the namespace `home`."""
    return key.name if key.namespace == home else f"{key.namespace}/{key.name}"


def place_of_app(name: str, home: str) -> tuple[str, str]:
    """Its namespace and its name there."""
    namespace, _, bare = name.rpartition("/")
    return namespace or home, bare
