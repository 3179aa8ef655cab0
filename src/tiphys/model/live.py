"""An object in the cluster, held compactly."""

from dataclasses import dataclass
from typing import NamedTuple

from tiphys.model.directives import Directives
from tiphys.model.objects import ApiKind, Json, ResourceKey
from tiphys.model.packed import unpack

HEALTHY, SUSPENDED, PROGRESSING, MISSING, DEGRADED, UNKNOWN = BEST_TO_WORST = (
    "Healthy",
    "Suspended",
    "Progressing",
    "Missing",
    "Degraded",
    "Unknown",
)
SYNCED, OUT_OF_SYNC = "Synced", "OutOfSync"


class Health(NamedTuple):
    status: str
    message: str = ""


@dataclass(frozen=True, slots=True)
class LiveObject:
    key: ResourceKey
    kind: ApiKind
    uid: str
    version: str
    app: str  # the Application that tracks it, or ""
    has_parent: bool
    deleting_since: float  # 0 unless it is being deleted
    finalizers: tuple[str, ...]
    directives: Directives
    health: Health | None
    images: tuple[str, ...]
    urls: tuple[str, ...]
    data: bytes

    @property
    def body(self) -> Json:
        """A new copy each time."""
        body: Json = unpack(self.data)
        return body
