"""Whose a token is, and whether it still stands."""

from dataclasses import dataclass

from tiphys.model.objects import Json, maps_at
from tiphys.model.times import parse_time
from tiphys.service.accounts import tokens
from tiphys.service.accounts.local import API_KEY, LOGIN, Account
from tiphys.service.accounts.policy import Principal
from tiphys.service.accounts.revocations import NEVER, Ticket
from tiphys.service.accounts.store import Store

_STAMP = "tiphys.io/stamp"


@dataclass(frozen=True)
class Identity:
    name: str
    principal: Principal
    issuer: str = ""  # empty for an anonymous user
    account: str = ""  # only for a local one
    session: Ticket | None = None  # what a logout ends; API keys and project tokens are deleted instead


ANONYMOUS = Identity("anonymous", Principal())


def account_token(store: Store, account: Account, capability: str, token_id: str, issued_at: int, seconds: int) -> str:
    subject, stamp = f"{account.name}:{capability}", {_STAMP: _stamp(store, account)}
    return tokens.issue(store.signing_key, subject, token_id, issued_at, seconds, **stamp)


def own_identity(store: Store, token: str) -> Identity:
    """Of a token that we or Argo CD signed."""
    claims = tokens.verify_own(token, store.signing_key)
    match str(claims.get("sub")).split(":"):
        case ["proj", project, role]:
            return _project_identity(store, project, role, claims)
        case [name]:
            return _account_identity(store, name, API_KEY, token, claims)
        case [name, capability]:
            return _account_identity(store, name, capability, token, claims)
    raise tokens.invalid("the token has no known subject")


def provided_identity(store: Store, token: str, claims: Json, scopes: tuple[str, ...]) -> Identity:
    federated = claims.get("federated_claims")
    subject = str((federated.get("user_id") if isinstance(federated, dict) else "") or claims["sub"])
    listed = (claims.get(scope) for scope in scopes)
    values = (value for entry in listed for value in (entry if isinstance(entry, list) else [entry]))
    groups = frozenset(value for value in values if isinstance(value, str))
    # Some providers let people choose their names.
    is_taken = subject.startswith(("role:", "proj:")) or store.account(subject)
    principal = Principal("" if is_taken else subject, groups)
    return Identity(str(claims.get("email") or subject), principal, claims["iss"], session=_ticket(token, claims))


def _account_identity(store: Store, name: str, capability: str, token: str, claims: Json) -> Identity:
    account, issued_at = store.account(name), tokens.moment(claims, "iat")
    if not account or not account.is_enabled:
        raise tokens.invalid(f"the account {name} is disabled or gone")
    if capability not in account.capabilities:
        raise tokens.invalid(f"the account {name} does not have the {capability} capability")
    if capability == API_KEY and not any(
        key.id == claims.get("jti") and key.issued_at <= issued_at for key in account.api_keys
    ):
        raise tokens.invalid("the token was deleted")
    # Times are in whole seconds, too coarse to order a login and a change. Only Argo CD's tokens have no stamp.
    if (
        claims[_STAMP] != _stamp(store, account)
        if _STAMP in claims
        else issued_at < parse_time(account.password_changed)
    ):
        raise tokens.invalid("the password has changed since the token was issued")
    return Identity(name, Principal(name), tokens.ISSUER, name, _ticket(token, claims) if capability == LOGIN else None)


def _project_identity(store: Store, name: str, role: str, claims: Json) -> Identity:
    project = store.installation.project(name) or {}
    roles = [entry for entry in maps_at(project, "spec", "roles") if entry.get("name") == role]
    listed = (
        maps_at(roles[0], "jwtTokens") + maps_at(project, "status", "jwtTokensByRole", role, "items") if roles else []
    )
    if not any(_is_entry_for(entry, claims) for entry in listed):
        raise tokens.invalid("the token was deleted")
    return Identity(claims["sub"], Principal(claims["sub"], project=name), tokens.ISSUER)


def _is_entry_for(entry: Json, claims: Json) -> bool:
    """By time only where an id is lacking, or a token would live on in another that was made in the same second."""
    issued_at = entry.get("iat")
    if claims.get("jti") and entry.get("id") not in (None, "", str(issued_at)):
        is_older = isinstance(issued_at, int) and tokens.moment(claims, "iat") < issued_at  # its id was used again
        return entry["id"] == claims["jti"] and not is_older
    return issued_at == tokens.moment(claims, "iat")


def _stamp(store: Store, account: Account) -> str:
    return tokens.digest(f"stamp {account.password_hash} {account.password_changed}", store.signing_key)


def _ticket(token: str, claims: Json) -> Ticket:
    user = tokens.digest(f"{claims['iss']} {claims['sub']}")
    return Ticket(tokens.fingerprint(token), user, tokens.moment(claims, "iat"), tokens.moment(claims, "exp") or NEVER)
