"""What the engine asks the controller to do to the cluster."""

from dataclasses import dataclass

from tiphys.engine.plan import Task
from tiphys.model.live import LiveObject


@dataclass(frozen=True, slots=True)
class Apply:
    task: Task
    live: LiveObject | None


@dataclass(frozen=True, slots=True)
class Check:
    """A dry run of the task's write."""

    task: Task
    live: LiveObject | None


@dataclass(frozen=True, slots=True)
class StartHook:
    task: Task
    live: LiveObject | None


@dataclass(frozen=True, slots=True)
class Prune:
    task: Task
    live: LiveObject


@dataclass(frozen=True, slots=True)
class HandOver:
    """Mark an object as another app's, in place of pruning it."""

    task: Task
    live: LiveObject
    heir: str


@dataclass(frozen=True, slots=True)
class Remove:
    """Delete an object, hook finalizer and all. If that is refused, `task` fails."""

    live: LiveObject
    task: Task | None = None


@dataclass(frozen=True, slots=True)
class Release:
    """Take our finalizer off a hook."""

    live: LiveObject


Action = Apply | Check | StartHook | Prune | HandOver | Remove | Release
