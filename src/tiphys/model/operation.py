"""A requested sync, as the `operation` field holds it."""

from dataclasses import dataclass

from tiphys.model.directives import SyncOptions
from tiphys.model.errors import InvalidSpec
from tiphys.model.fields import Fields
from tiphys.model.objects import Json, ResourceKey, maps_at
from tiphys.model.source import SourceList, revisions_in, sources_in
from tiphys.model.times import parse_duration

RUNNING, TERMINATING, SUCCEEDED, FAILED, ERROR = "Running", "Terminating", "Succeeded", "Failed", "Error"
IN_PROGRESS = (RUNNING, TERMINATING)
# An entry of `operation.info`, since Argo CD's CRD would drop a field of our own.
REGENERATE = {"name": "tiphys.io/regenerate", "value": "true"}


def asks_to_regenerate(operation: Json) -> bool:
    return REGENERATE in maps_at(operation, "info")


@dataclass(frozen=True, slots=True)
class Retry:
    limit: int = 0  # below zero, there is none
    first_delay: float = 5
    factor: int = 2
    longest_delay: float = 180
    refresh: bool = False

    @classmethod
    def parse(cls, fields: Fields) -> "Retry":
        backoff = fields.child("backoff")
        try:
            first = parse_duration(backoff.text("duration", "5s"))
            longest = parse_duration(backoff.text("maxDuration", "3m"))
        except ValueError as error:
            raise InvalidSpec(f"{backoff.path}: {error}") from None
        return cls(fields.number("limit"), first, backoff.number("factor", 2), longest, fields.flag("refresh"))

    def allows(self, attempt: int) -> bool:
        return self.limit < 0 or attempt <= self.limit

    def delay(self, attempt: int) -> float:
        """Seconds before retry number `attempt`, counted from 1."""
        delay = self.first_delay * float(min(max(self.factor, 1), 1000)) ** min(max(attempt - 1, 0), 64)
        return float(min(delay, self.longest_delay) if self.longest_delay else delay)


@dataclass(frozen=True, slots=True)
class Operation:
    revisions: tuple[str, ...] = ()  # by the position of the source; an empty one is the source's own
    sources: SourceList | None = None
    prune: bool = False
    dry_run: bool = False
    force: bool = False
    skips_hooks: bool = False
    resources: tuple[ResourceKey, ...] = ()
    options: SyncOptions | None = None  # None: those of the app
    automated: bool = False
    retry: Retry = Retry()
    regenerates: bool = False

    @classmethod
    def parse(cls, raw: Json) -> "Operation":
        fields = Fields(raw, "operation")
        if not fields.has("sync"):
            raise InvalidSpec("operation.sync is required; write sync: {} for a plain sync")
        sync = fields.child("sync")
        if sync.raw.get("manifests"):
            raise InvalidSpec("operation.sync.manifests is not supported by Tiphys")
        strategy = sync.child("syncStrategy")
        resources = tuple(ResourceKey.from_row(row.raw) for row in sync.children("resources"))
        return cls(
            revisions=revisions_in(sync.raw),
            sources=SourceList.parse(sync) if sources_in(sync.raw) else None,
            prune=sync.flag("prune"),
            dry_run=sync.flag("dryRun"),
            force=strategy.child("apply").flag("force") or strategy.child("hook").flag("force"),
            skips_hooks=strategy.has("apply") or bool(resources),
            resources=resources,
            options=SyncOptions(sync.texts("syncOptions")) if sync.has("syncOptions") else None,
            automated=fields.child("initiatedBy").flag("automated"),
            retry=Retry.parse(fields.child("retry")),
            regenerates=asks_to_regenerate(raw),
        )
