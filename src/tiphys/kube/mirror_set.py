"""The mirrors of one kind in several namespaces, used as one."""

import asyncio
from collections import ChainMap
from typing import Generic, TypeVar

from tiphys.kube.mirror import Mirror
from tiphys.model.objects import Json

T = TypeVar("T")


class MirrorSet(Generic[T]):
    def __init__(self, by_namespace: dict[str, Mirror[T]]) -> None:
        self.items = ChainMap(*(mirror.items for mirror in by_namespace.values()))
        self._by_namespace, self._all = by_namespace, list(by_namespace.values())

    @property
    def is_current(self) -> bool:
        return all(mirror.is_current for mirror in self._all)

    async def current(self) -> None:
        for mirror in self._all:
            await mirror.current()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as watches:
            for mirror in self._all:
                watches.create_task(mirror.run())

    def stop(self) -> None:
        for mirror in self._all:
            mirror.stop()

    def reopen(self, *, relist: bool = False) -> None:
        for mirror in self._all:
            mirror.reopen(relist=relist)

    def put(self, body: Json) -> None:
        if mirror := self._by_namespace.get(body["metadata"].get("namespace")):
            mirror.put(body)

    def drop(self, name: str, uid: str) -> None:
        if mirror := self._by_namespace.get(name.partition("/")[0]):
            mirror.drop(name, uid)
