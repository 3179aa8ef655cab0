"""How far a sync has come. It lives in `status.operationState`, so that any process can carry on."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from tiphys.engine.observe import images_in
from tiphys.engine.plan import Role, Task
from tiphys.model.limits import shorten
from tiphys.model.objects import Json, ResourceKey, without_empty
from tiphys.model.operation import ERROR, FAILED, RUNNING

APPLIED, REFUSED, PRUNED, NOT_PRUNED = "Synced", "SyncFailed", "Pruned", "PruneSkipped"

# An Application must stay under etcd's limit with a result for each of thousands of resources.
_MESSAGE_CHARACTERS, _ENDING_CHARACTERS = 1000, 200


@dataclass(frozen=True, slots=True)
class Result:
    key: ResourceKey
    phase: str
    version: str
    is_hook: bool
    status: str  # empty for a hook whose name is recorded but which may not exist yet
    state: str  # Running until the resource is healthy or the hook has ended
    message: str
    images: tuple[str, ...] = ()

    @classmethod
    def of(cls, task: Task, status: str, state: str, message: str) -> "Result":
        images = images_in(task.target.body) if task.target else ()
        if len(message) > _MESSAGE_CHARACTERS:  # the server's verdict follows the value that it quotes
            message = shorten(message, _MESSAGE_CHARACTERS - _ENDING_CHARACTERS) + message[-_ENDING_CHARACTERS:]
        return cls(task.key, task.phase, task.kind.version, task.role is Role.HOOK, status, state, message, images)

    @classmethod
    def from_row(cls, row: Json) -> "Result":
        phase, version, status, state, message = (
            str(row.get(name) or "") for name in ("syncPhase", "version", "status", "hookPhase", "message")
        )
        key, images = ResourceKey.from_row(row), tuple(row.get("images") or ())
        return cls(key, phase, version, bool(row.get("hookType")), status, state, message, images)

    def to_row(self) -> Json:
        optional = {
            "syncPhase": self.phase,
            "hookType": self.phase if self.is_hook else "",
            "status": self.status,
            "hookPhase": self.state,
            "message": self.message,
            "images": list(self.images),
        }
        return {**self.key._asdict(), "version": self.version, **without_empty(optional)}

    @property
    def has_failed(self) -> bool:
        return self.status == REFUSED or self.state in (FAILED, ERROR)

    @property
    def stops_all_writes(self) -> bool:
        """It was refused in a dry run."""
        return self.status == REFUSED and self.state == ERROR

    @property
    def is_running_hook(self) -> bool:
        return self.is_hook and self.state == RUNNING


@dataclass(frozen=True)
class Progress:
    phase: str = RUNNING
    message: str = ""
    results: dict[tuple[ResourceKey, str], Result] = field(default_factory=dict)

    def of(self, task: Task) -> Result | None:
        return self.results.get(task.id)

    def with_results(self, results: Iterable[Result]) -> "Progress":
        added = {(result.key, result.phase): result for result in results}
        return replace(self, results=self.results | added) if added else self

    def saying(self, message: str, phase: str = RUNNING) -> "Progress":
        return replace(self, phase=phase, message=shorten(message))
