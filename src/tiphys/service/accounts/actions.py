"""What people do with sessions and local accounts."""

import re
import time
import uuid

from tiphys.model.errors import TiphysError
from tiphys.model.objects import Json
from tiphys.service.accounts import passwords
from tiphys.service.accounts.gate import Gate, User
from tiphys.service.accounts.identity import ANONYMOUS, Identity, account_token
from tiphys.service.accounts.local import (
    API_KEY,
    Account,
    ApiKey,
    account_names,
    api_key_entries,
    find_account,
    password_entries,
)
from tiphys.service.accounts.policy import ACTIONS, RESOURCES
from tiphys.service.accounts.revocations import with_revoked
from tiphys.service.errors import Duplicate, NoSuchThing, PermissionDenied, TooMany, Unauthenticated
from tiphys.service.session import Session

_PASSWORD_PATTERN = "^.{8,32}$"
_FRESH_SECONDS = 300
_LONGEST_QUESTION = 2048
_MOST_API_KEYS, _LONGEST_ID, _LONGEST_LIFE = 500, 128, 2**40


def identity_of(session: Session) -> Identity:
    return session.caller.identity if isinstance(session.caller, User) else ANONYMOUS


async def log_out(session: Session, gate: Gate) -> None:
    if ticket := identity_of(session).session:
        record = await gate.store.edit_revocations(lambda record: with_revoked(record, ticket, time.time()))
        session.audit(record, "ResourceUpdated", "logged out")


def can_i(session: Session, resource: str, action: str, subject: str) -> bool:
    if len(action) + len(subject) > _LONGEST_QUESTION:
        raise TiphysError(f"the question is longer than the limit of {_LONGEST_QUESTION} characters")
    for word, known in ((resource, RESOURCES), (action.partition("/")[0], ACTIONS)):
        if word not in known:
            raise TiphysError(f"{word[:80]!r} is not one of {', '.join(known)}")
    return session.may(resource, action, subject)


def list_accounts(session: Session, gate: Gate) -> list[Account]:
    names = (name for name in account_names(gate.store.settings) if _may(session, "get", name))
    return list(filter(None, map(gate.store.account, names)))


def get_account(session: Session, gate: Gate, name: str, right: str = "get") -> Account:
    if not _may(session, right, name):
        raise PermissionDenied(f"permission denied: accounts, {right}, {name}")
    return _existing(gate.store.account(name), name)


async def update_password(session: Session, gate: Gate, name: str, current: str, new: str, peer: str) -> None:
    """`current` is the caller's own password, whoever's is changed."""
    caller = identity_of(session)
    if not (name := name or caller.account):
        raise PermissionDenied("permission denied: only a local account has a password")
    get_account(session, gate, name, "update")
    _check_new_password(new, gate.store.settings.get("passwordPattern") or _PASSWORD_PATTERN)
    if caller.account:
        if not await gate.account_with(caller.account, current, peer):
            raise TiphysError("the current password does not match")
    elif not caller.session or time.time() - caller.session.issued_at > _FRESH_SECONDS:
        raise Unauthenticated(f"to change a password, log in again: it must be within {_FRESH_SECONDS // 60} minutes")
    entries = password_entries(name, await passwords.hash_password(new), time.time())
    secret = await gate.store.edit_secret(lambda _: entries)
    session.audit(secret, "ResourceUpdated", f"changed the password of the account {name}")


async def create_api_key(session: Session, gate: Gate, name: str, key_id: str, seconds: int) -> str:
    account = get_account(session, gate, name, "update")
    if API_KEY not in account.capabilities:
        raise TiphysError(f"the account {name} does not have the {API_KEY} capability")
    if len(key_id) > _LONGEST_ID or not key_id.isprintable() or not 0 <= seconds < _LONGEST_LIFE:
        raise TiphysError(f"a token's id has at most {_LONGEST_ID} printable characters, and its life is 0 or more")
    now = int(time.time())
    key = ApiKey(key_id or str(uuid.uuid4()), now, now + seconds if seconds else 0)

    def added(secret: dict[str, bytes]) -> dict[str, bytes]:
        keys = _existing(find_account(name, gate.store.settings, secret), name).api_keys
        if any(other.id == key.id for other in keys):
            raise Duplicate(f"the account {name} already has a token with the id {key.id}")
        if len(keys) >= _MOST_API_KEYS:
            keys = tuple(other for other in keys if not 0 < other.expires_at <= now)
        if len(keys) >= _MOST_API_KEYS:
            raise TooMany(f"the account {name} has {_MOST_API_KEYS} tokens, which is the limit; delete one")
        return api_key_entries(name, [*keys, key])

    session.audit(await gate.store.edit_secret(added), "ResourceUpdated", f"gave the account {name} the key {key.id}")
    return account_token(gate.store, account, API_KEY, key.id, now, seconds)


async def delete_api_key(session: Session, gate: Gate, name: str, key_id: str) -> None:
    get_account(session, gate, name, "update")

    def removed(secret: dict[str, bytes]) -> dict[str, bytes]:
        keys = _existing(find_account(name, gate.store.settings, secret), name).api_keys
        if all(key.id != key_id for key in keys):
            raise NoSuchThing(f"the account {name} has no token with that id")
        return api_key_entries(name, [key for key in keys if key.id != key_id])

    secret = await gate.store.edit_secret(removed)
    session.audit(secret, "ResourceUpdated", f"deleted the key {key_id} of the account {name}")


def describe_user(session: Session) -> Json:
    identity = identity_of(session)
    if not identity.issuer:
        return {}
    groups = {"groups": sorted(identity.principal.groups)} if identity.principal.groups else {}
    return {"loggedIn": True, "username": identity.name, "iss": identity.issuer} | groups


def _may(session: Session, right: str, name: str) -> bool:
    """Everyone manages their own account."""
    return (bool(name) and identity_of(session).account == name) or session.may("accounts", right, name)


def _existing(account: Account | None, name: str) -> Account:
    if not account:
        raise NoSuchThing(f"the account {name!r} does not exist")
    return account


def _check_new_password(password: str, pattern: str) -> None:
    if not 0 < len(password.encode(errors="replace")) <= passwords.MOST_BYTES:
        raise TiphysError(f"a password has 1 to {passwords.MOST_BYTES} bytes")
    try:
        is_good = re.search(pattern, password)
    except re.error as error:
        raise TiphysError(f"passwordPattern in argocd-cm is not a regular expression: {error}") from None
    if not is_good:
        raise TiphysError(f"the new password does not match the expression {pattern}")
