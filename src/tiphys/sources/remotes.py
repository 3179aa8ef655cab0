"""The repositories in use, and which apps use each."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from tiphys.model.errors import InvalidSpec
from tiphys.model.logins import Logins
from tiphys.model.masking import mask_text
from tiphys.sources.charts import ChartRepository
from tiphys.sources.git import Clone
from tiphys.sources.remote import Address, Remote
from tiphys.sources.repository import Repository
from tiphys.sources.snapshot import Snapshot


class Reference(NamedTuple):
    """A revision of a repository, or of a chart in one."""

    url: str
    revision: str
    chart: str = ""
    named_by: str = ""  # the repository that leads to it, if the Application does not
    passes_credentials: bool = False


class Remotes:
    def __init__(self, cache: Path, on_change: Callable[[Remote], None] = lambda _: None) -> None:
        self._cache, self._on_change = cache, on_change
        self.stand_ins: dict[str, Snapshot] = {}  # by a made-up revision, for files that are in no repository
        self._known: dict[Address, Remote] = {}
        self._used_by: dict[str, set[Address]] = {}

    def all(self) -> list[Remote]:
        return list(self._known.values())

    def users_of(self, remote: Remote) -> list[str]:
        return [app for app, used in self._used_by.items() if remote.address in used]

    def used_by(self, app: str) -> list[Remote]:
        return [self._known[address] for address in self._used_by.get(app, ())]

    def get(self, address: Address, app: str) -> Remote:
        if address not in self._known:
            kind = ChartRepository if address.chart else Repository
            self._known[address] = kind(address, self._cache, self._on_change)
        self._used_by.setdefault(app, set()).add(address)
        return self._known[address]

    def keep_only(self, app: str, used: set[Address]) -> None:
        """A repository that no app uses any more is dropped."""
        unused = self._used_by.pop(app, set()) - used
        if kept := used & self._known.keys():
            self._used_by[app] = kept
        for address in unused:
            if not any(address in others for others in self._used_by.values()):
                del self._known[address]

    async def repair(self, clone: Clone) -> None:
        for remote in self.all():
            remote.forget_downloads()  # any of them may have it as a submodule
            if remote.clone is clone:
                await remote.discard_clone()


@dataclass
class Resolver:
    """One app's way to the repositories, for one render."""

    remotes: Remotes
    logins: Logins
    app: str
    project: str
    listed_after: float
    is_permitted: Callable[[Reference], bool] = lambda _: True
    used: set[Address] = field(default_factory=set)

    def require_permitted(self, reference: Reference) -> None:
        if not self.is_permitted(reference):
            url = mask_text(reference.url)
            raise InvalidSpec(
                f"the repository {url} is not permitted in the project {self.project}, by its sourceRepos"
            )

    def remote(self, reference: Reference) -> Remote:
        self.require_permitted(reference)
        login = self.logins.for_url(reference.url, self.project, reference.chart, reference.named_by)
        address = Address(
            reference.url, reference.chart, replace(login, passes_on=True) if reference.passes_credentials else login
        )
        remote = self.remotes.get(address, self.app)
        self.used.add(address)
        return remote

    async def resolve(self, reference: Reference) -> Snapshot:
        if reference.revision in self.remotes.stand_ins:
            return self.remotes.stand_ins[reference.revision]
        return await self.remote(reference).resolve(reference.revision, self.listed_after)


def check_reachable_from(url: str, parent_url: str) -> None:
    """A repository's content may name other repositories, but none on this machine unless it is here itself."""
    if url.startswith(("/", "file:")) and not parent_url.startswith(("/", "file:")):
        raise InvalidSpec(f"{mask_text(parent_url)} refers to {url}, which is on the controller's own disk")
