"""A source's `helm` or `kustomize` options, which the Application or an .argocd-source file sets."""

from typing import Any

from tiphys.model.objects import Json, dig, merge_patch
from tiphys.service.adoption.bench import Attempt, File, Override, Task
from tiphys.service.adoption.values import put
from tiphys.sources.snapshot import join


def options_of(task: Task, section: str) -> Json:
    source = task.bench.source(task.source).raw
    for file in _override_files(task):
        source = merge_patch(source, task.bench.settings(file))
    return dict(source.get(section) or {})


def setting_option(task: Task, section: str, option: str, value: Any, flags: list[str]) -> Attempt:
    """An edit if a file in Git has the option, since that wins over the Application."""
    for file in reversed(_override_files(task)):
        if dig(settings := task.bench.settings(file), section, option) is not None:
            return task.bench.rewriting(file, 0, put(settings, (section, option), value))
    return Override(put(task.bench.source(task.source).raw, (section, option), value), flags)


def _override_files(task: Task) -> list[File]:
    source = task.bench.source(task.source)
    names = () if source.chart else (".argocd-source.yaml", f".argocd-source-{task.bench.subject.app.name}.yaml")
    return [file for name in names if (file := task.file(join(source.path, name)))]
