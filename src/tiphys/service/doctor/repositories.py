"""Whether each repository answers, from this machine, to the credentials that are stored for it."""

import asyncio
import contextlib
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from tiphys.host.concurrency import map_concurrently
from tiphys.model.errors import InvalidSpec, TiphysError
from tiphys.model.logins import StoredRepository
from tiphys.model.masking import mask_text
from tiphys.service.doctor.check import NOT_CHECKED, OK, PROBLEM, Check, apps_named
from tiphys.service.doctor.inventory import Inventory
from tiphys.service.doctor.secrets import value_of
from tiphys.sources.remote import Address, Remote
from tiphys.sources.remotes import Remotes

_AREA = "repositories"
_SECONDS, _AT_ONCE = 20, 16
_ANY_CHART = "any-chart"  # an index is read whole, whichever chart is asked for


def addresses_in(inventory: Inventory) -> dict[Address, list[str]]:
    """Each with the apps that use it."""
    users: dict[Address, list[str]] = {}
    for app in inventory.apps or ():
        with contextlib.suppress(InvalidSpec):  # the check of the apps tells
            for source in app.spec.sources.items:
                login = inventory.logins.for_url(source.url, app.project, source.chart)
                users.setdefault(Address(source.url, source.chart, login), []).append(app.name)
    in_use = {address.login.secret for address in users}
    for secret in inventory.secrets_of("repository"):
        stored = StoredRepository.parse(secret)
        if stored.url and stored.login.secret not in in_use:
            chart = _ANY_CHART if stored.is_registry or value_of(secret, "type") in ("helm", "oci") else ""
            users.setdefault(Address(stored.url, chart, inventory.logins.for_url(stored.url, stored.login.project)), [])
    return users


async def check_repositories(inventory: Inventory) -> list[Check]:
    # Without the credentials, known hosts and certificates, a refusal would prove nothing.
    if unread := inventory.unread(_AREA, "secrets", "configmaps"):
        return unread
    users = addresses_in(inventory)
    # Not in the cache, where a long fetch by someone else would look like a repository that does not answer.
    with tempfile.TemporaryDirectory(prefix="tiphys-doctor-", ignore_cleanup_errors=True) as folder:
        remotes = Remotes(Path(folder))
        checks = await map_concurrently(lambda address: _check(remotes, address, users), list(users), _AT_ONCE)
    checks += inventory.unread(_AREA, "applications")
    answered = sum(check.status == OK for check in checks)
    if answered > 1:
        return [Check(_AREA, OK, f"{answered} answer"), *(check for check in checks if check.status != OK)]
    return checks or [Check(_AREA, OK, "no app or Secret names one")]


async def _check(remotes: Remotes, address: Address, users: Mapping[Address, list[str]]) -> Check:
    url, chart, login = address

    def outcome(status: str, summary: str) -> Check:
        apps = (f"it is used by {apps_named(users[address])}",) if users[address] else ()
        secret = (f"its Secret is {login.secret}",) if login.secret else ()
        return Check(_AREA, status, mask_text(summary, login.secrets), () if status == OK else apps + secret)

    if chart == _ANY_CHART and not url.startswith(("http://", "https://")):
        return outcome(NOT_CHECKED, f"{url} is a registry, and no app names a chart in it")
    try:
        async with asyncio.timeout(_SECONDS):
            await _list(remotes.get(address, ""))
    except TimeoutError:
        return outcome(PROBLEM, f"{url} did not answer within {_SECONDS} s")
    except TiphysError as error:
        return outcome(PROBLEM, str(error))
    return outcome(OK, f"{url} answers")


async def _list(remote: Remote) -> None:
    await remote.relist(time.monotonic())
    if remote.failures:
        await remote.resolve("HEAD", listed_after=0)  # raises why, and fetches nothing
