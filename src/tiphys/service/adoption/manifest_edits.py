"""Changing a field where its manifest is written."""

from collections.abc import Iterator
from typing import Any

from tiphys.model.editing import documents_of
from tiphys.model.objects import dig
from tiphys.model.paths import ABSENT, Item, Path, value_at
from tiphys.service.adoption.bench import Edit, File, Task
from tiphys.service.adoption.hotfixes import CannotAdopt
from tiphys.service.adoption.values import names_in, put


def directory_attempts(task: Task) -> Iterator[Edit]:
    origin = task.current.origin
    if origin.file.endswith(".jsonnet"):
        raise CannotAdopt(f"{task.gap} comes from {origin.file}, and Jsonnet is a program that adopt cannot edit")
    if file := task.file(origin.file):
        yield from manifest_edits(task, file)


def manifest_edits(task: Task, file: File) -> Iterator[Edit]:
    """The object's own document comes first. Others are tried since Kustomize tells an origin only by likeness."""
    documents = list(enumerate(documents_of(task.bench.text(file))))
    for index, (value, _) in sorted(documents, key=lambda pair: pair[1].line != task.current.origin.line):
        for path in _objects_like(task, value, ()):
            yield task.bench.rewriting(file, index, put(value, path, with_field(task, value_at(value, path))))


def with_field(task: Task, holder: Any, depth: int = 0) -> Any:
    """`holder`, which stands for what is `depth` steps into the object, with the wanted value."""
    path, want = task.gap.path[depth:], task.gap.want
    last = path[-1] if path else None
    items = value_at(holder, path[:-1])
    if isinstance(last, Item) and last.keys and task.gap.have is ABSENT and isinstance(items, list):
        order = names_in(value_at(task.wanted, task.gap.path[:-1])) or [last.label]
        later = order[order.index(last.label) + 1 :]
        at = next((index for index, item in enumerate(items) if dig(item, "name") in later), len(items))
        return put(holder, path[:-1], [*items[:at], want, *items[at:]])
    return put(holder, path, want)


def is_named_like(task: Task, name: object) -> bool:
    """Kustomize may have put a prefix or a suffix to it."""
    return isinstance(name, str) and name in task.gap.key.name


def _objects_like(task: Task, value: Any, path: Path) -> Iterator[Path]:
    kind, items = dig(value, "kind"), dig(value, "items")
    if str(kind).endswith("List") and isinstance(items, list):
        for index in reversed(range(len(items))):
            yield from _objects_like(task, items[index], (*path, "items", Item(str(index))))
    elif kind in (task.gap.key.kind, None) and is_named_like(task, dig(value, "metadata", "name")):
        yield path
